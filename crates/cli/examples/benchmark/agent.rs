//! Joining, and the life of works.

use std::time::{Duration, Instant};

use muster_api::builtin::{CONFIG_MAP, NAMESPACE};
use muster_api::cluster::ManagedCluster;
use muster_api::data::ConfigMap;
use muster_api::names::cluster::AVAILABLE;
use muster_api::{Key, Kind};
use muster_runtime::{Cache, Client, Request, Scope};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::subject::{Agent, Cost, Prepare, Role, Subject};
use crate::timing::{repeat, row, until};
use crate::works::{Works, map};
use crate::{Result, Scenario};

const JOINS: usize = 5;
const ROUNDS: usize = 21;

struct Bench<'a> {
    agent: Role,
    cluster: &'a Client,
    works: Works<'a>,
    /// Makes names that no earlier run has used.
    prefix: String,
}

pub async fn measure(subject: &Subject<'_>, wanted: impl Fn(Scenario) -> bool) -> Result {
    let hub = subject.hub.client();
    let (cluster, agent) = subject
        .member
        .as_ref()
        .ok_or("give --cluster-kubeconfig with --cluster or --agent-script, or ask only for `hub`")?;
    let prefix = format!("edge{}", std::process::id());
    let (mut started, mut name) = (None, String::new());
    let pids = match agent {
        Agent::Running { cluster, pids } => {
            name.clone_from(cluster);
            pids.clone()
        }
        Agent::Startable(prepare) => {
            let joins = repeat(if wanted(Scenario::Join) { JOINS } else { 1 }, async |round| {
                name = format!("{prefix}-{round}");
                join(hub, prepare, &name, &mut started).await
            });
            let joins = joins.await?;
            if wanted(Scenario::Join) {
                row("Join, from agent start to Available", joins);
            }
            started.iter().filter_map(Child::id).collect()
        }
    };
    let this =
        Bench { agent: Role::agent(hub, cluster, pids), cluster, works: Works::new(hub, &name), prefix };
    if wanted(Scenario::Join) {
        sleep(Duration::from_secs(5)).await;
        row("Idle agent", format!("{:.1} MiB", this.agent.memory()?));
        row("Idle hub", format!("{:.1} MiB", subject.hub.memory()?));
    }
    let scenarios = async {
        this.works.delete_all().await?;
        if wanted(Scenario::Work) {
            this.single().await?;
        }
        if wanted(Scenario::Burst) || wanted(Scenario::Idle) {
            this.burst(wanted(Scenario::Idle)).await?;
        }
        if wanted(Scenario::Status) {
            this.status().await?;
        }
        if wanted(Scenario::Repair) {
            row("Repairing a hand-edited object", this.repair().await?);
        }
        if wanted(Scenario::Namespace) {
            this.late_namespace().await?;
        }
        if wanted(Scenario::Objects) {
            this.many_objects().await?;
        }
        this.works.delete_all().await
    };
    this.works.cache.during(Box::pin(scenarios)).await
}

async fn join(
    hub: &Client,
    prepare: &Prepare<'_>,
    name: &str,
    agent: &mut Option<Child>,
) -> Result<Duration> {
    if let Some(mut earlier) = agent.take() {
        earlier.kill().await?;
    }
    let (mut command, key) = (Command::from(prepare(name)?), Key::global(name));
    let cluster = Cache::<ManagedCluster>::new(hub, Scope::one(ManagedCluster::RESOURCE, &key));
    cluster.during(sleep(Duration::from_secs(2))).await;
    let started = Instant::now();
    *agent = Some(command.kill_on_drop(true).spawn()?);
    cluster
        .during(until(&cluster, |it| it.all().iter().any(|it| it.status.conditions.is_true(AVAILABLE))))
        .await?;
    Ok(started.elapsed())
}

fn edit(name: &str, data: Value) -> Request {
    Request::merge(CONFIG_MAP, &Key::new("default", name), &json!({"data": data}))
}

