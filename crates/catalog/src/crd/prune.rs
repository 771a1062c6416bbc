//! Drops from an object the fields that its CRD does not declare, as a server does on a plain create.

use serde_json::Value;

use crate::{items, text};

/// Leaves an object of another kind as it is.
pub fn prune(object: &mut Value, crd: &Value) {
    let spec = &crd["spec"];
    let own = |version: &&Value| {
        object["apiVersion"] == format!("{}/{}", text(&spec["group"]), text(&version["name"]))
    };
    if let Some(version) =
        items(&spec["versions"]).iter().find(own).filter(|_| object["kind"] == spec["names"]["kind"])
    {
        prune_value(object, &version["schema"]["openAPIV3Schema"], true);
    }
}

fn prune_value(value: &mut Value, schema: &Value, root: bool) {
    let whole = root || schema["x-kubernetes-embedded-resource"] == true;
    let open =
        schema["x-kubernetes-preserve-unknown-fields"] == true || schema["additionalProperties"] == true;
    match value {
        Value::Array(entries) if schema["items"].is_object() => {
            entries.iter_mut().for_each(|entry| prune_value(entry, &schema["items"], false))
        }
        Value::Object(fields) => fields.retain(|key, field| {
            let own = schema["properties"]
                .get(key)
                .or(schema.get("additionalProperties"))
                .filter(|own| own.is_object());
            match own {
                _ if whole && ["apiVersion", "kind", "metadata"].contains(&key.as_str()) => true,
                Some(own) => {
                    prune_value(field, own, false);
                    true
                }
                None => open,
            }
        }),
        _ => {}
    }
}

#[test]
fn only_declared_and_preserved_fields_stay() {
    use serde_json::json;

    let fields = json!({"list": {"items": {"properties": {"a": {}}}}, "free": {"x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1", "schema": {"openAPIV3Schema": {"properties": fields}}}]);
    let crd = json!({"spec": {"group": "example.com", "names": {"kind": "Secret"}, "versions": versions}});
    let kept = json!({"apiVersion": "example.com/v1", "kind": "Secret", "metadata": {"name": "a"}, "list": [{"a": 1}], "free": {"b": {"c": 2}}});
    let mut object = kept.clone();
    (object["old"], object["list"][0]["old"]) = (json!(1), json!(2));
    prune(&mut object, &crd);
    assert_eq!(object, kept);
}
