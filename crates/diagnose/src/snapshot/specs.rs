//! What a snapshot keeps beyond [`slim`] when it is to tell what would happen: the specs of what is well.

use serde_json::{Value, json};

use super::slim::slim;
use super::{Fields, kinds};
use crate::ports::tenants::touches_host;

/// Returns the secret values that the object held.
pub fn slim_keeping_specs(kind: &str, body: &mut Value) -> Vec<String> {
    let names = |field| Value::Object(body.entries(field).map(|(key, _)| (key.clone(), "".into())).collect());
    let kept = match kind {
        "ConfigMap" | "Secret" => {
            ["data", "binaryData", "stringData"].map(|field| (field, names(field))).into()
        }
        "ServiceAccount" => vec![("imagePullSecrets", body["imagePullSecrets"].clone())],
        "StorageClass" => vec![("metadata", body["metadata"].clone())],
        "Node" => vec![("status", body["status"].clone())],
        "Pod" if !touches_host(&body["spec"]) => vec![("spec", footprint(&body["spec"]))],
        "ReplicaSet" if body.has("metadata.ownerReferences") => Vec::new(),
        _ if kind == "Pod" || kinds::WORKLOADS.contains(&kind) => vec![("spec", body["spec"].clone())],
        _ => Vec::new(),
    };
    let secrets = slim(kind, body);
    if let Some(fields) = body.as_object_mut() {
        fields.extend(kept.into_iter().map(|(field, value)| (field.into(), value)));
    }
    secrets
}

/// Of most pods, it matters only where they are and how much they take.
fn footprint(spec: &Value) -> Value {
    let sized = |list| {
        let size = |it: &Value| json!({"name": it["name"], "resources": it["resources"], "restartPolicy": it["restartPolicy"]});
        spec.items(list).iter().map(size).collect::<Value>()
    };
    json!({
        "nodeName": spec["nodeName"], "overhead": spec["overhead"], "resources": spec["resources"],
        "initContainers": sized("initContainers"), "containers": sized("containers"),
    })
}
