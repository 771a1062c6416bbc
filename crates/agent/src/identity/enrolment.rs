//! Joining one hub with its bootstrap credentials.

use std::time::Duration;

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation;
use muster_api::names::cluster::ACCEPTED;
use muster_api::{Key, Kind};
use muster_fleet::registration::handover::{Offer, purpose};
use muster_fleet::registration::subject::Subject;
use muster_runtime::health::Health;
use muster_runtime::kubeconfig::Access;
use muster_runtime::seal::PrivateKey;
use muster_runtime::{Backoff, Cache, Client, Error, Request, Result, Scope, persist};

use super::signing::Signing;
use super::{Identity, Proof, Term, Vault};
use crate::install::agent_key;
use crate::settings::{Auth, Settings};
use crate::wait_for;

pub struct Enrolment<'a> {
    pub settings: &'a Settings,
    pub(super) vault: &'a Vault<'a>,
    health: &'a Health,
    cluster: &'a Client,
    access: Access,
    subject: Subject,
}

impl<'a> Enrolment<'a> {
    pub fn new(
        cluster: &'a Client,
        vault: &'a Vault<'a>,
        settings: &'a Settings,
        agent_id: &str,
        access: Access,
        health: &'a Health,
    ) -> Result<Self> {
        let subject = Subject { cluster: settings.cluster_name.clone(), agent: agent_id.into() };
        let this = Self { settings, vault, health, cluster, access, subject };
        this.bootstrap().map(|_| this)
    }

    pub fn server(&self) -> &str {
        &self.access.endpoint.server
    }

    /// A client with the bootstrap credentials. It is not kept, or each agent would hold a second connection.
    pub fn bootstrap(&self) -> Result<Client> {
        Client::new(&self.access)
    }

    pub async fn stored(&self) -> Result<Option<Identity>> {
        self.vault.load(&self.subject, self.settings.auth, &self.access).await
    }

    /// Joins for the first time, and returns when the hub has accepted the cluster or can no longer be asked.
    pub async fn join(&self) -> Result<Identity> {
        let hub = self.bootstrap()?;
        let identity = self.obtain(&hub, None).await;
        // The identity has no rights before that, and the bootstrap credentials can watch for it.
        let accepted = self.await_cluster(&hub, |cluster| {
            if !cluster.spec.hub_accepts_client {
                wait_for(self.health, self.acceptance());
            }
            cluster.status.conditions.is_true(ACCEPTED).then_some(())
        });
        if let Err(error) = accepted.await {
            tracing::debug!("not waiting for acceptance: {error}");
        }
        Ok(identity)
    }

    /// Gets an identity in place of one that the hub has stopped taking.
    pub(super) async fn rejoin(&self, previous: &Identity) -> Identity {
        // The hub may have changed its certificate since the bootstrap kubeconfig was made.
        let way = previous.trust.widen(&self.access.endpoint);
        let connect = async || Client::new(&Access::new(&way, self.access.user.clone()).await?);
        self.obtain(&persist("use the join token", connect).await, Some(previous)).await
    }

