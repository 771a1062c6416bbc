//! A fleet's life apart from its pods, which the `nodes` target runs: it is taken over from upstream's
//! operators, moved to a new hub and uninstalled, and one workload is left alone throughout.

mod charts;
mod deployer;

use std::time::Duration;

use muster_api::Key;
use muster_api::builtin::{CLUSTER_ROLE, CONFIG_MAP, CRD, DEPLOYMENT, NAMESPACE, SECRET};
use muster_api::names::place::AGENT_NAMESPACE;
use muster_runtime::{Scope, account};
use serde_json::{Value, json};

use crate::support::*;

/// Never looked up: every command that names it skips the check.
pub const IMAGE: &str = "registry.example/muster:1";

/// Writes a kubeconfig for the ServiceAccount at `namespace/name`, and returns its path.
pub async fn kubeconfig_of(rig: &Rig, api: &Api, place: &str) -> String {
    let (namespace, name) = place.split_once('/').unwrap();
    let token =
        account::token(&api.client, &Key::new(namespace, name), Duration::from_secs(3600)).await.unwrap();
    let text = api.access.endpoint.kubeconfig(name, json!({"token": token.token}));
    rig.lab().write_private(&format!("{name}.kubeconfig"), text).unwrap().display().to_string()
}

/// Runs what the deployer's Deployment would, with its account. Returns the process's name.
pub async fn start_deployer(rig: &Rig, api: &Api, role: &str, home: &str) -> String {
    let name = if role == "hub" { "cluster-manager" } else { "klusterlet" };
    let (process, account) =
        (format!("muster-{role}-deployer"), kubeconfig_of(rig, api, &format!("{home}/{name}")).await);
    rig.spawn(
        &process,
        &format!("deployer --for {role} --home {home} --image {IMAGE} --kubeconfig {account}"),
    );
    process
}

#[tokio::test]
async fn a_workload_outlasts_a_takeover_a_restore_and_the_uninstalling() {
    let rig = &Rig::private().await;
    rig.start_hub("").await;
    rig.enrol("").await;
    muster(&rig.hub, &format!("apply -f examples/web --to {} --wait applied", rig.name)).await.ok();
    let workload = async || {
        let found = rig.cluster.list(Scope::all(DEPLOYMENT).within("web")).await.remove(0);
        ["uid", "generation", "deletionTimestamp"].map(|field| found["metadata"][field].clone())
    };
    let (before, lodger) = (workload().await, &format!("{AGENT_NAMESPACE}/lodger"));
    rig.deliver("lodger", &[config_map(lodger, json!({}))], json!({})).await;

    deployer::take_over(rig).await;
    deployer::requests(rig).await;
    assert_eq!(workload().await, before);
    move_to_a_new_hub(rig).await;
    deployer::hosted_hub(rig).await;
    assert_eq!(workload().await, before);

    let gone = muster(&rig.cluster, "uninstall agent -o json").await.ok().json();
    assert!(gone["leftRunning"].as_u64() > Some(1), "{gone}");
    assert!(rig.cluster.get(CLUSTER_ROLE, "muster:agent").await.is_null());
    rig.cluster.until_gone(CRD, &RECORD.to_string()).await;
    // Nor does a second run take a namespace of muster's with what was delivered to it.
    muster(&rig.cluster, "uninstall agent").await.ok();
    let home = rig.cluster.get(NAMESPACE, AGENT_NAMESPACE).await;
    assert!(home["status"]["phase"] == "Active" && rig.cluster.get(CONFIG_MAP, lodger).await.is_object());
    rig.cluster.patch(NAMESPACE, AGENT_NAMESPACE, json!({"metadata": {"annotations": null}})).await;
    muster(&rig.cluster, "uninstall agent").await.ok();
    rig.cluster.until_gone(NAMESPACE, AGENT_NAMESPACE).await;
    assert_eq!(workload().await, before);
    assert!(rig.cluster.get(NAMESPACE, "web").await["metadata"]["ownerReferences"].is_null());

    muster(&rig.hub, "uninstall hub").await.says(0, &["Kept", "manifestworks"]);
    assert!(
        rig.hub.get(CLUSTER_ROLE, "muster:hub").await.is_null()
            && rig.hub.get(WORK, &rig.at("web")).await.is_object()
    );
    charts::install(rig).await;

    // Told so, it deletes what the agent's works delivered.
    muster(&rig.hub, &format!("apply -f examples/hello --to {}", rig.name)).await.ok();
    muster(&rig.cluster, "uninstall agent --delete-workloads").await.says(0, &["Deleted"]);
    rig.cluster.until_gone(CONFIG_MAP, "hello/hello").await;
}

