//! Placements, their decisions, and `muster get placement`. The clusters are plain objects without agents.

use futures::future::join_all;
use muster_api::builtin::CLUSTER_ROLE;
use muster_api::cluster_set::ManagedClusterSetBinding;
use muster_api::names::annotation::SCHEDULING_DISABLE;
use muster_api::names::label::{DECISION_GROUP_INDEX, DECISION_GROUP_NAME, PLACEMENT as OWNER};
use muster_api::names::placement::{EVALUATED, MISCONFIGURED, SATISFIED};
use muster_api::placement::{Placement, PlacementDecision};
use muster_api::score::AddOnPlacementScore;
use muster_api::{Kind, Resource};
use muster_runtime::{Request, Scope};
use serde_json::{Value, json};

use crate::support::*;

const BINDING: &Resource = ManagedClusterSetBinding::RESOURCE;
const PLACEMENT: &Resource = Placement::RESOURCE;
const DECISION: &Resource = PlacementDecision::RESOURCE;
const SCORE: &Resource = AddOnPlacementScore::RESOURCE;

/// A running hub and a namespace bound to every cluster. Clusters go by short names here.
struct Scene(Rig);

impl Scene {
    async fn new(clusters: &[(&str, Value)]) -> Self {
        let scene = Self(Rig::new().await);
        scene.0.start_hub("").await;
        scene.0.hub.apply(&namespace(&scene.0.name)).await;
        scene
            .create(BINDING, &scene.0.name, json!({"name": "global"}), json!({"clusterSet": "global"}))
            .await;
        join_all(clusters.iter().map(|(name, labels)| scene.add(name, labels))).await;
        scene
    }

    fn cluster(&self, short: &str) -> String {
        format!("{}-{short}", self.0.name)
    }

    async fn create(&self, resource: &Resource, namespace: &str, metadata: Value, spec: Value) {
        let mut object =
            json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": metadata});
        if !spec.is_null() {
            object["spec"] = spec;
        }
        self.0.hub.client.send(&Request::create(resource, namespace, &object)).await.unwrap();
    }

    async fn add(&self, short: &str, labels: &Value) {
        self.create(CLUSTER, "", json!({"name": self.cluster(short), "labels": labels}), json!({})).await;
    }

    /// The placement tolerates the clusters' having no agents.
    async fn place(&self, name: &str, mut spec: Value) {
        let silent = json!({"key": "cluster.open-cluster-management.io/unreachable", "operator": "Exists"});
        spec["tolerations"] =
            spec["tolerations"].as_array().into_iter().flatten().cloned().chain([silent]).collect();
        self.create(PLACEMENT, &self.0.name, json!({"name": name}), spec).await;
    }

    async fn edit(&self, name: &str, patch: Value) {
        self.0.hub.patch(PLACEMENT, &self.0.at(name), patch).await;
    }

    async fn until(&self, name: &str, kind: &str, wanted: &str) -> Value {
        self.0.hub.until_state(PLACEMENT, &self.0.at(name), kind, wanted).await
    }

    /// The short names in each decision, with `|` between decisions.
    async fn listed(&self, name: &str) -> String {
        let decisions = self
            .0
            .hub
            .list(Scope::all(DECISION).within(&self.0.name).labelled(format!("{OWNER}={name}")))
            .await;
        let page = |decision: &Value| {
            let entries = decision["status"]["decisions"].as_array().into_iter().flatten();
            entries
                .map(|entry| text(&entry["clusterName"]).replace(&self.cluster(""), ""))
                .collect::<String>()
        };
        decisions.iter().map(page).collect::<Vec<_>>().join("|")
    }

    async fn until_listed(&self, name: &str, wanted: &str) {
        eventually(wanted, async || {
            Some(self.listed(name).await).filter(|now| now != wanted).map_or(Ok(()), Err)
        })
        .await;
    }

    async fn tidy(self) {
        self.0.kill(HUB).await;
        for resource in [PLACEMENT, DECISION, SCORE, BINDING] {
            self.0.hub.sweep(Scope::all(resource)).await;
        }
    }
}

fn selecting(selector: Value) -> Value {
    json!({"predicates": [{"requiredClusterSelector": selector}]})
}

fn cel(source: &str) -> Value {
    selecting(json!({"celSelector": {"celExpressions": [source]}}))
}

fn best_by(coordinate: Value, weight: i32) -> Value {
    let configurations = [json!({"scoreCoordinate": coordinate, "weight": weight})];
    json!({"numberOfClusters": 1, "prioritizerPolicy": {"mode": "Exact", "configurations": configurations}})
}

