//! PlacementDecisions: how the chosen clusters are divided among them, and in what order they are rewritten.
//!
//! Readers remove workloads from a cluster that no decision lists. So after every single write, each cluster that
//! was chosen and still is stands in some decision, and no decision holds more than 100.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use muster_api::names::label::{DECISION_GROUP_INDEX, DECISION_GROUP_NAME, PLACEMENT};
use muster_api::placement::{ClusterDecision, Placement, PlacementDecision};
use muster_api::{Kind, OwnerReference};
use serde_json::{Value, json};

use super::rules::{GroupSize, MAX_NAME, Rules};

const PAGE_SIZE: usize = 100;

/// The content of one decision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Page {
    pub name: String,
    pub group_index: usize,
    pub group_name: String,
    pub clusters: Vec<String>,
    /// By cluster. Empty unless the placement sorts by score.
    pub scores: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Create the decision or bring it up to date.
    Put(Page),
    Delete(String),
}

/// The clusters in some decisions. One that is moving between them appears twice.
pub fn listed(decisions: &[Arc<PlacementDecision>]) -> impl Iterator<Item = &str> {
    decisions.iter().flat_map(|decision| clusters_in(decision))
}

fn clusters_in(decision: &PlacementDecision) -> impl Iterator<Item = &str> {
    decision.status.decisions.iter().map(|entry| entry.cluster_name.as_str())
}

fn name(placement: &str, number: usize) -> String {
    format!("{placement}-decision-{number}")
}

impl Page {
    pub fn of(decision: &PlacementDecision) -> Self {
        let label = |key| decision.metadata.label(key).unwrap_or_default();
        let entries = decision.status.decisions.iter();
        Self {
            name: decision.metadata.name.clone(),
            group_index: label(DECISION_GROUP_INDEX).parse().unwrap_or(0),
            group_name: label(DECISION_GROUP_NAME).into(),
            clusters: clusters_in(decision).map(String::from).collect(),
            scores: entries.filter_map(|entry| Some((entry.cluster_name.clone(), entry.score?))).collect(),
        }
    }

