//! Whether objects stored under one CRD are safe under another. They are judged by schema, never read.
//!
//! A change is unsafe unless it is known to be safe.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::schema::{flatten, normalise};
use crate::{items, listed, text};

/// What makes `new` unsafe in place of `old`. Without a status, only its storage version counts as stored.
pub fn problems(old: &Value, new: &Value) -> Vec<String> {
    let (before, after) = (versions(old), versions(new));
    let mut found = Vec::new();
    if old["spec"]["scope"] != new["spec"]["scope"] {
        found.push(format!(
            "the scope changed from {} to {}",
            text(&old["spec"]["scope"]),
            text(&new["spec"]["scope"])
        ));
    }
    let recorded = items(&old["status"]["storedVersions"]).iter().map(text);
    let stored: BTreeSet<_> =
        recorded.chain(before.iter().filter(|version| version.storage).map(|version| version.name)).collect();
    for name in stored.iter().filter(|name| !after.iter().any(|version| version.name == **name)) {
        found.push(format!("the stored version {name} was removed"));
    }
    for version in &before {
        if let Some(same) = after.iter().find(|other| other.name == version.name) {
            found.extend(
                compare(version, same, true).iter().map(|problem| format!("{}: {problem}", version.name)),
            );
        }
    }
    // Without a webhook, an object is served in every version as it was written in any other.
    if new["spec"]["conversion"]["strategy"] != "Webhook" {
        let forgiven = between_served(&before);
        found.extend(between_served(&after).into_iter().filter(|problem| !forgiven.contains(problem)));
    }
    found
}

struct Version<'a> {
    name: &'a str,
    served: bool,
    storage: bool,
    schema: Value,
}

fn versions(crd: &Value) -> Vec<Version<'_>> {
    let mut versions = Vec::new();
    for version in items(&crd["spec"]["versions"]) {
        let mut schema = version["schema"]["openAPIV3Schema"].clone();
        normalise(&mut schema);
        versions.push(Version {
            name: text(&version["name"]),
            served: version["served"] == true,
            storage: version["storage"] == true,
            schema,
        });
    }
    versions
}

fn between_served(versions: &[Version]) -> BTreeSet<String> {
    let mut served: Vec<_> = versions.iter().filter(|version| version.served).collect();
    served.sort_by_key(|version| (maturity(version.name), std::cmp::Reverse(version.name)));
    let pairs = served
        .iter()
        .enumerate()
        .flat_map(|(index, older)| served[index + 1..].iter().map(move |newer| (older, newer)));
    let told = |(older, newer): (&&Version, &&Version)| {
        let pair = format!("{} -> {}", older.name, newer.name);
        compare(older, newer, false).into_iter().map(move |problem| format!("{pair}: {problem}"))
    };
    pairs.flat_map(told).collect()
}

/// Kubernetes' order: alpha, beta, stable, then by the numbers. Other names come first.
fn maturity(name: &str) -> Option<(u8, u64, u64)> {
    let name = name.strip_prefix('v')?;
    let staged =
        [(0, "alpha"), (1, "beta")].iter().find_map(|(rank, stage)| Some((*rank, name.split_once(stage)?)));
    let (rank, (major, minor)) = staged.unwrap_or((2, (name, "0")));
    Some((rank, major.parse().ok()?, minor.parse().ok()?))
}

fn compare(old: &Version, new: &Version, same_version: bool) -> Vec<String> {
    let (before, after) = (flatten(&old.schema), flatten(&new.schema));
    let mut found = Vec::new();
    for (path, old) in &before {
        match after.get(path) {
            Some(new) => found.extend(changes(old, new).iter().map(|change| format!("{path}: {change}"))),
            None if same_version || !changes(old, &Map::new()).is_empty() => {
                found.push(format!("{path}: the field was removed"))
            }
            None => {}
        }
    }
    found
}

fn changes(old: &Map<String, Value>, new: &Map<String, Value>) -> Vec<String> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).map(String::as_str).collect();
    let of = |key: &str| {
        let [old, new] = [old, new].map(|node| node.get(key).unwrap_or(&Value::Null));
        if ["properties", "items", "description"].contains(&key) || old == new {
            None
        } else {
            change(key, old, new)
        }
    };
    keys.into_iter().filter_map(of).collect()
}

