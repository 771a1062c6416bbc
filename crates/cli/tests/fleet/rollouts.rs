//! Replica sets: their works, their pace, their history, and the Secrets that they deliver.

mod agents;
mod stage;

use jiff::{SignedDuration, Timestamp};
use muster_api::Key;
use muster_api::builtin::{ROLE_BINDING, SECRET};
use muster_api::names::annotation::{ADOPT, AGENT_KEY, APPROVAL, ROLLBACK, SECRET_FROM, STAMP, VARIATIONS};
use muster_api::names::label::{REPLICA_SET, WORK_PLACEMENT};
use muster_fleet::apply::Desired;
use muster_fleet::rollout::render::work_name;
use muster_fleet::rollout::revision;
use muster_fleet::rollout::work::Stamp;
use muster_runtime::Scope;
use muster_runtime::account::{binding, subject};
use muster_runtime::seal::{PrivateKey, open_secret};
use serde_json::{Value, json};

use crate::support::scraper::{Scraper, token_of};
use crate::support::*;
use stage::*;

fn all() -> Value {
    json!({"type": "All"})
}

fn progressive(settings: Value) -> Value {
    json!({"type": "Progressive", "progressive": settings})
}

#[tokio::test]
async fn works_follow_the_template_and_the_decisions_and_survive_what_cannot_be_read() {
    let stage = Stage::new("abz").await;
    let (rig, hub, web) = (&stage.rig, &stage.rig.hub, stage.rig.at("web"));
    let mut set = stage.set("1", all(), json!({}));
    set["metadata"]["labels"] = json!({"team": "shop"});
    set["spec"]["cascadeDeletionPolicy"] = "Foreground".into();
    set["spec"]["placementRefs"] = json!([{"name": "p"}, {"name": "q"}]);
    set["spec"]["manifestWorkTemplate"]["deleteOption"] = json!({"propagationPolicy": "Orphan"});
    hub.apply(&set).await;
    hub.until_state(SET, &web, "PlacementVerified", "False/PlacementDecisionNotFound").await;
    stage.choose("p", "ab").await;
    stage.choose("q", "bz").await;
    stage.report("abz", "1", true).await;
    let done = stage.until("Complete", "3 of 3").await;
    for kind in ["PlacementVerified", "ManifestworkApplied", "PlacementRolledOut"] {
        assert_eq!(condition(&done, kind)["status"], "True", "{done}");
    }
    let counts = json!({"desiredTotal": 3, "total": 3, "updated": 3, "applied": 3, "available": 3,
                        "progressing": 0, "degraded": 0});
    assert_eq!(done["status"]["summary"], counts);
    assert_eq!(
        done["status"]["placementSummary"][1]["availableDecisionGroups"],
        "1 (1 / 1 clusters applied)"
    );
    let b = stage.work('b', |_| true).await;
    let labels = &b["metadata"]["labels"];
    assert_eq!(
        [&b["metadata"]["generateName"], &labels["team"], &labels[WORK_PLACEMENT]],
        ["web", "shop", "p"]
    );
    muster(hub, "get rollouts").await.says(0, &["web", "3/3", "Complete"]);

    // A restart writes nothing, and an edit is put right.
    rig.kill(HUB).await;
    rig.writes();
    rig.start_hub("").await;
    let edit = json!({"spec": {"workload": {"manifests": [config_map("default/other", json!({}))]}}});
    hub.patch(WORK, &place(&b), edit).await;
    stage.report("b", "1", true).await;
    let written: Vec<_> =
        rig.writes().into_iter().filter(|write| write.resource == "manifestworks").collect();
    assert_eq!(written.len(), 1, "{written:?}");

    // With a decision gone, nobody knows whether a is still chosen.
    hub.delete(DECISION, &rig.at("p-decision-1")).await;
    stage.until("Waiting", "do not add up").await;
    rig.assert_quiet().await;
    assert_eq!(stage.versions().await, "a1 b1 z1");
    stage.choose("p", "").await;
    stage.until_versions("b1 z1").await;
    let moved = stage.work('b', |work| work["metadata"]["labels"][WORK_PLACEMENT] == "q").await;
    assert_eq!(moved["metadata"]["uid"], b["metadata"]["uid"]);

    // Variations follow the cluster, and what a cluster cannot have is reported.
    let zone = json!({"data": {"version": {"$label": "zone"}}});
    let variations = json!({"version": 1, "variations": [{"target": {"kind": "ConfigMap"}, "merge": zone}]});
    set["metadata"]["annotations"] = json!({VARIATIONS: variations.to_string(), ADOPT: "never"});
    set["spec"]["manifestWorkTemplate"].as_object_mut().unwrap().remove("deleteOption");
    hub.apply(&set).await;
    stage.until("ClustersRefused", "-b: variations[0]: the cluster has no label \"zone\"").await;
    hub.patch(CLUSTER, &stage.cluster('b'), json!({"metadata": {"labels": {"zone": "7"}}})).await;
    stage.report("b", "7", true).await;
    let varied = stage.work('b', |_| true).await;
    assert!(varied["metadata"]["annotations"][ADOPT] == "never" && varied["spec"]["deleteOption"].is_null());
    stage.until("ClustersRefused", "1 of 2").await;
    stage.rollout("status --no-wait").await.says(1, &["-z does not offer adoption-limit"]);
    assert_eq!(stage.versions().await, "b7 z1");

    hub.patch(WORK, &place(&b), json!({"metadata": {"finalizers": ["example.com/agent"]}})).await;
    hub.delete(SET, &web).await;
    stage.until("Deleting", &place(&b)).await;
    hub.patch(WORK, &place(&b), json!({"metadata": {"finalizers": null}})).await;
    hub.until_gone(SET, &web).await;
    assert_eq!(stage.versions().await, "");
    assert_eq!(hub.list(Scope::all(revision::RESOURCE).within(&rig.name)).await, [Value::Null; 0]);
    stage.tidy().await;
}

