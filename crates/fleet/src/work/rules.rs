//! Conditions that a work defines by rule, and how they add up over its manifests.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use muster_api::names::work::{
    ADOPTED, APPLIED, AVAILABLE, COMPLETE, DELETING, DRIFTED, FEEDBACK_SYNCED, HEALTHY, PROGRESSING,
};
use muster_api::work::{ConditionRule, ConditionRuleType, ManifestStatus};
use muster_api::{Condition, Resource, Truth};
use muster_expr::{Bindings, Cel};
use serde_json::Value;

const PREFIX: &str = "ConditionRule";
const EVALUATED: &str = "ConditionRuleEvaluated";
/// The agent writes these itself.
const RESERVED: [&str; 7] = [APPLIED, AVAILABLE, HEALTHY, ADOPTED, DRIFTED, DELETING, FEEDBACK_SYNCED];

#[derive(Clone, Debug, Default)]
pub struct Judged {
    pub conditions: Vec<Condition>,
    /// Rules that can never work, each starting with its place within `conditionRules`.
    pub errors: Vec<String>,
}

pub fn is_rule_made(condition: &Condition) -> bool {
    condition.reason.starts_with(PREFIX)
}

pub fn evaluate(rules: &[ConditionRule], resource: &Resource, object: &Value) -> Judged {
    let bindings = LazyCell::new(|| Bindings::new(&[("object", object)]));
    let mut judged = Judged::default();
    for (number, rule) in rules.iter().enumerate() {
        let place = format!("conditionRules[{number}]");
        let (name, mut too_costly) = (&rule.condition, None);
        let mut compile = |field: String, source: &str, variables: &[&str]| {
            Cel::compile(source, variables)
                .map_err(|error| judged.errors.push_mut(format!("{place}.{field}: {error}")).clone())
        };
        let verdict = match rule.type_ {
            _ if !is_free_name(name) => {
                judged.errors.push(format!("{place}: {name:?} cannot be the name of a rule's condition"));
                continue;
            }
            // With a wildcard, it is usual for this to match kinds that do not have it.
            ConditionRuleType::WellKnownConditions => {
                match finished(resource, object).filter(|_| name == COMPLETE) {
                    Some(verdict) => Ok(verdict),
                    None => continue,
                }
            }
            ConditionRuleType::Cel => {
                let sources = rule.cel_expressions.iter().enumerate();
                let programs: Result<Vec<_>, _> = sources
                    .map(|(at, source)| compile(format!("celExpressions[{at}]"), source, &["object"]))
                    .collect();
                let holds = |holds: bool, (at, program): (usize, &Cel)| {
                    let tested = if holds { program.test(&bindings) } else { Ok(false) };
                    tested.map_err(|error| {
                        let why = format!("{place}.celExpressions[{at}]: {error}");
                        too_costly = error.is_too_costly().then(|| why.clone());
                        why
                    })
                };
                let all = programs.and_then(|programs| programs.iter().enumerate().try_fold(true, holds));
                all.map(|holds| (holds, format!("Manifest is {}{name}", if holds { "" } else { "not " })))
            }
        };
        let condition = match verdict {
            Err(why) => Condition::new(name, false, "ConditionRuleExpressionError", why),
            Ok((holds, default)) => {
                let computed =
                    Some(&rule.message_expression).filter(|source| !source.is_empty()).map(|source| {
                        let mut bindings = bindings.clone();
                        bindings.set("result", &holds.into());
                        match compile("messageExpression".into(), source, &["object", "result"])?
                            .eval_with(&bindings)
                        {
                            Ok(Value::String(message)) => Ok(message),
                            Ok(_) => Err(format!("{place}.messageExpression: it must yield a string")),
                            Err(error) => Err(format!("{place}.messageExpression: {error}")),
                        }
                    });
                let messages = [
                    computed.map(|text| text.unwrap_or_else(|why| why)),
                    Some(rule.message.clone()),
                    Some(default),
                ];
                Condition::new(
                    name,
                    holds,
                    EVALUATED,
                    messages.into_iter().flatten().find(|text| !text.is_empty()).unwrap_or_default(),
                )
            }
        };
        judged.conditions.push(condition);
        judged.errors.extend(too_costly);
    }
    judged
}

/// The hub refuses a whole status that has a condition with an ill-formed type.
fn is_free_name(name: &str) -> bool {
    let (domain, word) = name.split_once('/').map_or((None, name), |(domain, word)| (Some(domain), word));
    let edges = word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.ends_with(|c: char| c.is_ascii_alphanumeric());
    let formed = edges && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    formed
        && name.len() <= 316
        && domain.is_none_or(|domain| domain.split('.').all(crate::registration::is_dns_label))
        && !RESERVED.contains(&name)
}

