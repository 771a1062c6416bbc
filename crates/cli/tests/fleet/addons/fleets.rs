//! Add-ons on many clusters that exist only on the hub.

use std::time::Duration;

use futures::{StreamExt, stream};
use muster_runtime::Scope;
use serde_json::{Value, json};

use crate::support::addon::{MEMBER, OFFER, everywhere, object, offer, template};
use crate::support::{Api, CLUSTER, Rig, WORK, config_map, eventually, muster, state, text};

const AVAILABLE: &str = "ManagedClusterConditionAvailable";

fn entry(kind: &str, status: &str, reason: &str, generation: &Value) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": "", "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

pub async fn admit(hub: &Api, name: &str) {
    let spec = json!({"hubAcceptsClient": true, "leaseDurationSeconds": 3600});
    hub.apply(&json!({"apiVersion": CLUSTER.api_version(), "kind": CLUSTER.kind, "metadata": {"name": name}, "spec": spec})).await;
    report(hub, name, "True").await;
}

async fn report(hub: &Api, name: &str, available: &str) {
    let mut status =
        hub.until_state(CLUSTER, name, "HubAcceptedManagedCluster", "True").await["status"].take();
    let conditions = status["conditions"].as_array_mut().unwrap();
    conditions.retain(|it| it["type"] != AVAILABLE);
    conditions.push(entry(AVAILABLE, available, "Reported", &0.into()));
    hub.patch_status(CLUSTER, name, status).await;
}

#[tokio::test]
async fn a_change_goes_one_cluster_at_a_time_waits_for_its_dependency_and_stops_at_a_failure() {
    let rig = Rig::new().await;
    rig.start_hub("").await;
    let (hub, clusters) = (&rig.hub, ["a", "b", "c"].map(|it| format!("{}{it}", rig.name)));
    futures::future::join_all(clusters.iter().map(|it| admit(hub, it))).await;
    let versioned =
        |name, version| template(name, &[config_map("default/x", json!({"version": version}))], json!([]));
    let version =
        |work: &Value| text(&work["spec"]["workload"]["manifests"][0]["data"]["version"]).to_owned();
    // As an agent would.
    let run = async |cluster: &str, addon: &str, wanted: &str, healthy: &str| {
        let place = format!("{cluster}/addon-{addon}-deploy-0");
        let work = hub.until(WORK, &place, |it| version(it) == wanted).await;
        let conditions = [("Applied", "True"), ("Available", "True"), ("Healthy", healthy)]
            .map(|(kind, status)| entry(kind, status, "ImageNotFound", &work["metadata"]["generation"]));
        hub.patch_status(WORK, &place, json!({"conditions": conditions})).await;
    };
    let mut top = offer("top");
    top["metadata"]["annotations"] = json!({"muster.dev/after": "base"});
    let pace = json!({"type": "Progressive", "progressive": {"maxConcurrency": 1}});
    top["spec"]["installStrategy"] = json!({"type": "Placements", "placements": [{"namespace": rig.name, "name": "all", "rolloutStrategy": pace}]});
    for object in everywhere(&rig.name).into_iter().chain([
        versioned("top", "1"),
        versioned("base", "1"),
        top,
        offer("base"),
    ]) {
        hub.apply(&object).await;
    }
    let [first, second, third] = clusters.each_ref().map(|it| format!("{it}/top"));
    hub.until_state(MEMBER, &first, "Healthy", "False/DependencyMissing").await;
    muster(hub, &format!("addon enable base --to placement/{}/all --no-wait", rig.name)).await.ok();
    hub.until_state(MEMBER, &first, "Healthy", "Unknown/Settling").await;
    assert!(
        hub.list(Scope::all(WORK).labelled("open-cluster-management.io/addon-name=top")).await.is_empty()
    );
    for addon in ["base", "top"] {
        for cluster in &clusters {
            run(cluster, addon, "1", "True").await;
        }
    }
    let progress = async |wanted: &str| {
        hub.until(OFFER, "top", |it| state(&it["status"]["installProgressions"][0], "Progressing") == wanted)
            .await
    };
    progress("False/Completed").await;

    hub.apply(&versioned("top", "2")).await;
    run(&clusters[0], "top", "2", "True").await;
    run(&clusters[1], "top", "2", "False").await;
    hub.until_state(MEMBER, &second, "Healthy", "False/ImageNotFound").await;
    progress("False/Failed").await;
    rig.assert_quiet().await;
    hub.until_state(MEMBER, &third, "Configured", "False").await;
    assert_eq!(version(&hub.get(WORK, &format!("{}/addon-top-deploy-0", clusters[2])).await), "1");
    let shown = muster(hub, "addon status top -o json").await.says(1, &[]).json();
    assert!(
        shown["addons"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| text(&it["state"]))
            .eq(["healthy", "failing", "waiting"])
    );

    let after = async |value: Value| {
        hub.patch(OFFER, "base", json!({"metadata": {"annotations": {"muster.dev/after": value}}})).await
    };
    after("top".into()).await;
    hub.until_state(MEMBER, &first, "Healthy", "False/DependencyCycle").await;
    after(Value::Null).await;

    // An agent would hold its work until it had removed all that was in it.
    let held = format!("{}/addon-top-deploy-0", clusters[0]);
    hub.patch(WORK, &held, json!({"metadata": {"finalizers": ["example.com/agent"]}})).await;
    report(hub, &clusters[0], "Unknown").await;
    hub.until_state(MEMBER, &first, "Available", "Unknown/Reported").await;
    muster(hub, &format!("addon disable top --from {}", clusters[0]))
        .await
        .says(1, &["would install it there again"]);
    muster(hub, &format!("addon disable top --from placement/{}/all", rig.name))
        .await
        .says(1, &["which is not available", "--force"]);
    muster(hub, &format!("addon disable top --from {} --force", clusters[0])).await.ok();
    hub.until_gone(MEMBER, &third).await;
    assert!(hub.get(WORK, &held).await["metadata"]["deletionTimestamp"].is_string());
}

