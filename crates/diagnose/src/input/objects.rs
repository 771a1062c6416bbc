//! Finds the Kubernetes objects in a parsed document, opening lists and checking what identifies each.

use serde_json::{Map, Value};

use super::Problem;
use super::error::{Fault, quoted_key};
use super::tree::{Lines, Tree};

type Fields = Map<String, Value>;

/// Calls `found` with the line and value of each object. An empty document has none.
pub fn collect(document: Tree, found: &mut impl FnMut(usize, Value)) -> Result<(), Fault> {
    match document.value {
        Value::Null => Ok(()),
        Value::Array(entries) => collect_entries(entries, document.lines, None, found),
        value => collect_object(value, document.lines, found),
    }
}

/// The type of the items of a list such as `PodList`, which an API server leaves out of them.
struct ItemType {
    api_version: Value,
    kind: Value,
}

fn collect_entries(
    entries: Vec<Value>,
    lines: Lines,
    item_type: Option<ItemType>,
    found: &mut impl FnMut(usize, Value),
) -> Result<(), Fault> {
    let mut entry_lines = lines.entries.into_iter();
    for mut entry in entries {
        if let (Some(item_type), Value::Object(fields)) = (&item_type, &mut entry) {
            // An item of some other kind must not be given this list's API group.
            if *fields.entry("kind").or_insert_with(|| item_type.kind.clone()) == item_type.kind {
                fields.entry("apiVersion").or_insert_with(|| item_type.api_version.clone());
            }
        }
        // Items that a merge key supplied have no lines of their own.
        let lines = entry_lines.next().unwrap_or(Lines { start: lines.start, entries: Vec::new() });
        collect_object(entry, lines, found)?;
    }
    Ok(())
}

fn collect_object(value: Value, lines: Lines, found: &mut impl FnMut(usize, Value)) -> Result<(), Fault> {
    let line = lines.start;
    let Value::Object(mut fields) = value else {
        return Err(Problem::NotAnObject { found: describe(&value) }.at(line));
    };
    let Some(item_kind) = listed_kind(&fields) else {
        check(&fields).map_err(|problem| problem.at(line))?;
        found(line, fields.into());
        return Ok(());
    };
    let item_type = (!item_kind.is_empty()).then(|| ItemType {
        api_version: fields.get("apiVersion").cloned().unwrap_or_default(),
        kind: item_kind.into(),
    });
    match fields.remove("items") {
        Some(Value::Array(entries)) => collect_entries(entries, lines, item_type, found),
        Some(Value::Null) => Ok(()),
        Some(other) => Err(wrong_type("items", "a list", &other, "start each item with a dash").at(line)),
        None => Err(Problem::MissingField { field: "items" }.at(line)),
    }
}

/// What a list holds: `Pod` for a `PodList`, nothing in particular for a `List`. A custom resource
/// may also be called `AllowList`, but it has a name, and no objects as its items.
fn listed_kind(fields: &Fields) -> Option<&str> {
    let item_kind = fields.get("kind")?.as_str()?.strip_suffix("List")?;
    let named = fields.get("metadata").is_some_and(|metadata| metadata.get("name").is_some());
    let items = fields.get("items");
    let holds_objects = items.is_some_and(|items| items[0].get("metadata").is_some());
    (item_kind.is_empty() || holds_objects || (items.is_some() && !named)).then_some(item_kind)
}

fn check(fields: &Fields) -> Result<(), Problem> {
    let api_version = text(fields.get("apiVersion"), "apiVersion")?;
    let kind = text(fields.get("kind"), "kind")?;
    if api_version.map_or(kind == Some("Kustomization"), |v| v.starts_with("kustomize.config.k8s.io/")) {
        return Err(Problem::Kustomization);
    }
    let api_version = api_version.ok_or(Problem::MissingField { field: "apiVersion" })?;
    kind.ok_or(Problem::MissingField { field: "kind" })?;
    if !api_version.splitn(2, '/').all(is_path_segment) {
        let remedy = "write it as VERSION or GROUP/VERSION, such as v1 or apps/v1";
        return Err(Problem::InvalidField { field: "apiVersion", remedy });
    }

    let missing_name = Problem::MissingField { field: "metadata.name" };
    if fields.contains_key("items") && fields.get("metadata").and_then(|found| found.get("name")).is_none() {
        let remedy = "a list of items has the kind List, or one that ends in List";
        return Err(Problem::InvalidField { field: "kind", remedy });
    }
    let Some(metadata) = mapping(fields.get("metadata"), "metadata")? else { return Err(missing_name) };
    for (key, field) in [("name", "metadata.name"), ("namespace", "metadata.namespace")] {
        if text(metadata.get(key), field)?.is_some_and(|value| !is_path_segment(value)) {
            let remedy = "it cannot be . or .., nor contain /, % or control characters";
            return Err(Problem::InvalidField { field, remedy });
        }
    }
    if text(metadata.get("name"), "metadata.name")?.is_none() {
        return Err(if metadata.contains_key("generateName") {
            Problem::GeneratedName
        } else {
            missing_name
        });
    }
    for (key, field) in [("labels", "metadata.labels"), ("annotations", "metadata.annotations")] {
        for (key, value) in mapping(metadata.get(key), field)?.into_iter().flatten() {
            if !value.is_string() {
                text(Some(value), &format!("{field}[{}]", quoted_key(key)))?;
            }
        }
    }
    Ok(())
}

/// These fields become parts of a URL.
fn is_path_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(|c: char| c == '/' || c == '%' || c.is_control())
}

/// A string field. Null and empty count as absent, as they do for an API server.
fn text<'v>(value: Option<&'v Value>, field: &str) -> Result<Option<&'v str>, Problem> {
    match value {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
        Some(other) => Err(wrong_type(field, "a string", other, "put the value in quotes")),
    }
}

fn mapping<'v>(value: Option<&'v Value>, field: &str) -> Result<Option<&'v Fields>, Problem> {
    match value {
        None | Some(Value::Null) => Ok(None),
        Some(Value::Object(fields)) => Ok(Some(fields)),
        Some(other) => Err(wrong_type(field, "a mapping", other, "write its entries as `key: value`")),
    }
}

fn wrong_type(field: &str, expected: &'static str, value: &Value, remedy: &'static str) -> Problem {
    Problem::WrongType { field: field.to_owned(), expected, found: describe(value), remedy }
}

fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "an empty value",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a mapping",
    }
}
