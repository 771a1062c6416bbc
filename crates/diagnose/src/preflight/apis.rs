//! Whether the API server would take each object: by its own word where it was asked, and otherwise by
//! what is known of Kubernetes and of the CRDs in the input.

use super::{DryRun, MANIFEST, Outlook, schema, shape, typed};
use crate::Cause::*;
use crate::clue::{Origin, Scene};
use crate::rules::{self, Reading};
use crate::snapshot::{Fields, Object};
use crate::text::{around, clip, redact, some_of};
use crate::verdict::Verdict;

/// A version, the kinds that left it (none for all), the N of Kubernetes 1.N that dropped them, and their successor.
const REMOVED: &[(&str, &[&str], u32, &str)] = &[
    ("extensions/v1beta1", &["Deployment", "DaemonSet", "ReplicaSet"], 16, "apps/v1"),
    ("extensions/v1beta1", &["NetworkPolicy"], 16, "networking.k8s.io/v1"),
    ("extensions/v1beta1", &["Ingress"], 22, "networking.k8s.io/v1"),
    ("extensions/v1beta1", &["PodSecurityPolicy"], 16, "Pod Security admission"),
    ("apps/v1beta1", &[], 16, "apps/v1"),
    ("apps/v1beta2", &[], 16, "apps/v1"),
    (
        "admissionregistration.k8s.io/v1beta1",
        &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"],
        22,
        "admissionregistration.k8s.io/v1",
    ),
    ("apiextensions.k8s.io/v1beta1", &[], 22, "apiextensions.k8s.io/v1"),
    ("apiregistration.k8s.io/v1beta1", &[], 22, "apiregistration.k8s.io/v1"),
    ("certificates.k8s.io/v1beta1", &["CertificateSigningRequest"], 22, "certificates.k8s.io/v1"),
    ("coordination.k8s.io/v1beta1", &["Lease"], 22, "coordination.k8s.io/v1"),
    ("networking.k8s.io/v1beta1", &["Ingress", "IngressClass"], 22, "networking.k8s.io/v1"),
    ("rbac.authorization.k8s.io/v1beta1", &[], 22, "rbac.authorization.k8s.io/v1"),
    ("scheduling.k8s.io/v1beta1", &["PriorityClass"], 22, "scheduling.k8s.io/v1"),
    (
        "storage.k8s.io/v1beta1",
        &["CSIDriver", "CSINode", "StorageClass", "VolumeAttachment"],
        22,
        "storage.k8s.io/v1",
    ),
    ("batch/v1beta1", &[], 25, "batch/v1"),
    ("discovery.k8s.io/v1beta1", &[], 25, "discovery.k8s.io/v1"),
    ("autoscaling/v2beta1", &[], 25, "autoscaling/v2"),
    ("policy/v1beta1", &["PodDisruptionBudget"], 25, "policy/v1"),
    ("policy/v1beta1", &["PodSecurityPolicy"], 25, "Pod Security admission"),
    ("node.k8s.io/v1beta1", &[], 25, "node.k8s.io/v1"),
    ("autoscaling/v2beta2", &[], 26, "autoscaling/v2"),
    ("flowcontrol.apiserver.k8s.io/v1beta1", &[], 26, "flowcontrol.apiserver.k8s.io/v1"),
    ("flowcontrol.apiserver.k8s.io/v1beta2", &[], 29, "flowcontrol.apiserver.k8s.io/v1"),
    ("flowcontrol.apiserver.k8s.io/v1beta3", &[], 32, "flowcontrol.apiserver.k8s.io/v1"),
];

