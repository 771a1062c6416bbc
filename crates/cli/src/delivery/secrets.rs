//! Keeps the values of Secrets out of works and off the screen.
//!
//! Sealing is randomised, and only the agent can open the result. To tell that a value has not
//! changed, the work carries a tag for it: an HMAC of the value and its sealed form, under a key that
//! is in a Secret beside the work. Someone who may read only works cannot test a guess against it.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use muster_api::builtin::SECRET;
use muster_api::cluster::ManagedCluster;
use muster_api::data::Secret;
use muster_api::names::annotation::LAST_APPLIED;
use muster_api::names::label::MANAGED_BY;
use muster_api::{Key, Kind};
use muster_fleet::apply::Desired;
use muster_fleet::rollout::revision::is_secret;
use muster_fleet::work::features::SEALED_DATA;
use muster_runtime::seal::{PublicKey, seal_secret};
use muster_runtime::{Client, Request};
use ring::hmac;
use serde_json::{Map, Value, json};

use super::manifest::{Scopes, manifests_of};
use super::parcel::MANAGER;
use super::parts::Held;

/// On a work: the tags of its sealed values, with commas in between.
pub const TAGS: &str = "muster.dev/seal-tags";
/// In a cluster's namespace on the hub.
const TAG_KEY: &str = "muster-seal-tags";
const VALUE_FIELDS: [&str; 3] = ["data", "stringData", SEALED_DATA];

/// Brings a Secret's values into `data`, in canonical base64. An error quotes none of them.
pub fn normalise(manifest: &mut Value) -> Result<(), String> {
    if !is_secret(manifest) {
        return Ok(());
    }
    let Desired { key, mut body, .. } = Desired::parse(manifest.take()).map_err(|error| error.to_string())?;
    if !body["stringData"].is_null() || !(body["data"].is_null() || body["data"].is_object()) {
        return Err(format!(
            "data and stringData of Secret {key} must map names to strings; put numbers in quotes"
        ));
    }
    for (name, value) in body.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten() {
        let text = if value.is_null() { Some("") } else { value.as_str() };
        let bytes =
            text.and_then(|text| BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok());
        let wrong =
            || format!("data.{name} of Secret {key} is not base64; encode it, or move it to stringData");
        *value = BASE64_STANDARD.encode(bytes.ok_or_else(wrong)?).into();
    }
    forget_copy(&mut body);
    *manifest = body;
    Ok(())
}

fn forget_copy(secret: &mut Value) {
    secret
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut)
        .map(|notes| notes.remove(LAST_APPLIED));
}

/// Whether a normalised manifest holds values in clear text.
pub fn is_exposed(manifest: &Value) -> bool {
    is_secret(manifest) && manifest["data"].as_object().is_some_and(|data| !data.is_empty())
}

/// The manifest with a Secret's values in `data`, each replaced by what `shown` makes of its name and
/// of whatever the manifest has for it.
pub fn masked(manifest: &Value, shown: impl Fn(&str, &Value) -> &'static str) -> Value {
    let mut manifest = manifest.clone();
    if is_secret(&manifest) {
        let data: Map<_, _> =
            values(&manifest).map(|(name, value)| (name.clone(), shown(name, value).into())).collect();
        manifest
            .as_object_mut()
            .into_iter()
            .for_each(|all| all.retain(|field, _| !VALUE_FIELDS.contains(&&**field)));
        if !data.is_empty() {
            manifest["data"] = data.into();
        }
        forget_copy(&mut manifest);
    }
    manifest
}

/// A Secret's values by name, whether they are sealed or not.
pub fn values(secret: &Value) -> impl Iterator<Item = (&String, &Value)> {
    VALUE_FIELDS.iter().filter_map(|field| secret[field].as_object()).flatten()
}