#[tokio::test]
async fn a_change_to_a_cluster_wakes_a_set_only_if_it_alters_the_work() {
    let stage = Stage::new("ab").await;
    let (rig, hub) = (&stage.rig, &stage.rig.hub);
    let label =
        async |labels| hub.patch(CLUSTER, &stage.cluster('a'), json!({"metadata": {"labels": labels}})).await;
    let merge = json!({"data": {"version": {"$label": "letter"}}});
    let variations = json!({"version": 1, "variations": [{"target": {"kind": "ConfigMap"}, "merge": merge}]});
    stage.choose("p", "ab").await;
    hub.apply(&stage.set("1", all(), json!({VARIATIONS: variations.to_string()}))).await;
    stage.until_versions("aa bb").await;
    rig.assert_quiet().await;

    let (scraper, token) = (Scraper::of(rig, HUB, None), token_of(rig, "scraper", true).await);
    let handled = async |queue: &str| {
        let series = format!("workqueue_work_duration_seconds_count{{name=\"{queue}\"}} ");
        let text = scraper.until(&token, &[]).await;
        text.lines().find_map(|line| line.strip_prefix(&series)?.parse::<u32>().ok())
    };
    eventually("a scrape", async || handled("replica set").await.ok_or("refused")).await;
    let (looks, sifted) = (handled("replica set").await, handled("target").await);
    label(json!({"owner": "shop"})).await;
    eventually("the change to be seen", async || {
        (handled("target").await > sifted).then_some(()).ok_or("unseen")
    })
    .await;
    rig.assert_quiet().await;
    assert_eq!(handled("replica set").await, looks);

    label(json!({"letter": "x"})).await;
    stage.until_versions("ax bb").await;
    label(json!({"letter": null})).await;
    stage.until("RollingOut", "has no label").await;
    label(json!({"letter": "a"})).await;
    stage.until_versions("aa bb").await;
    stage.tidy().await;
}

