//! Object identity and the metadata that muster reads. `managedFields` is never decoded.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// An object's place within its resource. The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a cluster-scoped object.
    pub fn global(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    /// The user name of the ServiceAccount at this key.
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
}

impl Meta {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|f| f == finalizer)
    }

    pub fn finalizers_with(&self, finalizer: &str) -> Vec<String> {
        let added = (!self.has_finalizer(finalizer)).then(|| finalizer.to_owned());
        self.finalizers.iter().cloned().chain(added).collect()
    }

    pub fn finalizers_without(&self, finalizer: &str) -> Vec<String> {
        self.finalizers.iter().filter(|f| *f != finalizer).cloned().collect()
    }

    /// Makes a merge patch apply to exactly this version of this object. A merge patch replaces lists
    /// whole, so one that holds conditions or finalizers would otherwise undo another writer's entry.
    pub fn guard(&self, mut patch: serde_json::Value) -> serde_json::Value {
        patch["metadata"]["uid"] = self.uid.as_str().into();
        patch["metadata"]["resourceVersion"] = self.resource_version.as_str().into();
        patch
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

/// The usual shape of an object. An absent spec or status reads as its default.
/// Plain `Object` decodes the metadata of anything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Object<Spec = Unread, Status = Unread> {
    pub metadata: Meta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

/// A part of an object that is skipped, whatever it holds.
pub type Unread = serde::de::IgnoredAny;
