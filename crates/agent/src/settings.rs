//! What `muster join` tells the agent, kept in a ConfigMap beside it.

use std::collections::BTreeMap;

use muster_api::Kind;
use muster_api::addon::KubeClientDriver;
use muster_api::cluster::ManagedCluster;
use muster_api::data::ConfigMap;
use muster_api::deploy::{AddOnDriver, KlusterletSpec};
use muster_api::names::{annotation, place};
use muster_fleet::deploy::wish::bootstrap_secrets;
use muster_fleet::registration::claims;
use muster_runtime::seal::PublicKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) const KEY: &str = "settings.json";
const VERSION: u32 = 1;

/// How the agent proves to the hub who it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    #[default]
    Certificate,
    /// A ServiceAccount of the hub, whose token the agent rotates.
    Token,
    /// The bootstrap kubeconfig is the identity, and someone else keeps it valid.
    Kubeconfig,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub version: u32,
    pub cluster_name: String,
    pub auth: Auth,
    /// Given to the ManagedCluster when it is created, and not after.
    pub labels: BTreeMap<String, String>,
    pub client_urls: Vec<String>,
    /// How many bootstrap Secrets there are, one for each hub.
    pub hubs: usize,
    pub failover_seconds: u64,
    /// Unset, a certificate lasts as long as the hub's signer likes, and a token 30 days.
    pub credential_seconds: Option<u64>,
    pub claim_limit: usize,
    pub reserved_claim_suffixes: Vec<String>,
    /// How add-ons prove who they are. Unset, as the agent itself does.
    pub addon_auth: Option<KubeClientDriver>,
    /// Unset, their tokens last a year.
    pub addon_token_seconds: Option<u64>,
    /// The hub's address for pods, where the agent runs elsewhere and has another.
    pub addon_server: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: VERSION,
            cluster_name: String::new(),
            auth: Auth::default(),
            labels: BTreeMap::new(),
            client_urls: Vec::new(),
            hubs: 1,
            failover_seconds: 600,
            credential_seconds: None,
            claim_limit: claims::DEFAULT_LIMIT,
            reserved_claim_suffixes: Vec::new(),
            addon_auth: None,
            addon_token_seconds: None,
            addon_server: None,
        }
    }
}

impl Settings {
    /// With no ConfigMap, as after upstream's agent, the defaults hold.
    pub fn read(map: Option<&ConfigMap>) -> Result<Self, String> {
        let Some(text) = map.and_then(|map| map.data.get(KEY)) else { return Ok(Self::default()) };
        let place = crate::own(place::AGENT_SETTINGS);
        match serde_json::from_str::<Self>(text) {
            Ok(settings) if settings.version <= VERSION => Ok(settings),
            Ok(_) => Err(format!("ConfigMap {place} was written by a newer muster; upgrade this one")),
            Err(error) => Err(format!("ConfigMap {place} is damaged ({error}); run `muster join` again")),
        }
    }

    /// A hub that cannot sign for the agent cannot sign for its add-ons either.
    pub fn addon_driver(&self) -> KubeClientDriver {
        self.addon_auth.unwrap_or(if self.auth == Auth::Token {
            KubeClientDriver::Token
        } else {
            KubeClientDriver::Csr
        })
    }

