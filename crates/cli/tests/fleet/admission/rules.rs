//! One table of the protective rules, for policies and for the webhook that stands in for them.

use muster_api::Key;
use muster_api::builtin::{CLUSTER_ROLE, CLUSTER_ROLE_BINDING};
use muster_api::names::annotation::{AGENT_KEY, AUTH, AUTO_ACCEPTED, FORCE_DETACH, SECRET_FROM, VARIATIONS};
use muster_api::names::label::CLUSTER_SET;
use muster_api::names::place::{BOOTSTRAP_GROUP, BOOTSTRAP_ROLE};
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_fleet::registration::approval::bootstrap_user;
use muster_fleet::registration::grants::{rule, rule_for};
use muster_runtime::account::{grant, group};

use super::*;

/// May write the guarded kinds, and nothing more.
const WRITERS: &str = "test-writers";
/// May also accept, use the sets `default`, `a` and `b`, have works executed as `shop/deployer`, and read Secret `db`.
const ENTITLED: &str = "test-entitled";
const ROLLOUT: &Resource = ManifestWorkReplicaSet::RESOURCE;
const KEYED: &str = "keyed";
const BARE: &str = "bare";

fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

fn annotations(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn executed(account: &str) -> Value {
    let mut work = work(&[config_map("a/b", json!({}))]);
    let account = json!({"namespace": "shop", "name": account});
    work["spec"]["executor"] = json!({"subject": {"type": "ServiceAccount", "serviceAccount": account}});
    work
}

fn sourced(sources: &[&str]) -> Value {
    let secrets = sources.iter().map(|source| {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": {SECRET_FROM: source}}})
    });
    let manifests: Vec<_> = [config_map("a/b", json!({}))].into_iter().chain(secrets).collect();
    json!({"spec": {"manifestWorkTemplate": work(&manifests)["spec"], "placementRefs": [{"name": "p"}]}})
}

async fn prepare(hub: &Api) {
    let clusters = &*CLUSTER.group;
    let writing = [
        rule(clusters, &["managedclusters", "managedclustersetbindings"], &["create", "patch"]),
        rule(&WORK.group, &["manifestworks", "manifestworkreplicasets"], &["create", "patch"]),
    ];
    let sets = ["managedclustersets/join", "managedclustersets/bind"];
    let mut entitled = ["default", "a", "b"].map(|set| rule_for(set, clusters, &sets, &["create"])).to_vec();
    entitled.extend([
        rule_for("db", "", &["secrets"], &["get"]),
        rule("register.open-cluster-management.io", &["managedclusters/accept"], &["update"]),
        rule_for("system:serviceaccount:shop:deployer", &WORK.group, &["manifestworks"], &["execute-as"]),
    ]);
    for (name, rules) in [(WRITERS, json!(writing)), (ENTITLED, json!(entitled))] {
        for object in grant(&Key::global(name), json!({"rules": rules}), &[group(name)]) {
            hub.apply(&object).await;
        }
    }
    let metadata = json!({
        "labels": {CLUSTER_SET: "a", "trusted": "yes"}, "finalizers": ["example.com/hold"],
        "annotations": {AGENT_KEY: "key", FORCE_DETACH: "false"},
    });
    let spec = json!({"taints": [{"key": "k", "effect": "NoSelect"}]});
    let mut in_default = executed("root");
    in_default["metadata"]["namespace"] = "default".into();
    let mut rollout = sourced(&["db"]);
    rollout["metadata"]["namespace"] = "default".into();
    for object in [
        object(ROLLOUT, "sourced", rollout),
        object(CLUSTER, KEYED, json!({"metadata": metadata, "spec": spec})),
        object(CLUSTER, BARE, json!({"metadata": {"labels": {CLUSTER_SET: "secret"}}, "spec": {}})),
        object(WORK, "executed", in_default),
    ] {
        hub.apply(&object).await;
    }
}

/// Requests, each with words of its refusal or with none.
fn table() -> Vec<(Request, &'static str)> {
    let new = |mut content: Value| {
        content["spec"]["leaseDurationSeconds"] = 60.into();
        creation(CLUSTER, "new", content)
    };
    let change = |name: &str, patch: Value| Request::merge(CLUSTER, &Key::global(name), &patch).dry_run();
    let bind = |set: &str| creation(BINDING, set, json!({"spec": {"clusterSet": set}}));
    let rework = |patch: Value| Request::merge(WORK, &Key::new("default", "executed"), &patch).dry_run();
    let reroll = |patch: Value| Request::merge(ROLLOUT, &Key::new("default", "sourced"), &patch).dry_run();
    let accepted = || json!({"spec": {"hubAcceptsClient": true}});
    let into = |set: &str| labels(json!({CLUSTER_SET: set}));

    let mut table = Vec::new();
    let mut add = |user: &str, groups: &[&str], rows: &[(Request, &'static str)]| {
        let groups = [groups, &[WRITERS]].concat();
        table.extend(
            rows.iter().map(|(request, words)| (request.clone().impersonating(user, &groups), *words)),
        );
    };
    add(
        "someone",
        &[],
        &[
            (new(json!({})), "set default"),
            (change(KEYED, labels(json!({"anything": "x"}))), ""),
            (change(KEYED, accepted()), "may not accept cluster keyed"),
            (change(KEYED, into("b")), "set b"),
            (bind("a"), "may not bind set a"),
            (creation(WORK, "w", work(&[config_map("a/b", json!({}))])), ""),
            (creation(WORK, "w", executed("deployer")), "executed as system:serviceaccount:shop:deployer"),
            (rework(labels(json!({"a": "b"}))), ""),
            (rework(executed("deployer")), "execute-as"),
            (creation(ROLLOUT, "r", sourced(&[])), ""),
            (creation(ROLLOUT, "r", sourced(&["db"])), "may not have Secret db delivered"),
            (reroll(labels(json!({"a": "b"}))), ""),
            (reroll(sourced(&[])), ""),
            (reroll(json!({"spec": {"placementRefs": [{"name": "mine"}]}})), "Secret db"),
            (reroll(annotations(json!({VARIATIONS: "{}"}))), "Secret db"),
        ],
    );
    add(
        "someone",
        &[ENTITLED],
        &[
            (new(accepted()), ""),
            (new(into("secret")), "set secret"),
            (change(KEYED, accepted()), ""),
            (change(KEYED, into("b")), ""),
            (change(KEYED, into("secret")), "set secret"),
            (change(BARE, into("a")), "set secret"),
            (change(BARE, labels(json!({CLUSTER_SET: null}))), "set secret"),
            (change(BARE, annotations(json!({AGENT_KEY: "key"}))), ""),
            (change(KEYED, annotations(json!({AGENT_KEY: "other"}))), "muster detach keyed"),
            (change(KEYED, annotations(json!(null))), "cannot be changed or removed"),
            (bind("a"), ""),
            (bind("secret"), "may not bind set secret"),
            (creation(WORK, "w", executed("deployer")), ""),
            (creation(WORK, "w", executed("root")), "shop:root"),
            (creation(ROLLOUT, "r", sourced(&["db"; 10])), ""),
            (creation(ROLLOUT, "r", sourced(&["db"; 11])), "at most 10 manifests"),
            (creation(ROLLOUT, "r", sourced(&["db", "db", "other"])), "Secret other"),
            (reroll(annotations(json!({VARIATIONS: "{}"}))), ""),
        ],
    );

    add(
        "system:serviceaccount:open-cluster-management-hub:muster-hub",
        &[],
        &[(change(KEYED, annotations(json!({AGENT_KEY: "other"}))), "")],
    );

    // These are entitled too, to show that no right lifts their limits.
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": "1"});
    let retain = "open-cluster-management.io/retain-namespace";
    let never = [
        (accepted(), "cannot accept itself"),
        (into("b"), "cannot choose its set"),
        (json!({"spec": {"taints": [{"key": "other", "effect": "NoSelect"}]}}), "spec.taints"),
        (json!({"metadata": {"finalizers": ["example.com/other"]}}), "metadata.finalizers"),
        (json!({"metadata": {"ownerReferences": [owner]}}), "metadata.ownerReferences"),
        (
            annotations(json!({"import.open-cluster-management.io/x": "y"})),
            "import.open-cluster-management.io/x",
        ),
        (annotations(json!({FORCE_DETACH: "true"})), FORCE_DETACH),
        (annotations(json!({AUTO_ACCEPTED: "now"})), AUTO_ACCEPTED),
        (annotations(json!({retain: ""})), retain),
        (labels(json!({"local-cluster": "true"})), "label local-cluster"),
        (labels(json!({"trusted": "very"})), "label trusted"),
    ];
    let harmless = json!({
        "metadata": {
            "labels": {"env": "test", "topology.kubernetes.io/zone": "z"},
            "annotations": {"agent.open-cluster-management.io/x": "y"},
        },
        "spec": {"managedClusterClientConfigs": [{"url": "https://api.example.com"}]},
    });
    let mut joining: Vec<_> = never.iter().map(|(content, words)| (new(content.clone()), *words)).collect();
    joining.extend([
        (new(harmless.clone()), ""),
        (new(into("default")), ""),
        (new(annotations(json!({AGENT_KEY: "key", AUTH: "token"}))), ""),
        (change(BARE, annotations(json!({AGENT_KEY: "key"}))), AGENT_KEY),
    ]);
    add(&bootstrap_user(), &[ENTITLED], &joining);
    add("system:bootstrap:abcdef", &[ENTITLED, BOOTSTRAP_GROUP], &joining);

    let mut own: Vec<_> = never.iter().map(|(patch, words)| (change(KEYED, patch.clone()), *words)).collect();
    own.extend([
        (change(KEYED, harmless), ""),
        (change(KEYED, json!({"spec": {"taints": null}})), "spec.taints"),
        (change(KEYED, labels(json!({"trusted": null}))), "label trusted"),
        (change(KEYED, labels(json!({CLUSTER_SET: null}))), "cannot choose its set"),
        (change(KEYED, annotations(json!({AUTH: "token"}))), AUTH),
    ]);
    add("agent", &[ENTITLED, "system:open-cluster-management:keyed"], &own);
    add("agent", &[ENTITLED, "open-cluster-management:keyed"], &own);
    add("system:serviceaccount:keyed:muster-agent", &[ENTITLED], &own);
    add(
        "agent",
        &["open-cluster-management:bare"],
        &[(change(BARE, annotations(json!({AGENT_KEY: "key"}))), "")],
    );
    table
}

async fn check_table(hub: &Api) {
    let entitled = creation(BINDING, "a", json!({"spec": {"clusterSet": "a"}}));
    until_verdict(hub, &entitled.impersonating("first", &[WRITERS, ENTITLED]), 0, "").await;
    let mut wrong = Vec::new();
    for (request, words) in table() {
        wrong.extend(verdict(hub, &request, 403, words).await.err());
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Leaves the hub with another allow-list.
async fn check_allow_list(rig: &Rig) {
    let init = async |flags: &str| {
        muster(&rig.hub, &format!("init --write-kubeconfig {} {flags}", rig.account(HUB))).await
    };
    init("--allow-label local-cluster").await.says(2, &["no cluster may give it to itself"]);
    init("--allow-label rack --allow-label local-*").await.ok();
    let again = init("-o json").await.ok().json();
    assert!(
        again["objects"].as_array().unwrap().iter().all(|object| object["outcome"] == "unchanged"),
        "{again}"
    );
    for (key, words) in
        [("rack", ""), ("local-disk", ""), ("local-cluster", "local-cluster"), ("env", "label env")]
    {
        let request = creation(CLUSTER, "new", json!({"metadata": {"labels": {key: "true"}}, "spec": {}}));
        until_verdict(&rig.hub, &request.impersonating(&bootstrap_user(), &[]), 403, words).await;
    }
}

#[tokio::test]
async fn policies_hold_with_the_hub_down_and_up() {
    let rig = Rig::new().await;
    prepare(&rig.hub).await;
    check_table(&rig.hub).await;
    rig.start_hub("").await;
    check_table(&rig.hub).await;
    check_allow_list(&rig).await;

    rig.hub.delete(muster_api::builtin::CONFIG_MAP, "open-cluster-management-hub/muster-admission").await;
    rig.hub.delete(ROLLOUT, "default/sourced").await;
    rig.hub.until_gone(ROLLOUT, "default/sourced").await;
    for name in [WRITERS, ENTITLED] {
        rig.hub.delete(CLUSTER_ROLE_BINDING, name).await;
        rig.hub.delete(CLUSTER_ROLE, name).await;
    }
    muster(&rig.hub, &format!("init --write-kubeconfig {}", rig.account(HUB))).await.ok();
    let usual = creation(CLUSTER, "new", json!({"metadata": {"labels": {"env": "a"}}, "spec": {}}));
    until_verdict(&rig.hub, &usual.impersonating(&bootstrap_user(), &[]), 0, "").await;
}

#[tokio::test]
async fn an_old_hub_opens_only_behind_its_webhook() {
    let rig = Rig::custom(|plane| plane.kubernetes_1_18()).await;
    assert!(rig.hub.get(CLUSTER_ROLE_BINDING, BOOTSTRAP_ROLE).await.is_null());
    muster(&rig.hub, "token").await.says(1, &["has not opened for joining", "muster hub"]);

    rig.start_hub("").await;
    let token = rig.token().await;
    prepare(&rig.hub).await;
    check_table(&rig.hub).await;
    check_allow_list(&rig).await;
    webhooks::check_shapes(&rig).await;
    webhooks::check_conversion(&rig).await;
    rig.assert_quiet().await;

    rig.kill(HUB).await;
    verdict(&rig.hub, &creation(CLUSTER, "new", json!({"spec": {}})), 500, "failed calling webhook")
        .await
        .unwrap();
    rig.join(&format!("--token {token}")).await.says(1, &["Start `muster hub`"]);
    rig.start_hub("").await;
    eventually("joining to work again", async || {
        let outcome = rig.join("").await;
        if outcome.code == Some(0) { Ok(()) } else { Err(outcome) }
    })
    .await;
}
