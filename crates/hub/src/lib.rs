//! The hub's controllers, and its installation.
//!
//! The elected process runs them all over one cache each of ManagedClusters, sets and bindings. Each has
//! its own queue, and is woken only by the changes that concern it.

mod addons;
pub mod admission;
pub mod approval;
mod clusters;
pub mod import;
pub mod install;
pub mod metrics;
mod placement;
mod rollouts;
mod sets;
mod trust;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::{ManagedClusterSet, ManagedClusterSetBinding};
use muster_api::names::place;
use muster_api::placement::{Placement, PlacementDecision};
use muster_api::score::AddOnPlacementScore;
use muster_api::{Key, Kind, Resource};
use muster_runtime::health::Health;
use muster_runtime::leader::Election;
use muster_runtime::waking::apart;
use muster_runtime::{Cache, Client, Queue, Scope};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug)]
pub struct Options {
    pub lease_duration: Duration,
    /// Users whose first signing request admits its cluster without anyone being asked.
    pub auto_approve: Vec<String>,
    /// Kinds to delete from a leaving cluster's namespace after its add-ons and works.
    pub cleanup: Vec<Resource>,
    /// Where the leader shows its fleet to [`metrics::serve`].
    pub census: metrics::Census,
    pub admission: admission::Options,
}

/// Runs the hub until `stop`.
pub async fn run(
    client: &Client,
    options: &Options,
    webhooks: TcpListener,
    health: &Health,
    stop: &CancellationToken,
) {
    let election =
        Election::new(client, Key::new(place::HUB_NAMESPACE, place::HUB_LOCK), options.lease_duration);
    options.census.stand_behind(election.fence());
    let fenced = client.fenced(election.fence());
    let admission = admission::Admission::new(client, &options.admission);
    let lead = async || {
        tokio::join!(
            Box::pin(lead(&fenced, options, health, stop)),
            apart(admission.lead(&fenced, health, stop))
        );
        Ok::<_, Infallible>(())
    };
    tokio::select! {
        never = apart(Box::pin(admission.serve(webhooks))) => match never {},
        _ = election.run(stop, health, lead) => {}
    }
}

async fn lead(client: &Client, options: &Options, health: &Health, stop: &CancellationToken) {
    let membership = Queue::new("cluster");
    let importing = Queue::new("import of");
    let grouping = sets::Waker::new();
    let placing = placement::Waker::new();
    let rolling = rollouts::Waker::new();
    let offering = addons::Waker::new();
    let clusters = Cache::<ManagedCluster>::new(client, Scope::all(ManagedCluster::RESOURCE)).on_change({
        let (membership, grouping, placing) = (membership.clone(), grouping.clone(), placing.clone());
        let census = options.census.clone();
        let (rolling, offering) = (rolling.clone(), offering.clone());
        let importing = importing.clone();
        move |change| {
            if change.new.is_none() {
                census.forget(&change.key.name);
            }
            clusters::wake(&membership, &change);
            import::wake(&importing, &change);
            grouping.cluster(&change);
            placing.cluster(&change);
            rolling.cluster(&change);
            offering.cluster(&change);
        }
    });
    let clusters = Arc::new(clusters);
    let sets = Cache::<ManagedClusterSet>::new(client, Scope::all(ManagedClusterSet::RESOURCE)).on_change({
        let (grouping, placing) = (grouping.clone(), placing.clone());
        move |change| {
            grouping.set(&change);
            placing.set(&change);
        }
    });
    let bindings = Cache::new(client, Scope::all(ManagedClusterSetBinding::RESOURCE))
        .index_by(sets::bound_set)
        .on_change({
            let (grouping, placing) = (grouping.clone(), placing.clone());
            move |change| {
                grouping.binding(&change);
                placing.binding(&change);
            }
        });
    let placements = Cache::<Placement>::new(client, Scope::all(Placement::RESOURCE)).on_change({
        let (placing, rolling, offering) = (placing.clone(), rolling.clone(), offering.clone());
        move |change| {
            placing.placement(&change);
            rolling.placement(&change);
            offering.placement(&change);
        }
    });
    let decisions =
        Cache::new(client, Scope::all(PlacementDecision::RESOURCE)).index_by(placement::owner).on_change({
            let (placing, rolling, offering) = (placing.clone(), rolling.clone(), offering.clone());
            move |change| {
                placing.decision(&change);
                rolling.decision(&change);
                offering.decision(&change);
            }
        });
    let scores = Cache::new(client, Scope::all(AddOnPlacementScore::RESOURCE)).on_change({
        let placing = placing.clone();
        move |change| placing.score(&change)
    });
    let controllers = async {
        health.waiting("clusters", "listing ManagedClusters, sets and bindings");
        let listed = async { tokio::join!(clusters.ready(), sets.ready(), bindings.ready()) };
        if stop.run_until_cancelled(listed).await.is_none() {
            return;
        }
        options.census.follow(&clusters);
        tokio::join!(
            clusters::run(client, &clusters, &membership, options, health, stop),
            apart(approval::run(client, &clusters, options, stop)),
            apart(Box::pin(import::run(client, &clusters, &importing, stop))),
            apart(trust::run(client, stop)),
            apart(
                sets::Sets { waker: &grouping, clusters: &clusters, sets: &sets, bindings: &bindings }
                    .run(client, health, stop)
            ),
            apart(
                placement::Scheduler {
                    waker: &placing,
                    clusters: &clusters,
                    sets: &sets,
                    bindings: &bindings,
                    placements: &placements,
                    decisions: &decisions,
                    scores: &scores
                }
                .run(health, stop)
            ),
            apart(Box::pin(
                rollouts::Rollouts {
                    waker: &rolling,
                    clusters: &clusters,
                    placements: &placements,
                    decisions: &decisions
                }
                .run(client, health, stop)
            )),
            apart(Box::pin(
                addons::AddOns {
                    waker: &offering,
                    clusters: &clusters,
                    placements: &placements,
                    decisions: &decisions
                }
                .run(client, health, stop)
            )),
        );
    };
    let controllers = placements.during(decisions.during(scores.during(Box::pin(controllers))));
    clusters.during(sets.during(bindings.during(controllers))).await;
}

/// Selects what the hub made for clusters, and agents' signing requests. Nothing else is cached.
fn owned(resource: &Resource) -> Scope {
    use muster_api::names::label::{ADDON_NAME, CLUSTER_NAME};
    Scope::all(resource).labelled(format!("{CLUSTER_NAME},!{ADDON_NAME}"))
}
