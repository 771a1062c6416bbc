//! How a delivery turned out. These types are the JSON of `muster apply`, which programs rely on.

use std::fmt;
use std::time::Duration;

use muster_api::Key;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::delivery::parcel::Parcel;
use crate::delivery::wait::{End, overdue};
use crate::delivery::{change, refusal};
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
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Applied,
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

/// Why the parcel must not be written over `existing`.
pub fn objection(parcel: &Parcel, existing: &Value) -> Option<Trouble> {
    let work = Detailed::deserialize(existing).unwrap_or_default();
    if let State::Deleting(_) = work.state() {
        let held = work.obstacle()?;
        return Some(Trouble { remedy: format!("Apply again once it is gone. {}", held.remedy), ..held });
    }
    let remedy = format!(
        "Give these objects a work of their own with --name NAME, or say --name {} to replace that work \
         and delete what only it holds.",
        parcel.name
    );
    change::stranger(parcel, existing).map(|summary| Trouble::new("work-name-taken", summary, remedy))
}

/// Whether there is nothing more to wait for. A failure is not final at once: it may clear.
pub fn is_final(work: &Detailed, generation: i64) -> bool {
    work.metadata.generation != generation || matches!(work.state(), State::Applied | State::Deleting(_))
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

    /// The delivery of `generation`, given how the wait for it ended.
    pub fn ended(mut self, end: End, generation: i64, limit: Duration) -> Self {
        let overtaken = |how| {
            let summary = format!("work {} was {how} by someone else before the agent was done", self.work);
            Some(Trouble::new(
                "work-overtaken",
                summary,
                "Find out who else writes this work, then apply again.",
            ))
        };
        let work = match end {
            End::Blind(error) => {
                return Self { problem: Some(refusal("follow", &self.work, &error)), ..self };
            }
            End::Settled(work) => work.filter(|work| work.metadata.deletion_timestamp.is_none()),
            End::TimedOut(work) => Some(work),
        };
        (self.result, self.problem) = match &work {
            None => (Verdict::Failed, overtaken("deleted")),
            Some(work) if work.metadata.generation != generation => (Verdict::Failed, overtaken("changed")),
            Some(work) => {
                self.objects = work.objects().unwrap_or(self.objects);
                match work.state() {
                    State::Applied => (Verdict::Applied, None),
                    State::Failed(_) => {
                        let remedy = "Remove the cause and apply again. Until then the work stays, and the agent \
                                      keeps trying; `muster delete` withdraws it.";
                        (
                            Verdict::Failed,
                            work.obstacle().map(|found| Trouble { remedy: remedy.into(), ..found }),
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
        let pod = |name, outcome| json!({"group": "", "kind": "Pod", "namespace": "n", "name": name, "outcome": outcome, "message": null});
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
            let delivery = submitted().ended(end, generation, Duration::from_secs(1));
            assert_eq!((delivery.result, delivery.problem.map(|problem| problem.cause)), (verdict, cause));
        }
        assert!(is_final(&seen(&DELIVERED), 1) && is_final(&seen(&[]), 0) && !is_final(&seen(&failing), 1));
    }
}