#[tokio::test]
async fn decisions_follow_the_clusters_and_mistakes_are_explained() {
    let prod = json!({"env": "prod"});
    let scene = Scene::new(&[("a", prod.clone()), ("b", prod.clone()), ("c", json!({}))]).await;
    let (rig, hub) = (&scene.0, &scene.0.hub);
    let mut spec = selecting(json!({"labelSelector": {"matchLabels": prod}}));
    let canary = json!({"groupName": "canary", "groupClusterSelector": {"labelSelector": {"matchLabels": {"canary": "y"}}}});
    spec["decisionStrategy"] = json!({"groupStrategy": {"decisionGroups": [canary]}});
    scene.place("web", spec).await;
    scene.until_listed("web", "ab").await;

    hub.patch(CLUSTER, &scene.cluster("b"), json!({"metadata": {"labels": {"canary": "y"}}})).await;
    scene.until_listed("web", "b|a").await;
    let placement =
        hub.until(PLACEMENT, &rig.at("web"), |p| p["status"]["decisionGroups"][1]["clusterCount"] == 1).await;
    let first = &hub.get(DECISION, &rig.at("web-decision-1")).await["metadata"];
    assert_eq!(
        first["labels"],
        json!({OWNER: "web", DECISION_GROUP_INDEX: "0", DECISION_GROUP_NAME: "canary"})
    );
    assert_eq!(first["ownerReferences"][0]["uid"], placement["metadata"]["uid"]);
    muster(hub, "get placement web").await.says(0, &["True", "canary", "web-decision-2"]);
    muster(hub, "get placement web --explain")
        .await
        .says(0, &["chooses 2 of 3", "Steady 100×1", "(env In prod)"]);
    muster(hub, "get placements --explain").await.says(2, &["needs one placement"]);
    muster(hub, "get placement wab --explain").await.says(1, &["no placement wab"]);

    // The two decisions trade clusters, and what someone else removes comes back.
    hub.patch(CLUSTER, &scene.cluster("a"), json!({"metadata": {"labels": {"canary": "y"}}})).await;
    hub.patch(CLUSTER, &scene.cluster("b"), json!({"metadata": {"labels": {"canary": null}}})).await;
    scene.until_listed("web", "a|b").await;
    hub.delete(DECISION, &rig.at("web-decision-2")).await;
    hub.patch_status(DECISION, &rig.at("web-decision-1"), json!({"decisions": []})).await;
    scene.until_listed("web", "a|b").await;

    scene.edit("web", json!({"spec": cel("managedCluster.metadata.name.beginsWith('a')")})).await;
    scene.until("web", MISCONFIGURED, "True/Misconfigured").await;
    muster(hub, "get placements")
        .await
        .says(0, &["celExpressions[0]: column 30: unknown function `beginsWith`"]);
    assert_eq!(scene.listed("web").await, "a|b");
    scene.edit("web", json!({"spec": cel("managedCluster.metadata.labels.canary == 'y'")})).await;
    scene.until("web", EVALUATED, "False/EvaluationFailed").await;
    let explained =
        muster(hub, &format!("get placement web -n {} --explain -o json", rig.name)).await.ok().json();
    let causes: Vec<_> =
        explained["clusters"].as_array().unwrap().iter().map(|line| text(&line["cause"])).collect();
    assert_eq!(causes, ["chosen", "expression-failed", "expression-failed"]);

    scene
        .edit(
            "web",
            json!({"metadata": {"annotations": {SCHEDULING_DISABLE: "true"}}, "spec": {"predicates": null}}),
        )
        .await;
    scene.place("other", json!({})).await;
    scene.until_listed("other", "abc").await;
    assert_eq!(scene.listed("web").await, "a");
    scene.edit("web", json!({"metadata": {"annotations": null}})).await;
    scene.until_listed("web", "a|bc").await;
    hub.delete(CLUSTER, &scene.cluster("c")).await;
    scene.until_listed("web", "a|b").await;
    hub.delete(BINDING, &rig.at("global")).await;
    let unbound = scene.until("web", SATISFIED, "False/NoManagedClusterSetBindings").await;
    assert_eq!((scene.listed("web").await.as_str(), condition(&unbound, EVALUATED)), ("", &Value::Null));
    scene.tidy().await;
}

