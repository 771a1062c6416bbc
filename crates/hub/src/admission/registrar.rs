//! The leader keeps the webhook configurations and the CRDs' conversion pointing at itself.
//!
//! Nothing but the probe is registered before the API server has been seen to reach this process. If it
//! cannot, everything is withdrawn except the guard: that must keep refusing what it cannot judge.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::{join_all, select_all, try_join_all};
use muster_api::builtin::{CLUSTER_ROLE_BINDING, CRD, LEASE};
use muster_api::names::place;
use muster_api::{Key, Resource};
use muster_fleet::admission::registration::{Address, Enforcer, Hook, PROBE_LABEL, Target};
use muster_runtime::account::manifest;
use muster_runtime::health::Health;
use muster_runtime::{Backoff, Cache, Client, Error, Request, Result, Scope};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::server::PROBE_ANSWER;
use super::{Admission, gate, install, signalling};

const CHECK: &str = "admission";
const MANAGER: &str = "muster-hub";
/// How long the API server may take to start calling a webhook.
const UPTAKE: Duration = Duration::from_secs(10);

/// All that is kept of a webhook configuration or a CRD.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Registered {
    webhooks: Value,
    spec: Definition,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    conversion: Value,
}

struct Entry {
    /// `None` for a CRD.
    hook: Option<Hook>,
    resource: &'static Resource,
    key: Key,
    cache: Cache<Registered>,
}

struct Registrar<'a> {
    admission: &'a Admission,
    client: &'a Client,
    /// With the probe first.
    entries: &'a [Entry],
    /// The mark of the last target that the API server reached.
    reached: Option<String>,
    /// While it cannot reach this process: when to try again.
    retry: Option<Instant>,
    retries: Backoff,
    opened: bool,
}

/// Where the last leader served the webhooks, if that can be learnt at once.
pub async fn last_address(client: &Client) -> Option<Address> {
    let (hook, key) = (Hook::Probe, Key::global(Hook::Probe.name()));
    let stored = timeout(Duration::from_secs(5), client.get::<Registered>(hook.configuration(), &key)).await;
    Address::of(&stored.ok()?.ok()??.webhooks[0]["clientConfig"], hook)
}

impl Admission {
    pub async fn lead(&self, client: &Client, health: &Health, stop: &CancellationToken) {
        health.waiting(CHECK, "registering the webhooks");
        let hooks = Hook::ALL.map(|hook| (Some(hook), hook.configuration(), Key::global(hook.name())));
        let entry = |(hook, resource, key): (_, &'static Resource, Key)| Entry {
            hook,
            resource,
            cache: signalling(client, Scope::one(resource, &key), &self.changed),
            key,
        };
        let entries: Vec<_> =
            hooks.into_iter().chain(install::converted().map(|key| (None, CRD, key))).map(entry).collect();
        let retries = Backoff::new(Duration::from_secs(5), Duration::from_secs(600));
        let mut registrar = Registrar {
            admission: self,
            client,
            entries: &entries,
            reached: None,
            retry: None,
            retries,
            opened: false,
        };
        tokio::select! {
            _ = select_all(entries.iter().map(|entry| Box::pin(entry.cache.run()))) => {}
            _ = Box::pin(registrar.run(health)) => {}
            () = stop.cancelled() => {}
        }
    }
}

