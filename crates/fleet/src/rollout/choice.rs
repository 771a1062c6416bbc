//! What a placement chose, read only when its decisions add up to its status.
//!
//! The decisions and the status are separate objects, written one after another. A view from between
//! those writes would look like clusters that are no longer chosen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_api::Truth;
use muster_api::names::label;
use muster_api::names::placement::MISCONFIGURED;
use muster_api::placement::{Placement, PlacementDecision};

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub index: i32,
    /// May be empty.
    pub name: String,
    pub clusters: Vec<String>,
}

/// Why a placement cannot be acted on.
#[derive(Clone, Debug, PartialEq)]
pub enum Unusable {
    Missing,
    Incomplete,
    Invalid(String),
}

pub fn read(
    placement: Option<&Placement>,
    decision: impl Fn(&str) -> Option<Arc<PlacementDecision>>,
) -> Result<Vec<Group>, Unusable> {
    let status = &placement.filter(|found| !found.metadata.is_deleting()).ok_or(Unusable::Missing)?.status;
    if let Some(fault) = status.conditions.get(MISCONFIGURED).filter(|found| found.status == Truth::True) {
        return Err(Unusable::Invalid(fault.message.clone()));
    }
    let mut groups = Vec::new();
    for group in &status.decision_groups {
        let mut clusters = Vec::new();
        for name in &group.decisions {
            let page = decision(name).ok_or(Unusable::Incomplete)?;
            clusters.extend(page.status.decisions.iter().map(|entry| entry.cluster_name.clone()));
        }
        if usize::try_from(group.cluster_count) != Ok(clusters.len()) {
            return Err(Unusable::Incomplete);
        }
        let (index, name) = (group.decision_group_index.unwrap_or(0), group.decision_group_name.clone());
        groups.push(Group { index, name, clusters });
    }
    let listed = groups.iter().flat_map(|group| &group.clusters);
    let counts = [listed.clone().count(), listed.collect::<BTreeSet<_>>().len()];
    let stated = status.number_of_selected_clusters.and_then(|count| usize::try_from(count).ok());
    if counts.map(Some) == [stated; 2] { Ok(groups) } else { Err(Unusable::Incomplete) }
}

/// The decisions of a placement that another scheduler fills, and need not give a status.
pub fn read_labelled(placement: &str, decisions: &[Arc<PlacementDecision>]) -> Vec<Group> {
    let (mut groups, mut seen) = (BTreeMap::new(), BTreeSet::new());
    for decision in decisions.iter().filter(|it| it.metadata.label(label::PLACEMENT) == Some(placement)) {
        let [index, name] = [label::DECISION_GROUP_INDEX, label::DECISION_GROUP_NAME]
            .map(|it| decision.metadata.label(it).unwrap_or_default());
        let index = index.parse().unwrap_or(0);
        let group =
            groups.entry(index).or_insert_with(|| Group { index, name: name.into(), clusters: Vec::new() });
        group.clusters.extend(
            decision
                .status
                .decisions
                .iter()
                .map(|it| it.cluster_name.clone())
                .filter(|it| seen.insert(it.clone())),
        );
    }
    groups.into_values().collect()
}

#[test]
fn only_decisions_that_add_up_are_read() {
    use serde_json::{from_value, json};
    let groups = json!([{"decisions": ["0", "1"], "clusterCount": 3}]);
    let status = json!({"numberOfSelectedClusters": 3, "decisionGroups": groups});
    let placement = from_value(json!({"metadata": {}, "status": status})).unwrap();
    let with = |pages: &[&str]| {
        read(Some(&placement), |name| {
            let page = pages.get(name.parse::<usize>().unwrap())?.chars();
            let decisions: Vec<_> = page.map(|name| json!({"clusterName": name})).collect();
            from_value(json!({"metadata": {}, "status": {"decisions": decisions}})).ok()
        })
    };
    assert_eq!(with(&["ab", "c"]).unwrap()[0].clusters, ["a", "b", "c"]);
    for pages in [&["abc"][..], &["ab", ""], &["ab", "b"]] {
        assert_eq!(with(pages), Err(Unusable::Incomplete));
    }
    assert_eq!(read(Some(&Placement::default()), |_| None), Err(Unusable::Incomplete));
    assert_eq!(read(None, |_| None), Err(Unusable::Missing));
}
