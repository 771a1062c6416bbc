//! Telling whether a live object still is what its manifest says, without asking the server.
//!
//! Servers default and rewrite values, so the two cannot simply be compared. After an apply,
//! [`fingerprint`] records how the server stored the manifest's fields, and a different fingerprint
//! means that someone changed one. With no such record, [`covers`] errs towards applying again.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

/// The live values at the places that the manifest sets.
pub(super) fn fingerprint(desired: &Value, live: &Value) -> u64 {
    fn feed(desired: &Value, live: &Value, hasher: &mut DefaultHasher) {
        match (desired, live) {
            (Value::Object(fields), _) => {
                fields.iter().for_each(|(name, value)| feed(value, &live[name], hasher))
            }
            (Value::Array(wanted), Value::Array(items)) => {
                items.len().hash(hasher);
                wanted.iter().zip(items).for_each(|(wanted, item)| feed(wanted, item, hasher));
            }
            (Value::Null, _) => {}
            _ => live.hash(hasher),
        }
    }
    let mut hasher = DefaultHasher::new();
    compared(desired, live).for_each(|(desired, live)| feed(desired, live, &mut hasher));
    hasher.finish()
}

/// Whether every value that the manifest sets is there, exactly.
pub fn covers(desired: &Value, live: &Value) -> bool {
    fn within(desired: &Value, live: &Value) -> bool {
        match (desired, live) {
            (Value::Null, _) => true,
            (Value::Object(fields), _) => fields.iter().all(|(name, value)| within(value, &live[name])),
            (Value::Array(wanted), Value::Array(items)) => {
                wanted.len() == items.len()
                    && wanted.iter().zip(items).all(|(wanted, item)| within(wanted, item))
            }
            // Go leaves out these zero values of built-in kinds.
            (Value::Array(wanted), Value::Null) => wanted.is_empty(),
            (Value::Bool(false), Value::Null) => true,
            (Value::String(text), Value::Null) => text.is_empty(),
            _ => desired == live,
        }
    }
    compared(desired, live).all(|(desired, live)| within(desired, live))
}

/// The manifest's fields that differ between two states of its object, each as the way to it.
pub(super) fn changed(desired: &Value, before: &Value, after: &Value) -> Vec<Vec<String>> {
    fn walk(way: Vec<String>, [desired, before, after]: [&Value; 3], found: &mut Vec<Vec<String>>) {
        let then = |step: String| [&way[..], &[step]].concat();
        let length = |value: &Value| value.as_array().map(Vec::len);
        match desired {
            Value::Null => {}
            Value::Object(fields) => fields.iter().for_each(|(name, value)| {
                walk(then(name.clone()), [value, &before[name], &after[name]], found)
            }),
            Value::Array(items) if length(before) == length(after) => {
                items.iter().enumerate().for_each(|(at, item)| {
                    walk(then(format!("[{at}]")), [item, &before[at], &after[at]], found)
                });
            }
            _ => found.extend((before != after).then_some(way)),
        }
    }
    let mut found = Vec::new();
    for way in sections(desired) {
        walk(
            way.iter().map(|step| step.to_string()).collect(),
            [desired, before, after].map(|value| section(value, &way)),
            &mut found,
        );
    }
    found
}

/// A field that two manifests of one object both set, to different values.
pub fn disagreement(one: &Value, other: &Value) -> Option<String> {
    fn walk(one: &Value, other: &Value) -> Option<String> {
        let named = |items: &[Value]| items.iter().all(|item| item["name"].is_string());
        match (one, other) {
            (Value::Null, _) | (_, Value::Null) => None,
            (Value::Object(fields), Value::Object(_)) => {
                fields.iter().find_map(|(name, value)| Some(format!(".{name}{}", walk(value, &other[name])?)))
            }
            // Such lists are merged by name.
            (Value::Array(items), Value::Array(others)) if named(items) && named(others) => {
                items.iter().enumerate().find_map(|(at, item)| {
                    Some(format!(
                        "[{at}]{}",
                        walk(item, others.iter().find(|other| other["name"] == item["name"])?)?
                    ))
                })
            }
            _ => (one != other).then(String::new),
        }
    }
    sections(one).find_map(|way| {
        Some(format!(".{}{}", way.join("."), walk(section(one, &way), section(other, &way))?))
    })
}

/// Lists leave out `apiVersion` and `kind`, status is the cluster's to write, and owners are kept apart.
fn sections(desired: &Value) -> impl Iterator<Item = Vec<&str>> {
    let names = desired.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let content = names.filter(|name| !matches!(*name, "apiVersion" | "kind" | "metadata" | "status"));
    content.map(|name| vec![name]).chain(["labels", "annotations"].map(|name| vec!["metadata", name]))
}

fn section<'a>(object: &'a Value, way: &[&str]) -> &'a Value {
    way.iter().fold(object, |value, name| &value[name])
}

fn compared<'a>(desired: &'a Value, live: &'a Value) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    sections(desired).map(move |way| (section(desired, &way), section(live, &way)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_changes_to_the_manifests_own_fields_count() {
        let desired = json!({"kind": "X", "metadata": {"labels": {"a": "1"}}, "status": {"n": 0},
                             "spec": {"paused": false, "ports": [{"port": 80}]}});
        let stored =
            json!({"metadata": {"labels": {"a": "1"}}, "spec": {"ports": [{"port": 80, "protocol": "TCP"}]}});
        for (pointer, value, drifted) in [
            ("/metadata", json!({"labels": {"a": "1", "theirs": "x"}, "resourceVersion": "9"}), false),
            ("/spec", json!({"replicas": 7, "ports": [{"port": 80}]}), false),
            ("/metadata", json!({}), true),
            ("/spec", json!({"paused": true, "ports": [{"port": 80}]}), true),
            ("/spec/ports/0/port", json!(81), true),
            ("/spec/ports", json!([{"port": 80}, {"port": 22}]), true),
        ] {
            let mut live = stored.clone();
            *live.pointer_mut(pointer).unwrap() = value;
            assert_eq!(fingerprint(&desired, &live) != fingerprint(&desired, &stored), drifted, "{live}");
            assert_eq!(!covers(&desired, &live), drifted, "{live}");
        }
    }

    #[test]
    fn manifests_disagree_only_where_both_set_a_value() {
        let one = json!({"data": {"a": "1"}, "spec": {"env": [{"name": "x", "value": "1"}], "args": ["-v"]}});
        for (other, field) in [
            (json!({"data": {"b": "2"}, "spec": {"env": [{"name": "y", "value": "2"}]}}), None),
            (json!({"data": {"a": "2"}}), Some(".data.a")),
            (
                json!({"spec": {"env": [{"name": "y"}, {"name": "x", "value": "2"}]}}),
                Some(".spec.env[0].value"),
            ),
            (json!({"spec": {"args": ["-v", "-q"]}}), Some(".spec.args")),
        ] {
            assert_eq!(disagreement(&one, &other).as_deref(), field);
        }
    }

    fn tree() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![(1..9i64).prop_map(Value::from), "[a-c]".prop_map(Value::from)];
        leaf.prop_recursive(3, 16, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 1..3).prop_map(Value::from),
                prop::collection::btree_map("[a-c]", inner, 1..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_two_tests_agree_when_the_server_rewrites_nothing(desired in tree(), live in tree()) {
            let (desired, live) = (json!({"spec": desired}), json!({"spec": live}));
            prop_assert!(covers(&desired, &desired));
            prop_assert_eq!(covers(&desired, &live), fingerprint(&desired, &live) == fingerprint(&desired, &desired));
        }
    }
}
