//! A hub with clusters whose scheduler and agents are played by the test.

use muster_api::names::annotation::{SCHEDULING_DISABLE, STAMP};
use muster_api::names::label::{PLACEMENT, REPLICA_SET};
use muster_api::placement::{Placement, PlacementDecision};
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Kind, Resource};
use muster_fleet::rollout::revision;
use muster_fleet::work::features;
use muster_runtime::Scope;
use serde_json::{Value, json};

use crate::support::*;

pub const SET: &Resource = ManifestWorkReplicaSet::RESOURCE;
pub const PLACEMENTS: &Resource = Placement::RESOURCE;
pub const DECISION: &Resource = PlacementDecision::RESOURCE;

/// Clusters go by one letter. The set is `web`, in the namespace named like the rig.
pub struct Stage {
    pub rig: Rig,
}

pub fn object(resource: &Resource, metadata: Value) -> Value {
    json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": metadata})
}

impl Stage {
    /// The agent of `z` is upstream's.
    pub async fn new(clusters: &str) -> Self {
        let stage = Self { rig: Rig::new().await };
        let hub = &stage.rig.hub;
        hub.apply(&namespace(&stage.rig.name)).await;
        for letter in clusters.chars() {
            let name = stage.cluster(letter);
            let mut cluster = object(CLUSTER, json!({"name": name, "labels": {"letter": letter}}));
            cluster["spec"] = json!({});
            hub.apply(&namespace(&name)).await;
            hub.apply(&cluster).await;
            if letter != 'z' {
                hub.patch_status(CLUSTER, &name, json!({"conditions": [features::advertised()]})).await;
            }
        }
        stage.rig.start_hub("").await;
        stage
    }

    pub fn cluster(&self, letter: char) -> String {
        format!("{}-{letter}", self.rig.name)
    }

    /// Each word is a decision group, `g0` first.
    pub async fn choose(&self, placement: &str, words: &str) {
        let (hub, namespace) = (&self.rig.hub, &self.rig.name);
        let metadata =
            json!({"namespace": namespace, "name": placement, "annotations": {SCHEDULING_DISABLE: "true"}});
        let mut created = object(PLACEMENTS, metadata);
        created["spec"] = json!({});
        hub.apply(&created).await;
        let mut groups = Vec::new();
        for (index, word) in words.split(' ').enumerate() {
            let name = format!("{placement}-decision-{}", index + 1);
            let metadata = json!({"namespace": namespace, "name": name, "labels": {PLACEMENT: placement}});
            hub.apply(&object(DECISION, metadata)).await;
            let chosen: Vec<_> =
                word.chars().map(|c| json!({"clusterName": self.cluster(c), "reason": ""})).collect();
            hub.patch_status(DECISION, &self.rig.at(&name), json!({"decisions": chosen})).await;
            groups.push(json!({"decisionGroupIndex": index, "decisionGroupName": format!("g{index}"),
                               "decisions": [name], "clusterCount": word.len()}));
        }
        let status =
            json!({"numberOfSelectedClusters": words.replace(' ', "").len(), "decisionGroups": groups});
        hub.patch_status(PLACEMENTS, &self.rig.at(placement), status).await;
    }

    /// A set that delivers one ConfigMap to placement `p`.
    pub fn set(&self, version: &str, strategy: Value, annotations: Value) -> Value {
        let mut set =
            object(SET, json!({"namespace": self.rig.name, "name": "web", "annotations": annotations}));
        let manifests = [config_map("default/web", json!({"version": version, "markup": "<b>&</b>"}))];
        set["spec"] = json!({"manifestWorkTemplate": {"workload": {"manifests": manifests}},
                             "placementRefs": [{"name": "p", "rolloutStrategy": strategy}]});
        set
    }

    pub async fn works(&self) -> Vec<Value> {
        self.rig.hub.list(Scope::all(WORK).labelled(format!("{REPLICA_SET}={}.web", self.rig.name))).await
    }

    /// The cluster's work, once it passes the check.
    pub async fn work(&self, letter: char, check: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("the work of {letter}"), async || {
            let mut works = self.works().await;
            works.retain(|work| work["metadata"]["namespace"] == self.cluster(letter));
            match &works[..] {
                [work] if work["metadata"]["annotations"][STAMP].is_string() && check(work) => {
                    Ok(work.clone())
                }
                _ => {
                    Err(json!([works, self.rig.hub.get(SET, &self.rig.at("web")).await["status"]])
                        .to_string())
                }
            }
        })
        .await
    }

    /// Such as `a2 b1`: which clusters have a work, and of which version.
    pub async fn versions(&self) -> String {
        let one = |work: &Value| {
            let letter = text(&work["metadata"]["namespace"]).chars().last().unwrap();
            format!("{letter}{}", text(&manifest(work)["data"]["version"]))
        };
        self.works().await.iter().map(one).collect::<Vec<_>>().join(" ")
    }

    pub async fn until_versions(&self, wanted: &str) {
        eventually(wanted, async || {
            Some(self.versions().await).filter(|now| now != wanted).map_or(Ok(()), Err)
        })
        .await;
    }

    /// Plays the agents of these clusters, as soon as each has this version.
    pub async fn report(&self, letters: &str, version: &str, healthy: bool) {
        for letter in letters.chars() {
            let mut signs = vec![("Applied", true), ("Available", true)];
            signs.extend((letter != 'z').then_some(("Healthy", healthy)));
            self.signal(letter, version, &signs).await;
        }
    }

    pub async fn signal(&self, letter: char, version: &str, signs: &[(&str, bool)]) {
        let work = self.work(letter, |work| manifest(work)["data"]["version"] == version).await;
        // An agent whose clock is far behind, or whose conditions have been True since an earlier version.
        let conditions = signs.iter().map(|&(kind, holds)| {
            let (reason, message) = if holds { ("Ready", "") } else { ("ImageNotFound", "no such tag") };
            muster_api::Condition::new(kind, holds, reason, message)
                .at_generation(work["metadata"]["generation"].as_i64().unwrap())
        });
        let mut conditions = json!(conditions.collect::<Vec<_>>());
        for condition in conditions.as_array_mut().unwrap() {
            condition["lastTransitionTime"] = "2020-01-01T00:00:00Z".into();
        }
        self.rig.hub.patch_status(WORK, &place(&work), json!({"conditions": conditions})).await;
    }

    /// The set, once `Progressing` has this reason and these words.
    pub async fn until(&self, reason: &str, words: &str) -> Value {
        let check = |set: &Value| {
            let found = condition(set, "Progressing");
            found["reason"] == reason
                && found["observedGeneration"] == set["metadata"]["generation"]
                && text(&found["message"]).contains(words)
        };
        self.rig.hub.until(SET, &self.rig.at("web"), check).await
    }

    pub async fn rollout(&self, line: &str) -> Outcome {
        muster(&self.rig.hub, &format!("rollout {line} web -n {}", self.rig.name)).await
    }

    pub async fn tidy(self) {
        self.rig.kill(HUB).await;
        for resource in [SET, PLACEMENTS, DECISION, revision::RESOURCE] {
            self.rig.hub.sweep(Scope::all(resource).within(&self.rig.name)).await;
        }
    }
}

pub fn manifest(work: &Value) -> &Value {
    &work["spec"]["workload"]["manifests"][0]
}

pub fn place(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}
