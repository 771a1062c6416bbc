//! Values that a work asks to have reported from its objects.

use muster_api::names::work::FEEDBACK_SYNCED;
use muster_api::work::{FeedbackRule, FeedbackType, FeedbackValue, FieldValue, ValueType};
use muster_api::{Condition, Resource};
use muster_expr::JsonPath;
use serde_json::Value;

const VALUE_LIMIT: usize = 1024;

/// Names and their paths.
type Paths = &'static [(&'static str, &'static str)];

/// By group and kind.
const WELL_KNOWN: [(&str, &str, Paths); 4] = [
    (
        "apps",
        "Deployment",
        &[
            ("ReadyReplicas", ".status.readyReplicas"),
            ("Replicas", ".status.replicas"),
            ("AvailableReplicas", ".status.availableReplicas"),
        ],
    ),
    (
        "apps",
        "DaemonSet",
        &[
            ("NumberReady", ".status.numberReady"),
            ("DesiredNumberScheduled", ".status.desiredNumberScheduled"),
            ("NumberAvailable", ".status.numberAvailable"),
        ],
    ),
    (
        "batch",
        "Job",
        &[
            ("JobComplete", r#".status.conditions[?(@.type=="Complete")].status"#),
            ("JobSucceeded", ".status.succeeded"),
        ],
    ),
    (
        "",
        "Pod",
        &[("PodReady", r#".status.conditions[?(@.type=="Ready")].status"#), ("PodPhase", ".status.phase")],
    ),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Feedback {
    pub asked: bool,
    pub values: Vec<FeedbackValue>,
    /// Each starts with the place of the rule within `feedbackRules`.
    pub errors: Vec<String>,
    /// The place and leading field names of each path that matched nothing, which may be a typing error.
    pub unmatched: Vec<(String, Vec<String>)>,
}

impl Feedback {
    pub fn read(rules: &[FeedbackRule], resource: &Resource, object: &Value) -> Self {
        let mut feedback = Self { asked: !rules.is_empty(), ..Self::default() };
        for (number, rule) in rules.iter().enumerate() {
            let place = format!("feedbackRules[{number}]");
            if rule.type_ == FeedbackType::WellKnownStatus {
                match WELL_KNOWN
                    .iter()
                    .find(|(group, kind, _)| *group == resource.group && *kind == resource.kind)
                {
                    Some((.., paths)) => {
                        paths.iter().for_each(|(name, path)| drop(feedback.add(&place, name, path, object)))
                    }
                    None => feedback.errors.push(format!(
                        "{place}: a {} has no well-known status; use JSONPaths",
                        resource.kind
                    )),
                }
                continue;
            }
            for (index, path) in rule.json_paths.iter().enumerate() {
                let place = format!("{place}.jsonPaths[{index}]");
                if !path.version.is_empty() && path.version != resource.version {
                    feedback.errors.push(format!(
                        "{place}: it is for version {}, but the manifest is {}",
                        path.version, resource.version
                    ));
                } else if let Some(fields) = feedback.add(&place, &path.name, &path.path, object) {
                    feedback.unmatched.push((place, fields));
                }
            }
        }
        feedback
    }

    pub fn condition(&self) -> Condition {
        match (self.asked, &self.errors[..]) {
            (false, _) => Condition::new(FEEDBACK_SYNCED, true, "NoStatusFeedbackSynced", ""),
            (true, []) => Condition::new(FEEDBACK_SYNCED, true, "StatusFeedbackSynced", ""),
            (true, errors) => {
                Condition::new(FEEDBACK_SYNCED, false, "StatusFeedbackSyncFailed", errors.join("; "))
            }
        }
    }

    /// Returns the path's leading fields if it matched nothing.
    fn add(&mut self, place: &str, name: &str, path: &str, object: &Value) -> Option<Vec<String>> {
        let read = JsonPath::parse(path).map_err(|error| error.to_string()).and_then(|path| {
            let found = match &path.select(object)[..] {
                [] | [Value::Null] => {
                    return Ok(Some(path.fields().into_iter().map(str::to_owned).collect()));
                }
                [one] => (*one).clone(),
                several => several.iter().copied().cloned().collect(),
            };
            // The hub files values by name, and refuses the whole status if one is there twice.
            if self.values.iter().any(|value| value.name == name) {
                return Err(format!("another value is already called {name:?}"));
            }
            self.values.push(FeedbackValue { name: name.into(), field_value: field_value(found)? });
            Ok(None)
        });
        read.map_err(|why| self.errors.push(format!("{place}: {why}"))).ok().flatten()
    }
}

fn field_value(value: Value) -> Result<FieldValue, String> {
    let of = |type_| FieldValue { type_, ..FieldValue::default() };
    Ok(match value {
        Value::Bool(boolean) => FieldValue { boolean: Some(boolean), ..of(ValueType::Boolean) },
        Value::String(string) => FieldValue { string: Some(string), ..of(ValueType::String) },
        Value::Number(number) if number.is_i64() => {
            FieldValue { integer: number.as_i64(), ..of(ValueType::Integer) }
        }
        other => match other.to_string() {
            raw if raw.len() > VALUE_LIMIT => {
                return Err(format!("its value is over {VALUE_LIMIT} bytes as JSON; select less"));
            }
            raw => FieldValue { json_raw: Some(raw), ..of(ValueType::JsonRaw) },
        },
    })
}

#[test]
fn values_have_their_types_and_errors_their_places() {
    use serde_json::json;

    let paths =
        [".spec.paused", ".status.conditions[*].type", ".status.typo", ".status[", ".big", ".spec.ratio"];
    let paths: Vec<_> = paths.iter().map(|path| json!({"name": path, "path": path})).collect();
    let rules = json!([{"type": "WellKnownStatus"}, {"type": "JSONPaths", "jsonPaths": paths}]);
    let object = json!({"spec": {"paused": false, "ratio": 0.5}, "big": vec![0; 600], "status": {"replicas": 2, "conditions": [{"type": "A"}, {"type": "B"}]}});
    let resource = Resource::namespaced("apps", "v1", "Deployment", "deployments");
    let feedback = Feedback::read(&serde_json::from_value::<Vec<_>>(rules).unwrap(), &resource, &object);
    assert_eq!(
        json!(feedback.values.iter().map(|value| &value.field_value).collect::<Vec<_>>()),
        json!([{"type": "Integer", "integer": 2}, {"type": "Boolean", "boolean": false},
               {"type": "JsonRaw", "jsonRaw": r#"["A","B"]"#}, {"type": "JsonRaw", "jsonRaw": "0.5"}])
    );
    let places: Vec<_> = feedback.errors.iter().map(|error| error.split(':').next().unwrap()).collect();
    assert_eq!(places, ["feedbackRules[1].jsonPaths[3]", "feedbackRules[1].jsonPaths[4]"]);
    assert_eq!(
        feedback.unmatched,
        [("feedbackRules[1].jsonPaths[2]".into(), vec!["status".into(), "typo".into()])]
    );
}
