//! What a fleet costs its hub at each of several sizes.

use std::time::{Duration, Instant};

use futures::FutureExt;
use muster_api::cluster::ManagedCluster;
use muster_api::names::label::REPLICA_SET;
use muster_api::work::ManifestWork;
use muster_api::{Key, Kind};
use muster_runtime::{Request, Scope};
use serde_json::json;
use tokio::process::Command;
use tokio::time::sleep;

use super::{Fleet, ZONES, hostile, name, node};
use crate::stage::{HUB, Stage};
use crate::subject::Metrics;
use crate::timing::{repeat, row, send_all, until, within_limit};
use crate::works::{Works, map};
use crate::{Result, process};

const SERVER: &str = "hub.apiserver";
const IDLE: Duration = Duration::from_secs(60);
const ATTACKED_UP_TO: usize = 1000;

/// CPU time of the hub and of its API server, and requests to that server from anyone.
#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    hub: f64,
    server: f64,
    requests: u64,
}

struct Spent {
    seconds: f64,
    hub: f64,
    server: f64,
    requests: u64,
}

pub async fn measure(sizes: &[usize], quick_hearts: usize) -> Result {
    let stage = Stage::start(false).await?;
    eprintln!("the hub's kubeconfig is {}", stage.planes[0].kubeconfig.display());
    let fleet = Fleet::new(&stage).await?;
    let grow = async {
        for &size in sizes {
            Box::pin(Round { fleet: &fleet, size }.measure(quick_hearts)).await?;
        }
        Ok(())
    };
    fleet.during(grow).await
}

struct Round<'a> {
    fleet: &'a Fleet<'a>,
    size: usize,
}

