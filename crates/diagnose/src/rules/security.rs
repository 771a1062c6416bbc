//! Pod Security, security context constraints and `runAsNonRoot`.

use serde_json::Value;

use super::Area;
use crate::Cause::PodSecurityDenied;
use crate::clue::{Clue, Scene};
use crate::snapshot::{Fields, Object};
use crate::symptom::workload::lacks_pods;
use crate::text::{around, some_of};
use crate::verdict::Verdict;

pub const AREA: Area = Area { wording: &[level, constraint, root], state: &[template] };

const BASELINE_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const RESTRICTED_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "persistentVolumeClaim",
    "projected",
    "secret",
    "image",
];

fn level(clue: &Clue) -> Option<Verdict> {
    clue.any(&["violates podsecurity", "forbidden: would violate podsecurity"])?;
    let [level, detail] = re!(r#"(?i)PodSecurity "?([\w:.-]*)"?:? ?(.*)"#).groups(&clue.text)?;
    let checks = re!(r" ?\([^()]*(?:\)|$)").replace(detail, "");
    let verdict = denied(&clue.scene, level, &crate::text::clip(&checks, 220));
    Some(verdict.quoting(&clue.excerpt(300)).because(&clue.source, clue.excerpt(1200)))
}

pub fn denied(scene: &Scene, level: &str, checks: &str) -> Verdict {
    let what = format!(
        "cannot have its pods: the namespace enforces Pod Security level {level}{}",
        around(", which they break by ", checks, "")
    );
    let remedy = format!(
        "Change those fields of the pod template, or relax the label pod-security.kubernetes.io/enforce on the namespace{}.",
        around(" ", scene.namespace(), "")
    );
    Verdict::new(PodSecurityDenied, what, remedy)
}

fn constraint(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        "any security context constraint",
        "any pod security policy",
        "podsecuritypolicy: unable to admit",
        "no providers available to validate pod",
    ])?;
    // Most of the message lists the constraints that the account may not use at all.
    let fields = re!(
        r#"((?:spec)?\.[\w.\[\]]+|capabilities\.add): (?:Invalid value|Forbidden): ((?:"[^"]*"|\[\]\w+\{[^}]*\}|[^:,]*)(?:: (?:\[[^\]]*\]|[^,\]])+)?)"#
    );
    let faults = some_of(
        fields.each(&clue.text).map(|[field, why]| format!("{} {why}", field.trim_start_matches('.'))),
        3,
    );
    let pod = clue.find(re!(r#"pods "([^"]+)""#));
    let kind = if clue.has(&["context constraint"]) {
        "security context constraint (SCC)"
    } else {
        "PodSecurityPolicy"
    };
    let what = format!(
        "cannot have its pods{}: no {kind} that its ServiceAccount may use admits them",
        around(" (", pod, ")")
    );
    let remedy = format!(
        "Drop what is refused from the pod's securityContext and volumes, or let its ServiceAccount use a {kind} that allows it."
    );
    Some(
        clue.verdict(PodSecurityDenied, what, remedy)
            .when(!faults.is_empty(), |verdict| verdict.quoting(&faults)),
    )
}

fn root(clue: &Clue) -> Option<Verdict> {
    clue.any(&["has runasnonroot", "breaks non-root policy"])?;
    let what = format!(
        "cannot start {}: it has runAsNonRoot, and its image{} does not name a user other than root by number",
        clue.scene.container_name(),
        around(" ", clue.scene.image(), "")
    );
    Some(clue.verdict(
        PodSecurityDenied,
        what,
        "Set securityContext.runAsUser to a number other than 0, or build the image with a numeric USER.",
    ))
}

/// A DaemonSet, StatefulSet or Job keeps no record of the refusal once its events have expired.
fn template(scene: &Scene, workload: &Object) -> Option<Verdict> {
    lacks_pods(workload).filter(|lacks| *lacks && workload.has("spec.template"))?;
    let namespace = scene.graph.get("Namespace", "", &workload.id.namespace).found()?;
    let level = namespace.label("pod-security.kubernetes.io/enforce");
    let checks = some_of(breaches(workload, level), 6);
    (!checks.is_empty()).then(|| {
        denied(scene, level, &checks)
            .likely()
            .because(&namespace.id, format!("pod-security.kubernetes.io/enforce: {level}"))
            .because(format!("template of {}", workload.id), checks)
    })
}

/// The checks of the Pod Security Standards that workloads commonly fail.
pub fn breaches(workload: &Object, level: &str) -> Vec<&'static str> {
    let spec = workload.pod_spec();
    let any = |test: &dyn Fn(&Value) -> bool| workload.containers().any(test);
    // A container's own setting overrides the pod's.
    let setting = |container: &Value, path: &str| {
        [container, spec]
            .into_iter()
            .map(|it| it.at("securityContext").at(path))
            .find(|it| !it.is_null())
            .cloned()
            .unwrap_or_default()
    };
    let adds = |allowed: &[&str]| {
        any(&|it| it.texts("securityContext.capabilities.add").any(|name| !allowed.contains(&name)))
    };
    let baseline = [
        ("hostPath volumes", spec.items("volumes").iter().any(|volume| volume.has("hostPath"))),
        ("hostNetwork", spec["hostNetwork"] == true),
        ("hostPID", spec["hostPID"] == true),
        ("hostIPC", spec["hostIPC"] == true),
        ("privileged", any(&|it| *it.at("securityContext.privileged") == true)),
        ("hostPort", any(&|it| it.items("ports").iter().any(|port| port.number("hostPort") > Some(0)))),
        ("non-default capabilities", adds(&BASELINE_CAPABILITIES)),
        ("seccompProfile Unconfined", any(&|it| setting(it, "seccompProfile.type") == "Unconfined")),
    ];
    let restricted = [
        (
            "allowPrivilegeEscalation != false",
            any(&|it| *it.at("securityContext.allowPrivilegeEscalation") != false),
        ),
        (
            "unrestricted capabilities",
            adds(&["NET_BIND_SERVICE"])
                || any(&|it| !it.texts("securityContext.capabilities.drop").any(|name| name == "ALL")),
        ),
        ("runAsNonRoot != true", any(&|it| setting(it, "runAsNonRoot") != true)),
        ("runAsUser=0", any(&|it| setting(it, "runAsUser") == 0)),
        ("seccompProfile", any(&|it| setting(it, "seccompProfile.type").is_null())),
        (
            "restricted volume types",
            spec.items("volumes")
                .iter()
                .any(|volume| !RESTRICTED_VOLUMES.iter().any(|kind| volume.has(kind))),
        ),
    ];
    let checks = match level {
        "baseline" => baseline.to_vec(),
        "restricted" => [&baseline[..], &restricted].concat(),
        _ => Vec::new(),
    };
    checks.into_iter().filter(|(_, broken)| *broken).map(|(name, _)| name).collect()
}
