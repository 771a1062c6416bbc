//! A client for tests. Objects are JSON, places are `name` or `namespace/name`, and a surprise panics.

use std::path::{Path, PathBuf};

use muster_api::cluster::ManagedCluster;
use muster_api::work::{AppliedManifestWork, ManifestWork};
use muster_api::{Key, Kind, Resource};
use muster_runtime::kubeconfig::Access;
use muster_runtime::{Client, Discovery, Request, Scope};
use serde_json::{Value, json};

use super::{eventually, state, text};

pub const CLUSTER: &Resource = ManagedCluster::RESOURCE;
pub const WORK: &Resource = ManifestWork::RESOURCE;
pub const RECORD: &Resource = AppliedManifestWork::RESOURCE;

pub struct Api {
    pub client: Client,
    pub access: Access,
    pub kubeconfig: PathBuf,
}

fn key(place: &str) -> Key {
    place.split_once('/').map_or_else(|| Key::global(place), |(namespace, name)| Key::new(namespace, name))
}

impl Api {
    pub async fn open(kubeconfig: &Path) -> Self {
        muster_runtime::https::install_provider();
        let access = Access::load(Some(kubeconfig), None).await.unwrap();
        Self { client: Client::new(&access).unwrap(), access, kubeconfig: kubeconfig.into() }
    }

    /// The same server as another user, given as a kubeconfig's user entry.
    pub async fn as_user(&self, user: Value) -> Self {
        let access = Access::new(&self.access.endpoint, user).await.unwrap();
        Self { client: Client::new(&access).unwrap(), access, kubeconfig: PathBuf::new() }
    }

    /// Null if there is none.
    pub async fn get(&self, resource: &Resource, place: &str) -> Value {
        self.client.get(resource, &key(place)).await.unwrap().unwrap_or_default()
    }

    pub async fn list(&self, scope: Scope) -> Vec<Value> {
        self.client.list(&scope).await.unwrap()
    }

    /// Creates the object, or makes it this.
    pub async fn apply(&self, object: &Value) -> Value {
        self.try_apply(object).await.unwrap()
    }

    pub async fn try_apply(&self, object: &Value) -> muster_runtime::Result<Value> {
        let (group, version) = Resource::split_api_version(text(&object["apiVersion"]));
        let discovery = Discovery::new(&self.client);
        let served = async || {
            discovery.by_kind(group, version, text(&object["kind"])).await.unwrap().ok_or(&object["kind"])
        };
        let resource = eventually("the kind to be served", served).await;
        let place = Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
        self.client.ask(&Request::apply(&resource, &place, object, "test", true)).await
    }

    pub async fn patch(&self, resource: &Resource, place: &str, patch: Value) -> Value {
        self.client.ask(&Request::merge(resource, &key(place), &patch)).await.unwrap()
    }

    pub async fn patch_status(&self, resource: &Resource, place: &str, status: Value) -> Value {
        self.client
            .ask(&Request::merge(resource, &key(place), &json!({"status": status})).status())
            .await
            .unwrap()
    }

    /// Asks for deletion, if the object exists.
    pub async fn delete(&self, resource: &Resource, place: &str) {
        if let Some(uid) = self.get(resource, place).await["metadata"]["uid"].as_str() {
            let answer = self.client.send(&Request::delete(resource, &key(place), uid)).await.map(drop);
            assert!(
                answer.as_ref().err().is_none_or(|error| error.is_not_found() || error.is_conflict()),
                "{answer:?}"
            );
        }
    }

    /// Deletes every object in the scope, whatever its finalizers.
    pub async fn sweep(&self, scope: Scope) {
        for object in self.list(scope.clone()).await {
            let place = Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
            // Either may find the object gone already.
            let _ = self
                .client
                .send(&Request::merge(&scope.resource, &place, &json!({"metadata": {"finalizers": null}})))
                .await;
            let _ = self
                .client
                .send(&Request::delete(&scope.resource, &place, text(&object["metadata"]["uid"])))
                .await;
        }
    }

    /// Waits until the object, or null for none, passes the check.
    pub async fn until(&self, resource: &Resource, place: &str, check: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{} {place}", resource.kind), async || {
            let object = self.get(resource, place).await;
            if check(&object) { Ok(object) } else { Err(object.to_string()) }
        })
        .await
    }

    pub async fn until_gone(&self, resource: &Resource, place: &str) {
        self.until(resource, place, Value::is_null).await;
    }

    /// Waits for a condition to be `Status/Reason`, or to start so, at the object's generation if it gives one.
    pub async fn until_state(&self, resource: &Resource, place: &str, kind: &str, wanted: &str) -> Value {
        self.until(resource, place, |object| {
            let observed = super::condition(object, kind).get("observedGeneration");
            state(object, kind).starts_with(wanted)
                && observed.is_none_or(|seen| *seen == object["metadata"]["generation"])
        })
        .await
    }
}
