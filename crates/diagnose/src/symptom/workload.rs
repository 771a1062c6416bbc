//! Whether something that makes pods is unwell.

use super::Symptom;
use crate::graph::Graph;
use crate::health::{Readiness, readiness};
use crate::snapshot::{Fields, Object};

/// A rollout may take this long before its slowness alone is worth a finding.
const ROLLING: i64 = 600;

pub fn symptom(graph: &Graph, object: &Object) -> Option<Symptom> {
    let kind = object.id.kind.as_str();
    if object.partial
        && !object.has("status.replicas")
        && !object.has("status.desiredNumberScheduled")
        && object.holds("Complete") != Some(true)
    {
        return super::by_reports(graph, object);
    }
    if !object.has("status") {
        return None;
    }
    let what = match kind {
        "CronJob" => {
            let last =
                graph.links(object).into_iter().filter(|job| job.is("Job") && job.has("status.conditions"));
            let last = last.max_by_key(|job| (job.time("metadata.creationTimestamp"), &job.id.name));
            return last
                .filter(|job| job.holds("Failed") == Some(true))
                .map(|_| Symptom::firm("failed on its last run".into()));
        }
        "Job" if is_outdone(graph, object) => return None,
        "Job" if object.holds("Failed") != Some(true) && object.holds("FailureTarget") != Some(true) => {
            // Running for long is what Jobs do.
            let busy = object.number("status.ready") > Some(0) && object.number("status.failed") <= Some(0);
            if object.holds("Complete") == Some(true) || *object.at("spec.suspend") == true || busy {
                return None;
            }
            return Some(Symptom {
                what: "has not finished".into(),
                settling: lacks_pods(object) != Some(true) || is_young(graph, object),
            });
        }
        _ if *object.at("spec.paused") == true && object.holds("Available") == Some(true) => return None,
        _ => {
            let group = crate::kinds::named(kind).map_or("", |kind| kind.group);
            match readiness(group, kind, &object.body) {
                Readiness::Ready => return None,
                Readiness::Failed(_, what) => return Some(Symptom::firm(what)),
                Readiness::Settling(what) => what,
            }
        }
    };
    Some(Symptom { what, settling: is_young(graph, object) })
}

fn is_young(graph: &Graph, object: &Object) -> bool {
    let changes = object
        .items("status.conditions")
        .iter()
        .flat_map(|it| [it.time("lastUpdateTime"), it.time("lastTransitionTime")]);
    graph.is_recent(changes.chain([object.time("metadata.creationTimestamp")]).max().flatten(), ROLLING)
}

/// A CronJob keeps its failed runs, long after later ones have succeeded.
fn is_outdone(graph: &Graph, job: &Object) -> bool {
    let later =
        |other: &Object| other.time("metadata.creationTimestamp") > job.time("metadata.creationTimestamp");
    graph.owner_of(job).filter(|owner| owner.is("CronJob")).is_some_and(|owner| {
        owner.time("status.lastSuccessfulTime") > job.time("metadata.creationTimestamp")
            || graph.owned_by(owner).any(|other| later(other) && other.holds("Complete") == Some(true))
    })
}

/// Whether it has made fewer pods than it should have. `None` if the input does not say.
pub fn lacks_pods(object: &Object) -> Option<bool> {
    let count = |field: &str| object.at("status").number(field).unwrap_or(0);
    if object.holds("ReplicaFailure") == Some(true) {
        return Some(true);
    }
    match object.id.kind.as_str() {
        _ if object.partial || !object.has("status") => None,
        "DaemonSet" if count("observedGeneration") == 0 => Some(true),
        "DaemonSet" => Some(count("currentNumberScheduled") < count("desiredNumberScheduled")),
        "Job" => Some(count("active") + count("succeeded") + count("failed") + count("terminating") == 0),
        "Deployment" | "ReplicaSet" | "StatefulSet" | "ReplicationController" => {
            Some(count("replicas") < object.number("spec.replicas").unwrap_or(1))
        }
        _ => None,
    }
}
