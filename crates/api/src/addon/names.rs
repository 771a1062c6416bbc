//! Well-known names of add-ons.

pub const DEFAULT_NAMESPACE: &str = "open-cluster-management-agent-addon";
/// The account in the hub's namespace whose rights the hub takes on for an add-on. It has upstream's name,
/// since add-ons ship bindings for that.
pub const MANAGER_ACCOUNT: &str = "addon-manager-controller-sa";
/// Marks a hook, and holds a ManagedClusterAddOn until its hooks have run.
pub const PRE_DELETE: &str = "addon.open-cluster-management.io/addon-pre-delete";

pub mod label {
    pub use crate::names::label::ADDON_NAME as NAME;
    /// On a work in a hosting cluster's namespace: the cluster that the add-on is for.
    pub const NAMESPACE: &str = "open-cluster-management.io/addon-namespace";
    /// On a ManagedCluster, followed by an add-on's name.
    pub const FEATURE: &str = "feature.open-cluster-management.io/addon-";
    pub const TOKEN_PART: &str = "addon.open-cluster-management.io/token-infrastructure";
    pub const TOKEN_OWNER: &str = "addon.open-cluster-management.io/name";
    /// On what muster made for an add-on, and so may delete.
    pub const MADE: &str = "muster.dev/addon";
}

pub mod annotation {
    pub const LIFECYCLE: &str = "addon.open-cluster-management.io/lifecycle";
    pub const HOSTING_CLUSTER: &str = "addon.open-cluster-management.io/hosting-cluster-name";
    /// On a manifest of a hosted add-on: `managed`, `hosting` or `none`.
    pub const LOCATION: &str = "addon.open-cluster-management.io/hosted-manifest-location";
    pub const ORPHAN: &str = "addon.open-cluster-management.io/deletion-orphan";
    /// On a work: the configuration that it was made from.
    pub const CONFIG_HASHES: &str = "open-cluster-management.io/config-spec-hash";
    /// On a ManagedCluster: mirrors, for add-ons whose configuration has none.
    pub const REGISTRIES: &str = "open-cluster-management.io/image-registries";
    /// On a ManagedClusterAddOn: which of its annotations are copies of its cluster's.
    pub const MIRRORED: &str = "muster.dev/mirrored";
    /// On a template: `true` keeps its objects in the namespaces that it names.
    pub const FIXED_NAMESPACE: &str = "muster.dev/fixed-namespace";
    /// On a template's work, or on a Secret with credentials: what muster wrote there.
    pub const RECORD: &str = "muster.dev/addon-record";
}

/// Condition types of a ManagedClusterAddOn.
pub mod condition {
    pub use crate::names::cluster::{CERTIFICATE_ROTATED, DELETING};
    pub use crate::names::work::{AVAILABLE, HEALTHY, PROGRESSING};
    pub const CONFIGURED: &str = "Configured";
    pub const REGISTERED: &str = "RegistrationApplied";
    pub const APPLIED: &str = "ManifestApplied";
    pub const HOSTING_APPLIED: &str = "HostingManifestApplied";
    pub const HOSTING_VALID: &str = "HostingClusterValidity";
    pub const HOOKS_DONE: &str = "HookManifestCompleted";
    pub const TOKEN_READY: &str = "TokenInfrastructureReady";
    pub const TOKEN_REFRESHED: &str = "TokenRefreshed";
    /// Ours. Present, and False, while a template uses a variable that has no value.
    pub const VARIABLES: &str = "VariablesDefined";
}
