//! The hub's side of importing. No pod runs here, so the deployer and the agent are started by hand,
//! under the accounts that the import made for them.

mod again;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::builtin::{CLUSTER_ROLE, CONFIG_MAP, CRD, DEPLOYMENT, NAMESPACE, SECRET};
use muster_api::names::place::{AGENT_ACCOUNT, AGENT_NAMESPACE, HUB_NAMESPACE};
use muster_fleet::deploy::Side;
use muster_runtime::kubeconfig::Endpoint;
use serde_json::{Value, json};

use crate::installing::{IMAGE, kubeconfig_of, start_deployer};
use crate::support::*;

const IMPORTED: &str = "ManagedClusterImportSucceeded";
const BOOTSTRAP: &str = "open-cluster-management-agent/bootstrap-hub-kubeconfig";

fn secret(place: &str, data: Value) -> Value {
    let mut secret = config_map(place, json!({}));
    (secret["kind"], secret["stringData"]) = ("Secret".into(), data);
    secret
}

fn accepted(name: &str) -> Value {
    json!({"apiVersion": CLUSTER.api_version(), "kind": CLUSTER.kind, "metadata": {"name": name}, "spec": {"hubAcceptsClient": true}})
}

#[tokio::test]
async fn an_import_explains_bad_credentials_writes_once_upgrades_in_stages_and_is_taken_back() {
    let rig = &Rig::private().await;
    let name = &rig.name;
    rig.start_hub("").await;
    let import = format!("import {name} --cluster-kubeconfig {}", rig.cluster.kubeconfig.display());
    muster(&rig.hub, &import).await.says(1, &["no agent image", "--agent-image"]);
    muster(&rig.hub, &format!("init --agent-image {IMAGE} --no-image-check")).await.ok();

    rig.hub.apply(&accepted(name)).await;
    rig.hub.until_state(CLUSTER, name, IMPORTED, "False/ManagedClusterWaitForImporting").await;
    let handed = rig.hub.get(SECRET, &rig.at(&format!("{name}-import"))).await;
    let manifests = BASE64_STANDARD.decode(text(&handed["data"]["import.yaml"])).unwrap();
    let manifests = muster_diagnose::input::values("import.yaml", &manifests).unwrap();
    assert!(manifests.iter().any(|it| it["kind"] == "Klusterlet" && it["spec"]["imagePullSpec"] == IMAGE));
    assert!(["crds.yaml", "creation", "expiration"].iter().all(|key| handed["data"][key].is_string()));

    rig.hub.delete(SECRET, &rig.at(&format!("{name}-import"))).await;

    bad_credentials(rig).await;
    assert!(rig.hub.get(SECRET, &rig.at(&format!("{name}-import"))).await.is_object());
    joins(rig).await;
    again::refused(rig).await;
    again::strategies(rig).await;
    again::replaced(rig).await;
    stages(rig).await;

    muster(&rig.hub, &format!("detach {name}")).await.says(0, &["removing itself"]);
    rig.hub
        .until_gone(CLUSTER_ROLE, &format!("system:open-cluster-management:managedcluster:bootstrap:{name}"))
        .await;
    rig.cluster.until_gone(CRD, "klusterlets.operator.open-cluster-management.io").await;
    rig.cluster.until_gone(CLUSTER_ROLE, "klusterlet").await;
    rig.cluster.until_gone(NAMESPACE, AGENT_NAMESPACE).await;

    rig.kill("muster-agent-deployer").await;
    tokio::join!(taken_back(rig), itself(rig));
}

/// An import that never got as far as a running deployer leaves nothing, unless an agent was there before.
async fn taken_back(rig: &Rig) {
    let (cluster, identity) = (&rig.cluster, &format!("{AGENT_NAMESPACE}/hub-kubeconfig-secret"));
    let attempt = async |name: &str| {
        let import =
            format!("import {name} --force --no-wait --cluster-kubeconfig {}", cluster.kubeconfig.display());
        muster(&rig.hub, &import).await.ok();
        cluster.until(Side::Agent.resource(), "klusterlet", |it| it["spec"]["clusterName"] == name).await;
        muster(&rig.hub, &format!("detach {name}")).await.ok();
        [cluster.get(SECRET, BOOTSTRAP).await, cluster.get(CLUSTER_ROLE, "klusterlet").await]
            .map(|it| it.is_object())
    };
    assert_eq!(attempt("new").await, [false; 2]);
    cluster.until_gone(NAMESPACE, AGENT_NAMESPACE).await;
    cluster.apply(&namespace(AGENT_NAMESPACE)).await;
    let elsewhere = cluster.access.endpoint.kubeconfig("u", json!({}));
    cluster.apply(&secret(identity, json!({"cluster-name": "moved", "kubeconfig": elsewhere}))).await;
    assert_eq!(attempt("moved").await, [true; 2]);
}

