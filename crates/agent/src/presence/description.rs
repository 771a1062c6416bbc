//! What the agent knows about its own cluster: its health, nodes, claims and product.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_api::builtin::{CONFIG_MAP, NAMESPACE, NODE};
use muster_api::claim::{ClusterClaim, ClusterProperty};
use muster_api::release::names::SINGLETON;
use muster_api::release::version::ClusterVersion;
use muster_api::{Key, Kind, Meta, Resource};
use muster_fleet::registration::claims::{self, Facts, SPOKE_ONLY};
use muster_fleet::registration::report::{Node, Report, resources};
use muster_runtime::{Cache, Client, Discovery, Request, Result, Scope, jitter};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Notify, SetOnce};
use tokio::time::{sleep, timeout};

use super::release::{Account, Release};
use crate::settings::Settings;

/// Any request that finds the server in trouble sets off a probe too, so this can be long.
const PROBE_INTERVAL: Duration = Duration::from_secs(60);
const PROBE_RETRY: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const OUTAGE_AFTER: Duration = Duration::from_secs(20);
const FACTS_LIFETIME: Duration = Duration::from_secs(600);

const OPENSHIFT: &str = "config.openshift.io";
const INFRASTRUCTURE: &Resource =
    &Resource::cluster_scoped(OPENSHIFT, "v1", "Infrastructure", "infrastructures");

pub struct Description {
    cluster: Client,
    nodes: Cache<Node>,
    claims: Cache<ClusterClaim>,
    properties: Cache<ClusterProperty>,
    pub(super) release: Release,
    facts: RefCell<Option<Facts>>,
    outage: RefCell<Option<String>>,
    left_out: RefCell<Vec<String>>,
    probed: SetOnce<()>,
    news: Arc<Notify>,
}

impl Description {
    pub fn new(cluster: &Client) -> Self {
        fn watch<T: DeserializeOwned + PartialEq>(
            cluster: &Client,
            resource: &Resource,
            news: &Arc<Notify>,
        ) -> Cache<T> {
            let news = news.clone();
            Cache::new(cluster, Scope::all(resource)).on_change(move |change| {
                if change.old != change.new {
                    news.notify_one();
                }
            })
        }
        let (facts, outage, left_out, probed, news) = Default::default();
        let (nodes, claims) = (watch(cluster, NODE, &news), watch(cluster, ClusterClaim::RESOURCE, &news));
        let properties = watch(cluster, ClusterProperty::RESOURCE, &news);
        let release = Release::new(cluster, &news);
        Self {
            cluster: cluster.clone(),
            nodes,
            claims,
            properties,
            release,
            facts,
            outage,
            left_out,
            probed,
            news,
        }
    }

    pub async fn run(&self) {
        tokio::select! {
            () = self.nodes.during(self.claims.during(self.properties.during(Box::pin(self.keep_probing())))) => {}
            never = Box::pin(self.release.run()) => match never {},
        }
    }

    pub async fn news(&self) {
        self.news.notified().await;
    }

    /// Waits until everything has been asked for once, so that the first report is whole.
    pub async fn settled(&self) {
        let _ = tokio::join!(
            self.nodes.first_answer(),
            self.claims.first_answer(),
            self.properties.first_answer(),
            self.release.asked.wait(),
            self.probed.wait()
        );
    }

    pub(super) fn report(&self, settings: &Settings, release: Option<&Account>) -> Report {
        let nodes = self.nodes.current_since().map(|_| self.nodes.all());
        let facts = self.facts.borrow();
        Report {
            outage: self.outage.borrow().clone(),
            kube_version: facts.as_ref().map(|facts| facts.kube_version.clone()),
            resources: nodes.as_ref().map(|nodes| resources(nodes.iter().map(|node| &**node))),
            claims: facts
                .as_ref()
                .zip(nodes)
                .and_then(|(facts, nodes)| self.published(facts, &nodes, release, settings)),
            ..Report::default()
        }
    }