impl Bench<'_> {
    fn show(&self, Cost { seconds, cpu, requests: [hub, spoke] }: Cost) -> Result<String> {
        let memory = self.agent.memory()?;
        Ok(format!("{seconds:.1} s; {hub} hub and {spoke} spoke requests; {cpu:.2} CPU-s; {memory:.1} MiB"))
    }

    async fn singles(&self) -> Result<String> {
        // The first one also opens the watch of ConfigMaps.
        self.works.single("first").await?;
        let meter = self.agent.meter().await?;
        let times = repeat(ROUNDS, async |round| self.works.single(&format!("single{round}")).await).await?;
        let [hub, spoke] = meter.stop().await?.requests.map(|count| count as f64 / ROUNDS as f64);
        Ok(format!("{times}; {hub:.1} hub and {spoke:.1} spoke requests"))
    }

    async fn single(&self) -> Result {
        row("One work of one ConfigMap, to Applied", self.singles().await?);
        self.works.delete_all().await
    }

    async fn idle(&self) -> Result<String> {
        let meter = self.agent.meter().await?;
        sleep(Duration::from_secs(119)).await;
        let Cost { cpu, requests: [hub, spoke], .. } = meter.stop().await?;
        Ok(format!("{:.1} requests and {:.3} CPU-s a minute", (hub + spoke) as f64 / 2.0, cpu / 2.0))
    }

    async fn burst(&self, hold: bool) -> Result {
        let meter = self.agent.meter().await?;
        self.works.burst(200, 5).await?;
        row("Burst of 200 works × 5 ConfigMaps, to Applied", self.show(meter.stop().await?)?);
        if hold {
            row("Idle, holding those 1,000 objects", self.idle().await?);
        }
        let meter = self.agent.meter().await?;
        self.works.delete_all().await?;
        row("Deleting the 200 works", self.show(meter.stop().await?)?);
        Ok(())
    }

    async fn many_objects(&self) -> Result {
        let meter = self.agent.meter().await?;
        self.works.burst(500, 20).await?;
        row("500 works × 20 ConfigMaps, to Applied", self.show(meter.stop().await?)?);
        row("One more work beside those 10,000 objects", self.singles().await?);
        row("A repair beside them", self.repair().await?);
        let meter = self.agent.meter().await?;
        self.works.delete_all().await?;
        row("Deleting them", self.show(meter.stop().await?)?);
        Ok(())
    }

    /// A work with a ConfigMap for each round, named after it.
    async fn deliver(&self, name: &str, mut spec: Value) -> Result {
        spec["workload"]["manifests"] =
            (0..ROUNDS).map(|round| map("default", &format!("{name}{round}"))).collect();
        self.agent.client().send(&self.works.create(name, spec)).await?;
        self.works.until_applied(name).await?;
        sleep(Duration::from_secs(2)).await;
        Ok(())
    }

    async fn status(&self) -> Result {
        let feedback = json!([{"type": "JSONPaths", "jsonPaths": [{"name": "seen", "path": ".data.seen"}]}]);
        let all = json!({"resource": "configmaps", "namespace": "default", "name": "*"});
        self.deliver(
            "watched",
            json!({"manifestConfigs": [{"resourceIdentifier": all, "feedbackRules": feedback}]}),
        )
        .await?;
        let times = repeat(ROUNDS, async |round| {
            let started = Instant::now();
            self.cluster.send(&edit(&format!("watched{round}"), json!({"seen": "yes"}))).await?;
            until(&self.works.cache, |works| {
                !works.all()[0].status.resource_status.manifests[round].status_feedback.values.is_empty()
            })
            .await?;
            Ok(started.elapsed())
        });
        row("A status change reaching the hub", times.await?);
        self.works.delete_all().await
    }

    async fn repair(&self) -> Result<String> {
        self.deliver("edited", json!({})).await?;
        let maps = Cache::<ConfigMap>::new(self.cluster, Scope::all(CONFIG_MAP).within("default"));
        let times = repeat(ROUNDS, async |round| {
            maps.ready().await;
            let (started, key) = (Instant::now(), Key::new("default", format!("edited{round}")));
            maps.write(&edit(&key.name, json!({"key": "edited"}))).await?;
            until(&maps, |maps| maps.get(&key).ok().flatten().is_some_and(|map| map.data["key"] == "value"))
                .await?;
            Ok(started.elapsed())
        });
        let times = maps.during(times).await?;
        sleep(Duration::from_secs(1)).await;
        let reported = self.works.cache.all().iter().any(|work| {
            work.status.resource_status.manifests.iter().any(|it| it.conditions.get("Drifted").is_some())
        });
        Ok(format!("{times}; {}", if reported { "reported" } else { "unreported" }))
    }

    async fn late_namespace(&self) -> Result {
        let times = repeat(3, async |round| {
            let name = format!("{}-late{round}", self.prefix);
            let work = self.works.create(&name, json!({"workload": {"manifests": [map(&name, "map")]}}));
            self.agent.client().send(&work).await?;
            // Long enough for a back-off to have grown past what is being measured.
            sleep(Duration::from_secs(10)).await;
            let started = Instant::now();
            self.cluster.send(&Request::create(NAMESPACE, "", &json!({"metadata": {"name": name}}))).await?;
            self.works.until_applied(&name).await?;
            Ok(started.elapsed())
        });
        row("Applying once a missing namespace appears", times.await?);
        self.works.delete_all().await
    }
}
