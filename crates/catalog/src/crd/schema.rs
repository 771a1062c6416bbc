//! Walking a CRD's schema.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub const JUNCTORS: [&str; 4] = ["allOf", "anyOf", "oneOf", "not"];

const KEYWORDS: &str = "id $schema $ref description type format title default maximum exclusiveMaximum minimum \
    exclusiveMinimum maxLength minLength pattern maxItems minItems uniqueItems multipleOf enum maxProperties \
    minProperties required items allOf oneOf anyOf not properties additionalProperties patternProperties \
    dependencies additionalItems definitions externalDocs example nullable x-kubernetes-preserve-unknown-fields \
    x-kubernetes-embedded-resource x-kubernetes-int-or-string x-kubernetes-list-map-keys x-kubernetes-list-type \
    x-kubernetes-map-type x-kubernetes-validations";

/// Calls `visit` with each schema directly inside this one.
pub fn each_child(node: &mut Map<String, Value>, mut visit: impl FnMut(&mut Value)) {
    for (key, value) in node {
        match (key.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(&mut visit),
            ("items" | "allOf" | "anyOf" | "oneOf", Value::Array(entries)) => {
                entries.iter_mut().for_each(&mut visit)
            }
            ("items" | "additionalProperties" | "not", value @ Value::Object(_)) => visit(value),
            _ => {}
        }
    }
}

/// Drops unknown keywords, and those whose value is the same as their absence.
pub fn normalise(schema: &mut Value) {
    if schema.is_null() {
        *schema = Map::new().into();
    }
    let Some(node) = schema.as_object_mut() else { return };
    node.retain(|key, value| {
        let exact = ["default", "example", "additionalProperties", "items", "not"].contains(&key.as_str());
        let empty = *value == false
            || *value == ""
            || *value == Value::Array(vec![])
            || *value == Value::Object(Map::new());
        !value.is_null() && (exact || !empty) && KEYWORDS.split(' ').any(|known| known == key)
    });
    each_child(node, normalise);
}

/// Every schema by its path, which starts with `^`.
pub fn flatten(root: &Value) -> BTreeMap<String, &Map<String, Value>> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![("^".to_owned(), root)]);
    while let Some((path, schema)) = pending.pop() {
        let Some(node) = schema.as_object() else { continue };
        for (key, value) in node {
            match (key.as_str(), value) {
                ("properties", Value::Object(fields)) => {
                    pending.extend(fields.iter().map(|(name, field)| (format!("{path}.{name}"), field)));
                }
                ("items" | "allOf" | "anyOf" | "oneOf", Value::Array(entries)) => {
                    pending.extend(
                        entries
                            .iter()
                            .enumerate()
                            .map(|(index, entry)| (format!("{path}.{key}[{index}]"), entry)),
                    );
                }
                ("items" | "additionalProperties" | "not", _) => {
                    pending.push((format!("{path}.{key}"), value))
                }
                _ => {}
            }
        }
        found.insert(path, node);
    }
    found
}
