//! Getting a certificate signed by the hub.
//!
//! A request is named after its key, so asking again finds the same one: requests never pile up, and an
//! approval given while the agent was down is not lost.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_api::Key;
use muster_api::builtin::CSR;
use muster_api::csr::{CLIENT_SIGNER, Csr, Progress};
use muster_api::names::label;
use muster_fleet::registration::subject::{Certificate, Subject, USAGES, cluster_group, shared_group};
use muster_fleet::sha256_hex;
use muster_runtime::{Cache, Client, Discovery, Error, Request, Result, Scope};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::json;
use yasna::Tag;
use yasna::models::ObjectIdentifier;

use super::{Proof, Vault};

const ORGANIZATION: [u64; 4] = [2, 5, 4, 10];
const CURVE_P256: [u64; 7] = [1, 2, 840, 10045, 3, 1, 7];

pub(super) struct Signing<'a> {
    pub hub: &'a Client,
    pub vault: &'a Vault<'a>,
    pub subject: &'a Subject,
    pub seconds: Option<u64>,
    /// Tells a first request from a renewal, which are approved by different rules.
    pub purpose: &'static str,
}

impl Signing<'_> {
    /// Waits for as long as the request is undecided or refused, telling `waiting` how it stands.
    /// Returns the certificate and its expiry.
    pub async fn run(&self, waiting: impl Fn(String)) -> Result<(Proof, Timestamp)> {
        let key = self.key().await?;
        let resource = Discovery::new(self.hub).served(CSR).await?;
        let cluster = &self.subject.cluster;
        let name = format!(
            "{cluster}-{}",
            &sha256_hex(&[key.public_key_raw(), self.purpose.as_bytes()].concat())[..10]
        );
        let object = json!({
            "metadata": {"name": name, "generateName": format!("{cluster}-"), "labels": {label::CLUSTER_NAME: cluster}},
            "spec": {
                "request": BASE64_STANDARD.encode(request(self.subject, &key).map_err(unusable)?),
                "signerName": CLIENT_SIGNER,
                "usages": USAGES,
                "expirationSeconds": self.seconds,
            },
        });
        let place = Key::global(&name);
        if self.hub.get::<Csr>(&resource, &place).await?.is_none() {
            self.hub.send(&Request::create(&resource, "", &object)).await?;
        }

        let watch = Cache::<Csr>::new(self.hub, Scope::one(&resource, &place));
        let issued = watch.until(|watch| {
            let Ok(Some(csr)) = watch.get(&place) else { return Some(None) };
            waiting(match csr.status.progress() {
                Progress::Issued(chain) => return Some(Some(chain)),
                Progress::Pending => format!("signing request {name} awaits approval; on the hub, run `muster accept {cluster}`"),
                Progress::Approved => format!("signing request {name} is approved and awaits the signer (for a hub that has none, join with --auth token)"),
                Progress::Refused(why) => format!("signing request {name} was refused ({why}); delete it on the hub to have another made"),
            });
            None
        });
        let chain = tokio::select! {
            chain = watch.during(issued) => chain,
            error = watch.failed() => return Err(error),
        };
        let problem =
            |cause: &str| Error::Undecodable { what: format!("signing request {name}"), cause: cause.into() };
        let chain = chain.ok_or_else(|| problem("it was deleted"))?;
        let certificate = Certificate::parse(&chain).ok_or_else(|| problem("its certificate is not PEM"))?;
        let chain = String::from_utf8_lossy(&chain).into_owned();
        Ok((Proof::Certificate { chain, key: sec1(&key).map_err(unusable)? }, certificate.not_after))
    }

    async fn key(&self) -> Result<KeyPair> {
        if let Some(key) = self.vault.pending_key()?.and_then(|pem| KeyPair::from_pem(&pem).ok()) {
            return Ok(key);
        }
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(unusable)?;
        self.vault.store_pending_key(self.subject, key.serialize_pem()).await?;
        Ok(key)
    }
}

fn unusable(error: impl std::error::Error + 'static) -> Error {
    Error::config("the agent's new key", &error)
}

fn request(subject: &Subject, key: &KeyPair) -> Result<String, rcgen::Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, cluster_group(&subject.cluster));
    // rcgen keeps one value for each attribute, but takes this for another attribute.
    params.distinguished_name.push(DnType::CustomDnType(ORGANIZATION.into()), shared_group());
    params.distinguished_name.push(DnType::CommonName, subject.common_name());
    params.serialize_request(key)?.pem()
}

/// The key as `EC PRIVATE KEY` (RFC 5915), which is how upstream stores it. ring gives only PKCS #8.
fn sec1(key: &KeyPair) -> Result<String, yasna::ASN1Error> {
    let inner = yasna::parse_der(key.serialized_der(), |reader| {
        reader.read_sequence(|fields| {
            let (_version, _algorithm) = (fields.next().read_der()?, fields.next().read_der()?);
            fields.next().read_bytes()
        })
    })?;
    let parts = yasna::parse_der(&inner, |reader| reader.collect_sequence_of(|field| field.read_der()))?;
    let der = yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            // The version and the private key, then the curve that PKCS #8 kept outside, then the public key.
            parts.iter().take(2).for_each(|part| fields.next().write_der(part));
            fields.next().write_tagged(Tag::context(0), |field| {
                field.write_oid(&ObjectIdentifier::from_slice(&CURVE_P256))
            });
            parts.iter().skip(2).for_each(|part| fields.next().write_der(part));
        });
    });
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Ok(pem::encode_config(&pem::Pem::new("EC PRIVATE KEY", der), style))
}
