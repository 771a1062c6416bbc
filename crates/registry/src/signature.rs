//! Keyed cosign signatures, in both of its formats: the `.sig` tag, and the Sigstore bundle of cosign 3.
//!
//! A signature counts if a trusted key made it and it names the digest that is being pulled. Transparency logs
//! and certificates are not consulted.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::signature::{self as algorithms, UnparsedPublicKey, VerificationAlgorithm};
use serde_json::Value;
use x509_parser::oid_registry::{OID_KEY_TYPE_EC_PUBLIC_KEY, OID_PKCS1_RSAENCRYPTION, OID_SIG_ED25519};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use crate::manifest::{Descriptor, Manifest};
use crate::reference::specificity;
use crate::session::Session;
use crate::{Digest, Error, Failure, Reference, Result, mirrors};

const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT: &str = "application/vnd.in-toto+json";
/// Any other predicate is an attestation, which says something about an image without approving it.
const APPROVAL: &str = "https://sigstore.dev/cosign/sign/v1";
const MOST_SIGNATURES: usize = 64;

/// Which images must be signed, and by whom.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signers {
    keys: Vec<(String, Key)>,
}

#[derive(Clone, Debug, PartialEq)]
struct Key {
    kind: Kind,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    P256,
    P384,
    Rsa,
    Ed25519,
}

impl Signers {
    /// Requires a signature on images under `scope`: a registry, namespace or repository, `*.domain`, or `*`.
    /// Only the most specific scope applies, and any one of its keys will do.
    pub fn require(&mut self, scope: &str, public_key_pem: &[u8]) -> Result<()> {
        let scope =
            if scope == "*" { scope.into() } else { mirrors::checked("a signing key's scope", scope, true)? };
        // Asking for the same image by another tag, or by its digest, would get around such a rule.
        if scope.split_once('/').is_some_and(|(_, path)| path.contains([':', '@'])) {
            return Err(Error::settings(
                format!("the key for {scope}"),
                "its scope may not name a tag or digest",
            ));
        }
        let key = Key::parse(public_key_pem).ok_or_else(|| {
            Error::settings(
                format!("the key for {scope}"),
                "it is not a P-256, P-384, RSA or Ed25519 PUBLIC KEY in PEM",
            )
        })?;
        self.keys.push((scope, key));
        Ok(())
    }

    /// Whether the image must be signed.
    pub fn covers(&self, image: &Reference) -> bool {
        !self.keys_for(image).is_empty()
    }

    fn keys_for(&self, image: &Reference) -> Vec<&Key> {
        let covering =
            || self.keys.iter().filter(|(scope, _)| scope == "*" || image.covered_by(scope).is_some());
        let best = covering().map(|(scope, _)| specificity(scope)).max();
        covering().filter(|(scope, _)| Some(specificity(scope)) == best).map(|(_, key)| key).collect()
    }

    /// The rule goes by the image's own name, and the signature is read from wherever the image is.
    pub(crate) async fn verify(
        &self,
        session: &Session,
        image: &Reference,
        digest: &Digest,
    ) -> Result<(), Failure> {
        let keys = self.keys_for(image);
        if keys.is_empty() {
            return Ok(());
        }
        let mut found = 0;
        for layer in layers(session, &format!("{}.sig", digest.hyphenated())).await? {
            let Some(signature) = layer.annotations.as_ref().and_then(|all| all.get(SIGNATURE)) else {
                continue;
            };
            found += 1;
            if approves_simply(&keys, digest, &session.blob(&layer).await?, signature) {
                return Ok(());
            }
        }
        for referrer in referrers(session, digest).await? {
            let layers = layers(session, &referrer.digest).await?;
            let Some(layer) = layers.iter().find(|layer| layer.media_type.starts_with(BUNDLE)) else {
                continue;
            };
            found += 1;
            if approves_in_bundle(&keys, digest, &json(&session.blob(layer).await?)) {
                return Ok(());
            }
        }
        Err(Failure::Unsigned(match found {
            0 => format!("a signature is required, and {digest} has none"),
            _ => format!("no signature of {digest} is both for that digest and by a trusted key"),
        }))
    }
}

impl Key {
    fn parse(text: &[u8]) -> Option<Self> {
        let block = pem::parse(text).ok().filter(|block| block.tag() == "PUBLIC KEY")?;
        let (_, info) = SubjectPublicKeyInfo::from_der(block.contents()).ok()?;
        let (algorithm, bytes) = (&info.algorithm.algorithm, info.subject_public_key.data.to_vec());
        let kind = match bytes.len() {
            65 if *algorithm == OID_KEY_TYPE_EC_PUBLIC_KEY => Kind::P256,
            97 if *algorithm == OID_KEY_TYPE_EC_PUBLIC_KEY => Kind::P384,
            _ if *algorithm == OID_PKCS1_RSAENCRYPTION => Kind::Rsa,
            _ if *algorithm == OID_SIG_ED25519 => Kind::Ed25519,
            _ => return None,
        };
        Some(Self { kind, bytes })
    }

