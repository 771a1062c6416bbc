//! Objects that others name: accounts, ConfigMaps, Secrets and their keys, claims, classes and roles.

use serde_json::Value;

use super::{ImageAnswer, MANIFEST, Outlook};
use crate::Cause::{self, *};
use crate::graph::Lookup;
use crate::rules::references;
use crate::snapshot::{Fields, Object};
use crate::text::{around, some_of};
use crate::verdict::Verdict;

/// Kubernetes or OpenShift puts these into every namespace, or has them from the start.
const GIVEN: [(&str, &str); 5] = [
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("ConfigMap", "openshift-service-ca.crt"),
    ("PriorityClass", "system-cluster-critical"),
    ("PriorityClass", "system-node-critical"),
];
const DEFAULT_CLASS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

pub(super) fn check(outlook: &mut Outlook) {
    for workload in outlook.proposal.workloads() {
        let (spec, namespace) = (workload.pod_spec(), workload.id.namespace.as_str());
        let mut require = |cause, kind, namespace, name| {
            absence(outlook, cause, "cannot have its pods", (kind, namespace, name))
                .into_iter()
                .for_each(|it| outlook.warn(workload, it));
        };
        require(ServiceAccountMissing, "ServiceAccount", namespace, account(spec));
        require(ConfigMissing, "PriorityClass", "", spec.text("priorityClassName"));
        require(ConfigMissing, "RuntimeClass", "", spec.text("runtimeClassName"));
        claims(outlook, workload);
        settings(outlook, workload);
        pull_secrets(outlook, workload);
    }
    for claim in outlook.proposal.of_kind("PersistentVolumeClaim") {
        unbound(outlook, &claim.id.namespace, &claim.id.name, &claim.body)
            .into_iter()
            .for_each(|it| outlook.warn(claim, it));
    }
    for binding in
        outlook.proposal.of_kind("RoleBinding").chain(outlook.proposal.of_kind("ClusterRoleBinding"))
    {
        let (kind, namespace) = if binding.text("roleRef.kind") == "Role" {
            ("Role", binding.id.namespace.as_str())
        } else {
            ("ClusterRole", "")
        };
        let verdict = absence(
            outlook,
            RbacForbidden,
            "grants nothing",
            (kind, namespace, binding.text("roleRef.name")),
        );
        // Manifests often bind a role that only some distributions have.
        verdict.into_iter().for_each(|it| outlook.warn(binding, it.possible()));
    }
}

pub(super) fn account(spec: &Value) -> &str {
    ["serviceAccountName", "serviceAccount"]
        .iter()
        .map(|field| spec.text(field))
        .find(|name| !name.is_empty())
        .unwrap_or("default")
}

fn absence(
    outlook: &mut Outlook,
    cause: Cause,
    effect: &str,
    (kind, namespace, name): (&str, &str, &str),
) -> Option<Verdict> {
    (!GIVEN.contains(&(kind, name)) && outlook.need(kind, namespace, name).is_absent()).then(|| {
        let place = around(" in namespace ", namespace, "");
        let remedy =
            format!("Add the {kind} {name} to the input, create it{place} first, or correct the reference.");
        Verdict::new(cause, format!("{effect}: the {kind} {name} does not exist{place}"), remedy)
            .fault(format!("{kind} {namespace}/{name}"))
            .because(MANIFEST, format!("refers to {kind} {name}"))
    })
}

fn settings(outlook: &mut Outlook, workload: &Object) {
    let namespace = &workload.id.namespace;
    for (kind, name, reference) in references(workload).into_iter().filter(|(.., it)| it["optional"] != true)
    {
        if let Some(verdict) = absence(outlook, ConfigMissing, "cannot start", (kind, namespace, name)) {
            outlook.warn(workload, verdict);
        }
        let Some(holder) = outlook.get(kind, namespace, name).found() else { continue };
        let (known, live) = (holder.keys(), outlook.graph.get(kind, namespace, name).found());
        // One that is applied empty is there for a controller to fill.
        if outlook.proposal.get(&holder.id).is_some()
            && (known.is_empty() || holder.text("type").ends_with("service-account-token"))
        {
            continue;
        }
        let wanted = reference.items("items").iter().chain([reference]).map(|it| it.text("key"));
        for key in wanted.filter(|key| !key.is_empty() && !known.contains(key)) {
            let remedy = format!(
                "Add the key {key} to it, correct the reference, or mark that optional.{}",
                around(" It has ", &some_of(&known, 6), ".")
            );
            let verdict = Verdict::new(
                ConfigMissing,
                format!("cannot start: the {kind} {name} has no key {key}"),
                remedy,
            );
            let verdict =
                verdict.fault(format!("{} {key}", holder.id)).because(MANIFEST, format!("key: {key}"));
            // The key stays if another writer put it there.
            outlook.warn(
                workload,
                verdict.when(live.is_some_and(|it| it.keys().contains(&key)), Verdict::possible),
            );
        }
    }
}

