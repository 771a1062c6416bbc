//! Cuts an object down to what rules read, so that ten thousand pods fit in memory, and takes the
//! values of Secrets out of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Fields, kinds, truth};
use crate::text::is_secret_name;

/// Shorter values are ports, flags and user names, and masking them would garble every message.
const SHORTEST_SECRET: usize = 6;

/// Returns the secret values that the object held.
pub fn slim(kind: &str, body: &mut Value) -> Vec<String> {
    let mut secrets = Vec::new();
    if kind == "Secret" {
        secret_values(body, &mut secrets);
    }
    keep(
        body,
        "",
        &[
            "metadata",
            "spec",
            "status",
            "webhooks",
            "subsets",
            "endpoints",
            "provisioner",
            "volumeBindingMode",
        ],
    );
    keep(
        body,
        "metadata",
        &[
            "uid",
            "labels",
            "annotations",
            "generation",
            "creationTimestamp",
            "deletionTimestamp",
            "finalizers",
            "ownerReferences",
        ],
    );
    keep(body, "metadata/annotations", &["deployment.kubernetes.io/revision"]);
    if body.entries("metadata.annotations").next().is_none() {
        remove(body, "metadata", &["annotations"]);
    }
    match kind {
        "Pod" => pod(body, &mut secrets),
        "Node" => remove(
            body,
            "status",
            &["images", "volumesAttached", "volumesInUse", "runtimeHandlers", "capacity"],
        ),
        "CustomResourceDefinition" => keep(body, "spec", &["group"]),
        "ClusterServiceVersion" => keep(body, "spec", &["installModes"]),
        "CertificateSigningRequest" => keep(body, "spec", &["signerName", "username"]),
        "ManifestWorkReplicaSet" => keep(body, "spec", &["placementRefs"]),
        "ManifestWork" => work(body),
        "Deployment" | "ReplicaSet" | "StatefulSet" | "ReplicationController" if is_rolled_out(body) => {
            remove(body, "spec", &["template", "strategy"]);
        }
        _ if kinds::named(kind).is_none() => keep(body, "spec", &["suspend", "paused"]),
        _ => {}
    }
    secrets.retain(|value| value.len() >= SHORTEST_SECRET);
    secrets
}

fn is_rolled_out(workload: &Value) -> bool {
    let wanted = workload.number("spec.replicas").unwrap_or(1);
    workload.number("status.readyReplicas").unwrap_or(0) == wanted
        && workload.number("status.updatedReplicas").is_none_or(|updated| updated == wanted)
}

fn secret_values(secret: &Value, found: &mut Vec<String>) {
    let public =
        |key: &str| key.ends_with(".crt") || matches!(key, "namespace" | "cluster-name" | "agent-name");
    for (field, encoded) in [("data", true), ("stringData", false)] {
        for (_, value) in secret.entries(field).filter(|(key, _)| !public(key)) {
            let written = value.shown("");
            let decoded = STANDARD
                .decode(&written)
                .ok()
                .filter(|_| encoded)
                .and_then(|bytes| String::from_utf8(bytes).ok());
            // Logs are read by the line, so a file is masked by the line too.
            found.extend(
                decoded.as_ref().unwrap_or(&written).lines().take(200).map(|line| line.trim().to_owned()),
            );
            found.extend(Some(written).filter(|written| written.len() <= 512));
        }
    }
}

fn pod(body: &mut Value, secrets: &mut Vec<String>) {
    let ready =
        body.items("status.conditions").iter().any(|c| c["type"] == "Ready" && truth(c) == Some(true));
    let restarted = body.items("status.containerStatuses").iter().any(|c| c.number("restartCount") > Some(1));
    let quiet = (ready && !restarted || body.text("status.phase") == "Succeeded")
        && !body.has("metadata.deletionTimestamp");
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in list_at(body, list) {
            let named_secret = |variable: &&Value| is_secret_name(variable.text("name"));
            secrets.extend(
                container.items("env").iter().filter(named_secret).map(|variable| variable.shown("value")),
            );
            if let Some(Value::Array(variables)) = container.get_mut("env") {
                variables.retain(|variable| {
                    variable.has("valueFrom.secretKeyRef") || variable.has("valueFrom.configMapKeyRef")
                });
            }
            remove(
                container,
                "",
                &["volumeMounts", "terminationMessagePath", "terminationMessagePolicy", "lifecycle"],
            );
            if quiet {
                keep(container, "", &["name", "ports", "resources", "env", "envFrom"]);
                keep(container, "resources", &["requests"]);
            }
        }
    }
    if let Some(Value::Array(volumes)) = body.pointer_mut("/spec/volumes") {
        volumes.retain(|volume| !volume.text("name").starts_with("kube-api-access"));
        volumes.retain(|volume| !quiet || volume.has("persistentVolumeClaim") || volume.has("secret"));
    }
    for list in ["/status/initContainerStatuses", "/status/containerStatuses"] {
        for status in list_at(body, list) {
            keep(status, "", &["name", "image", "ready", "restartCount", "state", "lastState"]);
        }
    }
    remove(body, "status", &["podIPs", "hostIPs"]);
    if quiet {
        keep(body, "spec", &["containers", "nodeName", "hostNetwork", "volumes"]);
        keep(body, "status", &["phase", "podIP"]);
        if ready && let Some(Value::Object(status)) = body.get_mut("status") {
            status.insert("conditions".into(), json!([{"type": "Ready", "status": "True"}]));
        }
    }
}

/// Of its manifests, which may be Secrets, only the names stay.
fn work(body: &mut Value) {
    keep(body, "spec", &["workload"]);
    for manifest in list_at(body, "/spec/workload/manifests") {
        keep(manifest, "", &["kind", "metadata"]);
        keep(manifest, "metadata", &["name", "namespace"]);
    }
    for entry in list_at(body, "/status/resourceStatus/manifests") {
        remove(entry, "", &["statusFeedback"]);
        if let Some(Value::Array(conditions)) = entry.get_mut("conditions") {
            conditions.retain(|c| {
                truth(c) != Some(true)
                    || !matches!(c.text("type"), "Applied" | "Available" | "Healthy" | "StatusFeedbackSynced")
            });
        }
    }
}

fn list_at<'v>(body: &'v mut Value, pointer: &str) -> impl Iterator<Item = &'v mut Value> + use<'v> {
    body.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

fn keep(body: &mut Value, path: &str, keys: &[&str]) {
    retain(body, path, |key| keys.contains(&key));
}

fn remove(body: &mut Value, path: &str, keys: &[&str]) {
    retain(body, path, |key| !keys.contains(&key));
}

fn retain(body: &mut Value, path: &str, wanted: impl Fn(&str) -> bool) {
    let place = path.split('/').filter(|key| !key.is_empty()).try_fold(body, |value, key| value.get_mut(key));
    if let Some(Value::Object(fields)) = place {
        fields.retain(|key, _| wanted(key));
    }
}
