//! ClusterManager: a request for a hub.

use super::{DeployStatus, Driver, EKS_ARN, FeatureGate, GROUP, HOST_NAME, NodePlacement, ResourceChoice};
use crate::model::{choice, model};
use crate::schema::keyed;
use crate::{Kind, Object, Resource};

pub type ClusterManager = Object<ClusterManagerSpec, DeployStatus>;

impl Kind for ClusterManager {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1", "ClusterManager", "clustermanagers");
}

model! {
    /// How the hub runs.
    pub struct ClusterManagerSpec {
        /// muster's image. One of Open Cluster Management's, such as the default, means the deployer's own.
        defaulted registration_image_pull_spec: String = "quay.io/open-cluster-management/registration".into(),
        /// Used if `registrationImagePullSpec` names no image of muster.
        defaulted work_image_pull_spec: String = "quay.io/open-cluster-management/work".into(),
        /// Used if none of the two before it names an image of muster.
        defaulted placement_image_pull_spec: String = "quay.io/open-cluster-management/placement".into(),
        /// Used if none of the others names an image of muster.
        defaulted add_on_manager_image_pull_spec: String = "quay.io/open-cluster-management/addon-manager".into(),
        /// Where the hub runs.
        defaulted deploy_option: HubDeployOption = HubDeployOption::default(),
        /// Which nodes the hub may run on.
        optional node_placement: NodePlacement,
        /// What each pod asks of its node.
        optional resource_requirement: ResourceChoice,
        /// How clusters are admitted.
        optional registration_configuration: HubRegistration,
        /// How works reach the clusters.
        defaulted work_configuration: HubWork = HubWork::default(),
        /// The features of placement.
        optional placement_configuration: Gates,
        /// The features of add-ons.
        optional add_on_manager_configuration: Gates,
        /// Not used: muster has no gRPC server.
        optional server_configuration: ServerChoice,
    }

    /// Where the hub runs.
    pub struct HubDeployOption {
        /// `Default` on the hub cluster, or `Hosted` on this one, for the cluster in Secret `external-hub-kubeconfig`.
        required mode: HubMode = HubMode::Default,
        /// Not used: the pods' ports are fixed.
        optional default: DefaultWebhooks,
        /// How the hub cluster reaches the webhooks, for `Hosted`.
        optional hosted: HostedWebhooks,
    }

    /// Where each webhook listens.
    pub struct DefaultWebhooks {
        /// That of clusters.
        optional registration_webhook_configuration: DefaultWebhook,
        /// That of works.
        optional work_webhook_configuration: DefaultWebhook,
        /// That of add-ons.
        optional addon_webhook_configuration: DefaultWebhook,
    }

    /// One webhook.
    pub struct DefaultWebhook {
        /// Where it listens.
        optional bind_configuration: Ports,
    }

    /// Where a server listens.
    pub struct Ports {
        /// For requests.
        #[schemars(range(max = 65535))]
        defaulted port: i32 = 9443,
        /// For probes.
        #[schemars(range(max = 65535))]
        defaulted health_probe_port: i32 = 8000,
        /// For metrics.
        #[schemars(range(max = 65535))]
        defaulted metrics_port: i32 = 8080,
        /// Whether in the node's own network.
        optional host_network: bool,
    }

    /// How the hub cluster reaches the webhooks.
    pub struct HostedWebhooks {
        /// The address of all of them, which must lead to Service `muster-hub`.
        optional registration_webhook_configuration: HostedWebhook,
        /// Not used.
        optional work_webhook_configuration: HostedWebhook,
    }

    /// The address of a webhook.
    pub struct HostedWebhook {
        /// Its host name or IP address.
        #[schemars(pattern(HOST_NAME))]
        required address: String,
        /// Its port.
        #[schemars(range(max = 65535))]
        defaulted port: i32 = 443,
        /// Not used.
        optional bind_configuration: Ports,
    }

    /// How clusters are admitted.
    pub struct HubRegistration {
        /// Users whose clusters are admitted unasked, while the gate `ManagedClusterAutoApproval` is enabled.
        optional auto_approve_users: Vec<String>,
        /// Checked against what muster has. All of that is always on, except `ManagedClusterAutoApproval`.
        optional feature_gates: Vec<FeatureGate>,
        /// How agents may prove who they are.
        #[schemars(transform = keyed("authType"))]
        optional registration_drivers: Vec<HubDriver>,
        /// Not used.
        optional importer_configuration: Importer,
    }

    /// One way for agents to prove who they are.
    pub struct HubDriver {
        /// `csr`. muster refuses `awsirsa` and `grpc`.
        required auth_type: Driver = Driver::Csr,
        /// The settings of `csr`.
        optional csr: Approvals,
        /// Not used.
        optional grpc: Approvals,
        /// Not used.
        optional awsirsa: HubIrsa,
    }

    /// Who is admitted unasked.
    pub struct Approvals {
        /// Users, as in `autoApproveUsers`.
        optional auto_approved_identities: Vec<String>,
    }

    /// An EKS hub.
    pub struct HubIrsa {
        /// Its ARN.
        #[schemars(pattern(EKS_ARN))]
        optional hub_cluster_arn: String,
        /// Patterns of the ARNs that are admitted unasked.
        optional auto_approved_identities: Vec<String>,
        /// Tags for what is made in AWS.
        optional tags: Vec<String>,
    }

    /// The import of Cluster API clusters.
    pub struct Importer {
        /// What fills in their manifests.
        optional renderers: Vec<String>,
    }

    /// How works reach the clusters.
    pub struct HubWork {
        /// `kube`. muster refuses `mqtt` and `grpc`.
        defaulted work_driver: WorkDriver = WorkDriver::Kube,
        /// Checked against what muster has, all of which is always on.
        optional feature_gates: Vec<FeatureGate>,
    }

    /// The features of one part.
    pub struct Gates {
        /// Checked against what muster has, all of which is always on.
        optional feature_gates: Vec<FeatureGate>,
    }

    /// A gRPC server.
    pub struct ServerChoice {
        /// Its image.
        optional image_pull_spec: String,
        /// Its features.
        optional feature_gates: Vec<FeatureGate>,
        /// How it is reached.
        optional endpoints_exposure: Vec<Exposure>,
    }

    /// One way to reach a server.
    pub struct Exposure {
        /// What it is for.
        optional usage: String,
        /// `grpc` or `https`.
        required protocol: Protocol = Protocol::Grpc,
        /// The address for `grpc`.
        optional grpc: Option<Exposed>,
        /// The address for `https`.
        optional https: Option<Exposed>,
    }

    /// An address.
    pub struct Exposed {
        /// Which of the others holds it.
        required type_: ExposureType = ExposureType::Hostname,
        /// A fixed name.
        optional hostname: Option<FixedHost>,
        /// A load balancer.
        optional load_balancer: Option<AssignedHost>,
        /// An OpenShift route.
        optional route: Option<AssignedHost>,
    }

    /// A host.
    pub struct FixedHost {
        /// Its name.
        required host: String,
        /// The PEM certificates that verify it.
        #[schemars(extend("format" = "byte"))]
        optional ca_bundle: String,
    }

    /// A host whose name may be left to the cluster.
    pub struct AssignedHost {
        /// Its name.
        optional host: String,
        /// The PEM certificates that verify it.
        #[schemars(extend("format" = "byte"))]
        optional ca_bundle: String,
    }
}

choice! {
    pub enum HubMode { Default, Hosted }
    #[serde(rename_all = "lowercase")]
    pub enum WorkDriver { Kube, Mqtt, Grpc }
    #[serde(rename_all = "lowercase")]
    pub enum Protocol { Grpc, Https }
    #[serde(rename_all = "camelCase")]
    pub enum ExposureType { Hostname, LoadBalancer, Route }
}
