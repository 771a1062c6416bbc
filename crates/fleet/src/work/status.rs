//! A work's status, from what happened to its manifests. Other writers' conditions are kept.

use std::collections::HashMap;

use jiff::Timestamp;
use muster_api::names::work::{APPLIED, AVAILABLE, DELETING};
use muster_api::work::{ManifestStatus, ManifestWork, ManifestWorkStatus, ResourceMeta};
use muster_api::{Condition, Key, Truth};

#[derive(Clone, Debug)]
pub struct Outcome {
    pub meta: ResourceMeta,
    /// Why the manifest is not applied.
    pub failure: Option<String>,
    pub presence: Presence,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Presence {
    Exists,
    Missing,
    /// Reading it failed, for this reason.
    Unreadable(String),
    /// Its kind is not known to the cluster, so there is nowhere to look.
    Unidentified,
}

/// As messages name an object: `Deployment shop/api`.
pub fn describe(meta: &ResourceMeta) -> String {
    if meta.name.is_empty() {
        format!("manifest {}", meta.ordinal)
    } else {
        format!("{} {}", meta.kind, Key::new(&meta.namespace, &meta.name))
    }
}

/// Whether the status says that this generation's manifest at `ordinal` was applied.
pub fn reported_applied(work: &ManifestWork, ordinal: usize) -> bool {
    let current = work.status.conditions.get(APPLIED).and_then(|c| c.observed_generation)
        == Some(work.metadata.generation);
    let entry = work.status.resource_status.manifests.get(ordinal);
    current
        && entry.is_some_and(|e| e.resource_meta.ordinal as usize == ordinal && e.conditions.is_true(APPLIED))
}

/// `outcomes` has one entry for each manifest, in the spec's order.
pub fn delivered(work: &ManifestWork, outcomes: &[Outcome], now: Timestamp) -> ManifestWorkStatus {
    fn identity(meta: &ResourceMeta) -> [&str; 4] {
        [&meta.group, &meta.kind, &meta.namespace, &meta.name]
    }
    let generation = work.metadata.generation;
    let old = &work.status.resource_status.manifests;
    let old: HashMap<_, _> = old.iter().map(|entry| (identity(&entry.resource_meta), entry)).collect();

    let mut status = ManifestWorkStatus { conditions: work.status.conditions.clone(), ..Default::default() };
    for outcome in outcomes {
        let kept = old.get(&identity(&outcome.meta)).map(|entry| (*entry).clone()).unwrap_or_default();
        let mut entry = ManifestStatus { resource_meta: outcome.meta.clone(), ..kept };
        for condition in [manifest_applied(outcome), manifest_available(&outcome.presence)] {
            entry.conditions.set(condition.at_generation(generation), now);
        }
        status.resource_status.manifests.push(entry);
    }
    for condition in [work_applied(outcomes), work_available(outcomes)] {
        status.conditions.set(condition.at_generation(generation), now);
    }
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

fn manifest_applied(outcome: &Outcome) -> Condition {
    match &outcome.failure {
        None => Condition::new(APPLIED, true, "AppliedManifestComplete", "Applied"),
        Some(why) => Condition::new(APPLIED, false, "AppliedManifestFailed", why),
    }
}

fn manifest_available(presence: &Presence) -> Condition {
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

fn work_applied(outcomes: &[Outcome]) -> Condition {
    let failed: Vec<_> = outcomes.iter().filter_map(|o| Some((&o.meta, o.failure.as_ref()?))).collect();
    match failed.first() {
        None => Condition::new(APPLIED, true, "AppliedManifestWorkComplete", "Every manifest is applied"),
        Some((meta, why)) => {
            let message =
                format!("{} of {} manifests failed. {}: {why}", failed.len(), outcomes.len(), describe(meta));
            Condition::new(APPLIED, false, "AppliedManifestWorkFailed", message)
        }
    }
}

fn work_available(outcomes: &[Outcome]) -> Condition {
    let names = |wanted: fn(&Presence) -> bool| {
        outcomes
            .iter()
            .filter(|o| wanted(&o.presence))
            .map(|o| describe(&o.meta))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let missing = names(|presence| *presence == Presence::Missing);
    let unknown = names(|presence| matches!(presence, Presence::Unreadable(_) | Presence::Unidentified));
    let (status, reason, message) = match (&*missing, &*unknown) {
        _ if outcomes.is_empty() => {
            (Truth::Unknown, "ResourcesStatusUnknown", "The work has no manifests".into())
        }
        ("", "") => (Truth::True, "ResourcesAvailable", "Every object exists".into()),
        ("", _) => (Truth::Unknown, "ResourcesStatusUnknown", format!("Could not be read: {unknown}")),
        _ => (Truth::False, "ResourcesNotAvailable", format!("Missing: {missing}")),
    };
    Condition::new(AVAILABLE, status, reason, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(ordinal: i32, name: &str, failure: Option<&str>, presence: Presence) -> Outcome {
        let meta = ResourceMeta { ordinal, kind: "Pod".into(), name: name.into(), ..Default::default() };
        Outcome { meta, failure: failure.map(str::to_owned), presence }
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
                status.conditions.iter().map(|c| &*c.reason).collect::<Vec<_>>(),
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
