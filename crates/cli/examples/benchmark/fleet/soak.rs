//! A fleet under churn, with one agent process on a real cluster among it. Whatever leaks shows as growth.

use std::time::Duration;

use muster_api::builtin::CONFIG_MAP;
use muster_api::cluster::ManagedCluster;
use muster_api::work::ManifestWork;
use muster_api::{Key, Kind, Object, Resource};
use muster_runtime::{Client, Request};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};

use super::{Fleet, ROLLOUT, ZONES, name, node};
use crate::stage::{HUB, Stage};
use crate::subject::{Metrics, connect};
use crate::timing::row;
use crate::works::map;
use crate::{Result, process};

const SIZE: usize = 100;
const REAL: &str = "real";
const AGENT: &str = "agent";
const STEP: Duration = Duration::from_millis(500);
const STEPS_A_MINUTE: usize = 120;
/// How many works the real cluster has at a time. Each has a name and a namespace that are never used again.
const LIVING: usize = 10;

pub async fn measure(minutes: u32) -> Result {
    let stage = Stage::start(true).await?;
    stage.lab.spawn(AGENT, stage.join(REAL)?)?;
    let (fleet, cluster) = (Fleet::new(&stage).await?, connect(&stage.planes[1].kubeconfig).await?);
    let soak = async {
        fleet.grow(SIZE, SIZE).await?;
        fleet.delivered.until(SIZE + 1).await?;
        let (mut dice, mut clock) = (fastrand::Rng::with_seed(1), interval(STEP));
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let steps = minutes as usize * STEPS_A_MINUTE;
        for step in 1..=steps {
            clock.tick().await;
            churn(&fleet, &cluster, step, &mut dice).await?;
            if step % (steps / 10) == 0 {
                row(&format!("After {} minutes", step / STEPS_A_MINUTE), held(&fleet, &cluster).await?);
            }
        }
        fleet.delivered.until(SIZE + 1).await
    };
    fleet.during(soak).await
}

async fn held(fleet: &Fleet<'_>, cluster: &Client) -> Result<String> {
    let mut parts = Vec::new();
    for (role, process, server) in [("hub", HUB, &fleet.hub), ("agent", AGENT, cluster)] {
        let (pid, watches) = (fleet.stage.pid(process)?, Metrics::of(server).await?.watches(|_| true));
        let (memory, descriptors) = (process::memory(pid)?, process::descriptors(pid)?);
        parts.push(format!(
            "{role} {memory:.1} MiB, {descriptors} descriptors, {watches} watches on its API server"
        ));
    }
    Ok(parts.join("; "))
}

async fn churn(fleet: &Fleet<'_>, cluster: &Client, step: usize, dice: &mut fastrand::Rng) -> Result {
    // The oldest members leave, so the chosen one is among the newest.
    let (hub, member) = (&fleet.hub, fleet.size() - 1 - dice.usize(5..SIZE / 2));
    let tamper =
        Request::merge(CONFIG_MAP, &Key::new("default", ROLLOUT), &json!({"data": {"key": "edited"}}));
    let zone = json!({"metadata": {"labels": {"zone": format!("z{}", dice.usize(..ZONES))}}});
    match dice.u8(..4) {
        0 => hub.send(&Request::merge(ManagedCluster::RESOURCE, &Key::global(name(member)), &zone)).await?,
        1 => fleet.cluster(member).send(&node(0, dice.usize(1..64))).await?,
        2 => hub.send(&work(&name(member), "own", &[stamped("default", step)])).await?,
        _ if dice.u8(..8) == 0 => cluster.send(&tamper).await?,
        _ => fleet.cluster(member).send(&tamper).await?,
    };
    if step.is_multiple_of(10) {
        let turn = step / 10;
        hub.send(&passing_work(turn)).await?;
        let old = format!("work{}", turn.wrapping_sub(LIVING));
        delete(hub, ManifestWork::RESOURCE, &Key::new(REAL, old)).await?;
    }
    if step.is_multiple_of(40) {
        // The agent of the cluster that left before this one has had time to clean up.
        let oldest = fleet.size() - SIZE;
        oldest.checked_sub(1).inspect(|earlier| fleet.stop(*earlier));
        delete(hub, ManagedCluster::RESOURCE, &Key::global(name(oldest))).await?;
        fleet.add().await?;
    }
    if step % (3 * STEPS_A_MINUTE) == STEPS_A_MINUTE {
        fleet.revise().await?;
    }
    Ok(())
}

/// Every fifth has a Deployment, which cannot run without nodes and so keeps the diagnoser at work.
fn passing_work(turn: usize) -> Request {
    let name = format!("work{turn}");
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let mut deployment = crate::causes::deployment("stuck", &json!({}), &json!({}));
    deployment["metadata"]["namespace"] = name.as_str().into();
    let manifests = [namespace, stamped(&name, turn), deployment];
    work(REAL, &name, &manifests[..if turn.is_multiple_of(5) { 3 } else { 2 }])
}

fn stamped(namespace: &str, stamp: usize) -> Value {
    let mut manifest = map(namespace, "own");
    manifest["data"]["key"] = stamp.to_string().into();
    manifest
}

fn work(cluster: &str, name: &str, manifests: &[Value]) -> Request {
    let resource = ManifestWork::RESOURCE;
    let work = json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": name},
                      "spec": {"workload": {"manifests": manifests}}});
    Request::apply(resource, &Key::new(cluster, name), &work, "benchmark", true)
}

async fn delete(hub: &Client, resource: &Resource, key: &Key) -> Result {
    if let Some(object) = hub.get::<Object>(resource, key).await? {
        hub.send(&Request::delete(resource, key, &object.metadata.uid)).await?;
    }
    Ok(())
}
