//! The CRDs that the deployer acts on.

use serde_json::{Value, json};

use super::definition::{Version, define};
use crate::deploy::{ClusterManager, ClusterManagerSpec, DeployStatus, Klusterlet, KlusterletSpec};

pub fn cluster_manager() -> Value {
    let version = Version::of::<ClusterManager>("A hub that the deployer keeps running.")
        .spec::<ClusterManagerSpec>()
        .default_spec(json!({"deployOption": {"mode": "Default"}}))
        .status::<DeployStatus>()
        .condition_column("Applied", "Applied", "status")
        .condition_column("State", "Progressing", "reason");
    define(&[], [version])
}

pub fn klusterlet() -> Value {
    let version = Version::of::<Klusterlet>("An agent that the deployer keeps running.")
        .spec::<KlusterletSpec>()
        .status::<DeployStatus>()
        .column("Cluster", "string", ".spec.clusterName")
        .condition_column("Applied", "Applied", "status")
        .condition_column("Available", "Available", "status");
    define(&[], [version])
}
