//! The cluster set controllers. They alone write the status of sets and bindings, the built-in sets,
//! the list of a cluster's managed namespaces, and ClusterProfiles.
//!
//! What a member gets is decided from the roster, and every change to the roster wakes the clusters
//! that it affects, so none is left with what an earlier version of a set gave it.

mod members;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::{ManagedClusterSet, ManagedClusterSetBinding};
use muster_api::names::set::{BOUND, EMPTY};
use muster_api::{Key, Kind};
use muster_fleet::sets::{BUILT_IN, Roster, boundness, built_in, emptiness, profile, recount_pause, repair};
use muster_runtime::health::Health;
use muster_runtime::{Cache, Change, Client, Queue, Request, Result};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

/// Turns changes in the shared caches into work for these controllers.
#[derive(Clone)]
pub struct Waker {
    roster: Arc<Mutex<Roster>>,
    sets: Queue<String>,
    bindings: Queue<Key>,
    members: Queue<String>,
}

impl Waker {
    pub fn new() -> Self {
        Self {
            roster: Arc::default(),
            sets: Queue::new("cluster set"),
            bindings: Queue::new("set binding"),
            members: Queue::new("set member"),
        }
    }

    pub fn cluster(&self, change: &Change<ManagedCluster>) {
        let name = &change.key.name;
        let [old_labels, labels] =
            [change.old, change.new].map(|cluster| cluster.map(|c| &c.metadata.labels));
        if old_labels != labels {
            self.roster.lock().place(name, labels).into_iter().for_each(|set| self.sets.add(set));
        }
        let unconcerned = change.old.zip(change.new).is_some_and(|(old, new)| {
            let [old_list, list] = [old, new].map(|cluster| {
                cluster.status.managed_namespaces.iter().map(|entry| (&entry.cluster_set, &entry.name))
            });
            old_labels == labels
                && old.metadata.is_deleting() == new.metadata.is_deleting()
                && old_list.eq(list)
                && profile::same_status(old, new)
        });
        if !unconcerned {
            self.members.add_as(name.clone(), change.listed);
        }
    }

    pub fn set(&self, change: &Change<ManagedClusterSet>) {
        if !change.own {
            self.sets.add(change.key.name.clone());
        }
    }

    pub fn binding(&self, change: &Change<ManagedClusterSetBinding>) {
        if change.own {
            return;
        }
        self.bindings.add_as(change.key.clone(), change.listed);
        let [old, new] = [change.old, change.new].map(|binding| binding.and_then(bound_set));
        if old != new {
            let roster = self.roster.lock();
            let members = old.into_iter().chain(new).flat_map(|set| roster.members(set));
            members.for_each(|cluster| self.members.add_as(cluster.clone(), true));
        }
    }
}

/// The set that a binding lets its namespace use. The cache of bindings is indexed by it.
pub fn bound_set(binding: &ManagedClusterSetBinding) -> Option<&str> {
    (!binding.metadata.is_deleting()).then_some(&binding.spec.cluster_set)
}

/// The controllers, over caches that have been listed.
pub struct Sets<'a> {
    pub waker: &'a Waker,
    pub clusters: &'a Cache<ManagedCluster>,
    pub sets: &'a Cache<ManagedClusterSet>,
    pub bindings: &'a Cache<ManagedClusterSetBinding>,
}

/// When each set's status was last written.
type Counted = Mutex<HashMap<String, Instant>>;

impl Sets<'_> {
    pub async fn run(self, client: &Client, health: &Health, stop: &CancellationToken) {
        // Every cluster is queued already. A member must not be judged before all its sets are known.
        for set in self.sets.all() {
            self.waker.roster.lock().define(set, || self.clusters.all());
        }
        BUILT_IN.into_iter().for_each(|name| self.waker.sets.add(name.into()));
        let counted = Counted::default();
        tokio::join!(
            self.waker.sets.run(2, stop, async |name: String| self.tend_set(&name, &counted).await),
            self.waker.bindings.run(2, stop, async |key: Key| self.tend_binding(&key).await.map(|()| None)),
            members::run(&self, client, health, stop),
        );
    }

    async fn tend_set(&self, name: &str, counted: &Counted) -> Result<Option<Duration>> {
        let set = match (self.sets.get(&Key::global(name))?, built_in(name)) {
            (None, Some(object)) => {
                Some(self.sets.write(&Request::create(ManagedClusterSet::RESOURCE, "", &object)).await?)
            }
            (Some(set), _) if let Some(patch) = repair(&set) => {
                let repaired = self.sets.write(&Request::amend(&*set, patch)).await?;
                tracing::info!("put back the selector of the built-in set {name}");
                Some(repaired)
            }
            (set, _) => set,
        };
        let affected = match &set {
            Some(set) => self.waker.roster.lock().define(set.clone(), || self.clusters.all()),
            None => self.waker.roster.lock().remove(name),
        };
        affected.into_iter().for_each(|cluster| self.waker.members.add_as(cluster, true));
        for binding in self.bindings.indexed(name) {
            if binding.status.conditions.is_true(BOUND) != set.is_some() {
                self.waker.bindings.add(binding.metadata.key());
            }
        }
        match set {
            Some(set) => self.count(&set, counted).await,
            None => {
                counted.lock().remove(name);
                Ok(None)
            }
        }
    }

    async fn count(&self, set: &ManagedClusterSet, counted: &Counted) -> Result<Option<Duration>> {
        let (name, mut conditions) = (&set.metadata.name, set.status.conditions.clone());
        let members = self.waker.roster.lock().count(name);
        conditions.set(emptiness(set, members), Timestamp::now());
        if conditions == set.status.conditions {
            return Ok(None);
        }
        // Whoever edits the set is answered at once.
        let judged = set.status.conditions.get(EMPTY).and_then(|condition| condition.observed_generation);
        let wait =
            counted.lock().get(name).and_then(|last| recount_pause(members).checked_sub(last.elapsed()));
        if wait.is_some() && judged == Some(set.metadata.generation) {
            return Ok(wait);
        }
        self.sets.write(&Request::amend(set, json!({"status": {"conditions": conditions}})).status()).await?;
        counted.lock().insert(name.clone(), Instant::now());
        Ok(None)
    }

    async fn tend_binding(&self, key: &Key) -> Result<()> {
        let Some(binding) = self.bindings.get(key)? else { return Ok(()) };
        let exists = || self.sets.get(&Key::global(&binding.spec.cluster_set)).map(|set| set.is_some());
        let (existed, mut conditions) = (exists()?, binding.status.conditions.clone());
        conditions.set(boundness(&binding, existed), Timestamp::now());
        if conditions != binding.status.conditions {
            let patch = json!({"status": {"conditions": conditions}});
            self.bindings.write(&Request::amend(&*binding, patch).status()).await?;
        }
        // A set that came or went during the write was compared with the status from before it.
        if exists()? != existed {
            self.waker.bindings.add(key.clone());
        }
        Ok(())
    }
}