    /// These settings as a Klusterlet would have them. What it has no field for stays.
    pub fn asked_by(self, spec: &KlusterletSpec) -> Self {
        let registration = &spec.registration_configuration;
        let claims = registration.cluster_claim_configuration.clone().unwrap_or_default();
        let addons = &registration.add_on_kube_client_registration_driver;
        let timeout = registration.bootstrap_kube_configs.local_secrets_config.hub_connection_timeout_seconds;
        let (hubs, failover_seconds) = match bootstrap_secrets(spec).len() {
            0 => (self.hubs, self.failover_seconds),
            hubs => (hubs, timeout.unsigned_abs().into()),
        };
        Self {
            cluster_name: if spec.cluster_name.is_empty() {
                self.cluster_name
            } else {
                spec.cluster_name.clone()
            },
            labels: registration.cluster_labels.clone(),
            client_urls: spec.external_server_urls.iter().map(|server| server.url.clone()).collect(),
            hubs,
            failover_seconds,
            credential_seconds: u64::try_from(registration.client_cert_expiration_seconds)
                .ok()
                .filter(|it| *it > 0),
            claim_limit: claims.max_custom_cluster_claims.try_into().unwrap_or_default(),
            reserved_claim_suffixes: claims.reserved_cluster_claim_suffixes,
            addon_auth: addons.auth_type,
            addon_token_seconds: u64::try_from(addons.token.expiration_seconds).ok().filter(|it| *it > 0),
            ..self
        }
    }

    /// The part of a Klusterlet's spec that [`Self::asked_by`] reads these settings back from.
    pub fn klusterlet_spec(&self) -> Value {
        json!({
            "clusterName": self.cluster_name,
            "externalServerURLs": self.client_urls.iter().map(|url| json!({"url": url})).collect::<Value>(),
            "registrationConfiguration": {
                "clusterLabels": self.labels,
                "addOnKubeClientRegistrationDriver": AddOnDriver { auth_type: self.addon_auth, ..AddOnDriver::default() },
                "clientCertExpirationSeconds": self.credential_seconds.unwrap_or_default().min(i32::MAX as u64),
                "clusterClaimConfiguration": {
                    "maxCustomClusterClaims": self.claim_limit,
                    "reservedClusterClaimSuffixes": self.reserved_claim_suffixes,
                },
            },
        })
    }

    /// The ManagedCluster that asks to join.
    pub fn application(&self, key: &PublicKey) -> Value {
        let mut annotations = json!({annotation::AGENT_KEY: key.text()});
        if self.auth != Auth::Certificate {
            annotations[annotation::AUTH] = json!(self.auth);
        }
        let urls: Vec<_> = self.client_urls.iter().map(|url| json!({"url": url})).collect();
        json!({
            "apiVersion": ManagedCluster::RESOURCE.api_version(),
            "kind": ManagedCluster::RESOURCE.kind,
            "metadata": {"name": self.cluster_name, "labels": self.labels, "annotations": annotations},
            "spec": {"hubAcceptsClient": false, "managedClusterClientConfigs": urls},
        })
    }
}

/// The name of the bootstrap Secret of the hub at `index`.
pub(crate) fn bootstrap_secret(index: usize) -> String {
    if index == 0 {
        place::BOOTSTRAP_SECRET.into()
    } else {
        format!("{}-{}", place::BOOTSTRAP_SECRET, index + 1)
    }
}

#[test]
fn the_first_format_opens_and_a_later_one_is_refused() {
    let read = |text: &str| {
        Settings::read(Some(&ConfigMap { data: [(KEY.into(), text.into())].into(), ..Default::default() }))
    };
    let settings = read(r#"{"version": 1, "clusterName": "edge", "auth": "token", "hubs": 2}"#).unwrap();
    assert_eq!(
        (&*settings.cluster_name, settings.auth, settings.hubs, settings.failover_seconds),
        ("edge", Auth::Token, 2, 600)
    );
    assert!(read(r#"{"version": 2}"#).unwrap_err().contains("newer"));
    assert!(read("{").unwrap_err().contains("damaged"));
}

#[test]
fn settings_survive_the_way_through_a_klusterlet() {
    let kept = Settings { auth: Auth::Token, hubs: 2, ..Settings::default() };
    let chosen = Settings {
        cluster_name: "edge".into(),
        labels: [("env".into(), "prod".into())].into(),
        client_urls: vec!["https://edge".into()],
        credential_seconds: Some(3600),
        claim_limit: 3,
        reserved_claim_suffixes: vec![".example".into()],
        ..kept.clone()
    };
    assert_eq!(kept.asked_by(&serde_json::from_value(chosen.klusterlet_spec()).unwrap()), chosen);
}
