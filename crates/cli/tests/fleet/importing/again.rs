//! Credentials for a cluster that has been imported already.

use muster_api::Key;
use muster_api::builtin::{CLUSTER_ROLE, CONFIG_MAP, CRD, SECRET};
use muster_api::names::annotation::{AGENT_KEY, EVICTION};
use muster_api::names::place::{AGENT_NAMESPACE, HUB_NAMESPACE};
use muster_fleet::import::{BOOTSTRAP_ONLY, DISABLE, KEEP};
use muster_fleet::manifests::{binding, subject};
use muster_fleet::work::record::Author;
use muster_runtime::seal::{PRIVATE_KEY, PrivateKey};
use serde_json::{Value, json};

use super::{BOOTSTRAP, IMPORTED, secret, start_agent};
use crate::installing::kubeconfig_of;
use crate::support::*;

/// The hub's own cluster is another one, and may neither take the name nor change what has it.
pub async fn refused(rig: &Rig) {
    let (hub, name, place) = (&rig.hub, &rig.name, &rig.at("auto-import-secret"));
    let mut kept = secret(place, json!({"kubeconfig": "unused"}));
    kept["metadata"]["annotations"] = json!({KEEP: ""});
    let kept = hub.apply(&kept).await;
    let standing = async || {
        let mut meta = hub.get(CLUSTER, name).await["metadata"].take();
        let work = hub.get(WORK, &rig.at(&format!("{name}-klusterlet"))).await;
        (meta["labels"].take(), meta["annotations"].take(), work["metadata"]["generation"].clone())
    };
    let before = standing().await;
    let terms = "--image registry.example/other:1 --no-image-check --label env=other";
    let import = format!("import {name} {terms} --cluster-kubeconfig {}", hub.kubeconfig.display());
    muster(hub, &import).await.says(1, &["Another cluster has joined"]);
    assert_eq!(hub.get(SECRET, place).await["data"], kept["data"]);
    hub.delete(SECRET, place).await;
    hub.until_state(CLUSTER, name, IMPORTED, "True").await;
    assert_eq!(standing().await, before);
}

/// It leaves the agent stopped, which would repair what is taken away here.
pub async fn strategies(rig: &Rig) {
    const ROLE: &str = "muster:deployer:work";
    let (hub, cluster, name, place) = (&rig.hub, &rig.cluster, &rig.name, &rig.at("auto-import-secret"));
    let (account, endpoint) = (Key::new("default", "default"), &cluster.access.endpoint);
    cluster.apply(&binding("importer", &Key::global("cluster-admin"), &[subject(&account)])).await;
    let login = Api::open(kubeconfig_of(rig, cluster, "default/default").await.as_ref()).await.access.user;
    let data = json!({"server": endpoint.server, "token": login["token"], "ca.crt": String::from_utf8_lossy(&endpoint.ca)});
    let present = async || {
        [cluster.get(SECRET, BOOTSTRAP).await, cluster.get(CLUSTER_ROLE, ROLE).await].map(|it| it.is_object())
    };
    let offer = async |labels: Value| {
        let mut credentials = secret(place, data.clone());
        credentials["metadata"]["labels"] = labels;
        hub.apply(&credentials).await;
    };
    let disable = async |value: Value, strategy: Value| {
        hub.patch(CLUSTER, name, json!({"metadata": {"annotations": {DISABLE: value}}})).await;
        for work in ["klusterlet", "klusterlet-crds"].map(|work| rig.at(&format!("{name}-{work}"))) {
            hub.until(WORK, &work, |it| {
                it["spec"]["manifestConfigs"][0]["updateStrategy"]["type"] == strategy
            })
            .await;
        }
    };
    rig.kill(AGENT).await;
    cluster.delete(SECRET, BOOTSTRAP).await;
    cluster.delete(CLUSTER_ROLE, ROLE).await;

    for (labels, expected) in [(json!({}), [false, false]), (json!({BOOTSTRAP_ONLY: "true"}), [true, false])]
    {
        offer(labels).await;
        hub.until_gone(SECRET, place).await;
        assert_eq!(present().await, expected);
    }

    disable("".into(), "ReadOnly".into()).await;
    let settings = format!("{HUB_NAMESPACE}/import-controller-config");
    hub.patch(CONFIG_MAP, &settings, json!({"data": {"autoImportStrategy": "ImportAndSync"}})).await;
    offer(json!({})).await;
    let import = format!("import {name} --cluster-kubeconfig {}", cluster.kubeconfig.display());
    muster(hub, &import).await.says(1, &[DISABLE]);
    assert!(present().await == [true, false] && hub.get(SECRET, place).await.is_object());
    disable(Value::Null, Value::Null).await;
    hub.until_gone(SECRET, place).await;
    assert_eq!(present().await, [true, true]);
    hub.patch(CONFIG_MAP, &settings, json!({"data": {"autoImportStrategy": null}})).await;
}

/// The hub loses the agent's works, as a restored one does. Then the cluster loses all that tells it from a new one.
pub async fn replaced(rig: &Rig) {
    let (hub, cluster, name) = (&rig.hub, &rig.cluster, &rig.name);
    let [own, definition] = ["klusterlet", "klusterlet-crds"].map(|work| format!("{name}-{work}"));
    let record = |work: &str| Author::new(&hub.access.endpoint.server, "").record_key(work).name;
    rig.kill(HUB).await;
    hub.patch(WORK, &rig.at(&definition), json!({"metadata": {"finalizers": null}})).await;
    hub.delete(WORK, &rig.at(&definition)).await;
    cluster
        .patch(RECORD, &record(&definition), json!({"metadata": {"annotations": {EVICTION: "released"}}}))
        .await;
    start_agent(rig).await;
    cluster.until_gone(RECORD, &record(&definition)).await;
    let crd = cluster.get(CRD, "klusterlets.operator.open-cluster-management.io").await["metadata"].take();
    assert!(
        crd.is_object() && crd["deletionTimestamp"].is_null() && crd["ownerReferences"].is_null(),
        "{crd}"
    );
    hub.until_state(WORK, &rig.at(&own), "Available", "True").await;

    rig.kill(AGENT).await;
    let key = &format!("{AGENT_NAMESPACE}/muster-agent-key");
    cluster.sweep(muster_runtime::Scope::all(RECORD)).await;
    cluster.delete(SECRET, key).await;
    cluster.delete(SECRET, &format!("{AGENT_NAMESPACE}/hub-kubeconfig-secret")).await;
    rig.start_hub("").await;
    let import = format!("import {name} --force --cluster-kubeconfig {}", cluster.kubeconfig.display());
    muster(hub, &format!("{import} --no-wait")).await.ok();
    // All that the hub has heard so far is from the earlier agent.
    let waiting = hub.until_state(CLUSTER, name, IMPORTED, "False").await;
    start_agent(rig).await;
    let imported = hub.until_state(CLUSTER, name, IMPORTED, "True").await;
    let stored: muster_api::data::Secret = serde_json::from_value(cluster.get(SECRET, key).await).unwrap();
    let public = PrivateKey::parse(&stored.text(PRIVATE_KEY).unwrap()).unwrap().public().text();
    assert_eq!(
        [waiting, imported].map(|it| it["metadata"]["annotations"][AGENT_KEY] == public),
        [false, true]
    );
    hub.until_state(WORK, &rig.at(&definition), "Applied", "True").await;
    muster(hub, &format!("{import} --label env=new")).await.ok();
    assert_eq!(hub.get(CLUSTER, name).await["metadata"]["labels"]["env"], "new");
}
