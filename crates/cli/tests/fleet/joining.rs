//! Joining a hub: what it makes, who approves, and what happens when something is wrong.

use muster_api::builtin::*;
use muster_api::names::{finalizer, label};
use muster_runtime::{Discovery, Scope};
use serde_json::{Value, json};

use crate::delivery::map;
use crate::identity::stored;
use crate::support::*;

const ROLES: &str = "open-cluster-management:managedcluster";

async fn probe(rig: &Rig, process: &str, path: &str) -> String {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut stream =
        tokio::net::TcpStream::connect(("127.0.0.1", rig.lab().port(process).unwrap())).await.unwrap();
    stream
        .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn a_cluster_joins_by_the_book() {
    let rig = Rig::new().await;
    let name = &rig.name;
    rig.start_hub("").await;
    rig.join("--label env=prod")
        .await
        .says(0, &["muster agent --kubeconfig", &format!("muster accept {name}")]);
    rig.spawn_agent("");
    rig.until_logged(AGENT, "awaits approval").await;
    assert!(probe(&rig, AGENT, "/healthz").await.starts_with("HTTP/1.1 200"));
    let readiness = probe(&rig, AGENT, "/readyz").await;
    assert!(
        readiness.starts_with("HTTP/1.1 503") && readiness.contains(&format!("muster accept {name}")),
        "{readiness}"
    );
    assert!(rig.hub.get(NAMESPACE, name).await.is_null());
    muster(&rig.hub, "status").await.says(1, &[&format!("muster accept {name}")]);

    muster(&rig.hub, &format!("accept {name}")).await.says(0, &["available"]);
    let cluster = rig
        .hub
        .until(CLUSTER, name, |c| {
            c["spec"]["taints"] == json!([]) && condition(c, "ManagedClusterConditionClockSynced").is_object()
        })
        .await;
    assert_eq!(cluster["metadata"]["labels"], json!({"env": "prod", label::CLUSTER_SET: "default"}));
    assert_eq!(
        cluster["metadata"]["finalizers"],
        json!([finalizer::CLUSTER_RESOURCES, finalizer::CLUSTER_RBAC])
    );
    for (kind, expected) in [
        ("HubAcceptedManagedCluster", "True/HubClusterAdminAccepted"),
        ("ManagedClusterJoined", "True/ManagedClusterJoined"),
        ("ManagedClusterConditionAvailable", "True/ManagedClusterAvailable"),
        ("ManagedClusterConditionClockSynced", "True/ManagedClusterClockSynced"),
        ("ClusterCertificateRotated", "True/ClientCertificateUpdated"),
    ] {
        assert_eq!(state(&cluster, kind), expected);
    }
    for (resource, place) in [
        (NAMESPACE, name.clone()),
        (CLUSTER_ROLE, format!("{ROLES}:{name}")),
        (CLUSTER_ROLE_BINDING, format!("{ROLES}:{name}")),
        (ROLE_BINDING, rig.at(&format!("{ROLES}:{name}:registration"))),
        (ROLE_BINDING, rig.at(&format!("{ROLES}:{name}:work"))),
        (LEASE, rig.at("managed-cluster-lease")),
    ] {
        assert_eq!(
            rig.hub.get(resource, &place).await["metadata"]["labels"][label::CLUSTER_NAME],
            **name,
            "{place}"
        );
    }

    let identity = stored(&rig).await;
    assert!(
        identity["tls.key"].starts_with("-----BEGIN EC PRIVATE KEY-----")
            && identity["cluster-name"] == *name
    );
    let kubeconfig: Value = serde_json::from_str(&identity["kubeconfig"]).unwrap();
    assert_eq!(
        kubeconfig["users"],
        json!([{"name": "default-auth", "user": {"client-certificate": "tls.crt", "client-key": "tls.key"}}])
    );
    let mut users: Vec<_> = rig.requests().into_iter().map(|request| request.user).collect();
    users.sort();
    users.dedup();
    let expected = [
        format!("system:open-cluster-management:{name}:{}", identity["agent-name"]),
        "system:serviceaccount:open-cluster-management-agent:klusterlet-work-sa".into(),
        "system:serviceaccount:open-cluster-management-hub:muster-hub".into(),
        "system:serviceaccount:open-cluster-management:agent-registration-bootstrap".into(),
    ];
    assert_eq!(users, expected);
    rig.lab().wait_ready(AGENT).await.unwrap();

    // Rights that someone tampers with are put back.
    rig.hub.patch(CLUSTER_ROLE, &format!("{ROLES}:{name}"), json!({"rules": []})).await;
    rig.hub.delete(ROLE_BINDING, &rig.at(&format!("{ROLES}:{name}:work"))).await;
    rig.hub.until(CLUSTER_ROLE, &format!("{ROLES}:{name}"), |role| role["rules"][3].is_object()).await;
    rig.deliver("w", &[config_map(&format!("default/{name}"), json!({}))], json!({})).await;
    rig.assert_quiet().await;
}

#[tokio::test]
async fn a_denied_cluster_loses_its_rights_until_it_is_accepted_again() {
    let rig = crate::delivery::ready().await;
    let name = &rig.name;
    rig.hub.patch(CLUSTER, name, json!({"spec": {"hubAcceptsClient": false}})).await;
    rig.hub.until_state(CLUSTER, name, "HubAcceptedManagedCluster", "False/HubClusterAdminDenied").await;
    rig.hub.until_gone(ROLE_BINDING, &rig.at(&format!("{ROLES}:{name}:work"))).await;
    assert_eq!(
        rig.hub.get(CLUSTER_ROLE, &format!("{ROLES}:{name}")).await["rules"][0]["verbs"],
        json!(["get", "list", "watch"])
    );
    rig.until_logged(AGENT, "does not accept cluster").await;
    rig.submit("w", &[map(&rig, "a", "1")], json!({})).await;
    rig.until_logged(AGENT, "forbidden").await;
    assert!(rig.cluster.get(CONFIG_MAP, &rig.at("a")).await.is_null());

    muster(&rig.hub, &format!("accept {name}")).await.ok();
    rig.hub.until_state(WORK, &rig.at("w"), "Applied", "True").await;
    assert_eq!(rig.hub.list(Scope::all(CSR)).await.len(), 1);
}

#[tokio::test]
async fn trusted_requests_are_approved_and_accepted_once() {
    let rig = Rig::new().await;
    rig.start_hub("--auto-approve join-token").await;
    rig.join("").await.ok();
    rig.spawn_agent("");
    let cluster = rig.until_available("True").await;
    assert!(
        cluster["metadata"]["annotations"]["open-cluster-management.io/automatically-accepted-on"]
            .is_string()
    );
    assert_eq!(
        state(&rig.hub.list(Scope::all(CSR)).await[0], "Approved"),
        "True/AutoApprovedByHubCSRApprovingController"
    );

    // A person's denial stands, even against a fresh request.
    rig.hub.patch(CLUSTER, &rig.name, json!({"spec": {"hubAcceptsClient": false}})).await;
    rig.cluster.delete(SECRET, "open-cluster-management-agent/hub-kubeconfig-secret").await;
    eventually("a second request", async || rig.hub.list(Scope::all(CSR)).await.get(1).map(drop).ok_or(()))
        .await;
    rig.assert_quiet().await;
    let approved = rig
        .hub
        .list(Scope::all(CSR))
        .await
        .iter()
        .filter(|csr| condition(csr, "Approved").is_object())
        .count();
    assert_eq!(
        (approved, &rig.hub.get(CLUSTER, &rig.name).await["spec"]["hubAcceptsClient"]),
        (1, &json!(false))
    );
}

#[tokio::test]
async fn a_hub_with_only_the_old_request_api_needs_no_flag() {
    let rig = Rig::custom(|plane| {
        plane.kubernetes_1_18().controller_manager_arg("--experimental-cluster-signing-duration=320s")
    })
    .await;
    assert_eq!(Discovery::new(&rig.hub.client).served(CSR).await.unwrap().version, "v1beta1");
    rig.start_hub("").await;
    rig.enrol("").await;
    rig.deliver("w", &[config_map("default/old", json!({"k": "1"}))], json!({})).await;
    // This signer takes five minutes off, so the certificate lasts 20 s and is renewed through the same API.
    rig.until_logged(AGENT, "renewed the agent's credentials").await;
    rig.deliver("w", &[config_map("default/old", json!({"k": "2"}))], json!({})).await;
}

#[tokio::test]
async fn a_join_that_cannot_work_says_why_and_changes_nothing() {
    let rig = Rig::new().await;
    rig.start_hub("").await;
    let token = rig.token().await;
    let ca = rig.lab().write_private("ca.pem", &rig.hub.access.endpoint.ca).unwrap();
    let (server, ca) = (&rig.hub.access.endpoint.server, ca.display());
    let closed = format!("https://127.0.0.1:{}", rig.lab().port("nothing").unwrap());
    rig.join(&format!("--token {}", &token[..200])).await.says(2, &["cut short", "muster token"]);
    rig.join(&format!("--token wrong --server {server} --ca-file {ca}"))
        .await
        .says(1, &["does not accept the token", "muster token"]);
    rig.join(&format!("--token x --server {closed} --ca-file {ca}"))
        .await
        .says(1, &["cannot reach", "refused", "--no-hub-check"]);
    rig.join(&format!("--token x --server {server}")).await.says(1, &["certificate"]);
    rig.join("--label a/b/c=1").await.says(1, &["the hub refuses", "a/b/c"]);
    muster(&rig.cluster, &format!("join --name Edge_1 --token {token}")).await.says(2, &["lower-case"]);
    muster(&rig.cluster, "token").await.says(1, &["is not a hub", "muster init"]);
    muster(&rig.hub, "accept nobody").await.says(1, &["no cluster", "muster join"]);
    let own = rig.cluster.kubeconfig.display();
    muster(&rig.cluster, &format!("join --name a --token {token} --write-kubeconfig {own}"))
        .await
        .says(2, &["exists"]);
    assert!(rig.cluster.list(Scope::all(SECRET).within("open-cluster-management-agent")).await.is_empty());

    rig.join("").await.ok();
    muster(&rig.cluster, &format!("join --name other --token {token}"))
        .await
        .says(1, &["already joined", "--force"]);
    muster(&rig.hub, &format!("accept {} --no-wait", rig.name)).await.ok();
    rig.hub.until_state(CLUSTER, &rig.name, "HubAcceptedManagedCluster", "True").await;
    muster(&rig.hub, &format!("accept {} --timeout 1s", rig.name))
        .await
        .says(1, &["has not asked", "muster agent"]);
    let taken = format!(
        "hub --kubeconfig {} --health-address 127.0.0.1:{}",
        rig.account(HUB),
        rig.lab().port(HUB).unwrap()
    );
    muster(&rig.hub, &taken).await.says(1, &["in use", "--health-address"]);
    muster(&rig.hub, &format!("agent --kubeconfig {}", rig.account(HUB)))
        .await
        .says(1, &["rights", "muster join"]);
}
