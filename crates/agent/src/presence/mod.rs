//! The agent's presence on the hub: its heartbeat, and its cluster's status.

mod description;
mod namespaces;
mod release;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::builtin::LEASE;
use muster_api::cluster::ManagedCluster;
use muster_api::lease::micro_time;
use muster_api::names::annotation::{AGENT_KEY, RELEASE_EVICTION};
use muster_api::names::cluster::{ACCEPTED, AVAILABLE, CLOCK_SYNCED, EVICTION_HELD};
use muster_api::{Condition, Key, Kind, Truth};
use muster_fleet::registration::grants::Part;
use muster_fleet::registration::liveness::period;
use muster_fleet::registration::report::{Report, status_patch};
use muster_fleet::work::features;
use muster_runtime::seal::PrivateKey;
use muster_runtime::{Cache, Queue, Request, Result, Scope, jitter};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub use self::description::Description;
use self::namespaces::Namespaces;
use crate::identity::Keeper;
use crate::install::agent_key;
use crate::session::{Contact, Link, is_denied};
use crate::wait_for;

// Two keys, so that a status that the hub refuses does not hold the heartbeat up.
const HEARTBEAT: &str = "heartbeat";
const STATUS: &str = "status";
/// The least time between heartbeats, when the hub says that it has missed them.
const HURRIED: Duration = Duration::from_secs(1);

pub struct Presence<'a> {
    link: Link<'a>,
    description: &'a Description,
    keeper: &'a Keeper<'a>,
    contact: &'a Contact,
    queue: Queue<&'static str>,
    own: Cache<ManagedCluster>,
    namespaces: Namespaces,
    /// As the hub last returned it. Agents may replace their lease, but not patch it.
    lease: RefCell<Option<Value>>,
    last_beat: Cell<Option<Instant>>,
    /// A heartbeat has gone out since the status was last brought up to date.
    heard: Cell<bool>,
    outage_reported: Cell<bool>,
}

impl<'a> Presence<'a> {
    pub fn new(
        link: Link<'a>,
        description: &'a Description,
        keeper: &'a Keeper<'a>,
        contact: &'a Contact,
    ) -> Self {
        let queue = Queue::new("cluster");
        let scope = Scope::one(ManagedCluster::RESOURCE, &Key::global(&link.settings.cluster_name));
        let own = Cache::<ManagedCluster>::new(link.hub, scope).on_change({
            let (queue, in_touch) = (queue.clone(), link.notices.in_touch.clone());
            move |change| {
                let heard = change
                    .new
                    .is_some_and(|it| it.status.conditions.status(AVAILABLE) != Some(Truth::Unknown));
                in_touch.send_if_modified(|old| std::mem::replace(old, heard) != heard);
                if !change.own {
                    [HEARTBEAT, STATUS].into_iter().for_each(|key| queue.add(key));
                }
            }
        });
        let namespaces = Namespaces::new(link.cluster, &link.author.hub_hash, {
            let queue = queue.clone();
            move || queue.add(STATUS)
        });
        let (lease, last_beat, heard, outage_reported) = Default::default();
        Self {
            link,
            description,
            keeper,
            contact,
            queue,
            own,
            namespaces,
            lease,
            last_beat,
            heard,
            outage_reported,
        }
    }

    pub async fn run(&self) {
        let forever = CancellationToken::new();
        let work =
            async {
                self.own.ready().await;
                self.queue.add(HEARTBEAT);
                self.queue
                    .run(2, &forever, async |key| {
                        if key == HEARTBEAT { self.heartbeat().await } else { self.report().await }
                    })
                    .await;
            };
        let relay = async {
            let mut held = self.link.notices.held.subscribe();
            loop {
                tokio::select! { () = self.description.news() => {}, () = self.keeper.news.notified() => {}, _ = held.changed() => {} }
                self.queue.add(STATUS);
            }
        };
        let explain = async {
            loop {
                let (error, name) = (self.own.failed().await, &self.link.settings.cluster_name);
                match error.code() {
                    Some(401) => {}
                    Some(403) => wait_for(
                        self.link.health,
                        format!(
                            "the hub gives cluster {name} no rights: it is not accepted yet, or was detached"
                        ),
                    ),
                    _ => wait_for(self.link.health, error.to_string()),
                }
                self.own.until(Cache::current_since).await;
                self.queue.add(HEARTBEAT);
            }
        };
        tokio::select! {
            () = self.own.during(work) => {}
            () = self.namespaces.run() => {}
            () = relay => {}
            () = explain => {}
        }
    }

    /// The cluster, if the hub accepts it.
    fn accepted(&self) -> Result<Option<Arc<ManagedCluster>>> {
        let name = &self.link.settings.cluster_name;
        let cluster = self.own.get(&Key::global(name))?;
        self.contact.denied.set(cluster.as_deref().is_some_and(is_denied));
        let problem = match &cluster {
            Some(cluster) if cluster.status.conditions.is_true(ACCEPTED) => return Ok(Some(cluster.clone())),
            Some(_) => format!("the hub does not accept cluster {name}; there, run `muster accept {name}`"),
            None => format!("the hub has no cluster {name}; run `muster join` to ask for it again"),
        };
        wait_for(self.link.health, problem);
        self.last_beat.set(None);
        Ok(None)
    }

