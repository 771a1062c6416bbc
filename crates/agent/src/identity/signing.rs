//! Getting a certificate signed by the hub.
//!
//! A request is named after its key, so asking again finds the same one: requests never pile up, and an
//! approval given while the agent was down is not lost.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_api::builtin::CSR;
use muster_api::csr::{CLIENT_SIGNER, Csr, Progress};
use muster_api::names::label;
use muster_api::{Key, Resource};
use muster_fleet::registration::subject::{Certificate, Subject, USAGES, cluster_group, shared_group};
use muster_fleet::sha256_hex;
use muster_runtime::certificate::{self, Name};
use muster_runtime::{Cache, Client, Discovery, Error, Request, Result, Scope};
use rcgen::KeyPair;
use serde_json::json;

use super::{Proof, Vault};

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
        let (user, groups) = (&self.subject.common_name(), &[cluster_group(cluster), shared_group()]);
        let subject = Name { user, groups, ..Name::default() };
        let object = json!({
            "metadata": {"name": name, "generateName": format!("{cluster}-"), "labels": {label::CLUSTER_NAME: cluster}},
            "spec": {
                "request": BASE64_STANDARD.encode(certificate::request(subject, &key).map_err(unusable)?),
                "signerName": CLIENT_SIGNER,
                "usages": USAGES,
                "expirationSeconds": self.seconds,
            },
        });
        let place = Key::global(&name);
        if self.hub.get::<Csr>(&resource, &place).await?.is_none() {
            self.hub.send(&Request::create(&resource, "", &object)).await?;
        }

        let chain = outcome(self.hub, &resource, &name, |progress| {
            waiting(match progress {
                Progress::Pending => format!(
                    "signing request {name} awaits approval; on the hub, run `muster accept {cluster}`"
                ),
                Progress::Refused(why) => format!(
                    "signing request {name} was refused ({why}); delete it on the hub to have another made"
                ),
                _ => format!(
                    "signing request {name} is approved and awaits the signer (for a hub that has none, join with --auth token)"
                ),
            });
        });
        let (chain, expires) = chain.await?;
        Ok((Proof::Certificate { chain, key: certificate::key_text(&key).map_err(unusable)? }, expires))
    }

    async fn key(&self) -> Result<KeyPair> {
        if let Some(key) = self.vault.pending_key()?.and_then(|pem| KeyPair::from_pem(&pem).ok()) {
            return Ok(key);
        }
        let key = certificate::new_key().map_err(unusable)?;
        self.vault.store_pending_key(self.subject, key.serialize_pem()).await?;
        Ok(key)
    }
}

/// Waits for a request's PEM chain and its expiry, telling `waiting` of anything short of that.
pub async fn outcome(
    hub: &Client,
    resource: &Resource,
    name: &str,
    waiting: impl Fn(Progress),
) -> Result<(String, Timestamp)> {
    let place = Key::global(name);
    let watch = Cache::<Csr>::new(hub, Scope::one(resource, &place));
    let issued = watch.until(|watch| {
        let Ok(Some(csr)) = watch.get(&place) else { return Some(None) };
        match csr.status.progress() {
            Progress::Issued(chain) => return Some(Some(chain)),
            other => waiting(other),
        }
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
    Ok((String::from_utf8_lossy(&chain).into_owned(), certificate.not_after))
}

pub fn unusable(error: impl std::error::Error + 'static) -> Error {
    Error::config("the agent's new key", &error)
}
