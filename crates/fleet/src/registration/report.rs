//! What an agent writes into its ManagedCluster's status.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_api::cluster::{ClaimValue, ManagedCluster};
use muster_api::names::cluster::{AVAILABLE, JOINED};
use muster_api::{Condition, Truth};
use muster_expr::Quantity;
use serde::Deserialize;
use serde_json::{Value, json};

use super::claims::{self, NodeHints, TELLING_LABELS};

/// All that is kept of a Node. Its heartbeats leave this unchanged.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "StoredNode")]
pub struct Node {
    pub hints: NodeHints,
    capacity: Vec<(String, Quantity)>,
    /// Empty for a node that takes no pods.
    allocatable: Vec<(String, Quantity)>,
}

type StoredNode = muster_api::Object<NodeSpec, NodeStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    capacity: BTreeMap<String, String>,
    allocatable: BTreeMap<String, String>,
}

impl From<StoredNode> for Node {
    fn from(StoredNode { metadata, spec, status }: StoredNode) -> Self {
        let amounts = |map: BTreeMap<String, String>| {
            map.into_iter().filter_map(|(name, text)| Some((name, text.parse().ok()?))).collect()
        };
        let provider = spec.provider_id.split_once("://").unwrap_or_default().0.into();
        let product = TELLING_LABELS
            .iter()
            .find(|(label, _)| metadata.labels.contains_key(*label))
            .map(|(_, name)| *name);
        let allocatable = if spec.unschedulable { Vec::new() } else { amounts(status.allocatable) };
        Self { hints: NodeHints { provider, product }, capacity: amounts(status.capacity), allocatable }
    }
}

pub type Amounts = BTreeMap<String, muster_api::Quantity>;

/// Capacity and allocatable, summed over every resource name.
pub fn resources<'a>(nodes: impl Iterator<Item = &'a Node> + Clone) -> (Amounts, Amounts) {
    let sum = |part: fn(&Node) -> &[(String, Quantity)]| {
        let mut totals = BTreeMap::<&str, Quantity>::new();
        nodes.clone().flat_map(part).for_each(|(name, amount)| *totals.entry(name).or_default() += *amount);
        totals
            .into_iter()
            .map(|(name, total)| (name.to_owned(), muster_api::Quantity(total.to_string())))
            .collect()
    };
    (sum(|node| &node.capacity), sum(|node| &node.allocatable))
}

/// What the agent knows. A part that could not be read is `None`, and stays on the hub as it was.
#[derive(Debug, Default)]
pub struct Report {
    /// Why the cluster's API server is unhealthy.
    pub outage: Option<String>,
    /// Whether a heartbeat has reached the hub since the hub last said that they had stopped.
    pub heard: bool,
    pub kube_version: Option<String>,
    pub resources: Option<(Amounts, Amounts)>,
    pub claims: Option<Vec<ClaimValue>>,
    pub conditions: Vec<Condition>,
    /// For each managed namespace that was tried, why it could not be made.
    pub namespaces: BTreeMap<String, Option<String>>,
}

/// The merge patch that brings the status up to date, if it is not.
pub fn status_patch(cluster: &ManagedCluster, report: &Report, now: Timestamp) -> Option<Value> {
    let (old, mut new) = (&cluster.status, cluster.status.clone());
    new.conditions
        .set(Condition::new(JOINED, true, "ManagedClusterJoined", "The agent has joined the hub"), now);
    if report.heard || old.conditions.status(AVAILABLE) != Some(Truth::Unknown) {
        new.conditions.set(availability(report.outage.as_deref()), now);
    }
    report.conditions.iter().for_each(|condition| new.conditions.set(condition.clone(), now));
    for entry in &mut new.managed_namespaces {
        if let Some(failure) = report.namespaces.get(&entry.name) {
            let (reason, message) = failure
                .as_ref()
                .map_or(("NamespaceApplied", "The namespace exists"), |why| ("NamespaceApplyFailed", why));
            entry
                .conditions
                .set(Condition::new("NamespaceAvailable", failure.is_none(), reason, message), now);
        }
    }

    let mut status = json!({});
    if new.conditions != old.conditions {
        status["conditions"] = json!(new.conditions);
    }
    if new.managed_namespaces != old.managed_namespaces {
        status["managedNamespaces"] = json!(new.managed_namespaces);
    }
    if let Some(version) = report.kube_version.as_ref().filter(|version| **version != old.version.kubernetes)
    {
        status["version"]["kubernetes"] = json!(version);
    }
    if let Some(claims) = report.claims.as_ref().filter(|claims| **claims != old.cluster_claims) {
        status["clusterClaims"] = json!(claims);
    }
    if let Some((capacity, allocatable)) = &report.resources {
        // Others add capacity entries of their own, which must stay. The agent's own are those that are,
        // or were, also allocatable, and they go when the last node that had them does.
        let departed = |name: &&String| old.allocatable.contains_key(*name) && !capacity.contains_key(*name);
        old.capacity.keys().filter(departed).for_each(|name| status["capacity"][name] = Value::Null);
        old.allocatable
            .keys()
            .filter(|name| !allocatable.contains_key(*name))
            .for_each(|name| status["allocatable"][name] = Value::Null);
        for (field, old, new) in
            [("capacity", &old.capacity, capacity), ("allocatable", &old.allocatable, allocatable)]
        {
            new.iter()
                .filter(|(name, amount)| old.get(*name) != Some(amount))
                .for_each(|(name, amount)| status[field][name] = json!(amount));
        }
    }
    (status != json!({})).then(|| cluster.metadata.guard(json!({"status": status})))
}