impl Registrar<'_> {
    async fn run(&mut self, health: &Health) -> Infallible {
        let admission = self.admission;
        let mut changed = admission.changed.subscribe();
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(15));
        let lists = join_all(self.entries.iter().map(|entry| entry.cache.ready()));
        tokio::join!(lists, admission.settings.ready(), admission.authorities.secret.ready());
        loop {
            changed.mark_unchanged();
            let pause = match self.round(health).await {
                Ok(pause) => {
                    backoff.reset();
                    pause
                }
                Err(error) => {
                    let why = format!("cannot register the webhooks, retrying: {error}");
                    if health.waiting(CHECK, &why) && !error.is_conflict() {
                        tracing::warn!("{why}");
                    }
                    backoff.pause()
                }
            };
            let _ = timeout(pause, changed.changed()).await;
            // Bounds the pace of a fight with another writer.
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Returns when to look again if nothing changes.
    async fn round(&mut self, health: &Health) -> Result<Duration> {
        let Admission { authorities, options, .. } = self.admission;
        let missing = || Error::Config {
            what: format!("ConfigMap {}", install::Settings::key()),
            cause: "it is missing; run `muster init`".into(),
        };
        let enforcer = self.admission.settings().ok_or_else(missing)?.enforcer;
        let Some(trusted) = authorities.renew(self.client).await? else { return Ok(Duration::from_secs(1)) };
        let pause = authorities.present();
        let target = Target { address: &options.address, authorities: trusted };

        if self.reached != Some(target.mark()) && self.retry.is_none_or(|at| at <= Instant::now()) {
            self.entries[0].point(Some(&target), enforcer).await?;
            let failure = self.probe(&target).await?;
            self.note(&target, enforcer, failure);
        }
        let reachable = self.retry.is_none().then_some(&target);
        let must_stay = |entry: &&Entry| {
            reachable.is_none() && entry.hook == Some(Hook::Guard) && enforcer == Enforcer::Webhook
        };
        let entries = self.entries.iter().filter(|entry| !must_stay(entry));
        try_join_all(entries.map(|entry| entry.point(reachable, enforcer))).await?;

        if reachable.is_some() && enforcer == Enforcer::Webhook && !self.opened {
            self.open().await?;
        }
        // Also when unreachable: a Service leads only to processes that are ready.
        health.ready(CHECK);
        Ok(self.retry.map_or(pause, |at| pause.min(at.saturating_duration_since(Instant::now()))))
    }

    /// Why the API server does not reach this target, if it does not.
    async fn probe(&self, target: &Target<'_>) -> Result<Option<String>> {
        let metadata = json!({"generateName": "probe-", "labels": {PROBE_LABEL: target.mark()}});
        let request = Request::create(LEASE, place::HUB_NAMESPACE, &json!({"metadata": metadata})).dry_run();
        let (started, mut failures) = (Instant::now(), 0);
        while started.elapsed() < UPTAKE {
            match self.client.send(&request).await.map_err(|error| (error.to_string(), error)) {
                Ok(_) => {}
                Err((said, _)) if said.contains(PROBE_ANSWER) => return Ok(None),
                // One failure may be no more than a busy moment.
                Err((said, _)) if said.contains(Hook::Probe.name()) && failures < 2 => failures += 1,
                Err((said, _)) if said.contains(Hook::Probe.name()) => return Ok(Some(said)),
                Err((_, error)) => return Err(error),
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(Some("it does not call them".into()))
    }

    fn note(&mut self, target: &Target, enforcer: Enforcer, failure: Option<String>) {
        let address = target.address;
        let Some(cause) = failure else {
            tracing::info!("the API server reaches the webhooks at {address}");
            (self.reached, self.retry) = (Some(target.mark()), None);
            return self.retries.reset();
        };
        self.reached = None;
        if self.retry.replace(Instant::now() + self.retries.pause()).is_none() {
            let loss = match enforcer {
                Enforcer::Policies => {
                    "Policies still protect the hub, but shapes are not checked and add-ons not converted"
                }
                Enforcer::Webhook => "This server has no admission policies, so no cluster can join",
            };
            tracing::warn!(
                "the API server cannot reach the webhooks at {address} ({cause}). {loss}. \
                 Give it a way with --webhook-address and --webhook-url."
            );
        }
    }

    async fn open(&mut self) -> Result<()> {
        gate::prove(self.client, Enforcer::Webhook).await?;
        let key = gate::key();
        if self.client.get::<Value>(CLUSTER_ROLE_BINDING, &key).await?.is_none() {
            self.client.send(&Request::create(CLUSTER_ROLE_BINDING, "", &gate::binding())).await?;
            tracing::info!("a joining cluster cannot accept itself, so the hub is open for joining");
        }
        self.opened = true;
        Ok(())
    }
}

impl Entry {
    /// Makes it lead to the target, or nowhere. Writes only what differs.
    async fn point(&self, target: Option<&Target<'_>>, enforcer: Enforcer) -> Result<()> {
        let Self { resource, key, cache, .. } = self;
        let request = match (self.hook, cache.get(key)?) {
            (Some(hook), stored) => {
                let webhooks = target.map(|target| hook.webhooks(target, enforcer)).unwrap_or_default();
                if stored.as_ref().map_or(&Value::Null, |stored| &stored.webhooks) == &webhooks {
                    return Ok(());
                }
                let content = json!({"webhooks": webhooks});
                if stored.is_some() {
                    Request::merge(resource, key, &content)
                } else {
                    let object = manifest(&resource.api_version(), &resource.kind, key, content);
                    Request::apply(resource, key, &object, MANAGER, true)
                }
            }
            (None, None) => return Ok(()),
            (None, Some(stored)) => {
                let mut conversion = target.map_or_else(|| json!({"strategy": "None"}), Target::conversion);
                if stored.spec.conversion == conversion {
                    return Ok(());
                }
                // A merge keeps whatever it does not name.
                if target.is_some() {
                    let config = &mut conversion["webhook"]["clientConfig"];
                    let unused = if config["url"].is_null() { "url" } else { "service" };
                    config[unused] = Value::Null;
                } else {
                    conversion["webhook"] = Value::Null;
                }
                Request::merge(resource, key, &json!({"spec": {"conversion": conversion}}))
            }
        };
        cache.write(&request).await.map(drop)
    }
}
