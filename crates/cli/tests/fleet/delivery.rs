//! What a ManifestWork does on its cluster.

use muster_api::Resource;
use muster_api::builtin::{CONFIG_MAP, NAMESPACE, SECRET};
use muster_api::names::finalizer;
use muster_runtime::Scope;
use serde_json::{Value, json};

use crate::support::*;

pub const DEPLOYMENT: &Resource = &Resource::namespaced("apps", "v1", "Deployment", "deployments");

/// A joined cluster that has a namespace of the rig's name.
pub async fn ready() -> Rig {
    let rig = Rig::joined().await;
    rig.cluster.apply(&namespace(&rig.name)).await;
    rig
}

pub fn map(rig: &Rig, name: &str, value: &str) -> Value {
    config_map(&rig.at(name), json!({"k": value}))
}

pub fn deployment(rig: &Rig, name: &str, mut spec: Value) -> Value {
    let container =
        json!({"name": "app", "image": "example.com/app", "resources": {"requests": {"cpu": "1000m"}}});
    spec["selector"] = json!({"matchLabels": {"app": name}});
    spec["template"] = json!({"metadata": {"labels": {"app": name}, "creationTimestamp": null}, "spec": {"containers": [container]}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": rig.name, "name": name}, "spec": spec})
}

pub fn strategy(rig: &Rig, name: &str, strategy: Value) -> Value {
    json!({"resourceIdentifier": {"resource": "configmaps", "namespace": rig.name, "name": name}, "updateStrategy": strategy})
}

pub fn manifest_status(work: &Value, ordinal: usize) -> &Value {
    &work["status"]["resourceStatus"]["manifests"][ordinal]
}

pub async fn withdraw(rig: &Rig, name: &str) {
    rig.hub.delete(WORK, &rig.at(name)).await;
    rig.hub.until_gone(WORK, &rig.at(name)).await;
}

async fn value(rig: &Rig, name: &str) -> Value {
    rig.cluster.get(CONFIG_MAP, &rig.at(name)).await["data"]["k"].clone()
}

#[tokio::test]
async fn a_work_is_applied_in_order_recorded_pruned_and_removed() {
    let rig = Rig::joined().await;
    rig.writes();
    let work = rig
        .deliver("shop", &[map(&rig, "b", "1"), map(&rig, "a", "1"), namespace(&rig.name)], json!({}))
        .await;
    let applied: Vec<_> = rig
        .writes()
        .into_iter()
        .filter(|r| ["configmaps", "namespaces"].contains(&&*r.resource))
        .map(|r| (r.name, r.code))
        .collect();
    assert_eq!(applied, [(rig.name.clone(), 201), ("b".into(), 201), ("a".into(), 201)]);

    assert_eq!(work["metadata"]["finalizers"], json!([finalizer::WORK]));
    assert_eq!(
        [state(&work, "Applied"), state(&work, "Available")],
        ["True/AppliedManifestWorkComplete", "True/ResourcesAvailable"]
    );
    let first = manifest_status(&work, 0);
    assert_eq!(
        [state(first, "Applied"), state(first, "Available")],
        ["True/AppliedManifestComplete", "True/ResourceAvailable"]
    );
    let meta = json!({"ordinal": 0, "version": "v1", "kind": "ConfigMap", "resource": "configmaps", "namespace": rig.name, "name": "b"});
    assert_eq!(first["resourceMeta"], meta);

    let hub_hash = muster_fleet::sha256_hex(rig.hub.access.endpoint.server.as_bytes());
    let record_name = format!("{hub_hash}-shop");
    let listing = async |count| {
        let lists =
            |record: &Value| record["status"]["appliedResources"].as_array().map(Vec::len) == Some(count);
        rig.cluster.until(RECORD, &record_name, lists).await
    };
    let (record, a) = (listing(3).await, rig.cluster.get(CONFIG_MAP, &rig.at("a")).await);
    assert_eq!(
        (text(&record["spec"]["hubHash"]), text(&record["spec"]["manifestWorkName"])),
        (&*hub_hash, "shop")
    );
    let listed = json!({"version": "v1", "resource": "configmaps", "namespace": rig.name, "name": "a", "uid": a["metadata"]["uid"]});
    assert_eq!(record["status"]["appliedResources"][0], listed);
    let owner = json!({"apiVersion": RECORD.api_version(), "kind": RECORD.kind, "name": record_name, "uid": record["metadata"]["uid"]});
    assert_eq!(a["metadata"]["ownerReferences"], json!([owner]));

    let awkward = "del \u{7f}, next line \u{85}, separator \u{2028}, mark \u{feff}, 🦀";
    rig.deliver("shop", &[map(&rig, "a", awkward), namespace(&rig.name)], json!({})).await;
    assert_eq!([value(&rig, "a").await, value(&rig, "b").await], [json!(awkward), Value::Null]);
    listing(2).await;

    withdraw(&rig, "shop").await;
    assert_eq!(
        [rig.cluster.get(NAMESPACE, &rig.name).await, rig.cluster.get(RECORD, &record_name).await],
        [Value::Null, Value::Null]
    );
}

#[tokio::test]
async fn an_update_removes_dropped_fields_and_keeps_those_of_others() {
    let rig = ready().await;
    let secret = |keys: Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": rig.name, "name": "s"}, "stringData": keys});
    rig.deliver(
        "w",
        &[deployment(&rig, "app", json!({"minReadySeconds": 7})), secret(json!({"a": "1", "b": "2"}))],
        json!({}),
    )
    .await;
    rig.cluster
        .patch(
            DEPLOYMENT,
            &rig.at("app"),
            json!({"metadata": {"labels": {"theirs": "1"}}, "spec": {"replicas": 0}}),
        )
        .await;

    rig.deliver("w", &[deployment(&rig, "app", json!({})), secret(json!({"a": "1"}))], json!({})).await;
    let live = rig.cluster.get(DEPLOYMENT, &rig.at("app")).await;
    assert_eq!((&live["spec"]["replicas"], live["spec"].get("minReadySeconds")), (&json!(0), None));
    assert_eq!(live["metadata"]["labels"], json!({"theirs": "1"}));
    assert_eq!(rig.cluster.get(SECRET, &rig.at("s")).await["data"], json!({"a": "MQ=="}));
    rig.assert_quiet().await;
}

#[tokio::test]
async fn watches_drive_repairs_and_status() {
    let rig = ready().await;
    let configs = json!({"manifestConfigs": [strategy(&rig, "seen", json!({"type": "ReadOnly"}))]});
    rig.deliver("w", &[map(&rig, "kept", "1"), map(&rig, "seen", "")], configs).await;
    rig.hub.until_state(WORK, &rig.at("w"), "Available", "False/ResourcesNotAvailable").await;
    rig.requests();

    rig.cluster.apply(&map(&rig, "seen", "theirs")).await;
    rig.hub.until_state(WORK, &rig.at("w"), "Available", "True").await;
    rig.cluster.patch(CONFIG_MAP, &rig.at("kept"), json!({"data": {"k": "edited"}})).await;
    rig.cluster.until(CONFIG_MAP, &rig.at("kept"), |map| map["data"]["k"] == "1").await;
    rig.cluster.delete(CONFIG_MAP, &rig.at("kept")).await;
    rig.cluster.until(CONFIG_MAP, &rig.at("kept"), |map| map["data"]["k"] == "1").await;
    // Only the edited one was read, to see who did it.
    let reads: Vec<_> = rig
        .requests()
        .into_iter()
        .filter(|r| r.resource == "configmaps" && !r.is_write() && r.name != "kept")
        .collect();
    assert!(reads.is_empty(), "{reads:?}");

    withdraw(&rig, "w").await;
    assert_eq!([value(&rig, "kept").await, value(&rig, "seen").await], [Value::Null, json!("theirs")]);
}

#[tokio::test]
async fn bad_manifests_say_why_block_nothing_and_proceed_when_they_can() {
    let rig = ready().await;
    let (later, group) = (format!("{}-later", rig.name), format!("{}.example.com", rig.name));
    let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}});
    let manifests = [
        config_map(&format!("{later}/a"), json!({})),
        widget,
        map(&rig, "fine", "1"),
        map(&rig, "Not_A_Name", "1"),
    ];
    rig.submit("w", &manifests, json!({})).await;
    let work = rig.hub.until_state(WORK, &rig.at("w"), "Applied", "False/AppliedManifestWorkFailed").await;
    let said = |work: &Value, ordinal| {
        text(&condition(manifest_status(work, ordinal), "Applied")["message"]).to_owned()
    };
    assert!(said(&work, 0).contains(&format!("namespace {later:?} does not exist")), "{work}");
    assert!(said(&work, 1).contains("no kind Widget") && said(&work, 3).contains("metadata.name"), "{work}");
    assert_eq!(state(manifest_status(&work, 1), "Available"), "Unknown/IncompleteResourceMeta");
    assert_eq!(value(&rig, "fine").await, "1");

    rig.submit("w", &manifests[..3], json!({})).await;
    rig.cluster.apply(&namespace(&later)).await;
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": group, "scope": "Cluster", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    let metadata = json!({"name": format!("widgets.{group}")});
    rig.cluster.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})).await;
    rig.hub
        .until(WORK, &rig.at("w"), |work| {
            said(work, 0) == "Applied" && said(work, 1).contains("aggregate-to-work")
        })
        .await;

    // What could never be applied does not hold up a deletion.
    rig.submit("barred", &manifests[1..2], json!({})).await;
    rig.hub.until_state(WORK, &rig.at("barred"), "Applied", "False").await;
    withdraw(&rig, "barred").await;

    let metadata = json!({"name": group, "labels": {"open-cluster-management.io/aggregate-to-work": "true"}});
    let rules = json!([{"apiGroups": [group], "resources": ["widgets"], "verbs": ["*"]}]);
    rig.cluster.apply(&json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules})).await;
    rig.hub.until_state(WORK, &rig.at("w"), "Applied", "True").await;
}