/// The managed cluster's own control plane is the new one. It has another address and authority.
async fn move_to_a_new_hub(rig: &Rig) {
    const NEW_HUB: &str = "muster-new-hub";
    let (old, new, name) = (&rig.hub, &rig.cluster, &rig.name);
    let group = muster_api::cluster::GROUP;
    for (version, kind, called, spec) in [
        ("v1beta2", "ManagedClusterSetBinding", "global", json!({"clusterSet": "global"})),
        ("v1beta1", "Placement", "all", json!({"predicates": []})),
    ] {
        let metadata = json!({"namespace": name, "name": called});
        old.apply(&json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": metadata, "spec": spec})).await;
    }
    let login = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login", "namespace": "web"}, "stringData": {"a": "b"}});
    let line = format!("apply -f - --name login --to placement/{name}/all");
    muster_with(&line, &login.to_string(), |command| command.env("KUBECONFIG", &old.kubeconfig)).await.ok();

    let file = rig.lab().private_dir().join("hub.backup").display().to_string();
    muster(old, &format!("backup {}", old.kubeconfig.display())).await.says(2, &["is not a backup"]);
    muster(old, &format!("backup {file}")).await.says(0, &["ManagedCluster", "Secret"]);
    muster(old, &format!("restore {file}")).await.says(1, &["is a hub in use"]);
    muster(new, &format!("restore {file}")).await.says(1, &["is not a hub"]);
    rig.kill(HUB).await;

    muster(new, &format!("init --write-kubeconfig {}", rig.account(NEW_HUB))).await.ok();
    rig.spawn_hub_as(NEW_HUB, &format!("--kubeconfig {}", rig.account(NEW_HUB)));
    muster(new, &format!("restore {file}")).await.ok();
    assert_eq!(muster(new, &format!("restore {file} -o json")).await.ok().json()["created"], 0);
    rig.join(&format!("--force --token {}", muster(new, "token").await.ok().stdout.trim())).await.ok();
    muster(new, &format!("accept {name}")).await.ok();
    for work in ["web", "lodger"] {
        new.until_state(WORK, &rig.at(work), "Applied", "True").await;
    }
    muster(new, &format!("rollout status login -n {name}")).await.ok();

    // What the old hub delivered is held until someone says that the new one has it all.
    let held = new.until_state(CLUSTER, name, "EvictionHeld", "True/HubChanged").await;
    let id =
        &text(&condition(&held, "EvictionHeld")["message"]).split_once("release-eviction=").unwrap().1[..8];
    new.patch(CLUSTER, name, json!({"metadata": {"annotations": {"muster.dev/release-eviction": id}}})).await;
    let owners = |object: &Value| object["metadata"]["ownerReferences"].as_array().map(Vec::len);
    assert_eq!(new.until(SECRET, "web/login", |secret| owners(secret) == Some(1)).await["data"]["a"], "Yg==");
    new.until(NAMESPACE, "web", |namespace| owners(namespace) == Some(1)).await;
    rig.kill(NEW_HUB).await;
}

#[tokio::test]
async fn a_dry_run_prints_pods_that_meet_the_restricted_standard() {
    let rig = Rig::new().await;
    let flags = format!("--dry-run --image {IMAGE} --installer --toleration infra:NoSchedule");
    let join = format!("join --name a --token {} {flags}", rig.token().await);
    let mut restricted = namespace(&rig.name);
    restricted["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    rig.cluster.apply(&restricted).await;
    rig.cluster.until(muster_api::builtin::SERVICE_ACCOUNT, &rig.at("default"), Value::is_object).await;

    for (line, wanted) in [
        (format!("init {flags}"), ["muster-hub", "muster-installer"]),
        (format!("init {flags} --deployer"), ["cluster-manager", "muster-installer"]),
        (join, ["klusterlet-agent", "muster-installer"]),
    ] {
        // It has no kubeconfig, so it can change nothing.
        let printed = muster_with(&line, "", |command| command).await.ok().stdout;
        let mut found = muster_diagnose::input::values("the output", printed.as_bytes()).unwrap();
        found.retain(|object| object["kind"] == "Deployment");
        found.sort_by_key(|object| object["metadata"]["name"].to_string());
        assert_eq!(found.iter().map(|it| text(&it["metadata"]["name"])).collect::<Vec<_>>(), wanted);
        for deployment in found {
            let mut spec = deployment["spec"]["template"]["spec"].clone();
            assert_eq!(spec["tolerations"][0]["key"], "infra");
            spec["serviceAccountName"] = "default".into();
            let pod = json!({"metadata": {"name": "trial"}, "spec": spec});
            let request = muster_runtime::Request::create(muster_api::builtin::POD, &rig.name, &pod);
            rig.cluster.client.send(&request.dry_run()).await.unwrap();
        }
    }
}
