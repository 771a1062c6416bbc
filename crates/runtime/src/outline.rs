//! Reads a large fleet by its [outline](muster_api::outline), and then only the objects that it does not vouch for.

use futures::{StreamExt, TryStreamExt, stream};
use muster_api::cluster::ManagedCluster;
use muster_api::outline::{ClusterRow, Outline, Table, WorkRow};
use muster_api::work::ManifestWork;
use muster_api::{Key, Kind, Resource};
use serde::de::DeserializeOwned;

use crate::{Client, Result, Scope};

/// Fewer objects than this are listed whole, which takes no time and misses nothing.
pub const LARGE: usize = 200;
/// Reading one object costs the server about as much as listing this many.
const COST_OF_ONE: usize = 5;
const AT_ONCE: usize = 16;

/// `None` if the server gives none, for whatever reason. Listing the objects then says why.
pub async fn table(client: &Client, resource: &Resource) -> Option<Table> {
    client.ask(&Scope::all(resource).table()).await.ok()
}

/// `None` if the objects are better listed.
pub async fn clusters(client: &Client) -> Option<Outline<ClusterRow>> {
    table(client, ManagedCluster::RESOURCE).await?.clusters().filter(pays)
}

pub async fn works(client: &Client) -> Option<Outline<WorkRow>> {
    table(client, ManifestWork::RESOURCE).await?.works().filter(pays)
}

fn pays<Row>(outline: &Outline<Row>) -> bool {
    outline.in_order.len() >= LARGE.max(outline.others.len() * COST_OF_ONE)
}

/// Those that still exist.
pub async fn read<T: DeserializeOwned>(client: &Client, resource: &Resource, keys: &[Key]) -> Result<Vec<T>> {
    let found = stream::iter(keys).map(|key| client.get(resource, key)).buffered(AT_ONCE);
    found.try_filter_map(async |object| Ok(object)).try_collect().await
}
