//! The works that are measured, delivered to one cluster.

use std::time::{Duration, Instant};

use muster_api::work::ManifestWork;
use muster_api::{Key, Kind};
use muster_runtime::{Cache, Client, Request, Scope};
use serde_json::{Value, json};

use crate::Result;
use crate::timing::{create, repeat, send_all, until};

pub struct Works<'a> {
    hub: &'a Client,
    cluster: &'a str,
    /// The caller keeps it running.
    pub cache: Cache<ManifestWork>,
}

impl<'a> Works<'a> {
    pub fn new(hub: &'a Client, cluster: &'a str) -> Self {
        let scope = Scope::all(ManifestWork::RESOURCE).within(cluster).labelled("muster.dev/benchmark");
        Self { hub, cluster, cache: Cache::new(hub, scope) }
    }

    /// One work of one ConfigMap, and its time to Applied.
    pub async fn single(&self, name: &str) -> Result<Duration> {
        let started = Instant::now();
        self.hub.send(&self.create(name, json!({"workload": {"manifests": [map("default", name)]}}))).await?;
        self.until_applied(name).await?;
        Ok(started.elapsed())
    }

    /// Several of those in turn, which are then deleted.
    pub async fn singles(&self) -> Result<String> {
        let times = repeat(21, async |round| self.single(&format!("single{round}")).await).await?;
        self.delete_all().await.map(|()| times)
    }

    /// So many works of so many ConfigMaps, until all are applied.
    pub async fn burst(&self, count: usize, size: usize) -> Result {
        let work = |number| {
            let manifests: Vec<_> =
                (0..size).map(|index| map("default", &format!("burst{number}-{index}"))).collect();
            self.create(&format!("burst{number}"), json!({"workload": {"manifests": manifests}}))
        };
        send_all(self.hub, (0..count).map(work)).await?;
        until(&self.cache, |works| works.all().iter().filter(|work| is_applied(work)).count() == count).await
    }

    pub fn create(&self, name: &str, spec: Value) -> Request {
        let metadata = json!({"name": name, "labels": {"muster.dev/benchmark": ""}});
        create(ManifestWork::RESOURCE, self.cluster, metadata, spec)
    }

    pub async fn until_applied(&self, name: &str) -> Result {
        let key = Key::new(self.cluster, name);
        until(&self.cache, |works| {
            works.get(&key).is_ok_and(|work| work.is_some_and(|work| is_applied(&work)))
        })
        .await
    }

    pub async fn delete_all(&self) -> Result {
        self.cache.first_answer().await?;
        let delete = |work: std::sync::Arc<ManifestWork>| {
            Request::delete(ManifestWork::RESOURCE, &work.metadata.key(), &work.metadata.uid)
        };
        send_all(self.hub, self.cache.all().into_iter().map(delete)).await?;
        until(&self.cache, Cache::is_empty).await
    }
}

fn is_applied(work: &ManifestWork) -> bool {
    work.status.conditions.is_true("Applied")
}

pub fn map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": {"key": "value"}})
}
