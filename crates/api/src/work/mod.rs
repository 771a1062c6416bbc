//! ManifestWork, the hub's order to one cluster, and AppliedManifestWork, that cluster's record of it.

mod applied;
mod config;
mod spec;
mod status;

pub use applied::*;
pub use config::*;
pub use spec::*;
pub use status::*;

use crate::{Kind, Object, Resource};

pub const GROUP: &str = "work.open-cluster-management.io";

pub type ManifestWork = Object<ManifestWorkSpec, ManifestWorkStatus>;
pub type AppliedManifestWork = Object<AppliedManifestWorkSpec, AppliedManifestWorkStatus>;

impl Kind for ManifestWork {
    const RESOURCE: &'static Resource = &Resource::namespaced(GROUP, "v1", "ManifestWork", "manifestworks");
}

impl Kind for AppliedManifestWork {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1", "AppliedManifestWork", "appliedmanifestworks");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn manifests_keep_their_text_and_absent_settings_take_the_schema_defaults() {
        let work: ManifestWork = serde_json::from_str(
            r#"{"metadata": {"name": "shop", "namespace": "edge-7"}, "spec": {
                "workload": {"manifests": [{"kind":"ConfigMap","apiVersion":"v1"}]},
                "deleteOption": {"ttlSecondsAfterFinished": 0},
                "manifestConfigs": [{
                    "resourceIdentifier": {"resource": "configmaps", "name": "*"},
                    "updateStrategy": {"type": "ServerSideApply", "serverSideApply": {}},
                    "feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": "n", "path": ".data.n"}]}],
                    "conditionRules": [{"type": "CEL", "condition": "Complete", "celExpressions": ["true"]}]
                }]}}"#,
        )
        .unwrap();
        assert_eq!(work.spec.workload.manifests[0].0.get(), r#"{"kind":"ConfigMap","apiVersion":"v1"}"#);
        assert_eq!(
            json!(work.spec),
            json!({
                "workload": {"manifests": [{"kind": "ConfigMap", "apiVersion": "v1"}]},
                "deleteOption": {"propagationPolicy": "Foreground", "ttlSecondsAfterFinished": 0},
                "manifestConfigs": [{
                    "resourceIdentifier": {"resource": "configmaps", "name": "*"},
                    "updateStrategy": {"type": "ServerSideApply", "serverSideApply": {"fieldManager": "work-agent"}},
                    "feedbackScrapeType": "Poll",
                    "feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": "n", "path": ".data.n"}]}],
                    "conditionRules": [{"type": "CEL", "condition": "Complete", "celExpressions": ["true"]}],
                }],
            })
        );
    }

    #[test]
    fn required_fields_and_feedback_values_are_written_even_when_zero() {
        let status = json!({"resourceStatus": {"manifests": [{
            "resourceMeta": {"ordinal": 0},
            "conditions": [],
            "statusFeedback": {"values": [
                {"name": "paused", "fieldValue": {"type": "Boolean", "boolean": false}},
                {"name": "ready", "fieldValue": {"type": "Integer", "integer": 0}},
                {"name": "phase", "fieldValue": {"type": "String", "string": ""}},
            ]},
        }]}});
        assert_eq!(json!(serde_json::from_value::<ManifestWorkStatus>(status.clone()).unwrap()), status);
    }

    #[test]
    fn applied_resources_sort_by_group_version_resource_namespace_and_name() {
        let sorted = json!([
            {"version": "v1", "resource": "configmaps", "namespace": "a", "name": "z", "uid": "9"},
            {"version": "v1", "resource": "configmaps", "namespace": "b", "name": "a", "uid": "1"},
            {"version": "v1", "resource": "secrets", "namespace": "a", "name": "a"},
            {"version": "v2", "resource": "bindings", "name": "a"},
            {"group": "apps", "version": "v1", "resource": "deployments", "name": "a"},
        ]);
        assert!(serde_json::from_value::<Vec<AppliedResource>>(sorted).unwrap().is_sorted());
    }
}
