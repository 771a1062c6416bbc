//! What a backup of a hub holds: what people asked for, and nothing that a hub or an agent makes of it.
//!
//! Status and finalizers are left out too. A new hub must not believe in agents that have not joined
//! it, and an agent must never find one of its works being deleted there.

use std::collections::{BTreeSet, HashMap};

use muster_api::addon::names::label::MADE;
use muster_api::names::label::REPLICA_SET;
use muster_api::names::place;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::import::WORKS_LABEL;
use crate::rollout::revision::source;

pub const VERSION: u32 = 1;
const DERIVED: [&str; 3] = ["AddOnPlacementScore", "ClusterProfile", "PlacementDecision"];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// The format's version.
    pub muster_backup: u32,
    /// Owners come before what they own.
    pub objects: Vec<Value>,
}

impl Backup {
    pub fn of(objects: Vec<Value>) -> Self {
        let is_deleting = |object: &Value| !object["metadata"]["deletionTimestamp"].is_null();
        let holds_others =
            |object: &Value| object["kind"] == "ManagedCluster" || object["kind"] == "Namespace";
        let leaving: BTreeSet<_> = objects
            .iter()
            .filter(|it| holds_others(it) && is_deleting(it))
            .map(|it| text(it, "name").to_owned())
            .collect();
        let is_wanted = |object: &Value| {
            let home = text(object, if object["kind"] == "Namespace" { "name" } else { "namespace" });
            !is_deleting(object) && !leaving.contains(home) && !is_derived(object)
        };
        let mut objects: Vec<_> = objects.into_iter().filter(is_wanted).map(intent).collect();
        objects.sort_by_key(|it| {
            (it["kind"] != "Namespace", it["metadata"]["ownerReferences"].get(0).is_some())
        });
        Self { muster_backup: VERSION, objects }
    }
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

pub fn is_derived(object: &Value) -> bool {
    let made_by_hub =
        [REPLICA_SET, WORKS_LABEL, MADE].iter().any(|label| object["metadata"]["labels"][label].is_string());
    DERIVED.iter().any(|kind| object["kind"] == *kind) || object["kind"] == "ManifestWork" && made_by_hub
}

/// The UID stays, so that references to it can be followed.
fn intent(mut object: Value) -> Value {
    const KEPT: [&str; 6] = ["name", "namespace", "uid", "labels", "annotations", "ownerReferences"];
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|field, _| KEPT.contains(&field.as_str()));
    }
    object.as_object_mut().map(|fields| fields.remove("status"));
    object
}

/// The Secrets in its namespace that a replica set takes values from.
pub fn sources(set: &Value) -> impl Iterator<Item = &str> {
    set["spec"]["manifestWorkTemplate"]["workload"]["manifests"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(source)
}

/// Whether a RoleBinding is one with which a namespace lets the hub read such Secrets.
pub fn is_grant(binding: &Value) -> bool {
    let is_hub = |subject: &Value| {
        subject["name"] == place::HUB_ACCOUNT && subject["namespace"] == place::HUB_NAMESPACE
    };
    binding["subjects"].as_array().is_some_and(|subjects| subjects.iter().any(is_hub))
        && binding["roleRef"]["name"] != crate::import::bundle::HUB_ROLE
}

/// The object for the new hub. `uids` leads from the old UIDs to those there. An owner that did not come
/// along is dropped, or the garbage collector would delete the object.
pub fn restored(mut object: Value, uids: &HashMap<String, String>) -> Value {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return object };
    metadata.remove("uid");
    if let Some(Value::Array(owners)) = metadata.get_mut("ownerReferences") {
        owners.retain_mut(|owner| {
            let new = owner["uid"].as_str().and_then(|old| uids.get(old));
            new.map(|uid| owner["uid"] = json!(uid)).is_some()
        });
    }
    object
}

#[test]
fn only_intent_is_kept_and_owners_are_followed() {
    let object =
        |kind: &str, metadata: Value| json!({"kind": kind, "metadata": metadata, "status": {"a": 1}});
    let owners = json!([{"uid": "set"}, {"uid": "stranger"}]);
    let backup = Backup::of(vec![
        object("Secret", json!({"name": "values", "namespace": "shop", "ownerReferences": owners})),
        object(
            "ManifestWork",
            json!({"name": "kept", "namespace": "a", "finalizers": ["f"], "resourceVersion": "7"}),
        ),
        object(
            "ManifestWork",
            json!({"name": "replica", "namespace": "a", "labels": {REPLICA_SET: "shop.web"}}),
        ),
        object("ManifestWork", json!({"name": "deleted", "namespace": "a", "deletionTimestamp": "now"})),
        object("ManifestWork", json!({"name": "of-a-leaver", "namespace": "b"})),
        object("ManagedCluster", json!({"name": "b", "deletionTimestamp": "now"})),
        object("PlacementDecision", json!({"name": "decided", "namespace": "shop"})),
        object("Namespace", json!({"name": "b"})),
        object("Namespace", json!({"name": "a"})),
    ]);
    assert!(backup.objects.iter().map(|it| text(it, "name")).eq(["a", "kept", "values"]));
    assert_eq!(
        backup.objects[1],
        json!({"kind": "ManifestWork", "metadata": {"name": "kept", "namespace": "a"}})
    );
    let secret = restored(backup.objects[2].clone(), &[("set".into(), "new".into())].into());
    assert_eq!(secret["metadata"]["ownerReferences"], json!([{"uid": "new"}]));
}
