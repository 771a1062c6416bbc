//! What the console keeps of its hub. It is watched, so that a page of the whole fleet costs the server nothing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::builtin::{LEASE, SERVICE_ACCOUNT};
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::ManagedClusterSet;
use muster_api::lease::Lease;
use muster_api::names::place::{HUB_ACCOUNT, HUB_LOCK, HUB_NAMESPACE};
use muster_api::placement::Placement;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Key, Kind, Resource, Unread};
use muster_diagnose::{Finding, Subject};
use muster_fleet::addon::Member;
use muster_fleet::rollout::work::Work as Replica;
use muster_runtime::kubeconfig::Access;
use muster_runtime::{Cache, Client, Error, Scope};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::broadcast;

use crate::commands::status::overview::{Observed, Overview, is_held};
use crate::problem::Problem;
use crate::view::cluster::{self, Cluster};
use crate::view::work::{self, Work};

/// A page waits this long for the first lists, and then says that it is loading.
const FIRST_LISTS: Duration = Duration::from_secs(1);

/// One object, read in two ways.
pub struct Pair<A, B>(pub Arc<A>, pub Arc<B>);

impl<'de, A: DeserializeOwned, B: DeserializeOwned> Deserialize<'de> for Pair<A, B> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(from)?;
        let both = || {
            Ok::<_, serde_json::Error>(Self(
                serde_json::from_str(raw.get())?,
                serde_json::from_str(raw.get())?,
            ))
        };
        both().map_err(D::Error::custom)
    }
}

pub struct Hub {
    /// As the kubeconfig calls its cluster.
    pub name: String,
    /// The context's.
    pub namespace: String,
    pub client: Client,
    pub clusters: Cache<Pair<Cluster, ManagedCluster>>,
    /// Indexed by their replica set's label.
    pub works: Cache<Pair<Work, Replica>>,
    pub addons: Cache<Member>,
    pub rollouts: Cache<ManifestWorkReplicaSet>,
    pub placements: Cache<Placement>,
    pub sets: Cache<ManagedClusterSet>,
    lease: Cache<Lease>,
    account: Cache<Unread>,
    /// The diagnoser's answers on the fleet's page, by what was asked about and what that said of itself.
    pub diagnoses: RefCell<HashMap<(Subject, String), Option<Finding>>>,
    /// The namespace of each object that changes, or its name if it has none.
    changes: broadcast::Sender<Arc<str>>,
}

impl Hub {
    pub fn new(access: &Access) -> Result<Self, Problem> {
        fn watch<T: DeserializeOwned>(
            client: &Client,
            resource: &Resource,
            changes: &broadcast::Sender<Arc<str>>,
        ) -> Cache<T> {
            let changes = changes.clone();
            Cache::new(client, Scope::all(resource)).on_change(move |change| {
                let Key { namespace, name } = change.key;
                let _ = changes.send(if namespace.is_empty() { name } else { namespace }.as_str().into());
            })
        }
        let (client, changes) = (Client::new(access)?, broadcast::Sender::new(1024));
        Ok(Self {
            name: access.endpoint.name.clone(),
            namespace: access.namespace().into(),
            clusters: watch(&client, cluster::RESOURCE, &changes),
            works: watch(&client, work::RESOURCE, &changes).index_by(|work: &Pair<_, Replica>| work.1.set()),
            addons: watch(&client, Member::RESOURCE, &changes),
            rollouts: watch(&client, ManifestWorkReplicaSet::RESOURCE, &changes),
            placements: watch(&client, Placement::RESOURCE, &changes),
            sets: watch(&client, ManagedClusterSet::RESOURCE, &changes),
            lease: Cache::new(&client, Scope::one(LEASE, &Key::new(HUB_NAMESPACE, HUB_LOCK))),
            account: Cache::new(&client, Scope::one(SERVICE_ACCOUNT, &Key::new(HUB_NAMESPACE, HUB_ACCOUNT))),
            diagnoses: RefCell::default(),
            changes,
            client,
        })
    }

    pub async fn during(&self, work: impl Future<Output = ()>) {
        let work = self.rollouts.during(
            self.placements.during(self.sets.during(self.lease.during(self.account.during(Box::pin(work))))),
        );
        self.clusters.during(self.works.during(self.addons.during(Box::pin(work)))).await;
    }

    /// Resolves at the next change from now on: any, or one about that cluster. Losing or regaining the server
    /// is one too.
    pub fn change<'a>(&'a self, cluster: Option<&'a str>) -> impl Future<Output = ()> + 'a {
        let (mut changes, was_current) = (self.changes.subscribe(), self.clusters.current_since().is_some());
        async move {
            let object = async {
                while changes.recv().await.is_ok_and(|about| cluster.is_some_and(|it| *it != *about)) {}
            };
            tokio::select! {
                () = object => {}
                _ = self.clusters.failed(), if was_current => {}
                _ = self.clusters.until(Cache::current_since), if !was_current => {}
            }
        }
    }

    /// Whether everything has been asked for once. Otherwise a page would show a part for the whole.
    pub async fn is_loaded(&self) -> bool {
        let answers = async {
            let _ = tokio::join!(
                self.clusters.first_answer(),
                self.works.first_answer(),
                self.addons.first_answer()
            );
            let _ = tokio::join!(
                self.rollouts.first_answer(),
                self.placements.first_answer(),
                self.sets.first_answer()
            );
        };
        tokio::time::timeout(FIRST_LISTS, answers).await.is_ok()
    }

    /// The kinds that are not being kept current, and why.
    pub fn failures(&self) -> Vec<(&'static str, Error)> {
        let failures = [
            ("clusters", self.clusters.failure()),
            ("works", self.works.failure()),
            ("add-ons", self.addons.failure()),
            ("rollouts", self.rollouts.failure()),
            ("placements", self.placements.failure()),
            ("cluster sets", self.sets.failure()),
        ];
        failures.into_iter().filter_map(|(kind, failure)| Some((kind, failure?))).collect()
    }

    pub fn overview(&self, now: Timestamp) -> Overview {
        // With muster's account but without its lease, the hub was installed and never started.
        let held = self.lease.all().pop().map(|lease| is_held(&lease.spec, now));
        let running = self.lease.current_since().and(held.or(self.account.all().pop().map(|_| false)));
        let observed = Observed {
            server: self.client.server(),
            hub_running: running,
            clusters: self.clusters.all().iter().map(|it| it.0.clone()).collect(),
            works: Some(self.works.all().iter().map(|it| it.0.clone()).collect()),
        };
        Overview::of(observed, now)
    }
}
