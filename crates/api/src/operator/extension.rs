//! ClusterExtension: an operator that should be installed from a catalog.

use serde_json::Value;

use super::{GROUP, also, matching, version_range};
use crate::model::{choice, model};
use crate::schema::{DNS_LABEL, keyed};
use crate::{Conditions, Kind, LabelSelector, Object, Resource};

pub type ClusterExtension = Object<ClusterExtensionSpec, ClusterExtensionStatus>;

impl Kind for ClusterExtension {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1", "ClusterExtension", "clusterextensions");
}

const DOTTED: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const DOTTED_RULE: &str = "use lower-case letters, digits, - and ., with a letter or digit at each end";
const SEMVER: &str = r"^([0-9]+)(\.[0-9]+)?(\.[0-9]+)?(-([-0-9A-Za-z]+(\.[-0-9A-Za-z]+)*))?(\+([-0-9A-Za-z]+(-\.[-0-9A-Za-z]+)*))?";
const RELEASE_PART: &str = "(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)";
const UNCHANGED: &str = "self == oldSelf";

choice! {
    pub enum SourceKind { Catalog }
    pub enum UpgradePolicy { CatalogProvided, SelfCertified }
    pub enum Enforcement { None, Strict }
    pub enum ConfigType { Inline }
}

model! {
    /// What to install, and where.
    pub struct ClusterExtensionSpec {
        /// The namespace for the operator's own objects. It cannot be changed.
        #[schemars(length(max = 63), transform = also(UNCHANGED, "the namespace is immutable; install anew to move"))]
        #[schemars(transform = matching(DNS_LABEL, "use lower-case letters, digits and -"))]
        required namespace: String,
        /// An account in that namespace whose rights the installation uses. Without it, the installer's own.
        optional service_account: Option<AccountReference>,
        /// Where the operator comes from.
        required source: ExtensionSource,
        /// Checks before an installation or upgrade.
        optional install: Option<InstallOptions>,
        /// Settings for the bundle.
        optional config: Option<BundleConfig>,
        /// How long an upgrade may take to become healthy before it is undone. Without it, 10.
        #[schemars(range(min = 10, max = 720))]
        optional progress_deadline_minutes: Option<i32>,
    }

    #[schemars(extend("minProperties" = 1))]
    pub struct AccountReference {
        /// The ServiceAccount's name. It can be removed, but not changed.
        #[schemars(length(min = 1, max = 253), transform = also(UNCHANGED, "the account is immutable; remove it first"))]
        #[schemars(transform = matching(DOTTED, DOTTED_RULE))]
        optional name: String,
    }

    #[schemars(transform = also(
        "has(self.sourceType) && self.sourceType == 'Catalog' ? has(self.catalog) : !has(self.catalog)",
        "give catalog, as sourceType is Catalog"
    ))]
    pub struct ExtensionSource {
        /// Always `Catalog`.
        required source_type: SourceKind,
        /// Which bundle to take from the catalogs.
        optional catalog: CatalogFilter,
    }

    pub struct CatalogFilter {
        /// The package. It cannot be changed.
        #[schemars(length(max = 253), transform = also(UNCHANGED, "packageName is immutable; make another extension"))]
        #[schemars(transform = matching(DOTTED, DOTTED_RULE))]
        required package_name: String,
        /// A version or a range, such as `1.2.x` or `>=1.2, <2`. Without it, the newest.
        #[schemars(length(max = 64), transform = matching(&version_range(), "invalid version; write it as in 1.2.3, 1.2.x or >=1.2, <2"))]
        optional version: String,
        /// Only bundles and upgrade edges of these channels count. Without any, those of all channels do.
        #[schemars(length(max = 256))]
        optional channels: Vec<ChannelName>,
        /// Which catalogs count, by their labels. Without it, all.
        optional selector: LabelSelector,
        /// `CatalogProvided` follows the catalog's upgrade edges. `SelfCertified` allows any jump or downgrade.
        defaulted upgrade_constraint_policy: UpgradePolicy = UpgradePolicy::CatalogProvided,
    }

    #[schemars(transform = also("has(self.preflight)", "give preflight, or leave install out"))]
    pub struct InstallOptions {
        /// The checks.
        optional preflight: Option<Preflight>,
    }

    #[schemars(transform = also("has(self.crdUpgradeSafety)", "give crdUpgradeSafety, or leave preflight out"))]
    pub struct Preflight {
        /// The comparison of each incoming CRD with the one on the cluster.
        required crd_upgrade_safety: CrdUpgradeSafety,
    }

    pub struct CrdUpgradeSafety {
        /// `Strict` refuses a change that could harm stored objects. `None` does not look.
        required enforcement: Enforcement,
    }

    #[schemars(transform = also(
        "has(self.configType) && self.configType == 'Inline' ?has(self.inline) : !has(self.inline)",
        "give inline, as configType is Inline"
    ))]
    pub struct BundleConfig {
        /// Always `Inline`.
        required config_type: ConfigType,
        /// `watchNamespace` and `deploymentConfig`.
        #[schemars(extend("type" = "object", "minProperties" = 1, "x-kubernetes-preserve-unknown-fields" = true))]
        optional inline: Value,
    }

    /// What is installed, and how it is doing.
    pub struct ClusterExtensionStatus {
        /// `Installed` means applied and `Healthy` means working. An idle extension has `Progressing` true.
        optional conditions: Conditions,
        /// What is installed.
        optional install: Option<Installation>,
        /// Not written by muster.
        #[schemars(transform = keyed("name"))]
        optional active_revisions: Vec<Revision>,
    }

    pub struct Installation {
        /// The installed bundle.
        required bundle: InstalledBundle,
    }

    pub struct InstalledBundle {
        /// Its name in the catalog.
        #[schemars(transform = matching(DOTTED, DOTTED_RULE))]
        required name: String,
        /// Its version.
        #[schemars(transform = matching(SEMVER, "give a semantic version"))]
        required version: String,
        /// Not written by muster.
        #[schemars(length(max = 20))]
        #[schemars(transform = matching(&format!(r"^$|^{RELEASE_PART}(\.{RELEASE_PART})*$"), "give words or numbers with dots between"))]
        optional release: String,
    }

    pub struct Revision {
        /// The revision's name.
        required name: String,
        /// Its state.
        optional conditions: Conditions,
    }
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct ChannelName(#[schemars(length(max = 253), transform = matching(DOTTED, DOTTED_RULE))] pub String);

impl ClusterExtensionSpec {
    pub fn channels(&self) -> Vec<String> {
        self.source.catalog.channels.iter().map(|channel| channel.0.clone()).collect()
    }

    pub fn account(&self) -> Option<&str> {
        self.service_account.as_ref().map(|account| account.name.as_str()).filter(|name| !name.is_empty())
    }

    pub fn inline_config(&self) -> &Value {
        self.config.as_ref().map_or(&Value::Null, |config| &config.inline)
    }

    pub fn checks_crds(&self) -> bool {
        let preflight = self.install.as_ref().and_then(|install| install.preflight.as_ref());
        preflight.is_none_or(|preflight| preflight.crd_upgrade_safety.enforcement == Enforcement::Strict)
    }
}
