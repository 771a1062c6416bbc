//! The agent's identity over time: renewal, expiry, tokens, supplied credentials, new authorities, other hubs.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::builtin::*;
use muster_api::names::annotation::SEALED_TOKEN;
use muster_api::{Key, Resource};
use muster_runtime::{Request, Scope, account};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::support::*;

const IDENTITY: &str = "open-cluster-management-agent/hub-kubeconfig-secret";

pub async fn stored(rig: &Rig) -> BTreeMap<String, String> {
    let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap();
    let secret = rig.cluster.get(SECRET, IDENTITY).await;
    secret["data"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), decode(value)))
        .collect()
}

async fn until_replaced(rig: &Rig, key: &str, old: &str) -> String {
    eventually(&format!("a new {key}"), async || {
        stored(rig).await.remove(key).filter(|new| new != old).ok_or(())
    })
    .await
}

async fn assert_delivers(rig: &Rig, value: &str) {
    rig.deliver("w", &[config_map(&format!("default/{}", rig.name), json!({"k": value}))], json!({})).await;
}

#[tokio::test]
async fn certificates_are_renewed_in_flight_and_an_expired_one_means_joining_again() {
    let rig = Rig::custom(|plane| plane.controller_manager_arg("--cluster-signing-duration=12s")).await;
    rig.start_hub("").await;
    rig.enrol("").await;
    let first = stored(&rig).await;
    assert_delivers(&rig, "1").await;
    rig.requests();

    let second = until_replaced(&rig, "tls.crt", &first["tls.crt"]).await;
    until_replaced(&rig, "tls.crt", &second).await;
    assert_ne!(stored(&rig).await["tls.key"], first["tls.key"]);
    assert_delivers(&rig, "2").await;
    let reopened: Vec<_> =
        rig.requests().into_iter().filter(|r| r.resource == "manifestworks" && !r.is_write()).collect();
    assert!(reopened.is_empty(), "{reopened:?}");

    rig.kill(AGENT).await;
    let last = stored(&rig).await;
    let user = json!({"client-certificate-data": BASE64_STANDARD.encode(&last["tls.crt"]), "client-key-data": BASE64_STANDARD.encode(&last["tls.key"])});
    let as_agent = rig.hub.as_user(user).await;
    eventually("the certificate to expire", async || {
        let answer = as_agent.client.send(&Request::get(CLUSTER, &Key::global(&rig.name))).await;
        answer.err().filter(|error| error.code() == Some(401)).ok_or(())
    })
    .await;
    rig.spawn_agent("");
    rig.until_logged(AGENT, "awaits approval").await;
    // The cluster still counts as available, so the request would replace an agent and must be named.
    muster(&rig.hub, &format!("accept {}", rig.name)).await.says(0, &["would replace"]);
    muster(&rig.hub, &format!("accept {} --agent {}", rig.name, first["agent-name"])).await.ok();
    assert_delivers(&rig, "3").await;
}

async fn rights(rig: &Rig, user: Value) -> Vec<String> {
    const REVIEW: &Resource =
        &Resource::cluster_scoped("authorization.k8s.io", "v1", "", "selfsubjectrulesreviews");
    let request = Request::create(REVIEW, "", &json!({"spec": {"namespace": rig.name}}));
    let review: Value = rig.hub.as_user(user).await.client.ask(&request).await.unwrap();
    let mut rules: Vec<_> =
        review["status"]["resourceRules"].as_array().unwrap().iter().map(Value::to_string).collect();
    rules.sort();
    rules.dedup();
    rules
}

