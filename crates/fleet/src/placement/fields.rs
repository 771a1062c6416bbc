//! The fields of a ManagedCluster that a placement can read. A placement is reassessed only when one that it
//! reads has changed, and CEL is handed only those that it mentions.

use std::ops::BitOrAssign;

use muster_api::Kind;
use muster_api::cluster::ManagedCluster;
use serde_json::{Value, json};

/// A set of fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields(u32);

struct Field {
    section: &'static str,
    name: &'static str,
    same: fn(&ManagedCluster, &ManagedCluster) -> bool,
    json: fn(&ManagedCluster) -> Value,
}

macro_rules! fields {
    ($($section:ident.$field:ident $name:literal,)*) => {
        &[$(Field {
            section: stringify!($section),
            name: $name,
            same: |a, b| a.$section.$field == b.$section.$field,
            json: |cluster| json!(cluster.$section.$field),
        },)*]
    };
}

const FIELDS: &[Field] = fields! {
    metadata.name "name",
    metadata.uid "uid",
    metadata.resource_version "resourceVersion",
    metadata.generation "generation",
    metadata.creation_timestamp "creationTimestamp",
    metadata.deletion_timestamp "deletionTimestamp",
    metadata.labels "labels",
    metadata.annotations "annotations",
    metadata.finalizers "finalizers",
    metadata.owner_references "ownerReferences",
    spec.hub_accepts_client "hubAcceptsClient",
    spec.lease_duration_seconds "leaseDurationSeconds",
    spec.managed_cluster_client_configs "managedClusterClientConfigs",
    spec.taints "taints",
    status.conditions "conditions",
    status.capacity "capacity",
    status.allocatable "allocatable",
    status.version "version",
    status.cluster_claims "clusterClaims",
    status.managed_namespaces "managedNamespaces",
};

impl Fields {
    fn those(wanted: impl Fn(&Field) -> bool) -> Self {
        Self(FIELDS.iter().enumerate().filter(|(_, field)| wanted(field)).map(|(at, _)| 1 << at).sum())
    }

    /// The fields that a path leads into, or that lie under it.
    pub(super) fn along(path: &[impl AsRef<str>]) -> Self {
        Self::those(|field| path.iter().zip([field.section, field.name]).all(|(a, b)| a.as_ref() == b))
    }

    /// All of them, if the cluster came or went.
    pub fn changed(old: Option<&ManagedCluster>, new: Option<&ManagedCluster>) -> Self {
        Self::those(|field| old.zip(new).is_none_or(|(old, new)| !(field.same)(old, new)))
    }

    pub fn overlap(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The cluster as CEL sees it. An empty list or map is absent, as it is on the wire.
    pub(super) fn document(self, cluster: &ManagedCluster) -> Value {
        let resource = ManagedCluster::RESOURCE;
        let mut document = json!({
            "apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {}, "spec": {}, "status": {},
        });
        for (_, field) in FIELDS.iter().enumerate().filter(|(at, _)| self.0 & (1 << at) != 0) {
            match (field.json)(cluster) {
                Value::Null => {}
                Value::Array(items) if items.is_empty() => {}
                Value::Object(entries) if entries.is_empty() => {}
                value => document[field.section][field.name] = value,
            }
        }
        document
    }
}

impl BitOrAssign for Fields {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