    fn published(
        &self,
        facts: &Facts,
        nodes: &[Arc<Node>],
        release: Option<&Account>,
        settings: &Settings,
    ) -> Option<Vec<muster_api::cluster::ClaimValue>> {
        fn made<T: DeserializeOwned>(
            cache: &Cache<T>,
            read: fn(&T) -> (&Meta, &String),
        ) -> Option<Vec<(String, String)>> {
            // A cluster without the CRD has no claims of that kind; any other failure says nothing.
            if cache.failure().is_some_and(|error| error.is_not_found()) {
                return Some(Vec::new());
            }
            cache.current_since()?;
            let all = cache.all();
            let public =
                all.iter().map(|object| read(object)).filter(|(meta, _)| meta.label(SPOKE_ONLY).is_none());
            Some(public.map(|(meta, value)| (meta.name.clone(), value.clone())).collect())
        }
        let made = [
            made(&self.claims, |c| (&c.metadata, &c.spec.value))?,
            made(&self.properties, |p| (&p.metadata, &p.spec.value))?,
        ];
        let mut built_in = claims::built_in(facts, &nodes.iter().map(|node| &node.hints).collect::<Vec<_>>());
        built_in.extend(release.into_iter().flat_map(|account| account.claims.clone()));
        let (list, left_out) = claims::published(
            built_in,
            made.concat(),
            settings.claim_limit,
            &settings.reserved_claim_suffixes,
        );
        if self.left_out.replace(left_out.clone()) != left_out && !left_out.is_empty() {
            tracing::warn!(
                "not reporting claims {left_out:?}: at most {} are, of 1,024 characters each",
                settings.claim_limit
            );
        }
        Some(list)
    }

    async fn keep_probing(&self) {
        let (mut failing_since, mut facts_read) = (None, None::<Instant>);
        loop {
            let failure = self.probe().await.err();
            failing_since = failure.as_ref().map(|_| failing_since.unwrap_or_else(Instant::now));
            let outage =
                failure.filter(|_| failing_since.is_some_and(|since| since.elapsed() >= OUTAGE_AFTER));
            if outage.is_some() != self.outage.borrow().is_some() {
                self.outage.replace(outage);
                self.news.notify_one();
            }
            if failing_since.is_none() && facts_read.is_none_or(|at| at.elapsed() > FACTS_LIFETIME) {
                match self.read_facts().await {
                    Ok(facts) => {
                        facts_read = Some(Instant::now());
                        self.facts.replace(Some(facts));
                        self.news.notify_one();
                    }
                    Err(error) => tracing::warn!("cannot tell what kind of cluster this is: {error}"),
                }
            }
            let _ = self.probed.set(());

            let trouble = self.cluster.trouble();
            sleep(PROBE_RETRY).await;
            if failing_since.is_some() {
                // A server that was away may come back as another version.
                facts_read = None;
            } else {
                let _ = timeout(jitter(PROBE_INTERVAL), trouble).await;
            }
        }
    }

    async fn probe(&self) -> Result<(), String> {
        let probe = async {
            match self.cluster.send(&Request::path("/livez")).await {
                Err(error) if matches!(error.code(), Some(403 | 404)) => {
                    self.cluster.send(&Request::path("/healthz")).await
                }
                other => other,
            }
        };
        let answer = timeout(PROBE_TIMEOUT, probe)
            .await
            .map_err(|_| format!("no answer within {} s", PROBE_TIMEOUT.as_secs()))?;
        answer.map(drop).map_err(|error| error.to_string())
    }

    async fn read_facts(&self) -> Result<Facts> {
        let get = async |resource: &Resource, namespace: &str, name: &str| {
            self.cluster.get::<Value>(resource, &Key::new(namespace, name)).await
        };
        let text = |object: &Option<Value>, pointer| {
            object.as_ref().and_then(|o| o.pointer(pointer)?.as_str()).unwrap_or_default().to_owned()
        };
        let (discovery, version) = (Discovery::new(&self.cluster), Request::path("/version"));
        let singleton = Key::global(SINGLETON);
        let (version, system, microshift, projects, release) = tokio::try_join!(
            self.cluster.ask::<Option<Value>>(&version),
            get(NAMESPACE, "", "kube-system"),
            get(CONFIG_MAP, "kube-public", "microshift-version"),
            discovery.versions_of("project.openshift.io"),
            self.cluster.get::<ClusterVersion>(ClusterVersion::RESOURCE, &singleton),
        )?;
        // A release that muster has applied does not make a cluster OpenShift.
        let release = release.filter(|it| !it.is_musters());
        let infrastructure = if release.is_some() { get(INFRASTRUCTURE, "", "cluster").await? } else { None };
        let ClusterVersion { spec, status, .. } = release.unwrap_or_default();
        Ok(Facts {
            kube_version: text(&version, "/gitVersion"),
            kube_system_uid: text(&system, "/metadata/uid"),
            microshift_version: microshift.is_some().then(|| text(&microshift, "/data/version")),
            has_openshift_api: !projects.is_empty(),
            openshift_id: spec.cluster_id,
            openshift_version: status.completed().map_or(&status.desired.version, |it| &it.version).clone(),
            openshift_platform: text(&infrastructure, "/status/platformStatus/type"),
        })
    }
}
