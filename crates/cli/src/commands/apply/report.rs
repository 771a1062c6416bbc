//! How a delivery turned out. These types are the JSON of `muster apply`, which programs rely on.

use std::fmt;
use std::time::Duration;

use muster_api::Key;
use serde::Serialize;
use serde_json::Value;

use super::Goal;
use crate::delivery::manifest::text;
use crate::delivery::refusal;
use crate::delivery::wait::{End, overdue};
use crate::view::Trouble;
use crate::view::object::{self, Identity, Outcome, Report};
use crate::view::work::{Detailed, State};

#[derive(Serialize)]
pub struct Deliveries {
    /// By cluster, then by work.
    pub deliveries: Vec<Delivery>,
}

#[derive(Debug, Serialize)]
pub struct Delivery {
    cluster: String,
    work: String,
    /// `None` if the hub refused the write.
    change: Option<Change>,
    result: Verdict,
    problem: Option<Trouble>,
    /// In the order of the manifests.
    objects: Vec<Report>,
    /// What the work held before, and no longer does.
    dropped: Vec<Report>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Created,
    Updated,
    Unchanged,
    /// A part that is no longer needed.
    Removed,
}

impl Change {
    pub fn between(before: Option<&Value>, after: &Value) -> Self {
        match before.map(|before| text(before, "/metadata/resourceVersion")) {
            None => Self::Created,
            Some(version) if version == text(after, "/metadata/resourceVersion") => Self::Unchanged,
            Some(_) => Self::Updated,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Healthy,
    /// Everything is written, and is not known to be ready.
    Applied,
    /// Everything is written, and something is broken.
    Unhealthy,
    /// The hub has the work, and nothing more is known.
    Submitted,
    /// The hub has the work, and the cluster is not available.
    Queued,
    Failed,
    Timeout,
}

/// The work as the hub took it.
pub struct Written {
    pub change: Change,
    pub uid: String,
    pub generation: i64,
    pub dropped: Vec<Report>,
}

impl Written {
    pub fn new(change: Change, work: &Value, dropped: Vec<Report>) -> Self {
        let generation = work["metadata"]["generation"].as_i64().unwrap_or_default();
        Self { change, uid: text(work, "/metadata/uid").into(), generation, dropped }
    }
}

/// What the wait for one work is for.
pub struct Aim {
    pub goal: Option<Goal>,
    /// `None` if the cluster may not be read.
    pub reports_health: Option<bool>,
    pub generation: i64,
}

impl Aim {
    fn is_met(&self, work: &Detailed) -> bool {
        match (work.state(), self.goal) {
            (State::Healthy, _) | (State::Applied | State::Settling(_), Some(Goal::Applied)) => true,
            (State::Applied, None) => self.reports_health != Some(true),
            _ => false,
        }
    }

    /// Whether there is nothing more to wait for. A failure is not final at once: it may clear.
    pub fn is_final(&self, work: &Detailed) -> bool {
        work.metadata.generation != self.generation
            || self.is_met(work)
            || matches!(work.state(), State::Deleting(_))
    }
}

pub fn overtaken(work: &str, how: &str) -> Trouble {
    let summary = format!("work {work} was {how} by someone else before the agent was done");
    Trouble::new("work-overtaken", summary, "Find out who else writes this work, then apply again.")
}

impl Delivery {
    pub fn refused(key: &Key, trouble: Trouble) -> Self {
        let Key { namespace: cluster, name: work } = key.clone();
        let (objects, dropped) = Default::default();
        Self {
            cluster,
            work,
            change: None,
            result: Verdict::Failed,
            problem: Some(trouble),
            objects,
            dropped,
        }
    }

    pub fn submitted(key: &Key, objects: &[Identity], written: &Written) -> Self {
        Self {
            cluster: key.namespace.clone(),
            work: key.name.clone(),
            change: Some(written.change),
            result: Verdict::Submitted,
            problem: None,
            objects: objects.iter().map(|object| Report::new(object.clone(), Outcome::Pending)).collect(),
            dropped: written.dropped.clone(),
        }
    }

    pub fn queued(self, away: &Trouble) -> Self {
        let remedy =
            format!("{} The work stays queued, and is applied when the cluster is back.", away.remedy);
        Self { result: Verdict::Queued, problem: Some(Trouble { remedy, ..away.clone() }), ..self }
    }

    pub fn line(&self) -> String {
        let result = match self.result {
            Verdict::Timeout => "timed out".into(),
            other => format!("{other:?}").to_lowercase(),
        };
        format!("work {} {result}", self.work)
    }

    /// The deletion of a part, given how the wait for it ended.
    pub fn removed(self, end: End, limit: Duration) -> Self {
        let (result, problem) = match end {
            End::Settled(None) => (Verdict::Applied, None),
            End::Settled(Some(held)) | End::TimedOut(held) => (Verdict::Timeout, overdue(&held, limit)),
            End::Blind(error) => (Verdict::Submitted, Some(refusal("follow", &self.work, &error))),
        };
        Self { result, problem, ..self }
    }

    /// The delivery, given how the wait for it ended.
    pub fn ended(mut self, end: End, aim: &Aim, limit: Duration) -> Self {
        let overtaken = |how| Some(overtaken(&self.work, how));
        let work = match end {
            End::Blind(error) => {
                return Self { problem: Some(refusal("follow", &self.work, &error)), ..self };
            }
            End::Settled(work) => work.filter(|work| work.metadata.deletion_timestamp.is_none()),
            End::TimedOut(work) => Some(work),
        };
        (self.result, self.problem) = match &work {
            None => (Verdict::Failed, overtaken("deleted")),
            Some(work) if work.metadata.generation != aim.generation => {
                (Verdict::Failed, overtaken("changed"))
            }
            Some(work) => {
                self.objects = work.objects().unwrap_or(self.objects);
                match work.state() {
                    State::Healthy => (Verdict::Healthy, None),
                    _ if aim.is_met(work) => (Verdict::Applied, None),
                    state @ (State::Failed(_) | State::Unhealthy(_)) => {
                        let remedy = "Remove the cause and apply again. Until then the work stays, and the agent \
                                      keeps trying; `muster delete` withdraws it.";
                        let verdict = if matches!(state, State::Failed(_)) {
                            Verdict::Failed
                        } else {
                            Verdict::Unhealthy
                        };
                        (verdict, work.obstacle().map(|found| Trouble { remedy: remedy.into(), ..found }))
                    }
                    State::Applied | State::Settling(_) => {
                        let silent = || {
                            let summary = format!(
                                "work {} is applied, but its agent has not said that it is healthy",
                                self.work
                            );
                            Trouble::new("work-not-ready", summary, "")
                        };
                        let remedy =
                            "Allow more time with --timeout, or use --wait applied where no pod can run."
                                .into();
                        (
                            Verdict::Timeout,
                            Some(Trouble { remedy, ..overdue(work, limit).unwrap_or_else(silent) }),
                        )
                    }
                    _ => (Verdict::Timeout, overdue(work, limit)),
                }
            }
        };
        self
    }
}

impl Deliveries {
    pub fn troubles(&self) -> impl Iterator<Item = (&str, &Trouble)> {
        self.deliveries
            .iter()
            .filter_map(|delivery| Some((delivery.cluster.as_str(), delivery.problem.as_ref()?)))
    }

    pub fn table(&self) -> String {
        let mut rows = Vec::new();
        for Delivery { cluster, work, objects, dropped, .. } in &self.deliveries {
            rows.extend(
                objects.iter().chain(dropped).map(|report| (vec![cluster.clone(), work.clone()], report)),
            );
        }
        if rows.is_empty() { String::new() } else { object::table(&["CLUSTER", "WORK"], rows) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use muster_runtime::Error;
    use serde_json::json;

    use super::*;
    use crate::view::samples::{DELIVERED, work};

    fn submitted() -> Delivery {
        let pod = |name: &str| Identity {
            group: String::new(),
            kind: "Pod".into(),
            namespace: "n".into(),
            name: name.into(),
        };
        let dropped = vec![Report::new(pod("old"), Outcome::Pruned)];
        let written = Written { change: Change::Updated, uid: "u".into(), generation: 1, dropped };
        Delivery::submitted(&Key::new("edge", "shop"), &[pod("new")], &written)
    }

    #[test]
    fn the_json_and_the_table_keep_their_shape() {
        let result = Deliveries {
            deliveries: vec![submitted().queued(&Trouble::new("cluster-silent", "silent", "Look."))],
        };
        let pod = |name, outcome| {
            json!({"group": "", "kind": "Pod", "namespace": "n", "name": name, "outcome": outcome,
                   "health": null, "adopted": false, "drift": null, "message": null})
        };
        assert_eq!(
            json!(result),
            json!({"deliveries": [{
                "cluster": "edge", "work": "shop", "change": "updated", "result": "queued",
                "problem": {"cause": "cluster-silent", "summary": "silent",
                            "remedy": "Look. The work stays queued, and is applied when the cluster is back."},
                "objects": [pod("new", "pending")],
                "dropped": [pod("old", "pruned")],
            }]})
        );
        assert_eq!(
            result.table(),
            "CLUSTER   WORK   OBJECT      OUTCOME\nedge      shop   Pod n/new   pending\nedge      shop   Pod n/old   pruned\n"
        );
    }

    #[test]
    fn only_the_generation_that_was_written_can_succeed() {
        let seen = |conditions: &[_]| Arc::new(work("edge", conditions));
        let failing = [("Applied", "False")];
        for (end, generation, verdict, cause) in [
            (End::Settled(Some(seen(&DELIVERED))), 1, Verdict::Applied, None),
            (End::Settled(Some(seen(&DELIVERED))), 0, Verdict::Failed, Some("work-overtaken")),
            (End::Settled(None), 1, Verdict::Failed, Some("work-overtaken")),
            (End::Settled(Some(seen(&failing))), 1, Verdict::Failed, Some("work-failed")),
            (End::TimedOut(seen(&failing)), 1, Verdict::Failed, Some("work-failed")),
            (End::TimedOut(seen(&[])), 1, Verdict::Timeout, Some("work-pending")),
            (End::Blind(Error::Fenced), 1, Verdict::Submitted, Some("hub-error")),
        ] {
            let delivery = submitted().ended(
                end,
                &Aim { goal: None, reports_health: Some(false), generation },
                Duration::from_secs(1),
            );
            assert_eq!((delivery.result, delivery.problem.map(|problem| problem.cause)), (verdict, cause));
        }
    }

    #[test]
    fn nothing_broken_succeeds_and_only_wait_applied_settles_for_less_than_healthy() {
        for (health, goal, reports_health, verdict) in [
            (Some("True"), None, Some(true), Verdict::Healthy),
            (Some("False"), None, Some(true), Verdict::Unhealthy),
            (Some("False"), Some(Goal::Applied), Some(true), Verdict::Unhealthy),
            (Some("Unknown"), None, Some(true), Verdict::Timeout),
            (Some("Unknown"), None, None, Verdict::Timeout),
            (Some("Unknown"), Some(Goal::Applied), Some(true), Verdict::Applied),
            (None, None, Some(true), Verdict::Timeout),
            (None, None, None, Verdict::Applied),
            (None, Some(Goal::Healthy), None, Verdict::Timeout),
        ] {
            let conditions: Vec<_> =
                DELIVERED.into_iter().chain(health.map(|status| ("Healthy", status))).collect();
            let (aim, seen) =
                (Aim { goal, reports_health, generation: 1 }, Arc::new(work("edge", &conditions)));
            let is_final = aim.is_final(&seen);
            let delivery = submitted().ended(End::TimedOut(seen), &aim, Duration::from_secs(1));
            assert_eq!(
                (delivery.result, delivery.problem.is_none()),
                (verdict, is_final),
                "{health:?} {goal:?}"
            );
        }
    }
}