impl Round<'_> {
    async fn measure(&self, quick_hearts: usize) -> Result {
        let (fleet, added) = (self.fleet, self.size.saturating_sub(self.fleet.size()));
        self.row(
            "joining, with a profile and a work",
            self.spend(fleet.grow(self.size, quick_hearts)).await?.each(added),
        );
        // The last looks at the rollout and its placement.
        sleep(Duration::from_secs(5)).await;

        let idle = self.spend(sleep(IDLE).map(Ok)).await?;
        let Spent { hub, server, requests, .. } = idle;
        self.row(
            "idle, each minute",
            format!("hub {hub:.3} CPU-s; API server {server:.1} CPU-s; {requests} requests"),
        );
        self.row("memory", self.memory().await?);
        self.changes(hub / idle.seconds).await?;
        self.questions().await?;

        let before = fleet.delivered.counts().gains;
        let rollout = async {
            fleet.revise().await?;
            fleet.delivered.until_counts(|it| it.gains >= before + self.size && it.holding == self.size).await
        };
        self.row("a rollout to all", self.spend(rollout).await?.each(self.size));
        self.row(
            "the hub's peak memory, with its binary",
            format!("{:.0} MiB", process::peak_memory(self.pid(HUB)?)?),
        );
        if self.size <= ATTACKED_UP_TO {
            for (what, measured) in hostile::measure(fleet).await? {
                self.row(what, measured);
            }
        }
        self.restart_hub().await?;
        self.restart_server().await
    }

    fn row(&self, what: &str, measured: String) {
        row(&format!("{} clusters: {what}", self.size), measured);
    }

    fn pid(&self, process: &str) -> Result<u32> {
        self.fleet.stage.pid(process)
    }

    async fn read(&self) -> Result<Reading> {
        let (at, hub, server) =
            (Instant::now(), process::exact_cpu(self.pid(HUB)?)?, process::cpu(self.pid(SERVER)?)?);
        let requests = Metrics::of(&self.fleet.hub).await?.sum("apiserver_request_total", |_| true);
        Ok(Reading { at, hub, server, requests })
    }

    async fn spend(&self, work: impl Future<Output = Result>) -> Result<Spent> {
        let before = self.read().await?;
        work.await?;
        let Reading { at, hub, server, requests } = self.read().await?;
        Ok(Spent {
            seconds: (at - before.at).as_secs_f64(),
            hub: hub - before.hub,
            server: server - before.server,
            requests: requests - before.requests,
        })
    }

    async fn memory(&self) -> Result<String> {
        let [hub, server, etcd] = [HUB, SERVER, "etcd.server"].map(|it| process::memory(self.pid(it)?));
        let watches = Metrics::of(&self.fleet.hub).await?.watches(|_| true);
        let connections = process::descriptors(self.pid(SERVER)?)?;
        Ok(format!(
            "hub {:.1} MiB; API server {:.0} MiB, with {watches} watches and {connections} descriptors; etcd {:.0} MiB",
            hub?, server?, etcd?
        ))
    }

    /// The hub's CPU in the `window` after a change to one cluster, less what it spends in that time anyway: `idle` a
    /// second. The `pause` that follows is left out, since the heartbeats in it would drown a small cost.
    async fn change(
        &self,
        what: &str,
        idle: f64,
        (count, window, pause): (usize, u64, u64),
        make: impl AsyncFn(usize) -> Result,
    ) -> Result {
        let mut spent = 0.0;
        for number in 0..count {
            let (started, before) = (Instant::now(), process::exact_cpu(self.pid(HUB)?)?);
            make(number).await?;
            sleep(Duration::from_millis(window)).await;
            spent += process::exact_cpu(self.pid(HUB)?)? - before - idle * started.elapsed().as_secs_f64();
            sleep(Duration::from_millis(pause)).await;
        }
        self.row(what, format!("hub {:.2} CPU-ms", spent * 1000.0 / count as f64));
        Ok(())
    }

    async fn changes(&self, idle: f64) -> Result {
        let (fleet, size, quick) = (self.fleet, self.size, (self.size.min(100), 20, 0));
        let label = async |number, labels| {
            let patch = json!({"metadata": {"labels": labels}});
            Ok(fleet
                .hub
                .send(&Request::merge(ManagedCluster::RESOURCE, &Key::global(name(number)), &patch))
                .await
                .map(drop)?)
        };
        let resize = async |number| Ok(fleet.cluster(number).send(&node(0, size)).await.map(drop)?);
        self.change("one cluster's capacity changes", idle, quick, resize).await?;
        let give_work = async |number| {
            let (cluster, spec) =
                (name(number), json!({"workload": {"manifests": [map("default", &format!("own{size}"))]}}));
            Ok(fleet
                .hub
                .send(&Works::new(&fleet.hub, &cluster).create(&format!("own{size}"), spec))
                .await
                .map(drop)?)
        };
        self.change("one cluster gets a work", idle, quick, give_work).await?;
        // Far enough apart for the hub not to handle two together.
        let relabel = async |number| {
            label(number, json!({"zone": format!("z{}", (number + size.ilog10() as usize) % ZONES)})).await
        };
        self.change("one cluster moves between placements", idle, (10, 300, 2200), relabel).await?;
        let take_work = async |number| {
            let scope = Scope::all(ManifestWork::RESOURCE).within(&name(number)).labelled(REPLICA_SET);
            let works = fleet.hub.list::<ManifestWork>(&scope).await?;
            let delete = |it: &ManifestWork| {
                Request::delete(ManifestWork::RESOURCE, &it.metadata.key(), &it.metadata.uid)
            };
            send_all(&fleet.hub, works.iter().map(delete)).await
        };
        self.change(
            "one cluster loses its work of the rollout, and gets it back",
            idle,
            (3, 10_000, 0),
            take_work,
        )
        .await?;
        let cluster = name(size - 1);
        let works = Works::new(&fleet.hub, &cluster);
        self.row("one work, to Applied", works.cache.during(works.singles()).await?);
        Ok(())
    }

    /// One cluster has a work that fails, so that there is something to find.
    async fn questions(&self) -> Result {
        let cluster = name(self.size / 2);
        let works = Works::new(&self.fleet.hub, &cluster);
        let unknown = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}});
        let ask = async {
            self.fleet
                .hub
                .send(&works.create("broken", json!({"workload": {"manifests": [unknown]}})))
                .await?;
            until(&works.cache, |it| it.all().iter().any(|it| it.status.conditions.get("Healthy").is_some()))
                .await?;
            for question in [&["status"][..], &["why"], &["why", "--cluster", &cluster]] {
                let times = repeat(3, async |_| {
                    let (started, mut command) =
                        (Instant::now(), Command::from(self.fleet.stage.muster(0, question)?));
                    let output = command.output().await?;
                    match String::from_utf8_lossy(&output.stdout).contains("Widget") {
                        true => Ok(started.elapsed()),
                        false => Err(format!("{question:?} missed the broken work: {output:?}").into()),
                    }
                });
                self.row(&format!("`muster {}`", question.join(" ").replace(&cluster, "NAME")), times.await?);
            }
            works.delete_all().await
        };
        works.cache.during(ask).await
    }

    async fn writes(&self) -> Result<u64> {
        let is_write = |labels: &str| {
            ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
                .iter()
                .any(|verb| labels.contains(&format!("verb=\"{verb}\"")))
                && labels.contains("open-cluster-management.io")
                && labels.contains("dry_run=\"\"")
        };
        Ok(Metrics::of(&self.fleet.hub).await?.sum("apiserver_request_total", is_write))
    }

    async fn restart_hub(&self) -> Result {
        let (stage, before) = (self.fleet.stage, self.writes().await?);
        stage.lab.kill(HUB).await?;
        let started = Instant::now();
        stage.start_hub().await?;
        let seconds = started.elapsed().as_secs_f64();
        sleep(Duration::from_secs(5)).await;
        let (cpu, writes) = (process::cpu(self.pid(HUB)?)?, self.writes().await? - before);
        self.row(
            "a new hub process",
            format!("ready in {seconds:.1} s; {cpu:.2} CPU-s; {writes} writes to the fleet's objects"),
        );
        Ok(())
    }

    async fn restart_server(&self) -> Result {
        let (fleet, before) = (self.fleet, self.fleet.available.counts().losses);
        fleet.stage.lab.kill(SERVER).await?;
        sleep(Duration::from_secs(10)).await;
        let started = Instant::now();
        fleet.stage.lab.start_api_server("hub").await?;
        let all_are_back = async {
            loop {
                let metrics = Metrics::of(&fleet.hub).await.ok();
                let is_agents =
                    |labels: &str| labels.contains("\"manifestworks\"") && labels.contains("\"namespace\"");
                if let Some(metrics) = metrics.filter(|it| it.watches(is_agents) >= self.size as u64) {
                    return metrics.sum("apiserver_request_total", |labels| labels.contains("code=\"429\""));
                }
                sleep(Duration::from_secs(2)).await;
            }
        };
        let turned_away = within_limit(all_are_back).await?;
        let (seconds, writes) = (started.elapsed().as_secs_f64(), self.writes().await?);
        let lost = fleet.available.counts().losses - before;
        let outcome = format!(
            "all agents back in {seconds:.0} s; {turned_away} requests turned away; {writes} writes to the fleet's objects; \
             {lost} clusters called unavailable"
        );
        self.row("the API server is killed, and started after 10 s", outcome);
        Ok(())
    }
}

impl Spent {
    fn each(&self, clusters: usize) -> String {
        let each = |total: f64| total / clusters.max(1) as f64;
        let (hub, server, requests) =
            (each(self.hub * 1000.0), each(self.server * 1000.0), each(self.requests as f64));
        format!(
            "{:.0} s; for each cluster, hub {hub:.2} CPU-ms, API server {server:.0} CPU-ms, {requests:.1} requests",
            self.seconds
        )
    }
}
