//! What each cluster of a set should have, and whether a change to a cluster alters that.
//!
//! A look at a set goes over all its clusters. Most changes to a cluster leave its work as it is, and finding
//! that out here costs the same in a fleet of any size.

use std::collections::HashMap;

use muster_api::Key;
use muster_api::cluster::ManagedCluster;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_fleet::rollout::plan::Target;
use muster_fleet::rollout::progress::Gauge;
use muster_fleet::rollout::render::{self, Blueprint};
use muster_fleet::work::features;

use super::{Controller, Topic};

#[derive(Default)]
pub(super) struct Targets {
    /// Of the set's Secrets, at its last look.
    pub fingerprint: String,
    /// Each with a digest of what it was worked out from.
    pub known: HashMap<String, (u64, Target)>,
}

impl Targets {
    /// It is rendered again only when something that goes into it changes.
    pub fn of(
        &mut self,
        set: &ManifestWorkReplicaSet,
        blueprint: &Blueprint,
        name: &str,
        cluster: Option<&ManagedCluster>,
    ) -> Target {
        let inputs = muster_fleet::digest(&(&blueprint.hash, &self.fingerprint, cluster.map(render::facts)));
        if let Some((_, target)) = self.known.get(name).filter(|(from, _)| *from == inputs) {
            return target.clone();
        }
        let reports_health = cluster.is_some_and(|cluster| features::has(cluster, features::HEALTH));
        let target = Target {
            content: blueprint.render(cluster, &self.fingerprint).map(|work| work.content),
            gauge: Gauge::choose(&set.spec.manifest_work_template, reports_health),
        };
        self.known.insert(name.into(), (inputs, target.clone()));
        target
    }
}

impl Controller<'_> {
    /// Wakes the sets that a change to this cluster may matter to.
    pub(super) fn sift(&self, cluster: &Key) {
        let waker = self.shared.waker;
        let sets = waker.interests.lock().get(&Topic::Cluster(cluster.name.clone())).cloned();
        for set in sets.into_iter().flatten().filter(|set| self.is_unaffected(set, cluster) != Some(true)) {
            waker.queue.add(set);
        }
    }

    /// `None` if that cannot be told, as during a look at the set.
    fn is_unaffected(&self, set: &Key, key: &Key) -> Option<bool> {
        let cluster = self.shared.clusters.get(key).ok()?.filter(|it| !it.metadata.is_deleting())?;
        let mut memories = self.memories.lock();
        let (memory, set) = (memories.get_mut(set)?, self.sets.get(set).ok()??);
        let blueprint = memory.prepare(&set).1.ok()?;
        let before = memory.targets.known.get(&key.name)?.1.clone();
        Some(memory.targets.of(&set, &blueprint, &key.name, Some(&cluster)) == before)
    }
}
