//! `muster get`: the hub's objects, as a table or as they are.
//!
//! A kind needs its names in [`crate::view::kind`], a [`Listed`] type and a line in [`run`].

mod rows;

use jiff::Timestamp;
use muster_api::Key;
use muster_api::cluster_set::ManagedClusterSet;
use muster_api::placement::Placement;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_runtime::{Client, Scope};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::rows::{Listed, explained};
use crate::global::Global;
use crate::output::{self, Format, list_of};
use crate::problem::Problem;
use crate::view::cluster::{self, Cluster};
use crate::view::kind::{self, Kind};
use crate::view::work::Detailed;
use crate::view::{lookup, placement};

/// List clusters, sets, placements, rollouts or works, or show one
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster get clusters -l region=eu
  muster get placement web -n shop --explain
  muster get works
  muster get work hello --cluster cluster1")]
pub struct Args {
    /// `clusters`, `sets`, `placements`, `rollouts` or `works`, or KIND/NAME
    kind: String,
    /// Show only this one, in more detail
    name: Option<String>,
    /// The cluster whose works to show; -n does the same [default: all]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Show only what has these labels, such as `region=eu,tier!=test`
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<String>,
    /// For one placement, say why each cluster is or is not chosen
    #[arg(long, conflicts_with = "selector")]
    explain: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let (kind, name) = kind::parse(&args.kind, args.name.as_deref())?;
    let cluster = match (args.cluster.as_deref(), global.namespace.as_deref()) {
        (Some(one), Some(other)) if one != other => {
            return Err(
                Problem::usage("--cluster and -n name different clusters").next("Give only one of them.")
            );
        }
        (one, other) => one.or(other).unwrap_or_default(),
    };
    let selector = args.selector.as_deref().unwrap_or_default();
    let within = Key::new(cluster, name.unwrap_or_default());
    match kind {
        Kind::Placement | Kind::Rollout if args.cluster.is_some() => {
            Err(Problem::usage("placements and rollouts do not belong to a cluster")
                .next("Name their namespace with -n."))
        }
        Kind::Placement if args.explain && name.is_some() => explain(&within, global).await,
        _ if args.explain => Err(Problem::usage("--explain needs one placement")
            .next("Write `muster get placement NAME --explain`.")),
        Kind::Placement => show::<Placement>(&within, selector, global).await,
        Kind::Rollout => show::<ManifestWorkReplicaSet>(&within, selector, global).await,
        Kind::Cluster => {
            let key = Key::global(name.or(args.cluster.as_deref()).unwrap_or_default());
            show::<Cluster>(&key, selector, global).await
        }
        Kind::Set => {
            show::<ManagedClusterSet>(&Key::global(name.unwrap_or_default()), selector, global).await
        }
        Kind::Work => {
            show::<Detailed>(&within, selector, global).await?;
            if global.output == Format::Table && name.is_none() {
                tell_of_held_evictions(cluster, global).await;
            }
            Ok(())
        }
    }
}

async fn explain(key: &Key, global: &Global) -> Result<(), Problem> {
    let client = global.client().await?;
    let found = read::<Placement, Placement>(&client, key, "").await?;
    let [found] = &found[..] else {
        let namespaces = crate::view::words::some_of(found.iter().map(|one| &one.metadata.namespace));
        return Err(Problem::usage(format!("several namespaces have a placement {:?}", key.name))
            .next(format!("Name one with -n: {namespaces}.")));
    };
    let explanation = placement::explain(&client, found, placement::all(&client, "").await?).await?;
    global.print(&explanation, || explanation.text())
}

/// An empty part of `key` matches anything.
async fn show<T: Listed>(key: &Key, selector: &str, global: &Global) -> Result<(), Problem> {
    let client = global.client().await?;
    let named = !key.name.is_empty();
    if global.output != Format::Table {
        let mut items: Vec<_> =
            read::<T, Whole>(&client, key, selector).await?.into_iter().map(|w| w.0).collect();
        items.sort_by_cached_key(|item| {
            ["namespace", "name"].map(|part| item["metadata"][part].as_str().map(String::from))
        });
        let value = if named && items.len() == 1 { items.remove(0) } else { list_of(items) };
        return global.print(&value, String::new);
    }

    let found = read::<T, T>(&client, key, selector).await?;
    if found.is_empty() {
        output::progress(format!("No {} found.", T::PLURAL));
        return Ok(());
    }
    let now = Timestamp::now();
    let mut rows: Vec<_> = found.iter().map(|object| object.row(now)).collect();
    rows.sort_unstable();
    global.print(&(), || {
        output::table(T::HEADER, rows) + &if named { T::details(&found) } else { String::new() }
    })
}

async fn read<T: Listed, As: DeserializeOwned>(
    client: &Client,
    key: &Key,
    selector: &str,
) -> Result<Vec<As>, Problem> {
    let named = !key.name.is_empty();
    // One object is asked for directly, which takes no right to list.
    let found = if named && selector.is_empty() && (!T::RESOURCE.namespaced || !key.namespace.is_empty()) {
        Vec::from_iter(lookup::find(client, T::RESOURCE, key).await?)
    } else {
        let scope =
            if named { Scope::one(T::RESOURCE, key) } else { Scope::all(T::RESOURCE).within(&key.namespace) };
        client.list(&scope.labelled(selector)).await.map_err(|error| match error.code() {
            Some(400) if !selector.is_empty() => {
                Problem::usage(format!("the selector is not valid: {error}"))
                    .next("Write it as for kubectl, such as -l region=eu or -l 'tier in (test,prod)'.")
            }
            _ => lookup::explain(client, T::RESOURCE, error),
        })?
    };
    if found.is_empty() && named && selector.is_empty() {
        return Err(T::missing(client, key).await);
    }
    if found.is_empty() && T::PER_CLUSTER && !key.namespace.is_empty() {
        lookup::cluster(client, &key.namespace).await?;
    }
    Ok(found)
}

/// The works of a held eviction are gone from the hub, so no row would tell of their objects.
async fn tell_of_held_evictions(cluster: &str, global: &Global) {
    let Ok(client) = global.client().await else { return };
    let all = Scope::all(cluster::RESOURCE);
    let scope = if cluster.is_empty() { all } else { Scope::one(cluster::RESOURCE, &Key::global(cluster)) };
    for found in client.list::<Cluster>(&scope).await.unwrap_or_default() {
        found
            .held_eviction()
            .inspect(|held| output::progress(explained(&found.metadata.name, held).trim_end()));
    }
}

/// An object as the server has it, less `managedFields`.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Whole(Value);

impl From<Value> for Whole {
    fn from(mut object: Value) -> Self {
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        Self(object)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn whole_objects_lose_only_their_managed_fields() {
        let object = json!({"metadata": {"name": "a", "managedFields": []}, "later": 1});
        assert_eq!(Whole::from(object).0, json!({"metadata": {"name": "a"}, "later": 1}));
    }
}
