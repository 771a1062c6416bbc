//! Failing networks and servers. Whatever happens, nothing that the user did not delete is deleted, and all
//! converges and then goes quiet.

use std::time::Duration;

use muster_api::builtin::{CONFIG_MAP, NAMESPACE};
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Kind, Resource};
use muster_lab::{Lab, PlaneSpec};
use muster_runtime::Scope;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::delivery::map;
use crate::support::addon::{self, MEMBER, OFFER};
use crate::support::proxy::{Proxy, Weather};
use crate::support::*;

const SET: &Resource = ManifestWorkReplicaSet::RESOURCE;

/// A rig whose processes reach their servers only through proxies.
struct Exposed {
    rig: Rig,
    hub_to_hub: Proxy,
    agent_to_hub: Proxy,
    agent_to_cluster: Proxy,
}

impl Exposed {
    /// The cluster has asked to join.
    async fn new(seed: u64) -> Self {
        let rig = Rig::new().await;
        let (hub, cluster) = (&rig.hub.access.endpoint, &rig.cluster.access.endpoint);
        let hub_to_hub = Proxy::before(hub, 3 * seed).await;
        let agent_to_hub = Proxy::before(hub, 3 * seed + 1).await;
        let agent_to_cluster = Proxy::before(cluster, 3 * seed + 2).await;
        rig.start_hub(&hub_to_hub.way_for(&rig, &rig.account(HUB)).await).await;
        let ca = rig.lab().write_private("proxy.crt", &agent_to_hub.endpoint.ca).unwrap();
        let line = format!("token --server {} --ca-file {}", agent_to_hub.endpoint.server, ca.display());
        let token = muster(&rig.hub, &line).await.ok().stdout;
        rig.join(&format!("--auth token --token {token}")).await.ok();
        rig.spawn(AGENT, &format!("agent {}", agent_to_cluster.way_for(&rig, &rig.account(AGENT)).await));
        rig.cluster.apply(&namespace(&rig.name)).await;
        Self { rig, hub_to_hub, agent_to_hub, agent_to_cluster }
    }

    fn proxies(&self) -> [&Proxy; 3] {
        [&self.hub_to_hub, &self.agent_to_hub, &self.agent_to_cluster]
    }

    async fn in_a_storm(&self, action: impl Future<Output = ()>) {
        Proxy::in_a_storm(&self.proxies(), action).await;
    }
}

/// One ConfigMap for each letter.
fn maps(rig: &Rig, letters: &str, value: &str) -> Vec<Value> {
    letters.chars().map(|letter| map(rig, &letter.to_string(), value)).collect()
}

/// Waits until the cluster has exactly these ConfigMaps, as `a1 b2`.
async fn until_delivered(rig: &Rig, wanted: &str) {
    eventually(wanted, async || {
        let all = rig.cluster.list(Scope::all(CONFIG_MAP).within(&rig.name)).await;
        let shown =
            |map: &Value| Some(format!("{}{}", text(&map["metadata"]["name"]), map["data"]["k"].as_str()?));
        let found = all.iter().filter_map(shown).collect::<Vec<_>>().join(" ");
        if found == wanted { Ok(()) } else { Err(found) }
    })
    .await;
}

async fn until_all_is_well(rig: &Rig) {
    eventually("a clean status", async || {
        let status = muster(&rig.hub, "status -o json").await;
        let works = &status.json()["clusters"][0]["works"];
        if status.code == Some(0) && works["healthy"] == works["total"] { Ok(()) } else { Err(status.stdout) }
    })
    .await;
}

async fn uids(rig: &Rig, letters: &str) -> Vec<Value> {
    let mut all = Vec::new();
    for letter in letters.chars() {
        all.push(rig.cluster.get(CONFIG_MAP, &rig.at(&letter.to_string())).await["metadata"]["uid"].take());
    }
    all
}

/// A rollout of ConfigMap `r` and an add-on of `t`, both by placement.
async fn offer(rig: &Rig, version: &str) {
    let mut offer = addon::offer(&rig.name);
    let placement = json!({"namespace": rig.name, "name": "all"});
    offer["spec"]["installStrategy"] = json!({"type": "Placements", "placements": [placement]});
    let set = json!({"apiVersion": SET.api_version(), "kind": SET.kind,
                     "metadata": {"namespace": rig.name, "name": "web"},
                     "spec": {"manifestWorkTemplate": {"workload": {"manifests": maps(rig, "r", version)}},
                              "placementRefs": [{"name": "all", "rolloutStrategy": {"type": "Progressive"}}]}});
    let template = addon::template(&rig.name, &maps(rig, "t", version), json!([addon::client(&rig.name)]));
    let [_, binding, placement] = addon::everywhere(&rig.name);
    for object in [binding, placement, addon::role(&rig.name, "configmaps"), template, offer, set] {
        rig.hub.apply(&object).await;
    }
}

