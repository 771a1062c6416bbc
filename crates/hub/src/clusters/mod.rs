//! The membership controller. It alone writes a cluster's finalizers, taints and the hub's conditions,
//! and the objects that the cluster is given.

mod handover;
mod leaving;
mod parts;
mod pulse;

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::{Conditions, Key, Kind};
use muster_fleet::registration::grants::{Part, Standing};
use muster_fleet::registration::plan::{Observed, Plan, Release, not_granted, plan};
use muster_runtime::health::Health;
use muster_runtime::waking::apart;
use muster_runtime::{Cache, Change, Client, Queue, Request, Result};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::parts::Parts;
use self::pulse::Pulses;
use crate::Options;

const WORKERS: usize = 16;
/// The queue key of the roles that all clusters share, which are labelled with this name.
const SHARED: &str = "";
/// How often to see whether a denied cluster's last work has gone.
const WORKS_RECHECK: Duration = Duration::from_secs(30);

struct Membership<'a> {
    client: &'a Client,
    clusters: &'a Cache<ManagedCluster>,
    parts: Parts,
    pulses: Pulses,
    options: &'a Options,
}

pub fn wake(queue: &Queue<String>, change: &Change<ManagedCluster>) {
    // Another controller may have written it, so the hub's own changes count too.
    queue.add_as(change.key.name.clone(), change.listed);
    if change.new.is_none() {
        queue.add(SHARED.into());
    }
}

pub async fn run(
    client: &Client,
    clusters: &Cache<ManagedCluster>,
    queue: &Queue<String>,
    options: &Options,
    health: &Health,
    stop: &CancellationToken,
) {
    let this = Membership {
        client,
        clusters,
        parts: Parts::new(client, queue),
        pulses: Pulses::new(client, queue),
        options,
    };
    let work = async {
        health.waiting("clusters", "listing the clusters' namespaces, RBAC and leases");
        if stop.run_until_cancelled(this.parts.ready()).await.is_some() {
            health.ready("clusters");
            queue.run(WORKERS, stop, async |name: String| this.reconcile(&name).await).await;
        }
    };
    tokio::select! {
        () = apart(this.parts.run()) => {}
        () = apart(this.pulses.run(clusters, queue)) => {}
        () = work => {}
    }
}

impl Membership<'_> {
    async fn reconcile(&self, name: &str) -> Result<Option<Duration>> {
        if name == SHARED {
            return self.tend_shared_roles().await.map(|()| None);
        }
        match self.clusters.get(&Key::global(name))? {
            None => self.sweep(name).await,
            Some(cluster) if cluster.metadata.is_deleting() => self.leave(cluster).await,
            Some(cluster) => self.maintain(cluster).await,
        }
    }

    async fn maintain(&self, mut cluster: Arc<ManagedCluster>) -> Result<Option<Duration>> {
        let name = &cluster.metadata.name.clone();
        let mut plan = self.plan(&cluster).await?;
        if let Some(patch) = plan.patch.take() {
            cluster = self.patch(&cluster, patch).await?;
        }
        let mut recheck = plan.recheck.map(|at| at.saturating_duration_since(Instant::now()));
        match self.provide(name, &plan).await {
            Ok(true) => {}
            Ok(false) => recheck = sooner(recheck, Some(WORKS_RECHECK)),
            Err(error) => {
                if cluster.spec.hub_accepts_client && !error.is_outage() && !error.is_conflict() {
                    plan.conditions.set(not_granted(&error.to_string()), Timestamp::now());
                    self.report(&cluster, &plan.conditions).await?;
                }
                return Err(error);
            }
        }
        let cluster = self.report(&cluster, &plan.conditions).await?;
        if plan.falls_silent {
            tracing::warn!("cluster {name} has stopped sending heartbeats");
        }
        Ok(sooner(recheck, self.hand_over(&cluster).await?))
    }

    async fn plan(&self, cluster: &ManagedCluster) -> Result<Plan> {
        let name = &cluster.metadata.name;
        let parts = self.parts.held(name)?;
        let decide = || {
            plan(
                &Observed { cluster, parts: &parts, pulse: self.pulses.of(name) },
                Timestamp::now(),
                Instant::now(),
            )
        };
        let plan = decide();
        // A watch can stall without failing, so silence is confirmed before it is announced.
        Ok(if plan.falls_silent && self.pulses.missed_renewal(name).await? { decide() } else { plan })
    }

    /// Returns false while the work RoleBinding has to stay for the sake of remaining works.
    async fn provide(&self, name: &str, plan: &Plan) -> Result<bool> {
        // The namespace and the roles come before what refers to them. A failure cancels no other write.
        let (first, rest) =
            plan.ensure.split_at(plan.ensure.partition_point(|(part, _)| *part <= Part::Role));
        for batch in [first, rest] {
            let writes = batch.iter().map(|(part, object)| self.parts.ensure(*part, name, object));
            futures::future::join_all(writes).await.into_iter().collect::<Result<()>>()?;
        }
        for part in &plan.remove {
            self.parts.remove(*part, name).await?;
        }
        match plan.release {
            Some(release) => self.parts.release_work_binding(name, release).await,
            None => Ok(true),
        }
    }

    /// Removes the rights of a cluster that went without its finalizers. Its namespace is left, since
    /// nobody asked for that to go.
    async fn sweep(&self, name: &str) -> Result<Option<Duration>> {
        let held = self.parts.held(name)?;
        let leftovers = parts::RIGHTS.iter().any(|part| held[*part as usize].is_some());
        if !leftovers
            || self
                .client
                .get::<muster_api::Object>(ManagedCluster::RESOURCE, &Key::global(name))
                .await?
                .is_some()
        {
            return Ok(None);
        }
        Ok((!self.parts.revoke(name, Release::WhenNoWorks).await?).then_some(WORKS_RECHECK))
    }

    /// The shared roles exist while any cluster does. Each cluster makes those it needs when it is
    /// accepted; this repairs them, and removes them after the last.
    async fn tend_shared_roles(&self) -> Result<()> {
        let held = self.parts.held(SHARED)?;
        for part in Part::SHARED {
            let object = part.object(Standing { name: SHARED, accepted: true, by_token: true });
            let current = held[part as usize].as_ref();
            if self.clusters.is_empty() {
                self.parts.remove(part, SHARED).await?;
            } else if current.map_or_else(|| self.is_needed(part), |current| !current.matches(&object)) {
                self.parts.ensure(part, SHARED, &object).await?;
            }
        }
        Ok(())
    }

    fn is_needed(&self, role: Part) -> bool {
        let needs = |standing: Standing| standing.accepted && (standing.by_token || role != Part::TokenRole);
        self.clusters.all().iter().any(|cluster| needs(Standing::of(cluster)))
    }

    async fn patch(&self, cluster: &ManagedCluster, patch: Value) -> Result<Arc<ManagedCluster>> {
        self.clusters.write(&Request::amend(cluster, patch)).await
    }

    async fn report(
        &self,
        cluster: &Arc<ManagedCluster>,
        conditions: &Conditions,
    ) -> Result<Arc<ManagedCluster>> {
        if *conditions == cluster.status.conditions {
            return Ok(cluster.clone());
        }
        self.clusters
            .write(&Request::amend(&**cluster, json!({"status": {"conditions": conditions}})).status())
            .await
    }
}

fn sooner(a: Option<Duration>, b: Option<Duration>) -> Option<Duration> {
    a.into_iter().chain(b).min()
}
