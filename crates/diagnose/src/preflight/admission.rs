//! What would keep a workload from getting its pods: its namespace, Pod Security, and webhooks.

use serde_json::Value;

use super::{DryRun, MANIFEST, Outlook, apis};
use crate::Cause::*;
use crate::clue::Scene;
use crate::graph::{Lookup, selects};
use crate::rules::{breaches, dead_webhook, denied, unanswered};
use crate::snapshot::{Fields, Object};
use crate::text::some_of;
use crate::verdict::Verdict;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

pub(super) fn check(outlook: &mut Outlook) {
    for object in outlook.proposal.objects.iter().filter(|it| !it.id.namespace.is_empty()) {
        let name = &object.id.namespace;
        let state = match outlook.graph.get("Namespace", "", name) {
            Lookup::Found(namespace) if namespace.is_deleting() => "is being deleted",
            _ if outlook.get("Namespace", "", name).is_absent() => "does not exist",
            _ => continue,
        };
        let remedy = match state {
            "does not exist" => format!("Create the namespace {name}, or add a Namespace to the input."),
            _ => format!("Wait until it has gone. `muster why namespace/{name}` says what holds it."),
        };
        let verdict = Verdict::new(
            NamespaceMissing,
            format!("cannot be created: its namespace {name} {state}"),
            remedy,
        );
        outlook.warn(object, verdict.fault(name));
    }
    for workload in outlook.proposal.workloads() {
        let namespace = outlook.get("Namespace", "", &workload.id.namespace).found();
        let foreseen =
            namespace.into_iter().flat_map(|it| [pod_security(outlook, workload, it), webhook(outlook, it)]);
        let mut verdicts: Vec<_> = foreseen.chain([as_root(workload)]).flatten().collect();
        if let Some(told) = by_server(outlook, workload) {
            verdicts.retain(|verdict| verdict.cause != told.cause);
            verdicts.push(told);
        }
        verdicts.into_iter().for_each(|verdict| outlook.warn(workload, verdict));
    }
}

/// The server judged a stand-in, in the namespace as it is now, so only some of its refusals hold for the real pods.
fn by_server(outlook: &mut Outlook, workload: &Object) -> Option<Verdict> {
    let message = outlook.answers.pods.get(&workload.id)?.as_ref().err()?;
    let verdict = apis::refusal(outlook, message);
    let relabelled = outlook
        .proposal
        .of_kind("Namespace")
        .any(|it| it.id.name == workload.id.namespace && !it.label(ENFORCE).is_empty());
    match verdict.cause {
        // Which constraint applies depends on the pod's own ServiceAccount.
        PodSecurityDenied if !relabelled && message.contains("PodSecurity \"") => {
            let remedy = verdict
                .remedy
                .replace("the namespace.", &format!("the namespace {}.", workload.id.namespace));
            return Some(Verdict { remedy, ..verdict });
        }
        WebhookUnavailable | CertificateUntrusted | CredentialsExpired => return Some(verdict),
        ManifestInvalid if message.contains("\" is invalid") => return Some(verdict),
        ManifestInvalid if message.contains("denied") => return Some(verdict.likely()),
        QuotaExceeded | NamespaceMissing => {}
        PodSecurityDenied if relabelled => {}
        _ => outlook
            .forecast
            .skip(format!("whether the pods of {} are admitted", workload.id), crate::redact(message)),
    }
    None
}

fn pod_security(outlook: &Outlook, workload: &Object, namespace: &Object) -> Option<Verdict> {
    // A label that the manifest does not set stays as it is.
    let live = outlook.graph.get("Namespace", "", &namespace.id.name).found();
    let level =
        [namespace].into_iter().chain(live).map(|it| it.label(ENFORCE)).find(|level| !level.is_empty())?;
    let checks = some_of(breaches(workload, level), 8);
    let verdict =
        denied(&Scene { graph: &outlook.graph, object: Some(workload), container: "" }, level, &checks);
    // An exemption or a mutating webhook let it in. An exemption may be the user's, and not the controller's.
    let admitted = match workload.is("Pod") {
        true => outlook.answers.objects.get(&workload.id) == Some(&DryRun::Accepted),
        false => outlook.answers.pods.get(&workload.id) == Some(&Ok(())),
    };
    let overruled = admitted && live.is_some_and(|it| it.label(ENFORCE) == level);
    let verdict =
        verdict.when(overruled, |it| it.possible().because("a dry run", "the server admits such a pod"));
    (!checks.is_empty())
        .then(|| verdict.because(&namespace.id, format!("{ENFORCE}: {level}")).because(MANIFEST, checks))
}

fn as_root(workload: &Object) -> Option<Verdict> {
    let setting = |container: &Value, name: &str| {
        let own = &container["securityContext"][name];
        if own.is_null() { &workload.pod_spec()["securityContext"][name] } else { own }.clone()
    };
    let container = workload
        .containers()
        .find(|it| setting(it, "runAsNonRoot") == true && setting(it, "runAsUser") == 0)?;
    let what =
        format!("cannot start container {}: it has runAsNonRoot, and runAsUser 0", container.text("name"));
    Some(Verdict::new(PodSecurityDenied, what, "Set runAsUser to another number, or drop runAsNonRoot."))
}

/// A webhook on every new pod of the namespace, with nothing behind it.
fn webhook(outlook: &Outlook, namespace: &Object) -> Option<Verdict> {
    let has = |rule: &Value, list: &str, wanted: &str| rule.texts(list).any(|it| it == wanted || it == "*");
    let covers = |webhook: &Value| {
        webhook.items("rules").iter().any(|rule| {
            has(rule, "resources", "pods") && has(rule, "operations", "CREATE") && has(rule, "apiGroups", "")
        }) && selects(&webhook["namespaceSelector"], namespace)
            && webhook.entries("objectSelector").next().is_none()
            && !webhook.has("matchConditions")
    };
    let kinds = ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"];
    let all = kinds.into_iter().flat_map(|kind| outlook.graph.list(kind, ""));
    all.filter(|it| it.items("webhooks").iter().any(covers)).find_map(|configuration| {
        let (webhook, service) =
            dead_webhook(&outlook.graph, configuration).filter(|(webhook, _)| covers(webhook))?;
        let evidence =
            format!("webhook {} fails closed, and {service} has no ready endpoints", webhook.text("name"));
        Some(unanswered(webhook.text("name"), &service).likely().because(&configuration.id, evidence))
    })
}
