//! The CRDs of add-ons. They lack `spec.conversion`, which only the installer can fill in: it holds
//! the webhook's address and certificate authority.

use serde_json::Value;

use super::definition::{Version, define};
use crate::addon::{v1alpha1, v1beta1};

pub fn cluster_management_add_on() -> Value {
    const ABOUT: &str = "An add-on that the hub offers: how it is configured and which clusters get it.";
    let versions = [
        Version::of::<v1alpha1::ClusterManagementAddOn>(ABOUT)
            .spec::<v1alpha1::ClusterManagementAddOnSpec>()
            .status::<v1alpha1::ClusterManagementAddOnStatus>(),
        Version::of::<v1beta1::ClusterManagementAddOn>(ABOUT)
            .spec::<v1beta1::ClusterManagementAddOnSpec>()
            .status::<v1beta1::ClusterManagementAddOnStatus>(),
    ];
    let finish = |version: Version| {
        version.require_spec().column("Display Name", "string", ".spec.addOnMeta.displayName").column(
            "Install",
            "string",
            ".spec.installStrategy.type",
        )
    };
    define(&["cma", "cmas"], versions.map(finish))
}

pub fn managed_cluster_add_on() -> Value {
    const ABOUT: &str = "An add-on on one cluster. It has the name of its ClusterManagementAddOn and \
                         lives in the cluster's namespace on the hub.";
    let versions = [
        Version::of::<v1alpha1::ManagedClusterAddOn>(ABOUT)
            .spec::<v1alpha1::ManagedClusterAddOnSpec>()
            .status::<v1alpha1::ManagedClusterAddOnStatus>(),
        Version::of::<v1beta1::ManagedClusterAddOn>(ABOUT)
            .spec::<v1beta1::ManagedClusterAddOnSpec>()
            .status::<v1beta1::ManagedClusterAddOnStatus>(),
    ];
    let finish = |version: Version| {
        version
            .require_spec()
            .condition_column("Available", "Available", "status")
            .condition_column("Degraded", "Degraded", "status")
            .condition_column("Progressing", "Progressing", "status")
            .condition_column("Reason", "Available", "reason")
    };
    define(&["mca", "mcas"], versions.map(finish))
}