    /// The labels and owners that the decision needs, unless `existing` has them.
    pub fn metadata(&self, placement: &Placement, existing: Option<&PlacementDecision>) -> Option<Value> {
        let index = self.group_index.to_string();
        let labels = BTreeMap::from([
            (PLACEMENT, placement.metadata.name.as_str()),
            (DECISION_GROUP_INDEX, &index),
            (DECISION_GROUP_NAME, &self.group_name),
        ]);
        let owner = OwnerReference {
            api_version: Placement::RESOURCE.api_version(),
            kind: Placement::RESOURCE.kind.to_string(),
            name: placement.metadata.name.clone(),
            uid: placement.metadata.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        let mut owners =
            existing.map(|decision| decision.metadata.owner_references.clone()).unwrap_or_default();
        let owned = owners.iter().any(|other| other.uid == owner.uid && other.controller == Some(true));
        if !owned {
            owners.retain(|other| other.uid != owner.uid && other.controller != Some(true));
            owners.push(owner);
        }
        let labelled =
            existing.is_some_and(|d| labels.iter().all(|(key, value)| d.metadata.label(key) == Some(value)));
        (!(owned && labelled))
            .then(|| json!({"name": self.name, "labels": labels, "ownerReferences": owners}))
    }

    /// The status that the decision needs, unless it has it.
    pub fn status(&self, existing: &PlacementDecision) -> Option<Value> {
        let entry = |cluster: &String| ClusterDecision {
            cluster_name: cluster.clone(),
            reason: String::new(),
            score: self.scores.get(cluster).copied(),
        };
        let entries: Vec<_> = self.clusters.iter().map(entry).collect();
        (entries != existing.status.decisions).then(|| json!({"decisions": entries}))
    }
}

/// `groups` holds the chosen clusters in their order, under the index of the named group that takes them.
pub(super) fn divide(
    rules: &Rules,
    groups: &BTreeMap<usize, Vec<&str>>,
    scores: &HashMap<&str, i64>,
) -> Vec<Page> {
    let chosen: usize = groups.values().map(Vec::len).sum();
    let size = match rules.group_size.unwrap_or(GroupSize::Percent(100)) {
        GroupSize::Clusters(count) => count,
        GroupSize::Percent(percent) => (chosen * percent).div_ceil(100),
    };
    let cut =
        groups.iter().flat_map(|(named, clusters)| clusters.chunks(size).map(move |group| (named, group)));
    let mut pages = Vec::new();
    for (group_index, (named, group)) in cut.enumerate() {
        for clusters in group.chunks(PAGE_SIZE) {
            pages.push(Page {
                name: name(&rules.key.name, pages.len() + 1),
                group_index,
                group_name: rules.groups.get(*named).map(|(name, _)| name.clone()).unwrap_or_default(),
                clusters: clusters.iter().map(|cluster| cluster.to_string()).collect(),
                scores: clusters
                    .iter()
                    .filter_map(|c| scores.get(c).map(|score| (c.to_string(), *score)))
                    .collect(),
            });
        }
    }
    at_least_one(&rules.key.name, pages)
}

/// The decisions as they are, without the clusters that are not `kept`.
pub(super) fn retain(placement: &str, current: &[Arc<PlacementDecision>], kept: &HashSet<&str>) -> Vec<Page> {
    let mut pages: Vec<_> = current.iter().map(|decision| Page::of(decision)).collect();
    for page in &mut pages {
        page.clusters.retain(|cluster| kept.contains(cluster.as_str()));
        page.scores.retain(|cluster, _| kept.contains(cluster.as_str()));
    }
    pages.sort_by_key(|page| (page.group_index, page.name.len()));
    at_least_one(placement, pages)
}

/// A placement whose name cannot be a label can have no decision at all.
fn at_least_one(placement: &str, mut pages: Vec<Page>) -> Vec<Page> {
    if pages.is_empty() && placement.len() <= MAX_NAME {
        pages.push(Page { name: name(placement, 1), ..Page::default() });
    }
    pages
}

/// The writes that lead from `current` to `wanted`, in the order to make them. Every wanted page is put, changed
/// or not.
///
/// A decision is rewritten once all that it gives up stands elsewhere. When decisions wait for each other, one is
/// copied to a spare, which goes at the end.
pub fn transition(placement: &str, current: &[Arc<PlacementDecision>], wanted: &[Page]) -> Vec<Write> {
    let existing: BTreeMap<_, _> = current.iter().map(|d| (d.metadata.name.as_str(), &**d)).collect();
    let home: HashMap<&str, &str> = wanted
        .iter()
        .flat_map(|page| page.clusters.iter().map(|c| (c.as_str(), page.name.as_str())))
        .collect();
    let names: HashSet<_> = wanted.iter().map(|page| page.name.as_str()).collect();
    let mut surplus: Vec<_> =
        existing.keys().filter(|name| !names.contains(*name)).map(|n| n.to_string()).collect();
    let mut spares = (wanted.len() + 1..).map(|number| name(placement, number));

    let leaving = |page: &Page| {
        let held = existing.get(page.name.as_str()).into_iter().flat_map(|decision| clusters_in(decision));
        held.filter(|cluster| home.get(cluster).is_some_and(|home| *home != page.name)).collect::<Vec<_>>()
    };
    let mut waiting: Vec<_> = wanted.iter().map(|page| (page, leaving(page))).collect();
    // The clusters that stand where no later put removes them.
    let mut safe: HashSet<&str> = HashSet::new();
    for (name, decision) in &existing {
        safe.extend(
            clusters_in(decision).filter(|cluster| !names.contains(name) || home.get(cluster) == Some(name)),
        );
    }
    let mut writes = Vec::new();
    while let Some(&(blocked, _)) = waiting.first() {
        let before = waiting.len();
        waiting.retain(|&(page, ref leaving)| {
            let ready = leaving.iter().all(|cluster| safe.contains(cluster));
            if ready {
                safe.extend(page.clusters.iter().map(String::as_str));
                writes.push(Write::Put(page.clone()));
            }
            !ready
        });
        if waiting.len() == before {
            let (leaving, old) = (&waiting[0].1, Page::of(existing[blocked.name.as_str()]));
            for clusters in leaving.chunks(PAGE_SIZE) {
                let free = |name: &String| !existing.contains_key(&**name) && !names.contains(&**name);
                let name = spares.find(free).unwrap_or_default();
                surplus.push(name.clone());
                let clusters = clusters.iter().map(|cluster| cluster.to_string()).collect();
                writes.push(Write::Put(Page { name, clusters, ..old.clone() }));
            }
            safe.extend(leaving);
        } else {
            // A shift runs along the pages in one direction or the other.
            waiting.reverse();
        }
    }
    writes.into_iter().chain(surplus.into_iter().map(Write::Delete)).collect()
}
