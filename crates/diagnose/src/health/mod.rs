//! Whether one object is doing its job, judged from that object alone, and why a server refused one.

mod refusal;
mod workloads;

use muster_api::json::text;
use serde_json::Value;

pub use self::refusal::{Cause, refusal};

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    /// On its way, with nothing known to block it. The text follows the object's name.
    Settling(String),
    Failed(Cause, String),
}

const UNREADY: Cause = Cause { code: "NotReady", remedy: "Read the log of the controller that manages it" };

/// Kinds that are not built in are judged by the usual conditions. One that has none is ready.
pub fn readiness(group: &str, kind: &str, object: &Value) -> Readiness {
    let (spec, status) = (&object["spec"], &object["status"]);
    if object["metadata"]["deletionTimestamp"].is_string() {
        return settling("is being deleted, and is made anew once it is gone");
    }
    let scaled = matches!(
        (group, kind),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") | ("", "ReplicationController")
    );
    let observed = status["observedGeneration"].as_i64().or(scaled.then_some(0));
    if observed.is_some_and(|observed| Some(observed) < object["metadata"]["generation"].as_i64()) {
        return settling("has not been seen by its controller since it changed");
    }
    match (group, kind) {
        _ if scaled => workloads::scaled(kind, spec, status),
        ("batch", "Job") => workloads::job(spec, status),
        ("", "Pod") => workloads::pod(status),
        ("", "PersistentVolumeClaim") => match status["phase"].as_str() {
            Some("Bound") => Readiness::Ready,
            Some("Lost") => Readiness::Failed(
                Cause { code: "PvcUnbound", remedy: "Restore the volume, or replace the claim" },
                "has lost its volume".into(),
            ),
            _ => settling("is not bound to a volume"),
        },
        ("", "Service")
            if spec["type"] == "LoadBalancer" && status["loadBalancer"]["ingress"].get(0).is_none() =>
        {
            settling("has no load balancer address")
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            match condition(status, "NamesAccepted", "False") {
                Some(clash) => {
                    Readiness::Failed(Cause::INVALID, format!("cannot be served: {}", words(clash)))
                }
                None => condition(status, "Established", "True")
                    .map_or_else(|| settling("is not served yet"), |_| Readiness::Ready),
            }
        }
        _ => conventional(object),
    }
}

fn conventional(object: &Value) -> Readiness {
    let find =
        |kinds: &[&str], wanted| kinds.iter().find_map(|kind| condition(&object["status"], kind, wanted));
    let describe = |found: &Value| {
        format!("reports {}={}: {}", text(&found["type"]), text(&found["status"]), words(found))
    };
    let summaries = ["Ready", "Available"];
    let stale = |found: &&Value| {
        found["observedGeneration"]
            .as_i64()
            .is_some_and(|seen| Some(seen) < object["metadata"]["generation"].as_i64())
    };
    if ["True", "False"].iter().filter_map(|wanted| find(&summaries, wanted)).any(|found| stale(&found)) {
        return settling("has not been judged by its controller since it changed");
    }
    let unready = find(&summaries, "False");
    let says_failed = |found: &&Value| {
        ["fail", "error", "invalid"].iter().any(|word| text(&found["reason"]).to_lowercase().contains(word))
    };
    if let Some(found) = find(&["Stalled", "Degraded", "Failed"], "True")
        .filter(|found| !stale(found))
        .or(unready.filter(says_failed))
    {
        return Readiness::Failed(UNREADY, describe(found));
    }
    let busy = unready.or_else(|| find(&summaries, "Unknown")).or_else(|| find(&["Reconciling"], "True"));
    busy.map_or(Readiness::Ready, |found| Readiness::Settling(describe(found)))
}

fn settling(text: &str) -> Readiness {
    Readiness::Settling(text.into())
}

fn condition<'a>(status: &'a Value, kind: &str, wanted: &str) -> Option<&'a Value> {
    status["conditions"]
        .as_array()?
        .iter()
        .find(|condition| condition["type"] == kind && condition["status"] == wanted)
}

