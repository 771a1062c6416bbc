//! What sets the clusters that have a fault apart from those that have not.

use std::collections::BTreeSet;

use muster_api::names::{cluster, work};

use super::walk::Trace;
use crate::graph::Graph;
use crate::snapshot::{Fields, Object};

/// Such as `label region=eu`, `no label gpu=true` or `Kubernetes v1.30`.
pub fn distinctions(graph: &Graph, group: &[Trace]) -> Vec<String> {
    let failing: BTreeSet<_> = group
        .iter()
        .filter_map(|trace| trace.chain.last())
        .map(|id| id.cluster.as_str())
        .filter(|it| !it.is_empty())
        .collect();
    if failing.is_empty() || graph.snapshot.sifted {
        return Vec::new();
    }
    let by_cluster = group[0].chain.last().is_some_and(|id| id.kind == "ManagedCluster");
    let delivery = group[0].chain.iter().find(|id| id.kind == "ManifestWork").filter(|_| !by_cluster);
    let healthy: Vec<&str> = match delivery {
        Some(failed) => {
            let same = graph
                .held("ManifestWork", "")
                .filter(|other| other.id.name == failed.name && other.holds(work::HEALTHY) == Some(true));
            same.map(|other| other.id.namespace.as_str()).collect()
        }
        None if by_cluster => graph
            .held("ManagedCluster", "")
            .filter(|it| it.holds(cluster::AVAILABLE) == Some(true))
            .map(|it| it.id.name.as_str())
            .collect(),
        None => Vec::new(),
    };
    let healthy: Vec<_> = healthy.into_iter().filter(|name| !failing.contains(name)).collect();
    if healthy.is_empty() {
        return Vec::new();
    }
    let traits_of = |names: &[&str]| -> Vec<_> {
        names
            .iter()
            .filter_map(|name| graph.get("ManagedCluster", "", name).found())
            .filter(|it| !it.partial)
            .map(traits)
            .collect()
    };
    let (failing, healthy) = (traits_of(&Vec::from_iter(failing)), traits_of(&healthy));
    let mut found = only_in(&failing, &healthy);
    if found.iter().any(|it| it.starts_with("Kubernetes") && it.matches('.').count() > 1) {
        found.retain(|it| !it.starts_with("Kubernetes") || it.matches('.').count() > 1);
    }
    // A cluster that has never reported lacks everything that an agent reports.
    let lacking = || {
        only_in(&healthy, &failing)
            .into_iter()
            .filter(|it| it.starts_with("label"))
            .map(|it| format!("no {it}"))
            .collect()
    };
    let found: Vec<_> = if found.is_empty() && !failing.is_empty() { lacking() } else { found };
    found.into_iter().map(|it| graph.clean(&it)).collect()
}

/// What all of one side have, and none of the other.
fn only_in(these: &[BTreeSet<String>], those: &[BTreeSet<String>]) -> Vec<String> {
    let shared =
        these.first().into_iter().flatten().filter(|it| these.iter().all(|traits| traits.contains(*it)));
    shared
        .filter(|it| !those.is_empty() && those.iter().all(|traits| !traits.contains(*it)))
        .cloned()
        .collect()
}

fn traits(object: &Object) -> BTreeSet<String> {
    let claims = object
        .items("status.clusterClaims")
        .iter()
        .map(|claim| ("claim", claim.text("name").to_owned(), claim.text("value").to_owned()));
    let labels = object.labels().into_iter().map(|(key, value)| ("label", key, value));
    // What identifies a cluster sets every one apart, and the hub's own labels only repeat its state.
    let telling = |(_, key, value): &(&str, String, String)| {
        let identity = re!(r"(?i)^(?:name|clusterID|id\.)|url|^feature\.open-cluster|^kubeversion\.");
        !identity.is_match(key) && !value.contains(&object.id.name)
    };
    let mut traits: BTreeSet<_> = labels
        .chain(claims)
        .filter(telling)
        .map(|(kind, key, value)| format!("{kind} {key}={value}"))
        .collect();
    let version = object.text("status.version.kubernetes");
    traits.extend(
        re!(r"^v?\d+\.\d+")
            .find(version)
            .into_iter()
            .flat_map(|minor| [minor, version])
            .map(|it| format!("Kubernetes {it}")),
    );
    traits
}
