//! `muster get`: the hub's objects, as a table or as they are.
//!
//! A kind needs its names in [`crate::view::kind`], a [`Listed`] type and a line in [`run`].

use jiff::Timestamp;
use muster_api::cluster_set::ManagedClusterSet;
use muster_api::names::work::{APPLIED, AVAILABLE, HEALTHY};
use muster_api::placement::Placement;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Key, Resource, Truth};
use muster_runtime::{Client, Scope};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::global::Global;
use crate::output::{self, Format, one_line};
use crate::problem::Problem;
use crate::view::cluster::{self, Cluster};
use crate::view::kind::{self, Kind};
use crate::view::words::age;
use crate::view::work::{self, Detailed};
use crate::view::{Trouble, lookup, object, placement, rollout, set};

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

/// What the table shows of a kind.
trait Listed: DeserializeOwned {
    const RESOURCE: &Resource;
    const PLURAL: &str;
    const HEADER: &[&str];
    /// Whether its namespaces are named after clusters.
    const PER_CLUSTER: bool = true;

    fn row(&self, now: Timestamp) -> Vec<String>;

    /// What follows the table when objects were asked for by name.
    fn details(found: &[Self]) -> String;

    async fn missing(client: &Client, key: &Key) -> Problem;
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

fn explained(cluster: &str, trouble: &Trouble) -> String {
    format!("\n{cluster}: {}\n  next: {}\n", one_line(&trouble.summary), trouble.remedy)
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

pub fn list_of(items: Vec<Value>) -> Value {
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = Value::Array(items);
    list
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

impl Listed for Cluster {
    const RESOURCE: &Resource = cluster::RESOURCE;
    const PLURAL: &str = "clusters";
    const HEADER: &[&str] = &["NAME", "ACCEPTED", "JOINED", "AVAILABLE", "VERSION", "AGE"];

    fn row(&self, now: Timestamp) -> Vec<String> {
        vec![
            self.metadata.name.clone(),
            Truth::from(self.accepted()).to_string(),
            Truth::from(self.joined()).to_string(),
            self.available().to_string(),
            self.version().unwrap_or("-").into(),
            age(self.metadata.creation_timestamp, now),
        ]
    }

    fn details(found: &[Self]) -> String {
        found
            .iter()
            .filter_map(|cluster| Some(explained(&cluster.metadata.name, &cluster.trouble()?)))
            .collect()
    }

    async fn missing(client: &Client, key: &Key) -> Problem {
        lookup::no_cluster(client, &key.name).await
    }
}

impl Listed for Detailed {
    const RESOURCE: &Resource = work::RESOURCE;
    const PLURAL: &str = "works";
    const HEADER: &[&str] = &["CLUSTER", "NAME", "APPLIED", "AVAILABLE", "HEALTHY", "OBJECTS", "AGE", "NOTE"];

    fn row(&self, now: Timestamp) -> Vec<String> {
        let status = |kind| self.current(kind).map_or("-".into(), |condition| condition.status.to_string());
        vec![
            self.metadata.namespace.clone(),
            self.metadata.name.clone(),
            status(APPLIED),
            status(AVAILABLE),
            status(HEALTHY),
            self.objects().map_or("-".into(), |objects| match objects.iter().filter(|o| o.adopted).count() {
                0 => objects.len().to_string(),
                adopted => format!("{} ({adopted} adopted)", objects.len()),
            }),
            age(self.metadata.creation_timestamp, now),
            self.note(now),
        ]
    }

    fn details(found: &[Self]) -> String {
        let mut reports: Vec<_> =
            found.iter().filter_map(|work| Some((&work.metadata.namespace, work.objects()?))).collect();
        reports.sort_by_key(|(cluster, _)| *cluster);
        let rows: Vec<_> = reports
            .iter()
            .flat_map(|(cluster, objects)| objects.iter().map(|object| (vec![(*cluster).clone()], object)))
            .collect();
        let objects =
            if rows.is_empty() { String::new() } else { format!("\n{}", object::table(&["CLUSTER"], rows)) };
        let drifted = found.iter().filter_map(|work| Some((&work.metadata.namespace, work.drift()?)));
        objects + &drifted.map(|(cluster, drift)| explained(cluster, &drift)).collect::<String>()
    }

    async fn missing(client: &Client, key: &Key) -> Problem {
        lookup::no_work(client, key).await
    }
}

impl Listed for Placement {
    const RESOURCE: &Resource = <Self as muster_api::Kind>::RESOURCE;
    const PLURAL: &str = "placements";
    const HEADER: &[&str] = &["NAMESPACE", "NAME", "SATISFIED", "CLUSTERS", "AGE", "NOTE"];
    const PER_CLUSTER: bool = false;

    fn row(&self, now: Timestamp) -> Vec<String> {
        placement::row(self, now)
    }

    fn details(found: &[Self]) -> String {
        if let [one] = found { placement::groups(one) } else { String::new() }
    }

    async fn missing(_: &Client, key: &Key) -> Problem {
        Problem::failed(format!("the hub has no placement {key}")).next("`muster get placements` lists them.")
    }
}

impl Listed for ManifestWorkReplicaSet {
    const RESOURCE: &Resource = rollout::RESOURCE;
    const PLURAL: &str = "rollouts";
    const HEADER: &[&str] = &["NAMESPACE", "NAME", "REVISION", "UPDATED", "STATE", "AGE", "NOTE"];
    const PER_CLUSTER: bool = false;

    fn row(&self, now: Timestamp) -> Vec<String> {
        rollout::row(self, now)
    }

    fn details(_: &[Self]) -> String {
        String::new()
    }

    async fn missing(_: &Client, key: &Key) -> Problem {
        rollout::missing(key)
    }
}

impl Listed for ManagedClusterSet {
    const RESOURCE: &Resource = <Self as muster_api::Kind>::RESOURCE;
    const PLURAL: &str = "sets";
    const HEADER: &[&str] = &["NAME", "SELECTS", "NAMESPACES", "AGE", "STATUS"];

    fn row(&self, now: Timestamp) -> Vec<String> {
        set::row(self, now)
    }

    fn details(_: &[Self]) -> String {
        String::new()
    }

    async fn missing(_: &Client, key: &Key) -> Problem {
        Problem::failed(format!("the hub has no set {:?}", key.name)).next("`muster get sets` lists them.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::samples::{SILENT, at, cluster, work};

    #[test]
    fn rows_fill_their_headers() {
        let row = cluster("edge", true, &SILENT).row(at(300));
        assert_eq!(row, ["edge", "True", "True", "Unknown", "v1.34.1", "5m"]);
        assert_eq!(row.len(), Cluster::HEADER.len());

        let mut failed: Detailed = work("edge", &[(APPLIED, "False")]);
        assert_eq!(failed.row(at(9)), ["edge", "shop", "False", "-", "-", "0", "9s", "Applied is False"]);
        failed.metadata.generation = 2;
        assert_eq!(failed.row(at(9)), ["edge", "shop", "-", "-", "-", "-", "9s", "Waiting for the agent"]);
        assert_eq!(failed.row(at(9)).len(), Detailed::HEADER.len());
    }

    #[test]
    fn whole_objects_lose_only_their_managed_fields() {
        let object = json!({"metadata": {"name": "a", "managedFields": []}, "later": 1});
        assert_eq!(Whole::from(object).0, json!({"metadata": {"name": "a"}, "later": 1}));
    }
}