    fn signed(&self, message: &[u8], signature: &str) -> bool {
        let candidates: &[&'static dyn VerificationAlgorithm] = match self.kind {
            Kind::P256 => &[&algorithms::ECDSA_P256_SHA256_ASN1],
            Kind::P384 => &[&algorithms::ECDSA_P384_SHA256_ASN1, &algorithms::ECDSA_P384_SHA384_ASN1],
            Kind::Rsa => &[&algorithms::RSA_PKCS1_2048_8192_SHA256],
            Kind::Ed25519 => &[&algorithms::ED25519],
        };
        let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
        candidates
            .iter()
            .any(|&way| UnparsedPublicKey::new(way, &self.bytes).verify(message, &signature).is_ok())
    }
}

fn approves_simply(keys: &[&Key], digest: &Digest, payload: &[u8], signature: &str) -> bool {
    keys.iter().any(|key| key.signed(payload, signature))
        && json(payload)["critical"]["image"]["docker-manifest-digest"] == digest.as_str()
}

fn approves_in_bundle(keys: &[&Key], digest: &Digest, bundle: &Value) -> bool {
    let envelope = &bundle["dsseEnvelope"];
    let payload =
        BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap_or_default()).unwrap_or_default();
    let message =
        [format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), payload.len()).as_bytes(), &payload].concat();
    let signatures = envelope["signatures"].as_array().into_iter().flatten().take(MOST_SIGNATURES);
    let (statement, (algorithm, digits)) = (json(&payload), digest.split_once(':').unwrap_or_default());
    signatures
        .filter_map(|entry| entry["sig"].as_str())
        .any(|signature| keys.iter().any(|key| key.signed(&message, signature)))
        && statement["predicateType"] == APPROVAL
        && statement["subject"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|subject| subject["digest"][algorithm] == digits)
}

fn json(content: &[u8]) -> Value {
    serde_json::from_slice(content).unwrap_or_default()
}

async fn layers(session: &Session, version: &str) -> Result<Vec<Descriptor>, Failure> {
    match session.manifest(version).await {
        Ok((_, Manifest::Image { layers, .. })) => {
            Ok(layers.into_iter().rev().take(MOST_SIGNATURES).collect())
        }
        Ok(_) | Err(Failure::NotFound { .. }) => Ok(Vec::new()),
        Err(failure) => Err(failure),
    }
}

/// A registry without the referrers API keeps the same index under a tag.
async fn referrers(session: &Session, digest: &Digest) -> Result<Vec<Descriptor>, Failure> {
    let listed = match session.document(&format!("referrers/{digest}"), "referrers").await {
        Ok(content) => Manifest::parse(&content),
        Err(_) => session.manifest(&digest.hyphenated()).await.map(|(_, manifest)| manifest),
    };
    match listed {
        Ok(Manifest::Index(all)) => Ok(all.into_iter().rev().take(MOST_SIGNATURES).collect()),
        Ok(_) | Err(Failure::NotFound { .. }) => Ok(Vec::new()),
        Err(failure) => Err(failure),
    }
}

#[cfg(test)]
mod tests {
    use ring::signature::{Ed25519KeyPair, KeyPair};
    use serde_json::json;

    use super::*;

    fn pair(seed: u8) -> (Ed25519KeyPair, Key) {
        let pair = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
        let key = Key { kind: Kind::Ed25519, bytes: pair.public_key().as_ref().to_vec() };
        (pair, key)
    }

    #[test]
    fn only_a_trusted_approval_of_this_digest_counts() {
        let (digest, other) = (Digest::of(b"this"), Digest::of(b"other"));
        for (signer, subject, predicate, expected) in [
            (1, &digest, APPROVAL, true),
            (2, &digest, APPROVAL, false),
            (1, &other, APPROVAL, false),
            (1, &digest, "https://example.org/scan", false),
        ] {
            let sign = |message: &str| BASE64_STANDARD.encode(pair(signer).0.sign(message.as_bytes()));
            let statement =
                json!({"predicateType": predicate, "subject": [{"digest": {"sha256": subject[7..]}}]})
                    .to_string();
            let signature =
                sign(&format!("DSSEv1 28 application/vnd.in-toto+json {} {statement}", statement.len()));
            let envelope =
                json!({"payload": BASE64_STANDARD.encode(statement), "signatures": [{"sig": signature}]});
            assert_eq!(
                approves_in_bundle(&[&pair(1).1], &digest, &json!({"dsseEnvelope": envelope})),
                expected
            );

            let payload = json!({"critical": {"image": {"docker-manifest-digest": subject}}}).to_string();
            let approved = approves_simply(&[&pair(1).1], &digest, payload.as_bytes(), &sign(&payload));
            assert_eq!(approved, signer == 1 && *subject == digest);
        }
    }

    #[test]
    fn the_most_specific_scope_names_the_keys() {
        let scopes = [("*", 1), ("r.example/team", 2), ("r.example/team", 3), ("r.example", 4)];
        let signers = Signers { keys: scopes.map(|(scope, seed)| (scope.into(), pair(seed).1)).into() };
        for (image, seeds) in
            [("busybox", &[1][..]), ("r.example/team/app", &[2, 3]), ("r.example/teams", &[4])]
        {
            let keys: Vec<_> =
                signers.keys_for(&Reference::parse(image).unwrap()).into_iter().cloned().collect();
            assert_eq!(keys, seeds.iter().map(|&seed| pair(seed).1).collect::<Vec<_>>());
        }
        assert!(
            Signers::default().require("r.example/app:1", b"").unwrap_err().to_string().contains("a tag")
        );
        assert!(
            Signers::default().require("*", b"not a key").unwrap_err().to_string().contains("PUBLIC KEY")
        );
    }
}