#[tokio::test]
async fn a_cluster_ends_up_with_one_work_and_a_stranger_is_left_alone() {
    let stage = Stage::new("ab").await;
    let (rig, hub) = (&stage.rig, &stage.rig.hub);
    let (ours, taken) =
        (json!({REPLICA_SET: format!("{}.web", rig.name)}), work_name(&Key::new(&rig.name, "web")));
    // Two works that another hub made, and one that only has the name.
    for (letter, name, labels) in [('a', "web-1", &ours), ('a', "web-2", &ours), ('b', &taken, &json!({}))] {
        let mut work =
            object(WORK, json!({"namespace": stage.cluster(letter), "name": name, "labels": labels}));
        work["spec"] = stage.set("0", all(), json!({}))["spec"]["manifestWorkTemplate"].take();
        hub.apply(&work).await;
    }
    stage.choose("p", "ab").await;
    hub.apply(&stage.set("1", all(), json!({}))).await;
    stage.report("a", "1", true).await;
    assert_eq!(stage.work('a', |_| true).await["metadata"]["name"], "web-1");
    stage.until("ClustersRefused", "a work that is not this set's").await;
    let stranger = format!("{}/{taken}", stage.cluster('b'));
    assert_eq!(manifest(&hub.get(WORK, &stranger).await)["data"]["version"], "0");
    hub.delete(WORK, &stranger).await;
    stage.until_versions("a1 b1").await;

    let (mut long, name) = (stage.set("1", all(), json!({})), "w".repeat(60));
    long["metadata"]["name"] = json!(name);
    hub.apply(&long).await;
    hub.until_state(SET, &rig.at(&name), "ManifestworkApplied", "False/InvalidManifestWorkName").await;
    stage.tidy().await;
}

#[tokio::test]
async fn a_rollout_soaks_stops_at_a_failure_and_is_undone() {
    let stage = Stage::new("abc").await;
    let hub = &stage.rig.hub;
    stage.choose("p", "ab c").await;
    let canary = json!({"maxConcurrency": 1, "minSuccessTime": "1s", "mandatoryDecisionGroups": [{"groupName": "g1"}]});
    hub.apply(&stage.set("1", progressive(canary), json!({}))).await;
    stage.until("RollingOut", "-c: its agent has not reported").await;
    assert_eq!(stage.versions().await, "c1");
    let before = Timestamp::now();
    stage.report("c", "1", true).await;
    // Nothing but the end of the soak can start the next one.
    let next = stage.work('a', |_| true).await;
    let stamp: Stamp = serde_json::from_str(text(&next["metadata"]["annotations"][STAMP])).unwrap();
    assert!(stamp.at >= before + SignedDuration::from_secs(1), "{stamp:?} is too soon after {before}");
    let (followed, ()) = tokio::join!(stage.rollout("status -o json"), stage.report("ab", "1", true));
    let status = followed.says(0, &["-b: succeeded"]).json();
    assert_eq!([&status["phase"], &status["clusters"][1]["state"]], ["Complete", "succeeded"]);

    hub.apply(&stage.set("2", progressive(json!({"maxConcurrency": 1})), json!({}))).await;
    stage.report("a", "2", true).await;
    stage.report("b", "2", false).await;
    stage.rollout("status").await.says(1, &["Halted", "-b: ImageNotFound: no such tag", "rollout undo web"]);
    assert_eq!(stage.versions().await, "a2 b2 c1");
    stage.rollout("undo --to-revision 9").await.says(1, &["no revision 9, only 2, 1"]);
    stage.rollout("undo").await.says(0, &["revision 1"]);
    stage.report("ab", "1", true).await;
    stage.until("Complete", "revision 3").await;
    let history = stage.rollout("history -o json").await.ok().json();
    let entries = history["revisions"].as_array().unwrap().iter();
    let entries: Vec<_> =
        entries.map(|entry| json!([entry["revision"], entry["outcome"], entry["current"]])).collect();
    assert_eq!(entries, [json!([2, "halted", false]), json!([3, "complete", true])]);

    // A silent cluster times out, and spends the budget.
    let impatient = json!({"maxConcurrency": 1, "maxFailures": 1, "progressDeadline": "1s"});
    hub.apply(&stage.set("3", progressive(impatient), json!({}))).await;
    stage.until("Halted", "-b timed out: its agent has not reported").await;
    assert_eq!(stage.versions().await, "a3 b3 c1");

    for number in 5..16 {
        hub.apply(&stage.set(&number.to_string(), all(), json!({}))).await;
        stage.until("RollingOut", &format!("revision {number} ")).await;
    }
    let history = stage.rollout("history -o json").await.ok().json();
    let kept = history["revisions"].as_array().unwrap();
    assert_eq!((kept.len(), &kept[0]["revision"], &kept[1]["revision"]), (11, &json!(3), &json!(6)));
    stage.tidy().await;
}