async fn weather_storms(seed: u64) {
    let mut exposed = Exposed::new(seed).await;
    exposed.rig.spoil();
    let (rig, name) = (&exposed.rig, &exposed.rig.name);
    exposed
        .in_a_storm(async { drop(muster(&rig.hub, &format!("accept {name} --no-wait")).await.ok()) })
        .await;
    rig.until_available("True").await;

    let first = async {
        rig.submit("kept", &maps(rig, "ab", "1"), json!({})).await;
        rig.submit("changed", &maps(rig, "cde", "1"), json!({})).await;
        rig.submit("withdrawn", &maps(rig, "xy", "1"), json!({})).await;
        offer(rig, "1").await;
    };
    exposed.in_a_storm(first).await;
    until_delivered(rig, "a1 b1 c1 d1 e1 r1 t1 x1 y1").await;
    let lasting = uids(rig, "abdert").await;

    let second = async {
        rig.submit("changed", &maps(rig, "cdeg", "0"), json!({})).await;
        rig.cluster.patch(CONFIG_MAP, &rig.at("a"), json!({"data": {"k": "edited"}})).await;
        offer(rig, "2").await;
        rig.submit("changed", &maps(rig, "def", "2"), json!({})).await;
        rig.hub.delete(WORK, &rig.at("withdrawn")).await;
    };
    exposed.in_a_storm(second).await;
    until_delivered(rig, "a1 b1 d2 e2 f2 r2 t2").await;
    rig.hub.until_gone(WORK, &rig.at("withdrawn")).await;
    rig.hub.until_state(MEMBER, &rig.at(name), "Healthy", "True").await;
    rig.hub.until_state(SET, &rig.at("web"), "PlacementRolledOut", "True").await;
    until_all_is_well(rig).await;
    rig.until_quiet().await;
    assert_eq!(uids(rig, "abdert").await, lasting);

    let last = async {
        rig.hub.delete(SET, &rig.at("web")).await;
        rig.hub.delete(OFFER, name).await;
        rig.hub.delete(CLUSTER, name).await;
    };
    exposed.in_a_storm(last).await;
    until_delivered(rig, "").await;
    rig.hub.until_gone(CLUSTER, name).await;
    rig.hub.until(NAMESPACE, name, |it| it["status"]["phase"] != "Active").await;
    assert_eq!(rig.cluster.list(Scope::all(RECORD)).await, [Value::Null; 0]);
    let dealt: std::collections::BTreeSet<_> = exposed.proxies().into_iter().flat_map(Proxy::dealt).collect();
    assert!(dealt.len() >= 5, "the storms brought only {dealt:?}");
}

/// `MUSTER_STORMS` is how many seeds are tried.
#[tokio::test]
async fn a_cluster_joins_is_served_and_leaves_in_storms() {
    for seed in 0..std::env::var("MUSTER_STORMS").map_or(1, |count| count.parse().unwrap()) {
        eprintln!("seed {seed}");
        Box::pin(weather_storms(seed)).await;
    }
}

