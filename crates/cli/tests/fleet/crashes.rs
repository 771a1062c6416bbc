//! Killing the hub and the agent, and taking turns at leading.

use std::time::Duration;

use muster_api::builtin::{CONFIG_MAP, CRD, CSR, DEPLOYMENT, LEASE, NAMESPACE, ROLE_BINDING, SECRET};
use muster_api::names::label::ADDON_NAME;
use muster_api::names::place::{AGENT_ACCOUNT, AGENT_NAMESPACE};
use muster_runtime::Scope;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::delivery::{map, ready};
use crate::installing::{IMAGE, kubeconfig_of};
use crate::support::addon::{self, MEMBER};
use crate::support::crash::{Victim, publishes, while_killing};
use crate::support::proxy::{Proxy, Weather};
use crate::support::*;

const HUB_LOCK: &str = "open-cluster-management-hub/muster-hub-lock";

/// Returns how often the hub and the agent were killed.
pub async fn while_crashing(rig: &Rig, goal: impl Future<Output = ()>) -> [usize; 2] {
    let hub = Victim { process: HUB, wrote: &|it| it.user.ends_with(HUB), start: &|| rig.spawn_hub("") };
    let agent =
        Victim { process: AGENT, wrote: &|it| !it.user.ends_with(HUB), start: &|| rig.spawn_agent("") };
    while_killing(rig, [hub, agent], goal).await
}

/// Nothing more is written, not even by new processes.
pub async fn assert_settled(rig: &Rig) {
    rig.assert_quiet().await;
    for process in [HUB, AGENT] {
        rig.kill(process).await;
    }
    rig.start_hub("").await;
    rig.spawn_agent("");
    rig.lab().wait_ready(AGENT).await.unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    let writes: Vec<_> = rig.writes().into_iter().filter(|write| !publishes(write)).collect();
    assert!(writes.is_empty(), "{writes:#?}");
}

#[tokio::test]
async fn a_join_survives_a_crash_after_any_write() {
    let rig = Rig::new().await;
    rig.start_hub("").await;
    rig.join("").await.ok();
    rig.spawn_agent("");
    let [hub, agent] = while_crashing(&rig, async {
        muster(&rig.hub, &format!("accept {} --timeout 3m", rig.name)).await.ok();
    })
    .await;
    assert!(hub >= 2 && agent >= 2, "the hub was killed {hub} times and the agent {agent}");

    let cluster = rig.until_available("True").await;
    assert_eq!(state(&cluster, "ManagedClusterJoined"), "True/ManagedClusterJoined");
    assert_eq!(rig.hub.list(Scope::all(CSR)).await.len(), 1);
    assert_settled(&rig).await;
}

#[tokio::test]
async fn a_delivery_survives_a_crash_after_any_write() {
    let rig = ready().await;
    let maps = |names: &str, value| {
        names.chars().map(|name| map(&rig, &name.to_string(), value)).collect::<Vec<_>>()
    };
    let delivered = async || {
        let all = rig.cluster.list(Scope::all(CONFIG_MAP).within(&rig.name)).await;
        all.iter()
            .filter_map(|map| {
                Some(format!("{}{}", text(&map["metadata"]["name"]), map["data"]["k"].as_str()?))
            })
            .collect::<String>()
    };
    let [hub, agent] = while_crashing(&rig, async {
        // The taint gives the hub something to write in the middle of it.
        let taint = json!({"key": "cluster.open-cluster-management.io/unavailable", "effect": "NoSelect"});
        rig.submit("w", &maps("abcdef", "1"), json!({})).await;
        rig.hub.patch(CLUSTER, &rig.name, json!({"spec": {"taints": [taint]}})).await;
        // The work changes while its first objects are not yet in any inventory.
        rig.cluster.until(CONFIG_MAP, &rig.at("a"), |map| map.is_object()).await;
        rig.deliver("w", &maps("efgh", "2"), json!({})).await;
        rig.deliver("gone", &maps("xyz", "1"), json!({})).await;
        crate::delivery::withdraw(&rig, "gone").await;
    })
    .await;
    assert!(hub >= 1 && agent >= 4, "the hub was killed {hub} times and the agent {agent}");

    assert_eq!(delivered().await, "e2f2g2h2");
    let records = rig.cluster.list(Scope::all(RECORD)).await;
    assert_eq!(
        records.iter().map(|r| r["status"]["appliedResources"].as_array().unwrap().len()).collect::<Vec<_>>(),
        [4]
    );
    assert_settled(&rig).await;
}

