//! Which object a manifest stands for, as far as that can be told without asking its cluster.

use std::collections::BTreeSet;

use muster_api::Resource;
use muster_fleet::apply::SERVER_OWNED;
use serde_json::Value;

use crate::view::object::Identity;

/// Kubernetes' own cluster-scoped kinds that people write manifests for, by group.
const CLUSTER_SCOPED: [(&str, &[&str]); 10] = [
    ("", &["Namespace", "Node", "PersistentVolume"]),
    (
        "admissionregistration.k8s.io",
        &[
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
            "MutatingWebhookConfiguration",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingWebhookConfiguration",
        ],
    ),
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    ("apiregistration.k8s.io", &["APIService"]),
    ("flowcontrol.apiserver.k8s.io", &["FlowSchema", "PriorityLevelConfiguration"]),
    ("networking.k8s.io", &["IngressClass"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("rbac.authorization.k8s.io", &["ClusterRole", "ClusterRoleBinding"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("storage.k8s.io", &["CSIDriver", "StorageClass"]),
];

/// The kinds that are known to have no namespace. Any other is taken to have one, which is harmless:
/// the agent drops a namespace where none belongs.
pub struct Scopes(BTreeSet<(String, String)>);

impl Scopes {
    /// The built-in kinds, and those of the CRDs among `manifests`.
    pub fn among<'a>(manifests: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut scopes = Self(BTreeSet::new());
        for (group, kinds) in CLUSTER_SCOPED {
            kinds.iter().for_each(|kind| scopes.add(group, kind));
        }
        for manifest in manifests {
            if manifest["kind"] == "CustomResourceDefinition" && manifest["spec"]["scope"] == "Cluster" {
                scopes.add(text(manifest, "/spec/group"), text(manifest, "/spec/names/kind"));
            }
        }
        scopes
    }

    pub fn add(&mut self, group: &str, kind: &str) {
        self.0.insert((group.into(), kind.into()));
    }

    pub fn identify(&self, manifest: &Value) -> Identity {
        let (group, _) = Resource::split_api_version(text(manifest, "/apiVersion"));
        let kind = (group.to_owned(), text(manifest, "/kind").to_owned());
        let namespace = match text(manifest, "/metadata/namespace") {
            _ if self.0.contains(&kind) => "",
            "" => "default",
            given => given,
        };
        let name = text(manifest, "/metadata/name").into();
        Identity { group: kind.0, kind: kind.1, namespace: namespace.into(), name }
    }
}

/// A string field, empty if there is none.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn manifests_of(work: &Value) -> &[Value] {
    work["spec"]["workload"]["manifests"].as_array().map_or(&[], Vec::as_slice)
}

/// Drops the metadata that the agent would ignore or the hub would not store, so that the same
/// input compares equal to what the hub has.
pub fn tidy(manifest: &mut Value) {
    let empty = |value: &Value| {
        value.is_null()
            || value == ""
            || value.as_object().is_some_and(|map| map.is_empty())
            || value.as_array().is_some_and(Vec::is_empty)
    };
    if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, value| !empty(value) && !SERVER_OWNED.contains(&field.as_str()));
    }
}

/// The hub measures Go's JSON, which spells `<`, `>` and `&` in six bytes each, and so the two line separators.
pub fn stored_size(manifest: &Value) -> usize {
    let json = manifest.to_string();
    json.len()
        + 5 * json.matches(['<', '>', '&']).count()
        + 3 * json.matches(['\u{2028}', '\u{2029}']).count()
}
