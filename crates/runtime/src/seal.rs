//! Sealing a value so that only one agent can read it: HPKE (RFC 9180) with X25519, HKDF-SHA256 and
//! ChaCha20-Poly1305. Keys and sealed values are written `v1.` and then base64.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as Suite;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use muster_fleet::sha256;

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
