//! Cluster sets, their bindings, and what their members get.

use muster_api::builtin::NAMESPACE;
use muster_api::cluster_set::{ManagedClusterSet, ManagedClusterSetBinding};
use muster_api::names::set::{BOUND, EMPTY};
use muster_api::names::{annotation, label};
use muster_api::profile::ClusterProfile;
use muster_api::{Kind, Resource};
use muster_runtime::{Request, Scope};
use serde_json::{Value, json};

use crate::support::*;

const SET: &Resource = ManagedClusterSet::RESOURCE;
const BINDING: &Resource = ManagedClusterSetBinding::RESOURCE;
const PROFILE: &Resource = ClusterProfile::RESOURCE;

fn object(resource: &Resource, place: &str, spec: Value) -> Value {
    let metadata = match place.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": place}),
    };
    json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": metadata, "spec": spec})
}

fn selecting(selector: Value) -> Value {
    json!({"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": selector}})
}

fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

async fn until_counted(rig: &Rig, set: &str, members: usize) -> Value {
    let message = format!("{members} ManagedClusters selected");
    rig.hub.until(SET, set, |set| condition(set, EMPTY)["message"] == *message).await
}

async fn tidy(rig: &Rig) {
    rig.kill(HUB).await;
    for resource in [BINDING, SET, PROFILE] {
        rig.hub.sweep(Scope::all(resource)).await;
    }
}

#[tokio::test]
async fn sets_count_their_members_and_bindings_follow_their_sets() {
    let rig = Rig::new().await;
    rig.start_hub("").await;
    let (hub, binding) = (&rig.hub, rig.at("shop"));
    hub.apply(&namespace(&rig.name)).await;
    hub.apply(&object(BINDING, &binding, json!({"clusterSet": "shop"}))).await;
    hub.until_state(BINDING, &binding, BOUND, "False/ClusterSetNotFound").await;
    hub.apply(&object(SET, "shop", json!({}))).await;
    hub.until_state(BINDING, &binding, BOUND, "True/ClusterSetBound").await;
    hub.until_state(SET, "shop", EMPTY, "True/NoClusterMatched").await;

    rig.writes();
    let names: Vec<_> = (0..60).map(|number| format!("{}-{number}", rig.name)).collect();
    let creations = names.iter().map(async |name| {
        hub.client.send(&Request::create(CLUSTER, "", &object(CLUSTER, name, json!({})))).await.unwrap();
    });
    futures::future::join_all(creations).await;
    until_counted(&rig, "global", 60).await;
    until_counted(&rig, "default", 60).await;
    let counts = rig.writes().iter().filter(|write| write.resource == "managedclustersets").count();
    assert!(counts < 60, "{counts} writes for 120 changes of membership");

    hub.patch(CLUSTER, &names[0], labels(json!({label::CLUSTER_SET: "shop", "region": "eu"}))).await;
    hub.patch(CLUSTER, &names[1], labels(json!({"region": "eu"}))).await;
    hub.apply(&object(SET, "eu", selecting(json!({"matchLabels": {"region": "eu"}})))).await;
    for (set, members) in [("shop", 1), ("eu", 2), ("default", 59)] {
        assert_eq!(state(&until_counted(&rig, set, members).await, EMPTY), "False/ClustersSelected");
    }
    muster(hub, "get sets").await.says(0, &["region=eu", "everything", "59 ManagedClusters selected"]);
    assert_eq!(muster(hub, "get clusterset/eu -o json").await.ok().json()["metadata"]["name"], "eu");
    muster(hub, "get managedclustersets us").await.says(1, &["no set \"us\""]);

    let invalid = selecting(json!({"matchExpressions": [{"key": "region", "operator": "Near"}]}));
    hub.apply(&object(SET, "eu", invalid)).await;
    hub.until_state(SET, "eu", EMPTY, "True/InvalidSelector").await;
    muster(hub, "get set eu").await.says(0, &["\"Near\" on \"region\" is not an operator"]);
    hub.delete(CLUSTER, &names[1]).await;
    until_counted(&rig, "global", 59).await;
    hub.delete(SET, "shop").await;
    hub.until_state(BINDING, &binding, BOUND, "False/ClusterSetNotFound").await;
    rig.assert_quiet().await;
    tidy(&rig).await;
}

#[tokio::test]
async fn built_in_sets_come_back_unless_told_not_to() {
    let rig = Rig::new().await;
    rig.start_hub("").await;
    let (hub, edit) = (&rig.hub, json!({"spec": selecting(json!({"matchLabels": {"a": "b"}}))}));
    for name in ["default", "global"] {
        let made = hub.until_state(SET, name, EMPTY, "True/NoClusterMatched").await;
        assert_eq!(made["metadata"]["labels"][label::CLUSTER_NAME], "");
        hub.patch(SET, name, edit.clone()).await;
        hub.until(SET, name, |set| set["spec"] == made["spec"]).await;
        hub.delete(SET, name).await;
        hub.until(SET, name, |set| {
            set["spec"] == made["spec"] && set["metadata"]["uid"] != made["metadata"]["uid"]
        })
        .await;
    }
    hub.patch(SET, "global", json!({"metadata": {"annotations": {annotation::AUTO_UPDATE: "false"}}})).await;
    hub.patch(SET, "global", edit.clone()).await;
    assert_eq!(hub.until_state(SET, "global", EMPTY, "True").await["spec"], edit["spec"]);
    tidy(&rig).await;
}

