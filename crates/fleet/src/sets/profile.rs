//! What a cluster's ClusterProfiles say. Ways of access, and conditions of other types, are other writers'.

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::names::cluster::{AVAILABLE, JOINED};
use muster_api::names::label;
use muster_api::profile::ClusterProfile;
use muster_api::{Condition, Conditions, Key, Kind};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::digest;

pub const MANAGER: &str = "open-cluster-management";
/// Each of the cluster's conditions that is mirrored, with its type on the profile.
const MIRRORED: [(&str, &str); 2] = [(AVAILABLE, "ControlPlaneHealthy"), (JOINED, "Joined")];
const LABELS: [&str; 3] = [label::PROFILE_MANAGER, label::PROFILE_SET, label::CLUSTER_NAME];

/// All that is kept of a profile, since there may be several for each cluster.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "ClusterProfile")]
pub struct Held {
    pub key: Key,
    /// Its spec names this hub as its manager. No other is ever changed or deleted.
    pub ours: bool,
    pub deleting: bool,
    uid: Box<str>,
    version: Box<str>,
    labels: u64,
    facts: u64,
    conditions: Conditions,
}

impl From<ClusterProfile> for Held {
    fn from(ClusterProfile { metadata, spec, status }: ClusterProfile) -> Self {
        let properties = status.properties.iter().map(|property| (&property.name, &property.value));
        Self {
            key: metadata.key(),
            ours: spec.cluster_manager.name == MANAGER,
            deleting: metadata.is_deleting(),
            labels: digest(&LABELS.map(|key| metadata.label(key))),
            facts: digest(&(&status.version.kubernetes, properties.collect::<Vec<_>>())),
            uid: metadata.uid.into(),
            version: metadata.resource_version.into(),
            conditions: status.conditions,
        }
    }
}

fn label_values(cluster: &ManagedCluster) -> [&str; 3] {
    [MANAGER, cluster.metadata.label(label::CLUSTER_SET).unwrap_or_default(), &cluster.metadata.name]
}

fn labels(cluster: &ManagedCluster) -> Value {
    LABELS.into_iter().zip(label_values(cluster)).collect()
}

/// A claim may lack its name or value. A property may not.
fn properties(cluster: &ManagedCluster) -> Vec<(&String, &String)> {
    let claims = cluster.status.cluster_claims.iter().map(|claim| (&claim.name, &claim.value));
    claims.filter(|(name, value)| !name.is_empty() && !value.is_empty()).collect()
}

/// Whether two versions of a cluster have the same status in their profiles.
pub fn same_status(old: &ManagedCluster, new: &ManagedCluster) -> bool {
    let (old, new) = (&old.status, &new.status);
    old.version == new.version
        && old.cluster_claims == new.cluster_claims
        && MIRRORED.iter().all(|(kind, _)| old.conditions.get(kind) == new.conditions.get(kind))
}

pub fn object(cluster: &ManagedCluster) -> Value {
    let (resource, name) = (ClusterProfile::RESOURCE, &cluster.metadata.name);
    json!({
        "apiVersion": resource.api_version(),
        "kind": resource.kind,
        "metadata": {"name": name, "labels": labels(cluster)},
        "spec": {"displayName": name, "clusterManager": {"name": MANAGER}},
    })
}

impl Held {
    /// The merge patch that brings the labels up to date, if they are not.
    pub fn label_patch(&self, cluster: &ManagedCluster) -> Option<Value> {
        (self.labels != digest(&label_values(cluster).map(Some)))
            .then(|| json!({"metadata": {"uid": self.uid, "labels": labels(cluster)}}))
    }

    /// The merge patch that brings the status up to date, if it is not.
    pub fn status_patch(&self, cluster: &ManagedCluster, now: Timestamp) -> Option<Value> {
        let mut conditions = self.conditions.clone();
        for (from, to) in MIRRORED {
            match cluster.status.conditions.get(from) {
                Some(found) => {
                    conditions.set(Condition::new(to, found.status, &found.reason, &found.message), now)
                }
                None => conditions.remove(to),
            }
        }
        let (version, properties) = (&cluster.status.version.kubernetes, properties(cluster));
        if conditions == self.conditions && digest(&(version, &properties)) == self.facts {
            return None;
        }
        let properties: Vec<_> =
            properties.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        Some(json!({
            "metadata": {"uid": self.uid, "resourceVersion": self.version},
            "status": {"conditions": conditions, "version": {"kubernetes": version}, "properties": properties},
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn cluster() -> ManagedCluster {
        let claims = json!([{"name": "region", "value": "eu"}, {"name": "blank"}]);
        let status = json!({"version": {"kubernetes": "v1.34.1"}, "clusterClaims": claims});
        let mut cluster: ManagedCluster =
            from_value(json!({"metadata": {"name": "edge"}, "status": status})).unwrap();
        cluster.status.conditions.set(Condition::new(AVAILABLE, true, "Up", "It is up"), NOW);
        cluster
    }

    #[test]
    fn a_profile_converges_keeps_foreign_conditions_and_follows_what_it_mirrors() {
        let mut stored = object(&cluster());
        stored["status"]["conditions"] = json!([Condition::new("Billed", true, "Paid", "")]);
        let held: Held = from_value(stored.clone()).unwrap();
        stored["status"] = held.status_patch(&cluster(), NOW).unwrap()["status"].take();
        assert_eq!(stored["status"]["properties"], json!([{"name": "region", "value": "eu"}]));
        let held: Held = from_value(stored).unwrap();
        assert!(
            held.ours && held.conditions.is_true("Billed") && held.conditions.is_true("ControlPlaneHealthy")
        );

        type Edit = fn(&mut ManagedCluster);
        let edits: [(Edit, bool, bool); 7] = [
            (|_| {}, false, false),
            (|c| c.status.conditions.set(Condition::new("Other", true, "R", ""), NOW), false, false),
            (|c| drop(c.metadata.labels.insert(label::CLUSTER_SET.into(), "shop".into())), true, false),
            (|c| c.status.version.kubernetes.clear(), false, true),
            (|c| c.status.cluster_claims.clear(), false, true),
            (|c| c.status.conditions.remove(AVAILABLE), false, true),
            (|c| c.status.conditions.set(Condition::new(JOINED, true, "R", ""), NOW), false, true),
        ];
        for (row, (edit, labels, status)) in edits.into_iter().enumerate() {
            let mut changed = cluster();
            edit(&mut changed);
            assert_eq!(held.label_patch(&changed).is_some(), labels, "{row}");
            assert_eq!(held.status_patch(&changed, NOW).is_some(), status, "{row}");
            assert_eq!(same_status(&cluster(), &changed), !status, "{row}");
        }
    }
}