fn finished(resource: &Resource, object: &Value) -> Option<(bool, String)> {
    let status = &object["status"];
    match (&*resource.group, &*resource.kind) {
        ("batch", "Job") => {
            let ends = |found: &Value| {
                (found["type"] == "Complete" || found["type"] == "Failed") && found["status"] == "True"
            };
            let done = status["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(ends));
            Some((done, format!("Job is {}finished", if done { "" } else { "not " })))
        }
        ("", "Pod") => {
            let phase = status["phase"].as_str().unwrap_or("Pending");
            Some((matches!(phase, "Succeeded" | "Failed"), format!("Pod is in phase {phase}")))
        }
        _ => None,
    }
}

/// The work's conditions. For `Progressing` any True decides; for the rest any False, then any Unknown.
pub fn aggregate(manifests: &[ManifestStatus]) -> Vec<Condition> {
    let mut deciding = BTreeMap::<&str, &Condition>::new();
    for condition in
        manifests.iter().flat_map(|manifest| manifest.conditions.iter()).filter(|c| is_rule_made(c))
    {
        let weight = |condition: &Condition| match (condition.status, condition.type_ == PROGRESSING) {
            (Truth::True, true) | (Truth::False, false) => 2,
            (Truth::Unknown, _) => 1,
            _ => 0,
        };
        let best = deciding.entry(&condition.type_).or_insert(condition);
        *best = if weight(condition) > weight(best) { condition } else { best };
    }
    deciding
        .into_values()
        .map(|c| Condition::new(&c.type_, c.status, "ConditionRulesAggregated", &c.message))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rules() {
        let job = json!({"spec": {"parallelism": 2}, "status": {"conditions": [{"type": "Failed", "status": "True"}]}});
        let cel = |expressions: &[&str], message| json!({"type": "CEL", "condition": "Big", "celExpressions": expressions, "messageExpression": message});
        let costly = format!("{}true{}", "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(n, ".repeat(7), ")".repeat(7));
        for (rule, expected, hopeless) in [
            (
                cel(&[&costly], ""),
                "False ConditionRuleExpressionError conditionRules[0].celExpressions[0]: ",
                true,
            ),
            (
                json!({"type": "WellKnownConditions", "condition": "Complete"}),
                "True ConditionRuleEvaluated Job is finished",
                false,
            ),
            (json!({"type": "WellKnownConditions", "condition": "Other"}), "", false),
            (
                cel(&["hasConditions(object.status)", "object.spec.parallelism > 5"], ""),
                "False ConditionRuleEvaluated Manifest is not Big",
                false,
            ),
            (cel(&["true"], "result ? 'yes' : 'no'"), "True ConditionRuleEvaluated yes", false),
            (
                cel(&["true", "object.nothing > 1"], ""),
                "False ConditionRuleExpressionError conditionRules[0].celExpressions[1]: ",
                false,
            ),
            (
                cel(&["false", "object."], ""),
                "False ConditionRuleExpressionError conditionRules[0].celExpressions[1]: ",
                true,
            ),
            (json!({"type": "CEL", "condition": "Applied"}), "", true),
            (json!({"type": "CEL", "condition": "two words"}), "", true),
        ] {
            let judged = evaluate(
                &[serde_json::from_value(rule.clone()).unwrap()],
                &Resource::namespaced("batch", "v1", "Job", "jobs"),
                &job,
            );
            let shown: String = judged
                .conditions
                .iter()
                .map(|c| format!("{} {} {}", c.status, c.reason, c.message))
                .collect();
            assert!(
                shown.starts_with(expected) && shown.is_empty() == expected.is_empty(),
                "{rule}: {shown}"
            );
            assert_eq!(!judged.errors.is_empty(), hopeless, "{rule}");
        }
    }

    #[test]
    fn one_manifest_in_progress_or_incomplete_decides() {
        let manifest = |holds: bool| {
            let mut status = ManifestStatus::default();
            for name in [COMPLETE, PROGRESSING] {
                status
                    .conditions
                    .set(Condition::new(name, holds, EVALUATED, ""), jiff::Timestamp::UNIX_EPOCH);
            }
            status
        };
        let statuses: Vec<_> =
            aggregate(&[manifest(true), manifest(false)]).iter().map(|c| c.status).collect();
        assert_eq!(statuses, [Truth::False, Truth::True]);
    }
}
