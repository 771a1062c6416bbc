//! Limits on what a work may do: executors, adoption, sealed values, and eviction. Also taking over.

use muster_api::Key;
use muster_api::builtin::{CONFIG_MAP, SECRET};
use muster_api::names::annotation::{AGENT_KEY, INTENT, RELEASE_EVICTION};
use muster_runtime::seal::{PublicKey, seal_secret};
use muster_runtime::{Request, Scope, account};
use serde_json::{Value, json};

use crate::delivery::{manifest_status, map, ready, withdraw};
use crate::reporting::until_health;
use crate::support::*;

#[tokio::test]
async fn a_work_can_do_no_more_than_its_executor() {
    let rig = ready().await;
    let executor = Key::new(&rig.name, "deployer");
    let spec = json!({"executor": {"subject": {"type": "ServiceAccount", "serviceAccount": {"namespace": rig.name, "name": "deployer"}}}});
    rig.submit("w", &[map(&rig, "a", "1")], spec.clone()).await;
    until_health(&rig, "w", "False/RbacForbidden", "may not create configmaps").await;
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await.is_null());

    let verbs = ["get", "create", "update", "patch", "delete"];
    let rules = json!({"rules": [{"apiGroups": ["", "rbac.authorization.k8s.io"], "resources": ["configmaps", "roles"], "verbs": verbs}]});
    for object in account::grant(&executor, rules, &[account::subject(&executor)]) {
        rig.cluster.apply(&object).await;
    }
    let role = |resource| {
        account::role(
            &Key::new(&rig.name, resource),
            json!({"rules": [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]}),
        )
    };
    rig.submit("w", &[map(&rig, "a", "1"), role("configmaps"), role("secrets")], spec).await;
    let work = until_health(&rig, "w", "False/RbacForbidden", "may not grant it").await;
    assert_eq!(
        [0, 1, 2].map(|ordinal| state(manifest_status(&work, ordinal), "Applied").starts_with("True")),
        [true, true, false]
    );
}

#[tokio::test]
async fn what_existed_before_is_adopted_as_far_as_the_work_allows() {
    let rig = ready().await;
    for name in ["same", "other"] {
        rig.cluster.apply(&map(&rig, name, name)).await;
    }
    let manifests = [map(&rig, "new", "1"), map(&rig, "same", "same"), map(&rig, "other", "ours")];
    for (limit, expected) in [
        ("nevr", ["refused"; 3]),
        ("never", ["made", "refused", "refused"]),
        ("if-same", ["made", "adopted", "refused"]),
        ("always", ["made", "adopted", "adopted"]),
    ] {
        rig.submit_with("w", json!({"muster.dev/adopt": limit}), &manifests, json!({})).await;
        let outcome = |entry: &Value| match (&*state(entry, "Applied"), &*state(entry, "Adopted")) {
            ("True/AppliedManifestComplete", "True/PreExisting") => "adopted",
            ("True/AppliedManifestComplete", _) => "made",
            ("False/AppliedManifestFailed", _) => "refused",
            _ => "",
        };
        rig.hub
            .until(WORK, &rig.at("w"), |work| {
                [0, 1, 2].map(|ordinal| outcome(manifest_status(work, ordinal))) == expected
            })
            .await;
        assert_eq!(
            rig.cluster.get(CONFIG_MAP, &rig.at("other")).await["data"]["k"] == "ours",
            limit == "always"
        );
    }
    // With nothing read beforehand, the server's answer tells.
    rig.cluster.apply(&map(&rig, "unseen", "theirs")).await;
    let work = rig.deliver("plain", &[map(&rig, "unseen", "ours")], json!({})).await;
    assert_eq!(state(manifest_status(&work, 0), "Adopted"), "True/PreExisting");
}

#[tokio::test]
async fn sealed_values_open_on_the_cluster_and_do_not_come_back() {
    let rig = ready().await;
    let key =
        PublicKey::parse(text(&rig.hub.get(CLUSTER, &rig.name).await["metadata"]["annotations"][AGENT_KEY]))
            .unwrap();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": rig.name, "name": "db"}, "stringData": {"password": "hunter2"}});
    let sealed = seal_secret(secret, &rig.name, &key).unwrap();
    let mut copied = sealed.clone();
    copied["metadata"]["name"] = "mine".into();
    let rules = json!([{"type": "JSONPaths", "jsonPaths": [{"name": "leak", "path": ".data.password"}]}]);
    let spec = json!({"manifestConfigs": [{"resourceIdentifier": {"resource": "secrets", "namespace": "*", "name": "*"}, "feedbackRules": rules}]});
    rig.submit("w", &[sealed, copied], spec).await;
    let work = until_health(&rig, "w", "False/ManifestInvalid", "sealed for another").await;
    assert_eq!(rig.cluster.get(SECRET, &rig.at("db")).await["data"], json!({"password": "aHVudGVyMg=="}));
    assert!(
        !work.to_string().contains("aHVudGVyMg") && rig.cluster.get(SECRET, &rig.at("mine")).await.is_null()
    );
}

