//! The import controller. It makes what a cluster needs to join, applies that where it has been given
//! credentials, keeps the agent current through two works, and cleans up after the cluster.
//!
//! A cluster that joined by itself is left alone until someone asks for its import. Credentials are
//! vetted before anything follows from them, so an import that is refused changes only its condition.

mod arrival;
mod detach;
mod images;
pub mod install;
mod provide;
mod remote;
mod upgrade;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::builtin::{CONFIG_MAP, CSR, SECRET};
use muster_api::cluster::ManagedCluster;
use muster_api::csr::Csr;
use muster_api::data::{ConfigMap, Secret};
use muster_api::names::annotation::{AGENT_KEY, AUTH};
use muster_api::names::cluster::{ACCEPTED, AVAILABLE, JOINED};
use muster_api::names::place;
use muster_api::work::ManifestWork;
use muster_api::{Condition, Conditions, Key, Kind, Meta, Object, Unread};
use muster_diagnose::redact;
use muster_fleet::deploy::PULL_SECRET;
use muster_fleet::import::stages::Stage;
use muster_fleet::import::{
    self, CREATED_VIA, CREDENTIALS, FINALIZERS, IMMEDIATE, KEEP, Obstacle, SUCCEEDED, Settings, Terms,
    WORKS_LABEL, bundle,
};
use muster_fleet::registration::name_problem;
use muster_runtime::{Cache, Change, Client, Discovery, Queue, Request, Result, Scope, jitter};
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

pub use self::remote::access;
use crate::approval::requests_of;

const WORKERS: usize = 8;
/// The queue keys for the fleet as a whole. No cluster has such a name.
const STAGES: &str = "the agents' upgrade";
const EVERYONE: &str = "the import settings";
/// How often a cluster is looked at while it is being imported, and once that has failed.
const WATCHFUL: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

type Work = Object<Unread, WorkStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkStatus {
    conditions: Conditions,
}

struct Importer<'a> {
    client: &'a Client,
    clusters: &'a Cache<ManagedCluster>,
    queue: &'a Queue<String>,
    works: Cache<Work>,
    credentials: Cache<Secret>,
    settings: Cache<ConfigMap>,
    logins: Cache<Secret>,
    checks: images::Checks,
    provided: RefCell<HashMap<String, provide::Provided>>,
    /// For each cluster, a digest of the credentials and manifests that were last applied to it, and when.
    applied: RefCell<HashMap<String, (u64, Instant)>>,
    /// The image that is being rolled out, and who may have it now.
    stage: RefCell<(String, Stage)>,
}

pub(crate) fn wake(queue: &Queue<String>, change: &Change<ManagedCluster>) {
    fn concerns(cluster: &ManagedCluster) -> impl PartialEq {
        let (meta, conditions) = (&cluster.metadata, &cluster.status.conditions);
        let standing =
            (conditions.is_true(ACCEPTED), conditions.is_true(AVAILABLE), conditions.status(SUCCEEDED));
        (meta.is_deleting(), &meta.annotations, is_own(cluster), standing)
    }
    if change.old.map(concerns) != change.new.map(concerns) {
        queue.add_as(change.key.name.clone(), change.listed);
        if change.old.is_some_and(|cluster| import::is_imported(&cluster.metadata)) {
            queue.add(STAGES.into());
        }
    }
}

