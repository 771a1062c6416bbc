//! The CustomResourceDefinitions that muster installs, generated from this crate's types.
//!
//! Their schemas accept, default and merge exactly what upstream's do, so either may replace the
//! other on a live cluster. Descriptions, rule messages and printer columns are our own.

mod definition;

use definition::{Version, define};
use serde_json::Value;

use crate::cluster::{ManagedCluster, ManagedClusterSpec, ManagedClusterStatus};
use crate::work::{
    AppliedManifestWork, AppliedManifestWorkSpec, AppliedManifestWorkStatus, ManifestWork, ManifestWorkSpec,
    ManifestWorkStatus,
};

/// The CRDs of a hub.
pub fn hub() -> Vec<Value> {
    vec![managed_cluster(), manifest_work()]
}

/// The CRDs of a managed cluster.
pub fn agent() -> Vec<Value> {
    vec![applied_manifest_work()]
}

fn managed_cluster() -> Value {
    let v1 = Version::of::<ManagedCluster>(
        "A member of the fleet. Its agent asks to join, someone accepts it, and from then on the hub \
         namespace of the same name holds the work meant for it.",
    )
    .spec::<ManagedClusterSpec>()
    .status::<ManagedClusterStatus>()
    .column("Hub Accepted", "boolean", ".spec.hubAcceptsClient")
    .condition_column("Joined", "ManagedClusterJoined", "status")
    .condition_column("Available", "ManagedClusterConditionAvailable", "status")
    .column("Version", "string", ".status.version.kubernetes")
    .wide_column("Set", "string", r".metadata.labels.cluster\.open-cluster-management\.io/clusterset")
    .wide_column("URL", "string", ".spec.managedClusterClientConfigs[*].url");
    define(&["mcl", "mcls"], [v1])
}

fn manifest_work() -> Value {
    let v1 = Version::of::<ManifestWork>(
        "Objects for one managed cluster: the one that this work's namespace is named after. Its agent \
         applies them, reports on them here, and removes them when the work is deleted.",
    )
    .spec::<ManifestWorkSpec>()
    .status::<ManifestWorkStatus>()
    .condition_column("Applied", "Applied", "status")
    .condition_column("Available", "Available", "status")
    .condition_column("Healthy", "Healthy", "status")
    .condition_column("Reason", "Healthy", "reason");
    define(&[], [v1])
}

fn applied_manifest_work() -> Value {
    let v1 = Version::of::<AppliedManifestWork>(
        "The agent's record of what one ManifestWork put on this cluster. It owns those objects, so \
         deleting it deletes them.",
    )
    .spec::<AppliedManifestWorkSpec>()
    .status::<AppliedManifestWorkStatus>()
    .column("Work", "string", ".spec.manifestWorkName")
    .column("Evicting Since", "date", ".status.evictionStartTime")
    .wide_column("Agent", "string", ".spec.agentID");
    define(&[], [v1])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undescribed(schema: &Value, path: &str, found: &mut Vec<String>) {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            if name != "metadata" && !property["description"].as_str().is_some_and(|text| text.ends_with('.'))
            {
                found.push(path.clone());
            }
            undescribed(property, &path, found);
        }
        for child in ["items", "additionalProperties"].iter().filter_map(|key| schema.get(key)) {
            undescribed(child, path, found);
        }
    }

    #[test]
    fn every_property_has_a_description() {
        let mut found = Vec::new();
        for crd in hub().iter().chain(&agent()) {
            for version in crd["spec"]["versions"].as_array().unwrap() {
                let kind = crd["spec"]["names"]["kind"].as_str().unwrap();
                undescribed(&version["schema"]["openAPIV3Schema"], kind, &mut found);
            }
        }
        assert_eq!(found, [""; 0]);
    }
}