#[tokio::test]
async fn groups_wait_for_approval_and_a_failure_is_rolled_back_once() {
    let stage = Stage::new("abc").await;
    let hub = &stage.rig.hub;
    stage.choose("p", "a b c").await;
    let set = |version, rollback| {
        stage.set(
            version,
            json!({"type": "ProgressivePerGroup"}),
            json!({APPROVAL: "manual", ROLLBACK: rollback}),
        )
    };
    hub.apply(&set("1", "yes")).await;
    stage.until("Invalid", "muster.dev/rollback is \"yes\"").await;
    hub.apply(&set("1", "auto")).await;
    stage.until("RollingOut", "").await;
    stage.rollout("approve").await.says(1, &["nothing of", "waits for approval"]);
    stage.report("a", "1", true).await;
    stage.rollout("status").await.says(0, &["group 1 (g1) of p waits for approval", "rollout approve web"]);
    assert_eq!(stage.versions().await, "a1");
    stage.rollout("approve").await.says(0, &["group p/1"]);
    stage.report("b", "1", true).await;
    stage.until("AwaitingApproval", "group 2").await;
    stage.rollout("approve --all").await.ok();
    stage.report("c", "1", true).await;
    stage.until("Complete", "").await;

    hub.apply(&set("2", "auto")).await;
    stage.report("a", "2", true).await;
    stage.until("AwaitingApproval", "revision 2").await;
    stage.rollout("approve").await.ok();
    stage.report("b", "2", false).await;
    // Going back needs no approval, and a failure on the way back leads nowhere further.
    stage.report("a", "1", true).await;
    stage.report("b", "1", false).await;
    stage.until("Halted", "revision 3").await;
    stage.rig.assert_quiet().await;
    stage.report("b", "1", true).await;
    stage.until("Complete", "revision 3").await;
    stage.rollout("status").await.says(1, &["revision 2 was rolled back to revision 1", "-b: ImageNotFound"]);
    stage.rollout("undo --to-revision 3").await.ok();
    stage.rollout("status").await.says(0, &["Complete"]);

    // The note of a rollback goes with the next change.
    hub.apply(&set("4", "auto")).await;
    stage.report("a", "4", false).await;
    hub.until_state(SET, &stage.rig.at("web"), "RolledBack", "True").await;
    hub.apply(&set("5", "auto")).await;
    stage.work('a', |work| manifest(work)["data"]["version"] == "5").await;
    hub.apply(&set("1", "auto")).await;
    stage.report("a", "1", true).await;
    stage.rollout("status").await.says(0, &["Complete"]);
    stage.tidy().await;
}

