//! The ManifestWorkReplicaSet controller, and the deletion of works whose time to live has ended.
//!
//! A change wakes only the sets that it concerns: works and revisions by their label, and clusters,
//! placements and Secrets by the interests that each set declared when it was last looked at.

mod history;
mod memory;
mod set;
mod sources;
mod targets;
mod works;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::names::label::{PLACEMENT, REPLICA_SET};
use muster_api::placement::{Placement, PlacementDecision};
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::work::ManifestWork;
use muster_api::{Key, Kind};
use muster_fleet::rollout::revision::{self, Record};
use muster_fleet::rollout::work::Work;
use muster_fleet::rollout::{render, set_of};
use muster_runtime::health::Health;
use muster_runtime::{Cache, Change, Client, Queue, Result, Scope};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use sources::ROLE as SECRET_READER;
pub use works::is_refusal;

const WORKERS: usize = 8;

/// Turns changes in the shared caches into work for this controller.
#[derive(Clone)]
pub struct Waker {
    queue: Queue<Key>,
    /// Clusters that have changed in something that works are rendered from.
    changed: Queue<Key>,
    interests: Arc<Mutex<HashMap<Topic, BTreeSet<Key>>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Topic {
    Cluster(String),
    Placement(Key),
    Secret(Key),
}

impl Waker {
    pub fn new() -> Self {
        Self { queue: Queue::new("replica set"), changed: Queue::new("target"), interests: Arc::default() }
    }

    pub fn cluster(&self, change: &Change<ManagedCluster>) {
        if change.old.map(render::facts) != change.new.map(render::facts) {
            self.changed.add(change.key.clone());
        }
    }

    pub fn placement(&self, change: &Change<Placement>) {
        self.wake(&Topic::Placement(change.key.clone()));
    }

    pub fn decision(&self, change: &Change<PlacementDecision>) {
        if let Some(name) = change.new.or(change.old).and_then(|decision| decision.metadata.label(PLACEMENT))
        {
            self.wake(&Topic::Placement(Key::new(&change.key.namespace, name)));
        }
    }

    fn wake(&self, topic: &Topic) {
        self.interests.lock().get(topic).into_iter().flatten().for_each(|set| self.queue.add(set.clone()));
    }

    fn labelled(&self, labels: [Option<&str>; 2], background: bool) {
        labels.into_iter().flatten().filter_map(set_of).for_each(|set| self.queue.add_as(set, background));
    }

    /// Replaces a set's interests, of which `held` is its own copy. Returns those that nobody has now.
    fn declare(&self, set: &Key, held: &mut BTreeSet<Topic>, wanted: BTreeSet<Topic>) -> Vec<Topic> {
        let (mut interests, mut unwanted) = (self.interests.lock(), Vec::new());
        for topic in wanted.difference(held) {
            interests.entry(topic.clone()).or_default().insert(set.clone());
        }
        for topic in held.difference(&wanted) {
            if interests.get_mut(topic).is_some_and(|sets| sets.remove(set) && sets.is_empty()) {
                unwanted.extend(interests.remove_entry(topic).map(|(topic, _)| topic));
            }
        }
        *held = wanted;
        unwanted
    }
}

/// The caches that this controller shares with others.
pub struct Rollouts<'a> {
    pub waker: &'a Waker,
    pub clusters: &'a Cache<ManagedCluster>,
    pub placements: &'a Cache<Placement>,
    pub decisions: &'a Cache<PlacementDecision>,
}

struct Controller<'a> {
    shared: Rollouts<'a>,
    client: &'a Client,
    sets: Cache<ManifestWorkReplicaSet>,
    works: Cache<Work>,
    records: Cache<Record>,
    sources: sources::Sources,
    memories: Mutex<HashMap<Key, memory::Memory>>,
}

impl Rollouts<'_> {
    pub async fn run(self, client: &Client, health: &Health, stop: &CancellationToken) {
        let (waker, expiry) = (self.waker, Queue::new("completed work"));
        let sets = Cache::new(client, Scope::all(ManifestWorkReplicaSet::RESOURCE)).on_change({
            let queue = waker.queue.clone();
            move |change| {
                if !change.own {
                    queue.add_as(change.key.clone(), change.listed);
                }
            }
        });
        let works = Cache::new(client, Scope::all(ManifestWork::RESOURCE)).index_by(Work::set).on_change({
            let (waker, expiry) = (waker.clone(), expiry.clone());
            move |change| {
                if change.own || change.old == change.new {
                    return;
                }
                let versions = [change.old, change.new];
                waker.labelled(versions.map(|work| work.and_then(Work::set)), change.listed);
                if versions.into_iter().flatten().any(|work| work.expires.is_some()) {
                    expiry.add_as(change.key.clone(), change.listed);
                }
            }
        });
        let scope = Scope::all(revision::RESOURCE).labelled(REPLICA_SET);
        let records = Cache::new(client, scope).index_by(Record::set).on_change({
            let waker = waker.clone();
            move |change| {
                if !change.own {
                    waker.labelled([change.old, change.new].map(|record| record.and_then(Record::set)), true);
                }
            }
        });
        let (sources, watching) = sources::Sources::new(client, waker);
        let this =
            Controller { shared: self, client, sets, works, records, sources, memories: Mutex::default() };
        let work = async {
            health.waiting("rollouts", "listing replica sets, works and revisions");
            let Rollouts { placements, decisions, .. } = this.shared;
            let listed = async {
                tokio::join!(this.sets.ready(), this.works.ready(), this.records.ready());
                tokio::join!(placements.ready(), decisions.ready());
            };
            if stop.run_until_cancelled(listed).await.is_some() {
                health.ready("rollouts");
                tokio::join!(
                    waker.queue.run(WORKERS, stop, async |key: Key| Box::pin(this.reconcile(&key)).await),
                    waker.changed.run(1, stop, async |key: Key| {
                        this.sift(&key);
                        Ok(None)
                    }),
                    expiry.run(2, stop, async |key: Key| this.expire(&key).await),
                );
            }
        };
        tokio::select! {
            () = this.sets.during(this.works.during(this.records.during(Box::pin(work)))) => {}
            () = watching => {}
        }
    }
}

impl Controller<'_> {
    async fn expire(&self, key: &Key) -> Result<Option<Duration>> {
        let left = self.works.get(key)?.and_then(|work| work.time_to_live(Timestamp::now()));
        if left != Some(Duration::ZERO) {
            return Ok(left);
        }
        // The time may have been extended while the watch was down.
        self.works.failure().map_or(Ok(()), Err)?;
        self.works.delete(key).await?;
        tracing::info!("deleted work {key}: it is complete and its time to live has ended");
        Ok(None)
    }
}