#[tokio::test]
async fn an_add_on_comes_and_goes_with_a_crash_after_any_write() {
    let rig = ready().await;
    let name = &rig.name;
    let template = addon::template(name, &[map(&rig, "a", "1")], json!([addon::client(name)]));
    for object in [addon::role(name, "configmaps"), template, addon::offer(name)] {
        rig.hub.apply(&object).await;
    }
    let credentials = format!("open-cluster-management-agent-addon/{name}-hub-kubeconfig");
    let made = async |resource| {
        rig.hub.list(Scope::all(resource).labelled(format!("{ADDON_NAME}={name}"))).await.len()
    };
    let mut requests = 0;
    let [hub, agent] = while_crashing(&rig, async {
        muster(&rig.hub, &format!("addon enable {name} --to {name} --timeout 3m")).await.ok();
        rig.cluster.until(SECRET, &credentials, |it| it["data"]["tls.crt"].is_string()).await;
        assert_eq!(made(WORK).await, 1);
        requests = made(CSR).await;
        rig.hub.delete(MEMBER, &rig.at(name)).await;
        rig.hub.until_gone(MEMBER, &rig.at(name)).await;
        rig.cluster.until_gone(SECRET, &credentials).await;
    })
    .await;
    assert!(hub >= 3 && agent >= 3, "the hub was killed {hub} times and the agent {agent}");
    // An add-on's key is stored with its certificate, so a crash before that costs one more request.
    assert!((1..=agent + 1).contains(&requests), "{requests} requests for {agent} crashes");
    assert_settled(&rig).await;
    assert_eq!([made(WORK).await, made(ROLE_BINDING).await], [0, 0]);
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await.is_null());
}

/// No pod runs here, so the deployer and the agent are started by hand. The deployer is in a storm as well.
#[tokio::test]
async fn an_import_and_its_deployer_survive_a_crash_after_any_write() {
    const DEPLOYER: &str = "muster-deployer";
    let rig = &Rig::private().await;
    let (name, within) = (&rig.name, |name: &str| format!("{AGENT_NAMESPACE}/{name}"));
    muster(&rig.hub, &format!("init --agent-image {IMAGE} --no-image-check")).await.ok();
    rig.start_hub("").await;
    let start_hub = || rig.spawn_hub("");
    let hub = || Victim { process: HUB, wrote: &|it| it.user.ends_with(HUB), start: &start_hub };
    let [first] = while_killing(rig, [hub()], async {
        let import =
            format!("import {name} --no-wait --cluster-kubeconfig {}", rig.cluster.kubeconfig.display());
        muster(&rig.hub, &import).await.ok();
        rig.cluster.until(DEPLOYMENT, &within("klusterlet"), Value::is_object).await;
    })
    .await;

    let proxy = Proxy::before(&rig.cluster.access.endpoint, 1).await;
    let account = proxy.way_for(rig, &kubeconfig_of(rig, &rig.cluster, &within("klusterlet")).await).await;
    let start = || {
        rig.spawn(
            DEPLOYER,
            &format!("deployer --for agent --home {AGENT_NAMESPACE} --image {IMAGE} {account}"),
        )
    };
    start();
    let deployer = Victim { process: DEPLOYER, wrote: &|it| it.user.ends_with(":klusterlet"), start: &start };
    let [second, deployer] = while_killing(rig, [hub(), deployer], async {
        let pods = rig.cluster.until(DEPLOYMENT, &within("klusterlet-agent"), Value::is_object).await;
        let account = kubeconfig_of(rig, &rig.cluster, &within(AGENT_ACCOUNT)).await;
        rig.spawn(AGENT, &format!("agent --kubeconfig {account}"));
        rig.hub.until_state(CLUSTER, name, "ManagedClusterImportSucceeded", "True").await;
        rig.hub.until_gone(SECRET, &rig.at("auto-import-secret")).await;
        assert_eq!(
            rig.cluster.get(DEPLOYMENT, &within("klusterlet-agent")).await["metadata"]["uid"],
            pods["metadata"]["uid"]
        );
    })
    .await;
    assert!(
        first + second >= 4 && deployer >= 4,
        "the hub was killed {first} and {second} times, the deployer {deployer}"
    );
    rig.until_quiet().await;

    let detach = async { drop(muster(&rig.hub, &format!("detach {name} --no-wait")).await.ok()) };
    Proxy::in_a_storm(&[&proxy], detach).await;
    rig.hub.until_gone(CLUSTER, name).await;
    rig.cluster.until_gone(CRD, "klusterlets.operator.open-cluster-management.io").await;
    rig.cluster.until_gone(NAMESPACE, AGENT_NAMESPACE).await;
}

