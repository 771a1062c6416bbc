//! Objects that others change: repair, report-only, ignored fields, fights, and works that disagree.

use muster_api::Key;
use muster_api::builtin::CONFIG_MAP;
use muster_runtime::Request;
use serde_json::{Value, json};

use crate::delivery::{manifest_status, map, ready, strategy, withdraw};
use crate::reporting::until_health;
use crate::support::*;

async fn edit(rig: &Rig, name: &str, data: Value) {
    let request = Request::merge(CONFIG_MAP, &Key::new(&rig.name, name), &json!({"data": data}))
        .query("fieldManager", "intruder");
    rig.cluster.client.send(&request).await.unwrap();
}

async fn data(rig: &Rig, name: &str) -> Value {
    rig.cluster.get(CONFIG_MAP, &rig.at(name)).await["data"].clone()
}

async fn until_drift(rig: &Rig, wanted: &str, words: &str) -> Value {
    rig.hub
        .until(WORK, &rig.at("w"), |work| {
            state(work, "Drifted") == wanted && text(&condition(work, "Drifted")["message"]).contains(words)
        })
        .await
}

#[tokio::test]
async fn a_repair_says_who_changed_what_and_a_fight_is_slowed() {
    let rig = ready().await;
    rig.deliver("w", &[map(&rig, "a", "1")], json!({})).await;
    edit(&rig, "a", json!({"k": "2", "theirs": "stays"})).await;
    until_drift(
        &rig,
        "False/Repaired",
        &format!("ConfigMap {}: intruder changed .data.k; it was restored", rig.at("a")),
    )
    .await;
    assert_eq!(data(&rig, "a").await, json!({"k": "1", "theirs": "stays"}));
    rig.cluster.delete(CONFIG_MAP, &rig.at("a")).await;
    until_drift(&rig, "False/Repaired", "someone deleted it").await;

    rig.writes();
    for _ in 0..60 {
        edit(&rig, "a", json!({"k": "2"})).await;
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    until_drift(&rig, "True/Contested", "intruder changed .data.k").await;
    until_health(&rig, "w", "False/OwnershipConflict", "fought over").await;
    let repairs = rig.writes().iter().filter(|write| write.resource == "configmaps").count();
    assert!(repairs < 10, "{repairs} repairs");
    rig.cluster.until(CONFIG_MAP, &rig.at("a"), |map| map["data"]["k"] == "1").await;
}

#[tokio::test]
async fn a_work_can_ask_only_to_be_told() {
    let rig = ready().await;
    let submit = async |value| {
        rig.submit_with("w", json!({"muster.dev/drift": "report"}), &[map(&rig, "a", value)], json!({})).await
    };
    submit("1").await;
    until_health(&rig, "w", "True/Ready", "").await;
    edit(&rig, "a", json!({"k": "2"})).await;
    until_drift(&rig, "True/ReportOnly", "intruder changed .data.k").await;
    rig.kill(AGENT).await;
    rig.spawn_agent("");
    rig.lab().wait_ready(AGENT).await.unwrap();
    rig.assert_quiet().await;
    assert_eq!(data(&rig, "a").await["k"], "2");
    edit(&rig, "a", json!({"k": "1"})).await;
    until_drift(&rig, "False/InSync", "").await;

    rig.cluster.delete(CONFIG_MAP, &rig.at("a")).await;
    until_health(&rig, "w", "False/ObjectMissing", "does not exist").await;
    // A change of the manifest is still delivered.
    submit("3").await;
    until_health(&rig, "w", "True/Ready", "").await;
}

#[tokio::test]
async fn ignored_fields_are_left_to_the_cluster() {
    let rig = ready().await;
    let ignore = json!([
        {"condition": "OnSpokePresent", "jsonPaths": [".data.path"], "jsonPointers": ["/data/untouched"], "jqPathExpressions": [".data.jq"]},
        {"condition": "OnSpokeChange", "jsonPaths": [".data.yields"]},
    ]);
    let spec = |ignore: &Value| json!({"manifestConfigs": [strategy(&rig, "a", json!({"type": "ServerSideApply", "serverSideApply": {"force": true, "ignoreFields": ignore}}))]});
    let all = |value: &str| {
        [config_map(
            &rig.at("a"),
            json!({"path": value, "untouched": value, "jq": value, "yields": value, "k": value}),
        )]
    };
    rig.deliver("w", &all("1"), spec(&ignore)).await;
    edit(&rig, "a", json!({"path": "x", "jq": "x", "yields": "x", "k": "x"})).await;
    until_drift(&rig, "False/Repaired", "changed .data.k;").await;
    assert_eq!(
        data(&rig, "a").await,
        json!({"path": "x", "untouched": "1", "jq": "x", "yields": "x", "k": "1"})
    );
    rig.deliver("w", &all("2"), spec(&ignore)).await;
    assert_eq!(
        data(&rig, "a").await,
        json!({"path": "x", "untouched": "1", "jq": "x", "yields": "2", "k": "2"})
    );

    rig.submit(
        "w",
        &all("3"),
        spec(&json!([{"condition": "OnSpokePresent", "jqPathExpressions": [".data | ("]}])),
    )
    .await;
    let work = until_health(&rig, "w", "False/ManifestInvalid", "ignoreFields[0].jqPathExpressions[0]").await;
    assert_eq!(state(manifest_status(&work, 0), "Applied"), "False/AppliedManifestSSAIgnoreFieldError");
    assert_eq!(data(&rig, "a").await["k"], "2");
}

#[tokio::test]
async fn works_that_disagree_say_so_and_do_not_take_turns() {
    let rig = ready().await;
    rig.deliver("first", &[map(&rig, "a", "1")], json!({})).await;
    rig.submit("second", &[map(&rig, "a", "2")], json!({})).await;
    until_health(&rig, "second", "False/OwnershipConflict", "work first sets .data.k differently").await;
    until_health(&rig, "first", "False/OwnershipConflict", "work second sets .data.k differently").await;
    rig.assert_quiet().await;
    assert_eq!(data(&rig, "a").await["k"], "1");

    rig.deliver("first", &[map(&rig, "a", "2")], json!({})).await;
    for work in ["first", "second"] {
        until_health(&rig, work, "True/Ready", "").await;
    }
    rig.submit("second", &[map(&rig, "a", "3")], json!({})).await;
    withdraw(&rig, "first").await;
    until_health(&rig, "second", "True/Ready", "").await;
    assert_eq!(data(&rig, "a").await["k"], "3");
}
