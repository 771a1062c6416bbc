//! Readiness of the built-in kinds that run pods.

use serde_json::Value;

use super::{Cause, Readiness, condition, refusal, settling, text, words};

const LOOK_AT_PODS: &str = "Look at its pods' events and logs on the cluster";

/// A kind that keeps a number of pods running. It is ready when all are new and available, and no old one is left.
pub(super) fn scaled(kind: &str, spec: &Value, status: &Value) -> Readiness {
    if let Some(failure) = condition(status, "ReplicaFailure", "True") {
        return Readiness::Failed(
            refusal(words(failure)).unwrap_or(Cause::INVALID),
            format!("cannot create pods: {}", words(failure)),
        );
    }
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let (wanted, updated, available, total) = match kind {
        "DaemonSet" => {
            (count("desiredNumberScheduled"), count("updatedNumberScheduled"), count("numberAvailable"), 0)
        }
        "Deployment" => (replicas, count("updatedReplicas"), count("availableReplicas"), count("replicas")),
        "StatefulSet" => (replicas, count("updatedReplicas"), count("readyReplicas"), count("replicas")),
        _ => (replicas, replicas, count("availableReplicas"), count("replicas")),
    };
    // These strategies leave some or all of the old pods in place on purpose.
    let strategy = &spec["updateStrategy"];
    let spared = if strategy["type"] == "OnDelete" {
        wanted
    } else {
        strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0)
    };
    let progress = if available < wanted {
        format!("has {available} of {wanted} pods available")
    } else if updated < wanted.saturating_sub(spared) {
        format!("has {updated} of {wanted} pods updated")
    } else if total > wanted {
        format!("has {} old pods still to stop", total.saturating_sub(wanted))
    } else {
        return Readiness::Ready;
    };
    match condition(status, "Progressing", "False")
        .filter(|found| found["reason"] == "ProgressDeadlineExceeded")
    {
        Some(_) => Readiness::Failed(
            Cause { code: "ProgressDeadlineExceeded", remedy: LOOK_AT_PODS },
            format!("{progress}, and is past its deadline"),
        ),
        None => Readiness::Settling(progress),
    }
}

pub(super) fn job(spec: &Value, status: &Value) -> Readiness {
    match condition(status, "Failed", "True").or_else(|| condition(status, "FailureTarget", "True")) {
        Some(failure) => Readiness::Failed(
            Cause { code: "JobFailed", remedy: LOOK_AT_PODS },
            format!("has failed: {}", words(failure)),
        ),
        None if condition(status, "Complete", "True").is_some() || spec["suspend"] == true => {
            Readiness::Ready
        }
        None => settling("has not finished"),
    }
}

pub(super) fn pod(status: &Value) -> Readiness {
    const EXITS: Cause = Cause { code: "ContainerExits", remedy: "Read the container's log on the cluster" };
    if status["phase"] == "Succeeded" || condition(status, "Ready", "True").is_some() {
        return Readiness::Ready;
    }
    if status["phase"] == "Failed" {
        return Readiness::Failed(EXITS, format!("has failed. {}", words(status)));
    }
    let containers = ["initContainerStatuses", "containerStatuses"]
        .iter()
        .filter_map(|list| status[list].as_array())
        .flatten();
    for container in containers {
        let waiting = &container["state"]["waiting"];
        let cause = match text(&waiting["reason"]) {
            "CrashLoopBackOff" => EXITS,
            "ErrImagePull" | "ImagePullBackOff" => {
                Cause { code: "ImagePullFailed", remedy: "Check the image's name and the pull secret" }
            }
            "InvalidImageName" => Cause { code: "ImageNameInvalid", remedy: "Correct the image's name" },
            "CreateContainerConfigError" => {
                Cause { code: "ConfigMissing", remedy: "Deliver what it refers to" }
            }
            _ => continue,
        };
        return Readiness::Failed(
            cause,
            format!("cannot run container {}: {}", text(&container["name"]), words(waiting)),
        );
    }
    let unscheduled = condition(status, "PodScheduled", "False");
    unscheduled.map_or_else(
        || settling("is not ready"),
        |found| Readiness::Settling(format!("is not scheduled: {}", words(found))),
    )
}
