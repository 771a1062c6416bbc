//! ManagedCluster: the hub's record of one member of the fleet.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::model::{choice, model};
pub use crate::scalar::Quantity;
use crate::schema::{DNS_LABEL, QUALIFIED_NAME, keyed};
use crate::{Conditions, Kind, Object, Resource};

pub const GROUP: &str = "cluster.open-cluster-management.io";

pub type ManagedCluster = Object<ManagedClusterSpec, ManagedClusterStatus>;

impl Kind for ManagedCluster {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1", "ManagedCluster", "managedclusters");
}

model! {
    /// Whether the cluster is let in, and on what terms.
    pub struct ManagedClusterSpec {
        /// Admits the cluster: the hub gives it a namespace and grants its agent access. Turning this
        /// off takes the access away again. Turning it on needs `update` on `managedclusters/accept`.
        optional hub_accepts_client: bool,
        /// Seconds between the agent's heartbeats. After five missed ones the cluster counts as unreachable.
        defaulted lease_duration_seconds: i32 = 60,
        /// Addresses of the cluster's API server, for tools that can reach it. The hub never dials them.
        optional managed_cluster_client_configs: Vec<ClientConfig>,
        /// Marks that keep placements away from this cluster unless they tolerate them.
        optional taints: Vec<Taint>,
    }

    /// One way to reach the cluster's API server.
    pub struct ClientConfig {
        /// The server's https URL.
        required url: String,
        /// The PEM certificates that verify the server, in base64. Empty means the system's own roots.
        #[schemars(extend("format" = "byte"))]
        optional ca_bundle: String,
    }

    /// A mark that keeps placements away.
    pub struct Taint {
        /// The name that tolerations match, shaped like a label key.
        #[schemars(length(max = 316), pattern(QUALIFIED_NAME))]
        required key: String,
        /// A value that tolerations with the operator `Equal` must repeat.
        #[schemars(length(max = 1024))]
        optional value: String,
        /// `NoSelect` removes the cluster from placements. `NoSelectIfNew` lets it stay where it was
        /// already chosen. `PreferNoSelect` is only advice.
        required effect: TaintEffect,
        /// When the taint was set, from which `tolerationSeconds` counts. Leave it out: the hub fills it in.
        #[schemars(extend("nullable" = true))]
        #[serde(deserialize_with = "crate::scalar::any_time")]
        optional time_added: Option<Timestamp>,
    }

    /// What the hub and the cluster's agent know about the cluster.
    pub struct ManagedClusterStatus {
        /// Whether the cluster is accepted, has joined, is available and agrees with the hub's clock.
        optional conditions: Conditions,
        /// Each resource, summed over all nodes.
        optional capacity: BTreeMap<String, Quantity>,
        /// Each resource that pods may use, summed over the nodes that accept pods.
        optional allocatable: BTreeMap<String, Quantity>,
        /// The software that the cluster runs.
        optional version: ClusterVersion,
        /// Facts that the cluster states about itself in ClusterClaims and ClusterProperties.
        optional cluster_claims: Vec<ClaimValue>,
        /// Namespaces that the cluster's sets want to exist on it.
        #[schemars(transform = keyed("clusterSet name"))]
        optional managed_namespaces: Vec<ManagedNamespace>,
    }

    /// The software that a cluster runs.
    pub struct ClusterVersion {
        /// The version that its API server reports, such as `v1.34.1`.
        optional kubernetes: String,
    }

    /// One fact about a cluster.
    pub struct ClaimValue {
        /// The name of the ClusterClaim or ClusterProperty, such as `id.k8s.io`.
        #[schemars(length(min = 1, max = 253))]
        optional name: String,
        /// What it states.
        #[schemars(length(min = 1, max = 1024))]
        optional value: String,
    }

    /// A namespace that a cluster set asks for.
    pub struct ManagedNamespace {
        /// The namespace's name.
        #[schemars(length(max = 63), pattern(DNS_LABEL))]
        required name: String,
        /// The ManagedClusterSet that asks for it.
        required cluster_set: String,
        /// Whether the agent has created it.
        optional conditions: Conditions,
    }
}

choice! {
    pub enum TaintEffect { NoSelect, PreferNoSelect, NoSelectIfNew }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_joined_cluster_decodes() {
        let cluster: ManagedCluster = serde_json::from_value(json!({
            "metadata": {"name": "edge-7"},
            "spec": {"hubAcceptsClient": true, "later": 1, "taints": [
                {"key": "gpu", "effect": "NoSelectIfNew", "timeAdded": null},
                {"key": "drain", "effect": "NoSelect", "timeAdded": "2026-03-01T10:00:00Z"},
            ]},
            "status": {"capacity": {"cpu": 8, "memory": "32Gi"}, "version": {"kubernetes": "v1.34.1"}},
        }))
        .unwrap();
        assert_eq!(cluster.status.capacity["cpu"], Quantity("8".into()));
        assert_eq!(
            json!(cluster.spec),
            json!({"hubAcceptsClient": true, "leaseDurationSeconds": 60, "taints": [
                {"key": "gpu", "effect": "NoSelectIfNew"},
                {"key": "drain", "effect": "NoSelect", "timeAdded": "2026-03-01T10:00:00Z"},
            ]})
        );
        assert_eq!(
            json!(cluster.status),
            json!({"capacity": {"cpu": "8", "memory": "32Gi"}, "version": {"kubernetes": "v1.34.1"}})
        );
    }

    #[test]
    fn no_time_that_a_server_accepts_makes_a_cluster_unreadable() {
        for time in ["9999-12-31T23:59:59Z", "2026-03-01T10:00:00.0000000001Z", "2026-03-01T10:00:00+99:99"] {
            let condition = json!({"type": "A", "status": "True", "reason": "B", "message": "", "lastTransitionTime": time});
            let cluster: ManagedCluster = serde_json::from_value(json!({
                "metadata": {},
                "spec": {"taints": [{"key": "a", "effect": "NoSelect", "timeAdded": time}]},
                "status": {"conditions": [condition]},
            }))
            .unwrap();
            assert!(cluster.status.conditions.is_true("A") && cluster.spec.taints[0].time_added.is_some());
        }
    }

    #[test]
    fn an_absent_spec_has_the_defaults_of_an_empty_one() {
        let cluster: ManagedCluster = serde_json::from_value(json!({"metadata": {"name": "new"}})).unwrap();
        assert_eq!(json!(cluster.spec), json!({"leaseDurationSeconds": 60}));
    }
}
