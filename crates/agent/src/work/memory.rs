//! What the agent remembers of a work between rounds. Losing it costs a few requests, nothing more.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use muster_api::work::ManifestWork;
use muster_fleet::apply::Memo;
use muster_runtime::apply::{Failure, Place};
use muster_runtime::{Backoff, Result};

use super::item::Item;

const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(60));
const RECHECK: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

pub struct Memory {
    /// The work's UID and generation that the failures belong to.
    revision: (String, i64),
    pub memos: HashMap<Place, Memo>,
    /// Whether each object that was just taken on existed before, until the status says so.
    pub adopted: HashMap<Place, bool>,
    /// What each object's latest repair put right, and whether the status has said so.
    pub repairs: HashMap<Place, (String, bool)>,
    /// When the executor's rights were checked, and what it lacked.
    pub clearances: HashMap<Place, (Instant, Option<String>)>,
    /// By ordinal. A failed manifest is not tried again before its time, whatever else wakes the work.
    pub failures: BTreeMap<usize, Failure>,
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// Between checks of a change that is held back.
    pub recheck: Backoff,
    /// This generation has passed its check, so what it has applied since is not held against it.
    pub checked: bool,
    /// Until then, a kind that is missing is probably one that this work has just defined.
    pub defining_until: Option<Instant>,
    /// The record was made beside a finalizer that was never stored, so nothing was applied under it.
    pub record_is_unused: bool,
}

impl Default for Memory {
    fn default() -> Self {
        let (revision, memos, adopted, repairs, clearances, failures, retry_at, defining_until) =
            Default::default();
        Self {
            revision,
            memos,
            adopted,
            repairs,
            clearances,
            failures,
            retry_at,
            backoff: RETRY,
            recheck: RECHECK,
            checked: false,
            defining_until,
            record_is_unused: false,
        }
    }
}

impl Memory {
    /// Drops the failures if they are due for another try, or if what caused them may have changed.
    pub fn begin(&mut self, work: &ManifestWork, arrived: bool) {
        let revision = (work.metadata.uid.clone(), work.metadata.generation);
        let revised = std::mem::replace(&mut self.revision, revision) != self.revision;
        if revised {
            (self.recheck, self.checked) = (RECHECK, false);
        }
        let changed = revised || arrived;
        if changed {
            self.backoff.reset();
            self.clearances.clear();
        }
        if changed || self.retry_at.is_some_and(|at| at <= Instant::now()) {
            self.failures.clear();
            self.retry_at = None;
        }
    }

    /// Keeps a manifest's failure. One that says nothing about the manifest ends the round instead.
    pub fn attempt<T>(&mut self, item: &mut Item, outcome: Result<T, Failure>) -> Result<Option<T>> {
        match outcome {
            Ok(done) => Ok(Some(done)),
            Err(Failure::Passing(error)) => Err(error),
            Err(failure) => {
                item.fail(&failure);
                self.failures.insert(item.ordinal(), failure);
                Ok(None)
            }
        }
    }

    pub fn keep_only(&mut self, places: &[Place]) {
        let places: HashSet<_> = places.iter().collect();
        self.memos.retain(|place, _| places.contains(place));
        self.repairs.retain(|place, _| places.contains(place));
    }

    /// The status has been written.
    pub fn reported(&mut self) {
        self.adopted = HashMap::new();
        self.repairs.values_mut().for_each(|(_, said)| *said = true);
    }

    /// When to try again, if anything went wrong.
    pub fn end(&mut self, other_trouble: bool) -> Option<Instant> {
        if self.failures.is_empty() && !other_trouble {
            self.backoff.reset();
            return None;
        }
        Some(*self.retry_at.get_or_insert_with(|| Instant::now() + self.backoff.pause()))
    }
}