pub(crate) async fn run(
    client: &Client,
    clusters: &Cache<ManagedCluster>,
    queue: &Queue<String>,
    stop: &CancellationToken,
) {
    fn waking<T: serde::de::DeserializeOwned>(
        client: &Client,
        scope: Scope,
        queue: &Queue<String>,
        keys: fn(&Key) -> [&str; 2],
    ) -> Cache<T> {
        let queue = queue.clone();
        Cache::new(client, scope).on_change(move |change| {
            keys(change.key).into_iter().for_each(|key| queue.add_as(key.into(), change.listed))
        })
    }
    let works = Scope::all(ManifestWork::RESOURCE).labelled(format!("{WORKS_LABEL}=true"));
    let credentials = Scope::all(SECRET).with_field("metadata.name", CREDENTIALS);
    let this = Importer {
        client,
        clusters,
        queue,
        works: waking(client, works, queue, |key| [&key.namespace, STAGES]),
        credentials: waking(client, credentials, queue, |key| [key.namespace.as_str(); 2]),
        settings: waking(client, Scope::one(CONFIG_MAP, &Settings::key()), queue, |_| [EVERYONE, STAGES]),
        logins: waking(client, Scope::one(SECRET, &logins_key()), queue, |_| [EVERYONE; 2]),
        checks: Default::default(),
        provided: Default::default(),
        applied: Default::default(),
        stage: Default::default(),
    };
    let work = async {
        let listed = async {
            tokio::join!(
                this.works.ready(),
                this.credentials.ready(),
                this.settings.ready(),
                this.logins.ready()
            )
        };
        if stop.run_until_cancelled(listed).await.is_some() {
            queue.run(WORKERS, stop, async |name: String| Box::pin(this.reconcile(&name)).await).await;
        }
    };
    this.works.during(this.credentials.during(this.settings.during(this.logins.during(work)))).await;
}

fn logins_key() -> Key {
    Key::new(place::HUB_NAMESPACE, PULL_SECRET)
}