#[tokio::test]
async fn a_cluster_joins_by_sealed_token_and_rotates_it() {
    let rig = Rig::new().await;
    let name = &rig.name;
    rig.start_hub("").await;
    let fingerprint = text(&rig.join("--auth token -o json").await.ok().json()["fingerprint"]).to_owned();
    muster(&rig.hub, &format!("accept {name} --fingerprint SHA256:other"))
        .await
        .says(1, &["impostor", &fingerprint]);
    assert_eq!(rig.hub.get(CLUSTER, name).await["spec"]["hubAcceptsClient"], false);
    muster(&rig.hub, &format!("accept {name} --no-wait")).await.says(0, &[&fingerprint]);

    // What other holders of the join token can read is no token.
    let cluster = rig
        .hub
        .until(CLUSTER, name, |cluster| cluster["metadata"]["annotations"][SEALED_TOKEN].is_string())
        .await;
    let offer: Value = serde_json::from_str(text(&cluster["metadata"]["annotations"][SEALED_TOKEN])).unwrap();
    let sealed = BASE64_STANDARD.decode(text(&offer["sealed"]).strip_prefix("v1.").unwrap()).unwrap();
    assert!(!sealed.windows(7).any(|bytes| bytes == b"eyJhbGc"));

    rig.spawn_agent("");
    rig.until_available("True").await;
    rig.until_logged(AGENT, "renewed the agent's credentials").await;
    rig.hub.until(CLUSTER, name, |cluster| cluster["metadata"]["annotations"][SEALED_TOKEN].is_null()).await;
    assert_delivers(&rig, "1").await;
    assert!(rig.hub.list(Scope::all(CSR)).await.is_empty());

    // Its rights are those of the certificate's group, and that of replacing the token.
    let identity = stored(&rig).await;
    let mut in_group = rig.hub.access.user.clone();
    (in_group["as"], in_group["as-groups"]) =
        ("agent".into(), json!([format!("system:open-cluster-management:{name}")]));
    let (mut by_token, by_certificate) =
        (rights(&rig, json!({"token": identity["token"]})).await, rights(&rig, in_group).await);
    by_token.retain(|rule| !rule.contains("serviceaccounts/token") && !rule.contains("clustertrustbundles"));
    assert_eq!(by_token, by_certificate);

    // A token that is near its end is replaced.
    rig.kill(AGENT).await;
    let mut state: Value = serde_json::from_str(&identity["muster-state"]).unwrap();
    state["term"]["issued"] = "2000-01-01T00:00:00Z".into();
    rig.cluster.patch(SECRET, IDENTITY, json!({"stringData": {"muster-state": state.to_string()}})).await;
    rig.spawn_agent("");
    let rotated = until_replaced(&rig, "token", &identity["token"]).await;

    // One that no longer works is replaced through the hub, with nobody's help.
    rig.kill(AGENT).await;
    rig.cluster.patch(SECRET, IDENTITY, json!({"stringData": {"token": format!("{rotated}x")}})).await;
    rig.hub.patch(CLUSTER, name, json!({"spec": {"leaseDurationSeconds": 1}})).await;
    rig.spawn_agent("");
    assert_delivers(&rig, "2").await;
    assert!(!rig.log(AGENT).contains(&rotated));
}

#[tokio::test]
async fn a_supplied_kubeconfig_with_a_credential_plugin_is_the_identity() {
    let rig = Rig::custom(|plane| plane).await;
    let name = &rig.name;
    rig.start_hub("").await;
    // As from a cloud's identity service: a plugin prints a credential that is in the cluster's group.
    let provider = Key::new("default", "provider");
    let rules =
        json!({"rules": [{"apiGroups": [""], "resources": ["users", "groups"], "verbs": ["impersonate"]}]});
    rig.hub.apply(&account::service_account(&provider)).await;
    for object in account::grant(&Key::global("provider"), rules, &[account::subject(&provider)]) {
        rig.hub.apply(&object).await;
    }
    let token = account::token(&rig.hub.client, &provider, Duration::from_secs(3600)).await.unwrap().token;
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    let plugin =
        rig.lab().write_private("plugin", format!("#!/bin/sh\necho '{credential}'\n").as_bytes()).unwrap();
    std::fs::set_permissions(&plugin, std::fs::Permissions::from_mode(0o700)).unwrap();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": plugin, "interactiveMode": "Never"});
    let user =
        json!({"exec": exec, "as": "cloud-user", "as-groups": [format!("open-cluster-management:{name}")]});
    let supplied = rig
        .lab()
        .write_private("supplied", rig.hub.access.endpoint.kubeconfig("cloud", user).as_bytes())
        .unwrap();

    rig.join(&format!("--auth kubeconfig --hub-kubeconfig {}", supplied.display()))
        .await
        .says(0, &["--create"]);
    rig.spawn_agent("");
    muster(&rig.hub, &format!("accept {name} --create")).await.ok();
    assert_delivers(&rig, "1").await;
    assert!(rig.hub.list(Scope::all(CSR)).await.is_empty());
}