#[tokio::test]
async fn a_lone_vanished_work_is_evicted_but_a_mass_loss_is_held() {
    let rig = ready().await;
    for name in ["a", "b", "c"] {
        rig.deliver(name, &[map(&rig, name, "1")], json!({})).await;
    }
    // As after restoring the hub from a backup, the works are simply not there.
    let lose = async |names: &[&str]| {
        rig.kill(AGENT).await;
        for name in names {
            rig.hub.sweep(Scope::one(WORK, &Key::new(&rig.name, *name))).await;
        }
        rig.spawn_agent("--eviction-grace 2s");
    };
    lose(&["a"]).await;
    rig.cluster.until_gone(CONFIG_MAP, &rig.at("a")).await;

    lose(&["b", "c"]).await;
    rig.hub.until_state(CLUSTER, &rig.name, "EvictionHeld", "True/WorksVanished").await;
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    assert!(
        rig.cluster.get(CONFIG_MAP, &rig.at("b")).await.is_object()
            && rig.cluster.get(CONFIG_MAP, &rig.at("c")).await.is_object()
    );

    rig.deliver("b", &[map(&rig, "b", "1")], json!({})).await;
    let cluster = rig
        .hub
        .until(CLUSTER, &rig.name, |c| {
            text(&condition(c, "EvictionHeld")["message"]).ends_with("They are: c")
        })
        .await;
    let id = &text(&condition(&cluster, "EvictionHeld")["message"]).split_once('=').unwrap().1[..8];
    rig.hub.patch(CLUSTER, &rig.name, json!({"metadata": {"annotations": {RELEASE_EVICTION: id}}})).await;
    rig.cluster.until_gone(CONFIG_MAP, &rig.at("c")).await;
    rig.hub.until_state(CLUSTER, &rig.name, "EvictionHeld", "False").await;
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("b")).await.is_object());
}

/// Upstream's agent is not at hand, so what muster's left is turned into what that one leaves.
#[tokio::test]
async fn an_agent_takes_over_from_upstreams_without_touching_anything() {
    let rig = ready().await;
    let both = config_map(&rig.at("a"), json!({"kept": "1", "dropped": "1"}));
    rig.deliver("w", &[both], json!({})).await;
    rig.kill(AGENT).await;
    let record = text(&rig.cluster.list(Scope::all(RECORD)).await[0]["metadata"]["name"]).to_owned();
    rig.cluster.patch(RECORD, &record, json!({"metadata": {"annotations": {INTENT: null}}})).await;
    rig.cluster
        .patch(
            SECRET,
            "open-cluster-management-agent/hub-kubeconfig-secret",
            json!({"data": {"muster-state": null}}),
        )
        .await;
    let mut object = rig.cluster.get(CONFIG_MAP, &rig.at("a")).await;
    rig.cluster.delete(CONFIG_MAP, &rig.at("a")).await;
    object["metadata"] = json!({"name": "a", "ownerReferences": object["metadata"]["ownerReferences"]});
    let theirs: Value = rig
        .cluster
        .client
        .ask(&Request::create(CONFIG_MAP, &rig.name, &object).query("fieldManager", "work"))
        .await
        .unwrap();
    let identity = crate::identity::stored(&rig).await;

    rig.spawn_agent("");
    rig.lab().wait_ready(AGENT).await.unwrap();
    rig.assert_quiet().await;
    assert_eq!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await, theirs);
    assert_eq!(crate::identity::stored(&rig).await["agent-name"], identity["agent-name"]);

    rig.deliver("w", &[config_map(&rig.at("a"), json!({"kept": "2"}))], json!({})).await;
    assert_eq!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await["data"], json!({"kept": "2"}));
    withdraw(&rig, "w").await;
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await.is_null());

    // Back with an agent that offers nothing, a work that counts on a limit is refused.
    rig.kill(AGENT).await;
    let cluster = rig.hub.get(CLUSTER, &rig.name).await;
    let others: Vec<_> = cluster["status"]["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|c| c["type"] != "AgentFeatures")
        .collect();
    rig.hub.patch_status(CLUSTER, &rig.name, json!({"conditions": others})).await;
    let metadata =
        json!({"namespace": rig.name, "name": "limited", "annotations": {"muster.dev/adopt": "never"}});
    let spec = json!({"workload": {"manifests": [map(&rig, "a", "1")]}});
    let work =
        json!({"apiVersion": WORK.api_version(), "kind": WORK.kind, "metadata": metadata, "spec": spec});
    let refusal = async || rig.hub.try_apply(&work).await.unwrap_err().to_string();
    assert!(refusal().await.contains("does not offer adoption-limit"));
    // So is an edit that adds only the annotation, whether or not there were others.
    for annotations in [json!({}), json!({"note": "1"})] {
        rig.submit_with("limited", annotations, &[map(&rig, "a", "1")], json!({})).await;
        assert!(refusal().await.contains("does not offer adoption-limit"));
    }
}
