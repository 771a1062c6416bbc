//! A manifest, made fit to send.

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::{Key, Resource};
use serde_json::{Map, Value};

/// What a manifest exported from a cluster carries, and only a server may set.
pub const SERVER_OWNED: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub key: Key,
    pub body: Value,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the manifest has no {0}; add it")]
pub struct Malformed(&'static str);

impl Desired {
    pub fn parse(mut body: Value) -> Result<Self, Malformed> {
        let text = |pointer| {
            body.pointer(pointer).and_then(Value::as_str).filter(|s| !s.is_empty()).map(str::to_owned)
        };
        let api_version = text("/apiVersion").ok_or(Malformed("apiVersion"))?;
        let kind = text("/kind").ok_or(Malformed("kind"))?;
        let name = text("/metadata/name").ok_or(Malformed("metadata.name"))?;
        let key = Key::new(text("/metadata/namespace").unwrap_or_default(), name);
        let (group, version) = Resource::split_api_version(&api_version);

        if let Some(metadata) = body["metadata"].as_object_mut() {
            metadata.retain(|field, value| !value.is_null() && !SERVER_OWNED.contains(&field.as_str()));
        }
        drop_null_timestamps(&mut body);
        if let ("", "Secret", Some(secret)) = (group, kind.as_str(), body.as_object_mut()) {
            fold_string_data(secret);
        }
        Ok(Self { group: group.into(), version: version.into(), kind, key, body })
    }

    /// Settles the namespace once the kind's scope is known, as kubectl does.
    pub fn place(&mut self, namespaced: bool) {
        if !namespaced {
            self.key.namespace.clear();
            self.body["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
        } else if self.key.namespace.is_empty() {
            self.key.namespace = "default".into();
            self.body["metadata"]["namespace"] = "default".into();
        }
    }

    /// Takes a Secret's values out of a server's message about it.
    pub fn redact(&self, message: &str) -> String {
        let mut message = message.to_owned();
        if self.group.is_empty() && self.kind == "Secret" {
            let maps = ["data", "stringData"].into_iter().filter_map(|field| self.body[field].as_object());
            for value in maps.flat_map(Map::values) {
                let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let decoded =
                    BASE64_STANDARD.decode(&written).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                // Shorter values would match ordinary words, and blanking those would reveal them.
                for secret in
                    [Some(written), decoded].into_iter().flatten().filter(|secret| secret.len() >= 4)
                {
                    message = message.replace(&secret, "[redacted]");
                }
            }
        }
        message
    }
}

/// Go programs write `creationTimestamp: null` into every template, and applying that changes the
/// object each time.
fn drop_null_timestamps(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, value| !(name == "creationTimestamp" && value.is_null()));
            fields.values_mut().for_each(drop_null_timestamps);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_null_timestamps),
        _ => {}
    }
}

/// The server moves `stringData` into `data` after recording who owns what, so a key dropped from it
/// would stay for ever. Values that are not strings are left for the server to refuse.
fn fold_string_data(secret: &mut Map<String, Value>) {
    let encode =
        |(key, value): (&String, &Value)| Some((key.clone(), BASE64_STANDARD.encode(value.as_str()?).into()));
    let folded = secret.get("stringData").and_then(|plain| plain.as_object()?.iter().map(encode).collect());
    let Some::<Map<_, _>>(folded) = folded else { return };
    match secret.entry("data").or_insert(Value::Null) {
        Value::Object(data) => data.extend(folded),
        data @ Value::Null => *data = folded.into(),
        _ => return,
    }
    secret.remove("stringData");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_exported_object_is_cleaned() {
        let mut desired = Desired::parse(json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"name": "api", "uid": "1", "resourceVersion": "7", "managedFields": [{}], "annotations": null,
                         "labels": {"app": "api"}},
            "spec": {"template": {"metadata": {"creationTimestamp": null}}},
        }))
        .unwrap();
        desired.place(true);
        assert_eq!(
            desired.body["metadata"],
            json!({"name": "api", "namespace": "default", "labels": {"app": "api"}})
        );
        assert_eq!(desired.body["spec"], json!({"template": {"metadata": {}}}));
        assert_eq!(desired.group, "apps");
        desired.place(false);
        assert_eq!((desired.key, desired.body.pointer("/metadata/namespace")), (Key::global("api"), None));
    }

    #[test]
    fn what_is_missing_is_named() {
        for (manifest, missing) in [
            (json!([]), "apiVersion"),
            (json!({"apiVersion": "v1", "kind": 3}), "kind"),
            (json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "a-"}}), "metadata.name"),
        ] {
            assert_eq!(Desired::parse(manifest), Err(Malformed(missing)));
        }
    }

    #[test]
    fn secret_values_are_folded_into_data_and_kept_out_of_messages() {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"},
                            "data": {"a": "b2xk", "b": "a2VwdA=="}, "stringData": {"a": "hunter2"}});
        let desired = Desired::parse(secret).unwrap();
        assert_eq!(desired.body["data"], json!({"a": "aHVudGVyMg==", "b": "a2VwdA=="}));
        assert!(desired.body.get("stringData").is_none());
        assert_eq!(desired.redact("bad hunter2 (aHVudGVyMg==)"), "bad [redacted] ([redacted])");
    }
}
