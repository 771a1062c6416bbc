//! What the hub says of a ManifestWorkReplicaSet, taken only if it is about the set as it is now.

use jiff::Timestamp;
use muster_api::names::replica_set::PROGRESSING;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Key, Kind, Resource};
use muster_fleet::rollout::approval::{self, EVERY_GATE};
use muster_fleet::rollout::report::{Mark, Phase, closed_gates};
use muster_fleet::rollout::revision::{Revision, Rollback};

use super::words::age;
use crate::problem::Problem;

pub const RESOURCE: &Resource = ManifestWorkReplicaSet::RESOURCE;

pub struct Verdict {
    pub revision: i64,
    pub phase: Phase,
    pub message: String,
}

/// Of its present revision.
pub fn hash(set: &ManifestWorkReplicaSet) -> String {
    Revision::of(set).map(|revision| revision.hash()).unwrap_or_default()
}

/// `None` until the hub has seen the last change of the spec, the variations or the approvals.
pub fn verdict(set: &ManifestWorkReplicaSet) -> Option<Verdict> {
    let condition = set.status.conditions.get(PROGRESSING)?;
    let (mark, message) = Mark::read(&condition.message)?;
    let given = approval::given(&set.metadata, mark.number);
    let opened =
        closed_gates(&set.status).iter().any(|gate| given.contains(gate) || given.contains(EVERY_GATE));
    let current = condition.observed_generation == Some(set.metadata.generation) && mark.hash == hash(set);
    let verdict = Verdict { revision: mark.number, phase: Phase::of(&set.status)?, message: message.into() };
    (current && !opened).then_some(verdict)
}

/// How a command line names the set.
pub fn arguments(key: &Key) -> String {
    format!("{} -n {}", key.name, key.namespace)
}

pub fn missing(key: &Key) -> Problem {
    Problem::failed(format!("the hub has no rollout {key}"))
        .next("`muster get rollouts` lists them; -n names the namespace.")
}

pub fn row(set: &ManifestWorkReplicaSet, now: Timestamp) -> Vec<String> {
    let (meta, summary) = (&set.metadata, &set.status.summary);
    let (revision, phase, note) = match verdict(set) {
        _ if meta.is_deleting() => ("-".into(), "Deleting".into(), String::new()),
        None => ("-".into(), "-".into(), "Waiting for the hub".into()),
        Some(Verdict { revision, phase, message }) => {
            let rollback = Rollback::of(meta, &hash(set)).map(|note| note.message);
            (revision.to_string(), format!("{phase:?}"), rollback.unwrap_or(message))
        }
    };
    let updated = format!("{}/{}", summary.updated.unwrap_or(0), summary.desired_total.unwrap_or(0));
    vec![
        meta.namespace.clone(),
        meta.name.clone(),
        revision,
        updated,
        phase,
        age(meta.creation_timestamp, now),
        note,
    ]
}
