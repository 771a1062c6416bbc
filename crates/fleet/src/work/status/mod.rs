//! A work's status, from what happened to its manifests. Other writers' conditions are kept.

mod entry;
mod outcome;
mod previous;
mod summary;

use jiff::Timestamp;
use muster_api::Condition;
use muster_api::names::work::{DELETING, DRIFTED};
use muster_api::work::{ManifestStatus, ManifestWork, ManifestWorkStatus};

pub use self::outcome::{Drift, Health, Outcome, Presence, describe};
pub use self::previous::{Previous, reported_applied};
use super::rules::{self, is_rule_made};

/// Past this many manifests, conditions that say nothing are left out, or the work would outgrow etcd's limit.
const VERBOSE_LIMIT: usize = 500;

/// `outcomes` has one entry for each manifest, in the spec's order.
pub fn delivered(work: &ManifestWork, outcomes: &[Outcome], now: Timestamp) -> ManifestWorkStatus {
    let (generation, previous) = (work.metadata.generation, Previous::of(work));
    let mut status = ManifestWorkStatus { conditions: work.status.conditions.clone(), ..Default::default() };
    let entry = |outcome: &Outcome| {
        let kept = previous.get(&outcome.meta).cloned().unwrap_or_default();
        entry::updated(
            ManifestStatus { resource_meta: outcome.meta.clone(), ..kept },
            outcome,
            outcomes.len() <= VERBOSE_LIMIT,
            generation,
            now,
        )
    };
    let manifests: Vec<_> = outcomes.iter().map(entry).collect();

    let mut conditions =
        vec![summary::applied(outcomes), summary::available(outcomes), summary::healthy(work, &manifests)];
    conditions.extend(summary::drifted(&manifests));
    conditions.extend(rules::aggregate(&manifests));
    status.conditions.retain(|old| {
        !(is_rule_made(old) || old.type_ == DRIFTED) || conditions.iter().any(|new| new.type_ == old.type_)
    });
    conditions
        .into_iter()
        .for_each(|condition| status.conditions.set(condition.at_generation(generation), now));
    status.resource_status.manifests = manifests;
    status
}

/// `obstacles` says, for each object that is still there, what holds it.
pub fn deleting(work: &ManifestWork, obstacles: &[String], now: Timestamp) -> ManifestWorkStatus {
    let message = match obstacles {
        [] => "Removing what this work applied".into(),
        _ => format!("Still to be removed: {}", obstacles.join("; ")),
    };
    let mut status = work.status.clone();
    status.conditions.set(
        Condition::new(DELETING, true, "WorkDeleting", message).at_generation(work.metadata.generation),
        now,
    );
    status
}

#[cfg(test)]
mod tests {
    use muster_api::names::work::HEALTHY;
    use muster_api::work::ResourceMeta;

    use super::*;

    fn outcome(ordinal: i32, name: &str, failure: Option<&str>, presence: Presence) -> Outcome {
        let meta = ResourceMeta { ordinal, kind: "Pod".into(), name: name.into(), ..Default::default() };
        Outcome { meta, failure: failure.map(str::to_owned), presence, ..Outcome::default() }
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_work_sums_up_its_manifests() {
        let fine = outcome(0, "a", None, Presence::Exists);
        for (second, applied, available) in [
            (outcome(1, "b", None, Presence::Exists), "AppliedManifestWorkComplete", "ResourcesAvailable"),
            (
                outcome(1, "b", Some("no"), Presence::Exists),
                "AppliedManifestWorkFailed",
                "ResourcesAvailable",
            ),
            (
                outcome(1, "b", Some("no"), Presence::Missing),
                "AppliedManifestWorkFailed",
                "ResourcesNotAvailable",
            ),
            (
                outcome(1, "b", Some("no"), Presence::Unidentified),
                "AppliedManifestWorkFailed",
                "ResourcesStatusUnknown",
            ),
        ] {
            let status = delivered(&ManifestWork::default(), &[fine.clone(), second], at(0));
            assert_eq!(
                status.conditions.iter().take(2).map(|c| &*c.reason).collect::<Vec<_>>(),
                [applied, available]
            );
        }
        let status = delivered(
            &ManifestWork::default(),
            &[fine, outcome(1, "b", Some("no"), Presence::Missing)],
            at(0),
        );
        assert_eq!(status.conditions[0].message, "1 of 2 manifests failed. Pod b: no");
    }

    #[test]
    fn the_worst_health_speaks_for_the_work_within_its_limit() {
        let with =
            |name, health| Outcome { health: Some(health), ..outcome(0, name, None, Presence::Exists) };
        let long = Health::Failed("JobFailed", format!("{} Read the log", "é".repeat(900)));
        let mut outcomes = vec![with("a", Health::Ready)];
        for (next, reason) in
            [(Health::Ready, "Ready"), (Health::Settling("…".into()), "Settling"), (long, "JobFailed")]
        {
            outcomes.push(with("b", next));
            let status = delivered(&ManifestWork::default(), &outcomes, at(0));
            let health = status.conditions.get(HEALTHY).unwrap();
            assert!(health.reason == reason && health.message.len() <= 1024, "{health:?}");
            assert_eq!(health.message.ends_with("Read the log"), reason == "JobFailed");
        }
    }

    #[test]
    fn the_same_outcome_changes_nothing_and_foreign_conditions_follow_their_object() {
        let (a, b) = (outcome(0, "a", None, Presence::Exists), outcome(1, "b", None, Presence::Exists));
        let mut work = ManifestWork::default();
        work.status = delivered(&work, &[a.clone(), b.clone()], at(1));
        work.status.conditions.set(Condition::new("Theirs", true, "R", ""), at(2));
        work.status.resource_status.manifests[1]
            .conditions
            .set(Condition::new("Theirs", true, "R", ""), at(2));
        assert_eq!(delivered(&work, &[a, b], at(3)), work.status);
        assert!(reported_applied(&work, 1) && !reported_applied(&work, 2));

        work.metadata.generation += 1;
        assert!(!reported_applied(&work, 1));
        let status = delivered(&work, &[outcome(0, "b", None, Presence::Exists)], at(4));
        assert!(
            status.conditions.is_true("Theirs")
                && status.resource_status.manifests[0].conditions.is_true("Theirs")
        );
    }
}