#[tokio::test]
async fn shared_orphaned_and_foreign_objects_outlive_a_work() {
    let rig = ready().await;
    let rules =
        json!({"orphaningRules": [{"resource": "configmaps", "namespace": rig.name, "name": "orphan"}]});
    let option =
        json!({"deleteOption": {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": rules}});
    rig.deliver(
        "one",
        &[map(&rig, "shared", "1"), map(&rig, "orphan", "1"), map(&rig, "replaced", "1")],
        json!({}),
    )
    .await;
    rig.deliver("two", &[map(&rig, "shared", "1")], json!({})).await;
    rig.assert_quiet().await;

    // All of this happens behind the agent's back, the change of policy included.
    rig.kill(AGENT).await;
    rig.cluster.delete(CONFIG_MAP, &rig.at("replaced")).await;
    rig.cluster.apply(&map(&rig, "replaced", "theirs")).await;
    rig.hub.patch(WORK, &rig.at("one"), json!({"spec": option})).await;
    rig.hub.delete(WORK, &rig.at("one")).await;
    rig.spawn_agent("");
    rig.hub.until_gone(WORK, &rig.at("one")).await;

    let owners = async |name| {
        rig.cluster.get(CONFIG_MAP, &rig.at(name)).await["metadata"]["ownerReferences"]
            .as_array()
            .map_or(0, Vec::len)
    };
    assert_eq!([owners("shared").await, owners("orphan").await], [1, 0]);
    withdraw(&rig, "two").await;
    assert_eq!(
        [value(&rig, "shared").await, value(&rig, "orphan").await, value(&rig, "replaced").await],
        [Value::Null, json!("1"), json!("theirs")]
    );
}

#[tokio::test]
async fn create_only_and_server_side_apply_respect_what_is_there() {
    let rig = ready().await;
    for name in ["once", "contested"] {
        rig.cluster.apply(&map(&rig, name, "theirs")).await;
    }
    let manifests = [map(&rig, "once", "ours"), map(&rig, "new", "ours"), map(&rig, "contested", "ours")];
    let spec = |force| {
        let apply = json!({"type": "ServerSideApply", "serverSideApply": {"force": force}});
        json!({"manifestConfigs": [strategy(&rig, "contested", apply), strategy(&rig, "*", json!({"type": "CreateOnly"}))]})
    };
    rig.submit("w", &manifests, spec(false)).await;
    let work = rig.hub.until_state(WORK, &rig.at("w"), "Applied", "False").await;
    assert!(text(&condition(&work, "Applied")["message"]).contains("conflict with \"test\""), "{work}");

    rig.cluster.patch(CONFIG_MAP, &rig.at("new"), json!({"data": {"k": "edited"}})).await;
    rig.deliver("w", &manifests, spec(true)).await;
    assert_eq!(
        [value(&rig, "once").await, value(&rig, "new").await, value(&rig, "contested").await],
        ["theirs", "edited", "ours"]
    );
    withdraw(&rig, "w").await;
    assert_eq!([value(&rig, "once").await, value(&rig, "contested").await], [Value::Null, Value::Null]);
}

#[tokio::test]
async fn server_side_apply_creates_an_object_with_its_owner_and_keeps_those_that_share_its_manager() {
    let rig = ready().await;
    let spec = || json!({"manifestConfigs": [strategy(&rig, "a", json!({"type": "ServerSideApply"}))]});
    let with = |data| [config_map(&rig.at("a"), data)];
    rig.writes();
    for (work, data, owners) in [
        ("one", json!({"k": "1"}), 1),
        ("two", json!({"k": "1", "more": "1"}), 2),
        ("one", json!({"k": "1", "more": "1"}), 2),
    ] {
        rig.deliver(work, &with(data), spec()).await;
        let object = rig.cluster.get(CONFIG_MAP, &rig.at("a")).await;
        assert_eq!(object["metadata"]["ownerReferences"].as_array().unwrap().len(), owners);
        // There is no second write for a crash to come before.
        assert_eq!(
            rig.writes().iter().filter(|write| write.name == "a" && write.code < 300).count(),
            1,
            "{work}"
        );
    }
    withdraw(&rig, "one").await;
    rig.deliver("two", &with(json!({"k": "2"})), spec()).await;
    assert_eq!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await["data"], json!({"k": "2"}));
    withdraw(&rig, "two").await;
    assert_eq!(value(&rig, "a").await, Value::Null);
}

#[tokio::test]
async fn a_stuck_deletion_names_the_object_and_its_finalizer() {
    let rig = ready().await;
    rig.deliver("w", &[map(&rig, "held", "1")], json!({})).await;
    rig.cluster
        .patch(CONFIG_MAP, &rig.at("held"), json!({"metadata": {"finalizers": ["example.com/hold"]}}))
        .await;
    let line = format!("delete work w --from {} --timeout 4s", rig.name);
    muster(&rig.hub, &line).await.says(1, &[&format!("ConfigMap {}", rig.at("held")), "example.com/hold"]);

    rig.cluster.patch(CONFIG_MAP, &rig.at("held"), json!({"metadata": {"finalizers": null}})).await;
    rig.hub.until_gone(WORK, &rig.at("w")).await;
}

#[tokio::test]
async fn rapid_changes_and_instant_deletions_leak_nothing() {
    let rig = ready().await;
    for round in 0..15 {
        rig.submit("changing", &[map(&rig, &format!("v{round}"), "1")], json!({})).await;
        rig.submit(&format!("brief{round}"), &[map(&rig, &format!("brief{round}"), "1")], json!({})).await;
        rig.hub.delete(WORK, &rig.at(&format!("brief{round}"))).await;
    }
    rig.hub.until_state(WORK, &rig.at("changing"), "Applied", "True").await;
    rig.assert_quiet().await;
    let maps = rig.cluster.list(Scope::all(CONFIG_MAP).within(&rig.name)).await;
    let ours = maps.iter().filter(|map| map["data"]["k"].is_string());
    assert_eq!(ours.map(|map| text(&map["metadata"]["name"])).collect::<Vec<_>>(), ["v14"]);
    assert_eq!(
        (rig.hub.list(Scope::all(WORK)).await.len(), rig.cluster.list(Scope::all(RECORD)).await.len()),
        (1, 1)
    );
}

#[tokio::test]
async fn a_work_costs_the_fewest_requests_that_it_can() {
    let rig = ready().await;
    rig.deliver("warm", &[map(&rig, "warm", "1")], json!({})).await;
    rig.assert_quiet().await;
    let tally = async || {
        let ours = ["manifestworks", "appliedmanifestworks", "configmaps"];
        // A request is logged after its effect can be seen.
        let mut requests = Vec::new();
        eventually("the audit logs", async || {
            requests.extend(rig.requests().into_iter().filter(|request| ours.contains(&&*request.resource)));
            if requests.len() < 90 { Err(requests.len()) } else { Ok(()) }
        })
        .await;
        ours.map(|resource| requests.iter().filter(|request| request.resource == resource).count())
    };
    for work in 0..10 {
        let manifests: Vec<_> = (0..5).map(|n| map(&rig, &format!("m{work}-{n}"), "1")).collect();
        rig.submit(&format!("w{work}"), &manifests, json!({})).await;
    }
    for work in 0..10 {
        rig.hub.until_state(WORK, &rig.at(&format!("w{work}")), "Applied", "True").await;
    }
    // The last inventories are written beside the statuses.
    for record in rig.cluster.list(Scope::all(RECORD)).await {
        rig.cluster
            .until(RECORD, text(&record["metadata"]["name"]), |record| record["status"].is_object())
            .await;
    }
    assert_eq!(tally().await, [20, 20, 50]);
    for work in 0..10 {
        withdraw(&rig, &format!("w{work}")).await;
    }
    assert_eq!(tally().await, [20, 20, 50]);
}

#[tokio::test]
async fn objects_in_many_namespaces_are_all_watched() {
    let rig = Rig::joined().await;
    let spaces: Vec<_> = (0..20).map(|n| format!("{}-{n}", rig.name)).collect();
    let manifests: Vec<_> = spaces
        .iter()
        .flat_map(|name| [namespace(name), config_map(&format!("{name}/m"), json!({"k": "1"}))])
        .collect();
    rig.deliver("w", &manifests, json!({"deleteOption": {"propagationPolicy": "Orphan"}})).await;
    for place in [&spaces[0], &spaces[19]].map(|name| format!("{name}/m")) {
        rig.cluster.delete(CONFIG_MAP, &place).await;
        rig.cluster.until(CONFIG_MAP, &place, Value::is_object).await;
    }
    assert!(
        rig.requests()
            .iter()
            .any(|r| r.verb == "watch" && r.resource == "configmaps" && r.namespace.is_empty())
    );
}
