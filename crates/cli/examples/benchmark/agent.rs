//! Joining, and the life of works.

use std::time::{Duration, Instant};

use muster_api::builtin::{CONFIG_MAP, NAMESPACE};
use muster_api::cluster::ManagedCluster;
use muster_api::data::ConfigMap;
use muster_api::names::cluster::AVAILABLE;
use muster_api::{Key, Kind};
use muster_runtime::{Cache, Request, Scope};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::stage::{AGENT, Cost, HUB, Result, Stage, repeat, row, until};
use crate::works::{Works, map};

const JOINS: usize = 5;
pub const ROUNDS: usize = 21;
/// The name of the last cluster to join.
const CLUSTER: &str = "edge4";

pub async fn measure(stage: &Stage) -> Result {
    let clusters = Cache::<ManagedCluster>::new(&stage.hub, Scope::all(ManagedCluster::RESOURCE));
    let joins = clusters
        .during(repeat(JOINS, async |round| join(stage, &clusters, &format!("edge{round}")).await))
        .await?;
    sleep(Duration::from_secs(5)).await;
    row("Idle agent", format!("{:.1} MiB", stage.memory(AGENT)?));
    row("Idle hub", format!("{:.1} MiB", stage.memory(HUB)?));
    row("Join, from agent start to Available", joins);

    let works = Works::new(&stage.hub, CLUSTER);
    works
        .cache
        .during(async {
            single(stage, &works).await?;
            burst(stage, &works).await?;
            reactions(stage, &works).await
        })
        .await?;
    stage.lab.stop(AGENT).await?;
    Ok(())
}

async fn join(stage: &Stage, clusters: &Cache<ManagedCluster>, name: &str) -> Result<Duration> {
    stage.lab.stop(AGENT).await?;
    let token = stage.muster(0, &["token"])?;
    stage.muster(
        1,
        &["join", "--force", "--name", name, "--token", &token, "--write-kubeconfig", &stage.account(AGENT)],
    )?;
    sleep(Duration::from_secs(2)).await;
    let started = Instant::now();
    stage.spawn(AGENT, &["agent"])?;
    until(clusters, |all| {
        all.get(&Key::global(name))
            .is_ok_and(|found| found.is_some_and(|c| c.status.conditions.is_true(AVAILABLE)))
    })
    .await?;
    Ok(started.elapsed())
}

async fn single(stage: &Stage, works: &Works<'_>) -> Result {
    // The first one also opens the watch of ConfigMaps.
    works.single("first").await?;
    sleep(Duration::from_secs(1)).await;
    let meter = stage.meter(AGENT)?;
    let times = repeat(ROUNDS, async |round| works.single(&format!("single{round}")).await).await?;
    let [hub, spoke] = meter.stop().await?.requests.map(|count| count as f64 / ROUNDS as f64);
    row(
        "One work of one ConfigMap, to Applied",
        format!("{times}; {hub:.1} hub and {spoke:.1} spoke requests"),
    );
    works.delete_all().await
}

async fn burst(stage: &Stage, works: &Works<'_>) -> Result {
    let show = |Cost { seconds, cpu, requests: [hub, spoke] }| -> Result<String> {
        Ok(format!(
            "{seconds:.1} s; {hub} hub and {spoke} spoke requests; {cpu:.2} CPU-s; {:.1} MiB",
            stage.memory(AGENT)?
        ))
    };
    // A request is logged after it has taken effect, and the last deletions' must not be counted here.
    sleep(Duration::from_secs(1)).await;
    let meter = stage.meter(AGENT)?;
    works.burst().await?;
    row("Burst of 200 works × 5 ConfigMaps, to Applied", show(meter.stop().await?)?);

    let meter = stage.meter(AGENT)?;
    sleep(Duration::from_secs(119)).await;
    let Cost { cpu, requests: [hub, spoke], .. } = meter.stop().await?;
    row(
        "Idle, holding those 1,000 objects",
        format!("{:.1} requests and {:.3} CPU-s a minute", (hub + spoke) as f64 / 2.0, cpu / 2.0),
    );

    let meter = stage.meter(AGENT)?;
    works.delete_all().await?;
    row("Deleting the 200 works", show(meter.stop().await?)?);
    Ok(())
}

async fn reactions(stage: &Stage, works: &Works<'_>) -> Result {
    let edit = |name: &str, data: Value| {
        Request::merge(CONFIG_MAP, &Key::new("default", name), &json!({"data": data}))
    };
    let feedback = json!([{"type": "JSONPaths", "jsonPaths": [{"name": "seen", "path": ".data.seen"}]}]);
    let configs = json!([{"resourceIdentifier": {"resource": "configmaps", "namespace": "default", "name": "*"}, "feedbackRules": feedback}]);
    let manifests: Vec<_> = (0..ROUNDS).map(|round| map("default", &format!("watched{round}"))).collect();
    stage
        .hub
        .send(
            &works
                .create("watched", json!({"workload": {"manifests": manifests}, "manifestConfigs": configs})),
        )
        .await?;
    works.until_applied("watched").await?;

    let times = repeat(ROUNDS, async |round| {
        let started = Instant::now();
        stage.cluster.send(&edit(&format!("watched{round}"), json!({"seen": "yes"}))).await?;
        until(&works.cache, |works| {
            !works.all()[0].status.resource_status.manifests[round].status_feedback.values.is_empty()
        })
        .await?;
        Ok(started.elapsed())
    });
    row("A status change reaching the hub", times.await?);

    let maps = Cache::<ConfigMap>::new(&stage.cluster, Scope::all(CONFIG_MAP).within("default"));
    let times = repeat(ROUNDS, async |round| {
        let (started, name) = (Instant::now(), format!("watched{round}"));
        maps.write(&edit(&name, json!({"key": "edited"}))).await?;
        until(&maps, |maps| {
            maps.all().iter().all(|map| map.data.get("key").is_none_or(|value| value == "value"))
        })
        .await?;
        until(&works.cache, |works| {
            works.all()[0].status.resource_status.manifests[round].conditions.get("Drifted").is_some()
        })
        .await?;
        Ok(started.elapsed())
    });
    row("Repairing a hand-edited object, and reporting it", maps.during(times).await?);

    let times = repeat(3, async |round| {
        let name = format!("late{round}");
        stage.hub.send(&works.create(&name, json!({"workload": {"manifests": [map(&name, "map")]}}))).await?;
        // Long enough for the back-off to have grown past what is being measured.
        sleep(Duration::from_secs(10)).await;
        let started = Instant::now();
        stage.cluster.send(&Request::create(NAMESPACE, "", &json!({"metadata": {"name": name}}))).await?;
        works.until_applied(&name).await?;
        Ok(started.elapsed())
    });
    row("Applying once a missing namespace appears", times.await?);
    works.delete_all().await
}
