//! Compares two states of a delivery. These types are the JSON of `muster diff`, which programs rely on.
//!
//! The values of Secrets are compared, and only the verdict is shown.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use similar::TextDiff;

use crate::delivery::change::{self, SETTINGS};
use crate::delivery::manifest::manifests_of;
use crate::delivery::secrets::{self, TAGS};
use crate::output;
use crate::view::object::{Identity, Outcome};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub work: String,
    /// A unified diff of everything about the work but its manifests, if that differs.
    pub settings: Option<String>,
    /// Those of the input in its order, then those that it no longer has.
    pub objects: Vec<Changed>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Changed {
    #[serde(flatten)]
    pub object: Identity,
    /// `added`, `changed`, `pruned` or `orphaned`.
    pub change: &'static str,
    /// A unified diff of its YAML, unless it is pruned or orphaned.
    pub diff: Option<String>,
}

/// What matters about a work or a replica set besides its manifests.
pub fn settings(carrier: &Value) -> Value {
    let mut shown = json!({"labels": carrier["metadata"]["labels"], "annotations": carrier["metadata"]["annotations"], "spec": carrier["spec"]});
    for pointer in ["/spec", "/spec/manifestWorkTemplate", "/annotations", ""] {
        if let Some(Value::Object(map)) = shown.pointer_mut(pointer) {
            map.retain(|key, value| {
                !["workload", SETTINGS, TAGS].contains(&key.as_str())
                    && !key.starts_with("kubectl.kubernetes.io/")
                    && !value.is_null()
                    && *value != json!({})
            });
        }
    }
    shown
}

/// `held` is all that the hub has, as one work. With `blind`, sealed values that differ may be the same.
pub fn objects(held: &Value, manifests: &[Value], blind: bool) -> Vec<Changed> {
    let scopes = change::scopes(held, manifests);
    let before: BTreeMap<_, _> = manifests_of(held).iter().map(|old| (scopes.identify(old), old)).collect();
    let mut found = Vec::new();
    for manifest in manifests {
        let object = scopes.identify(manifest);
        let old = before.get(&object).copied();
        if let Some(diff) = between(old, manifest, blind) {
            found.push(Changed {
                object,
                change: if old.is_some() { "changed" } else { "added" },
                diff: Some(diff),
            });
        }
    }
    found.extend(change::dropped(held, manifests).into_iter().map(|report| Changed {
        object: report.object,
        change: if report.outcome == Outcome::Orphaned { "orphaned" } else { "pruned" },
        diff: None,
    }));
    found
}

/// Of two manifests, without the values of a Secret.
pub fn between(old: Option<&Value>, manifest: &Value, blind: bool) -> Option<String> {
    let old_values: BTreeMap<_, _> =
        old.into_iter().flat_map(secrets::values).map(|(k, v)| (k.as_str(), v)).collect();
    let new = secrets::masked(manifest, |name, value| match old_values.get(name) {
        Some(old) if *old != value && blind => "(hidden, may have changed)",
        Some(old) if *old != value => "(hidden, changed)",
        _ => "(hidden)",
    });
    unified(old.map(|old| secrets::masked(old, |_, _| "(hidden)")).as_ref(), &new)
}

/// `None` if the two are the same.
pub fn unified(old: Option<&Value>, new: &Value) -> Option<String> {
    if old == Some(new) {
        return None;
    }
    let yaml = |value: &Value| output::yaml(value).unwrap_or_else(|_| format!("{value:#}\n"));
    let (old, new) = (old.map(yaml).unwrap_or_default(), yaml(new));
    // Past the limit the diff is longer than it need be, and still right.
    let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(&old, &new);
    Some(diff.unified_diff().context_radius(3).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::parcel::tests::{object, work};

    fn with(short: &str, field: &str, data: Value) -> Value {
        let mut manifest = object(short);
        manifest[field] = data;
        manifest
    }

    #[test]
    fn objects_are_added_changed_and_pruned() {
        let held = work(
            "w",
            &[with("ConfigMap n/a", "data", json!({"k": "one"})), object("Pod n/b"), object("Pod n/c")],
        );
        let new = [with("ConfigMap n/a", "data", json!({"k": "two"})), object("Pod n/c"), object("Pod n/d")];
        let found = objects(&held, &new, false);
        let shown: Vec<_> = found.iter().map(|one| format!("{} {}", one.object, one.change)).collect();
        assert_eq!(shown, ["ConfigMap n/a changed", "Pod n/d added", "Pod n/b pruned"]);
        assert!(found[0].diff.as_ref().unwrap().contains("\n-  k: one\n+  k: two\n"), "{found:?}");
        assert_eq!(objects(&held, manifests_of(&held), false), []);
    }

    #[test]
    fn secret_values_are_compared_but_not_shown() {
        let held =
            work("w", &[with("Secret n/a", "stringData", json!({"same": "hunter1", "other": "hunter2"}))]);
        let new =
            [with("Secret n/a", "data", json!({"same": "hunter1", "other": "hunter3", "new": "hunter4"}))];
        for (blind, verdict) in [(false, "(hidden, changed)"), (true, "may have changed")] {
            let diff = objects(&held, &new, blind).remove(0).diff.unwrap();
            assert!(
                !diff.contains("hunter") && diff.matches(verdict).count() == 1 && diff.contains("+  new:"),
                "{diff}"
            );
        }
    }
}
