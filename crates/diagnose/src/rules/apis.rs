//! What stands behind an API server: webhooks, aggregated APIs, and kinds that it does not serve.

use serde_json::Value;

use super::Area;
use crate::Cause::*;
use crate::Subject;
use crate::cause::Depth;
use crate::clue::{Clue, Scene};
use crate::graph::{Backends, Graph, Lookup, selects};
use crate::snapshot::{Fields, Object};
use crate::symptom::{heading, workload::lacks_pods};
use crate::text::{around, some_of, word};
use crate::verdict::{Lead, Verdict};

pub const AREA: Area =
    Area { wording: &[webhook, aggregated, not_served], state: &[unserved_webhook, unavailable_api] };

fn webhook(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "failed calling webhook",
        "failed calling admission webhook",
        "failed to call webhook",
        "conversion webhook for",
    ])?;
    let name = clue.find(re!(r#"webhook "([^"]+)"|conversion webhook (for \S+ Kind=\w+)"#));
    let [service, namespace] = re!(r"https://([\w-]+)\.([\w-]+)\.svc")
        .groups(&clue.text)
        .unwrap_or([clue.find(re!(r#"service "([\w-]+)""#)), ""]);
    let verdict = unanswered(name, &Subject::new("Service", namespace, service));
    let gist = &clue.text[re!(r#"^.*(?:Post|Get) "?\S+?"?: "#).find(&clue.text).map_or(0, str::len)..];
    let quote = if gist.len() < clue.text.len() { crate::text::clip(gist, 250) } else { clue.excerpt(300) };
    Some(verdict.quoting(&quote).because(&clue.source, clue.excerpt(900)))
}

pub fn unanswered(name: &str, service: &Subject) -> Verdict {
    let named = !service.name.is_empty();
    let what = format!(
        "is blocked by the webhook {name}, which does not answer{}",
        if named { format!(" at {service}") } else { String::new() }
    );
    let remedy = "Bring back the pods behind that webhook's Service, and check that the API server can reach them. If the webhook was uninstalled, delete its configuration.";
    Verdict::new(WebhookUnavailable, what, remedy)
        .fault(name)
        .lead(named.then(|| Lead::Object(service.clone())))
}

/// A webhook of this configuration that fails closed and has nothing ready behind its Service.
pub fn dead_webhook<'o>(graph: &Graph, configuration: &'o Object) -> Option<(&'o Value, Subject)> {
    configuration.items("webhooks").iter().filter(|webhook| webhook["failurePolicy"] != "Ignore").find_map(
        |webhook| {
            let target = webhook.at("clientConfig.service");
            let service = Subject::new("Service", target.text("namespace"), target.text("name"));
            let dead = match graph.get("Service", &service.namespace, &service.name) {
                Lookup::Found(found) => matches!(graph.backends(found), Backends::None | Backends::NoneReady),
                lookup => lookup.is_absent(),
            };
            dead.then_some((webhook, service))
        },
    )
}

fn unserved_webhook(scene: &Scene, object: &Object) -> Option<Verdict> {
    let graph = scene.graph;
    let verdict = |configuration: &Object, (webhook, service): (&Value, Subject)| {
        unanswered(webhook.text("name"), &service).because(
            &configuration.id,
            format!("webhook {} fails closed, and {service} has no ready endpoints", webhook.text("name")),
        )
    };
    if object.has("webhooks") {
        let mut verdict = verdict(object, dead_webhook(graph, object)?);
        verdict.what = verdict.what.replace("is blocked by", "blocks requests with");
        return Some(verdict);
    }
    lacks_pods(object).filter(|lacks| *lacks && !object.is("Deployment") && !object.is("ReplicaSet"))?;
    let namespace = graph.get("Namespace", "", &object.id.namespace).found()?;
    let covers = |webhook: &Value| {
        let on_pods = webhook
            .items("rules")
            .iter()
            .any(|rule| rule.texts("resources").any(|it| it == "pods" || it == "*"));
        on_pods
            && selects(webhook.at("namespaceSelector"), namespace)
            && webhook.entries("objectSelector").next().is_none()
    };
    let mut all = graph
        .list("ValidatingWebhookConfiguration", "")
        .chain(graph.list("MutatingWebhookConfiguration", ""));
    all.find_map(|found| {
        Some(verdict(found, dead_webhook(graph, found).filter(|(webhook, _)| covers(webhook))?).likely())
    })
}

fn aggregated(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "stale groupversion discovery",
        "currently unable to handle the request",
        "faileddiscoverycheck",
        "failing or missing response from",
        "metrics api not available",
        "discovery failed for some groups",
        "complete list of server apis",
        "apiservices not installed",
    ])?;
    clue.lacks(&["webhook", "could not find the requested resource", "no matches for", "dial tcp"])
        .or_else(|| clue.any(&["failing or missing response"]))?;
    let groups: Vec<_> = re!(r"([a-z][a-z0-9-]*(?:\.[a-z0-9-]+)+)/(v\d\w*)")
        .each(&clue.text)
        .map(|[group, version]| (group, version))
        .collect();
    let names = some_of(groups.iter().map(|(group, version)| format!("{group}/{version}")), 4);
    let service = groups.first().map(|(group, version)| format!("{version}.{group}"));
    let own = clue.scene.object.filter(|object| object.is("APIService"));
    let verdict = match own {
        Some(own) => api_down(&own.id.name, "is not available"),
        None => api_down(
            service.as_deref().unwrap_or("NAME"),
            &format!("needs an aggregated API whose server does not answer{}", around(": ", &names, "")),
        ),
    };
    let lead =
        service.map_or(Lead::Any("APIService"), |name| Lead::Object(Subject::new("APIService", "", &name)));
    let vague = names.is_empty() && own.is_none() && !clue.has(&["(get ", "(post ", "discovery", "metrics"]);
    let verdict = verdict.quoting(&clue.excerpt(260)).because(&clue.source, clue.excerpt(900)).fault(names);
    Some(
        verdict
            .when(own.is_none(), |verdict| verdict.lead(lead))
            .when(vague, |verdict| verdict.depth(Depth::Effect).likely()),
    )
}

fn api_down(name: &str, what: &str) -> Verdict {
    let remedy = format!(
        "Bring back the server behind that APIService (`kubectl get apiservice {0}`). If it was uninstalled, remove what it left: `kubectl delete apiservice {0}`.",
        word(name)
    );
    Verdict::new(ApiServiceUnavailable, what, remedy)
}

fn unavailable_api(_: &Scene, api: &Object) -> Option<Verdict> {
    let condition = api
        .condition("Available")
        .filter(|_| api.is("APIService") && api.holds("Available") != Some(true))?;
    let service = Subject::new("Service", api.text("spec.service.namespace"), api.text("spec.service.name"));
    let what = format!(
        "is not available{}{}",
        around(" (", condition.text("reason"), ")"),
        if service.name.is_empty() { String::new() } else { format!(": {service} does not answer for it") }
    );
    Some(api_down(&api.id.name, &what).because(format!("condition of {}", api.id), heading(condition)))
}

fn not_served(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "could not find the requested resource",
        "no matches for ",
        "resource mapping not found",
        "ensure crds are installed",
        "doesn't have a resource type",
        "if kind is a crd",
        "api-server resource not found",
        "failed to find api group",
        "crd is not present",
        "could not find the resource",
        "does not serve",
        "unsupported kubernetes api",
        "kubernetes api could not find",
    ])?;
    clue.lacks(&["webhook \""])?;
    let typed = re!(r"\*(v\d\w*)\.(\w+)")
        .groups(&clue.text)
        .map(|[version, kind]| format!("{kind} in version {version}"));
    let mapped = || {
        re!(r#"kind "?([\w.]+)"? in (?:version|group|versions) \[?"?([\w./-]*\w)"#)
            .groups(&clue.text)
            .map(|[kind, version]| format!("{kind} in {version}"))
    };
    let named = re!(
        r#"\((?:get|post|put|patch|delete) ([\w.-]+)|resource type "([^"]+)"|([\w.-]+/v\w+, (?:Resource|Kind)=\w+)|([\w-]+(?:\.[\w-]+)+/v\d\w*)"#
    );
    let kind = mapped().or(typed).unwrap_or_else(|| clue.find(named).into());
    let what =
        format!("uses {}, which this cluster does not serve", if kind.is_empty() { "an API" } else { &kind });
    let remedy = "Install the CRD that defines it, or use a version that the cluster has (`kubectl api-resources`). A built-in version may be too old or too new for this Kubernetes: match the program's release to the cluster's.";
    Some(clue.verdict(ApiNotServed, what, remedy).fault(kind))
}
