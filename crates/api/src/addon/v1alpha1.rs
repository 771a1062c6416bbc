//! The add-on kinds in the version that is stored, and that older Go components use.

use super::{
    AddOnConfig, AddOnMeta, ConfigRevision, ConfigType, DefaultConfigReference, GROUP, HealthCheck,
    InstallProgression, InstallStrategy, KubeClientDriver, RelatedObject, SIGNER_NAME,
};
use crate::model::model;
use crate::schema::{DNS_LABEL, keyed};
use crate::{Conditions, Kind, Object, Resource};

pub type ClusterManagementAddOn = Object<ClusterManagementAddOnSpec, ClusterManagementAddOnStatus>;
pub type ManagedClusterAddOn = Object<ManagedClusterAddOnSpec, ManagedClusterAddOnStatus>;

impl Kind for ClusterManagementAddOn {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1alpha1", "ClusterManagementAddOn", "clustermanagementaddons");
}

impl Kind for ManagedClusterAddOn {
    const RESOURCE: &'static Resource =
        &Resource::namespaced(GROUP, "v1alpha1", "ManagedClusterAddOn", "managedclusteraddons");
}

model! {
    /// What the add-on is, how it is configured and where it goes.
    pub struct ClusterManagementAddOnSpec {
        /// How it is shown to people.
        optional add_on_meta: Option<AddOnMeta>,
        /// Which clusters get it.
        defaulted install_strategy: InstallStrategy = InstallStrategy::default(),
        /// The sorts of configuration that it accepts, and the default of each.
        #[schemars(transform = keyed("group resource"))]
        optional supported_configs: Vec<SupportedConfig>,
        /// Superseded by `supportedConfigs`.
        optional add_on_configuration: Option<ConfigCoordinates>,
    }

    /// A sort of configuration that an add-on accepts.
    pub struct SupportedConfig {
        /// Its API group. Empty for the core group.
        defaulted group: String = String::new(),
        /// Its resource in lowercase plural.
        #[schemars(length(min = 1))]
        required resource: String,
        /// The object to use for clusters that are given no other.
        optional default_config: Option<ConfigName>,
    }

    /// Names a configuration object.
    pub struct ConfigName {
        /// Its namespace. Empty if it is cluster-scoped.
        optional namespace: String,
        /// Its name.
        #[schemars(length(min = 1))]
        required name: String,
    }

    /// The earliest way to name an add-on's configuration.
    pub struct ConfigCoordinates {
        /// The name of its CustomResourceDefinition.
        optional crd_name: String,
        /// The object's name.
        optional cr_name: String,
        /// The generation of the object that was last read.
        optional last_observed_generation: Option<i64>,
    }

    /// How far the add-on's configuration has got.
    pub struct ClusterManagementAddOnStatus {
        /// The default configuration objects and their present content.
        #[serde(rename = "defaultconfigReferences")]
        optional default_config_references: Vec<DefaultConfigReference>,
        /// The progress on each placement's clusters.
        optional install_progressions: Vec<InstallProgression>,
    }

    /// This cluster's own settings for the add-on.
    pub struct ManagedClusterAddOnSpec {
        /// Configuration for this cluster, in place of the placement's and the defaults.
        optional configs: Vec<AddOnConfig>,
        /// Where the add-on should run on the managed cluster. `status.namespace` takes precedence.
        #[schemars(length(max = 63), pattern(DNS_LABEL))]
        defaulted install_namespace: String = super::names::DEFAULT_NAMESPACE.into(),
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
        /// Whether it authenticates to the hub with a certificate (`csr`) or a `token`.
        optional kube_client_driver: Option<KubeClientDriver>,
        /// Superseded by `configReferences`.
        optional add_on_configuration: Option<ConfigCoordinates>,
    }

    /// One configuration object in force.
    pub struct ConfigReference {
        /// Its API group. Empty for the core group.
        defaulted group: String = String::new(),
        /// Its resource in lowercase plural.
        #[schemars(length(min = 1))]
        required resource: String,
        /// Its namespace. Empty if it is cluster-scoped.
        optional namespace: String,
        /// Its name.
        #[schemars(length(min = 1))]
        required name: String,
        /// The generation of the object that was last read.
        optional last_observed_generation: Option<i64>,
        /// What the cluster should have.
        optional desired_config: Option<ConfigRevision>,
        /// What it was last seen to have.
        optional last_applied_config: Option<ConfigRevision>,
    }

    /// A credential for an add-on.
    pub struct Registration {
        /// Who signs it. `kubernetes.io/kube-apiserver-client` gives a kubeconfig for the hub.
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
        #[serde(rename = "organizationUnit")]
        optional organization_units: Vec<String>,
    }
}
