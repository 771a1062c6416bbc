//! Whether an object is unwell. Only what is unwell is explained, so a healthy input gives no finding
//! however many old warnings it carries.

mod conditions;
pub mod events;
pub mod pod;
pub mod workload;

use muster_api::names::cluster;

pub use self::conditions::{heading, is_bad, troubles};
use crate::graph::{Backends, Graph};
use crate::snapshot::kinds::WORKLOADS;
use crate::snapshot::{Event, Fields, Object};
use crate::text::{around, has_any};

/// Deletions and requests that take less than this many seconds are simply under way.
const PROMPT: i64 = 15;
/// The same for something that is being brought up.
const PATIENT: i64 = 120;
/// Controllers back off for at most 1,000 seconds, so a failure that lasts is reported again within this.
const RETRIED_WITHIN: i64 = 1100;

pub struct Symptom {
    /// Follows the object's name.
    pub what: String,
    /// It is young enough to pass by itself, and is a finding only if a cause is found.
    pub settling: bool,
}

impl Symptom {
    fn firm(what: String) -> Self {
        Self { what, settling: false }
    }
}

pub fn symptom(graph: &Graph, object: &Object) -> Option<Symptom> {
    if object.is_deleting() {
        // A pod's deletion time lies at the end of its grace period.
        let patience = if object.is("Pod") || object.is("Namespace") { PATIENT } else { PROMPT };
        let unheld = object.is("Pod") && object.items("metadata.finalizers").is_empty();
        let settling = graph.is_recent(object.time("metadata.deletionTimestamp"), patience);
        return (!(settling && unheld)).then(|| Symptom { what: "is still being deleted".into(), settling });
    }
    let young = |seconds| graph.is_recent(object.time("metadata.creationTimestamp"), seconds);
    let phase = object.text("status.phase");
    match object.id.kind.as_str() {
        "Pod" => pod::symptom(graph, object),
        kind if WORKLOADS.contains(&kind) => workload::symptom(graph, object),
        "Service" => match graph.backends(object) {
            Backends::None => Some(Symptom::firm("has no endpoints".into())),
            Backends::NoneReady => Some(Symptom::firm("has no ready endpoints".into())),
            Backends::NotCollected
                if graph.pods_behind(object).iter().any(|pod| symptom(graph, pod).is_some()) =>
            {
                Some(Symptom::firm("leads to pods that are not ready".into()))
            }
            _ => None,
        },
        "PersistentVolumeClaim" => match phase {
            "Bound" => None,
            "" => by_reports(graph, object),
            _ if waits_for_consumer(graph, object) => None,
            _ => Some(Symptom { what: format!("is {phase}"), settling: young(PATIENT) }),
        },
        "CertificateSigningRequest" => is_unanswered(graph, object)
            .then(|| Symptom { what: "has not been approved".into(), settling: young(PROMPT) }),
        "PodDisruptionBudget" => {
            holds_a_drain(graph, object).then(|| Symptom::firm("allows no disruption".into()))
        }
        "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" => {
            crate::rules::dead_webhook(graph, object).map(|_| Symptom {
                what: "has a webhook that nothing serves".into(),
                settling: young(PATIENT),
            })
        }
        "ManagedCluster"
            if object.has("spec") && !object.partial && *object.at("spec.hubAcceptsClient") != true
                || *object.at("spec.hubAcceptsClient") == false =>
        {
            Some(Symptom::firm("is not accepted by the hub".into()))
        }
        "ManagedCluster"
            if object.has("spec.hubAcceptsClient")
                && object.condition(cluster::JOINED).is_none()
                && object.holds(cluster::AVAILABLE) != Some(true) =>
        {
            Some(Symptom { what: "has not joined".into(), settling: young(PROMPT) })
        }
        "ManifestWork" if !object.partial && object.has("metadata.uid") && is_unseen(object) => {
            Some(Symptom {
                what: "has not been picked up by its cluster's agent".into(),
                settling: young(PATIENT),
            })
        }
        "ManifestWorkReplicaSet" if object.has("metadata.uid") => {
            let rolling = Symptom { what: "is rolling out".into(), settling: true };
            let stopped = object.condition("Progressing").is_some_and(is_bad)
                || object.holds("PlacementVerified") == Some(false);
            let unwell = || graph.links(object).iter().any(|link| symptom(graph, link).is_some());
            if stopped { by_reports(graph, object) } else { unwell().then_some(rolling) }
        }
        "ClusterServiceVersion" if !phase.is_empty() => {
            let settled = matches!(phase, "Succeeded" | "Replacing" | "Deleting")
                || object.text("status.reason") == "Copied";
            let settling =
                phase != "Failed" && graph.is_recent(object.time("status.lastTransitionTime"), PATIENT);
            (!settled).then(|| Symptom {
                what: format!("is in phase {phase}{}", around(" (", object.text("status.reason"), ")")),
                settling,
            })
        }
        // These repeat the conditions of a ManagedCluster.
        "ClusterProfile" | "ManagedClusterInfo" => None,
        "InstallPlan" if phase == "Complete" => None,
        "InstallPlan" if phase == "RequiresApproval" => {
            Some(Symptom { what: "waits for approval".into(), settling: true })
        }
        "Subscription" => by_reports(graph, object).or_else(|| {
            let unwell = |link: &&Object| !link.is("CatalogSource") && symptom(graph, link).is_some();
            let link = graph.links(object).into_iter().find(unwell)?;
            Some(Symptom { what: format!("waits for {}", link.id), settling: true })
        }),
        "CatalogSource" => match object.text("status.connectionState.lastObservedState") {
            "READY" | "IDLE" => None,
            "" => by_reports(graph, object),
            state => Some(Symptom { what: format!("is in state {state}"), settling: young(PATIENT) }),
        },
        "ClusterOperator" => by_reports(graph, object).or_else(|| {
            let versioned =
                object.items("status.versions").iter().any(|version| version["name"] == "operator");
            (!versioned && (!object.partial && object.has("status") || object.has("status.versions")))
                .then(|| Symptom { what: "reports no version".into(), settling: young(PATIENT) })
        }),
        _ => by_reports(graph, object),
    }
}

