//! Label selectors, matched as Kubernetes matches them.
//!
//! A selector with any invalid part matches nothing and says why, whatever the labels are.

use std::collections::BTreeMap;

use crate::model::model;

model! {
    /// Selects by labels. Every part must hold, so an empty selector selects everything.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub struct LabelSelector {
        /// Labels that must have exactly these values.
        optional match_labels: BTreeMap<String, String>,
        /// Further tests of the labels.
        #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
        optional match_expressions: Vec<Requirement>,
    }

    /// A test of one key.
    pub struct Requirement {
        /// The key to look up.
        required key: String,
        /// `In`, `NotIn`, `Exists` or `DoesNotExist`. `NotIn` also holds when the key is absent.
        required operator: String,
        /// At least one value for `In` and `NotIn`, and none otherwise.
        #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
        optional values: Vec<String>,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSelector {
    #[error("{operator:?} on {key:?} is not an operator; use In, NotIn, Exists or DoesNotExist")]
    UnknownOperator { key: String, operator: String },
    #[error("{operator} on {key:?} has no values; list at least one")]
    MissingValues { key: String, operator: String },
    #[error("{operator} on {key:?} takes no values; remove them")]
    UnexpectedValues { key: String, operator: String },
    #[error("{key:?} is not a label key; use an optional DNS name and /, then {NAME_RULE}")]
    InvalidKey { key: String },
    #[error("{value:?} for {key:?} is not a label value; use {NAME_RULE}")]
    InvalidValue { key: String, value: String },
}

const NAME_RULE: &str = "up to 63 letters, digits, -, _ and ., with a letter or digit at each end";

impl LabelSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> Result<bool, InvalidSelector> {
        let mut all = true;
        for (key, value) in &self.match_labels {
            check_syntax(key, std::slice::from_ref(value))?;
            all &= labels.get(key) == Some(value);
        }
        for requirement in &self.match_expressions {
            all &= requirement.matches(labels)?;
        }
        Ok(all)
    }
}

impl Requirement {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> Result<bool, InvalidSelector> {
        check_syntax(&self.key, &self.values)?;
        let actual = labels.get(&self.key);
        let listed = actual.is_some_and(|value| self.values.contains(value));
        match (self.operator.as_str(), self.values.is_empty()) {
            ("In", false) => Ok(listed),
            ("NotIn", false) => Ok(!listed),
            ("Exists", true) => Ok(actual.is_some()),
            ("DoesNotExist", true) => Ok(actual.is_none()),
            (name, _) => {
                let (key, operator) = (self.key.clone(), self.operator.clone());
                Err(match name {
                    "In" | "NotIn" => InvalidSelector::MissingValues { key, operator },
                    "Exists" | "DoesNotExist" => InvalidSelector::UnexpectedValues { key, operator },
                    _ => InvalidSelector::UnknownOperator { key, operator },
                })
            }
        }
    }
}

fn check_syntax(key: &str, values: &[String]) -> Result<(), InvalidSelector> {
    let valid_key = match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_name(name),
        None => is_name(key),
    };
    if !valid_key {
        return Err(InvalidSelector::InvalidKey { key: key.to_owned() });
    }
    match values.iter().find(|value| !value.is_empty() && !is_name(value)) {
        Some(value) => Err(InvalidSelector::InvalidValue { key: key.to_owned(), value: value.clone() }),
        None => Ok(()),
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_dns_subdomain(text: &str) -> bool {
    let is_label = |label| is_word(label, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-");
    text.len() <= 253 && text.split('.').all(is_label)
}

/// Whether the text is made of `letter`s, with `punctuation` only between them.
fn is_word(text: &str, letter: fn(char) -> bool, punctuation: &str) -> bool {
    text.starts_with(letter)
        && text.ends_with(letter)
        && text.chars().all(|c| letter(c) || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn matches(selector: Value) -> Result<bool, InvalidSelector> {
        let labels = [("env", "prod"), ("example.com/gpu", "")].map(|(k, v)| (k.into(), v.into())).into();
        serde_json::from_value::<LabelSelector>(selector).unwrap().matches(&labels)
    }

    fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    #[test]
    fn every_part_must_hold() {
        for (selector, expected) in [
            (json!({}), true),
            (json!({"matchLabels": {"env": "prod", "example.com/gpu": ""}}), true),
            (json!({"matchLabels": {"env": "prod", "zone": ""}}), false),
            (expression("env", "In", &["dev", "prod"]), true),
            (expression("zone", "In", &[""]), false),
            (expression("env", "NotIn", &["prod"]), false),
            (expression("zone", "NotIn", &["a"]), true),
            (expression("example.com/gpu", "Exists", &[]), true),
            (expression("zone", "Exists", &[]), false),
            (expression("env", "DoesNotExist", &[]), false),
            (expression("zone", "DoesNotExist", &[]), true),
        ] {
            assert_eq!(matches(selector.clone()), Ok(expected), "{selector}");
        }
    }

    #[test]
    fn an_invalid_part_is_reported_even_after_another_has_failed() {
        for (mut selector, expected) in [
            (expression("env", "in", &["prod"]), "not an operator"),
            (expression("env", "NotIn", &[]), "has no values"),
            (expression("env", "Exists", &["prod"]), "takes no values"),
            (expression("", "Exists", &[]), "not a label key"),
            (expression("Example.com/a", "Exists", &[]), "not a label key"),
            (expression("a/b/c", "Exists", &[]), "not a label key"),
            (expression("env", "In", &["a b"]), "not a label value"),
            (expression("env", "In", &[&"a".repeat(64)]), "not a label value"),
        ] {
            selector["matchLabels"] = json!({"env": "dev"});
            let message = matches(selector).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
