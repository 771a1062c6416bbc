//! Uninstalling a role whose pods have ended, for the deployer and for `muster uninstall`.
//!
//! Deleting a CRD deletes its objects, and an agent would take that for an order to remove workloads.
//! So a CRD goes only when it has none. Each function returns the CRDs that stay.

use muster_api::builtin::{CONFIG_MAP, CRD, DEPLOYMENT, LEASE, NAMESPACE, POD, SECRET, SERVICE_ACCOUNT};
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::ManagedClusterSet;
use muster_api::names::{finalizer, place};
use muster_api::work::AppliedManifestWork;
use muster_api::{Key, Kind, Object, Resource};
use muster_fleet::deploy::PULL_SECRET;
use muster_fleet::deploy::deployer::HOME;
use muster_fleet::import::bundle;
use muster_fleet::registration::leaving::RETAIN_NAMESPACE;
use muster_fleet::work::{inventory, record};
use muster_runtime::apply::{self, Engine, Place};
use muster_runtime::{Client, Discovery, Request, Result, Scope};
use serde_json::{Value, json};

/// The namespaces that uninstalling a role may delete.
const OWN: [&str; 4] =
    [place::AGENT_NAMESPACE, place::HUB_NAMESPACE, HOME, muster_api::operator::names::NAMESPACE];

/// While the hub has clusters, they keep their rights and their works, and the policies keep guarding those.
pub async fn hub(client: &Client) -> Result<Vec<String>> {
    let has_clusters = !list::<Object>(client, ManagedCluster::RESOURCE).await?.is_empty();
    let (crds, rest) = apart(muster_hub::install::footprint(has_clusters));
    // These must not outlast the policies that bound them.
    apply::remove(client, muster_hub::admission::grantor_rights()).await?;
    apply::remove(client, rest).await?;
    // Nothing answers conversions any more, and without them no list of those kinds would succeed.
    for crd in crds.iter().filter(|crd| crd["spec"]["versions"].get(1).is_some()) {
        let patch = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
        unless_absent(client.send(&Request::merge(CRD, &apply::key_of(crd), &patch)).await)?;
    }
    if has_clusters {
        return Ok(crds.iter().map(|crd| apply::key_of(crd).name).collect());
    }
    remove_idle_namespace(client, place::HUB_NAMESPACE).await?;
    remove_unused(client, crds).await
}

/// The records of works stay, so that a later agent finds its objects. `for_good` removes those of an
/// import's own two works, and the CRDs.
pub async fn agent(client: &Client, for_good: bool) -> Result<Vec<String>> {
    let name = muster_agent::install::membership(client).await?.cluster_name.unwrap_or_default();
    let own = [bundle::work_key(&name).name, bundle::crd_work_key(&name).name];
    let engine = Engine::new(client);
    for record in records(client).await? {
        match for_good && (bundle::is_record(&record) || own.contains(&record.spec.manifest_work_name)) {
            // A deployer that hosts other agents still needs the CRD that one of them owns.
            true => drop(dissolve(client, &engine, &record, false).await?),
            false => release(client, &record).await?,
        }
    }
    let state = [
        (SECRET, place::BOOTSTRAP_SECRET),
        (SECRET, place::IDENTITY_SECRET),
        (SECRET, place::AGENT_KEY_SECRET),
        (LEASE, place::AGENT_LOCK),
        (CONFIG_MAP, place::AGENT_SETTINGS),
    ];
    let (crds, rest) = apart(muster_agent::install::objects());
    apply::remove(client, rest).await?;
    for (resource, name) in state {
        apply::delete(client, resource, &Key::new(place::AGENT_NAMESPACE, name)).await?;
    }
    remove_idle_namespace(client, place::AGENT_NAMESPACE).await?;
    match for_good {
        true => remove_unused(client, crds).await,
        false => Ok(crds.iter().map(|crd| apply::key_of(crd).name).collect()),
    }
}

/// Frees every delivered object from its record, or deletes it, and then deletes the records. Returns
/// how many objects there were. It takes an administrator's rights.
pub async fn workloads(client: &Client, delete: bool) -> Result<usize> {
    let (engine, mut count) = (Engine::new(client), 0);
    for record in records(client).await? {
        // Once the record has gone, nothing else tells a later uninstalling.
        for name in OWN.into_iter().filter(|name| !delete && delivers_to(&record, name)) {
            let patch = json!({"metadata": {"annotations": {RETAIN_NAMESPACE: "true"}}});
            unless_absent(client.send(&Request::merge(NAMESPACE, &Key::global(name), &patch)).await)?;
        }
        count += dissolve(client, &engine, &record, delete).await?;
    }
    Ok(count)
}

