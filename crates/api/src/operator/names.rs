//! Well-known names of catalogs and extensions.

pub const NAMESPACE: &str = "muster-installer";
pub const ACCOUNT: &str = "muster-installer";
/// The ConfigMap in [`NAMESPACE`] with authorities, mirrors and signers.
pub const REGISTRY_SETTINGS: &str = "registries";

pub const CATALOG_FINALIZER: &str = "olm.operatorframework.io/delete-server-cache";
pub const EXTENSION_FINALIZER: &str = "olm.operatorframework.io/cleanup-unpack-cache";
/// Only upstream sets it, but an adopted extension still has it.
pub const INHERITED_FINALIZER: &str = "olm.operatorframework.io/cleanup-contentmanager-cache";

pub mod label {
    pub const CATALOG_NAME: &str = "olm.operatorframework.io/metadata.name";
    pub const OWNER_KIND: &str = "olm.operatorframework.io/owner-kind";
    pub const OWNER_NAME: &str = "olm.operatorframework.io/owner-name";
    /// On a catalog's image: the folder with its content.
    pub const CONFIGS: &str = "operators.operatorframework.io.index.configs.v1";
}

/// On a ClusterExtension.
pub mod annotation {
    /// `require`, `install` or `ignore`.
    pub const DEPENDENCIES: &str = "muster.dev/dependencies";
    /// `true` or `false`.
    pub const CHECK_IMAGES: &str = "muster.dev/check-images";
    /// `true` or `false`.
    pub const CREATE_NAMESPACE: &str = "muster.dev/create-namespace";
    /// `keep-used`, `keep` or `delete`.
    pub const CRDS: &str = "muster.dev/crds";
    /// A new value has an upgrade that was undone tried again.
    pub const RETRY: &str = "muster.dev/retry";
    /// The extension that this one was installed for.
    pub const REQUIRED_BY: &str = "muster.dev/required-by";
    pub const CONVERSION_DATA: &str = "muster.dev/conversion-data";
}

pub mod condition {
    pub const SERVING: &str = "Serving";
    pub const PROGRESSING: &str = "Progressing";
    pub const INSTALLED: &str = "Installed";
    pub const HEALTHY: &str = "Healthy";
    /// These three are v1alpha1's. An extension has them in v1 too, so that conversion needs nothing else.
    pub const RESOLVED: &str = "Resolved";
    pub const UNPACKED: &str = "Unpacked";
    pub const VALID_BUNDLE: &str = "HasValidBundle";
}
