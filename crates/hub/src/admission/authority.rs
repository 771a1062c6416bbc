//! The certificate authorities of the webhooks, in a Secret as `EXPIRY.crt` and `EXPIRY.key`.
//!
//! Sharing them lets any hub process answer behind one Service, and lets a restarted one answer at once.

use std::convert::Infallible;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_api::Key;
use muster_api::builtin::SECRET;
use muster_api::data::Secret;
use muster_api::names::place;
use muster_fleet::admission::rotation::{Rotation, rotation};
use muster_runtime::account::manifest;
use muster_runtime::https::{Authority, Identity};
use muster_runtime::{Cache, Client, Request, Result, Scope};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::watch;

use super::{Options, signalling};

/// Timers stand still while a machine sleeps, and certificates do not.
const LONGEST_PAUSE: i64 = 60;

pub(super) fn key() -> Key {
    Key::new(place::HUB_NAMESPACE, "muster-hub-webhooks")
}

pub(super) struct Authorities {
    pub identity: Identity,
    pub secret: Cache<Secret>,
    options: Options,
    signer: Mutex<Option<Authority>>,
}

impl Authorities {
    pub fn new(client: &Client, options: &Options, changed: &watch::Sender<()>) -> Self {
        let secret = signalling(client, Scope::one(SECRET, &key()), changed);
        Self { identity: Identity::default(), secret, options: options.clone(), signer: Mutex::default() }
    }

    /// Keeps this process's certificate current.
    pub async fn follow(&self, mut changed: watch::Receiver<()>) -> Infallible {
        let present = async {
            loop {
                let _ = tokio::time::timeout(self.present(), changed.changed()).await;
            }
        };
        self.secret.during(present).await
    }

    /// Serves a certificate from the authority whose turn it is, and says when to look again.
    pub fn present(&self) -> Duration {
        let (usable, now) = (self.usable(), Timestamp::now().as_second());
        let Rotation { signer, until, .. } = self.rotation(&usable, now);
        let mut current = self.signer.lock();
        if let Some(signer) =
            usable.into_iter().find(|authority| Some(authority.expires.as_second()) == signer)
            && current.as_ref() != Some(&signer)
            && let Ok(certificate) = signer.issue(&[&self.options.address.host])
        {
            tracing::info!("the webhooks have a certificate until {}", signer.expires);
            self.identity.replace(certificate);
            *current = Some(signer);
        }
        Duration::from_secs(until.map_or(LONGEST_PAUSE, |at| at - now).clamp(1, LONGEST_PAUSE).unsigned_abs())
    }

    /// Adds a successor when one is due, and drops what has expired or is damaged. Returns the PEM that
    /// the API server should trust, or `None` if the Secret is about to change.
    pub async fn renew(&self, leader: &Client) -> Result<Option<String>> {
        let (stored, mut usable, now) = (self.secret.get(&key())?, self.usable(), Timestamp::now());
        if self.rotation(&usable, now.as_second()).needs_successor {
            usable.push(Authority::generate(now + self.options.authority_lifetime)?);
        } else if stored.as_ref().is_some_and(|secret| secret.data.len() == 2 * usable.len()) {
            return Ok(Some(usable.into_iter().map(|authority| authority.certificate).collect()));
        }
        let stale = stored.iter().flat_map(|secret| secret.data.keys());
        let mut data: Map<_, _> = stale.map(|name| (name.clone(), Value::Null)).collect();
        for Authority { certificate, key, expires } in usable {
            for (suffix, pem) in [("crt", certificate), ("key", key)] {
                data.insert(format!("{}.{suffix}", expires.as_second()), BASE64_STANDARD.encode(pem).into());
            }
        }
        let content = json!({"data": data});
        let request = match stored {
            Some(secret) => Request::merge(SECRET, &key(), &secret.metadata.guard(content)),
            None => {
                Request::apply(SECRET, &key(), &manifest("v1", "Secret", &key(), content), "muster-hub", true)
            }
        };
        leader.send(&request).await?;
        Ok(None)
    }

    fn rotation(&self, usable: &[Authority], now: i64) -> Rotation {
        let expiries: Vec<_> = usable.iter().map(|authority| authority.expires.as_second()).collect();
        rotation(&expiries, self.options.authority_lifetime.as_secs().cast_signed(), now)
    }

    fn usable(&self) -> Vec<Authority> {
        let Ok(Some(secret)) = self.secret.get(&key()) else { return Vec::new() };
        let read = |name: &String| {
            let stem = name.strip_suffix(".crt")?;
            let expires = Timestamp::from_second(stem.parse().ok()?).ok()?;
            let (certificate, key) = (secret.text(name)?, secret.text(&format!("{stem}.key"))?);
            let authority = Authority { certificate, key, expires };
            (expires > Timestamp::now() && authority.issue(&[]).is_ok()).then_some(authority)
        };
        secret.data.keys().filter_map(read).collect()
    }
}
