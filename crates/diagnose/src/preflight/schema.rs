//! A custom resource against the structure that its CRD gives it. Patterns, bounds and CEL are left to a server.

use serde_json::Value;

use super::fields::{Misfit, below};
use crate::snapshot::Fields;
use crate::text::some_of;

pub fn faults(object: &Value, schema: &Value) -> Vec<Misfit> {
    let mut found = Vec::new();
    visit("", object, schema, &mut found);
    found
}

fn visit(path: &str, value: &Value, schema: &Value, found: &mut Vec<Misfit>) {
    let expected = match schema.text("type") {
        _ if value.is_null() || !schema.is_object() => return,
        "object" if !value.is_object() => "a mapping",
        "array" if !value.is_array() => "a list",
        "string" if !value.is_string() => "a string",
        "boolean" if !value.is_boolean() => "true or false",
        "number" if !value.is_number() => "a number",
        "integer" if value.as_f64().is_none_or(|number| number.fract() != 0.0) => "a whole number",
        _ => "",
    };
    if !expected.is_empty() {
        return found.push(Misfit::wrong_type(path, value, expected));
    }
    let choices = schema.items("enum");
    if !choices.is_empty() && !choices.contains(value) {
        let remedy = format!("Choose among {}.", some_of(choices.iter().map(|it| it.shown("")), 8));
        found.push(Misfit { path: path.into(), problem: "has a value that is not allowed".into(), remedy });
    }
    for (index, item) in value.items("").iter().enumerate() {
        visit(&format!("{path}[{index}]"), item, &schema["items"], found);
    }
    let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
    for (name, field) in value.entries("") {
        match schema["properties"].get(name).or(schema.get("additionalProperties")) {
            _ if is_resource && ["apiVersion", "kind", "metadata", "status"].contains(&name.as_str()) => {}
            Some(inner) => visit(&below(path, name), field, inner, found),
            None if schema["x-kubernetes-preserve-unknown-fields"] == true || !schema.has("type") => {}
            None => found.push(Misfit::unknown(
                path,
                name,
                schema.entries("properties").map(|(name, _)| name.as_str()),
            )),
        }
    }
    let lacking = |name: &&str| {
        value.is_object() && value[name].is_null() && !schema["properties"][name].has("default")
    };
    found.extend(schema.texts("required").filter(lacking).map(|name| Misfit {
        path: below(path, name),
        problem: "is required".into(),
        remedy: "Add it.".into(),
    }));
}
