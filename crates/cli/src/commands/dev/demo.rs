//! `dev up --demo`: sample deliveries, some of them really broken, and an operator.

use std::path::PathBuf;
use std::time::Duration;

use muster_api::cluster::ManagedCluster;
use muster_api::names::work::HEALTHY;
use muster_api::operator::names::label::CONFIGS;
use muster_api::{Key, Kind};
use muster_diagnose::read_message;
use muster_lab::Lab;
use muster_lab::node::REGISTRY_NAME;
use muster_registry::Image;
use muster_runtime::{Cache, Client, Request, Scope, apply};
use serde_json::json;

use crate::output::progress;
use crate::problem::Problem;
use crate::view::work::{self, Work};

const OBJECTS: &str = include_str!("../../../../../examples/demo/demo.yaml");
const CATALOG: &str = include_str!("../../../../../examples/catalog/catalog.yaml");
const BUNDLE: [(&str, &str); 3] = [
    ("metadata/annotations.yaml", include_str!("../../../../../examples/bundle/metadata/annotations.yaml")),
    ("manifests/ledger.csv.yaml", include_str!("../../../../../examples/bundle/manifests/ledger.csv.yaml")),
    (
        "manifests/accounts.crd.yaml",
        include_str!("../../../../../examples/bundle/manifests/accounts.crd.yaml"),
    ),
];
/// The version that those files are written for.
const WRITTEN: &str = "2.0.0";
const PATIENCE: Duration = Duration::from_secs(30);
/// The works of the first cluster whose chains the diagnoser traces. It takes a moment longer than the rest.
const TRACED: usize = 2;

pub fn catalog(lab: &Lab) -> PathBuf {
    lab.private_dir().join("sample")
}

/// Returns once the broken ones have said so, which the first `muster status` should show.
pub async fn deliver(lab: &Lab, hub: &Client, clusters: &[&str]) -> Result<(), Problem> {
    progress("Delivering the samples");
    let folder = catalog(lab);
    std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(folder.join("catalog.yaml"), CATALOG))
        .map_err(|error| Problem::failed(format!("cannot write {}: {error}", folder.display())))?;
    if let Some((registry, _)) = lab.snapshot().registry(REGISTRY_NAME) {
        publish(&registry).await?;
    }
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
    let is_broken = |work: &Work| work.current(HEALTHY).is_some_and(|it| read_message(&it.message).is_some());
    let told = works
        .until(|works| (works.all().iter().filter(|work| is_broken(work)).count() >= TRACED).then_some(()));
    // Someone who has mended a sample since is not kept from their fleet.
    let _ = tokio::time::timeout(PATIENCE, works.during(told)).await;
    Ok(())
}

/// The catalog, and a bundle for each of its versions.
async fn publish(registry: &str) -> Result<(), Problem> {
    let catalog = Image::new().label(CONFIGS, "/configs").file("configs/catalog.yaml", CATALOG);
    super::nodes::push(registry, "ledger-catalog:latest", &catalog).await?;
    for (_, version) in CATALOG.lines().filter_map(|line| line.split_once("/ledger-bundle:")) {
        let bundle = BUNDLE
            .iter()
            .fold(Image::new(), |image, (path, text)| image.file(path, text.replace(WRITTEN, version)));
        super::nodes::push(registry, &format!("ledger-bundle:{version}"), &bundle).await?;
    }
    Ok(())
}
