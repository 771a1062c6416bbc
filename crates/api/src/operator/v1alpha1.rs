//! The shapes of June 2024. A Catalog is a kind of its own; a ClusterExtension is a view of the v1 object.

use jiff::Timestamp;

use super::{GROUP, version_range};
use crate::model::{choice, model};
use crate::schema::DNS_LABEL;
use crate::{Conditions, Kind, Object, Resource};

pub type Catalog = Object<CatalogSpec, CatalogStatus>;
pub type ClusterExtension = Object<ClusterExtensionSpec, ClusterExtensionStatus>;

impl Kind for Catalog {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped("catalogd.operatorframework.io", "v1alpha1", "Catalog", "catalogs");
}

impl Kind for ClusterExtension {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1alpha1", "ClusterExtension", "clusterextensions");
}

choice! {
    #[serde(rename_all = "lowercase")]
    pub enum SourceType { Image }
    pub enum UpgradePolicy { Enforce, Ignore }
}

model! {
    /// Where the catalog comes from.
    pub struct CatalogSpec {
        /// Where its content is.
        required source: CatalogSource,
    }

    pub struct CatalogSource {
        /// Always `image`.
        required r#type: SourceType,
        /// The image that holds the catalog.
        required image: ImageSource,
    }

    pub struct ImageSource {
        /// A registry, a repository, and a tag or digest.
        required r#ref: String,
        /// A pull secret in the installer's namespace.
        optional pull_secret: String,
        /// How often to look for a new image under the tag, such as `10m`. Without it, never.
        #[schemars(pattern(r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$"))]
        optional poll_interval: String,
        /// Whether to pull without checking the registry's certificate.
        #[serde(rename = "insecureSkipTLSVerify")]
        optional insecure_skip_tls_verify: bool,
    }

    /// What is being served.
    pub struct CatalogStatus {
        /// `Unpacked`.
        optional conditions: Conditions,
        /// `Pending`, `Unpacking`, `Unpacked` or `Failing`.
        optional phase: String,
        /// Where every blob is served, as JSON Lines.
        #[serde(rename = "contentURL")]
        optional content_url: String,
        /// The generation that this describes.
        optional observed_generation: i64,
        /// Exactly what was unpacked.
        optional resolved_source: Option<ResolvedSource>,
    }

    pub struct ResolvedSource {
        /// Always `image`.
        required r#type: SourceType,
        /// The image that was unpacked.
        required image: ResolvedImage,
    }

    pub struct ResolvedImage {
        /// The image as it was asked for.
        required r#ref: String,
        /// The image, by digest.
        required resolved_ref: String,
        /// When the registry was last asked.
        optional last_poll_attempt: Option<Timestamp>,
    }

    /// What to install, and where.
    pub struct ClusterExtensionSpec {
        /// The package.
        #[schemars(length(max = 48), pattern("^[a-z0-9]+(-[a-z0-9]+)*$"))]
        required package_name: String,
        /// The namespace for the operator's own objects.
        #[schemars(length(max = 63), pattern(DNS_LABEL))]
        required install_namespace: String,
        /// Only this channel counts. Without it, all do.
        #[schemars(length(max = 48), pattern(r"^[a-z0-9]+([\.-][a-z0-9]+)*$"))]
        optional channel: String,
        /// A version or a range. Without it, the newest.
        #[schemars(length(max = 64), extend("pattern" = version_range()))]
        optional version: String,
        /// `Enforce` follows the catalog's upgrade edges. `Ignore` allows any jump or downgrade.
        defaulted upgrade_constraint_policy: UpgradePolicy = UpgradePolicy::Enforce,
    }

    /// What is installed.
    pub struct ClusterExtensionStatus {
        /// `Resolved`, `Unpacked`, `HasValidBundle`, `Installed`, and those of v1.
        optional conditions: Conditions,
        /// The bundle that should be installed.
        optional resolved_bundle: Option<Bundle>,
        /// The bundle that is.
        optional installed_bundle: Option<Bundle>,
    }

    pub struct Bundle {
        /// Its name in the catalog.
        required name: String,
        /// Its version.
        required version: String,
    }
}

/// The message of a true `Resolved` condition. Conversion reads `resolvedBundle` back out of it.
pub fn resolved_message(image: &str, bundle: &Bundle) -> String {
    format!("resolved to {image:?} (bundle {}, version {})", bundle.name, bundle.version)
}

pub(super) fn resolved_bundle(message: &str) -> Option<Bundle> {
    let (name, version) = message.strip_suffix(')')?.rsplit_once(" (bundle ")?.1.split_once(", version ")?;
    Some(Bundle { name: name.into(), version: version.into() })
}
