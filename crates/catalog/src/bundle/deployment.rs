//! An operator's Deployment.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::DeploymentSpec;
use muster_expr::Quantity;
use serde_json::{Map, Value, json};

use super::csv::Deployment;
use super::{Endpoint, Setting};
use crate::{items, text};

/// Each volume's name, its place, and what it calls the certificate and the key.
const CERTIFICATE_VOLUMES: [(&str, &str, &str); 2] = [
    ("webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"),
    ("apiservice-cert", "/apiserver.local.config/certificates", "apiserver"),
];

pub fn object(deployment: &Deployment, setting: &Setting) -> Result<Value, String> {
    let Deployment { name, label, spec } = deployment;
    // Going through the type drops misplaced fields, which published bundles have and a server refuses.
    let typed: DeploymentSpec = serde_path_to_error::deserialize(spec)
        .map_err(|error| format!("the spec of deployment {name:?} is malformed at {error}"))?;
    let mut spec = json!(typed);
    tidy(&mut spec);
    spec["revisionHistoryLimit"] = 1.into();

    let mut annotations = as_text(&setting.csv.metadata.annotations);
    annotations.extend(spec["template"]["metadata"]["annotations"].as_object().cloned().unwrap_or_default());
    annotations.insert("olm.targetNamespaces".into(), setting.watched.join(",").into());
    annotations.insert("olm.operatorNamespace".into(), setting.namespace.into());
    spec["template"]["metadata"]["annotations"] = annotations.into();

    if setting.csv.spec.webhookdefinitions.iter().any(|hook| hook.deployment_name == *name) {
        mount_certificate(&mut spec["template"]["spec"], &Endpoint::of(name, setting.namespace).secret);
    }
    let mut object =
        super::object("apps/v1", "Deployment", Some(setting.namespace), name, json!({"spec": spec}));
    if !label.is_empty() {
        object["metadata"]["labels"] = as_text(label).into();
    }
    Ok(object)
}

/// Authors leave the quotes off `certified: false`.
fn as_text(entries: &BTreeMap<String, Value>) -> Map<String, Value> {
    let quoted = |value: &Value| {
        if value.is_string() || value.is_null() { text(value).into() } else { value.to_string() }
    };
    entries.iter().map(|(key, value)| (key.clone(), quoted(value).into())).collect()
}

/// Writes values as the server will store them, so that they do not look like drift.
pub fn tidy(value: &mut Value) {
    const OFF_UNLESS_SET: [&str; 10] = [
        "readOnly",
        "hostNetwork",
        "hostPID",
        "hostIPC",
        "stdin",
        "tty",
        "paused",
        "initialDelaySeconds",
        "hostPort",
        "minReadySeconds",
    ];
    match value {
        Value::Array(entries) => entries.iter_mut().for_each(tidy),
        Value::Object(fields) => fields.retain(|key, value| {
            match key.as_str() {
                "labels" | "annotations" | "matchLabels" | "nodeSelector" | "volumeAttributes" => {}
                "limits" | "requests" => {
                    value.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(canonical)
                }
                "sizeLimit" => canonical(value),
                "resourceFieldRef" if value["divisor"].is_null() => value["divisor"] = "0".into(),
                _ => tidy(value),
            }
            let zero = OFF_UNLESS_SET.contains(&key.as_str()) && (*value == false || *value == 0);
            !(zero
                || value.as_array().is_some_and(Vec::is_empty)
                || (*value == "" && key != "storageClassName"))
        }),
        _ => {}
    }
}

fn canonical(amount: &mut Value) {
    if let Ok(quantity) = text(amount).parse::<Quantity>() {
        *amount = quantity.to_string().into();
    }
}

/// Whatever the author mounted under these names or in these places gives way.
fn mount_certificate(pod: &mut Value, secret: &str) {
    let mounts = items(&pod["containers"]).iter().flat_map(|container| items(&container["volumeMounts"]));
    let in_the_way =
        mounts.filter(|mount| CERTIFICATE_VOLUMES.iter().any(|(_, path, _)| mount["mountPath"] == *path));
    let displaced: Vec<Value> = in_the_way
        .map(|mount| mount["name"].clone())
        .chain(CERTIFICATE_VOLUMES.map(|(name, ..)| name.into()))
        .collect();
    let replace = |list: &mut Value, ours: [Value; 2]| {
        *list = items(list)
            .iter()
            .filter(|entry| !displaced.contains(&entry["name"]))
            .cloned()
            .chain(ours)
            .collect();
    };
    let volume = |(name, _, stem): (&str, &str, &str)| {
        let files = ["crt", "key"]
            .map(|part| json!({"key": format!("tls.{part}"), "path": format!("{stem}.{part}")}));
        json!({"name": name, "secret": {"secretName": secret, "items": files}})
    };
    replace(&mut pod["volumes"], CERTIFICATE_VOLUMES.map(volume));
    for container in pod["containers"].as_array_mut().into_iter().flatten() {
        replace(
            &mut container["volumeMounts"],
            CERTIFICATE_VOLUMES.map(|(name, path, _)| json!({"name": name, "mountPath": path})),
        );
    }
}
