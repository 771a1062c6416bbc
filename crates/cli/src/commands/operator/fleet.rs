//! Operators on a fleet. Each travels in a work called `operator-NAME`, which also reports its version.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use muster_api::names::label::{MANAGED_BY, WORK_PLACEMENT};
use muster_api::operator::extension::ClusterExtension;
use muster_api::operator::names::annotation::CRDS;
use muster_api::{Key, Kind};
use muster_catalog::bundle::name_of;
use muster_catalog::{items, listed, text};
use muster_diagnose::input::{Document, Origin};
use muster_fleet::variation::merge;
use muster_runtime::{Client, Scope};
use serde_json::{Value, json};

use super::{Row, Waiting};
use crate::commands::{apply, delete};
use crate::delivery::destination::{Clusters, Destination};
use crate::delivery::manifest::manifests_of;
use crate::delivery::order::Order;
use crate::delivery::wait::Patience;
use crate::delivery::{AT_ONCE, parcel, placed};
use crate::global::Global;
use crate::output::Format;
use crate::problem::Problem;
use crate::view::lookup;
use crate::view::work::RESOURCE as WORK;

fn work_name(extension: &str) -> String {
    format!("operator-{extension}")
}

fn is_extension(manifest: &Value) -> bool {
    manifest["kind"] == *ClusterExtension::RESOURCE.kind
}

pub async fn deliver(
    manifests: Vec<Value>,
    destination: Destination,
    waiting: &Waiting,
    global: &Global,
) -> Result<(), Problem> {
    let (name, resource) = (
        manifests.iter().find(|manifest| is_extension(manifest)).map(name_of).unwrap_or_default(),
        ClusterExtension::RESOURCE,
    );
    let feedback = json!({
        "resourceIdentifier": {"group": resource.group, "resource": resource.plural, "name": name},
        "feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": "version", "path": ".status.install.bundle.version"}]}],
    });
    let object = json!({"apiVersion": WORK.api_version(), "kind": WORK.kind,
        "metadata": {"name": work_name(name), "labels": {MANAGED_BY: parcel::MANAGER}},
        "spec": {"workload": {"manifests": manifests}, "manifestConfigs": [feedback]}});
    let work = Document { origin: Origin { file: "the command line".into(), line: 1 }, object };
    let parcels = parcel::pack(vec![work], &parcel::Options::default())?;
    let order =
        Order { destination, parcels, variations: None, plain_secrets: false, pace: Default::default() };
    apply::carry_out(&order, waiting.wait, &waiting.patience, global).await
}

/// Patches the extension wherever it is, keeping what differs between clusters.
pub async fn amend(
    name: &str,
    patch: &Value,
    to: &Destination,
    waiting: &Waiting,
    global: &Global,
) -> Result<(), Problem> {
    let (client, work) = (global.client().await?, work_name(name));
    let absent = |place: String| {
        Problem::failed(format!("the operator {name} was not installed on {place} with --to"))
            .next("See `muster operator list --to …`.")
    };
    let patched = |held: &Value| {
        let mut manifests = manifests_of(held).to_vec();
        manifests
            .iter_mut()
            .filter(|manifest| is_extension(manifest))
            .for_each(|extension| merge(extension, patch.clone()));
        manifests
    };
    let clusters = match to {
        Destination::Clusters(clusters) => clusters.resolve(&client).await?,
        Destination::Placement(key) => {
            let set: Option<Value> =
                lookup::find(&client, placed::RESOURCE, &Key::new(&key.namespace, &work)).await?;
            let set = set.ok_or_else(|| absent(placed::label(key)))?;
            return deliver(patched(&placed::as_work(&set)), to.clone(), waiting, global).await;
        }
    };
    let read = async |cluster: &String| lookup::find::<Value>(&client, WORK, &Key::new(cluster, &work)).await;
    let held: Vec<_> = stream::iter(&clusters).map(read).buffered(AT_ONCE).try_collect().await?;
    let lacking =
        listed(clusters.iter().zip(&held).filter(|(_, work)| work.is_none()).map(|(cluster, _)| cluster));
    if !lacking.is_empty() {
        return Err(absent(lacking));
    }
    let mut groups: BTreeMap<String, (Vec<Value>, Clusters)> = BTreeMap::new();
    for (cluster, manifests) in clusters.into_iter().zip(held.iter().flatten().map(patched)) {
        groups
            .entry(json!(manifests).to_string())
            .or_insert((manifests, Clusters::default()))
            .1
            .names
            .insert(cluster);
    }
    for (manifests, clusters) in groups.into_values() {
        deliver(manifests, Destination::Clusters(clusters), waiting, global).await?;
    }
    Ok(())
}