#[tokio::test]
async fn twenty_add_ons_flap_on_fifty_clusters_with_no_conflict_and_no_lost_label() {
    const ROUNDS: [&str; 2] = ["False", "True"];
    let rig = Rig::custom(|plane| plane).await;
    rig.start_hub("").await;
    let (hub, clusters) = (&rig.hub, Vec::from_iter((0..50).map(|it| format!("c{it}"))));
    stream::iter(&clusters).for_each_concurrent(8, |it| admit(hub, it)).await;
    let members: Vec<_> =
        clusters.iter().flat_map(|cluster| (0..20).map(move |it| (cluster, format!("a{it}")))).collect();
    let create = async |(cluster, name): &(&String, String)| {
        let member = object(&MEMBER.kind, &format!("{cluster}/{name}"), json!({}));
        hub.client.send(&muster_runtime::Request::create(MEMBER, cluster, &member)).await.unwrap();
    };
    stream::iter(&members).for_each_concurrent(8, create).await;
    rig.requests();

    let flap = async {
        for status in ROUNDS {
            let conditions = &json!({"conditions": [entry("Available", status, "Flapped", &0.into())]});
            let set = async |(cluster, name): &(&String, String)| {
                drop(hub.patch_status(MEMBER, &format!("{cluster}/{name}"), conditions.clone()).await)
            };
            stream::iter(&members).for_each_concurrent(8, set).await;
        }
    };
    let mut edits = Vec::new();
    let edit = async {
        for (number, cluster) in clusters.iter().cycle().enumerate() {
            hub.patch(CLUSTER, cluster, json!({"metadata": {"labels": {format!("edit{number}"): "x"}}}))
                .await;
            edits.push((cluster, number));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! { () = flap => {}, () = edit => {} }

    let labelled = eventually("every label to be right", async || {
        let all = hub.list(Scope::all(CLUSTER).metadata_only()).await;
        let right = |it: &&Value| {
            it["metadata"]["labels"].as_object().unwrap().values().filter(|it| *it == "available").count()
                == 20
        };
        if all.iter().filter(right).count() == 50 {
            Ok(all)
        } else {
            Err(all.into_iter().find(|it| !right(&it)))
        }
    })
    .await;
    let has = |(cluster, number): &(&String, usize)| {
        labelled.iter().any(|it| {
            it["metadata"]["name"] == **cluster && it["metadata"]["labels"][format!("edit{number}")] == "x"
        })
    };
    assert!(!edits.is_empty() && edits.iter().all(has));
    let requests = rig.requests();
    assert!(requests.iter().any(|it| it.is_write() && it.resource == "managedclusters"));
    let conflicts: Vec<_> = requests.iter().filter(|it| it.code == 409).collect();
    assert!(conflicts.is_empty(), "{conflicts:#?}");
}
