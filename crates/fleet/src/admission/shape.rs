//! Defaults, and the rules about what an object looks like. Every refusal here is a 400.
//!
//! Only what a write changes is judged, so an object that got in while the hub was down can still be
//! corrected, or lose its finalizers.

use std::collections::BTreeSet;

use jiff::Timestamp;
use muster_api::names::label::CLUSTER_SET;
use muster_api::names::{place, taint};
use serde_json::{Value, json};

use super::{Write, items, text};
use crate::registration::name_problem;
use crate::work::features;

pub const MANIFEST_LIMIT: usize = 512_000;

/// The JSON patch that fills in a ManagedCluster's set and the times of its taints.
pub fn default_cluster(write: &Write, now: Timestamp) -> Result<Vec<Value>, String> {
    let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut patch = Vec::new();
    let labels = &write.object["metadata"]["labels"];
    if text(&labels[CLUSTER_SET]).is_empty() {
        let mut labels = labels.as_object().cloned().unwrap_or_default();
        labels.insert(CLUSTER_SET.into(), place::DEFAULT_SET.into());
        patch.push(add("/metadata/labels", labels.into()));
    }
    let (now, before) =
        (now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(), items(&write.old_object["spec"]["taints"]));
    for (index, new) in items(&write.object["spec"]["taints"]).iter().enumerate() {
        let same =
            |old: &&Value| ["key", "value", "effect"].iter().all(|&at| text(&old[at]) == text(&new[at]));
        let (key, given) = (text(&new["key"]), text(&new["timeAdded"]));
        let time = match before.iter().find(same).map(|old| text(&old["timeAdded"])) {
            _ if write.creates() => now.as_str(),
            // The hub dates these, and any that were added while it was down, under whichever account it runs.
            _ if !given.is_empty() && [taint::UNREACHABLE, taint::UNAVAILABLE].contains(&key) => given,
            Some("") => given,
            Some(kept) if given.is_empty() || given.parse::<Timestamp>().ok() == kept.parse().ok() => kept,
            None if given.is_empty() => now.as_str(),
            _ => return Err(format!("timeAdded of taint {key:?} is the hub's to set: leave it out")),
        };
        if time != given {
            patch.push(add(&format!("/spec/taints/{index}/timeAdded"), time.into()));
        }
    }
    Ok(patch)
}

pub fn check_cluster(write: &Write) -> Result<(), String> {
    let name = write.name();
    if let Some(problem) = name_problem(name).filter(|_| write.creates()) {
        return Err(format!("metadata.name {name:?} cannot be a cluster's: {problem}; choose another"));
    }
    let is_new = |url: &&str| !urls(&write.old_object).any(|old| old == *url);
    if let Some(url) = urls(&write.object).filter(is_new).find(|url| !is_https(url)) {
        // Clients compare the whole of this.
        return Err(format!("url {url:?} is invalid in client configs"));
    }
    Ok(())
}

fn urls(cluster: &Value) -> impl Iterator<Item = &str> {
    items(&cluster["spec"]["managedClusterClientConfigs"]).iter().map(|config| text(&config["url"]))
}

fn is_https(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, rest)| {
        scheme.eq_ignore_ascii_case("https")
            && rest.starts_with(|first: char| !"/?#:".contains(first))
            && !rest.contains(char::is_whitespace)
    })
}

pub fn check_binding(write: &Write) -> Result<(), String> {
    let (name, set) = (write.name(), text(&write.object["spec"]["clusterSet"]));
    if name == set || (!write.creates() && set == text(&write.old_object["spec"]["clusterSet"])) {
        return Ok(());
    }
    Err(format!(
        "a binding must have the name of its set: make metadata.name {name:?} and spec.clusterSet {set:?} equal"
    ))
}