/// The key of a cluster's tags. `None` if it cannot be had, which costs no more than sealing afresh.
pub async fn tag_key(client: &Client, cluster: &ManagedCluster, create: bool) -> Option<hmac::Key> {
    let place = Key::new(&cluster.metadata.name, TAG_KEY);
    let mut secret = client.get::<Secret>(SECRET, &place).await.ok()?;
    if secret.is_none() && create {
        let random: [u8; 32] = ring::rand::generate(&ring::rand::SystemRandom::new()).ok()?.expose();
        let kind = ManagedCluster::RESOURCE;
        let owner = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "name": place.namespace, "uid": cluster.metadata.uid});
        let new = json!({
            "metadata": {"name": TAG_KEY, "labels": {MANAGED_BY: MANAGER}, "ownerReferences": [owner]},
            "data": {"key": BASE64_STANDARD.encode(random)},
        });
        secret = match client.ask(&Request::create(SECRET, &place.namespace, &new)).await {
            Err(error) if error.is_conflict() => client.get(SECRET, &place).await.ok()?,
            created => created.ok(),
        };
    }
    let bytes = BASE64_STANDARD.decode(secret?.data.get("key")?).ok().filter(|bytes| bytes.len() >= 32)?;
    Some(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

/// The tag of each sealed value, by its sealed form.
#[derive(Debug, Default)]
pub struct Tags(BTreeMap<String, String>);

impl Tags {
    /// The value of [`TAGS`] for a work with these manifests.
    pub fn annotation(&self, manifests: &[Value]) -> Option<String> {
        let sealed = manifests.iter().filter_map(|manifest| manifest[SEALED_DATA].as_object()).flatten();
        let tags: Vec<_> = sealed.filter_map(|(_, value)| self.0.get(value.as_str()?)).cloned().collect();
        (!tags.is_empty()).then(|| tags.join(","))
    }
}

/// Seals every exposed value, keeping the sealed form that the hub has of those that have not changed.
pub fn seal(
    manifests: &mut [Value],
    (cluster, agent): (&str, &PublicKey),
    key: Option<&hmac::Key>,
    held: &Held,
) -> Result<Tags, String> {
    let scopes = Scopes::among([]);
    let earlier = held.values().flat_map(manifests_of).filter(|manifest| is_secret(manifest));
    let earlier: BTreeMap<_, _> =
        earlier.map(|secret| (scopes.identify(secret), &secret[SEALED_DATA])).collect();
    let lists = held.values().filter_map(|work| work["metadata"]["annotations"][TAGS].as_str());
    let known: BTreeSet<_> = lists.flat_map(|list| list.split(',')).collect();

    let mut tags = Tags::default();
    for manifest in manifests.iter_mut().filter(|manifest| is_exposed(manifest)) {
        let object = scopes.identify(manifest);
        let mut secret = seal_secret(manifest.clone(), cluster, agent)?;
        for (name, value) in secret[SEALED_DATA].as_object_mut().into_iter().flatten() {
            let Some(key) = key else { break };
            let tag = |sealed: &Value| {
                let message = json!([agent.text(), object.to_string(), name, manifest["data"][name], sealed]);
                BASE64_STANDARD_NO_PAD.encode(&hmac::sign(key, message.to_string().as_bytes()).as_ref()[..12])
            };
            if let Some(same) =
                earlier.get(&object).map(|old| &old[name]).filter(|old| known.contains(&*tag(old)))
            {
                *value = same.clone();
            }
            tags.0.insert(value.as_str().unwrap_or_default().into(), tag(value));
        }
        for (name, given) in manifest[SEALED_DATA].as_object().into_iter().flatten() {
            secret[SEALED_DATA][name] = given.clone();
        }
        *manifest = secret;
    }
    Ok(tags)
}

#[cfg(test)]
mod tests {
    use muster_runtime::seal::PrivateKey;

    use super::*;
    use crate::delivery::parcel::tests::work;

    fn secret(fields: Value) -> Result<Value, String> {
        let mut secret = fields;
        (secret["apiVersion"], secret["kind"]) = ("v1".into(), "Secret".into());
        secret["metadata"] = json!({"name": "db", "annotations": {LAST_APPLIED: "hunter2"}});
        normalise(&mut secret).map(|()| secret)
    }

    #[test]
    fn values_are_gathered_checked_and_never_shown() {
        let good =
            secret(json!({"data": {"a": "aHVu\ndGVyMg==", "b": null}, "stringData": {"c": "x"}})).unwrap();
        assert_eq!(good["data"], json!({"a": "aHVudGVyMg==", "b": "", "c": "eA=="}));
        assert_eq!(masked(&good, |_, _| "?")["data"], json!({"a": "?", "b": "?", "c": "?"}));
        assert!(!good.to_string().contains("hunter2"));
        for wrong in [
            json!({"data": {"a": "hunter2!"}}),
            json!({"stringData": {"a": ["hunter2"]}}),
            json!({"data": "hunter2"}),
        ] {
            assert!(!secret(wrong).unwrap_err().contains("hunter2"));
        }
    }

    #[test]
    fn a_sealed_form_is_kept_only_for_the_same_value_agent_and_key() {
        let [agent, other_agent] = [(); 2].map(|()| PrivateKey::generate().public());
        let [key, other_key] = [[1; 32], [2; 32]].map(|bytes| hmac::Key::new(hmac::HMAC_SHA256, &bytes));
        let sealed = |value: &str, agent, key, held: &Held| {
            let mut manifests = [secret(json!({"stringData": {"a": value}})).unwrap()];
            let tags = seal(&mut manifests, ("edge", agent), key, held).unwrap();
            let mut work = work("w", &manifests);
            work["metadata"]["annotations"] = json!({TAGS: tags.annotation(&manifests)});
            Held::from([(1, work)])
        };
        let first = sealed("hunter2", &agent, Some(&key), &Held::new());
        assert!(!json!(first).to_string().contains("aHVudGVyMg"));
        assert_eq!(sealed("hunter2", &agent, Some(&key), &first), first);
        for (value, agent, key) in [
            ("hunter3", &agent, Some(&key)),
            ("hunter2", &other_agent, Some(&key)),
            ("hunter2", &agent, Some(&other_key)),
            ("hunter2", &agent, None),
        ] {
            assert_ne!(manifests_of(&sealed(value, agent, key, &first)[&1]), manifests_of(&first[&1]));
        }
    }
}
