//! The CustomResourceDefinitions that muster installs, generated from this crate's types.
//!
//! Their schemas accept, default and merge exactly what upstream's do, so either may replace the
//! other on a live cluster. Descriptions, rule messages and printer columns are our own.

mod addons;
mod clusters;
mod definition;
mod deploy;
mod operators;
mod releases;
mod works;

pub use deploy::{cluster_manager, klusterlet};
use serde_json::Value;

use crate::Resource;

/// The CRDs of a hub. Those whose versions differ still need a `spec.conversion` that leads to
/// [`addon::convert`](crate::addon::convert).
pub fn hub() -> Vec<Value> {
    vec![
        clusters::managed_cluster(),
        clusters::managed_cluster_set(),
        clusters::managed_cluster_set_binding(),
        clusters::cluster_profile(),
        clusters::placement(),
        clusters::placement_decision(),
        clusters::add_on_placement_score(),
        works::manifest_work(),
        works::manifest_work_replica_set(),
        addons::cluster_management_add_on(),
        addons::managed_cluster_add_on(),
        addons::add_on_template(),
        addons::add_on_deployment_config(),
    ]
}

/// The CRDs of a managed cluster.
pub fn agent() -> Vec<Value> {
    vec![works::applied_manifest_work(), clusters::cluster_claim(), clusters::cluster_property()]
}

/// The CRDs of a cluster with an installer.
pub fn installer() -> Vec<Value> {
    vec![operators::cluster_catalog(), operators::catalog(), operators::cluster_extension()]
}

/// The CRDs of a cluster whose releases an installer manages. OpenShift has its own.
pub fn releases() -> Vec<Value> {
    vec![releases::cluster_operator(), releases::cluster_version()]
}

/// The kind that a CRD defines, at the version that is stored and so needs no conversion to be read.
pub fn stored(crd: &Value) -> Resource {
    let spec = &crd["spec"];
    let version =
        spec["versions"].as_array().into_iter().flatten().find(|version| version["storage"] == true);
    let parts = [
        &spec["group"],
        version.map_or(&Value::Null, |it| &it["name"]),
        &spec["names"]["kind"],
        &spec["names"]["plural"],
    ];
    let [group, version, kind, plural] =
        parts.map(|part| part.as_str().unwrap_or_default().to_owned().into());
    Resource { group, version, kind, plural, namespaced: spec["scope"] == "Namespaced" }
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
        for crd in [hub(), agent(), installer(), releases(), vec![cluster_manager(), klusterlet()]].concat() {
            for version in crd["spec"]["versions"].as_array().unwrap() {
                let kind = crd["spec"]["names"]["kind"].as_str().unwrap();
                undescribed(&version["schema"]["openAPIV3Schema"], kind, &mut found);
            }
        }
        assert_eq!(found, [""; 0]);
    }
}
