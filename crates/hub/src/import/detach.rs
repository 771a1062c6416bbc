//! The import's part in a cluster's leaving. The membership controller deletes the works, the CRD's
//! last, and keeps the namespace until this has finished.

use std::sync::Arc;
use std::time::Duration;

use muster_api::builtin::{NAMESPACE, SECRET};
use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::FORCE_DETACH;
use muster_api::names::cluster::{AVAILABLE, JOINED};
use muster_api::names::work::DELETING;
use muster_api::names::{finalizer, place};
use muster_api::{Key, Kind, Object};
use muster_fleet::deploy::Side;
use muster_fleet::deploy::workload::Pods;
use muster_fleet::import::bundle::{self, Bundle};
use muster_fleet::import::{self, CREDENTIALS, FINALIZERS};
use muster_fleet::registration::leaving::RETAIN_NAMESPACE;
use muster_runtime::{Client, Request, Result, Scope, apply};
use serde_json::json;

use super::Importer;

const UNDOING: Duration = Duration::from_secs(30);

impl Importer<'_> {
    pub(super) async fn detach(&self, cluster: Arc<ManagedCluster>) -> Result<Option<Duration>> {
        let (meta, name) = (&cluster.metadata, &cluster.metadata.name);
        if !import::is_imported(meta) {
            // Those of an import that was refused must not stay in a namespace that is kept.
            self.credentials.delete(&Key::new(name, CREDENTIALS)).await?;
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
        self.undo(&cluster).await?;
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

    /// An agent that never joined will not remove what was applied. A cluster that is out of reach keeps it.
    async fn undo(&self, known: &ManagedCluster) -> Result<()> {
        let (name, joined) = (&known.metadata.name, known.status.conditions.is_true(JOINED));
        let credentials = self.credentials.get(&Key::new(name, CREDENTIALS))?;
        let underway = match &credentials {
            // It may have been another cluster that joined, which this one was to replace.
            Some(secret) => !joined || import::is_immediate(&secret.metadata),
            None => !joined && super::is_own(known) && self.applied.borrow().contains_key(name),
        };
        if !underway {
            return Ok(());
        }
        let Ok(cluster) = self.connect(credentials.as_deref()).await else { return Ok(()) };
        let attempt = async {
            match self.allegiance(&cluster, name).await?.is_unfinished(name, joined) {
                true => withdraw(&cluster, name).await,
                false => Ok(()),
            }
        };
        if !matches!(tokio::time::timeout(UNDOING, attempt).await, Ok(Ok(()))) {
            tracing::warn!("could not take the agent off cluster {name}; run `muster uninstall agent` there");
        }
        Ok(())
    }
}

async fn withdraw(cluster: &Client, name: &str) -> Result<()> {
    let (side, bundle) = (Side::Agent, Bundle::new(name, &Pods::default(), "", None));
    let requests = match cluster.list::<Object>(&Scope::all(side.resource())).await {
        Err(error) if error.is_not_found() => Vec::new(),
        listed => listed?,
    };
    // The agents that it hosts for other clusters need the CRD and the deployer.
    if requests.iter().any(|request| request.metadata.name != side.name()) {
        return apply::delete(cluster, side.resource(), &Key::global(side.name())).await;
    }
    // A deployer that has run takes everything away when the CRD goes, itself included.
    if requests.iter().any(|request| !request.metadata.finalizers.is_empty()) {
        return apply::remove(cluster, vec![bundle.crd]).await;
    }
    let home = cluster.get::<Object>(NAMESPACE, &Key::global(place::AGENT_NAMESPACE)).await?;
    let stays = home.is_some_and(|home| home.metadata.annotation(RETAIN_NAMESPACE).is_some());
    let mut objects = bundle.everything();
    objects.retain(|object| !stays || object["kind"] != *NAMESPACE.kind);
    apply::remove(cluster, objects).await
}
