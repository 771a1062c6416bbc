//! What is kept between looks at a set. Losing it costs time, but no correctness.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_api::Key;
use muster_api::replica_set::{ManifestWorkReplicaSet, ReplicaSetStatus};
use muster_fleet::rollout::progress::Stopwatch;
use muster_fleet::rollout::render::Blueprint;
use muster_fleet::rollout::report::Mark;
use muster_fleet::rollout::revision::Revision;

use super::Topic;
use super::targets::Targets;

/// A cluster that moves from one decision to another can be in neither for a moment.
const LEAVING_GRACE: Duration = Duration::from_secs(1);
/// The least time between two status writes that change only counts and messages.
const STATUS_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Memory {
    pub interests: BTreeSet<Topic>,
    /// With a digest of what it was worked out from.
    blueprint: Option<(u64, Prepared)>,
    pub targets: Targets,
    pub stopwatch: Stopwatch,
    unwanted_since: HashMap<Key, Instant>,
    pub reported: Option<Instant>,
    /// The refusals by cluster, and the last error, of a look that left writes to the next.
    pub unfinished: Option<(HashMap<String, String>, Option<muster_runtime::Error>)>,
}

/// The revision's hash, and its blueprint or what is wrong with it.
pub type Prepared = (String, Result<Arc<Blueprint>, String>);

impl Memory {
    pub fn prepare(&mut self, set: &ManifestWorkReplicaSet) -> Prepared {
        let meta = &set.metadata;
        let inputs = muster_fleet::digest(&(&meta.uid, meta.generation, &meta.annotations));
        let known = self.blueprint.take().filter(|(from, _)| *from == inputs);
        let entry = known.unwrap_or_else(|| {
            let revision = Revision::of(set);
            let hash = revision.as_ref().map(Revision::hash).unwrap_or_default();
            (inputs, (hash, revision.and_then(Blueprint::new).map(Arc::new)))
        });
        self.blueprint.insert(entry).1.clone()
    }

    /// The works that have been unwanted for long enough, and the time until the next one has.
    pub fn unwanted<'a>(&mut self, works: &[&'a Key]) -> (Vec<&'a Key>, Option<Duration>) {
        let (before, now) = (std::mem::take(&mut self.unwanted_since), Instant::now());
        self.unwanted_since =
            works.iter().map(|&key| (key.clone(), *before.get(key).unwrap_or(&now))).collect();
        let left = |key: &Key| LEAVING_GRACE.checked_sub(now - self.unwanted_since[key]);
        let due = works.iter().copied().filter(|key| left(key).is_none()).collect();
        (due, works.iter().filter_map(|key| left(key)).min())
    }

    /// How long a new status should wait. One that changes a verdict or a revision never does.
    pub fn status_pause(&self, old: &ReplicaSetStatus, new: &ReplicaSetStatus) -> Option<Duration> {
        let [before, after] = [old, new].map(|status| {
            let conditions = status.conditions.iter();
            conditions
                .map(|c| (&c.reason, c.observed_generation, Mark::read(&c.message).map(|(mark, _)| mark)))
        });
        let minor = old != new && before.eq(after);
        self.reported.filter(|_| minor).and_then(|last| STATUS_PAUSE.checked_sub(last.elapsed()))
    }
}