    async fn heartbeat(&self) -> Result<Option<Duration>> {
        let Some(cluster) = self.accepted()? else { return Ok(None) };
        let conditions = &cluster.status.conditions;
        // A hub that judges by our clock would call us silent again at once, so it is not hurried.
        let missed = conditions.status(AVAILABLE) == Some(Truth::Unknown)
            && conditions.status(CLOCK_SYNCED) != Some(Truth::False);
        let interval = if missed { HURRIED } else { period(&cluster) };
        let left = self.last_beat.get().and_then(|last| interval.checked_sub(last.elapsed()));
        if left.is_none() {
            self.renew_lease().await.inspect_err(|error| {
                if !error.is_conflict() && error.code() != Some(401) {
                    self.link.health.waiting("hub", format!("cannot send a heartbeat: {error}"));
                }
            })?;
            if self.last_beat.replace(Some(Instant::now())).is_none() {
                tracing::info!("the hub accepts cluster {}", cluster.metadata.name);
                self.link.hub.retry_watches();
            }
            self.contact.heard.set(Instant::now());
            self.heard.set(true);
            self.queue.add(STATUS);
        }
        self.link.health.ready("hub");
        Ok(Some(jitter(left.unwrap_or(interval))))
    }

    async fn renew_lease(&self) -> Result<()> {
        let (hub, key) = (self.link.hub, Part::Lease.key(&self.link.settings.cluster_name));
        let mut lease = match self.lease.take() {
            Some(lease) => lease,
            None => hub.ask(&Request::get(LEASE, &key)).await?,
        };
        lease["spec"]["renewTime"] = micro_time(Timestamp::now()).into();
        let renewed = hub.ask(&Request::replace(LEASE, &key, &lease)).await?;
        self.lease.replace(Some(renewed));
        Ok(())
    }

    async fn report(&self) -> Result<Option<Duration>> {
        self.description.settled().await;
        let Some(cluster) = self.accepted()?.filter(|_| self.last_beat.get().is_some()) else {
            return Ok(None);
        };
        let released = cluster.metadata.annotation(RELEASE_EVICTION).map(str::to_owned);
        self.link
            .notices
            .released
            .send_if_modified(|old| std::mem::replace(old, released.clone()) != released);
        let namespaces = self.namespaces.reconcile(&cluster).await;
        let retry = namespaces.values().any(Option::is_some).then_some(Duration::from_secs(10));
        let (release, mut conditions) = (self.description.release.account(), self.conditions(&cluster));
        conditions.extend(release.as_ref().and_then(|account| account.condition(&cluster)));
        let report = Report {
            heard: self.heard.get(),
            conditions,
            namespaces,
            ..self.description.report(self.link.settings, release.as_ref())
        };

        // Cut off from our cluster, we cannot see that another agent has taken over. If one contradicts us, it has.
        let contradicted = report.outage.is_some()
            && self.outage_reported.get()
            && cluster.status.conditions.is_true(AVAILABLE);
        if let Some(patch) = status_patch(&cluster, &report, Timestamp::now()).filter(|_| !contradicted) {
            self.own
                .write(&Request::merge(ManagedCluster::RESOURCE, &cluster.metadata.key(), &patch).status())
                .await?;
            self.queue.add(HEARTBEAT);
        }
        self.outage_reported.set(report.outage.is_some());
        if report.heard {
            self.heard.set(false);
        }
        if cluster.metadata.annotation(AGENT_KEY).is_none() {
            self.register_key(&cluster.metadata.key()).await?;
        }
        Ok(retry)
    }

    fn conditions(&self, cluster: &ManagedCluster) -> Vec<Condition> {
        let mut conditions = self.keeper.conditions();
        conditions.push(features::advertised());
        let was_held = cluster.status.conditions.get(EVICTION_HELD).is_some();
        let over =
            || was_held.then(|| Condition::new(EVICTION_HELD, false, "NothingHeld", "No eviction is held"));
        conditions.extend(self.link.notices.held.borrow().clone().and_then(|held| held.or_else(over)));
        conditions
    }

    /// For a ManagedCluster that someone else made, such as the agent that this one took over from.
    async fn register_key(&self, place: &Key) -> Result<()> {
        let key = agent_key(self.link.cluster, PrivateKey::generate()).await?;
        let mut cluster: Value = self.link.hub.ask(&Request::get(ManagedCluster::RESOURCE, place)).await?;
        if cluster["metadata"]["annotations"].get(AGENT_KEY).is_none() {
            cluster["metadata"]["annotations"][AGENT_KEY] = key.public().text().into();
            self.own.write(&Request::replace(ManagedCluster::RESOURCE, place, &cluster)).await?;
        }
        Ok(())
    }
}
