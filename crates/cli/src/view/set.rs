//! A cluster set as one line: whom it selects, what it gives them, and what the hub found.

use jiff::Timestamp;
use muster_api::cluster_set::{ManagedClusterSet, SelectorType};
use muster_api::names::set::EMPTY;

use super::words::age;

pub fn row(set: &ManagedClusterSet, now: Timestamp) -> Vec<String> {
    let namespaces: Vec<_> = set.spec.managed_namespaces.iter().map(|namespace| &*namespace.name).collect();
    let current = set.status.conditions.get(EMPTY).filter(|condition| {
        condition.observed_generation.is_none_or(|generation| generation == set.metadata.generation)
    });
    vec![
        set.metadata.name.clone(),
        selection(set),
        if namespaces.is_empty() { "-".into() } else { namespaces.join(",") },
        age(set.metadata.creation_timestamp, now),
        current.map_or("Waiting for the hub".into(), |condition| condition.message.clone()),
    ]
}

fn selection(set: &ManagedClusterSet) -> String {
    let selector = match (set.spec.cluster_selector.selector_type, &set.spec.cluster_selector.label_selector)
    {
        (SelectorType::ExclusiveClusterSetLabel, _) => return format!("clusterset={}", set.metadata.name),
        (SelectorType::LabelSelector, None) => return "nothing".into(),
        (SelectorType::LabelSelector, Some(selector)) => selector,
    };
    let labels = selector.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
    let tests = selector.match_expressions.iter().map(|test| match &*test.operator {
        "Exists" => test.key.clone(),
        "DoesNotExist" => format!("!{}", test.key),
        other => format!("{} {} ({})", test.key, other.to_lowercase(), test.values.join(",")),
    });
    let parts: Vec<_> = labels.chain(tests).collect();
    if parts.is_empty() { "everything".into() } else { parts.join(",") }
}

#[test]
fn selectors_read_as_kubectl_writes_them() {
    use serde_json::json;
    let tests = json!([{"key": "tier", "operator": "NotIn", "values": ["a", "b"]}, {"key": "old", "operator": "DoesNotExist"}]);
    for (kind, labels, text) in [
        ("ExclusiveClusterSetLabel", json!(null), "clusterset=shop"),
        ("LabelSelector", json!(null), "nothing"),
        ("LabelSelector", json!({}), "everything"),
        (
            "LabelSelector",
            json!({"matchLabels": {"k": "v"}, "matchExpressions": tests}),
            "k=v,tier notin (a,b),!old",
        ),
    ] {
        let spec = json!({"clusterSelector": {"selectorType": kind, "labelSelector": labels}});
        let set = serde_json::from_value(json!({"metadata": {"name": "shop"}, "spec": spec})).unwrap();
        assert_eq!(selection(&set), text);
    }
}
