//! Keeps the identity valid while it is in use: renews it, learns the hub's new authorities, and
//! joins again if the hub stops taking it. The client switches over without dropping a watch.

use std::cell::RefCell;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::builtin::CONFIG_MAP;
use muster_api::cluster::ManagedCluster;
use muster_api::data::ConfigMap;
use muster_api::names::place;
use muster_api::{Condition, Key, Kind};
use muster_fleet::registration::census::certificate_condition;
use muster_fleet::registration::grants::Part;
use muster_fleet::registration::subject::renewal_time;
use muster_fleet::registration::trust::{self, Bundle};
use muster_runtime::kubeconfig::Endpoint;
use muster_runtime::{Backoff, Cache, Client, Request, Result, Scope, account, jitter, persist};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::{Enrolment, Identity, Proof, Term, Trust};

const TOKEN_LIFETIME: u64 = 30 * 24 * 3600;
/// The wall clock can jump, and a machine can sleep, so no timer is trusted for longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);
/// A signer whose own certificate is about to expire issues ever shorter ones.
const LEAST_BETWEEN_RENEWALS: Duration = Duration::from_secs(2);
/// Renewals that a new trust bundle sets off are spread over this long.
const FLEET_SPREAD: Duration = Duration::from_secs(30);
const OVERDUE: Duration = Duration::from_secs(20);

pub struct Keeper<'a> {
    enrolment: &'a Enrolment<'a>,
    hub: &'a Client,
    identity: RefCell<Identity>,
    /// Held from reading the identity to having stored its successor.
    changing: tokio::sync::Mutex<()>,
    failure: RefCell<Option<String>>,
    learned: Notify,
    /// The conditions have changed.
    pub news: Notify,
    /// The way to the hub, for add-ons.
    pub endpoint: watch::Sender<Endpoint>,
}

impl<'a> Keeper<'a> {
    pub fn new(enrolment: &'a Enrolment<'a>, hub: &'a Client, identity: Identity) -> Self {
        let (changing, failure, learned, news) = Default::default();
        let endpoint = watch::Sender::new(identity.way());
        Self { enrolment, hub, identity: identity.into(), changing, failure, learned, news, endpoint }
    }

    pub async fn run(&self) {
        loop {
            tokio::select! {
                () = self.keep_renewing() => {}
                () = self.keep_learning() => {}
                () = self.until_rejected() => {}
            }
            tracing::warn!("the hub no longer accepts the agent's credentials; joining again");
            let previous = self.identity.borrow().clone();
            tokio::select! {
                identity = self.enrolment.rejoin(&previous) => {
                    self.failure.take();
                    persist("use the new identity", async || self.adopt(identity.clone()).await).await;
                    // The hub's authenticator may need a moment to hear of a new account.
                    sleep(Duration::from_millis(200)).await;
                }
                () = self.until_accepted_again() => tracing::info!("the hub accepts the old credentials again"),
            }
        }
    }

    pub fn conditions(&self) -> Vec<Condition> {
        let identity = self.identity.borrow();
        let mut conditions = Vec::new();
        if let (Proof::Certificate { .. }, Some(expires)) = (&identity.proof, identity.term.expires) {
            conditions.push(certificate_condition(expires, self.failure.borrow().as_deref()));
        }
        conditions
            .extend((!identity.trust.revision.is_empty()).then(|| trust::learned(&identity.trust.revision)));
        conditions
    }

