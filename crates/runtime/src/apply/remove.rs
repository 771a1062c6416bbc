//! Taking an installation away again. Whatever is absent already is passed over, so each can be repeated.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use muster_api::builtin::{DEPLOYMENT, POD};
use muster_api::json::text;
use muster_api::{Key, Object, Resource};
use muster_fleet::apply::rank;
use serde_json::Value;

use crate::collect::selector;
use crate::{Client, Discovery, Request, Result, Scope};

/// A pod on a node that is down never goes, and by then its lease has run out.
const STOPPING: Duration = Duration::from_secs(60);

pub fn key_of(object: &Value) -> Key {
    Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

/// `None` if the server does not have the manifest's kind.
pub async fn resource_of(discovery: &Discovery, object: &Value) -> Result<Option<std::sync::Arc<Resource>>> {
    let (group, version) = Resource::split_api_version(text(&object["apiVersion"]));
    discovery.by_kind(group, version, text(&object["kind"])).await
}

/// Deletes the objects that the manifests name, in the reverse of the order of applying.
pub async fn remove(client: &Client, mut objects: Vec<Value>) -> Result<()> {
    let discovery = Discovery::new(client);
    objects.sort_by_key(|it| {
        Reverse(rank(Resource::split_api_version(text(&it["apiVersion"])).0, text(&it["kind"])))
    });
    for object in &objects {
        if let Some(resource) = resource_of(&discovery, object).await? {
            delete(client, &resource, &key_of(object)).await?;
        }
    }
    Ok(())
}

pub async fn delete(client: &Client, resource: &Resource, key: &Key) -> Result<()> {
    let Some(found) = client.get::<Object>(resource, key).await?.filter(|it| !it.metadata.is_deleting())
    else {
        return Ok(());
    };
    match client.send(&Request::delete(resource, key, &found.metadata.uid)).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

/// Deletes a Deployment, and waits for its pods to end.
pub async fn stop(client: &Client, key: &Key) -> Result<()> {
    let Some(deployment) = client.get::<Value>(DEPLOYMENT, key).await? else { return Ok(()) };
    delete(client, DEPLOYMENT, key).await?;
    let (pods, started) =
        (Scope::all(POD).within(&key.namespace).labelled(selector(&deployment)), Instant::now());
    while client.any(&pods).await? && started.elapsed() < STOPPING {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}
