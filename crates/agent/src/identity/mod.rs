//! Who the agent is on its hub: getting an identity, storing it, and keeping it valid.

mod enrolment;
mod keeper;
pub mod signing;
mod vault;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_fleet::registration::subject::Subject;
use muster_fleet::registration::trust::{self, Bundle};
use muster_runtime::Result;
use muster_runtime::kubeconfig::{Access, Endpoint, pem_bundle};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::enrolment::Enrolment;
pub use self::keeper::Keeper;
pub use self::vault::Vault;

#[derive(Clone)]
pub struct Identity {
    pub subject: Subject,
    /// The hub as the bootstrap kubeconfig describes it.
    endpoint: Endpoint,
    proof: Proof,
    term: Term,
    trust: Trust,
}

#[derive(Clone)]
enum Proof {
    Certificate {
        chain: String,
        key: String,
    },
    Token(String),
    /// A kubeconfig's user entry.
    Supplied(Value),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Term {
    /// When we got the credential. A certificate's own start is set back, by more than a short one lasts.
    issued: Timestamp,
    /// `None` for what someone else renews.
    expires: Option<Timestamp>,
    /// The trust bundle's revision at the time. Empty if none was known.
    revision: String,
}

/// What the hub has published since the bootstrap kubeconfig was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Trust {
    /// PEM certificates.
    bundle: String,
    revision: String,
}

impl From<Bundle> for Trust {
    fn from(Bundle { certificates, revision }: Bundle) -> Self {
        Self { bundle: pem_bundle(&certificates), revision }
    }
}

impl Identity {
    pub async fn access(&self) -> Result<Access> {
        let user = match &self.proof {
            Proof::Certificate { chain, key } => {
                json!({"client-certificate-data": BASE64_STANDARD.encode(chain), "client-key-data": BASE64_STANDARD.encode(key)})
            }
            Proof::Token(token) => json!({"token": token}),
            Proof::Supplied(user) => user.clone(),
        };
        Access::new(&self.way(), user).await
    }

    /// The hub, with all the authorities that it is trusted by.
    fn way(&self) -> Endpoint {
        self.trust.widen(&self.endpoint)
    }
}

impl Trust {
    /// Adds to what the endpoint trusts, and never takes away: the hub may be reached through a load
    /// balancer whose certificate it knows nothing of.
    fn widen(&self, endpoint: &Endpoint) -> Endpoint {
        if self.bundle.is_empty() || endpoint.insecure {
            return endpoint.clone();
        }
        let mut all = trust::certificates(&endpoint.ca);
        if endpoint.ca.is_empty() {
            all.extend(rustls_native_certs::load_native_certs().certs.iter().map(|der| der.to_vec()));
        }
        for learned in trust::certificates(self.bundle.as_bytes()) {
            if !all.contains(&learned) {
                all.push(learned);
            }
        }
        Endpoint { ca: pem_bundle(&all).into_bytes(), ..endpoint.clone() }
    }
}
