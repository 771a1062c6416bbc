//! A field that does not fit its kind's schema. Values are never repeated, since they may be secret.

use serde_json::Value;

use super::MANIFEST;
use crate::Cause::ManifestInvalid;
use crate::verdict::Verdict;

#[derive(Debug)]
pub struct Misfit {
    pub path: String,
    pub problem: String,
    pub remedy: String,
}

impl Misfit {
    pub fn unknown<'a>(parent: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let distance = |other: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
        let near = known.map(|other| (distance(other), other)).filter(|(distance, _)| *distance <= 2).min();
        let remedy = match near {
            Some((_, other)) => format!("Did you mean {other}?"),
            None => "Check its spelling and its indentation, or take it out.".into(),
        };
        Self { path: below(parent, name), problem: "is an unknown field".into(), remedy }
    }

    pub fn wrong_type(path: &str, value: &Value, expected: &str) -> Self {
        let found = match value {
            Value::Null => "empty",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "text",
            Value::Array(_) => "a list",
            Value::Object(_) => "a mapping",
        };
        let wants_quotes = expected.contains("string") && (value.is_number() || value.is_boolean());
        let remedy =
            if wants_quotes { "Put the value in quotes." } else { "Correct the value, or its indentation." };
        Self {
            path: path.into(),
            problem: format!("is {found}, and must be {expected}"),
            remedy: remedy.into(),
        }
    }

    pub fn verdict(self) -> Verdict {
        Verdict::new(ManifestInvalid, format!("is not valid: {} {}", self.path, self.problem), self.remedy)
            .because(MANIFEST, self.path)
    }
}

pub fn below(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}
