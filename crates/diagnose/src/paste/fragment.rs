//! YAML and JSON that still parse, though they may be only part of an object.

use serde_json::{Value, json};

use super::lines::Line;
use crate::input::each_saved;
use crate::snapshot::Fields;

const METADATA: [&str; 9] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "finalizers",
    "deletionTimestamp",
    "creationTimestamp",
    "ownerReferences",
    "uid",
];
const SPEC: [&str; 12] = [
    "containers",
    "initContainers",
    "volumes",
    "nodeName",
    "nodeSelector",
    "tolerations",
    "hostNetwork",
    "imagePullSecrets",
    "storageClassName",
    "hubAcceptsClient",
    "taints",
    "template",
];

/// The objects of a block. `None` if it does not parse, or parses only by luck.
pub fn parse(block: &[Line]) -> Option<Vec<Value>> {
    let indent = |line: &Line| line.text.len() - line.text.trim_start_matches(' ').len();
    let margin = block.iter().filter(|line| !line.text.trim().is_empty()).map(indent).min()?;
    let text: String =
        block.iter().flat_map(|line| [line.text.get(margin..).unwrap_or_default(), "\n"]).collect();
    let mut found = Vec::new();
    let rest = each_saved("", &text, &mut |item, _| found.push(item)).ok()?;
    found.extend(rest.into_iter().filter(|document| !document.is_null() && document.get("items").is_none()));
    // Without its indentation, what was under a key stands beside it.
    let hollow = |document: &Value| {
        ["metadata", "status", "conditions", "state", "lastState", "containers", "limits"]
            .iter()
            .any(|key| document.get(key).is_some_and(Value::is_null))
            || document["conditions"].is_array() && document.has("type")
    };
    let described =
        |document: &Value| document.entries("").any(|(key, _)| key.starts_with(char::is_uppercase));
    let sound = |document: &Value| {
        (document.is_object() || document.is_array())
            && !hollow(document)
            && !described(document)
            && !described(&document[0])
    };
    found.iter().all(sound).then(|| found.into_iter().flat_map(complete).collect())
}

/// Puts a part where it would stand in a whole object.
fn complete(part: Value) -> Vec<Value> {
    let (first, is_list) = (if part.is_array() { &part[0] } else { &part }, part.is_array());
    let is = |keys: &[&str]| keys.iter().any(|key| first.has(key));
    let list = || if is_list { part.clone() } else { json!([part]) };
    let object = if is(&["metadata", "spec", "involvedObject"]) || first["status"].is_object() {
        return list().items("").iter().filter(|it| it.is_object()).cloned().collect();
    } else if is(&["resourceMeta"]) {
        json!({"status": {"resourceStatus": {"manifests": list()}}})
    } else if first["state"].is_object() || is(&["lastState", "restartCount"]) {
        json!({"status": {"containerStatuses": list()}})
    } else if is(&["waiting", "terminated"]) {
        json!({"status": {"containerStatuses": [{"state": first}]}})
    } else if is(&["image"]) {
        json!({"spec": {"containers": list()}})
    } else if is(&["limits"]) || first.has("resources.limits") {
        json!({"spec": {"containers": [if is(&["limits"]) { json!({"resources": first}) } else { first.clone() }]}})
    } else if is(&["type"]) && is(&["status"]) || is_list && is(&["message", "reason"]) {
        json!({"status": {"conditions": list()}})
    } else if is_list {
        json!({"status": {"entries": part}})
    } else {
        let mut object = json!({});
        for (key, value) in part.entries("") {
            match key.as_str() {
                "kind" | "apiVersion" => object[key] = value.clone(),
                _ if METADATA.contains(&key.as_str()) => object["metadata"][key] = value.clone(),
                _ if SPEC.contains(&key.as_str()) => object["spec"][key] = value.clone(),
                _ => object["status"][key] = value.clone(),
            }
        }
        object
    };
    vec![object]
}

/// The kind of an object that does not give one, or nothing.
pub fn kind_by_shape(object: &Value) -> &'static str {
    let by_field = [
        ("involvedObject", "Event"),
        ("spec.containers", "Pod"),
        ("spec.initContainers", "Pod"),
        ("status.containerStatuses", "Pod"),
        ("status.initContainerStatuses", "Pod"),
        ("status.resourceStatus", "ManifestWork"),
        ("status.manifests", "ManifestWork"),
        ("status.nodeInfo", "Node"),
        ("spec.hubAcceptsClient", "ManagedCluster"),
        ("spec.storageClassName", "PersistentVolumeClaim"),
        ("status.connectionState", "CatalogSource"),
        ("status.bundleLookups", "InstallPlan"),
        ("status.requirementStatus", "ClusterServiceVersion"),
        ("status.catalogHealth", "Subscription"),
        ("status.relatedObjects", "ClusterOperator"),
        ("status.desiredNumberScheduled", "DaemonSet"),
    ];
    let by_condition = [
        ("PodScheduled", "Pod"),
        ("ContainersReady", "Pod"),
        ("NamespaceDeletion", "Namespace"),
        ("NamespaceContent", "Namespace"),
        ("NamespaceFinalizers", "Namespace"),
        ("ManagedCluster", "ManagedCluster"),
        ("HubConnectionDegraded", "Klusterlet"),
        ("ResolutionFailed", "Subscription"),
        ("CatalogSourcesUnhealthy", "Subscription"),
        ("MemoryPressure", "Node"),
        ("PlacementSatisfied", "Placement"),
    ];
    let reports = |start: &str| {
        object.items("status.conditions").iter().any(|condition| condition.text("type").starts_with(start))
    };
    let known = by_field
        .iter()
        .find(|(path, _)| object.has(path))
        .or_else(|| by_condition.iter().find(|(start, _)| reports(start)));
    known.map_or("", |(_, kind)| kind)
}
