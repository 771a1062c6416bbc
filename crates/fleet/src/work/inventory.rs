//! What a work has put on its cluster, and what of that it no longer wants.
//!
//! The record's status lists objects after they are applied. A crash in between would lose track of
//! them, so they are first named in an annotation, the *intent*, which costs nothing extra when the
//! record is created. Whatever is in either list is a candidate for pruning.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use muster_api::names::annotation;
use muster_api::work::{AppliedManifestWork, AppliedResource, ResourceMeta};
use serde::{Deserialize, Serialize};

/// Annotations may total 256 KiB. Objects past this are still removed with the work, by their owner reference.
const INTENT_LIMIT: usize = 200_000;
const INTENT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Intent {
    version: u32,
    /// From `group/version/resource` to `namespace/name`.
    objects: BTreeMap<String, BTreeSet<String>>,
}

/// An object's identity, which does not include the API version that it was written in.
pub fn identity(entry: &AppliedResource) -> [&str; 4] {
    [&entry.group, &entry.resource, &entry.namespace, &entry.name]
}

/// The UID of each object that the record lists, by its identity.
pub fn uids(record: &AppliedManifestWork) -> HashMap<[&str; 4], &str> {
    record.status.applied_resources.iter().map(|entry| (identity(entry), entry.uid.as_str())).collect()
}

pub fn entry(meta: &ResourceMeta, uid: &str) -> AppliedResource {
    let ResourceMeta { group, version, resource, namespace, name, .. } = meta.clone();
    AppliedResource { group, version, resource, namespace, name, uid: uid.into() }
}

pub fn encode_intent<'a>(entries: impl IntoIterator<Item = &'a AppliedResource>) -> String {
    let mut intent = Intent { version: INTENT_VERSION, objects: BTreeMap::new() };
    let mut size = 0;
    for AppliedResource { group, version, resource, namespace, name, .. } in entries {
        let kind = format!("{group}/{version}/{resource}");
        size += namespace.len()
            + name.len()
            + 4
            + if intent.objects.contains_key(&kind) { 0 } else { kind.len() + 6 };
        if size <= INTENT_LIMIT {
            intent.objects.entry(kind).or_default().insert(format!("{namespace}/{name}"));
        }
    }
    serde_json::to_string(&intent).unwrap_or_default()
}

fn intent(record: &AppliedManifestWork) -> Vec<AppliedResource> {
    let intent = record
        .metadata
        .annotation(annotation::INTENT)
        .and_then(|text| serde_json::from_str::<Intent>(text).ok());
    let objects = intent
        .filter(|intent| intent.version == INTENT_VERSION)
        .map(|intent| intent.objects)
        .unwrap_or_default();
    let decode = |kind: &str, place: &str| {
        let ((group, rest), (namespace, name)) = (kind.split_once('/')?, place.split_once('/')?);
        let (version, resource) = rest.split_once('/')?;
        let [group, version, resource, namespace, name] =
            [group, version, resource, namespace, name].map(str::to_owned);
        Some(AppliedResource { group, version, resource, namespace, name, uid: String::new() })
    };
    objects.iter().flat_map(|(kind, places)| places.iter().filter_map(|place| decode(kind, place))).collect()
}

/// Everything that the record may own. Entries known only from the intent have no UID.
pub fn holdings(record: &AppliedManifestWork) -> Vec<AppliedResource> {
    let listed = &record.status.applied_resources;
    let known: BTreeSet<_> = listed.iter().map(identity).collect();
    listed
        .iter()
        .cloned()
        .chain(intent(record).into_iter().filter(|entry| !known.contains(&identity(entry))))
        .collect()
}

/// The intent to write before applying `wanted`, if any of those is not on record yet.
pub fn widened_intent(record: &AppliedManifestWork, wanted: &[AppliedResource]) -> Option<String> {
    let held = holdings(record);
    let known: BTreeSet<_> = held.iter().map(identity).collect();
    let new: Vec<_> = wanted.iter().filter(|entry| !known.contains(&identity(entry))).collect();
    let text = (!new.is_empty())
        .then(|| encode_intent(held.iter().filter(|entry| entry.uid.is_empty()).chain(new)))?;
    (record.metadata.annotation(annotation::INTENT) != Some(&text)).then_some(text)
}

/// The intent to write once `removed` are gone, if it names any of them.
pub fn narrowed_intent(record: &AppliedManifestWork, removed: &[AppliedResource]) -> Option<String> {
    let removed: BTreeSet<_> = removed.iter().map(identity).collect();
    let (dropped, kept): (Vec<_>, Vec<_>) =
        intent(record).into_iter().partition(|entry| removed.contains(&identity(entry)));
    (!dropped.is_empty()).then(|| encode_intent(&kept))
}

