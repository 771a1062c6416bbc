//! The writes that bring one set's works a step nearer to its revision.
//!
//! A cluster has one work, however many placements choose it. While any placement is unusable, no work
//! is called unwanted, and the works of that placement are left as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use muster_api::Key;
use muster_api::replica_set::ManifestWorkReplicaSet;

use super::approval::{self, EVERY_GATE};
use super::choice::{Group, Unusable};
use super::pace::{Pace, State, Step};
use super::progress::{Gauge, Progress, Stopwatch};
use super::render;
use super::work::{Replica, Work};

/// One placement of a set, and the clusters that are its to roll out.
pub struct Lane {
    pub placement: String,
    pub route: Result<(Pace, Vec<Group>), Unusable>,
}

/// What a chosen cluster should have.
#[derive(Clone, PartialEq)]
pub struct Target {
    /// The hash of its work's content, or why it cannot have one.
    pub content: Result<String, String>,
    pub gauge: Gauge,
}

pub struct Observed<'a> {
    pub set: &'a ManifestWorkReplicaSet,
    pub hash: &'a str,
    pub lanes: &'a [Lane],
    pub works: &'a [Arc<Work>],
    /// The gates that are open, if the rollout has gates.
    pub approvals: Option<BTreeSet<&'a str>>,
}

#[derive(Default)]
pub struct Plan<'a> {
    pub writes: Vec<Write<'a>>,
    /// Works of clusters that are not chosen, and second works of those that are.
    pub unwanted: Vec<&'a Key>,
    /// One for each usable lane.
    pub courses: Vec<Course<'a>>,
}

#[derive(Debug)]
pub struct Write<'a> {
    pub cluster: &'a str,
    pub placement: &'a str,
    pub existing: Option<&'a Key>,
}

pub struct Course<'a> {
    pub placement: &'a str,
    pub groups: usize,
    pub step: Step<'a>,
    pub clusters: BTreeMap<&'a str, Standing<'a>>,
}

pub struct Standing<'a> {
    pub state: State,
    /// Why it is not further.
    pub cause: String,
    /// Its work, of whichever revision, unless that is being deleted.
    pub work: Option<&'a Replica>,
}

/// The lanes of a set. A cluster goes to the first that chooses it, and to none if it is `leaving`.
pub fn lanes(
    set: &ManifestWorkReplicaSet,
    choice: impl Fn(&str) -> Result<Vec<Group>, Unusable>,
    leaving: impl Fn(&str) -> bool,
) -> Vec<Lane> {
    let (mut named, mut taken) = (BTreeSet::new(), BTreeSet::new());
    let references = set.spec.placement_refs.iter().filter(|reference| named.insert(&reference.name));
    let lanes = references.map(|reference| {
        let route = Pace::parse(&reference.rollout_strategy).map_err(Unusable::Invalid).and_then(|pace| {
            let mut groups = choice(&reference.name)?;
            for group in &mut groups {
                group.clusters.retain(|cluster| !leaving(cluster) && taken.insert(cluster.clone()));
            }
            Ok((pace, groups))
        });
        Lane { placement: reference.name.clone(), route }
    });
    lanes.collect()
}

impl Lane {
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        let groups = self.route.iter().flat_map(|(_, groups)| groups);
        groups.flat_map(|group| &group.clusters).map(String::as_str)
    }
}

pub fn plan<'a>(
    observed: &Observed<'a>,
    mut target: impl FnMut(&str) -> Target,
    stopwatch: &mut Stopwatch,
    now: Timestamp,
) -> Plan<'a> {
    let (mut works, spare) = one_per_cluster(observed.works);
    let unusable: Vec<_> = observed.lanes.iter().filter(|lane| lane.route.is_err()).collect();
    let mut plan = Plan::default();
    for lane in observed.lanes {
        let Ok((pace, groups)) = &lane.route else { continue };
        let (placement, labels) =
            (&*lane.placement, render::labels(&observed.set.metadata, &lane.placement).1);
        let (mut clusters, mut keys) = (BTreeMap::new(), BTreeMap::new());
        for cluster in lane.clusters() {
            let found = works.remove(cluster);
            let work = found.filter(|work| !work.deleting).and_then(|work| work.replica.as_deref());
            let existing = found.map(|work| &work.key);
            keys.insert(cluster, existing);
            let elsewhere =
                work.is_some_and(|work| unusable.iter().any(|lane| lane.placement == work.placement));
            let Target { content, gauge } = target(cluster);
            let (state, cause) = match (content, work.and_then(|work| Some((work, work.stamp.as_ref()?)))) {
                _ if elsewhere => {
                    (State::Deferred, "its work belongs to a placement that cannot be read".into())
                }
                (Err(why), _) => (State::Blocked, why),
                _ if found.is_some() && work.is_none() => {
                    (State::Deferred, "its earlier work is still being deleted".into())
                }
                (Ok(content), Some((work, stamp))) if stamp.content == content => {
                    // It has had its turn, so putting it right takes no slot.
                    let edited = stamp.generation != work.generation;
                    if edited || stamp.revision != observed.hash || stamp.labels != labels {
                        plan.writes.push(Write { cluster, placement, existing });
                    }
                    let since = stopwatch.since(cluster, work, stamp, gauge, now);
                    match gauge.read(work) {
                        _ if edited => (State::Progressing(now), "its work was edited".into()),
                        Progress::Underway(awaited) => (State::Progressing(since), awaited.into()),
                        Progress::Failed(cause) => (State::Failed(since), cause),
                        Progress::Succeeded => (State::Succeeded(since), String::new()),
                    }
                }
                _ => (State::Pending, String::new()),
            };
            clusters.insert(cluster, Standing { state, cause, work });
        }
        let open = |group: &Group| {
            let gate = approval::gate(placement, group);
            observed.approvals.iter().any(|gates| gates.contains(&*gate) || gates.contains(EVERY_GATE))
        };
        let gates = observed.approvals.is_some().then_some(&open as &dyn Fn(&Group) -> bool);
        let step = pace.step(groups, |cluster| clusters[cluster].state, gates, now);
        plan.writes.extend(step.start.iter().map(|&cluster| Write {
            cluster,
            placement,
            existing: keys[cluster],
        }));
        plan.courses.push(Course { placement, groups: groups.len(), step, clusters });
    }
    if unusable.is_empty() {
        let unwanted = works.into_values().chain(spare).filter(|work| !work.deleting);
        plan.unwanted = unwanted.map(|work| &work.key).collect();
    }
    plan
}

/// Each cluster's oldest work that is not being deleted, or else any; and the others.
fn one_per_cluster(all: &[Arc<Work>]) -> (BTreeMap<&str, &Work>, Vec<&Work>) {
    let rank = |work: &Work| (work.deleting, work.replica.as_ref().and_then(|replica| replica.created));
    let (mut kept, mut spare) = (BTreeMap::new(), Vec::new());
    for work in all.iter().map(Arc::as_ref) {
        match kept.get_mut(work.key.namespace.as_str()) {
            None => drop(kept.insert(work.key.namespace.as_str(), work)),
            Some(other) if rank(work) < rank(other) => spare.push(std::mem::replace(other, work)),
            Some(_) => spare.push(work),
        }
    }
    (kept, spare)
}
