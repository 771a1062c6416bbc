//! Whether a component's workloads are done: ready, rid of their old pods, and lasting.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::LabelSelector;
use muster_api::builtin::{NODE, POD};
use muster_catalog::release::gate::Effect;
use muster_catalog::release::plan::{Component, Mode};
use muster_catalog::{items, text};
use muster_runtime::apply::Place;
use muster_runtime::{Result, Scope};
use serde::Deserialize;
use serde_json::Value;

use super::hold::{Diagnosis, Hold};
use super::walk::Walk;
use crate::health::Health;

/// How long new pods must stay ready. One without a readiness probe is ready until it first exits.
const PROOF: Duration = Duration::from_secs(3);
/// A workload's status does not count the pods that are stopping, so nothing announces their end.
const POLL: Duration = Duration::from_millis(700);

pub struct Proof {
    generation: Value,
    ready_since: Instant,
    given: bool,
}

/// How a component's workloads are doing.
#[derive(Default)]
pub struct Standing {
    /// Each has a pod that serves.
    pub available: bool,
    /// Why it is not done.
    pub unsettled: Option<String>,
    pub cause: Option<Diagnosis>,
}

fn health(place: &Place, object: &Value) -> Health {
    if object.is_null() {
        Health::Settling(format!("{place} does not exist"))
    } else {
        Health::of(place, object)
    }
}

fn serves(workload: &Value) -> bool {
    let count = |field| workload["status"][field].as_i64();
    let wanted = count("desiredNumberScheduled").or(workload["spec"]["replicas"].as_i64());
    wanted == Some(0) || count("availableReplicas").or(count("numberAvailable")) > Some(0)
}

impl Walk<'_> {
    /// For a component that no ClusterOperator speaks for. Where there are no nodes, being applied is enough.
    pub async fn await_workloads(&self, component: &Component<'_>) -> Result<Vec<Hold>> {
        let Some(&(index, first)) = component.steps.iter().find(|(_, it)| it.is_workload()) else {
            return Ok(Vec::new());
        };
        let steady = self.mode == Mode::Steady;
        let Standing { unsettled, cause, .. } = self.standing(component, !steady).await?;
        if (unsettled.is_none() && cause.is_none()) || !self.all.client.any(&Scope::all(NODE)).await? {
            return Ok(Vec::new());
        }
        let (subject, effect) = (
            format!("Component {}", first.position().1),
            if steady { Effect::Reported } else { Effect::Waits },
        );
        let what = format!("is not ready{}", unsettled.map(|why| format!(": {why}")).unwrap_or_default());
        Ok(vec![
            self.timed(index, Hold { cause, ..Hold::new(subject, what, "WorkloadNotAvailable", effect) }),
        ])
    }

    /// With `strictly`, being ready is not enough: no old pod may remain, and the new ones must have lasted.
    pub async fn standing(&self, component: &Component<'_>, strictly: bool) -> Result<Standing> {
        let mut standing = Standing { available: true, ..Standing::default() };
        for (index, place, object) in self.workloads(component).await? {
            let health = health(place, &object);
            let cause = if object.is_null() { None } else { self.diagnose(place, &object, &health) };
            if health != Health::Ready {
                self.traces.proofs.borrow_mut().remove(&index);
            }
            let unsettled = match health {
                Health::Ready if strictly => self.unproven(index, place, &object).await?,
                Health::Ready => None,
                Health::Settling(why) | Health::Failed(_, why) => Some(why),
            };
            standing = Standing {
                available: standing.available && serves(&object),
                unsettled: standing.unsettled.or(unsettled),
                cause: standing.cause.or(cause),
            };
        }
        Ok(standing)
    }

    async fn unproven(&self, index: usize, place: &Place, workload: &Value) -> Result<Option<String>> {
        let generation = &workload["metadata"]["generation"];
        let earlier =
            self.traces.proofs.borrow_mut().remove(&index).filter(|it| it.generation == *generation);
        let mut proof = earlier.unwrap_or_else(|| Proof {
            generation: generation.clone(),
            ready_since: Instant::now(),
            given: false,
        });
        let mut why = None;
        if !proof.given {
            let selector = LabelSelector::deserialize(&workload["spec"]["selector"]).unwrap_or_default();
            let labels: Vec<_> =
                selector.match_labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let scope = Scope::all(POD).within(&place.key.namespace).labelled(labels.join(","));
            let mut pods: Vec<Value> = self.all.client.list(&scope).await?;
            pods.retain(|pod| {
                let labels = Deserialize::deserialize(&pod["metadata"]["labels"]).unwrap_or_default();
                selector.matches(&labels).unwrap_or(true)
            });
            let needed = PROOF.min(self.all.options.upgrade_grace);
            why = lingering(workload, &pods, needed, proof.ready_since.elapsed(), Timestamp::now());
            proof.given = why.is_none();
            why.iter().for_each(|_| self.wake_in(POLL.max(proof.ready_since.elapsed() / 20)));
        }
        self.traces.proofs.borrow_mut().insert(index, proof);
        Ok(why.map(|why| format!("{place} {why}")))
    }
}

/// Why a workload that is ready is not done. The pods' own times count too, so a restart loses no waiting.
fn lingering(
    workload: &Value,
    pods: &[Value],
    needed: Duration,
    watched: Duration,
    now: Timestamp,
) -> Option<&'static str> {
    let count = |field| workload["status"][field].as_i64().unwrap_or(0);
    let running =
        || pods.iter().filter(|pod| !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed"));
    let has_lasted = |pod: &Value| {
        let mut ready = items(&pod["status"]["conditions"])
            .iter()
            .filter(|it| it["type"] == "Ready" && it["status"] == "True");
        let since = ready.next().and_then(|it| text(&it["lastTransitionTime"]).parse::<Timestamp>().ok());
        // That time is rounded down to a second.
        since.is_some_and(|since| since + needed + Duration::from_secs(1) <= now)
    };
    if count("updatedReplicas") < count("replicas")
        || count("updatedNumberScheduled") < count("desiredNumberScheduled")
    {
        Some("has old pods that its update strategy does not replace")
    } else if running().any(|pod| pod["metadata"]["deletionTimestamp"].is_string()) {
        Some("has an old pod that is still stopping")
    } else {
        (watched < needed && !running().all(has_lasted)).then_some("has only just become ready")
    }
}

#[test]
fn a_workload_is_done_when_no_old_pod_remains_and_the_new_have_lasted() {
    use serde_json::json;
    let (seconds, at) = (Duration::from_secs, |second| Timestamp::from_second(second).unwrap());
    let ready = |since| json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": at(since)}]}});
    let stopping = |phase| json!({"metadata": {"deletionTimestamp": "soon"}, "status": {"phase": phase}});
    for (updated, pods, watched, expected) in [
        (1, vec![ready(90)], 0, None),
        (1, vec![ready(98)], 0, Some("has only just become ready")),
        (1, vec![ready(500)], 3, None),
        (1, vec![ready(90), stopping("Running")], 9, Some("has an old pod that is still stopping")),
        (1, vec![ready(90), stopping("Failed")], 0, None),
        (0, vec![ready(90)], 9, Some("has old pods that its update strategy does not replace")),
    ] {
        let workload = json!({"status": {"replicas": 1, "updatedReplicas": updated}});
        assert_eq!(lingering(&workload, &pods, seconds(3), seconds(watched), at(100)), expected);
    }
}
