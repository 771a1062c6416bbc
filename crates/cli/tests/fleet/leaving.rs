//! Detaching a cluster.

use muster_api::addon::v1alpha1::ManagedClusterAddOn;
use muster_api::builtin::*;
use muster_api::names::label;
use muster_api::{Key, Kind};
use muster_runtime::{Scope, account};
use serde_json::{Value, json};

use crate::delivery::{map, ready};
use crate::support::*;

async fn assert_no_rights_left(rig: &Rig) {
    for resource in [CLUSTER_ROLE, CLUSTER_ROLE_BINDING, ROLE_BINDING, LEASE] {
        let scope = Scope::all(resource).labelled(format!("{}={}", label::CLUSTER_NAME, rig.name));
        assert_eq!(rig.hub.list(scope).await, [] as [Value; 0]);
    }
    rig.hub.until_gone(CLUSTER_ROLE, "open-cluster-management:managedcluster:work").await;
}

#[tokio::test]
async fn a_cluster_leaves_in_order_and_says_what_is_in_the_way() {
    let rig = Rig::new().await;
    let name = &rig.name;
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "patch", "delete"]}]);
    let extra = json!({"metadata": {"labels": {label::AGGREGATE_TO_HUB: "true"}}, "rules": rules});
    rig.hub.apply(&account::role(&Key::global("extra-cleanup"), extra)).await;
    rig.start_hub("--cleanup-resource v1/secrets").await;
    rig.enrol("").await;
    rig.cluster.apply(&namespace(name)).await;
    for work in ["a-last", "b-first"] {
        rig.deliver(work, &[map(&rig, work, "1")], json!({})).await;
    }
    let priority =
        json!({"metadata": {"annotations": {"open-cluster-management.io/cleanup-priority": "100"}}});
    rig.hub.patch(WORK, &rig.at("a-last"), priority).await;
    let addons = ManagedClusterAddOn::RESOURCE;
    let held = json!({"namespace": name, "name": "logs", "finalizers": ["example.com/hold"]});
    rig.hub
        .apply(
            &json!({"apiVersion": addons.api_version(), "kind": addons.kind, "metadata": held, "spec": {}}),
        )
        .await;
    rig.hub
        .apply(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": name, "name": "extra"}}),
        )
        .await;
    rig.writes();

    muster(&rig.hub, &format!("detach {name} --timeout 3s"))
        .await
        .says(1, &["logs (finalizer example.com/hold)", "--force"]);
    assert_eq!(state(&rig.hub.get(CLUSTER, name).await, "Deleting"), "False/ResourceRemaining");
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("b-first")).await.is_object());
    rig.hub.patch(addons, &rig.at("logs"), json!({"metadata": {"finalizers": null}})).await;
    rig.hub.until_gone(CLUSTER, name).await;

    let deletions =
        rig.writes().into_iter().filter(|write| write.verb == "delete" && write.user.ends_with(HUB));
    let mut order: Vec<_> = deletions
        .map(|write| if write.resource == WORK.plural { write.name } else { write.resource })
        .collect();
    order.retain(|step| !step.starts_with("cluster") && step != "leases");
    order.dedup();
    assert_eq!(order, ["managedclusteraddons", "b-first", "a-last", "secrets", "rolebindings", "namespaces"]);
    assert_no_rights_left(&rig).await;
    rig.hub.until_gone(NAMESPACE, name).await;
    assert!(
        rig.cluster.get(CONFIG_MAP, &rig.at("a-last")).await.is_null()
            && rig.cluster.list(Scope::all(RECORD)).await.is_empty()
    );
    rig.hub.delete(CLUSTER_ROLE, "extra-cleanup").await;

    // It stays away, until someone joins it again.
    rig.until_logged(AGENT, "the hub has no cluster").await;
    assert!(rig.hub.get(CLUSTER, name).await.is_null());
    rig.join("").await.ok();
    muster(&rig.hub, &format!("accept {name}")).await.ok();
    rig.deliver("again", &[map(&rig, "again", "1")], json!({})).await;
}

#[tokio::test]
async fn an_offline_cluster_shows_what_would_be_orphaned_and_force_finishes() {
    let rig = ready().await;
    let name = &rig.name;
    rig.deliver("shop", &[map(&rig, "prices", "1")], json!({})).await;
    rig.kill(AGENT).await;
    rig.hub.patch(CLUSTER, name, json!({"spec": {"leaseDurationSeconds": 1}})).await;
    rig.until_available("Unknown").await;

    let orphan = format!("ConfigMap {}", rig.at("prices"));
    muster(&rig.hub, &format!("detach {name}")).await.says(1, &["would orphan 1 object", &orphan, "--force"]);
    assert!(rig.hub.get(CLUSTER, name).await["metadata"]["deletionTimestamp"].is_null());

    rig.hub.delete(CLUSTER, name).await;
    let cluster = rig.hub.until_state(CLUSTER, name, "Deleting", "False").await;
    assert!(text(&condition(&cluster, "Deleting")["message"]).contains("muster detach --force"), "{cluster}");
    muster(&rig.hub, &format!("detach {name} --force --keep-namespace"))
        .await
        .says(0, &["is detached", &orphan]);
    assert_no_rights_left(&rig).await;
    assert_eq!(rig.hub.get(NAMESPACE, name).await["status"]["phase"], "Active");
    assert!(
        rig.hub.list(Scope::all(WORK)).await.is_empty()
            && rig.cluster.get(CONFIG_MAP, &rig.at("prices")).await.is_object()
    );
}

#[tokio::test]
async fn a_cluster_that_loses_its_finalizers_still_loses_its_rights() {
    let rig = Rig::joined().await;
    rig.kill(HUB).await;
    rig.hub.sweep(Scope::all(CLUSTER)).await;
    rig.start_hub("").await;
    let binding = rig.at(&format!("open-cluster-management:managedcluster:{}:work", rig.name));
    rig.hub.until_gone(ROLE_BINDING, &binding).await;
    rig.hub.until_gone(CLUSTER_ROLE, &format!("open-cluster-management:managedcluster:{}", rig.name)).await;
    assert!(rig.hub.get(NAMESPACE, &rig.name).await.is_object());
}
