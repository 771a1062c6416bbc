//! Killing the hub and the agent, and taking turns at leading.

use std::time::Duration;

use muster_api::builtin::{CONFIG_MAP, CSR, LEASE};
use muster_runtime::Scope;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::delivery::{map, ready};
use crate::support::*;

const HUB_LOCK: &str = "open-cluster-management-hub/muster-hub-lock";

/// Runs `goal` while killing both processes with SIGKILL: at first as soon as they have made one write,
/// and then ever later, since a process that has crashed may repeat writes.
/// Returns how often the hub and the agent were killed.
pub async fn while_crashing(rig: &Rig, goal: impl Future<Output = ()>) -> [usize; 2] {
    let (mut kills, mut written) = ([0, 0], [0, 0]);
    let killer = async {
        loop {
            for write in rig.writes().iter().filter(|write| write.code < 300 && !publishes(&write.resource)) {
                written[usize::from(!write.user.ends_with(HUB))] += 1;
            }
            for (index, process) in [HUB, AGENT].into_iter().enumerate() {
                if written[index] > kills[index] / 3 {
                    rig.kill(process).await;
                    if process == HUB {
                        rig.spawn_hub("")
                    } else {
                        rig.spawn_agent("")
                    }
                    (kills[index], written[index]) = (kills[index] + 1, 0);
                }
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::select! { biased; () = goal => {}, () = killer => {} }
    // The killer may have been stopped between a kill and the new start.
    for process in [HUB, AGENT] {
        rig.lab().kill(process).await.unwrap();
    }
    rig.start_hub("").await;
    rig.spawn_agent("");
    rig.lab().wait_ready(AGENT).await.unwrap();
    kills
}

/// A hub process that starts on a new port has to register its webhooks there.
fn publishes(resource: &str) -> bool {
    resource.ends_with("webhookconfigurations") || resource == "customresourcedefinitions"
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
    let writes: Vec<_> = rig.writes().into_iter().filter(|write| !publishes(&write.resource)).collect();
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