#[tokio::test]
async fn managed_namespaces_are_made_reported_and_withdrawn_but_not_deleted() {
    let rig = Rig::joined().await;
    let [a, b] = ["a", "b"].map(|suffix| format!("{}-{suffix}", rig.name));
    let until_listed = async |wanted: &[(&str, &str)]| {
        let listed = |cluster: &Value| {
            let entries = cluster["status"]["managedNamespaces"].as_array().cloned().unwrap_or_default();
            entries.iter().all(|entry| state(entry, "NamespaceAvailable") == "True/NamespaceApplied")
                && entries
                    .iter()
                    .map(|entry| (text(&entry["clusterSet"]), text(&entry["name"])))
                    .eq(wanted.iter().copied())
        };
        rig.hub.until(CLUSTER, &rig.name, listed).await;
    };
    let until_marked = async |name: &str, wanted: &str| {
        let marked = |namespace: &Value| {
            let mut labels = namespace["metadata"]["labels"].as_object().into_iter().flatten();
            labels.any(|(key, value)| {
                key.starts_with("clusterset.open-cluster-management.io/") && value == wanted
            })
        };
        assert_eq!(rig.cluster.until(NAMESPACE, name, marked).await["status"]["phase"], "Active");
    };

    rig.hub.apply(&object(SET, "shop", json!({"managedNamespaces": [{"name": b}, {"name": a}]}))).await;
    rig.hub.patch(CLUSTER, &rig.name, labels(json!({label::CLUSTER_SET: "shop"}))).await;
    let mut everyone = selecting(json!({}));
    everyone["managedNamespaces"] = json!([{"name": b}]);
    rig.hub.apply(&object(SET, "all", everyone)).await;
    until_listed(&[("all", &b), ("shop", &a), ("shop", &b)]).await;
    until_marked(&a, "true").await;
    rig.assert_quiet().await;

    rig.hub.patch(CLUSTER, &rig.name, labels(json!({label::CLUSTER_SET: "default"}))).await;
    until_listed(&[("all", &b)]).await;
    until_marked(&a, "false").await;
    until_marked(&b, "true").await;

    // A set that goes while the hub is down is noticed too.
    rig.kill(HUB).await;
    rig.hub.delete(SET, "all").await;
    rig.start_hub("").await;
    until_listed(&[]).await;
    until_marked(&b, "false").await;
    tidy(&rig).await;
}

#[tokio::test]
async fn profiles_follow_bindings_sets_and_clusters_and_spare_other_managers() {
    let rig = Rig::joined().await;
    let (hub, name) = (&rig.hub, &rig.name);
    let [team, rival] = ["team", "rival"].map(|suffix| format!("{name}-{suffix}"));
    let [ours, theirs] = [&team, &rival].map(|namespace| format!("{namespace}/{name}"));
    let bind = async |namespace: &str, set: &str| {
        hub.apply(&object(BINDING, &format!("{namespace}/{set}"), json!({"clusterSet": set}))).await;
    };
    hub.apply(&namespace(&team)).await;
    hub.apply(&namespace(&rival)).await;
    let foreign = hub.apply(&object(PROFILE, &theirs, json!({"clusterManager": {"name": "another"}}))).await;
    bind(&rival, "global").await;
    bind(&team, "default").await;

    let cluster = hub.until(CLUSTER, name, |cluster| cluster["status"]["clusterClaims"].is_array()).await;
    let mirrors = |profile: &Value| profile["status"]["properties"] == cluster["status"]["clusterClaims"];
    let profile = hub.until(PROFILE, &ours, mirrors).await;
    let manager = "open-cluster-management";
    let marks =
        json!({label::PROFILE_MANAGER: manager, label::PROFILE_SET: "default", label::CLUSTER_NAME: name});
    assert_eq!(profile["metadata"]["labels"], marks);
    assert_eq!(profile["spec"], json!({"displayName": name, "clusterManager": {"name": manager}}));
    assert_eq!(profile["status"]["version"], cluster["status"]["version"]);
    assert_eq!(state(&profile, "ControlPlaneHealthy"), "True/ManagedClusterAvailable");
    assert_eq!(state(&profile, "Joined"), "True/ManagedClusterJoined");

    hub.delete(PROFILE, &ours).await;
    hub.until(PROFILE, &ours, mirrors).await;
    hub.patch(PROFILE, &ours, labels(Value::Null)).await;
    hub.until(PROFILE, &ours, |profile| profile["metadata"]["labels"] == marks).await;
    rig.kill(AGENT).await;
    let providers = json!([{"name": "vault"}]);
    hub.patch_status(PROFILE, &ours, json!({"accessProviders": providers})).await;
    hub.patch_status(CLUSTER, name, json!({"version": {"kubernetes": "v9"}})).await;
    let profile =
        hub.until(PROFILE, &ours, |profile| profile["status"]["version"]["kubernetes"] == "v9").await;
    assert_eq!(profile["status"]["accessProviders"], providers);
    rig.assert_quiet().await;

    hub.patch(CLUSTER, name, labels(json!({label::CLUSTER_SET: "shop"}))).await;
    hub.until_gone(PROFILE, &ours).await;
    bind(&team, "shop").await;
    hub.apply(&object(SET, "shop", json!({}))).await;
    hub.until(PROFILE, &ours, |profile| profile["metadata"]["labels"][label::PROFILE_SET] == "shop").await;
    hub.delete(BINDING, &format!("{team}/shop")).await;
    hub.until_gone(PROFILE, &ours).await;
    bind(&team, "global").await;
    hub.until(PROFILE, &ours, mirrors).await;
    hub.delete(CLUSTER, name).await;
    hub.until_gone(PROFILE, &ours).await;
    assert_eq!(hub.get(PROFILE, &theirs).await, foreign);
    tidy(&rig).await;
}
