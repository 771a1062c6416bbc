//! The add-on kinds in the version that current Go components, the agent included, use.

use super::{
    AddOnConfig, AddOnMeta, ConfigRevision, ConfigType, DefaultConfigReference, GROUP, HealthCheck,
    InstallProgression, InstallStrategy, KubeClientDriver, RelatedObject, SIGNER_NAME,
};
use crate::model::{choice, model};
use crate::schema::keyed;
use crate::{Conditions, Kind, Object, Resource};

pub type ClusterManagementAddOn = Object<ClusterManagementAddOnSpec, ClusterManagementAddOnStatus>;
pub type ManagedClusterAddOn = Object<ManagedClusterAddOnSpec, ManagedClusterAddOnStatus>;

impl Kind for ClusterManagementAddOn {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1beta1", "ClusterManagementAddOn", "clustermanagementaddons");
}

impl Kind for ManagedClusterAddOn {
    const RESOURCE: &'static Resource =
        &Resource::namespaced(GROUP, "v1beta1", "ManagedClusterAddOn", "managedclusteraddons");
}

model! {
    /// What the add-on is, how it is configured and where it goes.
    pub struct ClusterManagementAddOnSpec {
        /// How it is shown to people.
        optional add_on_meta: Option<AddOnMeta>,
        /// Which clusters get it.
        defaulted install_strategy: InstallStrategy = InstallStrategy::default(),
        /// Configuration for clusters that are given no other. The name `__reserved_no_default__`
        /// accepts a sort of configuration without giving it a default.
        #[schemars(transform = keyed("group resource"))]
        optional default_configs: Vec<AddOnConfig>,
    }

    /// How far the add-on's configuration has got.
    pub struct ClusterManagementAddOnStatus {
        /// The default configuration objects and their present content.
        optional default_config_references: Vec<DefaultConfigReference>,
        /// The progress on each placement's clusters.
        optional install_progressions: Vec<InstallProgression>,
    }

    /// This cluster's own settings for the add-on.
    pub struct ManagedClusterAddOnSpec {
        /// Configuration for this cluster, in place of the placement's and the defaults.
        optional configs: Vec<AddOnConfig>,
    }

    /// The state of the add-on on this cluster.
    pub struct ManagedClusterAddOnStatus {
        /// Whether it is configured, applied, registered and available.
        optional conditions: Conditions,
        /// How it is shown to people.
        optional add_on_meta: Option<AddOnMeta>,
        /// Where it runs on the managed cluster, and where its credentials and Lease are.
        optional namespace: String,
        /// The sorts of configuration that it accepts.
        #[schemars(transform = keyed("group resource"))]
        optional supported_configs: Vec<ConfigType>,
        /// The configuration in force, and how much of it has been applied.
        optional config_references: Vec<ConfigReference>,
        /// The credentials that the cluster's agent obtains for it.
        optional registrations: Vec<Registration>,
        /// How its availability is judged.
        optional health_check: Option<HealthCheck>,
        /// Objects worth looking at when it misbehaves.
        optional related_objects: Vec<RelatedObject>,
    }

    /// One configuration object in force.
    pub struct ConfigReference {
        /// Its API group. Empty for the core group.
        defaulted group: String = String::new(),
        /// Its resource in lowercase plural.
        #[schemars(length(min = 1))]
        required resource: String,
        /// The generation of the object that was last read.
        optional last_observed_generation: Option<i64>,
        /// What the cluster should have.
        optional desired_config: Option<ConfigRevision>,
        /// What it was last seen to have.
        optional last_applied_config: Option<ConfigRevision>,
    }

    /// A credential for an add-on.
    pub struct Registration {
        /// `kubeClient` for a kubeconfig for the hub, `customSigner` for a certificate from another signer.
        required type_: RegistrationType,
        /// Settings for `kubeClient`.
        optional kube_client: Option<KubeClient>,
        /// Settings for `customSigner`.
        optional custom_signer: Option<CustomSigner>,
    }

    /// A credential for the hub's API server.
    pub struct KubeClient {
        /// Whom it names. Absent means the add-on's default identity.
        optional subject: Option<KubeClientSubject>,
        /// Whether it is a certificate (`csr`) or a `token`. The cluster's agent sets this.
        optional driver: Option<KubeClientDriver>,
    }

    /// An identity on the hub.
    pub struct KubeClientSubject {
        /// The user, which is a certificate's common name.
        optional user: String,
        /// The groups, which are a certificate's organizations.
        optional groups: Vec<String>,
    }

    /// A certificate from a signer other than the hub's API server.
    pub struct CustomSigner {
        /// Who signs it, such as `example.com/metrics`.
        #[schemars(length(min = 5, max = 571), pattern(SIGNER_NAME))]
        required signer_name: String,
        /// Whom the certificate names. Absent means the add-on's default identity.
        optional subject: Option<Subject>,
    }

    /// An identity in a certificate.
    pub struct Subject {
        /// The user, which is a certificate's common name.
        optional user: String,
        /// The groups, which are a certificate's organizations.
        optional groups: Vec<String>,
        /// The certificate's organizational units.
        optional organization_units: Vec<String>,
    }
}

choice! {
    #[serde(rename_all = "camelCase")]
    pub enum RegistrationType { KubeClient, CustomSigner }
}