#[tokio::test]
async fn values_are_sealed_from_a_source_that_the_hub_was_allowed_to_read() {
    let stage = Stage::new("az").await;
    let (rig, hub, key) = (&stage.rig, &stage.rig.hub, PrivateKey::generate());
    hub.patch(
        CLUSTER,
        &stage.cluster('a'),
        json!({"metadata": {"annotations": {AGENT_KEY: key.public().text()}}}),
    )
    .await;
    stage.choose("p", "az").await;
    let source = |password: &str| {
        let mut secret = object(SECRET, json!({"namespace": rig.name, "name": "db"}));
        secret["data"] = json!({"password": password});
        secret
    };
    let set = |version| {
        let mut set = stage.set(version, all(), json!({}));
        let secret =
            object(SECRET, json!({"namespace": "shop", "name": "login", "annotations": {SECRET_FROM: "db"}}));
        set["spec"]["manifestWorkTemplate"]["workload"]["manifests"].as_array_mut().unwrap().push(secret);
        set
    };
    let sealed = |work: &Value| work["spec"]["workload"]["manifests"][1].clone();
    let opened = |work: &Value| {
        let mut secret = Desired::parse(sealed(work)).unwrap();
        open_secret(&mut secret, &stage.cluster('a'), &key).unwrap();
        secret.body["data"]["password"].clone()
    };
    hub.apply(&set("1")).await;
    stage.until("Waiting", "--clusterrole muster:secret-reader").await;
    let mut grant = binding(
        "muster-secrets",
        &Key::global("muster:secret-reader"),
        &[subject(&muster_hub::install::hub_account())],
    );
    (grant["kind"], grant["metadata"]["namespace"]) = ("RoleBinding".into(), json!(rig.name));
    hub.apply(&grant).await;
    stage.until("Waiting", "there is no Secret").await;
    hub.apply(&source("aHVudGVyMg==")).await;
    let first = stage.work('a', |_| true).await;
    assert_eq!(opened(&first), "aHVudGVyMg==");

    hub.apply(&set("2")).await;
    let second = stage.work('a', |work| manifest(work)["data"]["version"] == "2").await;
    assert_eq!(sealed(&first), sealed(&second));
    hub.apply(&source("c3dvcmRmaXNo")).await;
    stage.work('a', |work| opened(work) == "c3dvcmRmaXNo").await;
    stage.report("a", "2", true).await;
    let status = stage.until("ClustersRefused", "does not offer sealed-values").await;
    let revisions = hub.list(Scope::all(revision::RESOURCE).within(&rig.name)).await;
    let everything = json!([status, revisions, first, stage.works().await, rig.log(HUB)]).to_string();
    assert!(
        ["aHVudGVyMg", "hunter2", "c3dvcmRmaXNo", "swordfish"]
            .iter()
            .all(|value| !everything.contains(value))
    );

    hub.delete(SECRET, &rig.at("db")).await;
    stage.until("Waiting", "there is no Secret").await;
    assert_eq!(stage.versions().await, "a2");
    hub.delete(ROLE_BINDING, &rig.at("muster-secrets")).await;
    stage.tidy().await;
}

#[tokio::test]
async fn a_complete_work_is_deleted_when_its_time_is_up_unless_a_set_made_it() {
    let stage = Stage::new("a").await;
    let (rig, hub) = (&stage.rig, &stage.rig.hub);
    stage.choose("p", "a").await;
    let mut set = stage.set("1", all(), json!({}));
    let template = &mut set["spec"]["manifestWorkTemplate"];
    template["deleteOption"] = json!({"ttlSecondsAfterFinished": 0});
    template["manifestConfigs"] = json!([{"resourceIdentifier": {"resource": "configmaps", "name": "*"},
        "conditionRules": [{"type": "CEL", "condition": "Progressing", "celExpressions": ["false"]}]}]);
    hub.apply(&set).await;
    // The template's own rule has the last word.
    stage
        .signal(
            'a',
            "1",
            &[("Applied", true), ("Healthy", false), ("Progressing", false), ("Complete", true)],
        )
        .await;
    stage.until("Complete", "").await;
    let made = stage.work('a', |_| true).await;

    for (name, seconds, complete) in [("running", 0, false), ("patient", 3600, true), ("brief", 2, true)] {
        let spec = json!({"deleteOption": {"ttlSecondsAfterFinished": seconds}});
        rig.submit(name, &[config_map("default/job", json!({}))], spec).await;
        let mut conditions = muster_api::Conditions::default();
        conditions.set(muster_api::Condition::new("Complete", complete, "Played", ""), Timestamp::now());
        hub.patch_status(WORK, &rig.at(name), json!({"conditions": conditions})).await;
    }
    hub.until_gone(WORK, &rig.at("brief")).await;
    assert_eq!(hub.list(Scope::all(WORK).within(&rig.name)).await.len(), 2);
    assert_eq!(stage.work('a', |_| true).await["metadata"]["uid"], made["metadata"]["uid"]);

    // A set that is deleted in the background does not wait for its works.
    hub.patch(WORK, &place(&made), json!({"metadata": {"finalizers": ["example.com/agent"]}})).await;
    hub.delete(SET, &rig.at("web")).await;
    hub.until_gone(SET, &rig.at("web")).await;
    assert!(hub.get(WORK, &place(&made)).await["metadata"]["deletionTimestamp"].is_string());
    stage.tidy().await;
}
