//! The namespaces that the hub's cluster sets ask for. One that is no longer asked for is marked, never deleted.

use std::collections::BTreeMap;

use muster_api::builtin::NAMESPACE;
use muster_api::cluster::ManagedCluster;
use muster_api::{Key, Object};
use muster_runtime::{Cache, Client, Request, Scope};
use serde_json::json;

pub struct Namespaces {
    label: String,
    labelled: Cache<Object>,
}

impl Namespaces {
    pub fn new(cluster: &Client, hub_hash: &str, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let label = format!("clusterset.open-cluster-management.io/{hub_hash:.63}");
        let labelled = Cache::new(cluster, Scope::all(NAMESPACE).labelled(&label).metadata_only()).on_change(
            move |change| {
                if !change.own {
                    wake();
                }
            },
        );
        Self { label, labelled }
    }

    pub async fn run(&self) {
        match self.labelled.run().await {}
    }

    /// Returns, for each namespace that it tried, why it could not be made.
    pub async fn reconcile(&self, cluster: &ManagedCluster) -> BTreeMap<String, Option<String>> {
        let mut outcomes = BTreeMap::new();
        if self.labelled.first_answer().await.is_err() {
            return outcomes;
        }
        let mut wanted: BTreeMap<_, _> =
            self.labelled.all().iter().map(|namespace| (namespace.metadata.name.clone(), false)).collect();
        wanted.extend(cluster.status.managed_namespaces.iter().map(|entry| (entry.name.clone(), true)));
        for (name, wanted) in wanted {
            let failure = self.mark(&name, wanted).await.err();
            outcomes.insert(name, failure);
        }
        outcomes
    }

    async fn mark(&self, name: &str, wanted: bool) -> Result<(), String> {
        let (key, value) = (Key::global(name), wanted.to_string());
        let current = self.labelled.get(&key).map_err(|error| error.to_string())?;
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {&self.label: value}}});
        let request = match current.as_ref().map(|namespace| &namespace.metadata) {
            Some(meta) if meta.is_deleting() && wanted => {
                return Err("It is being deleted, and is made anew once it is gone".into());
            }
            Some(meta) if meta.label(&self.label) == Some(&value) => return Ok(()),
            Some(_) => Request::merge(NAMESPACE, &key, &object),
            None => Request::apply(NAMESPACE, &key, &object, "muster-agent", true),
        };
        self.labelled.write(&request).await.map(drop).map_err(|error| error.to_string())
    }
}
