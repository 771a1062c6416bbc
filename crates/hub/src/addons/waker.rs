//! Turns changes in the caches into tasks.

use std::fmt;

use muster_api::Key;
use muster_api::addon::GROUP;
use muster_api::addon::names::annotation::REGISTRIES;
use muster_api::addon::names::condition::{AVAILABLE, CONFIGURED, HEALTHY};
use muster_api::addon::names::label::FEATURE;
use muster_api::cluster::ManagedCluster;
use muster_api::names::cluster;
use muster_api::names::label::PLACEMENT;
use muster_api::placement::{Placement, PlacementDecision};
use muster_fleet::addon::Member;
use muster_runtime::{Change, Queue};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    /// Plan one offer.
    Offer(String),
    /// Carry out one member's order.
    Member(Key),
    Labels(String),
    Request(String),
    // The rest only wake others.
    /// Every offer, and every member of a template.
    Everything,
    Dependents(String),
    Placement(Key),
    Cluster(String),
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offer(name) | Self::Dependents(name) => f.write_str(name),
            Self::Member(key) => write!(f, "{} on {}", key.name, key.namespace),
            Self::Labels(cluster) | Self::Cluster(cluster) => write!(f, "labels of {cluster}"),
            Self::Request(name) => write!(f, "signing request {name}"),
            Self::Everything | Self::Placement(_) => f.write_str("offers"),
        }
    }
}

#[derive(Clone)]
pub struct Waker(pub(super) Queue<Task>);

impl Waker {
    pub fn new() -> Self {
        Self(Queue::new("add-on"))
    }

    pub fn cluster(&self, change: &Change<ManagedCluster>) {
        fn facts(cluster: &ManagedCluster) -> impl PartialEq {
            let meta = &cluster.metadata;
            let annotations =
                meta.annotations.iter().filter(|(it, _)| it.starts_with(GROUP) || *it == REGISTRIES);
            (
                meta.is_deleting(),
                cluster.status.conditions.status(cluster::AVAILABLE),
                annotations.collect::<Vec<_>>(),
            )
        }
        fn labels(cluster: &ManagedCluster) -> Vec<(&String, &String)> {
            cluster.metadata.labels.iter().filter(|(it, _)| it.starts_with(FEATURE)).collect()
        }
        let name = || change.key.name.clone();
        if change.old.map(facts) != change.new.map(facts) {
            self.0.add_as(Task::Cluster(name()), change.listed);
        } else if change.old.map(labels) != change.new.map(labels) {
            self.0.add(Task::Labels(name()));
        }
    }

    pub fn placement(&self, change: &Change<Placement>) {
        self.0.add_as(Task::Placement(change.key.clone()), change.listed);
    }

    pub fn decision(&self, change: &Change<PlacementDecision>) {
        if let Some(name) = change.new.or(change.old).and_then(|it| it.metadata.label(PLACEMENT)) {
            self.0.add_as(Task::Placement(Key::new(&change.key.namespace, name)), change.listed);
        }
    }

    pub(super) fn member(&self, change: &Change<Member>) {
        fn standing(member: &Member) -> impl PartialEq {
            let signs = [CONFIGURED, HEALTHY].map(|it| member.status.conditions.status(it));
            (&member.metadata.uid, &member.spec.configs, &member.status.config_references, signs)
        }
        let shown = |it: &Member| {
            (it.metadata.is_deleting(), [AVAILABLE, HEALTHY].map(|kind| it.status.conditions.status(kind)))
        };
        let (Key { namespace: cluster, name }, add) =
            (change.key.clone(), |task| self.0.add_as(task, change.listed));
        if change.old.map(standing) != change.new.map(standing) {
            add(Task::Offer(name.clone()));
        }
        if change.old.map(shown) != change.new.map(shown) {
            [Task::Labels(cluster), Task::Dependents(name)].into_iter().for_each(add);
        }
        add(Task::Member(change.key.clone()));
    }

    /// `member` is `cluster/add-on`.
    pub(super) fn part_of(&self, member: &str, listed: bool) {
        if let Some((cluster, name)) = member.split_once('/') {
            self.0.add_as(Task::Member(Key::new(cluster, name)), listed);
        }
    }
}