/// Whether the cluster is the hub itself.
fn is_own(cluster: &ManagedCluster) -> bool {
    cluster.metadata.label("local-cluster").is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Whether the cluster has been imported, and nobody has asked for that again.
fn is_settled(cluster: &ManagedCluster, credentials: Option<&Secret>) -> bool {
    cluster.status.conditions.is_true(SUCCEEDED)
        && !import::is_immediate(&cluster.metadata)
        && !credentials.is_some_and(|secret| import::is_immediate(&secret.metadata))
}

impl Importer<'_> {
    async fn reconcile(&self, name: &str) -> Result<Option<Duration>> {
        match (name, self.clusters.get(&Key::global(name))?) {
            (STAGES, _) => self.plan_stage()?,
            (EVERYONE, _) => {
                self.clusters.all().iter().for_each(|it| self.queue.add_as(it.metadata.name.clone(), true))
            }
            (_, Some(cluster)) if cluster.metadata.is_deleting() => return self.detach(cluster).await,
            (_, Some(cluster)) if name_problem(name).is_none() => return self.maintain(cluster).await,
            _ => {
                self.provided.borrow_mut().remove(name);
                self.applied.borrow_mut().remove(name);
            }
        }
        Ok(None)
    }

    async fn maintain(&self, cluster: Arc<ManagedCluster>) -> Result<Option<Duration>> {
        let name = &cluster.metadata.name.clone();
        let credentials = self.credentials.get(&Key::new(name, CREDENTIALS))?;
        let (settings, accepted) = (self.read_settings()?, cluster.status.conditions.is_true(ACCEPTED));
        let Some(settings) = settings.clone().filter(|_| accepted) else {
            let remedy = "Run `muster init --agent-image IMAGE` on the hub.";
            let condition = match settings {
                None => Obstacle::new("ConfigMissing", "The hub has no agent image to hand out", remedy)
                    .condition(),
                Some(_) => import::waiting("The hub has not accepted the cluster; see spec.hubAcceptsClient"),
            };
            if credentials.is_some() && !cluster.status.conditions.is_true(SUCCEEDED) {
                self.report(name, [condition]).await?;
            }
            return Ok(None);
        };
        let (credentials, claimed) = (credentials.as_deref(), import::is_imported(&cluster.metadata));
        let asked = credentials.is_some()
            || is_own(&cluster) && (claimed || !cluster.status.conditions.is_true(JOINED));
        let wished = import::as_asked(&cluster.metadata, credentials.map(|secret| &secret.metadata));
        let remote = match asked {
            true => self.vet(&cluster, &wished, &settings, credentials).await.transpose(),
            false => None,
        };
        let refusal = remote.as_ref().and_then(|remote| remote.as_ref().err());
        if !claimed && (!asked || refusal.is_some()) && self.joins_by_itself(&cluster).await? {
            match refusal {
                Some(_) if self.is_overtaken(&cluster, credentials)? => {}
                Some(refusal) => self.report(name, [refusal.clone()]).await?,
                None => self.retract(&cluster).await?,
            }
            return Ok(refusal.map(|_| AFTER_FAILURE));
        }
        let meta = if refusal.is_some() { cluster.metadata.clone() } else { wished };
        let cluster = self.claim(cluster, meta).await?;
        let terms = match Terms::of(&cluster.metadata) {
            Ok(terms) => terms,
            Err(obstacle) => return self.report(name, [obstacle.condition()]).await.map(|()| None),
        };
        self.import(&cluster, &settings, &terms, credentials, remote).await
    }

    /// `remote` is the way to the cluster or why there is none, if anything is to be applied there.
    async fn import(
        &self,
        cluster: &ManagedCluster,
        settings: &Settings,
        terms: &Terms,
        credentials: Option<&Secret>,
        remote: Option<Result<Client, Condition>>,
    ) -> Result<Option<Duration>> {
        let (name, settled) = (&cluster.metadata.name, is_settled(cluster, credentials));
        // Only an import that goes ahead takes a cluster out of the stages of an upgrade.
        let staged = settled || cluster.status.conditions.is_true(JOINED) && !matches!(remote, Some(Ok(_)));
        let choice = self.choose_image(cluster, settings, terms, staged).await?;
        let Some(image) = &choice.image else {
            let refusal = remote.and_then(Result::err);
            let recheck = if refusal.is_some() { AFTER_FAILURE } else { images::BAD_FOR };
            if !self.is_overtaken(cluster, credentials)? {
                self.report(name, choice.conditions.into_iter().chain(refusal)).await?;
            }
            return Ok(Some(recheck));
        };
        let bundle = match self.provide(name, settings, terms, image, !settled).await {
            Err(error) if !settled && !error.is_outage() && !error.is_conflict() => {
                let summary =
                    format!("The hub cannot make the agent's manifests: {}", redact(&error.to_string()));
                let obstacle =
                    Obstacle::new("ManifestInvalid", summary, "Run `muster init` on the hub again.");
                return self.report(name, [obstacle.condition()]).await.map(|()| Some(AFTER_FAILURE));
            }
            provided => provided?,
        };

        let remote = match remote {
            Some(Ok(remote)) => Some(self.apply(name, remote, credentials, &bundle).await),
            other => other,
        };
        let reported = self.has_reported(cluster, image)?;
        let (condition, recheck) = match remote {
            Some(Err(refusal)) => (refusal, AFTER_FAILURE),
            Some(Ok(remote)) if !settled => {
                match self.awaited(cluster, &remote, settings, image, reported).await {
                    Ok(None) => (import::imported(), choice.recheck),
                    Ok(Some(awaited)) => (import::importing(awaited), WATCHFUL),
                    Err(obstacle) => (obstacle.condition(), AFTER_FAILURE),
                }
            }
            _ if reported || settled => (import::imported(), choice.recheck),
            _ => {
                let secret = bundle::secret_key(name);
                let message = format!(
                    "Run `muster import {name}`, or apply crds.yaml and import.yaml of Secret {secret} there"
                );
                (import::waiting(message), provide::WHILE_AWAITED)
            }
        };
        if self.is_overtaken(cluster, credentials)? {
            return Ok(Some(recheck));
        }
        let done = condition.status == true.into();
        self.report(name, [condition].into_iter().chain(choice.conditions)).await?;
        if done {
            self.finish(cluster, terms, credentials).await?;
        }
        Ok(Some(jitter(recheck)))
    }

    /// Looking at a cluster takes a while. If the request has been corrected meanwhile, the verdict is not about it.
    fn is_overtaken(&self, cluster: &ManagedCluster, credentials: Option<&Secret>) -> Result<bool> {
        let meta = &cluster.metadata;
        Ok(self.credentials.get(&Key::new(&meta.name, CREDENTIALS))?.as_deref() != credentials
            || self.clusters.get(&meta.key())?.is_none_or(|now| now.metadata.annotations != meta.annotations))
    }

    /// The credentials were kept to explain a failure with, and there was none.
    async fn finish(
        &self,
        cluster: &ManagedCluster,
        terms: &Terms,
        credentials: Option<&Secret>,
    ) -> Result<()> {
        let complete = |resource, meta: &Meta| {
            let patch = json!({"metadata": {"uid": meta.uid, "annotations": {IMMEDIATE: "Completed"}}});
            Request::merge(resource, &meta.key(), &patch)
        };
        if terms.immediate {
            self.clusters.write(&complete(ManagedCluster::RESOURCE, &cluster.metadata)).await?;
        }
        match credentials.map(|secret| &secret.metadata).filter(|_| !terms.disabled) {
            Some(secret) if secret.annotation(KEEP).is_none() => {
                self.credentials.delete(&secret.key()).await?;
                tracing::info!(
                    "cluster {} is imported, and its credentials are deleted",
                    cluster.metadata.name
                );
            }
            Some(kept) if import::is_immediate(kept) => {
                drop(self.credentials.write(&complete(SECRET, kept)).await?)
            }
            _ => {}
        }
        Ok(())
    }

    /// Someone else has installed its agent, which the works would replace.
    async fn joins_by_itself(&self, cluster: &ManagedCluster) -> Result<bool> {
        if [AGENT_KEY, AUTH].iter().any(|mark| cluster.metadata.annotation(mark).is_some())
            || cluster.status.conditions.is_true(JOINED)
        {
            return Ok(true);
        }
        let (name, resource) = (&cluster.metadata.name, Discovery::new(self.client).served(CSR).await?);
        let requests: Vec<Csr> = self.client.list(&requests_of(&resource, name)).await?;
        let is_recent = |csr: &&Csr| csr.metadata.creation_timestamp >= cluster.metadata.creation_timestamp;
        Ok(requests.iter().filter(is_recent).any(|csr| csr.spec.username != bundle::user(name)))
    }

    /// The finalizers go on before anything that they would clean up. `meta` is what else the cluster is to have.
    async fn claim(&self, cluster: Arc<ManagedCluster>, mut meta: Meta) -> Result<Arc<ManagedCluster>> {
        for finalizer in FINALIZERS {
            meta.finalizers = meta.finalizers_with(finalizer);
        }
        meta.labels.entry("name".into()).or_insert_with(|| meta.name.clone());
        meta.annotations.entry(CREATED_VIA.into()).or_insert_with(|| "other".into());
        if meta == cluster.metadata {
            return Ok(cluster);
        }
        let mut patch = json!({"metadata": {"finalizers": meta.finalizers, "labels": meta.labels}});
        for name in cluster.metadata.annotations.keys().chain(meta.annotations.keys()) {
            patch["metadata"]["annotations"][name] = json!(meta.annotations.get(name));
        }
        self.clusters.write(&Request::amend(&*cluster, patch)).await
    }

    /// A cluster that joined by itself is not left with the verdict on credentials that were withdrawn.
    async fn retract(&self, cluster: &ManagedCluster) -> Result<()> {
        let mut conditions = cluster.status.conditions.clone();
        if conditions
            .get(SUCCEEDED)
            .is_some_and(|it| [import::FAILED, import::WAITING].contains(&&*it.reason))
        {
            conditions.remove(SUCCEEDED);
            let patch = json!({"status": {"conditions": conditions}});
            self.clusters.write(&Request::amend(cluster, patch).status()).await?;
        }
        Ok(())
    }

    /// Looking at a cluster takes a while, so its conditions are read afresh.
    async fn report(&self, name: &str, news: impl IntoIterator<Item = Condition>) -> Result<()> {
        let Some(cluster) = self.clusters.get(&Key::global(name))? else { return Ok(()) };
        let (before, mut conditions) = (&cluster.status.conditions, cluster.status.conditions.clone());
        news.into_iter().for_each(|condition| conditions.set(condition, Timestamp::now()));
        if conditions != *before {
            self.clusters
                .write(&Request::amend(&*cluster, json!({"status": {"conditions": conditions}})).status())
                .await?;
            let failure = conditions.get(SUCCEEDED).filter(|now| now.reason == import::FAILED);
            if let Some(failure) = failure.filter(|now| before.get(SUCCEEDED) != Some(now)) {
                tracing::warn!("cannot import cluster {name}: {}", failure.message);
            }
        }
        Ok(())
    }

    fn read_settings(&self) -> Result<Option<Settings>> {
        Ok(self.settings.get(&Settings::key())?.and_then(|map| Settings::read(&map.data)))
    }

    fn read_logins(&self) -> Result<Option<String>> {
        Ok(self.logins.get(&logins_key())?.and_then(|secret| secret.text(".dockerconfigjson")))
    }
}
