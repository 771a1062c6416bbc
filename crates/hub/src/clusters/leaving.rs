//! Takes a deleted cluster's objects off the hub: add-ons, works and configured kinds, then its
//! rights, then its namespace. The agent keeps its rights until it has nothing left to clean up.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use muster_api::addon::v1alpha1::ManagedClusterAddOn;
use muster_api::builtin::{NAMESPACE, POD};
use muster_api::cluster::ManagedCluster;
use muster_api::names::cluster::AVAILABLE;
use muster_api::names::{annotation, finalizer};
use muster_api::work::ManifestWork;
use muster_api::{Condition, Key, Kind, Meta, Object, Resource};
use muster_fleet::registration::grants::Part;
use muster_fleet::registration::leaving::{
    RETAIN_NAMESPACE, emptied, failing, next_batch, undoing_import, waiting,
};
use muster_fleet::registration::plan::Release;
use muster_fleet::registration::{liveness, name_problem};
use muster_runtime::{Request, Result, Scope};
use serde_json::json;

use super::Membership;

impl Membership<'_> {
    pub(super) async fn leave(&self, cluster: Arc<ManagedCluster>) -> Result<Option<Duration>> {
        let meta = &cluster.metadata;
        let ours = [finalizer::CLUSTER_RESOURCES, finalizer::CLUSTER_RBAC];
        if !ours.iter().any(|finalizer| meta.has_finalizer(finalizer)) {
            return Ok(None);
        }
        let mut conditions = cluster.status.conditions.clone();
        if self.plan(&cluster).await?.falls_silent {
            conditions.set(liveness::silent(&cluster), Timestamp::now());
        }

        let progress = self.dismantle(meta, conditions.is_true(AVAILABLE)).await;
        let condition = match &progress {
            Ok(None) => emptied(),
            Ok(Some(obstacle)) => obstacle.clone(),
            Err(error) if error.is_outage() || error.is_conflict() => return Err(error.clone()),
            Err(error) => failing(&error.to_string()),
        };
        conditions.set(condition, Timestamp::now());
        let cluster = self.report(&cluster, &conditions).await?;
        if progress?.is_some() {
            // Quick at first, when the agent is probably at work; slow for a cluster that has been stuck for long.
            let waited =
                meta.deletion_timestamp.map(|since| Timestamp::now().duration_since(since).unsigned_abs());
            return Ok(Some(
                (waited.unwrap_or_default() / 10).clamp(Duration::from_millis(200), Duration::from_secs(5)),
            ));
        }
        let others: Vec<_> = cluster
            .metadata
            .finalizers
            .iter()
            .filter(|finalizer| !ours.contains(&finalizer.as_str()))
            .collect();
        self.patch(&cluster, json!({"metadata": {"finalizers": others}})).await?;
        tracing::info!("cluster {} has left", meta.name);
        Ok(None)
    }

    /// Goes as far as it can, and returns what stopped it.
    async fn dismantle(&self, cluster: &Meta, agent_available: bool) -> Result<Option<Condition>> {
        let name = &cluster.name;
        // Such a cluster was never given anything, and the namespace of its name is someone else's.
        if name_problem(name).is_some() {
            return Ok(None);
        }
        let force = cluster.annotation(annotation::FORCE_DETACH) == Some("true");
        // A namespace that was never given to the cluster may hold anything of anyone's.
        let given = self.parts.held(name)?[Part::Namespace as usize].is_some();
        let extra = self.options.cleanup.iter().filter(|_| given);
        for resource in [ManagedClusterAddOn::RESOURCE, ManifestWork::RESOURCE].into_iter().chain(extra) {
            let left = self.empty(resource, name, force).await?;
            if !left.is_empty() {
                return Ok(Some(waiting(&resource.plural, &left, agent_available)));
            }
        }
        // It needs the credentials in the namespace to take back an import that never succeeded.
        if muster_fleet::import::is_imported(cluster) {
            return Ok(Some(undoing_import()));
        }
        self.parts.revoke(name, Release::Now).await?;
        self.parts.remove(Part::Lease, name).await?;

        let namespace = self.client.get::<Object>(NAMESPACE, &Key::global(name)).await?;
        let marked = |meta: &Meta| meta.annotation(RETAIN_NAMESPACE).is_some();
        if namespace.is_some_and(|namespace| !marked(&namespace.metadata)) && !marked(cluster) {
            if self.client.any(&Scope::all(POD).within(name)).await? {
                tracing::warn!("keeping namespace {name} of the departed cluster, because it has pods");
            } else {
                self.parts.remove(Part::Namespace, name).await?;
            }
        }
        Ok(None)
    }

    /// Deletes a kind's objects batch by batch, and returns those that are left when a batch does not go at once.
    async fn empty(&self, resource: &Resource, namespace: &str, force: bool) -> Result<Vec<Meta>> {
        let mut before = Vec::new();
        loop {
            let objects: Vec<Meta> = match self
                .client
                .list::<Object>(&Scope::all(resource).within(namespace).metadata_only())
                .await
            {
                Err(error) if error.is_not_found() => Vec::new(),
                listed => listed?.into_iter().map(|object| object.metadata).collect(),
            };
            let deletions = next_batch(&objects)
                .into_iter()
                .map(|meta| Request::delete(resource, &meta.key(), &meta.uid));
            let stuck =
                objects.iter().filter(|meta| force && meta.is_deleting() && !meta.finalizers.is_empty());
            let releases = stuck.map(|meta| {
                Request::merge(
                    resource,
                    &meta.key(),
                    &json!({"metadata": {"uid": meta.uid, "finalizers": []}}),
                )
            });
            let requests: Vec<_> = deletions.chain(releases).collect();
            if requests.is_empty() || objects == before {
                return Ok(objects);
            }
            let send = async |request: Request| match self.client.send(&request).await {
                Err(error) if !error.is_not_found() => Err(error),
                _ => Ok(()),
            };
            futures::stream::iter(requests).map(Ok).try_for_each_concurrent(8, send).await?;
            before = objects;
        }
    }
}