pub async fn uninstall(
    name: &str,
    crds: Option<&str>,
    from: &Destination,
    patience: Patience,
    global: &Global,
) -> Result<(), Problem> {
    if let Some(crds) = crds {
        // The operator may well be unhealthy, so this waits only for the wish to arrive.
        let waiting = Waiting { wait: None, patience: Patience { no_wait: true, ..patience } };
        let quiet = Global { output: Format::Silent, ..global.clone() };
        amend(name, &json!({"metadata": {"annotations": {CRDS: crds}}}), from, &waiting, &quiet).await?;
        let (client, deadline) = (global.client().await?, Instant::now() + patience.timeout);
        let behind = |work: Value| {
            let extension =
                manifests_of(&work).iter().find(|one| is_extension(one) && name_of(one) == name)?;
            let applied = current(&work, "Applied").is_some_and(|found| found["status"] == "True");
            (!applied || extension["metadata"]["annotations"][CRDS] != crds)
                .then(|| text(&work["metadata"]["namespace"]).to_owned())
        };
        loop {
            match listed(each_work(&client, from, behind).await?) {
                none if none.is_empty() => break,
                clusters if Instant::now() > deadline => {
                    return Err(Problem::failed(format!(
                        "--crds has not reached {clusters}, so nothing was removed"
                    ))
                    .next("Check those clusters with `muster status`, and run this again."));
                }
                _ => tokio::time::sleep(Duration::from_millis(500)).await,
            }
        }
    }
    delete::work_named(&work_name(name), from, patience, global).await
}

/// Every extension that any work delivers there.
pub async fn list(to: &Destination, global: &Global) -> Result<Vec<Row>, Problem> {
    each_work(&global.client().await?, to, |work| rows(&work)).await
}

async fn each_work<Found: IntoIterator>(
    client: &Client,
    to: &Destination,
    look: impl Fn(Value) -> Found,
) -> Result<Vec<Found::Item>, Problem> {
    let scopes = match to {
        Destination::Clusters(clusters) => {
            clusters.resolve(client).await?.iter().map(|name| Scope::all(WORK).within(name)).collect()
        }
        Destination::Placement(key) => {
            vec![Scope::all(WORK).labelled(format!("{WORK_PLACEMENT}={}", key.name))]
        }
    };
    let read = async |scope: &Scope| {
        Ok::<Vec<_>, Problem>(lookup::list(client, scope).await?.into_iter().flat_map(&look).collect())
    };
    stream::iter(&scopes).map(read).buffered(AT_ONCE).try_concat().await
}

fn current<'a>(work: &'a Value, kind: &str) -> Option<&'a Value> {
    let about_now = |found: &&Value| {
        found["type"] == kind && found["observedGeneration"] == work["metadata"]["generation"]
    };
    items(&work["status"]["conditions"]).iter().find(about_now)
}

pub fn rows(work: &Value) -> Vec<Row> {
    let health = current(work, "Healthy");
    let row = |extension: &Value| {
        let own = |entry: &&Value| {
            entry["resourceMeta"]["kind"] == extension["kind"]
                && entry["resourceMeta"]["name"] == name_of(extension)
        };
        let reported = items(&work["status"]["resourceStatus"]["manifests"]).iter().filter(own);
        let version = reported
            .flat_map(|entry| items(&entry["statusFeedback"]["values"]))
            .find(|value| value["name"] == "version");
        let spec = &extension["spec"];
        let either = |new: &Value, old: &Value| new.as_str().unwrap_or(text(old)).to_owned();
        Row {
            cluster: Some(text(&work["metadata"]["namespace"]).into()),
            name: name_of(extension).into(),
            package: either(&spec["source"]["catalog"]["packageName"], &spec["packageName"]),
            namespace: either(&spec["namespace"], &spec["installNamespace"]),
            version: version.map(|value| text(&value["fieldValue"]["string"]).into()),
            state: health.map_or("Settling", |health| text(&health["reason"])).into(),
            message: health
                .map_or("the agent has not reported its health", |health| text(&health["message"]))
                .into(),
        }
    };
    manifests_of(work).iter().filter(|manifest| is_extension(manifest)).map(row).collect()
}