/// The kubelet goes on without a pull secret, which matters only if the registry wants one.
fn pull_secrets(outlook: &mut Outlook, workload: &Object) {
    let found =
        |it: &Value| matches!(outlook.answers.images.get(it.text("image")), Some(ImageAnswer::Found(_)));
    let harmless = workload.containers().all(found);
    for secret in workload.pod_spec().items("imagePullSecrets") {
        let named = ("Secret", workload.id.namespace.as_str(), secret.text("name"));
        if let Some(verdict) = absence(outlook, ConfigMissing, "cannot use its pull secret", named) {
            outlook.warn(workload, verdict.likely().when(harmless, Verdict::possible));
        }
    }
}

fn claims(outlook: &mut Outlook, workload: &Object) {
    let namespace = workload.id.namespace.as_str();
    let templates = workload.items("spec.volumeClaimTemplates");
    let mut verdicts = Vec::new();
    for volume in workload.pod_spec().items("volumes") {
        let name = volume.text("persistentVolumeClaim.claimName");
        if templates.iter().any(|it| *it.at("metadata.name") == volume["name"]) {
            continue;
        }
        verdicts.extend(absence(
            outlook,
            PvcNotFound,
            "cannot be scheduled",
            ("PersistentVolumeClaim", namespace, name),
        ));
        if let Lookup::Found(claim) = outlook.graph.get("PersistentVolumeClaim", namespace, name) {
            verdicts.extend(unbound(outlook, namespace, name, &claim.body));
        }
        if let Some(template) = volume.get("ephemeral") {
            verdicts.extend(unbound(
                outlook,
                namespace,
                &format!("{}-{}", workload.id.name, volume.text("name")),
                &template["volumeClaimTemplate"],
            ));
        }
    }
    for template in templates {
        let first = format!("{}-{}-0", template.text("metadata.name"), workload.id.name);
        verdicts.extend(unbound(outlook, namespace, &first, template));
    }
    verdicts.into_iter().for_each(|verdict| outlook.warn(workload, verdict));
}

/// A class need not exist, as long as a volume carries its name.
fn unbound(outlook: &mut Outlook, namespace: &str, name: &str, claim: &Value) -> Option<Verdict> {
    let live = outlook.graph.get("PersistentVolumeClaim", namespace, name).found();
    if claim.has("spec.volumeName") || live.is_some_and(|it| it.text("status.phase") == "Bound") {
        return None;
    }
    let class = claim.at("spec.storageClassName").as_str();
    let (classes, all_classes) = outlook.list("StorageClass", "");
    let is_default =
        |class: &Object| DEFAULT_CLASS.iter().any(|key| class.at("metadata.annotations")[key] == "true");
    if classes.iter().any(|it| class.map_or_else(|| is_default(it), |name| it.id.name == name)) {
        return None;
    }
    if !all_classes {
        outlook.unknown.extend(
            class.filter(|name| !name.is_empty()).map(|name| crate::Subject::new("StorageClass", "", name)),
        );
        return None;
    }
    let (volumes, all_volumes) = outlook.list("PersistentVolume", "");
    let fits = |volume: &&Object| {
        volume.text("spec.storageClassName") == class.unwrap_or_default()
            && ["", name].contains(&volume.text("spec.claimRef.name"))
    };
    let lack = match class {
        _ if volumes.iter().any(fits) => return None,
        None => "it names no StorageClass, and none is the default".into(),
        Some("") => "it asks for a PersistentVolume without a class, and none is free".into(),
        Some(class) => format!("its StorageClass {class} does not exist"),
    };
    let known = around(" (", &some_of(classes.iter().map(|it| &it.id.name), 4), ")");
    let remedy = format!(
        "Name a StorageClass that exists{known}, or create that class or a PersistentVolume that fits."
    );
    let verdict = Verdict::new(PvcUnbound, format!("gets no volume for the claim {name}: {lack}"), remedy);
    Some(verdict.fault(format!("class {class:?}")).when(!all_volumes, Verdict::likely))
}
