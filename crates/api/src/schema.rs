//! Turns the JSON Schema of a type into the structural schema that a CRD needs.
//!
//! An `Option` means "may be absent", never "may be null": the few nullable fields say so themselves.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

/// The key of a label, taint or condition: a name with an optional DNS prefix.
pub const QUALIFIED_NAME: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$";
pub const DNS_LABEL: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub const DNS_SUBDOMAIN: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$";

/// A field cannot reach its parent's `required` list, so it leaves this mark for [`structural`] to move.
const REQUIRED_MARK: &str = "x-muster-required";

pub fn required(schema: &mut Schema) {
    schema.insert(REQUIRED_MARK.into(), true.into());
}

pub fn no_default(schema: &mut Schema) {
    schema.remove("default");
}

/// A list whose entries are identified, and merged by server-side apply, by these space-separated fields.
pub fn keyed(keys: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("x-kubernetes-list-type".into(), "map".into());
        schema.insert("x-kubernetes-list-map-keys".into(), keys.split(' ').collect());
    }
}

/// Undoes [`keyed`], for the conditions of kinds whose upstream schema replaces the list whole.
pub fn unkeyed(schema: &mut Schema) {
    schema.remove("x-kubernetes-list-type");
    schema.remove("x-kubernetes-list-map-keys");
}

/// A CEL rule that the API server checks, and what it says when the rule fails.
pub fn rule(rule: &'static str, message: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("x-kubernetes-validations".into(), json!([{"rule": rule, "message": message}]));
    }
}

pub fn structural<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    restructure(&mut schema);
    schema
}

fn restructure(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    schema.remove("title");
    forbid_null(schema);
    if schema.contains_key("x-kubernetes-int-or-string") {
        schema.insert("anyOf".into(), json!([{"type": "integer"}, {"type": "string"}]));
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    for child in ["items", "additionalProperties"] {
        schema.get_mut(child).map(restructure);
    }

    let mut required = Vec::new();
    for (name, property) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
    {
        restructure(property);
        if property.as_object_mut().and_then(|property| property.remove(REQUIRED_MARK)).is_some() {
            required.push(name.clone());
        }
    }
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
}

fn forbid_null(schema: &mut Map<String, Value>) {
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(only) = types.iter().find(|name| *name != "null").cloned()
    {
        schema.insert("type".into(), only);
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
}
