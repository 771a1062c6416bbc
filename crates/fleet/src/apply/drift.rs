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
pub(super) fn covers(desired: &Value, live: &Value) -> bool {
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

/// Lists leave out `apiVersion` and `kind`, status is the cluster's to write, and owners are kept apart.
fn compared<'a>(desired: &'a Value, live: &'a Value) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    let fields = desired.as_object().into_iter().flatten();
    let content =
        fields.filter(|(name, _)| !matches!(name.as_str(), "apiVersion" | "kind" | "metadata" | "status"));
    let metadata =
        ["labels", "annotations"].map(|name| (&desired["metadata"][name], &live["metadata"][name]));
    content.map(move |(name, value)| (value, &live[name])).chain(metadata)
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
