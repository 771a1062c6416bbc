//! Leader election on a Lease, with writes fenced by it.
//!
//! Every change to the lease is conditional on its version, and expiry is judged on the local
//! monotonic clock from when a change was seen, so clocks need not agree. A leader that cannot renew
//! keeps its caches but stops writing, well before anyone else may take over. It stops altogether
//! once it sees another holder, and stands for election again.

pub mod holder;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::Key;
use muster_api::builtin::LEASE;
use muster_api::lease::{Lease, micro_time};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::health::Health;
use crate::waking::apart;
use crate::{Backoff, Cache, Client, Request, Result, Scope};

/// How long work under way may take to finish at shutdown.
const GRACE: Duration = Duration::from_secs(10);
const CHECK: &str = "election";

/// Open while this process is certain to be the only leader.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn is_open(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }
}

pub struct Election {
    client: Client,
    key: Key,
    duration: Duration,
    identity: String,
    fence: Fence,
}

impl Election {
    /// The lease is renewed every quarter of `duration`, and writes stop after two thirds of it.
    pub fn new(client: &Client, key: Key, duration: Duration) -> Self {
        Self { client: client.apart(), key, duration, identity: holder::identity(), fence: Fence::default() }
    }

    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// Runs `lead` whenever this process is the leader, until `stop`, and then gives the lease up.
    /// `lead` should return soon after `stop`; if it fails, so does this.
    pub async fn run<E>(
        &self,
        stop: &CancellationToken,
        health: &Health,
        mut lead: impl AsyncFnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        loop {
            health.waiting(CHECK, "starting");
            let Some(mut lease) = stop.run_until_cancelled(self.acquire(health)).await else { return Ok(()) };
            tracing::info!("leading, with lease {}", self.key);
            health.ready(CHECK);
            let outcome = tokio::select! {
                biased;
                () = apart(self.keep(&mut lease, health)) => None,
                outcome = lead() => Some(outcome),
                () = apart(async { stop.cancelled().await; sleep(GRACE).await }) => Some(Ok(())),
            };
            *self.fence.0.lock() = None;
            health.reset();
            match outcome {
                None => tracing::warn!("another process took lease {}; standing by", self.key),
                Some(outcome) => {
                    if !matches!(timeout(Duration::from_secs(3), self.release()).await, Ok(Ok(()))) {
                        tracing::warn!("could not give up lease {}; it will expire by itself", self.key);
                    }
                    return outcome;
                }
            }
        }
    }

    async fn acquire(&self, health: &Health) -> Lease {
        let cache = Cache::<Lease>::new(&self.client, Scope::one(LEASE, &self.key));
        let campaign = async {
            let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
            let (mut version, mut unchanged_since) = (String::new(), Instant::now());
            let mut standing_by = false;
            cache.ready().await;
            loop {
                let lease = cache.get(&self.key).unwrap_or_default();
                if let Some(lease) = lease.as_deref().filter(|lease| self.held_by_another(lease)) {
                    if version != lease.metadata.resource_version {
                        (version, unchanged_since) =
                            (lease.metadata.resource_version.clone(), Instant::now());
                    }
                    let holder = &lease.spec.holder_identity;
                    let term = Duration::from_secs(lease.spec.lease_duration_seconds.into());
                    if unchanged_since.elapsed() < term && !holder::has_exited(holder) {
                        if !std::mem::replace(&mut standing_by, true) {
                            tracing::info!("standing by: {holder} holds lease {}", self.key);
                            health.ready(CHECK);
                        }
                        sleep(Duration::from_millis(250)).await;
                        continue;
                    }
                }
                match self.claim(lease.as_deref()).await {
                    Ok(lease) => return lease,
                    Err(error) if error.is_conflict() => {}
                    Err(error) => tracing::warn!("cannot take lease {}, retrying: {error}", self.key),
                }
                backoff.wait().await;
            }
        };
        cache.during(campaign).await
    }

    /// Renews until another holder is seen.
    async fn keep(&self, lease: &mut Lease, health: &Health) {
        let period = self.duration / 4;
        let mut pause = period;
        loop {
            sleep(pause).await;
            let renewal = async {
                match self.claim(Some(lease)).await {
                    Err(error) if error.is_conflict() || error.is_not_found() => {
                        match self.client.get::<Lease>(LEASE, &self.key).await? {
                            // Even if the other has left again, our caches and memory predate its term.
                            Some(current) if current.spec.holder_identity != self.identity => Ok(None),
                            current => self.claim(current.as_ref()).await.map(Some),
                        }
                    }
                    other => other.map(Some),
                }
            };
            // A renewal that is given up may still land, and then the next needs three requests of a slow server.
            let failure = match timeout(period * 2, renewal).await {
                Ok(Ok(None)) => return,
                Ok(Ok(Some(renewed))) => {
                    (*lease, pause) = (renewed, period);
                    health.ready(CHECK);
                    continue;
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer in time".to_owned(),
            };
            if pause == period {
                tracing::warn!("cannot renew lease {}, retrying: {failure}", self.key);
            }
            health.waiting(CHECK, format!("cannot renew the leader lease: {failure}"));
            pause = period / 8;
        }
    }

    fn held_by_another(&self, lease: &Lease) -> bool {
        !lease.spec.holder_identity.is_empty() && lease.spec.holder_identity != self.identity
    }

    /// Takes or renews the lease, provided that it is still as it was read.
    async fn claim(&self, read: Option<&Lease>) -> Result<Lease> {
        let (asked, now) = (Instant::now(), micro_time(Timestamp::now()));
        let mut spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": self.duration.as_secs(), "renewTime": now});
        if read.is_none_or(|lease| lease.spec.holder_identity != self.identity) {
            spec["acquireTime"] = now.into();
            spec["leaseTransitions"] =
                read.map_or(0, |lease| lease.spec.lease_transitions.saturating_add(1)).into();
        }
        let request = match read {
            Some(lease) => Request::merge(LEASE, &self.key, &lease.metadata.guard(json!({"spec": spec}))),
            None => {
                let lease = json!({"metadata": {"name": self.key.name}, "spec": spec});
                Request::create(LEASE, &self.key.namespace, &lease)
            }
        };
        let lease = self.client.ask(&request).await?;
        *self.fence.0.lock() = Some(asked + self.duration * 2 / 3);
        Ok(lease)
    }

    async fn release(&self) -> Result<()> {
        let lease = self.client.get::<Lease>(LEASE, &self.key).await?;
        if let Some(lease) = lease.filter(|lease| lease.spec.holder_identity == self.identity) {
            let patch = lease.metadata.guard(json!({"spec": {"holderIdentity": Value::Null}}));
            self.client.send(&Request::merge(LEASE, &self.key, &patch)).await?;
        }
        Ok(())
    }
}
