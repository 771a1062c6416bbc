//! JSON Patch (RFC 6902) and JSON Merge Patch (RFC 7386), with bounds on what they can build.

use serde_json::{Map, Value};

use super::value::{Facts, Template};

/// More than an API server stores. Without a bound, a few `copy` operations would fill the memory.
const SIZE_LIMIT: usize = 2 << 20;
const DEPTH_LIMIT: usize = 100;

#[derive(Clone, Debug)]
pub struct Operation {
    path: String,
    verb: Verb,
}

#[derive(Clone, Debug)]
enum Verb {
    Add(Template),
    Replace(Template),
    Test(Template),
    Remove,
    Move(String),
    Copy(String),
}

impl Operation {
    pub fn parse(mut fields: Map<String, Value>) -> Result<Self, String> {
        let value = fields.remove("value");
        let value = || Template::parse(value.ok_or("it needs a value")?);
        let pointer = |name| match fields.get(name).and_then(Value::as_str) {
            Some(pointer) if pointer.starts_with('/') => Ok(pointer.to_owned()),
            _ => Err(format!("{name} must be a JSON Pointer to a field, such as /spec/replicas")),
        };
        let verb = match fields.get("op").and_then(Value::as_str) {
            Some("add") => Verb::Add(value()?),
            Some("replace") => Verb::Replace(value()?),
            Some("test") => Verb::Test(value()?),
            Some("remove") => Verb::Remove,
            Some("move") => Verb::Move(pointer("from")?),
            Some("copy") => Verb::Copy(pointer("from")?),
            _ => return Err("op must be add, replace, test, remove, move or copy".into()),
        };
        Ok(Self { path: pointer("path")?, verb })
    }

    pub fn apply(&self, facts: &Facts, manifest: &mut Value) -> Result<(), String> {
        let path = &self.path;
        let added = match &self.verb {
            Verb::Remove => return remove(manifest, path).map(drop),
            Verb::Test(value) if manifest.pointer(path) == Some(&value.fill(facts)?) => return Ok(()),
            Verb::Test(_) => return Err(format!("the test of {path} fails")),
            Verb::Add(value) => value.fill(facts)?,
            Verb::Replace(value) => remove(manifest, path).and_then(|_| value.fill(facts))?,
            Verb::Move(from) => remove(manifest, from)?,
            Verb::Copy(from) => manifest.pointer(from).cloned().ok_or_else(|| absent(from))?,
        };
        add(manifest, path, added)?;
        check_bounds(std::slice::from_ref(manifest))
    }
}

fn absent(path: &str) -> String {
    format!("the manifest has no {path}")
}

/// The container that a pointer leads into, and the last step.
fn parent<'a>(manifest: &'a mut Value, path: &str) -> Result<(&'a mut Value, String), String> {
    let (parent, last) = path.rsplit_once('/').unwrap_or_default();
    let container = manifest.pointer_mut(parent).ok_or_else(|| absent(parent))?;
    Ok((container, last.replace("~1", "/").replace("~0", "~")))
}

fn add(manifest: &mut Value, path: &str, value: Value) -> Result<(), String> {
    match parent(manifest, path)? {
        (Value::Object(fields), name) => drop(fields.insert(name, value)),
        (Value::Array(items), end) if end == "-" => items.push(value),
        (Value::Array(items), index) => match index.parse() {
            Ok(index) if index <= items.len() => items.insert(index, value),
            _ => return Err(format!("{path} is not a place in a list of {}", items.len())),
        },
        _ => return Err(format!("{path} leads into something that is neither an object nor a list")),
    }
    Ok(())
}

fn remove(manifest: &mut Value, path: &str) -> Result<Value, String> {
    let removed = match parent(manifest, path)? {
        (Value::Object(fields), name) => fields.remove(&name),
        (Value::Array(items), index) => {
            index.parse().ok().filter(|i| *i < items.len()).map(|i| items.remove(i))
        }
        _ => None,
    };
    removed.ok_or_else(|| absent(path))
}

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else {
        *target = patch;
        return;
    };
    let mut fields = match target.take() {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    for (name, value) in patch {
        if value.is_null() {
            fields.remove(&name);
        } else {
            merge(fields.entry(name).or_insert(Value::Null), value);
        }
    }
    *target = fields.into();
}

pub fn check_bounds(manifests: &[Value]) -> Result<(), String> {
    let mut size = 0;
    let mut open: Vec<_> = manifests.iter().map(|manifest| (manifest, 0)).collect();
    while let Some((value, depth)) = open.pop() {
        size += 2;
        match value {
            Value::String(text) => size += text.len(),
            Value::Array(items) => open.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Object(fields) => {
                size += fields.keys().map(String::len).sum::<usize>();
                open.extend(fields.values().map(|field| (field, depth + 1)));
            }
            _ => {}
        }
        if size > SIZE_LIMIT || depth > DEPTH_LIMIT {
            return Err("the result is too large or too deeply nested for a work".into());
        }
    }
    Ok(())
}
