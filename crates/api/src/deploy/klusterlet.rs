//! Klusterlet: a request for an agent.

use std::collections::BTreeMap;

use super::{DeployStatus, Driver, EKS_ARN, FeatureGate, GROUP, HOST_NAME, NodePlacement, ResourceChoice};
use crate::model::{choice, model};
use crate::schema::DNS_LABEL;
use crate::{Kind, Object, Resource};

const DURATION: &str = "^([0-9]+(s|m|h))+$";
const IPV4: &str =
    r"^(?:(?:25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(?:25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)$";

pub type Klusterlet = Object<KlusterletSpec, DeployStatus>;

impl Kind for Klusterlet {
    const RESOURCE: &'static Resource = &Resource::cluster_scoped(GROUP, "v1", "Klusterlet", "klusterlets");
}

model! {
    /// How the agent runs, and as which cluster.
    pub struct KlusterletSpec {
        /// The cluster's name on the hub. Empty keeps the name that it joined with.
        #[schemars(length(max = 63), pattern(DNS_LABEL))]
        optional cluster_name: String,
        /// The agent's namespace on the managed cluster. muster takes only `open-cluster-management-agent`.
        #[schemars(length(max = 57), pattern("^open-cluster-management-[-a-z0-9]*[a-z0-9]$"))]
        optional namespace: String,
        /// Where the agent runs.
        optional deploy_option: AgentDeployOption,
        /// muster's image. Empty, or one of Open Cluster Management's, means the deployer's own.
        optional image_pull_spec: String,
        /// Used if `imagePullSpec` names no image of muster.
        optional registration_image_pull_spec: String,
        /// Used if neither of the others names an image of muster.
        optional work_image_pull_spec: String,
        /// The cluster's own API addresses, for the hub's records.
        #[serde(rename = "externalServerURLs")]
        optional external_server_urls: Vec<ServerUrl>,
        /// An entry for the hub in the pod's hosts file.
        optional hub_api_server_host_alias: Option<HostAlias>,
        /// Which nodes the agent may run on.
        optional node_placement: NodePlacement,
        /// The pod's priority class.
        optional priority_class_name: String,
        /// What the pod asks of its node.
        optional resource_requirement: ResourceChoice,
        /// How the agent joins and reports.
        optional registration_configuration: AgentRegistration,
        /// How the agent carries out works.
        optional work_configuration: AgentWork,
    }

    /// Where the agent runs.
    pub struct AgentDeployOption {
        /// `Default` or `Singleton` on the managed cluster; `Hosted` or `SingletonHosted` on this one, for
        /// the cluster in Secret `external-managed-kubeconfig`.
        optional mode: String,
    }

    /// An address of the cluster's API server.
    pub struct ServerUrl {
        /// Its https URL.
        required url: String,
        /// Not used: the PEM certificates that verify it.
        #[schemars(extend("format" = "byte"))]
        optional ca_bundle: String,
    }

    /// A name and its address.
    pub struct HostAlias {
        /// The name in the bootstrap kubeconfig.
        #[schemars(pattern(HOST_NAME))]
        required hostname: String,
        /// Its IPv4 address.
        #[schemars(pattern(IPV4))]
        required ip: String,
    }

    /// How the agent joins and reports.
    pub struct AgentRegistration {
        /// How long each certificate should last. Zero leaves that to the hub's signer.
        optional client_cert_expiration_seconds: i32,
        /// Checked against what muster has, all of which is always on.
        optional feature_gates: Vec<FeatureGate>,
        /// Labels for the ManagedCluster, if the agent creates it.
        optional cluster_labels: BTreeMap<String, String>,
        /// Not used.
        optional cluster_annotations: BTreeMap<String, String>,
        /// Which claims are reported.
        optional cluster_claim_configuration: Option<ClaimChoice>,
        /// Several hubs to fail over between.
        optional bootstrap_kube_configs: Bootstraps,
        /// How the agent proves who it is.
        optional registration_driver: AgentDriver,
        /// How add-ons prove to the hub who they are.
        optional add_on_kube_client_registration_driver: AddOnDriver,
        /// Not used: muster bounds the requests in flight instead.
        #[serde(rename = "kubeAPIQPS")]
        defaulted kube_api_qps: i32 = 50,
        /// Not used.
        #[serde(rename = "kubeAPIBurst")]
        defaulted kube_api_burst: i32 = 100,
    }

    /// Which claims are reported.
    pub struct ClaimChoice {
        /// How many besides the reserved ones.
        required max_custom_cluster_claims: i32 = 20,
        /// Claims whose names end so are always reported.
        #[schemars(length(max = 10), inner(length(min = 1, max = 64)))]
        optional reserved_cluster_claim_suffixes: Vec<String>,
    }

    /// Where the bootstrap kubeconfigs are.
    pub struct Bootstraps {
        /// `None` for Secret `bootstrap-hub-kubeconfig`, or `LocalSecrets`.
        required type_: BootstrapType = BootstrapType::None,
        /// The Secrets, for `LocalSecrets`.
        optional local_secrets_config: LocalSecrets,
    }

    /// Bootstrap kubeconfigs in the agent's namespace.
    pub struct LocalSecrets {
        /// One for each hub, in order of preference.
        required kube_config_secrets: Vec<SecretName>,
        /// How long a hub may be out of reach before the next is tried.
        #[schemars(range(min = 180))]
        defaulted hub_connection_timeout_seconds: i32 = 600,
    }

    /// A Secret with the key `kubeconfig`.
    pub struct SecretName {
        /// Its name.
        required name: String,
    }

    /// How the agent proves who it is.
    pub struct AgentDriver {
        /// `csr`. muster refuses `awsirsa` and `grpc`.
        required auth_type: Driver = Driver::Csr,
        /// Not used.
        optional aws_irsa: Option<AgentIrsa>,
    }

    /// Two EKS clusters.
    pub struct AgentIrsa {
        /// The hub's ARN.
        #[schemars(length(min = 1), pattern(EKS_ARN))]
        required hub_cluster_arn: String,
        /// This cluster's ARN.
        #[schemars(length(min = 1), pattern(EKS_ARN))]
        required managed_cluster_arn: String,
    }

    /// How add-ons prove who they are.
    pub struct AddOnDriver {
        /// `csr` or `token`.
        optional auth_type: Option<crate::addon::KubeClientDriver>,
        /// The terms of their tokens.
        optional token: TokenTerms,
    }

    /// The terms of a token.
    pub struct TokenTerms {
        /// How long it lasts.
        optional expiration_seconds: i64,
    }

    /// How the agent carries out works.
    pub struct AgentWork {
        /// How long what a vanished work applied is kept, such as `60m`.
        #[schemars(pattern(DURATION))]
        optional applied_manifest_work_eviction_grace_period: String,
        /// Checked against what muster has, all of which is always on.
        optional feature_gates: Vec<FeatureGate>,
        /// Not used: status follows from watches.
        #[schemars(pattern(DURATION))]
        optional status_sync_interval: String,
        /// Not used: muster bounds the requests in flight instead.
        #[serde(rename = "kubeAPIQPS")]
        defaulted kube_api_qps: i32 = 50,
        /// Not used.
        #[serde(rename = "kubeAPIBurst")]
        defaulted kube_api_burst: i32 = 100,
        /// Not used.
        #[serde(rename = "hubKubeAPIQPS")]
        defaulted hub_kube_api_qps: i32 = 50,
        /// Not used.
        #[serde(rename = "hubKubeAPIBurst")]
        defaulted hub_kube_api_burst: i32 = 100,
    }
}

choice! {
    pub enum BootstrapType { None, LocalSecrets }
}
