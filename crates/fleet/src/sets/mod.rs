//! Decisions about cluster sets: who belongs to one, what its status and its bindings' say, and what
//! its members get for it.
//!
//! Membership depends on a cluster's labels alone. A set whose selector is invalid has no members.

pub mod profile;
mod roster;

use std::collections::BTreeMap;
use std::time::Duration;

use muster_api::cluster::ManagedNamespace;
use muster_api::cluster_set::{ManagedClusterSet, ManagedClusterSetBinding, SelectorType, SetSelector};
use muster_api::names::set::{BOUND, EMPTY};
use muster_api::names::{annotation, label, place};
use muster_api::{Condition, InvalidSelector, Kind, LabelSelector};
use serde_json::{Value, json};

pub use self::roster::Roster;

/// The sets that every hub has.
pub const BUILT_IN: [&str; 2] = [place::DEFAULT_SET, place::GLOBAL_SET];

/// Whether a cluster with these labels belongs to the set.
pub fn contains(set: &ManagedClusterSet, labels: &BTreeMap<String, String>) -> bool {
    select(set, labels) == Ok(true)
}

fn select(set: &ManagedClusterSet, labels: &BTreeMap<String, String>) -> Result<bool, InvalidSelector> {
    let SetSelector { selector_type, label_selector } = &set.spec.cluster_selector;
    match (selector_type, label_selector) {
        (SelectorType::ExclusiveClusterSetLabel, _) => {
            Ok(labels.get(label::CLUSTER_SET) == Some(&set.metadata.name))
        }
        (SelectorType::LabelSelector, Some(selector)) => selector.matches(labels),
        (SelectorType::LabelSelector, None) => Ok(false),
    }
}

/// The condition of a set that has this many members.
pub fn emptiness(set: &ManagedClusterSet, members: usize) -> Condition {
    let (reason, message) = match (select(set, &BTreeMap::new()), members) {
        (Err(invalid), _) => ("InvalidSelector", format!("The selector is not valid: {invalid}")),
        (Ok(_), 0) => ("NoClusterMatched", "No ManagedCluster selected".into()),
        // Clients read the count from this message.
        (Ok(_), _) => ("ClustersSelected", format!("{members} ManagedClusters selected")),
    };
    Condition::new(EMPTY, members == 0, reason, message).at_generation(set.metadata.generation)
}

/// The least time between two writes of a set's count. It grows with the set, so that a small one is
/// current almost at once and a burst of clusters costs few writes.
pub fn recount_pause(members: usize) -> Duration {
    Duration::from_millis(200 + 5 * members.min(960) as u64)
}

/// The condition of a binding.
pub fn boundness(binding: &ManagedClusterSetBinding, set_exists: bool) -> Condition {
    let set = &binding.spec.cluster_set;
    let (reason, message) = if set_exists {
        ("ClusterSetBound", format!("This namespace may use the set {set:?}"))
    } else {
        (
            "ClusterSetNotFound",
            format!("There is no ManagedClusterSet {set:?}; create it, or delete this binding"),
        )
    };
    Condition::new(BOUND, set_exists, reason, message).at_generation(binding.metadata.generation)
}

fn built_in_selector(name: &str) -> Option<SetSelector> {
    match name {
        place::DEFAULT_SET => Some(SetSelector::default()),
        place::GLOBAL_SET => Some(SetSelector {
            selector_type: SelectorType::LabelSelector,
            label_selector: Some(LabelSelector::default()),
        }),
        _ => None,
    }
}

/// The set to create if there is none of this name.
pub fn built_in(name: &str) -> Option<Value> {
    let resource = ManagedClusterSet::RESOURCE;
    Some(json!({
        "apiVersion": resource.api_version(),
        "kind": resource.kind,
        "metadata": {"name": name, "labels": {label::CLUSTER_NAME: ""}},
        "spec": {"clusterSelector": built_in_selector(name)?},
    }))
}

/// The merge patch that gives a built-in set its selector back. The rest of it is the user's.
pub fn repair(set: &ManagedClusterSet) -> Option<Value> {
    let wanted = built_in_selector(&set.metadata.name)?;
    if set.spec.cluster_selector == wanted
        || set.metadata.annotation(annotation::AUTO_UPDATE) == Some("false")
    {
        return None;
    }
    // A merge patch removes only what it names.
    let labels = wanted.label_selector.map(|_| json!({"matchLabels": null, "matchExpressions": null}));
    Some(
        json!({"spec": {"clusterSelector": {"selectorType": wanted.selector_type, "labelSelector": labels}}}),
    )
}