#[tokio::test]
async fn a_partition_longer_than_the_lease_costs_nothing_on_the_cluster() {
    let exposed = Exposed::new(0).await;
    let rig = &exposed.rig;
    muster(&rig.hub, &format!("accept {}", rig.name)).await.ok();
    rig.hub.patch(CLUSTER, &rig.name, json!({"spec": {"leaseDurationSeconds": 1}})).await;
    rig.deliver("kept", &maps(rig, "ab", "1"), json!({})).await;
    rig.deliver("withdrawn", &maps(rig, "x", "1"), json!({})).await;
    let lasting = uids(rig, "ab").await;

    exposed.agent_to_hub.set(Weather::Partitioned);
    rig.submit("kept", &maps(rig, "ab", "2"), json!({})).await;
    rig.hub.delete(WORK, &rig.at("withdrawn")).await;
    rig.until_available("Unknown").await;
    muster(&rig.hub, "why").await.says(1, &["hub-unreachable"]);
    for letter in ["a", "x", "a"] {
        rig.cluster.patch(CONFIG_MAP, &rig.at(letter), json!({"data": {"k": "edited"}})).await;
        until_delivered(rig, "a1 b1 x1").await;
    }
    // The last repair did not wait for the report of the first to time out.
    assert!(rig.log(AGENT).contains("it has not taken the status"), "{}", rig.log(AGENT));

    exposed.agent_to_hub.set(Weather::Calm);
    until_delivered(rig, "a2 b2").await;
    rig.hub.until(CLUSTER, &rig.name, |cluster| cluster["spec"]["taints"][0].is_null()).await;
    until_all_is_well(rig).await;
    rig.until_quiet().await;
    assert_eq!(uids(rig, "ab").await, lasting);

    // A hub that hears nothing from its own server has no ground to call a cluster silent.
    exposed.hub_to_hub.set(Weather::Partitioned);
    sleep(Duration::from_secs(7)).await;
    exposed.hub_to_hub.set(Weather::Calm);
    sleep(Duration::from_secs(3)).await;
    assert_eq!(rig.writes().iter().map(|write| &write.uri).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
async fn expired_credentials_cost_nothing_on_the_cluster() {
    let exposed = Exposed::new(0).await;
    let rig = &exposed.rig;
    muster(&rig.hub, &format!("accept {}", rig.name)).await.ok();
    rig.deliver("kept", &maps(rig, "ab", "0"), json!({})).await;
    let lasting = uids(rig, "ab").await;
    for (turn, proxy) in exposed.proxies().into_iter().enumerate() {
        proxy.set(Weather::Expired);
        sleep(Duration::from_secs(1)).await;
        rig.submit("kept", &maps(rig, "ab", &(turn + 1).to_string()), json!({})).await;
        sleep(Duration::from_secs(1)).await;
        proxy.set(Weather::Calm);
        until_delivered(rig, &format!("a{0} b{0}", turn + 1)).await;
    }
    assert!(rig.log(AGENT).contains("no longer accepts the agent's credentials"), "{}", rig.log(AGENT));
    until_all_is_well(rig).await;
    rig.until_quiet().await;
    assert_eq!(uids(rig, "ab").await, lasting);
}

/// Resource versions and generations then run backwards, under processes that were not restarted.
#[tokio::test]
async fn a_hub_whose_etcd_is_restored_is_followed_and_what_it_forgot_stays() {
    const ETCD: &str = "etcd.server";
    let own_etcd = Lab::temporary().unwrap();
    let (mut rig, cluster) =
        tokio::join!(Rig::custom(|spec| spec), own_etcd.start([PlaneSpec::new("cluster")]));
    rig.cluster = Api::open(&cluster.unwrap()[0].kubeconfig).await;
    let (rig, lab) = (&rig, rig.lab());
    rig.start_hub("").await;
    rig.join("").await.ok();
    rig.spawn_agent("--eviction-grace 1s");
    muster(&rig.hub, &format!("accept {}", rig.name)).await.ok();
    rig.cluster.apply(&namespace(&rig.name)).await;
    rig.deliver("changed", &maps(rig, "a", "1"), json!({})).await;
    rig.deliver("withdrawn", &maps(rig, "x", "1"), json!({})).await;

    let (data, backup) = (lab.dir().join("etcd/data"), lab.private_dir().join("backup"));
    let etcd = Pid::from_raw(lab.snapshot().process(ETCD).unwrap().pid() as i32).unwrap();
    kill_process(etcd, Signal::STOP).unwrap();
    let copied = std::process::Command::new("cp").arg("-a").args([&data, &backup]).status().unwrap();
    kill_process(etcd, Signal::CONT).unwrap();
    assert!(copied.success());

    rig.deliver("changed", &maps(rig, "a", "2"), json!({})).await;
    rig.deliver("later", &maps(rig, "m", "1"), json!({})).await;
    rig.deliver("latest", &maps(rig, "n", "1"), json!({})).await;
    crate::delivery::withdraw(rig, "withdrawn").await;
    let lasting = uids(rig, "amn").await;

    for process in ["hub.controller-manager", "hub.apiserver", ETCD] {
        rig.kill(process).await;
    }
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(&backup, &data).unwrap();
    lab.start_api_server("hub").await.unwrap();

    until_delivered(rig, "a1 m1 n1 x1").await;
    rig.hub.until_state(CLUSTER, &rig.name, "EvictionHeld", "True/WorksVanished").await;
    // This is the work's second generation once more, with other content.
    rig.deliver("changed", &maps(rig, "a", "3"), json!({})).await;
    rig.until_quiet().await;
    until_delivered(rig, "a3 m1 n1 x1").await;
    assert_eq!(uids(rig, "amn").await, lasting);
}
