//! A work's status, from what happened to its manifests. Other writers' conditions are kept.

use std::collections::HashMap;

use jiff::Timestamp;
use muster_api::names::work::{ADOPTED, APPLIED, AVAILABLE, COMPLETE, DELETING, DRIFTED, HEALTHY};
use muster_api::work::{ManifestStatus, ManifestWork, ManifestWorkStatus, ResourceMeta};
use muster_api::{Condition, Key, Truth};

use super::feedback::Feedback;
use super::policy::idle_config;
use super::rules::{self, is_rule_made};

const HEALTH_LIMIT: usize = 1024;
/// Past this many manifests, conditions that say nothing are left out, or the work would outgrow etcd's limit.
const VERBOSE_LIMIT: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub meta: ResourceMeta,
    /// Why the manifest is not applied.
    pub failure: Option<String>,
    /// The failure is in `ignoreFields`, for which upstream has a reason of its own.
    pub bad_ignore: bool,
    pub presence: Presence,
    /// `None` keeps what the status says, here and below.
    pub health: Option<Health>,
    pub feedback: Option<Feedback>,
    pub rule_made: Option<Vec<Condition>>,
    pub adopted: Option<bool>,
    pub drift: Drift,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready,
    Settling(String),
    /// A cause code in CamelCase, and a message that names the object.
    Failed(&'static str, String),
}

/// Each says who changed what.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Drift {
    #[default]
    None,
    Repaired(String),
    /// Left as it is, because the work asks for that.
    Reported(String),
    Contested(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Presence {
    Exists,
    Missing,
    /// Reading it failed, for this reason.
    Unreadable(String),
    /// Its kind is not known to the cluster, so there is nowhere to look.
    #[default]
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

/// The entries of a work's status, by the object that each is about.
pub struct Previous<'a>(HashMap<[&'a str; 4], &'a ManifestStatus>);

impl<'a> Previous<'a> {
    pub fn of(work: &'a ManifestWork) -> Self {
        Self(
            work.status
                .resource_status
                .manifests
                .iter()
                .map(|entry| (Self::identity(&entry.resource_meta), entry))
                .collect(),
        )
    }

    pub fn get(&self, meta: &ResourceMeta) -> Option<&'a ManifestStatus> {
        let entries: &HashMap<[&str; 4], _> = &self.0;
        entries.get(&Self::identity(meta)).copied()
    }

    pub fn is_complete(&self, meta: &ResourceMeta) -> bool {
        self.get(meta).is_some_and(|entry| entry.conditions.is_true(COMPLETE))
    }

    fn identity(meta: &ResourceMeta) -> [&str; 4] {
        [&meta.group, &meta.kind, &meta.namespace, &meta.name]
    }
}

/// `outcomes` has one entry for each manifest, in the spec's order.
pub fn delivered(work: &ManifestWork, outcomes: &[Outcome], now: Timestamp) -> ManifestWorkStatus {
    let (generation, previous) = (work.metadata.generation, Previous::of(work));
    let mut status = ManifestWorkStatus { conditions: work.status.conditions.clone(), ..Default::default() };
    let entry = |outcome: &Outcome| {
        let kept = previous.get(&outcome.meta).cloned().unwrap_or_default();
        manifest(
            ManifestStatus { resource_meta: outcome.meta.clone(), ..kept },
            outcome,
            outcomes.len() <= VERBOSE_LIMIT,
            generation,
            now,
        )
    };
    let manifests: Vec<_> = outcomes.iter().map(entry).collect();

    let mut conditions =
        vec![work_applied(outcomes), work_available(outcomes), work_healthy(work, &manifests)];
    conditions.extend(work_drifted(&manifests));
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

fn manifest(
    mut entry: ManifestStatus,
    outcome: &Outcome,
    verbose: bool,
    generation: i64,
    now: Timestamp,
) -> ManifestStatus {
    let mut conditions = vec![manifest_applied(outcome), manifest_available(&outcome.presence)];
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

fn healthy(health: &Health) -> Condition {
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

/// The first manifest that has failed speaks for the work; failing that, the first that is settling.
fn work_healthy(work: &ManifestWork, manifests: &[ManifestStatus]) -> Condition {
    let first = |status| {
        manifests
            .iter()
            .filter_map(|entry| entry.conditions.get(HEALTHY))
            .find(|c| c.status == status)
            .cloned()
    };
    let metas: Vec<_> = manifests.iter().map(|entry| &entry.resource_meta).collect();
    let invalid = if metas.is_empty() {
        Some("The work has no manifests".into())
    } else {
        idle_config(&work.spec, &metas)
    };
    let problem = first(Truth::False)
        .or(invalid.map(|why| healthy(&Health::Failed("ManifestInvalid", why))))
        .or_else(|| first(Truth::Unknown));
    problem.unwrap_or_else(|| Condition::new(HEALTHY, true, "Ready", "Everything is applied and ready"))
}

/// Drift that is still there comes before the latest that was put right.
fn work_drifted(manifests: &[ManifestStatus]) -> Option<Condition> {
    let drifts =
        manifests.iter().filter_map(|entry| Some((&entry.resource_meta, entry.conditions.get(DRIFTED)?)));
    let (meta, drift) =
        drifts.max_by_key(|(_, drift)| (drift.status == Truth::True, drift.last_transition_time))?;
    Some(Condition::new(
        DRIFTED,
        drift.status,
        &drift.reason,
        format!("{}: {}", describe(meta), drift.message),
    ))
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
        Some(why) if outcome.bad_ignore => {
            Condition::new(APPLIED, false, "AppliedManifestSSAIgnoreFieldError", why)
        }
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