fn change(key: &str, old: &Value, new: &Value) -> Option<String> {
    let missing = |from: &Value, all: &Value| {
        let lost: BTreeSet<_> =
            items(all).iter().filter(|one| !items(from).contains(one)).map(Value::to_string).collect();
        (!lost.is_empty()).then(|| listed(lost))
    };
    let tighter =
        |order| new.is_number() && (old.is_null() || new.as_f64().partial_cmp(&old.as_f64()) == Some(order));
    match key {
        "required" => return missing(old, new).map(|fields| format!("newly required: {fields}")),
        "enum" if !old.is_null() => {
            return missing(new, old).map(|values| format!("enum values were removed: {values}"));
        }
        "maximum" | "maxLength" | "maxItems" | "maxProperties" if !tighter(std::cmp::Ordering::Less) => {
            return None;
        }
        "minimum" | "minLength" | "minItems" | "minProperties" if !tighter(std::cmp::Ordering::Greater) => {
            return None;
        }
        _ => {}
    }
    let shown = |value: &Value| Some(value.to_string()).filter(|text| text.len() <= 80);
    Some(match (shown(old), shown(new)) {
        (_, value) if old.is_null() => {
            format!("{key} was added{}", value.map(|value| format!(": {value}")).unwrap_or_default())
        }
        _ if new.is_null() => format!("{key} was removed"),
        (Some(old), Some(new)) => format!("{key} changed from {old} to {new}"),
        _ => format!("{key} changed"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn crd(versions: &[(&str, &Value)]) -> Value {
        let version = |(index, (name, spec)): (usize, &(&str, &Value))| json!({"name": name, "served": true, "storage": index == 0, "schema": {"openAPIV3Schema": {"properties": {"spec": spec}}}});
        json!({"spec": {"scope": "Cluster", "versions": versions.iter().enumerate().map(version).collect::<Vec<_>>()}})
    }

    #[test]
    fn only_what_loosens_a_field_is_safe() {
        for (old, new, expected) in [
            (
                json!({"description": "a", "nullable": false}),
                json!({"properties": {"a": {"default": 1}}}),
                "",
            ),
            (json!({"enum": ["a"], "required": ["a"]}), json!({"enum": ["b", "a"]}), ""),
            (
                json!({"maximum": 5, "minLength": 2, "minimum": 1}),
                json!({"maximum": 6.5, "minimum": 1.0}),
                "",
            ),
            (json!({"properties": {"a": {}}}), json!({}), "^.spec.a: the field was removed"),
            (
                json!({"type": "string"}),
                json!({"type": "integer"}),
                "^.spec: type changed from \"string\" to \"integer\"",
            ),
            (json!({}), json!({"required": ["a"]}), "^.spec: newly required: \"a\""),
            (json!({}), json!({"enum": ["a"]}), "^.spec: enum was added: [\"a\"]"),
            (json!({"enum": ["a"]}), json!({}), "^.spec: enum values were removed: \"a\""),
            (json!({"maxItems": 2}), json!({"maxItems": 1}), "^.spec: maxItems changed from 2 to 1"),
            (json!({}), json!({"minimum": 0}), "^.spec: minimum was added: 0"),
            (json!({"default": false}), json!({}), "^.spec: default was removed"),
            (
                json!({"items": {}}),
                json!({"items": {"format": "uri"}}),
                "^.spec.items: format was added: \"uri\"",
            ),
        ] {
            let found = problems(&crd(&[("v1", &old)]), &crd(&[("v1", &new)])).join("\n");
            assert_eq!(found.trim_start_matches("v1: "), expected);
        }
    }

    #[test]
    fn served_versions_must_agree_unless_they_never_did_or_a_webhook_converts() {
        let (word, number) = (json!({"type": "string"}), json!({"type": "integer"}));
        let (one, mut two) = (crd(&[("v1", &word)]), crd(&[("v1", &word), ("v2beta1", &number)]));
        assert_eq!(
            problems(&one, &two),
            ["v2beta1 -> v1: ^.spec: type changed from \"integer\" to \"string\""]
        );
        assert!(problems(&two, &two).is_empty() && problems(&two, &one).is_empty());
        two["spec"]["conversion"] = json!({"strategy": "Webhook"});
        assert!(problems(&one, &two).is_empty());
        two["status"] = json!({"storedVersions": ["v2beta1"]});
        two["spec"]["scope"] = json!("Namespaced");
        assert_eq!(
            problems(&two, &one),
            ["the scope changed from Namespaced to Cluster", "the stored version v2beta1 was removed"]
        );
    }
}