    async fn keep_renewing(&self) {
        let spread = fastrand::f64();
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(60));
        loop {
            let (term, outdated) = {
                let Identity { term, proof, trust, .. } = &*self.identity.borrow();
                // The signer may have changed with the bundle, and the old one is about to be dropped.
                (term.clone(), matches!(proof, Proof::Certificate { .. }) && term.revision != trust.revision)
            };
            let Some(expires) = term.expires else { return std::future::pending().await };
            let due = renewal_time(term.issued, expires, spread).duration_since(Timestamp::now());
            match Duration::try_from(due) {
                Ok(left) if outdated => sleep(left.min(FLEET_SPREAD.mul_f64(spread))).await,
                Ok(left) => {
                    tokio::select! { () = sleep(left.min(LONGEST_SLEEP)) => {}, () = self.learned.notified() => {} }
                    continue;
                }
                Err(_) => {}
            }
            match self.renew().await {
                Ok(()) => {
                    backoff.reset();
                    // A clock that is far ahead makes every new credential look expired.
                    let looks_expired = self.identity.borrow().term.expires < Some(Timestamp::now());
                    sleep(if looks_expired { LONGEST_SLEEP } else { LEAST_BETWEEN_RENEWALS }).await;
                }
                Err(error) => {
                    self.fail(error.to_string());
                    backoff.wait().await;
                }
            }
        }
    }

    async fn renew(&self) -> Result<()> {
        let revision = self.identity.borrow().trust.revision.clone();
        let settings = self.enrolment.settings;
        let (proof, expires) = if matches!(self.identity.borrow().proof, Proof::Token(_)) {
            let lifetime = Duration::from_secs(settings.credential_seconds.unwrap_or(TOKEN_LIFETIME));
            let token =
                account::token(self.hub, &Part::Account.key(&settings.cluster_name), lifetime).await?;
            (Proof::Token(token.token), token.expires)
        } else {
            let standing = RefCell::new(String::new());
            let complain = async {
                loop {
                    sleep(OVERDUE).await;
                    self.fail(standing.borrow().clone());
                }
            };
            let signing = self.enrolment.signing(self.hub, "renew");
            tokio::select! {
                signed = signing.run(|news| *standing.borrow_mut() = news) => signed?,
                never = complain => never,
            }
        };
        let term = Term { issued: Timestamp::now(), expires: Some(expires), revision };
        self.change(true, |identity| Identity { proof, term, ..identity }).await?;
        tracing::info!("renewed the agent's credentials, now valid until {expires}");
        Ok(())
    }

    async fn keep_learning(&self) {
        let key = Key::new(place::TRUST_NAMESPACE, place::TRUST_BUNDLE);
        // Upstream's hub publishes none, and does not let agents look.
        while self
            .hub
            .send(&Request::get(CONFIG_MAP, &key))
            .await
            .is_err_and(|error| error.code() == Some(403))
        {
            sleep(jitter(LONGEST_SLEEP)).await;
        }
        let published = Cache::<ConfigMap>::new(self.hub, Scope::one(CONFIG_MAP, &key));
        let learn = async {
            loop {
                let is_new = |trust: &Trust| trust.revision != self.identity.borrow().trust.revision;
                let trust = published
                    .until(|maps| Some(Trust::from(Bundle::read(&maps.get(&key).ok()??.data))).filter(is_new))
                    .await;
                let widen = |mut identity: Identity| {
                    if identity.term.revision.is_empty() {
                        identity.term.revision = trust.revision.clone();
                    }
                    Identity { trust: trust.clone(), ..identity }
                };
                persist("store the hub's trust bundle", async || self.change(false, widen).await).await;
                self.learned.notify_one();
            }
        };
        published.during(learn).await
    }

    async fn until_rejected(&self) {
        // Only its supplier can replace a supplied identity.
        if matches!(self.identity.borrow().proof, Proof::Supplied(_)) {
            return std::future::pending().await;
        }
        loop {
            self.hub.rejected().await;
            if self.probe().await == Some(401) {
                return;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn until_accepted_again(&self) {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        loop {
            backoff.wait().await;
            if matches!(self.probe().await, Some(200 | 403 | 404)) {
                return self.hub.retry_watches();
            }
        }
    }

    /// The hub's HTTP status for a harmless request, if it answers.
    async fn probe(&self) -> Option<u16> {
        let request = Request::get(ManagedCluster::RESOURCE, &self.enrolment.key());
        self.hub.send(&request).await.map_or_else(|error| error.code(), |_| Some(200))
    }

    async fn change(&self, renewed: bool, edit: impl FnOnce(Identity) -> Identity) -> Result<()> {
        let _changing = self.changing.lock().await;
        let identity = edit(self.identity.borrow().clone());
        self.enrolment.vault.store(&identity, renewed).await?;
        if renewed {
            self.failure.take();
        }
        self.adopt(identity).await
    }

    async fn adopt(&self, identity: Identity) -> Result<()> {
        let before = self.identity.borrow().clone();
        let after = identity.access().await?;
        // A bundle that adds nothing is not worth a second connection.
        if !before
            .access()
            .await
            .is_ok_and(|before| before.endpoint == after.endpoint && before.user == after.user)
        {
            self.hub.switch_to(&after)?;
        }
        self.endpoint.send_replace(identity.way());
        self.identity.replace(identity);
        self.news.notify_one();
        Ok(())
    }

    fn fail(&self, why: String) {
        if self.failure.replace(Some(why.clone())).as_ref() != Some(&why) {
            tracing::warn!("cannot renew the agent's credentials yet: {why}");
            self.news.notify_one();
        }
    }
}
