//! Joining a hub, staying in touch with it, and what agents report from their clusters.

use jiff::Timestamp;
use muster_api::names::{cluster, label};
use serde_json::Value;

use super::Area;
use super::network::{UNREACHED, address, is_own_api_server};
use crate::Cause::{self, *};
use crate::Subject;
use crate::cause::Depth;
use crate::clue::{Clue, Scene};
use crate::finding::read_message;
use crate::snapshot::{Fields, Object};
use crate::symptom::{heading, is_unanswered};
use crate::text::{around, some_of, word};
use crate::verdict::{Lead, Verdict};

pub const AREA: Area = Area {
    wording: &[hub_unreached, awaits_approval, silent],
    state: &[pending_request, unjoined, unavailable],
};

fn hub_unreached(clue: &Clue) -> Option<Verdict> {
    // A name server that answers is not at fault: the cluster was given an address that it cannot use.
    let unnamed = clue.any(&["no such host"]).filter(|()| clue.has(&["https://"]));
    unnamed.or_else(|| clue.any(UNREACHED)).or_else(|| {
        clue.any(&["deadline exceeded", ": eof", "connection reset", "cannot reach", "unreachable"])
            .filter(|()| clue.has(&["https://"]))
    })?;
    let target = address(clue);
    let about_hub = [
        "hub",
        "bootstrap",
        "managedcluster",
        "managed cluster",
        "managed-cluster-lease",
        "manifestworks",
        "cluster.open-cluster-management.io",
        "klusterlet",
    ];
    let in_agent = || {
        clue.scene.namespace().starts_with("open-cluster-management-agent")
            || clue.scene.object.is_some_and(|object| object.is("Klusterlet") || object.id.name.starts_with("klusterlet"))
            || clue.has(&["/api"]) && clue.scene.nearby(re!(r"(?i)klusterlet|registration.agent|open-cluster-management-agent|clusteradm join|muster (?:agent|join)|\bspoke\b")).is_some()
    };
    let named = re!(r"(?i)\bhub").is_match(&clue.text) || clue.has(&about_hub[1..]);
    if !(named || in_agent())
        || clue.has(&["webhook", ":50051", "docker", ".svc"])
        || clue.has(&["lookup "]) && unnamed.is_none()
        || is_own_api_server(target) && !clue.has(&["bootstrap secret", "hub kubeconfig"])
    {
        return None;
    }
    let host = Some(clue.find(re!(r"https://([^\s/\x22]+)")).trim_end_matches(':'))
        .filter(|host| !host.is_empty())
        .map_or(format!("{}{}", target[0], around(":", target[1], "")), str::to_owned);
    let remedy = if host.starts_with("127.") || host.starts_with("localhost") || host.starts_with("0.0.0.0") {
        "Inside a pod that address is the pod itself. Join again with an address of the hub that the cluster's pods can reach."
    } else if unnamed.is_some() {
        "This cluster's DNS does not know that name. Give it a record, or join again with an address of the hub that the cluster can resolve."
    } else {
        "Check that the hub's API server is up at that address, then the firewall, proxy and routes between this cluster and it."
    };
    let cause =
        &clue.text[re!(r#"^.*(?:Post|Get|Put|Patch) "\S+": "#).find(&clue.text).map_or(0, str::len)..];
    let verdict =
        clue.verdict(HubUnreachable, format!("cannot reach the hub{}", around(" at ", &host, "")), remedy);
    let verdict = verdict.quoting(&crate::text::clip(cause, 300)).fault(host).when(!named, Verdict::likely);
    Some(verdict.when(unnamed.is_some(), |verdict| verdict.depth(Depth::Root)))
}

fn awaits_approval(clue: &Clue) -> Option<Verdict> {
    let bootstrapped = clue.has(&["bootstrapsecretfunctional"])
        && clue.has(&["hubkubeconfigsecretmissing", "hubkubeconfigmissing"]);
    if !bootstrapped {
        clue.any(&[
            "no csr is approved yet",
            "waiting for hub client config",
            "waiting for client certificate",
            "csr is not approved",
            "csr to be approved",
            "waiting for csr",
            "certificate request was not signed",
            "no serving certificate available for the kubelet",
            "hubkubeconfigmissing",
        ])?;
    }
    let remedy = "Look for its request with `kubectl get csr` and approve it; for a cluster, `muster accept NAME` on the hub does that. If there is none, the agent has not reached the hub.";
    let verdict =
        clue.verdict(CsrPending, "is waiting for its certificate request to be approved", remedy).likely();
    Some(
        verdict
            .depth(if bootstrapped { Depth::Link } else { Depth::Effect })
            .lead(Lead::Any("CertificateSigningRequest")),
    )
}

fn pending_request(scene: &Scene, request: &Object) -> Option<Verdict> {
    (request.is("CertificateSigningRequest") && !request.is_deleting()).then_some(())?;
    let (user, cluster) = (request.text("spec.username"), request.label(label::CLUSTER_NAME));
    let what = format!(
        "is waiting to be approved{}{}{}",
        around(" for cluster ", cluster, ""),
        around(". It was made by ", user, ""),
        around(", for ", request.text("spec.signerName"), "")
    );
    let remedy = match cluster {
        "" => format!(
            "Check who asked, then `kubectl certificate approve {}`. If that should happen by itself, find why the approver does not.",
            word(&request.id.name)
        ),
        _ if !request.label(label::ADDON_NAME).is_empty() => format!(
            "Check that the add-on's manager runs on the hub, or `kubectl certificate approve {}`.",
            word(&request.id.name)
        ),
        _ => format!("Admit the cluster with `muster accept {}`.", word(cluster)),
    };
    let young = scene.graph.is_recent(request.time("metadata.creationTimestamp"), 15);
    // Old requests lie around on many clusters, so one counts for less than a program that is stuck.
    let verdict = Verdict::new(CsrPending, what, remedy)
        .fault(if cluster.is_empty() { user } else { cluster })
        .when(young, Verdict::possible);
    Some(
        verdict
            .when(scene.graph.is_paste(), |verdict| verdict.depth(Depth::Root))
            .because(&request.id, format!("Pending, requested by {user}")),
    )
}

fn unjoined(scene: &Scene, object: &Object) -> Option<Verdict> {
    if !object.is("ManagedCluster")
        || object.is_deleting()
        || object.holds(cluster::AVAILABLE) == Some(true) && *object.at("spec.hubAcceptsClient") != false
    {
        return None;
    }
    let (name, graph) = (&object.id.name, scene.graph);
    let mut requests = graph.labelled("CertificateSigningRequest", "", label::CLUSTER_NAME, name);
    requests.extend(
        graph
            .held("CertificateSigningRequest", "")
            .filter(|it| it.partial && it.id.name.starts_with(&format!("{name}-"))),
    );
    let pending = some_of(
        requests
            .iter()
            .filter(|it| it.label(label::ADDON_NAME).is_empty() && is_unanswered(graph, it))
            .map(|it| &it.id.name),
        2,
    );
    let accepted =
        *object.at("spec.hubAcceptsClient") == true || object.partial && !object.has("spec.hubAcceptsClient");
    let accept = format!("Admit it with `muster accept {}`.", word(name));
    let verdict = match (accepted, pending.is_empty()) {
        (_, false) => Verdict::new(
            CsrPending,
            format!("cannot join: its certificate request {pending} has not been approved"),
            accept,
        )
        .fault(name)
        .because("certificate requests", format!("{pending}: Pending")),
        (false, true) => Verdict::new(
            CsrPending,
            "cannot join: the hub has not accepted it (hubAcceptsClient is false)",
            accept,
        )
        .fault(name)
        .depth(Depth::Link)
        .because(&object.id, "hubAcceptsClient: false"),
        (true, true)
            if object.holds(cluster::JOINED) == Some(true) || !object.has("spec.hubAcceptsClient") =>
        {
            return None;
        }
        (true, true) if object.holds(cluster::ACCEPTED).is_none() && !object.partial => Verdict::new(
            Unexplained,
            "is accepted, but the hub has not set it up",
            "Check that `muster hub` is running, and read its log.",
        )
        .possible(),
        (true, true) => away("is accepted, but its agent has never reported to the hub", name)
            .because(&object.id, "ManagedClusterJoined is not set"),
    };
    let young = graph.is_recent(object.time("metadata.creationTimestamp"), 15) && accepted;
    Some(verdict.when(young, Verdict::possible))
}

/// The hub hears nothing, which does not say whether the agent is down or cut off.
fn away(what: &str, name: &str) -> Verdict {
    let remedy = format!(
        "On {}, check that the agent is running and can reach the hub: `muster why -n open-cluster-management-agent` there goes on from here.",
        if name.is_empty() { "that cluster" } else { name }
    );
    Verdict::new(HubUnreachable, what, remedy).depth(Depth::Symptom).likely().fault("agents")
}

fn silent(clue: &Clue) -> Option<Verdict> {
    clue.any(&["stopped updating its lease", "leaseupdatestopped"])?;
    let object = clue.scene.object.filter(|object| object.is("ManagedCluster"));
    let rotation = object
        .and_then(|object| object.condition(cluster::CERTIFICATE_ROTATED))
        .map_or("", |it| it.text("message"));
    let until = re!(r"(?:until|to) (\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)")
        .groups(rotation)
        .and_then(|[day, time]| format!("{day}T{time}Z").parse::<Timestamp>().ok());
    if clue.scene.graph.age(until).is_some_and(|age| age > 0) {
        let remedy = "Its agent needs a valid bootstrap token to ask for another: run `muster token` on the hub, and `muster join` there.";
        return Some(
            clue.verdict(CredentialsExpired, "is not available: its agent's certificate has expired", remedy)
                .likely()
                .quoting(rotation),
        );
    }
    let name = object.map_or(clue.scene.namespace(), |object| &object.id.name);
    Some(
        away("is not available: its agent has stopped, or cannot reach the hub", name)
            .quoting(&clue.excerpt(200))
            .because(&clue.source, clue.excerpt(400)),
    )
}

fn unavailable(scene: &Scene, object: &Object) -> Option<Verdict> {
    object.is("ManagedCluster").then_some(())?;
    let (verdict, condition) = if object.holds(cluster::AVAILABLE) == Some(false) {
        let remedy =
            format!("Check the API server of {}: its agent runs, but cannot use it.", object.id.name);
        (
            Verdict::new(ClusterUnavailable, "is not available: its own API server is unhealthy", remedy),
            object.condition(cluster::AVAILABLE)?,
        )
    } else if object.holds(cluster::EVICTION_HELD) == Some(true) {
        let remedy =
            "Put the works back to keep their objects, or release the eviction to have them deleted.";
        (
            Verdict::new(EvictionHeld, "keeps objects whose works have vanished", remedy),
            object.condition(cluster::EVICTION_HELD)?,
        )
    } else {
        return None;
    };
    let message = scene.graph.clean(condition.text("message"));
    Some(
        verdict
            .quoting(&message)
            .because(format!("condition {} of {}", heading(condition), object.id), message),
    )
}

/// A finding that a cluster's agent has made with this diagnoser, and put in a work's `Healthy` condition.
pub fn relayed(scene: &Scene, condition: &Value, manifest: Option<Subject>) -> Option<Verdict> {
    if condition["type"] == cluster::IMPORTED {
        return failed_import(scene, condition);
    }
    let cause = Cause::from_reason(condition.text("reason"))
        .filter(|_| matches!(condition.text("type"), "Healthy" | "ReleaseHealthy"))?;
    let (work, message) = (scene.object?, scene.graph.clean(condition.text("message")));
    let mut verdict = match read_message(&message) {
        Some((summary, chain, remedy)) => Verdict { named: chain, ..Verdict::new(cause, summary, remedy) },
        None if work.is("ManagedCluster") => {
            let remedy = format!("Run `muster release status` on {}.", word(&work.id.name));
            Verdict::new(cause, format!("{}.", message.trim_end_matches('.')), remedy)
        }
        None if work.is("ManagedClusterAddOn") => {
            let (what, remedy) = message
                .rsplit_once(". ")
                .unwrap_or((&message, "Correct what it names; the hub keeps trying"));
            Verdict::new(cause, format!("{}: {what}.", work.id), format!("{}.", remedy.trim_end_matches('.')))
        }
        None if work.id.namespace.is_empty() => {
            let remedy = "Correct what it names; the installer keeps trying.";
            Verdict::new(cause, format!("{}: {}.", work.id, message.trim_end_matches('.')), remedy)
        }
        None => {
            let remedy = format!(
                "Correct what it names, on the cluster or in the manifest; the agent keeps trying. `muster get work {} --cluster {}` shows every manifest.",
                word(&work.id.name),
                word(&work.id.namespace)
            );
            Verdict::new(cause, format!("{}.", message.trim_end_matches('.')), remedy).naming(manifest)
        }
    };
    let head = verdict.named.first().map_or(work.id.name.clone(), Subject::to_string);
    verdict.relayed = true;
    Some(
        verdict
            .depth(Depth::Root)
            .fault(head)
            .because(format!("condition {} of {}", condition.text("type"), work.id), message),
    )
}

/// What a hub found while it held a cluster's credentials. The cause leads the message.
fn failed_import(scene: &Scene, condition: &Value) -> Option<Verdict> {
    let (object, message) = (scene.object?, scene.graph.clean(condition.text("message")));
    let (cause, rest) = message.split_once(": ")?;
    let without_chain = || rest.rsplit_once(" Next: ").map(|(summary, remedy)| (summary, Vec::new(), remedy));
    let (summary, named, remedy) = read_message(rest).or_else(without_chain)?;
    let summary = format!("{} cannot be imported. {summary}", object.id);
    let verdict =
        Verdict { named, relayed: true, ..Verdict::new(Cause::from_reason(cause)?, summary, remedy) };
    let source = format!("condition {} of {}", cluster::IMPORTED, object.id);
    Some(verdict.depth(Depth::Root).fault("import").because(source, &message))
}
