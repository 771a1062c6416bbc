//! The hub with many clusters. They have no agents, so only the hub's own work is measured.

use muster_api::Kind;
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::{ManagedClusterSet, ManagedClusterSetBinding};
use muster_api::names::cluster::ACCEPTED;
use muster_api::placement::Placement;
use muster_runtime::{Cache, Scope};
use serde_json::json;

use crate::Result;
use crate::subject::{Cost, Role};
use crate::timing::{create, row, send_all, until};

const CLUSTERS: usize = 1000;
const PLACEMENTS: usize = 100;

pub async fn measure(hub: &Role) -> Result {
    let show = |Cost { seconds, cpu, requests: [requests, _] }| -> Result<String> {
        Ok(format!("{seconds:.1} s; {requests} requests; {cpu:.2} CPU-s; {:.1} MiB", hub.memory()?))
    };

    let clusters =
        Cache::<ManagedCluster>::new(hub.client(), Scope::all(ManagedCluster::RESOURCE).labelled("zone"));
    let cluster = |number: usize| {
        let metadata =
            json!({"name": format!("many{number}"), "labels": {"zone": format!("z{}", number % 10)}});
        // With a day's lease, none falls silent while it is being measured.
        create(
            ManagedCluster::RESOURCE,
            "",
            metadata,
            json!({"hubAcceptsClient": true, "leaseDurationSeconds": 86400}),
        )
    };
    let meter = hub.meter().await?;
    send_all(hub.client(), (0..CLUSTERS).map(cluster)).await?;
    clusters
        .during(until(&clusters, |all| {
            all.all().iter().filter(|c| c.status.conditions.is_true(ACCEPTED)).count() == CLUSTERS
        }))
        .await?;
    row("Accepting 1,000 clusters", show(meter.stop().await?)?);

    // Not every hub has a built-in set of all clusters.
    let everything = json!({"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}});
    hub.client().send(&create(ManagedClusterSet::RESOURCE, "", json!({"name": "many"}), everything)).await?;
    // A binding also makes a ClusterProfile for each cluster, which is not what is measured here.
    hub.client()
        .send(&create(
            ManagedClusterSetBinding::RESOURCE,
            "default",
            json!({"name": "many"}),
            json!({"clusterSet": "many"}),
        ))
        .await?;
    while hub.meter().await?.stop().await?.requests[0] > 1 {}

    let placements = Cache::<Placement>::new(hub.client(), Scope::all(Placement::RESOURCE));
    let placement = |number: usize| {
        let selector = json!({"labelSelector": {"matchLabels": {"zone": format!("z{}", number % 10)}}});
        let spec = json!({"numberOfClusters": 50, "predicates": [{"requiredClusterSelector": selector}], "tolerations": [{"operator": "Exists"}]});
        create(Placement::RESOURCE, "default", json!({"name": format!("p{number}")}), spec)
    };
    let meter = hub.meter().await?;
    send_all(hub.client(), (0..PLACEMENTS).map(placement)).await?;
    let satisfied = |all: &Cache<Placement>| {
        all.all().iter().filter(|p| p.status.conditions.is_true("PlacementSatisfied")).count()
    };
    placements.during(until(&placements, |all| satisfied(all) == PLACEMENTS)).await?;
    row("100 placements over 1,000 clusters", show(meter.stop().await?)?);
    Ok(())
}
