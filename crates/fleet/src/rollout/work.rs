//! A ManifestWork as the hub remembers it: no manifests, and only the conditions that it acts on.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use muster_api::names::annotation::STAMP;
use muster_api::names::label::{REPLICA_SET, WORK_PLACEMENT};
use muster_api::names::work::{APPLIED, AVAILABLE, COMPLETE, DEGRADED, HEALTHY, PROGRESSING};
use muster_api::work::DeleteOption;
use muster_api::{Conditions, Key, Object, Truth};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Object<Spec, Status>")]
pub struct Work {
    /// Its namespace is the cluster's name.
    pub key: Key,
    pub deleting: bool,
    /// When its time to live ends. Never set on the work of a replica set, which would only come back.
    pub expires: Option<Timestamp>,
    pub replica: Option<Box<Replica>>,
}

/// The rest, for a work that a replica set made.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replica {
    /// The set's label.
    pub set: String,
    pub placement: String,
    pub created: Option<Timestamp>,
    pub generation: i64,
    pub stamp: Option<Stamp>,
    pub applied: Option<Sign>,
    pub available: Option<Sign>,
    pub healthy: Option<Sign>,
    pub progressing: Option<Sign>,
    pub degraded: Option<Sign>,
}

/// What the hub wrote into a work, so that it can compare without the manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stamp {
    /// The hashes of the set's revision, of what that gave for this cluster, and of the labels.
    pub revision: String,
    pub content: String,
    pub labels: String,
    /// The hash of what the sealed values depend on.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sealed: String,
    /// The work's generation after the write. Any other means that someone has edited it.
    pub generation: i64,
    /// When the content was written, by the hub's clock.
    pub at: Timestamp,
}

/// A condition that was judged from the work's present generation.
#[derive(Clone, Debug, PartialEq)]
pub struct Sign {
    pub status: Truth,
    pub since: Timestamp,
    /// The reason and message, if the status is bad news.
    pub cause: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    delete_option: Option<DeleteOption>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Conditions,
}

impl From<Object<Spec, Status>> for Work {
    fn from(Object { metadata, spec, status: Status { conditions } }: Object<Spec, Status>) -> Self {
        let sign = |type_, bad| {
            let found =
                conditions.get(type_).filter(|c| c.observed_generation == Some(metadata.generation))?;
            let message = &found.message[..found.message.floor_char_boundary(1024)];
            let cause =
                if found.status == bad { format!("{}: {message}", found.reason) } else { String::new() };
            Some(Sign { status: found.status, since: found.last_transition_time, cause })
        };
        // A Degraded from an earlier generation is neither absent nor an answer.
        let unanswered = |old: &muster_api::Condition| Sign {
            status: Truth::Unknown,
            since: old.last_transition_time,
            cause: String::new(),
        };
        let replica = metadata.label(REPLICA_SET).map(|set| Replica {
            set: set.to_owned(),
            placement: metadata.label(WORK_PLACEMENT).unwrap_or_default().to_owned(),
            created: metadata.creation_timestamp,
            generation: metadata.generation,
            stamp: metadata.annotation(STAMP).and_then(|text| serde_json::from_str(text).ok()),
            applied: sign(APPLIED, Truth::False),
            available: sign(AVAILABLE, Truth::False),
            healthy: sign(HEALTHY, Truth::False),
            progressing: sign(PROGRESSING, Truth::True),
            degraded: sign(DEGRADED, Truth::True).or_else(|| conditions.get(DEGRADED).map(unanswered)),
        });
        let completed =
            conditions.get(COMPLETE).filter(|found| found.status == Truth::True && replica.is_none());
        let lifetime = spec.delete_option.and_then(|option| option.ttl_seconds_after_finished);
        let expires = completed.zip(lifetime).and_then(|(completed, seconds)| {
            completed.last_transition_time.checked_add(SignedDuration::from_secs(seconds.max(0))).ok()
        });
        Self {
            key: metadata.key(),
            deleting: metadata.is_deleting(),
            expires,
            replica: replica.map(Box::new),
        }
    }
}

impl Work {
    /// The label of the set that made it.
    pub fn set(&self) -> Option<&str> {
        self.replica.as_ref().map(|replica| replica.set.as_str())
    }

    /// How long until it should be deleted, if it ever should.
    pub fn time_to_live(&self, now: Timestamp) -> Option<Duration> {
        let left = self.expires.filter(|_| !self.deleting)?.duration_since(now);
        Some(left.try_into().unwrap_or_default())
    }
}
