//! Converts a CRD from `apiextensions.k8s.io/v1beta1`, which Kubernetes stopped serving in 1.22.
//!
//! The old form kept unknown fields and took loose schemas. The result accepts and keeps at least what the
//! original did: a rule that v1 cannot express is dropped, never tightened.

use serde_json::{Map, Value, json};

use super::schema::{JUNCTORS, each_child};
use crate::{items, text};

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const APPROVAL: &str = "api-approved.kubernetes.io";

/// `spec` and each version are mappings.
pub fn convert(crd: &mut Value) {
    let old = crd["spec"].clone();
    let loose = old["preserveUnknownFields"] != false;
    let only = [json!({"name": old["version"], "served": true, "storage": true})];
    let listed = Some(items(&old["versions"])).filter(|listed| !listed.is_empty());
    let versions = listed.unwrap_or(&only).iter().map(|version| {
        let either =
            |own: &str, shared: &str| if version[own].is_null() { &old[shared] } else { &version[own] };
        let mut converted = version.clone();
        converted["schema"] =
            json!({"openAPIV3Schema": root(&either("schema", "validation")["openAPIV3Schema"], loose)});
        converted["subresources"] = either("subresources", "subresources").clone();
        let columns = either("additionalPrinterColumns", "additionalPrinterColumns").as_array();
        converted["additionalPrinterColumns"] =
            columns.map(|columns| columns.iter().map(column).collect::<Value>()).into();
        converted
    });
    let spec = &mut crd["spec"];
    (spec["versions"], spec["preserveUnknownFields"]) = (versions.collect(), Value::Null);
    if old["scope"].is_null() {
        spec["scope"] = "Namespaced".into();
    }
    if old["conversion"]["strategy"] == "Webhook" {
        let reviews =
            old["conversion"].get("conversionReviewVersions").cloned().unwrap_or(json!(["v1beta1"]));
        let webhook = json!({"clientConfig": old["conversion"]["webhookClientConfig"], "conversionReviewVersions": reviews});
        spec["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    }
    let reserved = [".k8s.io", ".kubernetes.io"].iter().any(|domain| text(&old["group"]).ends_with(domain));
    if reserved && crd["metadata"]["annotations"][APPROVAL].is_null() {
        crd["metadata"]["annotations"][APPROVAL] = "unapproved, converted from v1beta1".into();
    }
}

fn column(old: &Value) -> Value {
    let renamed = |(key, value): (&String, &Value)| (key.replace("JSONPath", "jsonPath"), value.clone());
    old.as_object().into_iter().flatten().map(renamed).collect::<Map<_, _>>().into()
}

fn root(old: &Value, loose: bool) -> Value {
    let mut schema = if old.is_object() { old.clone() } else { json!({PRESERVE: true}) };
    schema["type"] = "object".into();
    if loose {
        loosen(&mut schema);
        for (field, kind) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
            schema
                .pointer_mut(&format!("/properties/{field}"))
                .into_iter()
                .for_each(|own| *own = json!({"type": kind}));
        }
    }
    schema
}

fn loosen(schema: &mut Value) {
    if !schema.is_object() {
        *schema = json!({});
    }
    let Some(node) = schema.as_object_mut() else { return };
    node.retain(|key, value| {
        !JUNCTORS.contains(&key.as_str()) && !value.is_null() && (key != "items" || value.is_object())
    });
    if node.contains_key("properties") || node.get("additionalProperties").is_some_and(Value::is_boolean) {
        node.remove("additionalProperties");
    }
    let implied = [("properties", "object"), ("additionalProperties", "object"), ("items", "array")];
    if let Some((_, kind)) = implied.iter().find(|(key, _)| node.contains_key(*key)) {
        node.entry("type").or_insert((*kind).into());
    }
    match node.get("type").map(text) {
        Some("array") => drop(node.entry("items").or_insert(json!({}))),
        None if node.contains_key("x-kubernetes-int-or-string") => {}
        Some("object") | None if !node.contains_key("additionalProperties") => {
            drop(node.insert(PRESERVE.into(), true.into()))
        }
        _ => {}
    }
    each_child(node, loosen);
}

#[test]
fn an_old_crd_becomes_structural_and_keeps_unknown_fields() {
    let fields = json!({"spec": {"required": ["size"], "properties": {
        "size": {"anyOf": [{"type": "integer"}, {"type": "string"}]}, "tags": {"type": "array", "colour": "red"}}}});
    let old = json!({"apiVersion": "apiextensions.k8s.io/v1beta1", "kind": "CustomResourceDefinition", "metadata": {"name": "a"},
        "spec": {"group": "example.com", "version": "v1", "subresources": {"status": {}},
                 "additionalPrinterColumns": [{"name": "Size", "JSONPath": ".spec.size"}],
                 "validation": {"openAPIV3Schema": {"properties": fields}}}});
    let spec = json!({"type": "object", PRESERVE: true, "required": ["size"],
                      "properties": {"size": {PRESERVE: true}, "tags": {"type": "array", "items": {PRESERVE: true}}}});
    assert_eq!(
        super::current(&old).unwrap()["spec"],
        json!({"group": "example.com", "scope": "Namespaced", "versions": [{
            "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
            "additionalPrinterColumns": [{"name": "Size", "jsonPath": ".spec.size"}],
            "schema": {"openAPIV3Schema": {"type": "object", PRESERVE: true, "properties": {"spec": spec}}}}]})
    );
}
