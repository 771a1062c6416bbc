//! The Secrets beside a replica set that hold the values for the Secrets in its template.
//!
//! A source never changes. New values get a new one, so they roll out like any other change, and an
//! earlier revision still finds its own. A Role lets the hub read these and no other Secret.

use std::collections::BTreeMap;

use muster_api::builtin::{ROLE_BINDING, SECRET};
use muster_api::data::Secret;
use muster_api::names::annotation::SECRET_FROM;
use muster_api::names::label::MANAGED_BY;
use muster_api::names::place::{HUB_ACCOUNT, HUB_NAMESPACE};
use muster_api::{Key, Object, Resource};
use muster_fleet::rollout::revision::source as source_of;
use muster_runtime::{Client, Request, Result, Scope};
use serde_json::{Value, json};

use super::manifest::{Scopes, manifests_of, text};
use super::parcel::MANAGER;
use super::placed;
use super::secrets::is_exposed;

/// On a source: the name of its set.
const VALUES_OF: &str = "muster.dev/values-of";
pub const ROLE: &Resource = &Resource::namespaced("rbac.authorization.k8s.io", "v1", "Role", "roles");
const REVISION: &Resource = &Resource::namespaced("apps", "v1", "ControllerRevision", "controllerrevisions");

pub fn are_used(manifests: &[Value]) -> bool {
    manifests.iter().any(|manifest| source_of(manifest).is_some())
}

/// The manifests with the values that they refer to. A source that is gone has none.
pub async fn resolved(client: &Client, namespace: &str, manifests: &[Value]) -> Result<Vec<Value>> {
    let mut manifests = manifests.to_vec();
    for manifest in &mut manifests {
        let Some(name) = source_of(manifest) else { continue };
        let source = client.get::<Secret>(SECRET, &Key::new(namespace, name)).await?;
        manifest["data"] = json!(source.unwrap_or_default().data);
        if let Some(Value::Object(metadata)) = manifest.get_mut("metadata") {
            metadata["annotations"].as_object_mut().map(|annotations| annotations.remove(SECRET_FROM));
            metadata.retain(|_, value| *value != json!({}));
        }
    }
    Ok(manifests)
}

/// The manifests with references in place of values. `held` is the set's template, as a work.
pub async fn store(
    client: &Client,
    set: &Key,
    manifests: &[Value],
    held: Option<&Value>,
) -> Result<Vec<Value>> {
    let scopes = Scopes::among([]);
    let earlier = held.map(manifests_of).unwrap_or_default().iter();
    let earlier: BTreeMap<_, _> =
        earlier.filter_map(|old| Some((scopes.identify(old), source_of(old)?))).collect();
    let mut manifests = manifests.to_vec();
    let mut created = false;
    for manifest in manifests.iter_mut().filter(|manifest| is_exposed(manifest)) {
        let data = manifest.as_object_mut().and_then(|fields| fields.remove("data")).unwrap_or_default();
        let known = match earlier.get(&scopes.identify(manifest)) {
            Some(name) => client.get::<Secret>(SECRET, &Key::new(&set.namespace, *name)).await?,
            None => None,
        };
        let source = match known.filter(|source| json!(source.data) == data) {
            Some(same) => same,
            None => {
                created = true;
                let labels = json!({VALUES_OF: set.name, MANAGED_BY: MANAGER});
                let metadata = json!({"generateName": format!("{}-values-", set.name), "labels": labels});
                let source = json!({"metadata": metadata, "immutable": true, "data": data});
                client.ask(&Request::create(SECRET, &set.namespace, &source)).await?
            }
        };
        manifest["metadata"]["annotations"][SECRET_FROM] = source.metadata.name.into();
    }
    if created {
        grant(client, set, &[]).await?;
    }
    Ok(manifests)
}

fn grant_key(set: &Key) -> Key {
    Key::new(&set.namespace, format!("muster:values-of:{}", set.name))
}

/// Lets the hub read the set's sources. If these credentials may not, the namespace may have a grant of
/// its own; otherwise the set's status says which to make.
async fn grant(client: &Client, set: &Key, owners: &[Value]) -> Result<()> {
    let names: Vec<_> = of(client, set).await?.into_iter().map(|source| source.metadata.name).collect();
    let key = grant_key(set);
    // A rule without names would cover every Secret.
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": names, "verbs": ["get", "list", "watch"]});
    let role = json!({"rules": Vec::from_iter((!names.is_empty()).then_some(rule))});
    let binding = json!({
        "roleRef": {"apiGroup": ROLE.group, "kind": ROLE.kind, "name": key.name},
        "subjects": [{"kind": "ServiceAccount", "namespace": HUB_NAMESPACE, "name": HUB_ACCOUNT}],
    });
    for (resource, mut object) in [(ROLE, role), (ROLE_BINDING, binding)] {
        (object["apiVersion"], object["kind"]) = (resource.api_version().into(), json!(resource.kind));
        object["metadata"] =
            json!({"name": key.name, "labels": {MANAGED_BY: MANAGER}, "ownerReferences": owners});
        match client.send(&Request::apply(resource, &key, &object, MANAGER, true)).await {
            Err(error) if error.is_denied() => break,
            answer => answer?,
        };
    }
    Ok(())
}

async fn of(client: &Client, set: &Key) -> Result<Vec<Object>> {
    let scope = Scope::all(SECRET).within(&set.namespace).labelled(format!("{VALUES_OF}={}", set.name));
    client.list(&scope.metadata_only()).await
}

/// Makes a set that was just written own its sources, and deletes those that no revision needs any more.
pub async fn settle(client: &Client, set: &Value, before: Option<&Value>) -> Result<()> {
    let key = Key::new(text(set, "/metadata/namespace"), text(set, "/metadata/name"));
    let revisions = client.list::<Value>(&Scope::all(REVISION).within(&key.namespace)).await;
    let needed = revisions.ok().map(|revisions| json!([set, before, revisions]).to_string());
    let kind = placed::RESOURCE;
    let owner = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "name": key.name, "uid": set["metadata"]["uid"]});
    for Object { metadata, .. } in of(client, &key).await? {
        let request = if metadata.owner_references.is_empty() {
            Request::merge(SECRET, &metadata.key(), &json!({"metadata": {"ownerReferences": [owner]}}))
        } else if needed.as_ref().is_some_and(|needed| !needed.contains(&metadata.name)) {
            Request::delete(SECRET, &metadata.key(), &metadata.uid)
        } else {
            continue;
        };
        send(client, &request).await?;
    }
    grant(client, &key, &[owner]).await
}

/// Deletes the sources of a set that is gone, without relying on a garbage collector.
pub async fn remove(client: &Client, set: &Key) -> Result<()> {
    for Object { metadata, .. } in of(client, set).await? {
        send(client, &Request::delete(SECRET, &metadata.key(), &metadata.uid)).await?;
    }
    for resource in [ROLE_BINDING, ROLE] {
        if let Some(Object { metadata, .. }) = client.get::<Object>(resource, &grant_key(set)).await? {
            send(client, &Request::delete(resource, &metadata.key(), &metadata.uid)).await?;
        }
    }
    Ok(())
}

async fn send(client: &Client, request: &Request) -> Result<()> {
    client
        .send(request)
        .await
        .map(drop)
        .or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}
