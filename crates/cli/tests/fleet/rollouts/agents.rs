//! A rollout from end to end: the real scheduler, and a real agent on each of two clusters.

use muster_api::Kind;
use muster_api::builtin::CONFIG_MAP;
use muster_api::cluster_set::ManagedClusterSetBinding;
use muster_api::names::annotation::ROLLBACK;
use muster_fleet::rollout::revision;
use muster_runtime::Scope;
use serde_json::json;

use super::progressive;
use super::stage::*;
use crate::crashes::{assert_settled, while_crashing};
use crate::support::*;

const SECOND_AGENT: &str = "muster-second-agent";

#[tokio::test]
async fn a_rollout_over_two_agents_stops_at_a_failure_and_survives_a_crash_after_any_write() {
    // The hub's own control plane is the second cluster, and its name sorts last.
    let mut stage = Stage { rig: Rig::joined().await };
    stage.rig.spoil();
    let (rig, hub, second) = (&stage.rig, &stage.rig.hub, stage.cluster('b'));
    let (token, account) = (rig.token().await, rig.account(SECOND_AGENT));
    muster(hub, &format!("join --name {second} --token {token} --write-kubeconfig {account}")).await.ok();
    rig.spawn(SECOND_AGENT, &format!("agent --kubeconfig {account}"));
    muster(hub, &format!("accept {second}")).await.ok();
    for (resource, name, spec) in [
        (ManagedClusterSetBinding::RESOURCE, "global", json!({"clusterSet": "global"})),
        (PLACEMENTS, "p", json!({})),
    ] {
        let mut created = object(resource, json!({"namespace": rig.name, "name": name}));
        created["spec"] = spec;
        hub.apply(&created).await;
    }
    hub.until(PLACEMENTS, &rig.at("p"), |p| p["status"]["numberOfSelectedClusters"] == 2).await;
    let set =
        |version| stage.set(version, progressive(json!({"maxConcurrency": 1})), json!({ROLLBACK: "auto"}));
    let delivered =
        async || (rig.cluster.get(CONFIG_MAP, "default/web").await, hub.get(CONFIG_MAP, "default/web").await);

    let [kills, _] = while_crashing(rig, async {
        for version in ["1", "2"] {
            hub.apply(&set(version)).await;
            hub.until(CONFIG_MAP, "default/web", |map| map["data"]["version"] == version).await;
            assert_eq!(delivered().await.0["data"]["version"], version, "the second cluster went first");
            stage.until("Complete", "2 of 2").await;
        }
    })
    .await;
    assert!(kills >= 4, "the hub was killed {kills} times");
    assert_eq!(stage.works().await.len(), 2);
    assert_eq!(hub.list(Scope::all(revision::RESOURCE).within(&rig.name)).await.len(), 2);
    assert_settled(rig).await;

    // The first cluster's server refuses this one, so the second never sees it.
    let (before, untouched) = (delivered().await, stage.work('b', |_| true).await);
    let mut broken = set("3");
    broken["spec"]["manifestWorkTemplate"]["workload"]["manifests"][0]["data"]["no spaces"] = "".into();
    hub.apply(&broken).await;
    stage.rollout("status").await.says(1, &["no spaces"]);
    stage.until("Complete", "2 of 2").await;
    assert_eq!(delivered().await, before);
    assert_eq!(
        stage.work('b', |_| true).await["metadata"]["generation"],
        untouched["metadata"]["generation"]
    );

    muster(hub, &format!("delete rollout web -n {}", rig.name)).await.ok();
    assert_eq!(delivered().await, Default::default());
}
