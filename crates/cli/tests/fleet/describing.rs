//! What the hub learns about a cluster: its resources, its claims, its product, and whether it is alive.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use muster_api::Kind;
use muster_api::builtin::{CONFIG_MAP, LEASE, NAMESPACE, NODE};
use muster_api::claim::{ClusterClaim, ClusterProperty};
use muster_api::lease::micro_time;
use muster_runtime::Scope;
use serde_json::{Value, json};

use crate::support::*;

const AVAILABLE: &str = "ManagedClusterConditionAvailable";
const CLOCK: &str = "ManagedClusterConditionClockSynced";

async fn until_claim(rig: &Rig, name: &str, value: &str) -> Value {
    let claim = json!({"name": name, "value": value});
    rig.hub
        .until(CLUSTER, &rig.name, |c| {
            c["status"]["clusterClaims"].as_array().is_some_and(|all| all.contains(&claim))
        })
        .await
}

fn claim_names(cluster: &Value) -> Vec<&str> {
    cluster["status"]["clusterClaims"].as_array().unwrap().iter().map(|claim| text(&claim["name"])).collect()
}

#[tokio::test]
async fn nodes_claims_and_properties_reach_the_hub() {
    let rig = Rig::joined().await;
    for (name, cordoned, amounts) in [
        ("gpu", false, json!({"cpu": "7500m", "memory": "30Gi", "nvidia.com/gpu": "4"})),
        ("cordoned", true, json!({"cpu": "4", "memory": "2048Mi"})),
    ] {
        let metadata = json!({"name": name, "labels": {"eks.amazonaws.com/nodegroup": "a"}});
        let spec = json!({"providerID": format!("aws:///eu-west-1a/{name}"), "unschedulable": cordoned});
        rig.cluster
            .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec}))
            .await;
        rig.cluster.patch_status(NODE, name, json!({"capacity": amounts, "allocatable": amounts})).await;
    }
    let capacity = json!({"cpu": "11500m", "memory": "32Gi", "nvidia.com/gpu": "4"});
    let cluster =
        rig.hub.until(CLUSTER, &rig.name, |cluster| cluster["status"]["capacity"] == capacity).await;
    assert_eq!(
        cluster["status"]["allocatable"],
        json!({"cpu": "7500m", "memory": "30Gi", "nvidia.com/gpu": "4"})
    );
    assert!(text(&cluster["status"]["version"]["kubernetes"]).starts_with("v1."));
    until_claim(&rig, "product.open-cluster-management.io", "EKS").await;
    until_claim(&rig, "platform.open-cluster-management.io", "AWS").await;
    until_claim(&rig, "id.k8s.io", text(&rig.cluster.get(NAMESPACE, "kube-system").await["metadata"]["uid"]))
        .await;

    for (resource, name, value, labels) in [
        (ClusterClaim::RESOURCE, "private", "x", json!({"open-cluster-management.io/spoke-only": ""})),
        (ClusterClaim::RESOURCE, "a-rack", "claim", json!({})),
        (ClusterProperty::RESOURCE, "a-rack", "property", json!({})),
    ] {
        let metadata = json!({"name": name, "labels": labels});
        rig.cluster.apply(&json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": metadata, "spec": {"value": value}})).await;
    }
    assert_eq!(claim_names(&until_claim(&rig, "a-rack", "property").await)[4..], ["a-rack"]);

    // A node's heartbeat is no news.
    rig.assert_quiet().await;
    rig.cluster.patch_status(NODE, "gpu", json!({"conditions": [{"type": "Ready", "status": "True"}]})).await;
    rig.hub.patch_status(CLUSTER, &rig.name, json!({"capacity": {"socket_worker": "2"}})).await;
    rig.cluster.delete(NODE, "gpu").await;
    let capacity = json!({"cpu": "4", "memory": "2Gi", "socket_worker": "2"});
    rig.hub.until(CLUSTER, &rig.name, |cluster| cluster["status"]["capacity"] == capacity).await;
    assert_eq!(rig.writes().len(), 1);
    for resource in [NODE, ClusterClaim::RESOURCE, ClusterProperty::RESOURCE] {
        rig.cluster.sweep(Scope::all(resource)).await;
    }
}

#[tokio::test]
async fn microshift_is_not_taken_for_openshift_3() {
    let mut rig = Rig::joined().await;
    rig.spoil();
    let define = async |group: &str, kind: &str| {
        let plural = format!("{}s", kind.to_lowercase());
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": versions});
        let metadata = json!({"name": format!("{plural}.{group}")});
        rig.cluster.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})).await;
    };
    let restarted = async |claim, value| {
        rig.kill(AGENT).await;
        rig.spawn_agent("");
        until_claim(&rig, claim, value).await
    };
    define("project.openshift.io", "Project").await;
    rig.cluster
        .apply(
            &json!({"apiVersion": "project.openshift.io/v1", "kind": "Project", "metadata": {"name": "p"}}),
        )
        .await;
    restarted("version.openshift.io", "3").await;

    rig.cluster.apply(&config_map("kube-public/microshift-version", json!({"version": "4.16.2"}))).await;
    let cluster = restarted("version.microshift.io", "4.16.2").await;
    assert!(!claim_names(&cluster).contains(&"version.openshift.io"));
    until_claim(&rig, "product.open-cluster-management.io", "MicroShift").await;

    rig.cluster.delete(CONFIG_MAP, "kube-public/microshift-version").await;
    define("config.openshift.io", "ClusterVersion").await;
    let history =
        json!([{"state": "Partial", "version": "4.18.0"}, {"state": "Completed", "version": "4.17.9"}]);
    let version = json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterVersion", "metadata": {"name": "version"},
                         "spec": {"clusterID": "the-id"}, "status": {"history": history}});
    rig.cluster.apply(&version).await;
    restarted("version.openshift.io", "4.17.9").await;
    until_claim(&rig, "id.k8s.io", "the-id").await;
}

#[tokio::test]
async fn a_lease_is_judged_by_when_the_hub_saw_it_change() {
    let rig = Rig::joined().await;
    let (name, lease) = (&rig.name, rig.at("managed-cluster-lease"));
    rig.kill(AGENT).await;
    rig.kill(HUB).await;

    // The test now plays an agent whose clock is a day behind, towards a hub that has just restarted.
    let beat = async || {
        let yesterday = micro_time(Timestamp::now() - SignedDuration::from_hours(24));
        rig.hub.patch(LEASE, &lease, json!({"spec": {"renewTime": yesterday}})).await;
    };
    beat().await;
    let before = rig.hub.patch(CLUSTER, name, json!({"spec": {"leaseDurationSeconds": 1}})).await;
    rig.start_hub("").await;
    for _ in 0..16 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        beat().await;
    }
    let cluster = rig.hub.until_state(CLUSTER, name, CLOCK, "False/ManagedClusterClockOutOfSync").await;
    assert_eq!(condition(&cluster, AVAILABLE), condition(&before, AVAILABLE));

    let cluster = rig.until_available("Unknown/ManagedClusterLeaseUpdateStopped").await;
    let taint = &cluster["spec"]["taints"][0];
    assert_eq!(
        [&taint["key"], &taint["effect"]],
        ["cluster.open-cluster-management.io/unreachable", "NoSelect"]
    );
    assert!(taint["timeAdded"].is_string());
    muster(&rig.hub, "status").await.says(1, &["No heartbeat"]);

    rig.spawn_agent("");
    rig.hub
        .until(CLUSTER, name, |c| {
            c["spec"]["taints"] == json!([])
                && [AVAILABLE, CLOCK].iter().all(|kind| state(c, kind).starts_with("True"))
        })
        .await;
}
