//! The import's part in a cluster's leaving. The membership controller deletes the works, the CRD's
//! last, and keeps the namespace until this has finished.

use std::sync::Arc;
use std::time::Duration;

use muster_api::builtin::SECRET;
use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::FORCE_DETACH;
use muster_api::names::cluster::{AVAILABLE, JOINED};
use muster_api::names::finalizer;
use muster_api::names::work::DELETING;
use muster_api::{Key, Kind};
use muster_fleet::deploy::Side;
use muster_fleet::deploy::workload::Pods;
use muster_fleet::import::bundle::{self, Bundle};
use muster_fleet::import::{self, CREDENTIALS, FINALIZERS};
use muster_runtime::{Client, Request, Result, apply};
use serde_json::json;

use super::Importer;
use super::remote::allegiance;

const UNDOING: Duration = Duration::from_secs(30);

impl Importer<'_> {
    pub(super) async fn detach(&self, cluster: Arc<ManagedCluster>) -> Result<Option<Duration>> {
        let (meta, name) = (&cluster.metadata, &cluster.metadata.name);
        if !import::is_imported(meta) {
            return Ok(None);
        }
        let was_forced = meta.annotation(FORCE_DETACH) == Some("true");
        let forced =
            was_forced || !cluster.status.conditions.is_true(AVAILABLE) || !cluster.spec.hub_accepts_client;
        if forced && !was_forced {
            self.clusters
                .write(&Request::amend(
                    &*cluster,
                    json!({"metadata": {"annotations": {FORCE_DETACH: "true"}}}),
                ))
                .await?;
        }
        self.report(name, [import::detaching(forced)]).await?;

        // The agent goes with what this work delivered, so it cannot be the one to say that it has gone.
        if let Some(work) = self.works.get(&bundle::crd_work_key(name))?
            && work.metadata.is_deleting()
            && work.status.conditions.is_true(DELETING)
        {
            self.works.release(&work.metadata, finalizer::WORK).await?;
        }
        if !self.works.within(name).is_empty() {
            return Ok(None);
        }
        if !cluster.status.conditions.is_true(JOINED) {
            self.undo(name, super::is_own(&cluster)).await?;
        }
        self.credentials.delete(&Key::new(name, CREDENTIALS)).await?;
        match apply::delete(self.client, SECRET, &bundle::secret_key(name)).await {
            // An earlier round has given that right up, or it was never taken.
            Err(error) if error.code() == Some(403) => {}
            outcome => outcome?,
        }
        apply::remove(self.client, bundle::rights(name)).await?;

        let Some(cluster) = self.clusters.get(&meta.key())? else { return Ok(None) };
        let others: Vec<_> =
            cluster.metadata.finalizers.iter().filter(|it| !FINALIZERS.contains(&it.as_str())).collect();
        let patch = cluster.metadata.guard(json!({"metadata": {"finalizers": others}}));
        self.clusters
            .write(&Request::merge(ManagedCluster::RESOURCE, &meta.key(), &patch))
            .await
            .map(|_| None)
    }

    /// No agent ever joined, so none will remove what was applied. A cluster that is out of reach keeps it.
    async fn undo(&self, name: &str, is_own: bool) -> Result<()> {
        let credentials = self.credentials.get(&Key::new(name, CREDENTIALS))?;
        let applied = self.applied.borrow().contains_key(name);
        let Ok(cluster) = self.connect(credentials.as_deref()).await else { return Ok(()) };
        // Without credentials that is the hub's own cluster.
        if credentials.is_none() && !(applied && is_own) {
            return Ok(());
        }
        if !matches!(tokio::time::timeout(UNDOING, withdraw(&cluster, name, applied)).await, Ok(Ok(()))) {
            tracing::warn!("could not take the agent off cluster {name}; run `muster uninstall agent` there");
        }
        Ok(())
    }
}

/// `applied` says that this process has put the agent there. What another hub has put there stays.
async fn withdraw(cluster: &Client, name: &str, applied: bool) -> Result<()> {
    let found = allegiance(cluster, name).await?;
    if !(found.unfinished || applied && found.joined_as.as_deref() == Some(name)) {
        return Ok(());
    }
    let bundle = Bundle::new(name, &Pods::default(), "", None);
    let request =
        cluster.get::<muster_api::Object>(Side::Agent.resource(), &Key::global(Side::Agent.name())).await?;
    match request {
        // A deployer that has run takes everything away when the CRD goes, itself included.
        Some(request) if !request.metadata.finalizers.is_empty() => {
            apply::remove(cluster, vec![bundle.crd]).await
        }
        _ => apply::remove(cluster, bundle.everything()).await,
    }
}
