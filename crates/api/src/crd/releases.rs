//! The CRDs of releases.

use serde_json::{Value, json};

use super::definition::{Version, define};
use crate::release::operator::{ClusterOperator, ClusterOperatorStatus};
use crate::release::version::{ClusterVersion, ClusterVersionSpec, ClusterVersionStatus};

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

fn amended(mut crd: Value, change: impl FnOnce(&mut Value)) -> Value {
    crd.pointer_mut(SCHEMA).map(change);
    crd
}

pub fn cluster_operator() -> Value {
    let version = Version::of::<ClusterOperator>("What one component of a release says of itself.")
        .require_spec()
        .status::<ClusterOperatorStatus>()
        .column("Version", "string", r#".status.versions[?(@.name=="operator")].version"#)
        .condition_column("Available", "Available", "status")
        .condition_column("Progressing", "Progressing", "status")
        .condition_column("Degraded", "Degraded", "status");
    amended(define(&["co"], [version]), |schema| {
        schema["properties"]["spec"] = json!({"type": "object", "description": "Always empty."});
    })
}

pub fn cluster_version() -> Value {
    let version = Version::of::<ClusterVersion>("The release that the cluster runs. Only `version` counts.")
        .spec::<ClusterVersionSpec>()
        .require_spec()
        .status::<ClusterVersionStatus>()
        .column("Version", "string", r#".status.history[?(@.state=="Completed")].version"#)
        .condition_column("Available", "Available", "status")
        .condition_column("Progressing", "Progressing", "status")
        .condition_column("Health", "Healthy", "reason")
        .condition_column("Status", "Progressing", "message");
    let (asked, added, enabled) = (
        "self.spec.capabilities",
        "self.spec.capabilities.additionalEnabledCapabilities",
        "self.status.capabilities.enabledCapabilities",
    );
    let rule = format!(
        "has({asked}) && has({added}) && {asked}.baselineCapabilitySet == 'None' && 'marketplace' in {added} \
         ? 'OperatorLifecycleManager' in {added} || (has(self.status) && has(self.status.capabilities) \
         && has({enabled}) && 'OperatorLifecycleManager' in {enabled}) : true"
    );
    amended(define(&[], [version]), |schema| {
        schema["x-kubernetes-validations"] =
            json!([{"rule": rule, "message": "marketplace needs OperatorLifecycleManager; enable that too"}]);
    })
}
