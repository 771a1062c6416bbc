//! Joining, and the life of works.

use std::time::{Duration, Instant};

use muster_api::builtin::{CONFIG_MAP, NAMESPACE};
use muster_api::cluster::ManagedCluster;
use muster_api::data::ConfigMap;
use muster_api::names::cluster::AVAILABLE;
use muster_api::work::ManifestWork;
use muster_api::{Key, Kind, Truth};
use muster_runtime::{Cache, Request, Scope};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::stage::{AGENT, Cost, HUB, Result, Stage, repeat, row, send_all, until};

const JOINS: usize = 5;
const ROUNDS: usize = 21;
const BURST: usize = 200;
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

    let works = Cache::new(&stage.hub, Scope::all(ManifestWork::RESOURCE).within(CLUSTER));
    works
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

async fn single(stage: &Stage, works: &Cache<ManifestWork>) -> Result {
    let deliver = async |name: String| {
        let started = Instant::now();
        stage.hub.send(&create(&name, json!({"workload": {"manifests": [map("default", &name)]}}))).await?;
        until_state(works, &name, "Applied", Truth::True).await?;
        Ok(started.elapsed())
    };
    // The first one also opens the watch of ConfigMaps.
    deliver("first".into()).await?;
    sleep(Duration::from_secs(1)).await;
    let meter = stage.meter(AGENT)?;
    let times = repeat(ROUNDS, async |round| deliver(format!("single{round}")).await).await?;
    let [hub, spoke] = meter.stop().await?.requests.map(|count| count as f64 / ROUNDS as f64);
    row(
        "One work of one ConfigMap, to Applied",
        format!("{times}; {hub:.1} hub and {spoke:.1} spoke requests"),
    );
    delete_all(stage, works).await
}

async fn burst(stage: &Stage, works: &Cache<ManifestWork>) -> Result {
    let show = |Cost { seconds, cpu, requests: [hub, spoke] }| -> Result<String> {
        Ok(format!(
            "{seconds:.1} s; {hub} hub and {spoke} spoke requests; {cpu:.2} CPU-s; {:.1} MiB",
            stage.memory(AGENT)?
        ))
    };
    let work = |number| {
        let manifests: Vec<_> =
            (0..5).map(|index| map("default", &format!("burst{number}-{index}"))).collect();
        create(&format!("burst{number}"), json!({"workload": {"manifests": manifests}}))
    };
    let meter = stage.meter(AGENT)?;
    send_all(&stage.hub, (0..BURST).map(work)).await?;
    until(works, |works| {
        works.all().iter().filter(|work| work.status.conditions.is_true("Applied")).count() == BURST
    })
    .await?;
    row("Burst of 200 works × 5 ConfigMaps, to Applied", show(meter.stop().await?)?);

    let meter = stage.meter(AGENT)?;
    sleep(Duration::from_secs(119)).await;
    let Cost { cpu, requests: [hub, spoke], .. } = meter.stop().await?;
    row(
        "Idle, holding those 1,000 objects",
        format!("{:.1} requests and {:.3} CPU-s a minute", (hub + spoke) as f64 / 2.0, cpu / 2.0),
    );

    let meter = stage.meter(AGENT)?;
    delete_all(stage, works).await?;
    row("Deleting the 200 works", show(meter.stop().await?)?);
    Ok(())
}

async fn reactions(stage: &Stage, works: &Cache<ManifestWork>) -> Result {
    let edit = |name: &str, data: Value| {
        Request::merge(CONFIG_MAP, &Key::new("default", name), &json!({"data": data}))
    };
    let feedback = json!([{"type": "JSONPaths", "jsonPaths": [{"name": "seen", "path": ".data.seen"}]}]);
    let configs = json!([{"resourceIdentifier": {"resource": "configmaps", "namespace": "default", "name": "*"}, "feedbackRules": feedback}]);
    let manifests: Vec<_> = (0..ROUNDS).map(|round| map("default", &format!("watched{round}"))).collect();
    stage
        .hub
        .send(&create("watched", json!({"workload": {"manifests": manifests}, "manifestConfigs": configs})))
        .await?;
    until_state(works, "watched", "Applied", Truth::True).await?;

    let times = repeat(ROUNDS, async |round| {
        let started = Instant::now();
        stage.cluster.send(&edit(&format!("watched{round}"), json!({"seen": "yes"}))).await?;
        until(works, |works| {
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
        until(works, |works| {
            works.all()[0].status.resource_status.manifests[round].conditions.get("Drifted").is_some()
        })
        .await?;
        Ok(started.elapsed())
    });
    row("Repairing a hand-edited object, and reporting it", maps.during(times).await?);

    let times = repeat(3, async |round| {
        let name = format!("late{round}");
        stage.hub.send(&create(&name, json!({"workload": {"manifests": [map(&name, "map")]}}))).await?;
        // Long enough for the back-off to have grown past what is being measured.
        sleep(Duration::from_secs(10)).await;
        let started = Instant::now();
        stage.cluster.send(&Request::create(NAMESPACE, "", &json!({"metadata": {"name": name}}))).await?;
        until_state(works, &name, "Applied", Truth::True).await?;
        Ok(started.elapsed())
    });
    row("Applying once a missing namespace appears", times.await?);
    delete_all(stage, works).await
}

fn map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": {"key": "value"}})
}

fn create(name: &str, spec: Value) -> Request {
    let resource = ManifestWork::RESOURCE;
    let work = json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": name}, "spec": spec});
    Request::create(resource, CLUSTER, &work)
}

async fn until_state(works: &Cache<ManifestWork>, name: &str, condition: &str, status: Truth) -> Result {
    let key = Key::new(CLUSTER, name);
    until(works, |works| {
        works.get(&key).is_ok_and(|work| {
            work.is_some_and(|work| work.status.conditions.status(condition) == Some(status))
        })
    })
    .await
}

async fn delete_all(stage: &Stage, works: &Cache<ManifestWork>) -> Result {
    let all = works.all();
    send_all(
        &stage.hub,
        all.iter()
            .map(|work| Request::delete(ManifestWork::RESOURCE, &work.metadata.key(), &work.metadata.uid)),
    )
    .await?;
    until(works, Cache::is_empty).await
}
