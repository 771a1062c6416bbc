//! Whether the agent that was imported has joined, and if not, why.

use jiff::Timestamp;
use muster_api::builtin::{DEPLOYMENT, LEASE, SECRET};
use muster_api::cluster::ManagedCluster;
use muster_api::data::Secret;
use muster_api::deploy::Klusterlet;
use muster_api::names::annotation::{AGENT_KEY, SEALED_TOKEN};
use muster_api::names::{cluster, place, work};
use muster_api::work::AppliedManifestWork;
use muster_api::{Key, Kind, Object};
use muster_diagnose::redact;
use muster_fleet::deploy::Side;
use muster_fleet::deploy::status::Rollout;
use muster_fleet::deploy::workload::Workload;
use muster_fleet::import::arrival::is_at_work;
use muster_fleet::import::{IMAGE, Obstacle, Settings, bundle};
use muster_fleet::work::record::Author;
use muster_runtime::collect::Collector;
use muster_runtime::seal::{self, PrivateKey};
use muster_runtime::{Client, Request, Result};
use serde_json::{Value, json};

use super::Importer;
use super::remote::explain;

impl Importer<'_> {
    /// Whether some agent says that it has applied the work with this image.
    pub(super) fn has_reported(&self, known: &ManagedCluster, image: &str) -> Result<bool> {
        let Some(work) = self.works.get(&bundle::work_key(&known.metadata.name))? else { return Ok(false) };
        let available = work.status.conditions.get(work::AVAILABLE).filter(|it| it.status == true.into());
        Ok(known.status.conditions.is_true(cluster::AVAILABLE)
            && work.metadata.annotation(IMAGE) == Some(image)
            && available
                .is_some_and(|it| it.observed_generation.is_none_or(|seen| seen == work.metadata.generation)))
    }

    /// What the import is waiting for, if anything. `reported` is from [`Self::has_reported`].
    pub(super) async fn awaited(
        &self,
        known: &ManagedCluster,
        cluster: &Client,
        settings: &Settings,
        image: &str,
        reported: bool,
    ) -> Result<Option<String>, Obstacle> {
        let name = &known.metadata.name;
        if !reported || !has_arrived(cluster, name, settings, image).await.map_err(|error| explain(&error))? {
            return diagnose(cluster, image).await.map(Some);
        }
        let Some(registered) = known.metadata.annotation(AGENT_KEY) else { return Ok(None) };
        let key = public_key(cluster).await.map_err(|error| explain(&error))?;
        if key.as_deref() == Some(registered) {
            return Ok(None);
        }
        // What is sealed to an earlier agent's key cannot be opened there. An agent without one makes and registers it.
        let annotations = json!({AGENT_KEY: key, SEALED_TOKEN: null});
        let patch = json!({"metadata": {"uid": known.metadata.uid, "annotations": annotations}});
        let request = Request::merge(ManagedCluster::RESOURCE, &known.metadata.key(), &patch);
        self.clusters.write(&request).await.map_err(|error| {
            let summary =
                format!("The hub cannot register the new agent's key: {}", redact(&error.to_string()));
            Obstacle::new("RbacForbidden", summary, "Run `muster init` on the hub again.")
        })?;
        tracing::info!(
            "cluster {name} has a new key; values that `muster apply` sealed for it must be applied again"
        );
        Ok(Some("The new agent's key is being registered".into()))
    }
}

/// Only an agent that has read its work from this hub makes that work's record.
async fn has_arrived(cluster: &Client, name: &str, settings: &Settings, image: &str) -> Result<bool> {
    let record = Author::new(&settings.server, "").record_key(&bundle::work_key(name).name);
    if cluster.get::<Object>(AppliedManifestWork::RESOURCE, &record).await?.is_none() {
        return Ok(false);
    }
    let deployment: Option<Value> = cluster.get(DEPLOYMENT, &Workload::agent().key).await?;
    let lock: Option<Value> =
        cluster.get(LEASE, &Key::new(place::AGENT_NAMESPACE, place::AGENT_LOCK)).await?;
    Ok(is_at_work(&deployment.unwrap_or_default(), &lock.unwrap_or_default(), image, Timestamp::now()))
}

async fn public_key(cluster: &Client) -> Result<Option<String>> {
    let secret =
        cluster.get::<Secret>(SECRET, &Key::new(place::AGENT_NAMESPACE, place::AGENT_KEY_SECRET)).await?;
    let text = secret.and_then(|secret| secret.text(seal::PRIVATE_KEY));
    Ok(text.as_deref().and_then(PrivateKey::parse).map(|key| key.public().text()))
}

/// What the import is waiting for, or the cause that the diagnoser finds on the cluster.
async fn diagnose(cluster: &Client, image: &str) -> Result<String, Obstacle> {
    let collector = Collector::new(cluster);
    let deployer = Workload::deployer(Side::Agent, place::AGENT_NAMESPACE);
    for key in [deployer.key, Workload::agent().key] {
        let look = collector.rollout(&key).await.map_err(|error| explain(&error))?;
        match look.rollout {
            _ if look.image() != image => return not_deployed(cluster, &key).await,
            Rollout::Stalled(cause, message) => return Err(Obstacle { cause, message }),
            // A deployer that is only proving itself is at work already.
            Rollout::Underway(what) if !look.is_serving() => return Ok(what),
            _ => {}
        }
    }
    Ok("The agent runs, and has yet to report".into())
}

async fn not_deployed(cluster: &Client, deployment: &Key) -> Result<String, Obstacle> {
    let request = cluster.get::<Klusterlet>(Klusterlet::RESOURCE, &Key::global(Side::Agent.name())).await;
    let request = request.map_err(|error| explain(&error))?.unwrap_or_default();
    let current = request.status.observed_generation == request.metadata.generation;
    match request.status.conditions.get("Applied").filter(|applied| current && applied.status == false.into())
    {
        Some(refusal) => Err(Obstacle::new(
            "ManifestInvalid",
            format!("The deployer cannot install the agent: {}", redact(&refusal.message)),
            "Correct that on the cluster. The deployer keeps trying.",
        )),
        None => Ok(format!("Deployment {deployment} has yet to be given the image")),
    }
}