    async fn obtain(&self, hub: &Client, previous: Option<&Identity>) -> Identity {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(15));
        loop {
            match self.attempt(hub, previous).await {
                Ok(identity) => return identity,
                Err(Error::Refused(refusal)) if refusal.code == 401 && refusal.server == hub.server() => {
                    wait_for(
                        self.health,
                        format!(
                            "hub {} does not accept the join token; run `muster join` with a new one from `muster token`",
                            refusal.server
                        ),
                    )
                }
                // Said at each attempt: it is the repetition that tells a reader of the log that it has not passed.
                Err(error) => {
                    self.health.waiting("hub", format!("cannot join yet: {error}"));
                    tracing::warn!("the hub cannot be joined yet: {error}");
                }
            }
            backoff.wait().await;
        }
    }

    async fn attempt(&self, hub: &Client, previous: Option<&Identity>) -> Result<Identity> {
        let trust = previous.map(|identity| identity.trust.clone()).unwrap_or_default();
        let key = agent_key(self.cluster, PrivateKey::generate()).await?;
        match previous {
            None => self.apply(hub, &key).await?,
            // A cluster that was detached stays away until someone joins it again.
            Some(_) => self.await_cluster(hub, |_| Some(())).await?,
        }
        let (proof, expires) = match self.settings.auth {
            Auth::Certificate => {
                let (proof, expires) =
                    self.signing(hub, "join").run(|news| wait_for(self.health, news)).await?;
                (proof, Some(expires))
            }
            // It is marked as due, so that the agent at once replaces it with one that only it has seen.
            Auth::Token => {
                (Proof::Token(self.await_token(hub, &key, previous).await?), Some(Timestamp::UNIX_EPOCH))
            }
            Auth::Kubeconfig => (Proof::Supplied(self.access.user.clone()), None),
        };
        let term = Term { issued: Timestamp::now(), expires, revision: trust.revision.clone() };
        let identity = Identity {
            subject: self.subject.clone(),
            endpoint: self.access.endpoint.clone(),
            proof,
            term,
            trust,
        };
        self.vault.store(&identity, true).await?;
        Ok(identity)
    }

    pub(super) fn signing<'b>(&'b self, hub: &'b Client, purpose: &'static str) -> Signing<'b> {
        Signing {
            hub,
            vault: self.vault,
            subject: &self.subject,
            seconds: self.settings.credential_seconds,
            purpose,
        }
    }

    /// Creates the ManagedCluster. Credentials that may not are no error: someone else then does it.
    async fn apply(&self, hub: &Client, key: &PrivateKey) -> Result<()> {
        let create = async {
            if hub.get::<ManagedCluster>(ManagedCluster::RESOURCE, &self.key()).await?.is_none() {
                hub.send(&Request::create(
                    ManagedCluster::RESOURCE,
                    "",
                    &self.settings.application(&key.public()),
                ))
                .await?;
            }
            Ok::<_, Error>(())
        };
        match create.await {
            Err(error) if error.code() == Some(403) => {
                tracing::warn!("cannot create ManagedCluster {}: {error}", self.key())
            }
            Err(error) if !error.is_conflict() => return Err(error),
            _ => {}
        }
        Ok(())
    }

    async fn await_token(
        &self,
        hub: &Client,
        key: &PrivateKey,
        previous: Option<&Identity>,
    ) -> Result<String> {
        let (name, public) = (&self.subject.cluster, key.public());
        self.await_cluster(hub, |cluster| {
            let opened = Offer::on(cluster).and_then(|offer| key.open(&purpose(name), &offer.sealed));
            let token = opened.and_then(|token| String::from_utf8(token).ok());
            let is_new = |token: &String| !matches!(previous.map(|p| &p.proof), Some(Proof::Token(old)) if old == token);
            let news = match cluster.metadata.annotation(annotation::AGENT_KEY) {
                Some(registered) if registered != public.text() => {
                    format!("the hub knows cluster {name} by another key; run `muster detach {name}` there, and join again")
                }
                _ if cluster.spec.hub_accepts_client => "waiting for the hub to offer a token".into(),
                _ => format!("{}, and check that it shows the key {}", self.acceptance(), public.fingerprint()),
            };
            token.filter(is_new).or_else(|| {
                wait_for(self.health, news);
                None
            })
        })
        .await
    }

    async fn await_cluster<T>(
        &self,
        hub: &Client,
        check: impl Fn(&ManagedCluster) -> Option<T>,
    ) -> Result<T> {
        let key = self.key();
        let watch = Cache::<ManagedCluster>::new(hub, Scope::one(ManagedCluster::RESOURCE, &key));
        let found = watch.until(|watch| {
            let cluster = watch.get(&key).ok()?;
            if cluster.is_none() {
                wait_for(
                    self.health,
                    format!("the hub has no cluster {key}; run `muster join` to ask for it again"),
                );
            }
            check(&*cluster?)
        });
        tokio::select! {
            found = watch.during(found) => Ok(found),
            error = watch.failed() => Err(error),
        }
    }

    fn acceptance(&self) -> String {
        format!("waiting to be accepted; on the hub, run `muster accept {}`", self.subject.cluster)
    }

    pub(super) fn key(&self) -> Key {
        Key::global(&self.subject.cluster)
    }
}