fn availability(outage: Option<&str>) -> Condition {
    match outage {
        None => {
            Condition::new(AVAILABLE, true, "ManagedClusterAvailable", "The cluster's API server is healthy")
        }
        Some(why) => Condition::new(
            AVAILABLE,
            false,
            "ManagedClusterKubeAPIServerUnavailable",
            format!("The cluster's API server is not healthy: {why}"),
        ),
    }
}

pub fn claim<'a>(cluster: &'a ManagedCluster, name: &str) -> Option<&'a str> {
    cluster.status.cluster_claims.iter().find(|claim| claim.name == name).map(|claim| claim.value.as_str())
}

/// The version of the distribution if it has its own, otherwise of Kubernetes.
pub fn product_version(cluster: &ManagedCluster) -> &str {
    let own =
        claim(cluster, claims::MICROSHIFT_VERSION).or_else(|| claim(cluster, claims::OPENSHIFT_VERSION));
    own.unwrap_or(&cluster.status.version.kubernetes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(cordoned: bool, amounts: Value) -> Node {
        let status = json!({"capacity": amounts, "allocatable": amounts});
        serde_json::from_value(json!({"metadata": {}, "spec": {"unschedulable": cordoned}, "status": status}))
            .unwrap()
    }

    fn reported(status: Value, report: &Report) -> Value {
        let cluster = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
        status_patch(&cluster, report, Timestamp::UNIX_EPOCH).unwrap_or_default()["status"].clone()
    }

    #[test]
    fn every_resource_is_summed_and_cordoned_nodes_are_not_allocatable() {
        let nodes = [
            node(false, json!({"cpu": "1500m", "nvidia.com/gpu": "2"})),
            node(true, json!({"cpu": "4", "nvidia.com/gpu": "8"})),
        ];
        let (capacity, allocatable) = resources(nodes.iter());
        assert_eq!(json!(capacity), json!({"cpu": "5500m", "nvidia.com/gpu": "10"}));
        assert_eq!(json!(allocatable), json!({"cpu": "1500m", "nvidia.com/gpu": "2"}));
    }

    #[test]
    fn a_resource_goes_with_its_last_node_but_foreign_capacity_stays() {
        let old = json!({"capacity": {"cpu": "2", "gpu": "1", "socket_worker": "2"}, "allocatable": {"cpu": "2", "gpu": "1"}});
        let report = Report {
            resources: Some(resources([node(false, json!({"cpu": "2"}))].iter())),
            ..Report::default()
        };
        let patch = reported(old.clone(), &report);
        assert_eq!(
            (&patch["capacity"], &patch["allocatable"]),
            (&json!({"gpu": null}), &json!({"gpu": null}))
        );
        assert_eq!(reported(old, &Report::default()).get("capacity"), None);
    }

    #[test]
    fn availability_is_restored_only_after_a_heartbeat() {
        let mut status = reported(json!({}), &Report::default());
        assert_eq!(reported(status.clone(), &Report::default()), Value::Null);
        status["conditions"][1]["status"] = "Unknown".into();
        assert_eq!(reported(status.clone(), &Report::default()), Value::Null);
        assert_eq!(
            reported(status, &Report { heard: true, ..Report::default() })["conditions"][1]["status"],
            "True"
        );
    }
}
