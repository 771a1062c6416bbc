//! The CRDs of catalogs and extensions. That of extensions lacks `spec.conversion`, which the installer
//! fills in.

use serde_json::{Value, json};

use super::definition::{Version, define};
use crate::operator::catalog::{ClusterCatalog, ClusterCatalogSpec, ClusterCatalogStatus};
use crate::operator::extension::{ClusterExtension, ClusterExtensionSpec, ClusterExtensionStatus};
use crate::operator::v1alpha1;

pub fn cluster_catalog() -> Value {
    let version = Version::of::<ClusterCatalog>("A catalog of operators that extensions are installed from.")
        .spec::<ClusterCatalogSpec>()
        .status::<ClusterCatalogStatus>()
        .column("LastUnpacked", "date", ".status.lastUnpacked")
        .condition_column("Serving", "Serving", "status")
        .condition_column("Health", "Healthy", "reason");
    let mut crd = define(&[], [version]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!(["metadata", "spec"]);
    crd
}

pub fn catalog() -> Value {
    let version = Version::of::<v1alpha1::Catalog>(
        "A catalog of operators, in the shape that came before ClusterCatalog.",
    )
    .spec::<v1alpha1::CatalogSpec>()
    .require_spec()
    .status::<v1alpha1::CatalogStatus>()
    .column("Phase", "string", ".status.phase");
    define(&[], [version])
}

pub fn cluster_extension() -> Value {
    const ABOUT: &str = "An operator that is installed from a catalog, and kept up to date.";
    let versions = [
        Version::of::<ClusterExtension>(ABOUT)
            .spec::<ClusterExtensionSpec>()
            .status::<ClusterExtensionStatus>()
            .column("Version", "string", ".status.install.bundle.version"),
        Version::of::<v1alpha1::ClusterExtension>(ABOUT)
            .spec::<v1alpha1::ClusterExtensionSpec>()
            .status::<v1alpha1::ClusterExtensionStatus>()
            .column("Version", "string", ".status.installedBundle.version"),
    ];
    let finish = |version: Version| {
        version
            .condition_column("Installed", "Installed", "status")
            .condition_column("Progress", "Progressing", "reason")
            .condition_column("Health", "Healthy", "reason")
    };
    define(&[], versions.map(finish))
}