/// What a member of these sets should list, by set and then by name, with the conditions that its agent wrote.
pub fn managed_namespaces<'a>(
    current: &[ManagedNamespace],
    sets: impl IntoIterator<Item = &'a ManagedClusterSet>,
) -> Vec<ManagedNamespace> {
    let asked_by = |set: &'a ManagedClusterSet| {
        set.spec.managed_namespaces.iter().map(|namespace| (&set.metadata.name, &namespace.name))
    };
    let mut asked: Vec<_> = sets.into_iter().flat_map(asked_by).collect();
    asked.sort_unstable();
    asked.dedup();
    let entry = |(set, name): (&String, &String)| {
        let kept = current.iter().find(|entry| entry.cluster_set == *set && entry.name == *name).cloned();
        kept.unwrap_or_else(|| ManagedNamespace {
            name: name.clone(),
            cluster_set: set.clone(),
            ..Default::default()
        })
    };
    asked.into_iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::from_value;

    use super::*;

    pub fn set(name: &str, spec: Value) -> ManagedClusterSet {
        from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
    }

    pub fn selecting(selector: Value) -> Value {
        json!({"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": selector}})
    }

    fn invalid() -> Value {
        selecting(json!({"matchExpressions": [{"key": "region", "operator": "Near"}]}))
    }

    #[test]
    fn membership() {
        let labels = from_value(json!({label::CLUSTER_SET: "shop", "region": "eu"})).unwrap();
        for (name, spec, member) in [
            ("shop", json!({}), true),
            ("sho", json!({}), false),
            ("other", json!({"clusterSelector": {"labelSelector": {}}}), false),
            ("other", selecting(json!({})), true),
            ("shop", selecting(Value::Null), false),
            ("other", selecting(json!({"matchLabels": {"region": "eu"}})), true),
            ("shop", selecting(json!({"matchLabels": {"region": "us"}})), false),
            ("shop", invalid(), false),
        ] {
            assert_eq!(contains(&set(name, spec.clone()), &labels), member, "{name} {spec}");
        }
    }

    #[test]
    fn the_condition_counts_or_explains() {
        for (spec, members, state, words) in [
            (json!({}), 0, "True/NoClusterMatched", "No ManagedCluster selected"),
            (json!({}), 1, "False/ClustersSelected", "1 ManagedClusters selected"),
            (invalid(), 0, "True/InvalidSelector", "\"Near\" on \"region\""),
        ] {
            let found = emptiness(&set("shop", spec), members);
            assert_eq!(format!("{}/{}", found.status, found.reason), state);
            assert!(found.message.contains(words), "{found:?}");
        }
    }

    #[test]
    fn a_thousand_clusters_in_a_minute_cost_a_set_under_fifty_writes() {
        let (mut due, mut writes) = (Duration::ZERO, 0);
        for members in 1..=1000 {
            let now = Duration::from_millis(60) * members;
            if now >= due {
                (due, writes) = (now + recount_pause(members as usize), writes + 1);
            }
        }
        assert!(writes < 50, "{writes}");
        assert_eq!(recount_pause(10_000), Duration::from_secs(5));
    }

    #[test]
    fn only_built_in_sets_are_repaired_and_only_when_they_allow_it() {
        for name in BUILT_IN {
            assert_eq!(repair(&from_value(built_in(name).unwrap()).unwrap()), None);
            let mut edited = set(name, invalid());
            assert!(repair(&edited).is_some());
            edited.metadata.annotations.insert(annotation::AUTO_UPDATE.into(), "false".into());
            assert_eq!(repair(&edited), None);
        }
        assert_eq!((built_in("shop"), repair(&set("shop", invalid()))), (None, None));
    }

    #[test]
    fn namespaces_are_ordered_and_keep_their_conditions() {
        let sets = [
            set("b", json!({"managedNamespaces": [{"name": "x"}]})),
            set("a", json!({"managedNamespaces": [{"name": "y"}, {"name": "x"}]})),
        ];
        let mut first = managed_namespaces(&[], &sets);
        let order: Vec<_> =
            first.iter().map(|entry| format!("{}/{}", entry.cluster_set, entry.name)).collect();
        assert_eq!(order, ["a/x", "a/y", "b/x"]);
        first[2].conditions.set(Condition::new("NamespaceAvailable", true, "R", ""), Timestamp::UNIX_EPOCH);
        assert_eq!(managed_namespaces(&first, &sets), first);
        assert_eq!(managed_namespaces(&first, &sets[..1]), first[2..]);
    }
}
