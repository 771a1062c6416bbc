//! Fields of a manifest that are left to the cluster.
//!
//! An ignored field is never counted as drift. When the object is applied for another reason, the field
//! is sent with the value that it has on the cluster: leaving it out would delete it if nobody else has
//! set it since it was created.

use md5::{Digest, Md5};
use muster_api::work::{IgnoreCondition, IgnoreField};
use muster_expr::{Jq, JsonPath, Step, remove};
use serde_json::Value;

use super::Desired;

const SPEC_HASH: &str = "open-cluster-management.io/config-spec-hash";

#[derive(Debug, Default)]
pub struct Ignored(Vec<(IgnoreCondition, Selector)>);

#[derive(Debug)]
enum Selector {
    Path(JsonPath),
    Pointer(String),
    Jq(Jq),
}

impl Ignored {
    /// An error starts with the place of the bad expression within `ignoreFields`.
    pub fn parse(fields: &[IgnoreField]) -> Result<Self, String> {
        type Parser = fn(&str) -> Result<Selector, String>;
        let pointer: Parser = |text| {
            text.starts_with('/').then(|| Selector::Pointer(text.into())).ok_or("it must start with /".into())
        };
        let path: Parser =
            |text| JsonPath::parse(text).map(Selector::Path).map_err(|error| error.to_string());
        let jq: Parser = |text| Jq::parse(text).map(Selector::Jq).map_err(|error| error.to_string());
        let mut selectors = Vec::new();
        for (entry, field) in fields.iter().enumerate() {
            let dialects = [
                ("jsonPaths", &field.json_paths, path),
                ("jsonPointers", &field.json_pointers, pointer),
                ("jqPathExpressions", &field.jq_path_expressions, jq),
            ];
            for (name, texts, parse) in dialects {
                for (index, text) in texts.iter().enumerate() {
                    selectors.push((
                        field.condition,
                        parse(text).map_err(|why| format!("ignoreFields[{entry}].{name}[{index}]: {why}"))?,
                    ));
                }
            }
        }
        Ok(Self(selectors))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the manifest to send, which records its own hash, and the one to compare with.
    pub fn prepare(&self, desired: &Desired) -> Result<(Desired, Desired), String> {
        let (mut trimmed, mut sent) = (desired.body.clone(), desired.clone());
        for (_, selector) in self.0.iter().filter(|(when, _)| *when == IgnoreCondition::OnSpokePresent) {
            let places = selector.locate(&trimmed)?;
            remove(&mut trimmed, places);
        }
        if !matches!(sent.body["metadata"]["annotations"], Value::Null | Value::Object(_)) {
            return Err("metadata.annotations must be a map".into());
        }
        // Upstream's hash, so that taking over from its agent does not overwrite what was ignored.
        let hash = hex::encode(Md5::digest(format!("&{{{}}}", as_go_prints(&trimmed))));
        sent.body["metadata"]["annotations"][SPEC_HASH] = hash.as_str().into();
        let mut compared = sent.clone();
        for (_, selector) in &self.0 {
            for place in selector.locate(&sent.body)? {
                slot(&mut compared.body, &place).map(Value::take);
            }
        }
        if !compared.body["metadata"].is_object() {
            return Err("ignoreFields must not select the whole object or its metadata".into());
        }
        compared.body["metadata"]["annotations"][SPEC_HASH] = hash.into();
        Ok((sent, compared))
    }

    /// Gives the ignored fields of a prepared manifest the values that they have on the cluster.
    pub fn keep(&self, body: &mut Value, live: &Value) -> Result<(), String> {
        let hash = body["metadata"]["annotations"][SPEC_HASH].clone();
        let unchanged = hash == live["metadata"]["annotations"][SPEC_HASH];
        for (_, selector) in
            self.0.iter().filter(|(when, _)| unchanged || *when == IgnoreCondition::OnSpokePresent)
        {
            let (ours, theirs) = (selector.locate(body)?, selector.locate(live)?);
            let mut unmatched = Vec::new();
            for (index, place) in ours.iter().enumerate() {
                // A list may be in another order there; failing that, the same place is the best match.
                let partner = if ours.len() == theirs.len() {
                    theirs.get(index)
                } else {
                    theirs.iter().find(|other| *other == place)
                };
                match partner.and_then(|partner| at(live, partner)).zip(slot(body, place)) {
                    Some((value, slot)) => *slot = value.clone(),
                    None => unmatched.push(place),
                }
            }
            remove(body, unmatched);
        }
        body["metadata"]["annotations"][SPEC_HASH] = hash;
        Ok(())
    }
}

impl Selector {
    fn locate(&self, document: &Value) -> Result<Vec<Vec<Step>>, String> {
        Ok(match self {
            Self::Path(path) => path.locate(document),
            Self::Jq(jq) => jq.locate(document).map_err(|error| error.to_string())?,
            Self::Pointer(pointer) => {
                let mut place = Vec::new();
                for token in
                    pointer.split('/').skip(1).map(|token| token.replace("~1", "/").replace("~0", "~"))
                {
                    let index =
                        token.parse().ok().filter(|_| at(document, &place).is_some_and(Value::is_array));
                    place.push(index.map_or(Step::Key(token), Step::Index));
                }
                at(document, &place).map(|_| place).into_iter().collect()
            }
        })
    }
}

fn at<'a>(document: &'a Value, place: &[Step]) -> Option<&'a Value> {
    place.iter().try_fold(document, |value, step| match step {
        Step::Key(key) => value.get(key),
        Step::Index(index) => value.get(index),
    })
}