#[tokio::test]
async fn resources_and_scores_rank_and_both_scores_and_tolerations_expire() {
    let scene = Scene::new(&[("a", json!({})), ("b", json!({}))]).await;
    let hub = &scene.0.hub;
    scene.place("gpu", best_by(json!({"builtIn": "ResourceAllocatableexample.com/gpu"}), 1)).await;
    scene
        .place(
            "idle",
            best_by(json!({"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "idle"}}), 1),
        )
        .await;
    scene
        .place(
            "brief",
            json!({"tolerations": [{"key": "drain", "operator": "Exists", "tolerationSeconds": 3}]}),
        )
        .await;
    scene.until_listed("brief", "ab").await;
    scene.until_listed("gpu", "a").await;
    scene.until_listed("idle", "a").await;

    let b = scene.cluster("b");
    hub.patch_status(CLUSTER, &b, json!({"allocatable": {"example.com/gpu": "4"}})).await;
    scene.until_listed("gpu", "b").await;
    hub.apply(&namespace(&b)).await;
    scene.create(SCORE, &b, json!({"name": "load"}), Value::Null).await;
    hub.patch_status(SCORE, &format!("{b}/load"), json!({"scores": [{"name": "idle", "value": 9}]})).await;
    scene.until_listed("idle", "b").await;
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2);
    hub.patch_status(SCORE, &format!("{b}/load"), json!({"validUntil": soon})).await;
    scene.until_listed("idle", "a").await;

    // With the same clusters chosen, nothing but the end of the limit brings their scores up to date.
    let mut sorted = best_by(json!({"builtIn": "ResourceAllocatableexample.com/gpu"}), 1);
    (sorted["numberOfClusters"], sorted["sortBy"], sorted["scoreRateLimit"]) =
        (json!(2), json!("Score"), json!("2s"));
    scene.place("sorted", sorted).await;
    let updated = |placement: &Value| {
        text(&placement["status"]["lastScoreUpdateTime"]).parse::<jiff::Timestamp>().unwrap()
    };
    let first = updated(&scene.until("sorted", SATISFIED, "True").await);
    assert_eq!(scene.listed("sorted").await, "ba");
    hub.patch_status(CLUSTER, &scene.cluster("a"), json!({"allocatable": {"example.com/gpu": "4"}})).await;
    let second = updated(&hub.until(PLACEMENT, &scene.0.at("sorted"), |p| updated(p) != first).await);
    assert_eq!((&*scene.listed("sorted").await, first.duration_until(second).as_secs() >= 2), ("ab", true));
    assert_eq!(
        hub.get(DECISION, &scene.0.at("sorted-decision-1")).await["status"]["decisions"][0]["score"],
        100
    );
    hub.patch_status(CLUSTER, &scene.cluster("a"), json!({"allocatable": null})).await;
    scene.until_listed("gpu", "b").await;

    hub.patch(CLUSTER, &b, json!({"spec": {"taints": [{"key": "drain", "effect": "NoSelect"}]}})).await;
    scene.until_listed("gpu", "a").await;
    scene.until_listed("brief", "a").await;
    muster(hub, "get placement brief --explain").await.says(0, &["drain (NoSelect), whose toleration ended"]);
    scene.tidy().await;
}

#[tokio::test]
async fn placements_made_together_balance_out_in_three_writes_each_and_go_quiet() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let scene = Scene::new(&names.map(|name| (name, json!({})))).await;
    let rig = &scene.0;
    // It would choose differently every time, so any needless round shows as a write.
    scene.place("restless", best_by(json!({"builtIn": "Steady"}), -1)).await;
    scene.place("all", json!({})).await;
    scene.until_listed("all", "abcdef").await;
    rig.assert_quiet().await;
    let restless = scene.listed("restless").await;

    let others = ["p", "q", "r", "s", "t"];
    join_all(others.map(|name| scene.place(name, best_by(json!({"builtIn": "Balance"}), 1)))).await;
    join_all(others.map(|name| scene.until(name, SATISFIED, "True"))).await;
    let mut chosen = join_all(others.map(|name| scene.listed(name))).await;
    chosen.push(restless.clone());
    chosen.sort();
    assert_eq!(chosen, names);

    let noise = json!({"allocatable": {"cpu": "4"}, "version": {"kubernetes": "v1.34.1"}});
    rig.hub.patch_status(CLUSTER, &scene.cluster("a"), noise).await;
    rig.hub.patch(CLUSTER, &scene.cluster("b"), json!({"metadata": {"labels": {"unread": "x"}}})).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let writes = rig.writes().into_iter().filter(|write| write.resource.starts_with("placement"));
    assert_eq!(writes.filter(|write| write.user.ends_with("muster-hub")).count(), 3 * others.len());
    assert_eq!(scene.listed("restless").await, restless);
    scene.tidy().await;
}

#[tokio::test]
async fn decisions_stand_while_an_input_cannot_be_read() {
    let scene = Scene::new(&[("a", json!({})), ("b", json!({}))]).await;
    let (rig, hub) = (&scene.0, &scene.0.hub);
    scene.place("all", json!({})).await;
    scene.until_listed("all", "ab").await;

    // A hub that may not list bindings must not take that for there being none.
    rig.kill(HUB).await;
    let rules = hub.get(CLUSTER_ROLE, "muster:hub").await["rules"].take();
    let others = rules.as_array().unwrap().iter().filter(|rule| rule["resources"] != json!([BINDING.plural]));
    hub.patch(CLUSTER_ROLE, "muster:hub", json!({"rules": others.collect::<Vec<_>>()})).await;
    scene.add("c", &json!({})).await;
    rig.writes();
    rig.spawn_hub("");
    rig.until_logged(HUB, "cannot watch managedclustersetbindings").await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let writes: Vec<_> = rig.writes().into_iter().filter(|w| w.resource.starts_with("placement")).collect();
    assert!(writes.is_empty(), "{writes:?}");
    assert_eq!(scene.listed("all").await, "ab");
    hub.patch(CLUSTER_ROLE, "muster:hub", json!({"rules": rules})).await;
    scene.until_listed("all", "abc").await;
    scene.tidy().await;
}
