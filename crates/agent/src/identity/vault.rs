//! The Secret that the identity is stored in.
//!
//! Its keys are upstream's, so that either agent can take over from the other. What only muster needs
//! is in the extra keys `muster-state` and `muster-pending-key`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::builtin::SECRET;
use muster_api::data::Secret;
use muster_api::names::place;
use muster_fleet::registration::subject::{Certificate, Subject};
use muster_fleet::sha256_hex;
use muster_runtime::account::manifest;
use muster_runtime::kubeconfig::{Access, Endpoint};
use muster_runtime::{Cache, Error, Request, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Identity, Proof, Term, Trust};
use crate::own;
use crate::settings::Auth;

const STATE: &str = "muster-state";
const PENDING_KEY: &str = "muster-pending-key";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct State {
    version: u32,
    /// Stands for the bootstrap endpoint that the identity came from.
    origin: String,
    term: Term,
    trust: Trust,
}

pub struct Vault<'a> {
    secrets: &'a Cache<Secret>,
}

pub struct Names {
    pub cluster: Option<String>,
    pub agent: Option<String>,
}

impl<'a> Vault<'a> {
    pub fn new(secrets: &'a Cache<Secret>) -> Self {
        Self { secrets }
    }

    pub fn names(&self) -> Result<Names> {
        Ok(Names { cluster: self.text("cluster-name")?, agent: self.text("agent-name")? })
    }

    /// The stored identity, if it is this subject's, of this sort, and from this hub. Whether it has
    /// expired is for the hub to say: this machine's clock may be wrong.
    pub(super) async fn load(
        &self,
        subject: &Subject,
        auth: Auth,
        bootstrap: &Access,
    ) -> Result<Option<Identity>> {
        let endpoint = &bootstrap.endpoint;
        let state = self.text(STATE)?.and_then(|text| serde_json::from_str::<State>(&text).ok());
        if state.as_ref().is_some_and(|state| state.version > VERSION) {
            let cause = "it was written by a newer muster; upgrade this one".into();
            return Err(Error::Undecodable {
                what: format!("Secret {}", own(place::IDENTITY_SECRET)),
                cause,
            });
        }
        let same_hub = match (&state, self.text("kubeconfig")?) {
            (Some(state), _) => state.origin == origin(endpoint),
            (None, Some(text)) => Access::parse(&text, "")
                .await
                .is_ok_and(|stored| origin(&stored.endpoint) == origin(endpoint)),
            (None, None) => false,
        };
        if !same_hub || self.names()?.cluster.as_ref() != Some(&subject.cluster) {
            return Ok(None);
        }
        let (mut term, trust) = state.map(|state| (state.term, state.trust)).unwrap_or_default();
        let proof = match (auth, self.text("tls.crt")?.zip(self.text("tls.key")?), self.text("token")?) {
            (Auth::Certificate, Some((chain, key)), _) => {
                let certificate =
                    Certificate::parse(chain.as_bytes()).filter(|c| c.subject.as_ref() == Some(subject));
                let Some(certificate) = certificate else { return Ok(None) };
                // Then upstream's agent got this one.
                if term.expires != Some(certificate.not_after) {
                    term = Term {
                        issued: certificate.not_before,
                        expires: Some(certificate.not_after),
                        revision: String::new(),
                    };
                }
                Proof::Certificate { chain, key }
            }
            (Auth::Token, _, Some(token)) => Proof::Token(token),
            (Auth::Kubeconfig, ..) => {
                term.expires = None;
                Proof::Supplied(bootstrap.user.clone())
            }
            _ => return Ok(None),
        };
        let identity = Identity { subject: subject.clone(), endpoint: endpoint.clone(), proof, term, trust };
        // A damaged key is as good as none.
        Ok(identity
            .access()
            .await
            .and_then(|access| muster_runtime::Client::new(&access))
            .is_ok()
            .then_some(identity))
    }

    /// `settled` says that the credential is new, so the key that was waiting for it is no longer needed.
    pub(super) async fn store(&self, identity: &Identity, settled: bool) -> Result<()> {
        let Identity { subject, endpoint, proof, term, trust } = identity;
        let mut values = BTreeMap::from(["tls.crt", "tls.key", "token"].map(|key| (key, None)));
        let user = match proof {
            Proof::Certificate { chain, key } => {
                values.extend([("tls.crt", Some(chain.clone())), ("tls.key", Some(key.clone()))]);
                json!({"client-certificate": "tls.crt", "client-key": "tls.key"})
            }
            Proof::Token(token) => {
                values.insert("token", Some(token.clone()));
                json!({"tokenFile": "token"})
            }
            Proof::Supplied(user) => user.clone(),
        };
        let context = json!({"user": "default-auth", "namespace": "configuration"});
        let state =
            State { version: VERSION, origin: origin(endpoint), term: term.clone(), trust: trust.clone() };
        values.extend([
            ("kubeconfig", Some(trust.widen(endpoint).kubeconfig_with("default-context", context, user))),
            ("cluster-name", Some(subject.cluster.clone())),
            ("agent-name", Some(subject.agent.clone())),
            (STATE, Some(json!(state).to_string())),
        ]);
        values.extend(settled.then_some((PENDING_KEY, None)));
        self.write(values).await
    }

    pub(super) fn pending_key(&self) -> Result<Option<String>> {
        self.text(PENDING_KEY)
    }

    /// Done before the key is used in a request, so that a restart picks the same request up again.
    pub(super) async fn store_pending_key(&self, subject: &Subject, key: String) -> Result<()> {
        self.write([(PENDING_KEY, Some(key)), ("agent-name", Some(subject.agent.clone()))].into()).await
    }

    fn text(&self, key: &str) -> Result<Option<String>> {
        Ok(self.secrets.get(&own(place::IDENTITY_SECRET))?.and_then(|secret| secret.text(key)))
    }

    async fn write(&self, values: BTreeMap<&str, Option<String>>) -> Result<()> {
        let place = own(place::IDENTITY_SECRET);
        let mut data: BTreeMap<_, _> =
            values.into_iter().map(|(key, value)| (key, value.map(|v| BASE64_STANDARD.encode(v)))).collect();
        let request = if self.secrets.get(&place)?.is_some() {
            Request::merge(SECRET, &place, &json!({"data": data}))
        } else {
            data.retain(|_, value| value.is_some());
            Request::create(
                SECRET,
                &place.namespace,
                &manifest("v1", "Secret", &place, json!({"data": data})),
            )
        };
        self.secrets.write(&request).await.map(drop)
    }
}

/// A hub that was rebuilt at the same address has another CA, and does not know the old identity.
fn origin(endpoint: &Endpoint) -> String {
    sha256_hex(&[endpoint.server.as_bytes(), b"\n", &endpoint.ca].concat())
}
