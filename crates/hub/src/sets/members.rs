//! What a cluster gets from its sets: their namespaces in its status, and a ClusterProfile in each
//! namespace that one of them is bound to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::ManagedClusterSet;
use muster_api::names::label::PROFILE_MANAGER;
use muster_api::profile::ClusterProfile;
use muster_api::{Key, Kind, Resource};
use muster_fleet::registration::ration::{LATER, Rations};
use muster_fleet::sets::managed_namespaces;
use muster_fleet::sets::profile::{self, Held, MANAGER};
use muster_runtime::health::Health;
use muster_runtime::{Cache, Client, Error, Request, Result, Scope, jitter};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Sets;

const WORKERS: usize = 8;
const PROFILE: &Resource = ClusterProfile::RESOURCE;
/// How often to see whether another manager's profile, which is not watched, still takes the name.
const TAKEN_RECHECK: Duration = Duration::from_secs(300);

struct Members<'a> {
    shared: &'a Sets<'a>,
    client: &'a Client,
    /// Indexed by cluster.
    profiles: Cache<Held>,
    /// A change of one cluster is copied to each of its profiles.
    rations: Mutex<Rations>,
}

pub async fn run(shared: &Sets<'_>, client: &Client, health: &Health, stop: &CancellationToken) {
    let queue = &shared.waker.members;
    let profiles =
        Cache::<Held>::new(client, Scope::all(PROFILE).labelled(format!("{PROFILE_MANAGER}={MANAGER}")))
            .index_by(|held| held.ours.then_some(&held.key.name))
            .on_change({
                let queue = queue.clone();
                move |change| {
                    if !change.own {
                        queue.add_as(change.key.name.clone(), change.listed);
                    }
                }
            });
    let this = Members { shared, client, profiles, rations: Mutex::default() };
    let work = async {
        health.waiting("sets", "listing ClusterProfiles");
        if stop.run_until_cancelled(this.profiles.ready()).await.is_some() {
            health.ready("sets");
            queue.run(WORKERS, stop, async |name: String| this.reconcile(&name).await).await;
        }
    };
    this.profiles.during(work).await;
}

impl Members<'_> {
    /// One write that fails cancels no other.
    async fn reconcile(&self, name: &str) -> Result<Option<Duration>> {
        if !self.rations.lock().draw(name.into(), Instant::now()) {
            return Ok(Some(jitter(LATER)));
        }
        let cluster =
            self.shared.clusters.get(&Key::global(name))?.filter(|found| !found.metadata.is_deleting());
        let sets = if cluster.is_some() { self.shared.waker.roster.lock().sets_of(name) } else { Vec::new() };
        let bindings = sets.iter().flat_map(|set| self.shared.bindings.indexed(&set.metadata.name));
        let namespaces: BTreeSet<_> = bindings.map(|binding| binding.metadata.namespace.clone()).collect();

        let (mut outcome, mut recheck) = (Ok(()), None);
        if let Some(cluster) = &cluster {
            outcome = self.list_namespaces(cluster, &sets).await;
            for namespace in &namespaces {
                match self.describe(cluster, &Key::new(namespace, name)).await {
                    Ok(pause) => recheck = recheck.or(pause),
                    Err(error) if is_terminating(&error) => {}
                    Err(error) => outcome = outcome.and(Err(error)),
                }
            }
        }
        for held in self.profiles.indexed(name) {
            if !held.deleting && !namespaces.contains(&held.key.namespace) {
                outcome = outcome.and(self.profiles.delete(&held.key).await.map(drop));
            }
        }
        outcome.map(|()| recheck)
    }

    async fn list_namespaces(&self, cluster: &ManagedCluster, sets: &[Arc<ManagedClusterSet>]) -> Result<()> {
        let current = &cluster.status.managed_namespaces;
        let wanted = managed_namespaces(current, sets.iter().map(Arc::as_ref));
        if wanted != *current {
            let patch = json!({"status": {"managedNamespaces": (!wanted.is_empty()).then_some(wanted)}});
            self.shared.clusters.write(&Request::amend(cluster, patch).status()).await?;
        }
        Ok(())
    }

    /// Makes one profile, or brings it up to date. Returns when to try again if its name is taken.
    async fn describe(&self, cluster: &ManagedCluster, key: &Key) -> Result<Option<Duration>> {
        let mut held = match self.profiles.get(key)? {
            Some(held) => held,
            None => self.create(cluster, key).await?,
        };
        if !held.ours {
            tracing::warn!("ClusterProfile {key} belongs to another manager, and is left as it is");
            return Ok(Some(TAKEN_RECHECK));
        }
        if let Some(patch) = held.label_patch(cluster) {
            held = self.profiles.write(&Request::merge(PROFILE, key, &patch)).await?;
        }
        if let Some(patch) = held.status_patch(cluster, Timestamp::now()) {
            self.profiles.write(&Request::merge(PROFILE, key, &patch).status()).await?;
        }
        Ok(None)
    }

    /// Returns the profile in the way if there is one: another manager's, or ours without its label.
    async fn create(&self, cluster: &ManagedCluster, key: &Key) -> Result<Arc<Held>> {
        match self.profiles.write(&Request::create(PROFILE, &key.namespace, &profile::object(cluster))).await
        {
            Err(error) if error.is_conflict() => self.client.ask(&Request::get(PROFILE, key)).await,
            created => created,
        }
    }
}

/// A namespace that is being deleted may lose its profiles a moment before its bindings.
fn is_terminating(error: &Error) -> bool {
    error.refusal().is_some_and(|refusal| refusal.code == 403 && refusal.message.contains("being terminated"))
}
