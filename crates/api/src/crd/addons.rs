//! The CRDs of add-ons. Those whose versions differ lack `spec.conversion`, which only the installer can fill in: it holds
//! the webhook's address and certificate authority.

use serde_json::Value;

use super::definition::{Version, define};
use crate::addon::{template, v1alpha1, v1beta1};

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
            .condition_column("Healthy", "Healthy", "status")
            .condition_column("Reason", "Healthy", "reason")
    };
    define(&["mca", "mcas"], versions.map(finish))
}

pub fn add_on_template() -> Value {
    let version = Version::of::<template::AddOnTemplate>("An add-on that needs no manager of its own.")
        .spec::<template::AddOnTemplateSpec>()
        .require_spec()
        .column("Add-on", "string", ".spec.addonName");
    let mut crd = define(&[], version.and_as("v1beta1"));
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        version["subresources"] = serde_json::json!({});
    }
    crd
}

pub fn add_on_deployment_config() -> Value {
    let version = Version::of::<template::AddOnDeploymentConfig>("Settings for an add-on on some clusters.")
        .spec::<template::AddOnDeploymentConfigSpec>()
        .require_spec()
        .column("Install Namespace", "string", ".spec.agentInstallNamespace");
    define(&[], version.and_as("v1beta1"))
}