/// What is held but in none of the manifests. A manifest whose resource could not be looked up keeps
/// everything that it might be, and one that has no name at all keeps everything.
pub fn unwanted(held: &[AppliedResource], manifests: &[ResourceMeta]) -> Vec<AppliedResource> {
    let (resolved, unresolved): (Vec<_>, Vec<_>) =
        manifests.iter().partition(|meta| !meta.resource.is_empty());
    let wanted: BTreeSet<[&str; 4]> =
        resolved.iter().map(|m| [&*m.group, &m.resource, &m.namespace, &m.name]).collect();
    let might_be = |meta: &&ResourceMeta, entry: &AppliedResource| {
        meta.name.is_empty() || (meta.group == entry.group && meta.name == entry.name)
    };
    let is_wanted =
        |entry| wanted.contains(&identity(entry)) || unresolved.iter().any(|meta| might_be(meta, entry));
    held.iter().filter(|entry| !is_wanted(entry)).cloned().collect()
}

/// The record's new list: the old one without what was removed, brought up to date with what was seen.
pub fn updated(
    old: &[AppliedResource],
    seen: &[AppliedResource],
    removed: &[AppliedResource],
) -> Vec<AppliedResource> {
    let mut entries: BTreeMap<_, _> = old.iter().chain(seen).map(|entry| (identity(entry), entry)).collect();
    for entry in removed {
        entries.remove(&identity(entry));
    }
    let mut list: Vec<_> = entries.into_values().cloned().collect();
    list.sort();
    list
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn meta(version: &str, resource: &str, name: &str) -> ResourceMeta {
        let [group, version, resource, namespace, name] =
            ["apps", version, resource, "shop", name].map(str::to_owned);
        ResourceMeta { group, version, resource, namespace, name, ..Default::default() }
    }

    fn held(name: &str) -> AppliedResource {
        entry(&meta("v1", "deployments", name), "uid")
    }

    #[test]
    fn nothing_is_pruned_on_a_guess() {
        for (manifest, pruned) in [
            (meta("v1", "deployments", "a"), vec![held("b")]),
            (meta("v2", "deployments", "a"), vec![held("b")]),
            (meta("v1", "daemonsets", "a"), vec![held("a"), held("b")]),
            (meta("v9", "", "a"), vec![held("b")]),
            (ResourceMeta::default(), vec![]),
        ] {
            assert_eq!(
                unwanted(&[held("a"), held("b")], std::slice::from_ref(&manifest)),
                pruned,
                "{manifest:?}"
            );
        }
    }

    #[test]
    fn the_intent_has_a_version_and_a_limit() {
        assert_eq!(
            encode_intent(&[held("a")]),
            r#"{"version":1,"objects":{"apps/v1/deployments":["shop/a"]}}"#
        );
        let many: Vec<_> = (0..2000).map(|n| held(&format!("{n:0>250}"))).collect();
        assert!(encode_intent(&many).len() < 256 * 1024);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        /// Each round wants some objects and crashes after some of its writes; the last one completes.
        #[test]
        fn no_crash_loses_an_object(rounds in prop::collection::vec((prop::collection::btree_set("[a-e]", 0..4), 0..6), 1..8)) {
            let (mut record, mut cluster) = (AppliedManifestWork::default(), BTreeSet::new());
            let last = rounds.last().unwrap().0.clone();
            for (names, writes) in rounds.into_iter().chain([(last.clone(), 5)]) {
                let manifests: Vec<_> = names.iter().map(|name| meta("v1", "deployments", name)).collect();
                let wanted: Vec<_> = names.iter().map(|name| held(name)).collect();
                let removed = unwanted(&holdings(&record), &manifests);
                for write in 0..writes {
                    let intent = match write {
                        0 => widened_intent(&record, &wanted),
                        1 => { cluster.extend(names.iter().cloned()); None }
                        2 => { cluster.retain(|name| removed.iter().all(|entry| entry.name != *name)); None }
                        3 => { record.status.applied_resources = updated(&record.status.applied_resources, &wanted, &removed); None }
                        _ => narrowed_intent(&record, &removed),
                    };
                    record.metadata.annotations.extend(intent.map(|text| (annotation::INTENT.to_owned(), text)));
                }
            }
            prop_assert_eq!(&cluster, &last);
            prop_assert_eq!(holdings(&record), last.iter().map(|name| held(name)).collect::<Vec<_>>());
        }
    }
}