/// By what it says of itself: its conditions, its phase, or in a paste its events.
fn by_reports(graph: &Graph, object: &Object) -> Option<Symptom> {
    let found = troubles(object);
    if let Some((_, first)) = found.first() {
        let lately = |(_, condition): &(_, &serde_json::Value)| {
            graph.is_recent(condition.time("lastTransitionTime"), PATIENT)
                && !has_any(
                    &heading(condition),
                    &["Fail", "Error", "Invalid", "Degraded", "Stalled", "Healthy=False", "Halted"],
                )
        };
        let what = Some(heading(first)).filter(|heading| !heading.is_empty()).unwrap_or("trouble".into());
        return Some(Symptom { what: format!("reports {what}"), settling: found.iter().all(lately) });
    }
    let state = ["phase", "state", "status", "reason", "health.status", "operationState.phase"]
        .map(|key| object.at("status").text(key));
    if let Some(state) =
        state.iter().find(|state| re!(r"(?i)fail|error|degraded|invalid|noncompliant").is_match(state))
    {
        return Some(Symptom::firm(format!("is in state {state}")));
    }
    let judged = object.items("status.conditions").iter().any(|it| it.has("type"))
        || !object.text("status.phase").is_empty();
    if !object.partial || judged {
        return None;
    }
    let events = graph.held_events(object);
    let warning = events::standing(object, &events)
        .into_iter()
        .find(|event| event.warning || event.reason != "ExternalProvisioning")
        .filter(|event| object.has("status") || !is_outlived(graph, object, event));
    let said = warning.map(|event| format!("has the event {}", event.reason));
    said.or_else(|| object.has("status.message").then(|| "reports trouble".into())).map(Symptom::firm)
}

/// Events stay for an hour. One about an object whose state was not pasted is past if it is old, or its pod
/// was stopped, and everything whose state was pasted is well.
fn is_outlived(graph: &Graph, object: &Object, event: &Event) -> bool {
    let stopped = graph.held_events(object).iter().any(|it| it.message.starts_with("Stopping container"));
    let all_well = || {
        let mut stated = graph.snapshot.objects.values().filter(|other| other.has("status")).peekable();
        stated.peek().is_some() && stated.all(|other| other.is("Service") || symptom(graph, other).is_none())
    };
    (stopped || event.last <= -RETRIED_WITHIN) && graph.is_all_well(all_well)
}

fn is_unseen(work: &Object) -> bool {
    work.condition("Healthy").is_none() && work.condition("Applied").is_none()
}

/// Such a claim is meant to stay Pending until a pod that uses it has been given a node.
fn waits_for_consumer(graph: &Graph, claim: &Object) -> bool {
    let class = graph.get("StorageClass", "", claim.text("spec.storageClassName")).found();
    let events = graph.events(claim);
    match events.last() {
        Some(last) => matches!(last.reason.as_str(), "WaitForFirstConsumer" | "WaitForPodScheduled"),
        None => class.is_some_and(|class| class.text("volumeBindingMode") == "WaitForFirstConsumer"),
    }
}

/// Requests that an agent has given up on stay behind when a later one is approved.
pub fn is_unanswered(graph: &Graph, request: &Object) -> bool {
    let cluster = request.label(muster_api::names::label::CLUSTER_NAME);
    let outdone = |other: &Object| {
        other.holds("Approved") == Some(true)
            && other.at("metadata.labels") == request.at("metadata.labels")
            && other.time("metadata.creationTimestamp") >= request.time("metadata.creationTimestamp")
    };
    (request.has("status") || request.has("metadata.uid"))
        && request.items("status.conditions").is_empty()
        && !request.has("status.certificate")
        && (cluster.is_empty() || !graph.held("CertificateSigningRequest", "").any(outdone))
}

/// A budget that allows nothing is common, and does harm only while a node is being drained.
fn holds_a_drain(graph: &Graph, budget: &Object) -> bool {
    if budget.number("status.disruptionsAllowed") != Some(0) {
        return false;
    }
    let mut cordoned = graph.list("Node", "").filter(|node| *node.at("spec.unschedulable") == true);
    cordoned.any(|node| {
        budget.partial || graph.links(budget).iter().any(|pod| pod.text("spec.nodeName") == node.id.name)
    })
}