/// The message, or failing that the reason.
fn words(found: &Value) -> &str {
    Some(text(&found["message"])).filter(|message| !message.is_empty()).unwrap_or(text(&found["reason"]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with(conditions: &[(&str, &str, &str)]) -> Value {
        let entry = |(kind, status, reason): &(&str, &str, &str)| json!({"type": kind, "status": status, "reason": reason, "message": reason});
        json!({"observedGeneration": 2, "conditions": conditions.iter().map(entry).collect::<Vec<_>>()})
    }

    #[test]
    fn verdicts() {
        let counts = |replicas, updated, ready| json!({"observedGeneration": 2, "replicas": replicas, "updatedReplicas": updated, "readyReplicas": ready, "availableReplicas": ready});
        let waiting = |reason| json!({"phase": "Pending", "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": reason}}}]});
        let (three, none) = (json!({"replicas": 3}), json!({}));
        let staged = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
        let cases = [
            ("apps/Deployment", &three, counts(3, 3, 3), "ready"),
            ("apps/Deployment", &three, counts(3, 3, 2), "settling"),
            ("apps/Deployment", &three, counts(3, 1, 3), "settling"),
            ("apps/Deployment", &three, counts(4, 3, 3), "settling"),
            ("apps/Deployment", &json!({"replicas": 0}), json!({"observedGeneration": 2}), "ready"),
            ("apps/Deployment", &json!({"replicas": 0}), json!({}), "settling"),
            (
                "apps/Deployment",
                &three,
                json!({"observedGeneration": 1, "replicas": 3, "updatedReplicas": 3, "availableReplicas": 3}),
                "settling",
            ),
            (
                "apps/Deployment",
                &three,
                with(&[("Progressing", "False", "ProgressDeadlineExceeded")]),
                "ProgressDeadlineExceeded",
            ),
            (
                "apps/Deployment",
                &three,
                with(&[("ReplicaFailure", "True", "forbidden: exceeded quota: q")]),
                "QuotaExceeded",
            ),
            ("apps/StatefulSet", &three, counts(3, 1, 3), "settling"),
            ("apps/StatefulSet", &staged, counts(3, 1, 3), "ready"),
            (
                "apps/DaemonSet",
                &none,
                json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 1}),
                "settling",
            ),
            (
                "apps/DaemonSet",
                &none,
                json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 2}),
                "ready",
            ),
            ("batch/Job", &none, json!({"active": 1}), "settling"),
            ("batch/Job", &none, with(&[("Complete", "True", "")]), "ready"),
            ("batch/Job", &none, with(&[("Failed", "True", "BackoffLimitExceeded")]), "JobFailed"),
            ("/Pod", &none, json!({"phase": "Succeeded"}), "ready"),
            ("/Pod", &none, waiting("ContainerCreating"), "settling"),
            ("/Pod", &none, waiting("CrashLoopBackOff"), "ContainerExits"),
            ("/PersistentVolumeClaim", &none, json!({"phase": "Pending"}), "settling"),
            ("/Service", &json!({"type": "LoadBalancer"}), json!({}), "settling"),
            ("/ConfigMap", &none, Value::Null, "ready"),
            ("example.com/Job", &none, json!({"active": 1}), "ready"),
            ("example.com/Db", &none, with(&[("Ready", "True", "")]), "ready"),
            ("example.com/Db", &none, with(&[("Ready", "False", "Creating")]), "settling"),
            ("example.com/Db", &none, with(&[("Ready", "False", "InstallFailed")]), "NotReady"),
            (
                "example.com/Db",
                &none,
                with(&[("Available", "True", ""), ("Degraded", "True", "DiskFull")]),
                "NotReady",
            ),
            (
                "example.com/Db",
                &none,
                json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}),
                "settling",
            ),
            ("example.com/Db", &none, json!({"conditions": "nonsense"}), "ready"),
        ];
        for (kind, spec, status, expected) in cases {
            let (group, name) = kind.split_once('/').unwrap();
            let verdict = match readiness(
                group,
                name,
                &json!({"metadata": {"generation": 2}, "spec": spec, "status": status}),
            ) {
                Readiness::Ready => "ready",
                Readiness::Settling(_) => "settling",
                Readiness::Failed(cause, _) => cause.code,
            };
            assert_eq!(verdict, expected, "{kind} with {status}");
        }
    }
}
