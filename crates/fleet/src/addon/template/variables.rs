//! `{{NAME}}` in a manifest. Only text is touched, once, so a value can neither add a field nor name another
//! variable. Braces around anything but a name belong to someone else's template language, and stay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

static PLACEHOLDER: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"\{\{([a-zA-Z_][a-zA-Z0-9_]*)\}\}"));

#[derive(Default)]
pub struct Variables {
    pub values: BTreeMap<String, String>,
    /// Those that were met and have no value. They stand for nothing.
    pub undefined: BTreeSet<String>,
}

impl Variables {
    pub fn fill(&mut self, value: Value) -> Result<Value, String> {
        Ok(match value {
            Value::String(text) => self.text(&text)?.into(),
            Value::Array(items) => items.into_iter().map(|it| self.fill(it)).collect::<Result<_, _>>()?,
            Value::Object(fields) => {
                let mut filled = Map::new();
                for (name, value) in fields {
                    let name = self.text(&name)?;
                    if filled.insert(name.clone(), self.fill(value)?).is_some() {
                        return Err(format!("with its variables filled in, it has the key {name:?} twice"));
                    }
                }
                filled.into()
            }
            other => other,
        })
    }

    fn text(&mut self, text: &str) -> Result<String, String> {
        let value = |found: &Captures| {
            self.values.get(&found[1]).cloned().unwrap_or_else(|| {
                self.undefined.insert(found[1].into());
                String::new()
            })
        };
        Ok(PLACEHOLDER.as_ref().map_err(ToString::to_string)?.replace_all(text, value).into())
    }
}