async fn dissolve(
    client: &Client,
    engine: &Engine,
    record: &AppliedManifestWork,
    delete: bool,
) -> Result<usize> {
    let mut count = 0;
    for entry in inventory::holdings(record) {
        let Some(resource) =
            engine.discovery.by_plural(&entry.group, &entry.version, &entry.resource).await?
        else {
            continue;
        };
        let place = Place { resource, key: Key::new(&entry.namespace, &entry.name) };
        for attempts_left in (0..5).rev() {
            let Some(live) = engine.fetch(&place).await? else { break };
            match engine.remove(&place, &live, (&entry.uid, &record::owner(record)), !delete).await {
                Err(error) if error.is_conflict() && attempts_left > 0 => continue,
                outcome => outcome?,
            };
            count += 1;
            break;
        }
    }
    release(client, record).await?;
    apply::delete(client, AppliedManifestWork::RESOURCE, &record.metadata.key()).await?;
    Ok(count)
}

async fn records(client: &Client) -> Result<Vec<AppliedManifestWork>> {
    list(client, AppliedManifestWork::RESOURCE).await
}

fn delivers_to(record: &AppliedManifestWork, namespace: &str) -> bool {
    !bundle::is_record(record)
        && inventory::holdings(record).iter().any(|entry| {
            entry.namespace == namespace || entry.resource == NAMESPACE.plural && entry.name == namespace
        })
}

async fn release(client: &Client, record: &AppliedManifestWork) -> Result<()> {
    if !record.metadata.has_finalizer(finalizer::APPLIED_WORK) {
        return Ok(());
    }
    let patch =
        json!({"metadata": {"finalizers": record.metadata.finalizers_without(finalizer::APPLIED_WORK)}});
    unless_absent(client.send(&Request::amend(record, patch)).await)
}

/// The CRDs among the manifests, and everything else but the namespaces.
pub fn apart(mut objects: Vec<Value>) -> (Vec<Value>, Vec<Value>) {
    objects.retain(|object| object["kind"] != *NAMESPACE.kind);
    objects.into_iter().partition(|object| object["kind"] == *CRD.kind)
}

pub async fn remove_unused(client: &Client, crds: Vec<Value>) -> Result<Vec<String>> {
    let mut kept = Vec::new();
    for crd in crds {
        let resource = muster_api::crd::stored(&crd);
        // The hub makes these two itself.
        let is_built_in = |it: &Object| {
            resource.kind == ManagedClusterSet::RESOURCE.kind
                && [place::DEFAULT_SET, place::GLOBAL_SET].contains(&&*it.metadata.name)
        };
        match list::<Object>(client, &resource).await?.iter().all(is_built_in) {
            true => apply::delete(client, CRD, &apply::key_of(&crd)).await?,
            false => kept.push(resource.to_string()),
        }
    }
    Ok(kept)
}

/// Whether a namespace exists and may go: it is not marked to stay, no work has delivered anything to it,
/// and nothing runs in it but the Deployment `except`.
pub(crate) async fn is_idle(client: &Client, name: &str, except: &str) -> Result<bool> {
    let Some(found) = client.get::<Object>(NAMESPACE, &Key::global(name)).await? else { return Ok(false) };
    let running = client.list::<Object>(&Scope::all(DEPLOYMENT).within(name).metadata_only()).await?;
    Ok(found.metadata.annotation(RETAIN_NAMESPACE).is_none()
        && running.iter().all(|it| it.metadata.name == except)
        && !records(client).await?.iter().any(|record| delivers_to(record, name)))
}

pub async fn remove_idle_namespace(client: &Client, name: &str) -> Result<()> {
    match is_idle(client, name, "").await? {
        true => apply::delete(client, NAMESPACE, &Key::global(name)).await,
        false => Ok(()),
    }
}

/// People keep things of their own in the namespace of deployers and join tokens, so it goes only when it is bare.
pub async fn remove_home(client: &Client) -> Result<()> {
    let within =
        async |resource| client.list::<Object>(&Scope::all(resource).within(HOME).metadata_only()).await;
    let is_given = |it: &Object| ["default", "kube-root-ca.crt", PULL_SECRET].contains(&&*it.metadata.name);
    if !is_idle(client, HOME, "").await? {
        return Ok(());
    }
    let discovery = Discovery::new(client);
    for resource in [SERVICE_ACCOUNT, SECRET, CONFIG_MAP, POD] {
        if !within(resource).await?.iter().all(is_given) {
            return Ok(());
        }
    }
    for resource in muster_api::crd::hub().iter().map(muster_api::crd::stored).filter(|it| it.namespaced) {
        if discovery.served(&resource).await.is_ok()
            && client.any(&Scope::all(&resource).within(HOME)).await?
        {
            return Ok(());
        }
    }
    apply::delete(client, NAMESPACE, &Key::global(HOME)).await
}

/// A kind that is not served has no objects.
pub async fn list<T: serde::de::DeserializeOwned>(client: &Client, resource: &Resource) -> Result<Vec<T>> {
    match client.list(&Scope::all(resource)).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed,
    }
}

fn unless_absent<T>(outcome: Result<T>) -> Result<()> {
    outcome.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}