pub(super) fn check(outlook: &mut Outlook) {
    let mut unchecked = Vec::new();
    for object in &outlook.proposal.objects {
        let mut verdicts = Vec::new();
        let answer = outlook.answers.objects.get(&object.id);
        let redefined = outlook.proposal.definition(&object.body).is_some();
        match answer {
            Some(DryRun::NotServed(others)) if !redefined => {
                verdicts.push(not_served(object, &some_of(others, 3)))
            }
            // The server has judged it by the CRD that the input is about to replace.
            Some(DryRun::Refused(message)) => verdicts.extend(
                Some(refusal(outlook, message)).filter(|it| !redefined || it.cause != ManifestInvalid),
            ),
            Some(DryRun::Inconclusive(why)) => {
                outlook.forecast.skip(format!("whether the server accepts {}", object.id), redact(why))
            }
            _ => {}
        }
        let settled = answer == Some(&DryRun::Accepted)
            || verdicts.iter().any(|it| matches!(it.cause, ManifestInvalid | ApiNotServed));
        if !settled || redefined {
            match unaided(outlook, object, answer.is_some()) {
                Some(found) => verdicts.extend(found),
                None => unchecked.push(object.text("kind")),
            }
        }
        verdicts.extend(shape::probes(object));
        verdicts.into_iter().for_each(|verdict| outlook.warn(object, verdict));
    }
    if !unchecked.is_empty() {
        outlook
            .forecast
            .skip(format!("the fields of {}", some_of(unchecked, 8)), "only a cluster has their schemas");
    }
}

/// What a server's message means, by the diagnoser's own rules.
pub(super) fn refusal(outlook: &Outlook, message: &str) -> Verdict {
    let source = "dry run on the API server".into();
    let clue = Scene::of(&outlook.graph, None).clue(Origin::Status, source, "", message, 0);
    let verdict = match rules::read(&clue) {
        Reading::Verdict(verdict)
            if verdict.cause != ManifestInvalid || verdict.remedy.contains("cannot be changed") =>
        {
            *verdict
        }
        _ => clue.verdict(
            ManifestInvalid,
            "is refused by the API server",
            "Correct the manifest where the message says.",
        ),
    };
    let quote = if verdict.cause == ManifestInvalid { clip(&clue.text, 400) } else { verdict.quote.clone() };
    // Each right that one identity lacks is a fault of its own.
    let fault = if verdict.cause == RbacForbidden { verdict.what.clone() } else { verdict.fault.clone() };
    Verdict { confidence: crate::Confidence::Certain, quote, fault, ..verdict }
}

fn not_served(object: &Object, instead: &str) -> Verdict {
    let (kind, version) = (object.text("kind"), object.text("apiVersion"));
    let remedy = match instead {
        "" => "Install the CRD that defines it first, or correct its apiVersion and kind (`kubectl api-resources`).".into(),
        _ => format!("Write it for {instead}."),
    };
    Verdict::new(ApiNotServed, format!("is a {kind} in {version}, which the cluster does not serve"), remedy)
        .fault(format!("{version} {kind}"))
        .because(MANIFEST, format!("apiVersion: {version}"))
}

/// `None` if its kind is not known.
fn unaided(outlook: &Outlook, object: &Object, served: bool) -> Option<Vec<Verdict>> {
    let (kind, version) = (object.text("kind"), object.text("apiVersion"));
    let removed = REMOVED
        .iter()
        .find(|(old, kinds, ..)| *old == version && (kinds.is_empty() || kinds.contains(&kind)));
    if let Some((.., since, instead)) = removed {
        let gone = !served && outlook.answers.minor_version.is_none_or(|minor| minor >= *since);
        let what = format!("is a {kind} in {version}, which Kubernetes does not serve since 1.{since}");
        return gone.then(|| vec![Verdict { what, ..not_served(object, instead) }]);
    }
    let faults = match outlook.proposal.definition(&object.body) {
        Some((_, Some(served))) => schema::faults(&object.body, served.at("schema.openAPIV3Schema")),
        Some((crd, None)) if crd.text("apiVersion").ends_with("/v1") => {
            let versions = crd.items("spec.versions").iter().filter(|it| it["served"] != false);
            let versions =
                some_of(versions.map(|it| format!("{}/{}", crd.text("spec.group"), it.text("name"))), 3);
            let what = format!(
                "is a {kind} in {version}, which its CRD does not serve{}",
                around(": it has ", &versions, "")
            );
            return Some(vec![Verdict { what, ..not_served(object, &versions) }]);
        }
        _ => match typed::faults(&object.body) {
            Some(faults) => faults,
            None if kind == "CustomResourceDefinition" => Vec::new(),
            // Groups without a dot are Kubernetes' own, so no CRD can supply the kind.
            None => {
                let home =
                    typed::home_of(kind).filter(|_| !version.contains('.') && version != "autoscaling/v1")?;
                return Some(vec![not_served(object, home)]);
            }
        },
    };
    Some(faults.into_iter().map(|fault| fault.verdict()).chain(shape::contradictions(object)).collect())
}
