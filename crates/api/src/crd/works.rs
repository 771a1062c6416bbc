//! The CRDs that deliver objects to clusters.

use serde_json::Value;

use super::definition::{Version, condition_path, define};
use crate::replica_set::{ManifestWorkReplicaSet, ReplicaSetSpec, ReplicaSetStatus};
use crate::work::{
    AppliedManifestWork, AppliedManifestWorkSpec, AppliedManifestWorkStatus, ManifestWork, ManifestWorkSpec,
    ManifestWorkStatus,
};

pub fn manifest_work() -> Value {
    let v1 = Version::of::<ManifestWork>(
        "Objects for one managed cluster: the one that this work's namespace is named after. Its agent \
         applies them, reports on them here, and removes them when the work is deleted.",
    )
    .spec::<ManifestWorkSpec>()
    .status::<ManifestWorkStatus>()
    .condition_column("Applied", "Applied", "status")
    .condition_column("Available", "Available", "status")
    .condition_column("Healthy", "Healthy", "status")
    .condition_column("Reason", "Healthy", "reason")
    // With these, an outline can tell that a work is in order.
    .wide_column("Cluster", "string", ".metadata.namespace")
    .wide_column("Generation", "integer", ".metadata.generation")
    .wide_column("Observed", "integer", &condition_path("Applied", "observedGeneration"))
    .wide_column("Drifted", "string", &condition_path("Drifted", "status"))
    .wide_column("Degraded", "string", &condition_path("Degraded", "status"))
    .wide_column("Deleted", "date", ".metadata.deletionTimestamp");
    define(&[], [v1])
}

pub fn manifest_work_replica_set() -> Value {
    let v1alpha1 = Version::of::<ManifestWorkReplicaSet>(
        "Objects for every cluster that some placements choose. The hub makes a ManifestWork for each \
         of them, and rolls changes out at the pace given here.",
    )
    .spec::<ReplicaSetSpec>()
    .status::<ReplicaSetStatus>()
    .column("Clusters", "integer", ".status.summary.desiredTotal")
    .column("Updated", "integer", ".status.summary.updated")
    .column("Degraded", "integer", ".status.summary.degraded")
    .condition_column("Rollout", "Progressing", "reason");
    define(&["mwrs"], [v1alpha1])
}

pub fn applied_manifest_work() -> Value {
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