#[tokio::test]
async fn agents_learn_the_hubs_next_authority_before_it_is_used() {
    let authority = |name| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    // The hub's address for agents has a certificate of its own, which the API server reloads from these files.
    let (old, new, folder) = (authority("old"), authority("new"), tempfile::tempdir().unwrap());
    let file = |name: &str| folder.path().join(name).display().to_string();
    let key = KeyPair::generate().unwrap();
    let serve = |issuer: &CertifiedIssuer<KeyPair>| {
        let certificate =
            CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, issuer).unwrap();
        std::fs::write(file("serving.crt"), certificate.pem()).unwrap();
    };
    for (name, content) in
        [("serving.key", key.serialize_pem()), ("old.pem", old.pem()), ("new.pem", new.pem())]
    {
        std::fs::write(file(name), content).unwrap();
    }
    serve(&old);
    let sni = format!("--tls-sni-cert-key={},{}:localhost", file("serving.crt"), file("serving.key"));
    let rig = Rig::custom(|plane| plane.api_server_arg(&sni)).await;
    rig.start_hub("").await;
    let server = rig.hub.access.endpoint.server.replace("127.0.0.1", "localhost");
    let token =
        muster(&rig.hub, &format!("token --server {server} --ca-file {}", file("old.pem"))).await.ok().stdout;
    rig.enrol(&format!("--token {token}")).await;
    // The cluster's own authority is published without anyone asking.
    let own = String::from_utf8(rig.hub.access.endpoint.ca.clone()).unwrap();
    eventually("the cluster's bundle", async || {
        stored(&rig).await["muster-state"].contains(own.lines().nth(1).unwrap()).then_some(()).ok_or(())
    })
    .await;
    let before = stored(&rig).await;

    let trust = format!("init --trust-ca {}", file("new.pem"));
    rig.kill(AGENT).await;
    muster(&rig.hub, &format!("{trust} --timeout 1s")).await.says(1, &[&rig.name, "Do not change"]);
    rig.spawn_agent("");
    muster(&rig.hub, &trust).await.ok();

    serve(&new);
    rig.lab().stop_api_server("hub").await.unwrap();
    rig.lab().start_api_server("hub").await.unwrap();
    assert_delivers(&rig, "1").await;
    // The signer may have changed too, so the certificate is renewed while the old one still works.
    until_replaced(&rig, "tls.crt", &before["tls.crt"]).await;
    rig.kill(AGENT).await;
    rig.spawn_agent("");
    assert_delivers(&rig, "2").await;
}

#[tokio::test]
async fn an_agent_fails_over_when_its_hub_is_lost_or_denies_it() {
    const SECOND: &str = "muster-second-hub";
    let mut rig = Rig::new().await;
    rig.spoil();
    // The managed cluster's control plane doubles as the second hub.
    let (name, second) = (&rig.name, &rig.cluster);
    muster(second, &format!("init --write-kubeconfig {}", rig.account(SECOND))).await.ok();
    rig.start_hub("--auto-approve join-token").await;
    rig.spawn_hub_as(SECOND, &format!("--auto-approve join-token --kubeconfig {}", rig.account(SECOND)));
    let tokens =
        format!("--token {} --token {}", rig.token().await, muster(second, "token").await.ok().stdout);
    rig.join(&format!("{tokens} --failover-after 8s")).await.ok();
    rig.hub.patch(CLUSTER, name, json!({"spec": {"leaseDurationSeconds": 1}})).await;
    rig.spawn_agent("");
    rig.until_available("True").await;
    assert_delivers(&rig, "1").await;
    assert!(second.get(CLUSTER, name).await.is_null());

    rig.lab().stop_api_server("hub").await.unwrap();
    second.until_state(CLUSTER, name, "ManagedClusterConditionAvailable", "True").await;
    assert_eq!(rig.cluster.get(CONFIG_MAP, &format!("default/{name}")).await["data"]["k"], "1");

    rig.lab().start_api_server("hub").await.unwrap();
    second.until_state(CLUSTER, name, "EvictionHeld", "True/HubChanged").await;
    rig.until_available("Unknown").await;
    second.patch(CLUSTER, name, json!({"spec": {"hubAcceptsClient": false}})).await;
    rig.until_available("True").await;
    assert_delivers(&rig, "2").await;
}
