//! ConfigMaps, Secrets and keys that are not there.

use serde_json::Value;

use super::Area;
use crate::Cause::ConfigMissing;
use crate::cause::{Depth, Stage};
use crate::clue::{Clue, Origin, Scene};
use crate::snapshot::{Fields, Object};
use crate::symptom::pod::stage;
use crate::text::{around, some_of};
use crate::verdict::{Lead, Verdict};

pub const AREA: Area = Area { wording: &[key, object, pull_secret], state: &[by_spec] };

fn key(clue: &Clue) -> Option<Verdict> {
    clue.any(&["couldn't find key", "references non-existent"])?;
    let [key, kind, name] =
        re!(r"(?i)find key (\S+) in (\w+) ([\w./-]*\w)").groups(&clue.text).or_else(|| {
            let [kind, key] = re!(r"non-existent (\w+) key: ([\w.-]*\w)").groups(&clue.text)?;
            Some([
                key,
                if kind == "secret" { "Secret" } else { "ConfigMap" },
                clue.find(re!(r#"(volume "[^"]+")"#)),
            ])
        })?;
    let name = if name.starts_with("volume") { format!("of {name}") } else { name.into() };
    let remedy = format!("Add the key {key} to it, or correct the reference, or mark that optional.");
    Some(
        clue.verdict(ConfigMissing, format!("cannot start: the {kind} {name} has no key {key}"), remedy)
            .unquoted()
            .fault(format!("{name} {key}")),
    )
}

fn object(clue: &Clue) -> Option<Verdict> {
    clue.any(&["not found", "does not exist"])?;
    clue.any(&["secret", "configmap"])?;
    let absent = re!(
        r#"(?i)\b(secret|configmap)s? ["']([\w./-]+)["'] (?:was |is )?(?:not found|does not exist)|\b(secret|configmap)s? ([\w]+[./-][\w./-]+) (?:was |is )?(?:not found|does not exist)"#
    );
    let mut found: Vec<_> =
        absent.each(&clue.text).map(|[a, b, c, d]| if a.is_empty() { (c, d) } else { (a, b) }).collect();
    // Agents make these themselves once they are admitted, so their absence follows from something else.
    let made_on_joining = |name: &str| name.contains("hub-kubeconfig") && !name.contains("bootstrap");
    found.sort_by_key(|(_, name)| made_on_joining(name));
    let (kind, name) = *found.first()?;
    let kind = if kind.eq_ignore_ascii_case("secret") { "Secret" } else { "ConfigMap" };
    let said = re!(r#""([a-z0-9-]+)" "[\w.-]+":|namespace[ =:]+"?([a-z0-9-]+)"?"#).find(&clue.text);
    let by_kubelet =
        clue.has(&["mountvolume", "createcontainerconfigerror", "error: secret", "error: configmap"])
            && clue.origin != Origin::Log
            || clue.origin == Origin::Status && clue.scene.pod().is_some();
    let mut verdict = lacks(kind, name, said.unwrap_or(clue.scene.namespace()), by_kubelet)
        .because(&clue.source, clue.excerpt(800));
    if made_on_joining(name) {
        verdict.remedy = "The agent writes that Secret once the hub has approved its certificate request. Look for a pending one on the hub (`kubectl get csr`), then read the registration agent's log.".into();
        verdict = verdict.depth(Depth::Effect).likely().lead(Lead::Any("CertificateSigningRequest"));
    } else if !by_kubelet {
        verdict = verdict.depth(Depth::Link).likely().quoting(&clue.excerpt(250));
    }
    Some(verdict.naming(clue.named_pod()))
}

fn lacks(kind: &str, name: &str, namespace: &str, stops_pod: bool) -> Verdict {
    let place = around(" in namespace ", namespace, "");
    let what = format!(
        "{}: the {kind} {name} does not exist{place}",
        if stops_pod { "cannot start" } else { "is held up" }
    );
    let remedy = format!(
        "Create the {kind} {name}{place}, or correct the reference. If a controller should make it, find why that has not."
    );
    Verdict::new(ConfigMissing, what, remedy).fault(format!("{namespace}/{name}"))
}

/// The kubelet warns of this even when the image needs no credentials.
fn pull_secret(clue: &Clue) -> Option<Verdict> {
    clue.any(&["image pull secrets ("])?;
    clue.scene.pod().is_none_or(|pod| matches!(stage(pod), Stage::Pull | Stage::Other)).then_some(())?;
    let names = clue.find(re!(r"secrets \(([^)]*)\)"));
    let verdict = clue.verdict(
        ConfigMissing,
        format!("names the pull secret {names}, which does not exist"),
        "Create it in the pod's own namespace, or take it out of imagePullSecrets.",
    );
    Some(verdict.depth(Depth::Effect).possible().unquoted())
}

/// The ConfigMaps and Secrets that a pod cannot start without, as kind, name and key.
pub fn references(pod: &Object) -> Vec<(&'static str, &str, &Value)> {
    let mut found = Vec::new();
    let volumes = pod.pod_spec().items("volumes").iter();
    let sources = volumes.flat_map(|volume| volume.items("projected.sources").iter().chain([volume]));
    let variables = pod.containers().flat_map(|container| {
        container.items("env").iter().map(|it| it.at("valueFrom")).chain(container.items("envFrom"))
    });
    for holder in sources.chain(variables) {
        for (kind, fields) in [
            ("ConfigMap", ["configMap", "configMapRef", "configMapKeyRef"]),
            ("Secret", ["secret", "secretRef", "secretKeyRef"]),
        ] {
            let named = fields.iter().map(|field| &holder[*field]).filter(|reference| !reference.is_null());
            found.extend(named.map(|it| {
                (kind, if it.has("secretName") { it.text("secretName") } else { it.text("name") }, it)
            }));
        }
    }
    found
}

/// A volume that cannot be mounted shows only as ContainerCreating once its event has expired.
fn by_spec(scene: &Scene, pod: &Object) -> Option<Verdict> {
    if !pod.is("Pod") || stage(pod) != Stage::Start {
        return None;
    }
    let namespace = &pod.id.namespace;
    let needed: Vec<_> =
        references(pod).into_iter().filter(|(_, _, reference)| reference["optional"] != true).collect();
    let source = format!("spec of {}", pod.id);
    if let Some((kind, name, _)) =
        needed.iter().find(|(kind, name, _)| scene.graph.get(kind, namespace, name).is_absent())
    {
        let young = scene.graph.is_recent(pod.time("metadata.creationTimestamp"), 3);
        return Some(
            lacks(kind, name, namespace, true)
                .likely()
                .when(young, Verdict::possible)
                .because(source, format!("refers to {kind} {name}")),
        );
    }
    (scene.status().text("state.waiting.reason") == "CreateContainerConfigError").then(|| {
        let names = some_of(needed.iter().map(|(kind, name, _)| format!("{kind} {name}")), 3);
        let what = format!(
            "is in CreateContainerConfigError, which mostly means a missing ConfigMap, Secret or key{}",
            around(" (it uses ", &names, ")")
        );
        Verdict::new(ConfigMissing, what, format!("`{}` names it.", pod.id.kubectl("describe")))
            .depth(Depth::Symptom)
            .possible()
            .because(source, "CreateContainerConfigError")
    })
}
