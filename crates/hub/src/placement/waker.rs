//! Turns changes in the shared caches into news for the placements that they can concern.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_api::Key;
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::{ManagedClusterSet, ManagedClusterSetBinding};
use muster_api::placement::{Placement, PlacementDecision};
use muster_api::score::AddOnPlacementScore;
use muster_fleet::placement::{Fields, Rules};
use muster_runtime::{Change, Queue};
use parking_lot::Mutex;

use super::memo::Memo;
use super::owner;
use crate::sets::bound_set;

#[derive(Clone)]
pub struct Waker {
    pub(super) queue: Queue<Key>,
    board: Arc<Mutex<Board>>,
}

#[derive(Default)]
struct Board {
    /// Every cluster's name, readable or not. The memos share these.
    clusters: BTreeSet<Arc<str>>,
    /// The set that each binding names.
    bindings: BTreeMap<Key, String>,
    placements: BTreeMap<Key, Entry>,
}

struct Entry {
    /// The uid and generation that the rules were compiled from.
    version: (String, i64),
    rules: Arc<Rules>,
    news: News,
    /// Absent while a worker has it.
    memo: Option<Memo>,
}

/// What has happened since a placement's last round.
#[derive(Default)]
pub(super) struct News {
    pub clusters: BTreeSet<Arc<str>>,
    /// Its namespace's bindings, or one of their sets, changed.
    pub offer: bool,
    /// Someone else wrote its status or its decisions.
    pub tampered: bool,
}

impl Waker {
    pub fn new() -> Self {
        Self { queue: Queue::new("placement"), board: Arc::default() }
    }

    pub fn cluster(&self, change: &Change<ManagedCluster>) {
        let name = change.key.name.as_str();
        let mut board = self.board.lock();
        if !board.clusters.contains(name) {
            board.clusters.insert(name.into());
        }
        if !board.placements.is_empty() {
            let changed = Fields::changed(change.old, change.new);
            self.tell(&mut board, name, |rules| rules.reads().overlap(changed));
        }
    }

    pub fn score(&self, change: &Change<AddOnPlacementScore>) {
        let [old, new] =
            [change.old, change.new].map(|s| s.map(|s| (&s.status.scores, s.status.valid_until)));
        if old != new {
            self.tell(&mut self.board.lock(), &change.key.namespace, |rules| {
                rules.reads_score(Some(&change.key.name))
            });
        }
    }

    fn tell(&self, board: &mut Board, cluster: &str, concerns: impl Fn(&Rules) -> bool) {
        let Some(cluster) = board.clusters.get(cluster) else { return };
        for (key, entry) in board.placements.iter_mut().filter(|(_, entry)| concerns(&entry.rules)) {
            if entry.news.clusters.is_empty() {
                self.queue.add(key.clone());
            }
            entry.news.clusters.insert(cluster.clone());
        }
    }

    pub fn set(&self, change: &Change<ManagedClusterSet>) {
        let [old, new] = [change.old, change.new].map(|set| set.map(|set| &set.spec.cluster_selector));
        if old != new {
            let Board { bindings, placements, .. } = &mut *self.board.lock();
            for (binding, _) in bindings.iter().filter(|(_, set)| **set == change.key.name) {
                self.renew_offers(placements, &binding.namespace);
            }
        }
    }

    pub fn binding(&self, change: &Change<ManagedClusterSetBinding>) {
        let [old, new] = [change.old, change.new].map(|binding| binding.and_then(bound_set));
        if old != new {
            let mut board = self.board.lock();
            match new {
                Some(set) => board.bindings.insert(change.key.clone(), set.into()),
                None => board.bindings.remove(change.key),
            };
            self.renew_offers(&mut board.placements, &change.key.namespace);
        }
    }

    fn renew_offers(&self, placements: &mut BTreeMap<Key, Entry>, namespace: &str) {
        let within =
            placements.range_mut(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        for (key, entry) in within {
            entry.news.offer = true;
            self.queue.add(key.clone());
        }
    }

    pub fn placement(&self, change: &Change<Placement>) {
        if !change.own {
            let [old, new] = [change.old, change.new].map(|placement| placement.map(|p| &p.status));
            self.wake(change.key.clone(), old != new, change.listed);
        }
    }

    pub fn decision(&self, change: &Change<PlacementDecision>) {
        let owners = [change.old, change.new].into_iter().flatten().filter_map(owner);
        for placement in owners.filter(|_| !change.own) {
            self.wake(Key::new(&change.key.namespace, placement), true, change.listed);
        }
    }

    fn wake(&self, key: Key, tampered: bool, background: bool) {
        if let Some(entry) = self.board.lock().placements.get_mut(&key) {
            entry.news.tampered |= tampered;
        }
        self.queue.add_as(key, background);
    }

    /// Takes a placement's memo, or starts one. From here on, news for it is kept.
    pub(super) fn borrow(&self, placement: &Placement) -> Memo {
        let (key, version) =
            (placement.metadata.key(), (placement.metadata.uid.clone(), placement.metadata.generation));
        let mut board = self.board.lock();
        if let Some(entry) = board.placements.get_mut(&key).filter(|entry| entry.version == version) {
            return entry.memo.take().unwrap_or_else(|| Memo::new(entry.rules.clone()));
        }
        let rules = Arc::new(Rules::compile(placement));
        board
            .placements
            .insert(key, Entry { version, rules: rules.clone(), news: News::default(), memo: None });
        Memo::new(rules)
    }

    pub(super) fn give_back(&self, key: &Key, memo: Memo) {
        if let Some(entry) = self.board.lock().placements.get_mut(key) {
            entry.memo = Some(memo);
        }
    }

    pub(super) fn forget(&self, key: &Key) {
        self.board.lock().placements.remove(key);
    }

    pub(super) fn news(&self, key: &Key) -> News {
        self.board
            .lock()
            .placements
            .get_mut(key)
            .map(|entry| std::mem::take(&mut entry.news))
            .unwrap_or_default()
    }

    /// For a cluster that is gone. A change does not tell that from its having become unreadable.
    pub(super) fn drop_cluster(&self, name: &str) {
        self.board.lock().clusters.remove(name);
    }

    pub(super) fn all_clusters(&self) -> BTreeSet<Arc<str>> {
        self.board.lock().clusters.clone()
    }
}
