//! One manifest's entry in the status.

use jiff::Timestamp;
use muster_api::names::work::{ADOPTED, APPLIED, AVAILABLE, DRIFTED, HEALTHY};
use muster_api::work::ManifestStatus;
use muster_api::{Condition, Truth};

use super::{Drift, Health, Outcome, Presence};
use crate::work::rules::is_rule_made;

const HEALTH_LIMIT: usize = 1024;

pub(super) fn updated(
    mut entry: ManifestStatus,
    outcome: &Outcome,
    verbose: bool,
    generation: i64,
    now: Timestamp,
) -> ManifestStatus {
    let mut conditions = vec![applied(outcome), available(&outcome.presence)];
    let mut optional = |condition: Condition, says_something: bool| match verbose || says_something {
        true => conditions.push(condition),
        false => entry.conditions.remove(&condition.type_),
    };
    if let Some(health) = &outcome.health {
        optional(healthy(health), *health != Health::Ready);
    }
    if let Some(feedback) = &outcome.feedback {
        optional(feedback.condition(), feedback.asked);
        entry.status_feedback.values = feedback.values.clone();
    }
    if let Some(made) = &outcome.rule_made {
        entry.conditions.retain(|old| !is_rule_made(old) || made.iter().any(|new| new.type_ == old.type_));
        conditions.extend(made.iter().cloned());
    }
    match outcome.adopted {
        Some(true) => conditions.push(Condition::new(
            ADOPTED,
            true,
            "PreExisting",
            "It existed before this work, and is now managed by it",
        )),
        Some(false) => entry.conditions.remove(ADOPTED),
        None => {}
    }
    let drifting = entry.conditions.is_true(DRIFTED);
    conditions.extend(match &outcome.drift {
        Drift::None => {
            drifting.then(|| Condition::new(DRIFTED, false, "InSync", "It matches its manifest again"))
        }
        Drift::Repaired(what) => {
            // Each repair is news, with a time of its own.
            entry.conditions.remove(DRIFTED);
            Some(Condition::new(DRIFTED, false, "Repaired", format!("{what}; it was restored")))
        }
        Drift::Reported(what) => {
            Some(Condition::new(DRIFTED, true, "ReportOnly", format!("{what}; this work only reports drift")))
        }
        Drift::Contested(what) => Some(Condition::new(
            DRIFTED,
            true,
            "Contested",
            format!("{what}, again and again; repairs are slowed"),
        )),
    });
    conditions
        .into_iter()
        .for_each(|condition| entry.conditions.set(condition.at_generation(generation), now));
    entry
}

pub(super) fn healthy(health: &Health) -> Condition {
    let (status, reason, mut message) = match health {
        Health::Ready => (Truth::True, "Ready", "Ready".into()),
        Health::Settling(why) => (Truth::Unknown, "Settling", why.clone()),
        Health::Failed(cause, why) => (Truth::False, *cause, why.clone()),
    };
    // The remedy is at the end, so it is the middle that goes.
    if message.len() > HEALTH_LIMIT {
        let (head, tail) =
            (message.floor_char_boundary(700), message.ceil_char_boundary(message.len() - 300));
        message.replace_range(head..tail, " … ");
    }
    Condition::new(HEALTHY, status, reason, message)
}

fn applied(outcome: &Outcome) -> Condition {
    match &outcome.failure {
        None => Condition::new(APPLIED, true, "AppliedManifestComplete", "Applied"),
        Some(why) if outcome.bad_ignore => {
            Condition::new(APPLIED, false, "AppliedManifestSSAIgnoreFieldError", why)
        }
        Some(why) => Condition::new(APPLIED, false, "AppliedManifestFailed", why),
    }
}

fn available(presence: &Presence) -> Condition {
    let (status, reason, message) = match presence {
        Presence::Exists => (Truth::True, "ResourceAvailable", "Exists"),
        Presence::Missing => (Truth::False, "ResourceNotAvailable", "Does not exist"),
        Presence::Unreadable(why) => (Truth::Unknown, "FetchingResourceFailed", why.as_str()),
        Presence::Unidentified => {
            (Truth::Unknown, "IncompleteResourceMeta", "Its kind is not known to the cluster")
        }
    };
    Condition::new(AVAILABLE, status, reason, message)
}
