//! `dev up --demo`: sample deliveries, some of them really broken, and a catalog to browse.

use std::path::PathBuf;
use std::time::Duration;

use muster_api::cluster::ManagedCluster;
use muster_api::names::work::HEALTHY;
use muster_api::{Key, Kind, Truth};
use muster_runtime::{Cache, Client, Request, Scope, apply};
use serde_json::json;

use crate::output::progress;
use crate::problem::Problem;
use crate::view::work::{self, Work};

const OBJECTS: &str = include_str!("../../../../../examples/demo/demo.yaml");
const CATALOG: &str = include_str!("../../../../../examples/catalog/catalog.yaml");
const PATIENCE: Duration = Duration::from_secs(30);
/// On the first cluster.
const BROKEN: usize = 3;

pub fn catalog(lab: &muster_lab::Lab) -> PathBuf {
    lab.private_dir().join("sample")
}

/// Returns once the broken ones have said so, which the first `muster status` should show.
pub async fn deliver(lab: &muster_lab::Lab, hub: &Client, clusters: &[&str]) -> Result<(), Problem> {
    progress("Delivering the samples");
    let folder = catalog(lab);
    std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(folder.join("catalog.yaml"), CATALOG))
        .map_err(|error| Problem::failed(format!("cannot write {}: {error}", folder.display())))?;
    for (index, cluster) in clusters.iter().enumerate() {
        let labels = json!({"env": if index == 0 { "canary" } else { "prod" }, "region": (["eu", "us", "asia"][index % 3])});
        hub.send(&Request::merge(
            ManagedCluster::RESOURCE,
            &Key::global(*cluster),
            &json!({"metadata": {"labels": labels}}),
        ))
        .await?;
    }
    let objects =
        muster_diagnose::input::values("the samples", OBJECTS.as_bytes()).map_err(Problem::failed)?;
    apply::install(hub, objects).await.map_err(Problem::failed)?;

    let works = Cache::<Work>::new(hub, Scope::all(work::RESOURCE).within(clusters[0]));
    let is_broken = |work: &Work| work.current(HEALTHY).is_some_and(|it| it.status == Truth::False);
    let told = works
        .until(|works| (works.all().iter().filter(|work| is_broken(work)).count() >= BROKEN).then_some(()));
    // Someone who has mended a sample since is not kept from their fleet.
    let _ = tokio::time::timeout(PATIENCE, works.during(told)).await;
    Ok(())
}
