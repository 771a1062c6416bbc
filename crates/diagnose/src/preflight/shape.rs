//! A workload that contradicts itself.

use serde_json::{Value, json};

use super::proposal::{is_whole, makes_pods};
use crate::Cause::{ManifestInvalid, ProbeFailing};
use crate::fit;
use crate::graph::selects;
use crate::snapshot::{Fields, Object};
use crate::verdict::Verdict;

fn invalid(what: String, remedy: &str) -> Verdict {
    Verdict::new(ManifestInvalid, format!("is not valid: {what}"), remedy)
}

/// What a server would refuse, beyond the schema.
pub fn contradictions(workload: &Object) -> Vec<Verdict> {
    if !makes_pods(workload) {
        return Vec::new();
    }
    if !is_whole(workload) {
        let remedy = "Add one, unless this is only to set some fields of an object that exists.";
        return vec![invalid("it has no spec.selector".into(), remedy).possible()];
    }
    let (spec, mut found) = (workload.pod_spec(), Vec::new());
    let pod = Object {
        body: json!({"metadata": fit::template(workload)["metadata"]}),
        ..Object::named(workload.id.clone())
    };
    if !workload.is("Job") && !selects(workload.at("spec.selector"), &pod) {
        found.push(invalid(
            "its selector does not match the labels of its template".into(),
            "Give the template every label that spec.selector asks for.",
        ));
    }
    if (workload.is("Job") || workload.is("CronJob"))
        && !matches!(spec.text("restartPolicy"), "Never" | "OnFailure")
    {
        found.push(invalid(
            "the restartPolicy of its pods must be Never or OnFailure".into(),
            "Set one of those in the pod template.",
        ));
    }
    let claims = workload.items("spec.volumeClaimTemplates").iter().map(|it| it.text("metadata.name"));
    let volumes: Vec<_> = spec.items("volumes").iter().map(|it| it.text("name")).chain(claims).collect();
    let mut names = Vec::new();
    for container in workload.containers() {
        let name = container.text("name");
        let mut fault =
            |what: String, remedy| found.push(invalid(format!("container {name} {what}"), remedy));
        if names.contains(&name) {
            fault("is there twice".into(), "Give each container a name of its own.");
        }
        names.push(name);
        if container.text("image").is_empty() {
            fault("has no image".into(), "Name one.");
        }
        for mount in container.items("volumeMounts").iter().filter(|it| !volumes.contains(&it.text("name"))) {
            fault(
                format!("mounts the volume {}, which the pod does not have", mount.text("name")),
                "Add it under volumes, or correct the name.",
            );
        }
        let limits = fit::read(container.at("resources.limits"));
        for (resource, request) in fit::read(container.at("resources.requests")) {
            if let Some(limit) = limits.get(&resource).filter(|limit| limit.nanos() < request.nanos()) {
                fault(
                    format!("requests {request} of {resource}, above its limit of {limit}"),
                    "Lower the request, or raise the limit.",
                );
            }
        }
    }
    found
}

/// A server accepts a probe of a port name that the container does not have.
pub fn probes(workload: &Object) -> Vec<Verdict> {
    let mut found = Vec::new();
    for container in workload.containers().filter(|_| makes_pods(workload) && is_whole(workload)) {
        let is_known = |name: &str| {
            name.parse::<u16>().is_ok()
                || container.items("ports").iter().any(|it: &Value| it["name"] == name)
        };
        for kind in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let names = ["httpGet.port", "tcpSocket.port"].map(|path| container[kind].text(path));
            found.extend(names.into_iter().filter(|name| !name.is_empty() && !is_known(name)).map(|name| {
                let what = format!(
                    "has a {kind} that cannot succeed: container {} has no port named {name}",
                    container.text("name")
                );
                Verdict::new(
                    ProbeFailing,
                    what,
                    "Give one of its ports that name, or probe the port by number.",
                )
            }));
        }
    }
    found
}