async fn itself(rig: &Rig) {
    let (hub, mut own) = (&rig.hub, accepted("own"));
    own["metadata"]["labels"] = json!({"local-cluster": "true"});
    hub.apply(&own).await;
    let refused = hub.until_state(CLUSTER, "own", IMPORTED, "False/ManagedClusterImportFailed").await;
    assert!(text(&condition(&refused, IMPORTED)["message"]).contains("--allow-self-import"));
    muster(hub, "init --allow-self-import").await.ok();
    hub.until_state(CLUSTER, "own", IMPORTED, "False/ManagedClusterImporting").await;
    start_deployer(rig, hub, "agent", AGENT_NAMESPACE).await;
    hub.until(DEPLOYMENT, &format!("{AGENT_NAMESPACE}/klusterlet-agent"), Value::is_object).await;
    let account = kubeconfig_of(rig, hub, &format!("{AGENT_NAMESPACE}/{AGENT_ACCOUNT}")).await;
    rig.spawn("muster-own-agent", &format!("agent --kubeconfig {account}"));
    hub.until_state(CLUSTER, "own", IMPORTED, "True").await;
}

async fn bad_credentials(rig: &Rig) {
    const TOKEN: &str = "hunter2-hunter2";
    let (endpoint, administrator) = (&rig.cluster.access.endpoint, &rig.cluster.access.user);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let nowhere = Endpoint { server: format!("https://{closed}"), ..endpoint.clone() };
    let strange = Endpoint { ca: rig.hub.access.endpoint.ca.clone(), ..endpoint.clone() };
    let nobody = std::fs::read_to_string(kubeconfig_of(rig, &rig.cluster, "default/default").await).unwrap();
    let of = |endpoint: &Endpoint, user: Value| json!({"kubeconfig": endpoint.kubeconfig("u", user)});

    rig.cluster.apply(&namespace(AGENT_NAMESPACE)).await;
    rig.cluster.apply(&secret(BOOTSTRAP, of(&nowhere, json!({"token": TOKEN})))).await;
    for (data, words) in [
        (of(endpoint, json!({"exec": {"command": TOKEN}})), "credential plugin"),
        (of(endpoint, json!({"tokenFile": TOKEN})), "tokenFile names a file"),
        (json!({"kubeconfig": format!("users: [{{token: {TOKEN}, : ]")}), "cannot be used"),
        (
            json!({"server": endpoint.server, "token": TOKEN}),
            "CredentialsExpired: The import credentials are wrong",
        ),
        (json!({"kubeconfig": nobody}), "RbacForbidden"),
        (of(&nowhere, json!({"token": TOKEN})), "PeerUnreachable"),
        (of(&strange, json!({"token": TOKEN})), "CertificateUntrusted"),
        (of(endpoint, administrator.clone()), "already belongs to another hub"),
    ] {
        rig.hub.delete(SECRET, &rig.at("auto-import-secret")).await;
        rig.hub.until_state(CLUSTER, &rig.name, IMPORTED, "False/ManagedClusterWaitForImporting").await;
        rig.hub.apply(&secret(&rig.at("auto-import-secret"), data)).await;
        let cluster =
            rig.hub.until_state(CLUSTER, &rig.name, IMPORTED, "False/ManagedClusterImportFailed").await;
        let said = text(&condition(&cluster, IMPORTED)["message"]);
        assert!(said.contains(words) && !said.contains("hunter2"), "{said}");
    }
    assert!(!rig.log(HUB).contains("hunter2"));
    assert!(rig.cluster.get(CLUSTER_ROLE, "klusterlet").await.is_null());
    muster(&rig.hub, &format!("why managedcluster/{}", rig.name)).await.says(1, &["another hub", "--force"]);

    muster(&rig.hub, "status").await.says(1, &["not imported yet", "another hub"]);

    let plugin = rig
        .lab()
        .write_private("plugin", endpoint.kubeconfig("u", json!({"exec": {"command": "aws"}})))
        .unwrap();
    muster(&rig.hub, &format!("import x --cluster-kubeconfig {}", plugin.display()))
        .await
        .says(2, &["plugin", "create token"]);
}

async fn start_agent(rig: &Rig) {
    let account = kubeconfig_of(rig, &rig.cluster, &format!("{AGENT_NAMESPACE}/{AGENT_ACCOUNT}")).await;
    rig.spawn(AGENT, &format!("agent --kubeconfig {account}"));
}