fn slot<'a>(document: &'a mut Value, place: &[Step]) -> Option<&'a mut Value> {
    place.iter().try_fold(document, |value, step| match step {
        Step::Key(key) => value.get_mut(key),
        Step::Index(index) => value.get_mut(index),
    })
}

/// Go's `%v`, except for fractions with exponents, which manifests do not have.
fn as_go_prints(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(as_go_prints).collect::<Vec<_>>().join(" ")),
        Value::Object(fields) => {
            format!(
                "map[{}]",
                fields
                    .iter()
                    .map(|(name, value)| format!("{name}:{}", as_go_prints(value)))
                    .collect::<Vec<_>>()
                    .join(" ")
            )
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::drift::covers;
    use super::*;

    fn object(replicas: u32, containers: &[(&str, &str)]) -> Value {
        let containers: Vec<_> =
            containers.iter().map(|(name, image)| json!({"name": name, "image": image})).collect();
        json!({"apiVersion": "v1", "kind": "X", "metadata": {"name": "x"}, "spec": {"replicas": replicas, "containers": containers}})
    }

    fn ignored(field: Value) -> Result<Ignored, String> {
        Ignored::parse(&[serde_json::from_value(field).unwrap()])
    }

    #[test]
    fn each_dialect_hides_its_fields_from_drift_and_keeps_them_in_an_apply() {
        let desired = Desired::parse(object(1, &[("a", "ours"), ("b", "ours")])).unwrap();
        for field in [
            json!({"jsonPaths": [".spec.replicas", ".spec.containers[?(@.name==\"b\")].image"]}),
            json!({"jsonPointers": ["/spec/replicas", "/spec/containers/1/image", "/spec/absent/0"]}),
            json!({"jqPathExpressions": [".spec.replicas", ".spec.containers[] | select(.name == \"b\") | .image"]}),
        ] {
            let ignored = ignored(field).unwrap();
            let (mut sent, compared) = ignored.prepare(&desired).unwrap();
            let mut live = object(5, &[("a", "ours"), ("b", "theirs")]);
            live["metadata"] = sent.body["metadata"].clone();
            assert!(covers(&compared.body, &live));
            live["spec"]["containers"][0]["image"] = "edited".into();
            assert!(!covers(&compared.body, &live));
            ignored.keep(&mut sent.body, &live).unwrap();
            assert_eq!(sent.body["spec"], object(5, &[("a", "ours"), ("b", "theirs")])["spec"]);
        }
    }

    #[test]
    fn on_spoke_change_yields_until_the_manifest_changes() {
        let ignored =
            ignored(json!({"condition": "OnSpokeChange", "jsonPaths": [".spec.replicas"]})).unwrap();
        let prepared =
            |replicas| ignored.prepare(&Desired::parse(object(replicas, &[])).unwrap()).unwrap().0.body;
        let mut live = prepared(1);
        live["spec"]["replicas"] = 5.into();
        for (replicas, sent) in [(1, 5), (2, 2)] {
            let mut body = prepared(replicas);
            ignored.keep(&mut body, &live).unwrap();
            assert_eq!(body["spec"]["replicas"], sent);
        }
    }

    #[test]
    fn a_bad_expression_is_named() {
        assert!(
            ignored(json!({"jsonPointers": ["/a", "spec"]}))
                .unwrap_err()
                .starts_with("ignoreFields[0].jsonPointers[1]: ")
        );
        let whole = ignored(json!({"jsonPointers": ["/metadata"]})).unwrap();
        assert!(whole.prepare(&Desired::parse(object(1, &[])).unwrap()).is_err());
        assert_eq!(as_go_prints(&json!({"b": [1, true, null], "a": "x y"})), "map[a:x y b:[1 true <nil>]]");
    }
}
