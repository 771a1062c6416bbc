//! Whether a pod is unwell, and which of its containers.

use serde_json::Value;

use super::Symptom;
use crate::cause::Stage;
use crate::graph::Graph;
use crate::snapshot::{Event, Fields, Object};
use crate::text::around;

/// The life of a pod that has only just been made is full of waits.
const STARTING: i64 = 120;

pub fn symptom(graph: &Graph, pod: &Object) -> Option<Symptom> {
    let phase = pod.text("status.phase");
    if phase == "Succeeded" || phase == "Failed" && is_replaced(graph, pod) {
        return None;
    }
    if let Some(status) = pod.container_statuses().find(|status| is_failing(graph, status)) {
        let reasons = ["state.waiting.reason", "state.terminated.reason"].map(|path| status.text(path));
        let state = reasons.into_iter().find(|reason| !reason.is_empty()).unwrap_or("a cycle of restarts");
        return Some(Symptom::firm(format!("has {} in {state}", named(status))));
    }
    let what = match (phase, pod.holds("Ready")) {
        ("Failed" | "Unknown", _) => {
            return Some(Symptom::firm(format!(
                "is in phase {phase}{}",
                around(" (", pod.text("status.reason"), ")")
            )));
        }
        (_, Some(true)) => {
            return keeps_restarting(graph, pod).then(|| Symptom::firm("keeps being restarted".into()));
        }
        // The pod of a Job is not meant to serve, and its sidecars keep it unready.
        ("Running", _) if pod.owner().is_some_and(|(kind, _)| kind == "Job") => return None,
        ("Running", None) if pod.container_statuses().all(|status| status["ready"] != false) => return None,
        ("Running", _) => "is running but not ready",
        ("Pending", _) if stage(pod) == Stage::Schedule => "is not scheduled",
        ("Pending", _) => "has not started",
        _ if pod
            .container_statuses()
            .any(|status| status.has("state.waiting") || status["ready"] == false) =>
        {
            "is not ready"
        }
        _ if pod.container_statuses().any(|status| status["ready"] == true) => return None,
        _ => return super::by_reports(graph, pod),
    };
    let since = pod.condition("Ready").and_then(|ready| ready.time("lastTransitionTime"));
    Some(Symptom {
        what: what.into(),
        settling: graph.is_recent(since.or(pod.time("metadata.creationTimestamp")), STARTING),
    })
}

/// A paste does not say how long a container has been up, but its events say whether it lasts.
fn keeps_restarting(graph: &Graph, pod: &Object) -> bool {
    let restarted =
        pod.partial && pod.container_statuses().any(|status| status.number("restartCount") >= Some(3));
    let lately = |event: &&Event| {
        event.last > -600
            && (event.message.contains("restarting failed")
                || event.message.to_lowercase().contains("liveness probe"))
    };
    restarted && graph.held_events(pod).iter().any(lately)
}

/// `container api`, or `a container`.
pub fn named(status: &Value) -> String {
    match status.text("name") {
        "" => "a container".into(),
        name => format!("container {name}"),
    }
}

/// Failed pods linger after their owner has made good ones.
fn is_replaced(graph: &Graph, pod: &Object) -> bool {
    match graph
        .owner_of(pod)
        .filter(|owner| crate::kinds::WORKLOADS.contains(&owner.id.kind.as_str()) && !owner.partial)
    {
        Some(owner) => super::symptom(graph, owner).is_none(),
        None => graph.held("Pod", &pod.id.namespace).any(|other| {
            let worked = other.text("status.phase") == "Succeeded" || other.holds("Ready") == Some(true);
            worked
                && other.id.name.as_bytes().first() == pod.id.name.as_bytes().first()
                && other.family() == pod.family()
        }),
    }
}

pub fn is_failing(graph: &Graph, status: &Value) -> bool {
    let waiting = status.text("state.waiting.reason");
    !matches!(waiting, "" | "ContainerCreating" | "PodInitializing") || last_exit(graph, status).is_some()
}

/// How the container last ended, if it keeps ending.
pub fn last_exit<'v>(graph: &Graph, status: &'v Value) -> Option<&'v Value> {
    let (now, before) = (status.at("state.terminated"), status.at("lastState.terminated"));
    if !now.is_null() {
        let failed =
            now.number("exitCode") != Some(0) && now["reason"] != "Completed" || now["reason"] == "OOMKilled";
        // An init container that has succeeded in the end counts as ready.
        return (failed
            || status.number("restartCount") > Some(1) && status["ready"] == false && !before.is_null())
        .then_some(now);
    }
    if matches!(status.text("state.waiting.reason"), "CrashLoopBackOff" | "RunContainerError") {
        return Some(before);
    }
    let lone = !status.has("state") && status["ready"] != true && !before.is_null();
    (lone || status.has("state.running") && !before.is_null() && is_between_restarts(graph, status))
        .then_some(before)
}

/// A container that dies after a while looks well for that while. It has recovered once it has outlived
/// its last run.
fn is_between_restarts(graph: &Graph, status: &Value) -> bool {
    let before = status.at("lastState.terminated");
    let (restarts, uptime) =
        (status.number("restartCount").unwrap_or(0), graph.age(status.time("state.running.startedAt")));
    match (lifetime(before), uptime) {
        _ if status["ready"] != true => {
            restarts >= 1 && uptime.is_none_or(|up| up <= lifetime(before).unwrap_or(0) + 30)
        }
        (Some(ran), Some(up)) if before["reason"] == "OOMKilled" => {
            restarts >= 2 && ran <= 3600 && up <= ran + 5
        }
        (Some(ran), Some(up)) => restarts >= 3 && (2..=600).contains(&ran) && up <= ran + 5,
        _ => restarts >= 3 && before["reason"] == "OOMKilled",
    }
}

/// In seconds.
pub fn lifetime(exit: &Value) -> Option<i64> {
    Some(exit.time("finishedAt")?.as_second() - exit.time("startedAt")?.as_second())
}

/// The statuses of the containers at fault, the worst first.
pub fn ailing<'p>(graph: &Graph, pod: &'p Object) -> Vec<&'p Value> {
    let mut found: Vec<_> = pod.container_statuses().filter(|status| is_failing(graph, status)).collect();
    let unready = |status: &&Value| status.has("state.running") && status["ready"] != true;
    found.extend(pod.container_statuses().filter(unready).filter(|status| !is_failing(graph, status)));
    found
}

/// How far the pod has come. `Other` if the input does not say.
pub fn stage(pod: &Object) -> Stage {
    let waits = |test: fn(&str) -> bool| {
        pod.container_statuses().any(|status| test(status.text("state.waiting.reason")))
    };
    let ran = |status: &Value| {
        status.has("state.running")
            || status.has("state.terminated")
            || status.text("state.waiting.reason") == "CrashLoopBackOff"
    };
    if waits(|reason| reason.contains("Image") || reason == "RegistryUnavailable") {
        Stage::Pull
    } else if waits(|reason| matches!(reason, "ContainerCreating" | "CreateContainerConfigError")) {
        Stage::Start
    } else if pod.container_statuses().any(ran) || waits(|reason| reason.ends_with("ContainerError")) {
        Stage::Run
    } else if waits(|reason| reason == "PodInitializing") {
        Stage::Start
    } else {
        match (
            pod.text("status.phase"),
            pod.text("spec.nodeName").is_empty() && pod.holds("PodScheduled") != Some(true),
        ) {
            ("Pending", true) => Stage::Schedule,
            ("Pending", false) => Stage::Start,
            ("Running" | "Failed", _) => Stage::Run,
            _ => Stage::Other,
        }
    }
}