async fn joins(rig: &Rig) {
    let name = &rig.name;
    let import =
        format!("import {name} --label env=prod --cluster-kubeconfig {}", rig.cluster.kubeconfig.display());
    muster(&rig.hub, &format!("{import} --force --no-wait")).await.ok();
    rig.cluster.until(DEPLOYMENT, &format!("{AGENT_NAMESPACE}/klusterlet"), Value::is_object).await;
    start_deployer(rig, &rig.cluster, "agent", AGENT_NAMESPACE).await;
    rig.cluster.until(DEPLOYMENT, &format!("{AGENT_NAMESPACE}/klusterlet-agent"), Value::is_object).await;
    start_agent(rig).await;
    let cluster = rig.hub.until_state(CLUSTER, name, IMPORTED, "True/ManagedClusterImported").await;
    assert_eq!(
        [&cluster["metadata"]["labels"]["name"], &cluster["metadata"]["labels"]["env"]],
        [name, "prod"]
    );
    rig.hub.until_gone(SECRET, &rig.at("auto-import-secret")).await;

    // Neither a new hub process, nor the same authority written otherwise, nor a second import is a change.
    let work = rig.at(&format!("{name}-klusterlet"));
    let kept = async || {
        (
            rig.cluster.get(SECRET, BOOTSTRAP).await["data"].take(),
            rig.hub.get(WORK, &work).await["metadata"]["generation"].take(),
        )
    };
    let before = kept().await;
    rig.kill(HUB).await;
    let authority = String::from_utf8_lossy(&rig.hub.access.endpoint.ca).replace('\n', "\r\n");
    rig.hub
        .patch(
            CONFIG_MAP,
            &format!("{HUB_NAMESPACE}/import-controller-config"),
            json!({"data": {"ca.crt": authority}}),
        )
        .await;
    rig.start_hub("").await;
    muster(&rig.hub, &import).await.says(0, &["is imported"]);
    assert_eq!(kept().await, before);
    assert!(
        rig.hub.get(SECRET, &rig.at("auto-import-secret")).await.is_null()
            && !rig.log(HUB).contains("already exists")
    );
    muster(&rig.cluster, &format!("upgrade agent --image {IMAGE} --no-image-check"))
        .await
        .says(1, &["upgrade agents"]);
}

/// Three clusters that exist only on the hub. The real one has an image of its own meanwhile.
async fn stages(rig: &Rig) {
    const NEXT: &str = "registry.example/muster:2";
    let hub = &rig.hub;
    hub.patch(CLUSTER, &rig.name, json!({"metadata": {"annotations": {"muster.dev/agent-image": IMAGE}}}))
        .await;
    let entry = |kind: &str, holds: &str, generation: &Value| json!({"type": kind, "status": holds, "reason": "ImageNotFound", "message": "", "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let report = async |name: &str, image: &str, healthy: &str| {
        let place = format!("{name}/{name}-klusterlet");
        let work = hub
            .until(WORK, &place, |work| work["metadata"]["annotations"]["muster.dev/agent-image"] == image)
            .await;
        let conditions = [("Available", "True"), ("Healthy", healthy)]
            .map(|(kind, holds)| entry(kind, holds, &work["metadata"]["generation"]));
        hub.patch_status(WORK, &place, json!({"conditions": conditions})).await;
    };
    for name in ["a", "b", "c"] {
        hub.apply(&accepted(name)).await;
        report(name, IMAGE, "True").await;
        let mut status = hub.until_state(CLUSTER, name, IMPORTED, "False").await["status"].take();
        status["conditions"].as_array_mut().unwrap().push(entry(
            "ManagedClusterConditionAvailable",
            "True",
            &0.into(),
        ));
        hub.patch_status(CLUSTER, name, status).await;
        hub.until_state(CLUSTER, name, "AgentUpToDate", "True").await;
    }

    let upgrade = format!("upgrade agents --image {NEXT} --no-image-check");
    let (outcome, ()) = tokio::join!(muster(hub, &upgrade), async {
        report("a", NEXT, "True").await;
        report("b", NEXT, "False").await;
    });
    outcome.says(1, &["fails on b", "ImageNotFound", "Halted"]);
    assert_eq!(hub.get(WORK, "c/c-klusterlet").await["metadata"]["generation"], 1);
    report("b", NEXT, "True").await;
    report("c", NEXT, "True").await;
    muster(hub, &upgrade).await.ok();
    muster(hub, "detach c --force").await.ok();
}
