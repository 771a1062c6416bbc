//! What an API server refuses to store: over quota, or not valid.

use super::Area;
use super::scheduling::requests;
use crate::Cause::*;
use crate::cause::Depth;
use crate::clue::{Clue, Origin, Scene};
use crate::finding::namespace_flag;
use crate::snapshot::{Fields, Object, quantity};
use crate::symptom::workload::lacks_pods;
use crate::text::{around, word};
use crate::verdict::Verdict;

pub const AREA: Area = Area { wording: &[quota, limit_range, invalid, denied], state: &[over_quota] };

fn quota(clue: &Clue) -> Option<Verdict> {
    clue.any(&["exceeded quota", "failed quota", "insufficient quota to"])?;
    let name = clue.find(re!(r"quota: ([\w.-]*\w)"));
    let verdict = match re!(r"must specify (.*)").find(&clue.text) {
        Some(fields) => Verdict::new(
            QuotaExceeded,
            format!(
                "is refused by ResourceQuota {name}: its pods must specify {}",
                crate::text::clip(fields, 200)
            ),
            "Set those requests and limits on every container, or add a LimitRange with defaults.",
        ),
        None => exceeds(name, clue.scene.namespace(), clue.find(re!(r#"requested: .*?limited: [^\s"]*\w"#))),
    };
    let refused = clue.find(re!(r#"\w+ "[^"]+" is forbidden"#));
    let verdict =
        verdict.fault(format!("{}/{name}", clue.scene.namespace())).because(&clue.source, clue.excerpt(800));
    Some(verdict.when(clue.scene.object.is_none_or(|object| object.id.name.is_empty()), |verdict| {
        verdict.quoting(refused)
    }))
}

pub fn exceeds(name: &str, namespace: &str, figures: &str) -> Verdict {
    let remedy = format!(
        "Raise the quota (`kubectl describe quota {}{}`), free some of it, or ask for less.",
        word(name),
        namespace_flag(namespace)
    );
    Verdict::new(
        QuotaExceeded,
        format!("would exceed ResourceQuota {name}{}", around(" (", figures, ")")),
        remedy,
    )
}

fn limit_range(clue: &Clue) -> Option<Verdict> {
    clue.any(&[
        " usage per container is",
        " usage per pod is",
        " usage per persistentvolumeclaim is",
        "limit to request ratio per",
    ])?;
    let remedy = format!(
        "Keep its requests and limits within the range (`kubectl describe limitrange{}`), or widen that.",
        clue.scene.flag()
    );
    Some(clue.verdict(QuotaExceeded, "is refused by the namespace's LimitRange", remedy))
}

fn over_quota(scene: &Scene, workload: &Object) -> Option<Verdict> {
    lacks_pods(workload).filter(|lacks| *lacks && workload.has("spec.template"))?;
    let (asked, limits) = (requests(workload, "requests"), requests(workload, "limits"));
    let unscoped = |quota: &&Object| !quota.has("spec.scopes") && !quota.has("spec.scopeSelector");
    scene.graph.list("ResourceQuota", &workload.id.namespace).filter(unscoped).find_map(|quota| {
        quota.entries("status.hard").find_map(|(resource, hard)| {
            let more = match resource.split_once('.') {
                _ if matches!(resource.as_str(), "pods" | "count/pods") => "1".parse().ok()?,
                Some(("limits", name)) => *limits.get(name)?,
                Some(("requests", name)) => *asked.get(name)?,
                _ => *asked.get(resource)?,
            };
            let (hard, used) = (quantity(hard)?, quantity(&quota.at("status.used")[resource])?);
            (used.nanos().saturating_add(more.nanos()) > hard.nanos()).then(|| {
                let figures = format!("requested: {resource}={more}, used: {used}, limited: {hard}");
                exceeds(&quota.id.name, &quota.id.namespace, &figures)
                    .likely()
                    .because(&quota.id, figures)
                    .fault(format!("{}/{}", quota.id.namespace, quota.id.name))
            })
        })
    })
}

fn invalid(clue: &Clue) -> Option<Verdict> {
    if clue
        .any(&["does not allow this method on the requested resource", "an empty namespace may not be set"])
        .is_some()
    {
        let remedy =
            "Set metadata.namespace in the manifest. Nothing supplies a default where it is applied from.";
        return Some(
            clue.verdict(
                ManifestInvalid,
                "is refused, as happens to a namespaced object whose manifest has no namespace",
                remedy,
            )
            .likely(),
        );
    }
    let by_server = [
        "\" is invalid",
        "strict decoding error",
        "error validating data",
        "field not declared in schema",
        "field is immutable",
        "typed patch object",
        "cannot be handled as a",
        "object 'kind' is missing",
        "does not match the namespace sent",
        "request entity too large",
        "request is too large",
        "validationerror(",
        "the size of manifests",
        "error converting yaml to json",
        "error validating existing crs",
        "crd upgrade safety",
        "crdupgradesafety",
        "resource name may not be empty",
        "name or generatename is required",
    ];
    // A program may say these of its own settings.
    let by_anyone = [
        "unknown field",
        "cannot unmarshal",
        "required value",
        "invalid value:",
        "unsupported value:",
        "is invalid:",
        "invalidconfiguration",
        "unsupported bundle",
    ];
    let sure = clue.any(&by_server).is_some();
    if !sure && (clue.origin == Origin::Log || clue.any(&by_anyone).is_none())
        || clue.has(&["conversion webhook"])
    {
        return None;
    }
    let remedy = if clue.has(&["immutable", "updates to statefulset"]) {
        "That field cannot be changed. Put its old value back, or delete the object so that it is made anew."
    } else {
        "Correct the manifest where the message says. `kubectl apply --dry-run=server` checks it without changing anything."
    };
    let what = if clue.scene.object.is_some() {
        "has a manifest that is refused as invalid"
    } else {
        "is refused: its manifest is invalid"
    };
    Some(
        clue.verdict(ManifestInvalid, what, remedy)
            .when(!sure, |verdict| verdict.likely().depth(Depth::Link)),
    )
}

fn denied(clue: &Clue) -> Option<Verdict> {
    clue.any(&["denied the request", "denied request"])?;
    let judge = clue.find(re!(r#"(?:webhook|ValidatingAdmissionPolicy) ["'][^"']+["']"#));
    let verdict = clue.verdict(
        ManifestInvalid,
        format!("is refused by the admission {judge}"),
        "Change the manifest as the message asks, or have the policy's owner make an exception.",
    );
    Some(verdict.depth(Depth::Link))
}