pub fn check_work(write: &Write, limit: usize) -> Result<(), String> {
    let [manifests, before] =
        [&write.object, &write.old_object].map(|work| items(&work["spec"]["workload"]["manifests"]));
    if !write.creates() && manifests == before {
        return Ok(());
    }
    if manifests.is_empty() {
        return Err("spec.workload.manifests should not be empty: add one, or delete the work".into());
    }
    let size: usize = manifests.iter().map(|manifest| manifest.to_string().len()).sum();
    if size > limit {
        return Err(format!(
            "the manifests take {size} bytes, which exceeds the limit of {limit}: split the work, or raise \
             `muster hub --manifest-limit`"
        ));
    }
    let mut seen = BTreeSet::new();
    for (index, manifest) in manifests.iter().enumerate() {
        let metadata = &manifest["metadata"];
        let (kind, name) = (text(&manifest["kind"]), text(&metadata["name"]));
        let problem = if kind.is_empty() {
            "has no kind: give it one".into()
        } else if !text(&metadata["generateName"]).is_empty() {
            "has a generateName, so it could not be found again: give it only a name".into()
        } else if name.is_empty() {
            "has no name: give it a metadata.name".into()
        } else if !seen.insert([text(&manifest["apiVersion"]), kind, text(&metadata["namespace"]), name]) {
            format!("is a duplicate of {kind} {name}: keep one of the two")
        } else {
            continue;
        };
        return Err(format!("spec.workload.manifests[{index}] {problem}"));
    }
    Ok(())
}

/// The features that the agent must have for this write to a work. What a work needed already is not
/// asked for again unless its spec changes, so that it can still be corrected or let go of.
pub fn needed_features(write: &Write) -> Vec<&'static str> {
    let [mut needed, before] = [&write.object, &write.old_object].map(|work| {
        let annotations = serde_json::from_value(work["metadata"]["annotations"].clone()).unwrap_or_default();
        features::needs(
            &annotations,
            items(&work["spec"]["workload"]["manifests"]).iter().any(features::is_sealed),
        )
    });
    if write.object["spec"] == write.old_object["spec"] {
        needed.retain(|feature| !before.contains(feature));
    }
    needed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taints_are_dated_once() {
        let (then, other, now) = ("2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z", "1970-01-01T00:00:00Z");
        let cluster = |key: &str, value: &str, time: Option<&str>| {
            let taint = json!({"key": key, "value": value, "effect": "NoSelect", "timeAdded": time});
            json!({"metadata": {"labels": {CLUSTER_SET: "a"}}, "spec": {"taints": [taint]}})
        };
        let dated = || cluster("k", "1", Some(then));
        for (old_object, object, wanted) in [
            (Value::Null, dated(), Some(json!(now))),
            (dated(), dated(), Some(Value::Null)),
            (dated(), cluster("k", "1", None), Some(json!(then))),
            (dated(), cluster("k", "1", Some(other)), None),
            (dated(), cluster("k", "2", None), Some(json!(now))),
            (dated(), cluster("k", "2", Some(then)), None),
            (dated(), cluster("new", "1", Some(then)), None),
            (dated(), cluster(taint::UNREACHABLE, "", Some(other)), Some(Value::Null)),
            (cluster("k", "1", None), dated(), Some(Value::Null)),
        ] {
            let write = Write { object, old_object, ..Write::default() };
            let patch = default_cluster(&write, Timestamp::UNIX_EPOCH).ok();
            assert_eq!(patch.map(|patch| json!(patch)[0]["value"].clone()), wanted, "{write:?}");
        }
    }

    #[test]
    fn an_edit_needs_the_features_that_it_adds_and_a_new_spec_needs_them_all() {
        let work =
            |spec: u8, annotations: Value| json!({"metadata": {"annotations": annotations}, "spec": spec});
        let never = || json!({"muster.dev/adopt": "never"});
        let both = || json!({"muster.dev/adopt": "never", "muster.dev/drift": "report"});
        for (old_object, object, needed) in [
            (Value::Null, work(1, never()), "adoption-limit"),
            (work(1, Value::Null), work(1, never()), "adoption-limit"),
            (work(1, never()), work(1, both()), "report-only-drift"),
            (work(1, both()), work(1, never()), ""),
            (work(1, never()), work(2, never()), "adoption-limit"),
        ] {
            let write = Write { object, old_object, ..Write::default() };
            assert_eq!(needed_features(&write).concat(), needed, "{write:?}");
        }
    }

    #[test]
    fn what_is_already_invalid_may_stay_so() {
        let spec = json!({"clusterSet": "other", "managedClusterClientConfigs": [{"url": "http://a"}]});
        let object = json!({"metadata": {"name": "a.b"}, "spec": spec});
        for (old_object, passes) in [(Value::Null, false), (object.clone(), true)] {
            let write = Write { object: object.clone(), old_object, ..Write::default() };
            let verdicts = [check_cluster(&write), check_binding(&write), check_work(&write, 9)];
            assert_eq!(verdicts.map(|verdict| verdict.is_ok()), [passes; 3]);
        }
    }
}
