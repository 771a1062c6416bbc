//! Sealing a value so that only one agent can read it: HPKE (RFC 9180) with X25519, HKDF-SHA256 and
//! ChaCha20-Poly1305. Keys and sealed values are written `v1.` and then base64.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as Suite;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use muster_api::Key;
use muster_api::names::annotation::LAST_APPLIED;
use muster_fleet::apply::Desired;
use muster_fleet::sha256;
use muster_fleet::work::features::SEALED_DATA;
use serde_json::{Value, json};

/// Where the agent's Secret has its key.
pub const PRIVATE_KEY: &str = "private-key";
const FORMAT: &str = "v1.";
const KEY_LENGTH: usize = 32;

pub struct PrivateKey(<Suite as Kem>::PrivateKey);

#[derive(Clone, Debug, PartialEq)]
pub struct PublicKey(<Suite as Kem>::PublicKey);

impl PrivateKey {
    pub fn generate() -> Self {
        Self(Suite::gen_keypair().0)
    }

    pub fn parse(text: &str) -> Option<Self> {
        Deserializable::from_bytes(&decode(text)?).ok().map(Self)
    }

    pub fn text(&self) -> String {
        encode(&self.0.to_bytes())
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(Suite::sk_to_pk(&self.0))
    }

    /// `None` unless it was sealed to this key for this same purpose, and not altered since.
    pub fn open(&self, purpose: &str, sealed: &str) -> Option<Vec<u8>> {
        let sealed = decode(sealed)?;
        let (ephemeral, content) = sealed.split_at_checked(KEY_LENGTH)?;
        let ephemeral = Deserializable::from_bytes(ephemeral).ok()?;
        hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, Suite>(
            &OpModeR::Base,
            &self.0,
            &ephemeral,
            purpose.as_bytes(),
            content,
            &[],
        )
        .ok()
    }
}

impl PublicKey {
    pub fn parse(text: &str) -> Option<Self> {
        Deserializable::from_bytes(&decode(text)?).ok().map(Self)
    }

    pub fn text(&self) -> String {
        encode(&self.0.to_bytes())
    }

    /// For people to compare, in the form that SSH uses.
    pub fn fingerprint(&self) -> String {
        format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(sha256(&self.0.to_bytes())))
    }

    /// `None` for a degenerate key, which would protect nothing.
    pub fn seal(&self, purpose: &str, value: &[u8]) -> Option<String> {
        let (ephemeral, content) = hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, Suite>(
            &OpModeS::Base,
            &self.0,
            purpose.as_bytes(),
            value,
            &[],
        )
        .ok()?;
        Some(encode(&[&ephemeral.to_bytes()[..], &content].concat()))
    }
}

/// Replaces the values of a Secret's manifest with sealed ones. Each opens only on that cluster and under
/// the same namespace, name and key, so it cannot be copied to where someone else may read it.
pub fn seal_secret(manifest: Value, cluster: &str, key: &PublicKey) -> Result<Value, String> {
    let mut desired = Desired::parse(manifest).map_err(|error| error.to_string())?;
    desired.place(true);
    let Desired { key: place, mut body, .. } = desired;
    let plain = body.as_object_mut().and_then(|fields| fields.remove("data")).unwrap_or_default();
    if body.get("stringData").is_some_and(|left| !left.is_null()) {
        return Err(format!(
            "Secret {place} has a value in stringData that is not a string; put it in quotes"
        ));
    }
    // kubectl keeps a copy of the whole object here, values and all.
    body.pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut)
        .map(|notes| notes.remove(LAST_APPLIED));
    body[SEALED_DATA] = json!({});
    for (name, value) in plain.as_object().into_iter().flatten() {
        let text: String = value.as_str().unwrap_or("!").split_whitespace().collect();
        let bytes = BASE64_STANDARD
            .decode(text)
            .map_err(|_| format!("data.{name} of Secret {place} is not base64"))?;
        body[SEALED_DATA][name] = key
            .seal(&secret_purpose(cluster, &place, name), &bytes)
            .ok_or("the agent's key is unusable")?
            .into();
    }
    Ok(body)
}

/// Turns a Secret's sealed values into its `data`.
pub fn open_secret(desired: &mut Desired, cluster: &str, key: &PrivateKey) -> Result<(), String> {
    let sealed =
        desired.body.as_object_mut().and_then(|fields| fields.remove(SEALED_DATA)).unwrap_or_default();
    let mut data = desired.body["data"].as_object().cloned().unwrap_or_default();
    for (name, value) in sealed.as_object().ok_or("sealedData must be a map")? {
        let opened =
            value.as_str().and_then(|text| key.open(&secret_purpose(cluster, &desired.key, name), text));
        let why = || {
            format!(
                "the value of {name:?} was sealed for another agent, namespace or name; deliver the Secret again"
            )
        };
        data.insert(name.clone(), BASE64_STANDARD.encode(opened.ok_or_else(why)?).into());
    }
    desired.body["data"] = data.into();
    Ok(())
}

fn secret_purpose(cluster: &str, place: &Key, name: &str) -> String {
    format!("muster.dev/secret/{cluster}/{place}/{name}")
}

fn encode(bytes: &[u8]) -> String {
    format!("{FORMAT}{}", BASE64_STANDARD.encode(bytes))
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.trim().strip_prefix(FORMAT)?).ok()
}

#[test]
fn only_the_right_key_and_purpose_open_a_value() {
    let key = PrivateKey::parse(&PrivateKey::generate().text()).unwrap();
    let sealed = PublicKey::parse(&key.public().text()).unwrap().seal("token of a", b"secret").unwrap();
    assert_eq!(key.open("token of a", &sealed).unwrap(), b"secret");
    assert_eq!(key.open("token of b", &sealed), None);
    assert_eq!(PrivateKey::generate().open("token of a", &sealed), None);
    assert_eq!(key.open("token of a", "v1.AAAA"), None);
    assert_eq!(PublicKey::parse(&encode(&[0; 32])).unwrap().seal("", b"secret"), None);
}

#[test]
fn a_sealed_secret_opens_only_where_it_was_meant_to() {
    let key = PrivateKey::generate();
    let metadata = json!({"name": "db", "annotations": {LAST_APPLIED: "hunter2"}});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": "hunter2"}});
    let sealed = seal_secret(secret, "edge", &key.public()).unwrap();
    assert!(!sealed.to_string().contains("hunter2") && !sealed.to_string().contains("aHVudGVyMg"));
    let open = |cluster, namespace: &str| {
        let mut desired = Desired::parse(sealed.clone()).unwrap();
        desired.key.namespace = namespace.into();
        open_secret(&mut desired, cluster, &key).ok().map(|()| desired.body["data"].clone())
    };
    assert_eq!(open("edge", "default"), Some(json!({"password": "aHVudGVyMg=="})));
    assert_eq!((open("edge", "mine"), open("other", "default")), (None, None));
}