#[tokio::test]
async fn a_leader_that_was_cut_off_writes_nothing_beside_its_successor() {
    const STANDBY: &str = "muster-standby";
    let rig = Rig::new().await;
    let proxy = Proxy::before(&rig.hub.access.endpoint, 0).await;
    rig.start_hub(&format!("--leader-lease 4s {}", proxy.way_for(&rig, &rig.account(HUB)).await)).await;
    rig.spawn_hub_as(STANDBY, "");
    rig.until_logged(STANDBY, "standing by").await;

    // It still sees every change, and only its lease is out of reach.
    proxy.set(Weather::NoLeases);
    rig.until_logged(STANDBY, "leading").await;
    let before = proxy.writes();
    for name in ["one", "two"].map(|it| format!("{}-{it}", rig.name)) {
        crate::addons::fleets::admit(&rig.hub, &name).await;
        rig.hub.until_state(CLUSTER, &name, "HubAcceptedManagedCluster", "True").await;
        proxy.set(Weather::Calm);
    }
    rig.until_logged(HUB, "another process took lease").await;
    assert_eq!(proxy.writes(), before);
}

#[tokio::test]
async fn one_hub_leads_and_a_standby_takes_over() {
    const STANDBY: &str = "muster-standby";
    let rig = Rig::new().await;
    rig.start_hub("--leader-lease 4s").await;
    rig.spawn_hub_as(STANDBY, "--leader-lease 1h");
    rig.lab().wait_ready(STANDBY).await.unwrap();
    let pid = |process| rig.lab().snapshot().process(process).unwrap().pid();
    let until_leading = async |process| {
        let mark = format!("_{}_", pid(process));
        rig.hub.until(LEASE, HUB_LOCK, |lease| text(&lease["spec"]["holderIdentity"]).contains(&mark)).await;
    };
    until_leading(HUB).await;
    assert!(rig.log(STANDBY).contains("standing by"));

    // A leader that freezes loses the lease, and on waking stands by instead of writing.
    let frozen = Pid::from_raw(pid(HUB) as i32).unwrap();
    kill_process(frozen, Signal::STOP).unwrap();
    until_leading(STANDBY).await;
    kill_process(frozen, Signal::CONT).unwrap();
    rig.until_logged(HUB, "another process took lease").await;

    // SIGTERM hands the lease back; its hour is not waited out.
    rig.lab().stop(STANDBY).await.unwrap();
    assert!(rig.log(STANDBY).trim_end().ends_with("stopped"));
    until_leading(HUB).await;
    rig.enrol("").await;
}

#[tokio::test]
async fn both_sides_ride_out_their_api_servers() {
    let rig = ready().await;
    rig.hub.patch(CLUSTER, &rig.name, json!({"spec": {"leaseDurationSeconds": 2}})).await;
    rig.deliver("w", &[map(&rig, "a", "1")], json!({})).await;

    rig.lab().stop_api_server("cluster").await.unwrap();
    let cluster = rig.until_available("False/ManagedClusterKubeAPIServerUnavailable").await;
    assert!(
        text(&condition(&cluster, "ManagedClusterConditionAvailable")["message"]).contains("refused"),
        "{cluster}"
    );
    rig.hub
        .until(CLUSTER, &rig.name, |c| {
            c["spec"]["taints"][0]["key"] == "cluster.open-cluster-management.io/unavailable"
        })
        .await;
    rig.submit("w", &[map(&rig, "a", "2")], json!({})).await;
    rig.lab().start_api_server("cluster").await.unwrap();
    rig.cluster.until(CONFIG_MAP, &rig.at("a"), |map| map["data"]["k"] == "2").await;
    rig.until_available("True").await;

    // Without the hub, the agent still repairs.
    rig.lab().stop_api_server("hub").await.unwrap();
    rig.cluster.delete(CONFIG_MAP, &rig.at("a")).await;
    rig.cluster.until(CONFIG_MAP, &rig.at("a"), |map| map["data"]["k"] == "2").await;
    rig.lab().start_api_server("hub").await.unwrap();
    rig.deliver("w", &[map(&rig, "a", "3")], json!({})).await;
    rig.until_available("True").await;
}
