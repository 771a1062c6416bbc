//! How far a work has got. Only conditions that were judged from its current generation count.

use jiff::{SignedDuration, Timestamp};
use muster_api::names::label::AGGREGATE_TO_WORK;
use muster_api::names::work::{ADOPTED, APPLIED, AVAILABLE, DELETING, DRIFTED, HEALTHY};
use muster_api::outline::WorkRow;
use muster_api::work::{ManifestStatus, ManifestWork, ResourceStatus};
use muster_api::{Condition, Conditions, Kind, Resource, Truth, Unread};
use serde::Deserialize;

use super::cluster::check_agent;
use super::object::{Health, Outcome, Report};
use super::words::age;
use super::{Head, Trouble, met};

pub const RESOURCE: &Resource = ManifestWork::RESOURCE;
/// How long a work may be on its way in or out before that counts as being stuck.
const PATIENCE: SignedDuration = SignedDuration::from_secs(15);
/// The same for becoming ready. It is what Kubernetes gives a Deployment.
const READY_WITHIN: SignedDuration = SignedDuration::from_secs(600);

/// A work without its manifests and, unless it is [`Detailed`], without the status of each.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Work<Objects: Default = Unread> {
    pub metadata: Head,
    pub status: Status<Objects>,
}

pub type Detailed = Work<ResourceStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status<Objects: Default> {
    pub conditions: Conditions,
    pub resource_status: Objects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State<'a> {
    /// The agent has said nothing about this generation.
    Unseen,
    /// Everything is written, but not yet reported to exist.
    Unconfirmed,
    /// It is held back until another work is healthy.
    Waiting(&'a str),
    /// Its objects exist, and the agent says nothing of their health.
    Applied,
    /// Its objects exist, and some are not ready yet.
    Settling(&'a str),
    Healthy,
    Unhealthy(&'a str),
    Failed(&'a str),
    /// With what the agent says is left, once it has begun.
    Deleting(Option<&'a str>),
}

impl From<WorkRow> for Work {
    fn from(WorkRow { key, healthy }: WorkRow) -> Self {
        let conditions = met(if healthy { &[APPLIED, AVAILABLE, HEALTHY] } else { &[APPLIED, AVAILABLE] });
        let metadata = Head { name: key.name, namespace: key.namespace, ..Head::default() };
        Self { metadata, status: Status { conditions, ..Status::default() } }
    }
}

impl<Objects: Default> Work<Objects> {
    pub fn current(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.get(kind).filter(|c| c.observed_generation == Some(self.metadata.generation))
    }

    pub fn state(&self) -> State<'_> {
        if self.metadata.deletion_timestamp.is_some() {
            return State::Deleting(self.status.conditions.get(DELETING).map(|c| c.message.as_str()));
        }
        let health = self.current(HEALTHY).map(|health| (health.status, health.message.as_str()));
        match (self.current(APPLIED), self.current(AVAILABLE), health) {
            (None, _, Some((Truth::False, why))) => State::Unhealthy(why),
            (None, _, Some((Truth::Unknown, what))) => State::Waiting(what),
            (None, ..) => State::Unseen,
            (Some(bad), ..) | (_, Some(bad), _) if bad.status != Truth::True => State::Failed(&bad.message),
            (.., Some((Truth::False, why))) => State::Unhealthy(why),
            (_, None, _) => State::Unconfirmed,
            (.., None) => State::Applied,
            (.., Some((Truth::Unknown, what))) => State::Settling(what),
            (.., Some((Truth::True, _))) => State::Healthy,
        }
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.state(), State::Failed(_) | State::Unhealthy(_))
    }

    /// Whether everything is written and exists, ready or not.
    pub fn is_applied(&self) -> bool {
        let holds = |kind| self.current(kind).is_some_and(|condition| condition.status == Truth::True);
        self.metadata.deletion_timestamp.is_none() && holds(APPLIED) && holds(AVAILABLE)
    }

    /// A difference from the manifests that the agent does not repair, or cannot keep repaired.
    pub fn drift(&self) -> Option<Trouble> {
        let drifted = self.current(DRIFTED).filter(|drifted| drifted.status == Truth::True)?;
        let remedy = if drifted.reason == "Contested" {
            "Stop the other writer, or take the field out of the manifest and apply again."
        } else {
            "Undo the change, put it into the manifests, or apply with --drift repair."
        };
        let summary = format!("work {} has drifted. {}", self.metadata.name, drifted.message);
        Some(Trouble::new("work-drifted", summary, remedy))
    }

    /// What stands between the work and where it should be, however briefly.
    pub fn obstacle(&self) -> Option<Trouble> {
        let Head { name, namespace: cluster, finalizers, .. } = &self.metadata;
        let pending =
            |what| Trouble::new("work-pending", format!("work {name} {what}"), check_agent(cluster));
        let held = |why: &str, remedy: String| {
            Trouble::new("work-not-deleted", format!("work {name} is still being deleted. {why}"), remedy)
        };
        let release = |what| {
            format!("Get the controller behind the finalizer running, or take the finalizer off {what}.")
        };
        let look = format!("muster get work {name} --cluster {cluster}");
        Some(match self.state() {
            State::Applied | State::Healthy => return None,
            State::Waiting(what) => Trouble::new(
                "work-waiting",
                format!("work {name} is held back. {what}"),
                format!("muster get works --cluster {cluster}"),
            ),
            State::Settling(what) => {
                Trouble::new("work-not-ready", format!("work {name} is not ready. {what}"), look)
            }
            State::Unhealthy(why) => {
                Trouble::new("work-unhealthy", format!("work {name} is unhealthy. {why}"), look)
            }
            State::Unseen => pending("has not been picked up by the agent"),
            State::Unconfirmed => {
                pending("is written, but the agent has not confirmed that its objects exist")
            }
            State::Failed(why) => Trouble::new("work-failed", format!("work {name} failed. {why}"), look),
            State::Deleting(_) if !finalizers.iter().any(|f| f == muster_api::names::finalizer::WORK) => {
                held(
                    &format!("The agent is done, but the work has the finalizer {}", finalizers.join(", ")),
                    release("the work on the hub".to_owned()),
                )
            }
            State::Deleting(Some(left)) if left.contains("finalizer") => {
                held(left, release(format!("that object on {cluster}")))
            }
            State::Deleting(Some(left)) if left.contains("is forbidden") => held(
                left,
                format!(
                    "Give the agent that right on {cluster}, with a ClusterRole labelled {AGGREGATE_TO_WORK}=true."
                ),
            ),
            State::Deleting(left) => held(left.unwrap_or("The agent has not begun"), check_agent(cluster)),
        })
    }

    /// The obstacle, if it is a failure or has lasted, or else drift.
    pub fn trouble(&self, now: Timestamp) -> Option<Trouble> {
        let Head { deletion_timestamp, edited, creation_timestamp, .. } = self.metadata;
        let since = deletion_timestamp.or(edited).or(creation_timestamp);
        let (since, patience) = match self.state() {
            State::Settling(_) | State::Waiting(_) => {
                (since.max(self.current(HEALTHY).map(|health| health.last_transition_time)), READY_WITHIN)
            }
            _ => (since, PATIENCE),
        };
        let recent = since.is_some_and(|since| now.duration_since(since) < patience);
        self.obstacle().filter(|_| !recent || self.is_broken()).or_else(|| self.drift())
    }

    /// A few words for a table's last column.
    pub fn note(&self, now: Timestamp) -> String {
        match self.state() {
            State::Applied | State::Healthy => {
                self.current(DRIFTED).map_or(String::new(), |drift| drift.message.clone())
            }
            State::Unseen | State::Unconfirmed => "Waiting for the agent".into(),
            State::Failed(why) | State::Unhealthy(why) | State::Settling(why) | State::Waiting(why) => {
                why.into()
            }
            State::Deleting(left) => {
                let since = age(self.metadata.deletion_timestamp, now);
                format!("Being deleted for {since}. {}", left.unwrap_or_default())
            }
        }
    }
}

impl Detailed {
    /// Each object's outcome in the order of the manifests, once the agent has seen this generation.
    pub fn objects(&self) -> Option<Vec<Report>> {
        // Deletion starts a generation, but the last report still says what there is to remove.
        if self.current(APPLIED).is_none() && self.metadata.deletion_timestamp.is_none() {
            return None;
        }
        let mut entries: Vec<_> = self.status.resource_status.manifests.iter().collect();
        entries.sort_by_key(|entry| entry.resource_meta.ordinal);
        Some(entries.into_iter().map(report).collect())
    }
}

fn report(entry: &ManifestStatus) -> Report {
    let (outcome, why) = match (entry.conditions.get(APPLIED), entry.conditions.get(AVAILABLE)) {
        (None, _) => (Outcome::Pending, None),
        (Some(applied), _) if applied.status != Truth::True => (Outcome::Failed, Some(applied)),
        (_, Some(found)) if found.status == Truth::False => (Outcome::Missing, Some(found)),
        (_, found) => (Outcome::Applied, found.filter(|found| found.status == Truth::Unknown)),
    };
    let (health, drift) = (entry.conditions.get(HEALTHY), entry.conditions.get(DRIFTED));
    let unready = health.filter(|health| health.status != Truth::True);
    Report {
        object: (&entry.resource_meta).into(),
        outcome,
        health: health.map(|health| match health.status {
            Truth::True => Health::Ready,
            Truth::Unknown => Health::Settling,
            Truth::False => Health::Unhealthy,
        }),
        adopted: entry.conditions.is_true(ADOPTED),
        drift: drift.map(|drift| drift.reason.clone()),
        message: why.or(unready).or(drift).map(|why| why.message.clone()),
    }
}

#[cfg(test)]
mod tests {
    use muster_api::names::finalizer;
    use serde_json::json;

    use super::*;
    use crate::view::samples::{DELIVERED, at, conditions, work};

    #[test]
    fn the_state_follows_the_conditions_of_this_generation() {
        for (list, expected) in [
            (&[][..], State::Unseen),
            (&[(AVAILABLE, "False")], State::Unseen),
            (&[(APPLIED, "True")], State::Unconfirmed),
            (&DELIVERED, State::Applied),
            (&[(HEALTHY, "Unknown")], State::Waiting("Healthy is Unknown")),
            (&[DELIVERED[0], DELIVERED[1], (HEALTHY, "True")], State::Healthy),
            (&[DELIVERED[0], DELIVERED[1], (HEALTHY, "Unknown")], State::Settling("Healthy is Unknown")),
            (&[DELIVERED[0], DELIVERED[1], (HEALTHY, "False")], State::Unhealthy("Healthy is False")),
            (&[(APPLIED, "False"), (AVAILABLE, "False")], State::Failed("Applied is False")),
            (&[(APPLIED, "True"), (AVAILABLE, "False")], State::Failed("Available is False")),
        ] {
            let mut work: Detailed = work("edge", list);
            assert_eq!(work.state(), expected, "{list:?}");
            work.metadata.generation = 2;
            assert_eq!((work.state(), work.objects()), (State::Unseen, None), "{list:?}");
        }
    }

    #[test]
    fn waiting_is_trouble_only_long_after_the_last_edit() {
        let edited: Work = serde_json::from_value(json!({"metadata": {
            "creationTimestamp": at(0),
            "managedFields": [{"time": at(10)}, {"time": at(100)}, {"time": at(200), "subresource": "status"}],
        }}))
        .unwrap();
        assert_eq!(edited.trouble(at(105)), None);
        assert_eq!(edited.trouble(at(205)).unwrap().cause, "work-pending");
        assert_eq!(
            work::<Unread>("edge", &[(APPLIED, "False")]).trouble(at(0)).unwrap().cause,
            "work-failed"
        );
    }

    #[test]
    fn ill_health_and_drift_are_trouble_at_once_and_settling_after_a_while() {
        for (condition, second, cause) in [
            ((HEALTHY, "False"), 0, Some("work-unhealthy")),
            ((HEALTHY, "Unknown"), 599, None),
            ((HEALTHY, "Unknown"), 600, Some("work-not-ready")),
            ((DRIFTED, "True"), 0, Some("work-drifted")),
            ((DRIFTED, "False"), 999, None),
        ] {
            let work: Work = work("edge", &[DELIVERED[0], DELIVERED[1], condition]);
            assert_eq!(work.trouble(at(second)).map(|found| found.cause), cause, "{condition:?}");
        }
    }

    #[test]
    fn a_deletion_says_what_holds_it() {
        for (held_by, list, expected) in [
            (finalizer::WORK, &[][..], "The agent has not begun"),
            (finalizer::WORK, &[(DELETING, "True")], "Deleting is True"),
            ("example.com/keep", &[(DELETING, "True")], "the finalizer example.com/keep"),
        ] {
            let mut work: Work = work("edge", list);
            (work.metadata.deletion_timestamp, work.metadata.finalizers) =
                (Some(at(50)), vec![held_by.into()]);
            assert_eq!(work.trouble(at(51)), None);
            assert!(work.trouble(at(99)).unwrap().summary.ends_with(expected), "{expected}");
        }
    }

    #[test]
    fn objects_are_reported_in_the_order_of_the_manifests() {
        let entry = |ordinal, list: &[_]| json!({"resourceMeta": {"ordinal": ordinal}, "conditions": conditions(list)});
        let mut work: Detailed = work("edge", &[(APPLIED, "False")]);
        work.status.resource_status = serde_json::from_value(json!({"manifests": [
            entry(2, &[(APPLIED, "True"), (AVAILABLE, "False")]),
            entry(0, &DELIVERED),
            entry(1, &[(APPLIED, "False")]),
        ]}))
        .unwrap();
        let objects = work.objects().unwrap();
        assert_eq!(
            objects.iter().map(|report| (report.outcome, report.message.as_deref())).collect::<Vec<_>>(),
            [
                (Outcome::Applied, None),
                (Outcome::Failed, Some("Applied is False")),
                (Outcome::Missing, Some("Available is False"))
            ]
        );
    }
}
