//! Publishes the hub cluster's own CA bundle where agents read it. Kubernetes' procedure for replacing
//! a CA adds the new one to that bundle before using it, so agents have learned it by then.

use muster_api::Key;
use muster_api::builtin::CONFIG_MAP;
use muster_api::data::ConfigMap;
use muster_api::names::place;
use muster_fleet::registration::trust::CLUSTER_KEY;
use muster_runtime::{Cache, Client, Queue, Request, Scope};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::install::trust_bundle;

pub async fn run(client: &Client, stop: &CancellationToken) {
    let queue = Queue::new("trust");
    let watch = |key: &Key| {
        let queue = queue.clone();
        Cache::<ConfigMap>::new(client, Scope::one(CONFIG_MAP, key)).on_change(move |_| queue.add("bundle"))
    };
    let (from, to) = (Key::new(place::TRUST_NAMESPACE, "kube-root-ca.crt"), trust_bundle());
    let (source, published) = (watch(&from), watch(&to));
    let publish = async |_| {
        if let (Some(source), Some(current)) = (source.get(&from)?, published.get(&to)?)
            && let Some(bundle) =
                source.data.get("ca.crt").filter(|bundle| current.data.get(CLUSTER_KEY) != Some(bundle))
        {
            published
                .write(&Request::merge(CONFIG_MAP, &to, &json!({"data": {CLUSTER_KEY: bundle}})))
                .await?;
        }
        Ok(None)
    };
    source.during(published.during(queue.run(1, stop, publish))).await;
}
