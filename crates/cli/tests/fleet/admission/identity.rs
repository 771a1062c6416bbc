//! What a cluster's real credentials cannot do on the hub.

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::Key;
use muster_api::builtin::{CSR, LEASE, SECRET, SERVICE_ACCOUNT};
use muster_api::csr::CLIENT_SIGNER;
use muster_api::names::cluster::ACCEPTED;
use muster_api::names::label::{CLUSTER_NAME, CLUSTER_SET};
use muster_fleet::registration::subject::{USAGES, cluster_group, shared_group};
use muster_runtime::Scope;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

use super::*;

/// Joins, and returns the stored identity's keys and the name of an accepted cluster that starts like ours.
async fn enrolled(rig: &Rig, flags: &str) -> (Value, String) {
    rig.start_hub("").await;
    rig.enrol(flags).await;
    let other = format!("{}0-other", rig.name);
    rig.hub.apply(&object(CLUSTER, &other, json!({"spec": {"hubAcceptsClient": true}}))).await;
    rig.hub.until_state(CLUSTER, &other, ACCEPTED, "True").await;
    (
        rig.cluster.get(SECRET, "open-cluster-management-agent/hub-kubeconfig-secret").await["data"].clone(),
        other,
    )
}

fn decoded(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap()
}

/// An agent may replace its ManagedCluster but not patch it.
async fn until_replacing(me: &Api, name: &str, edit: impl Fn(&mut Value), words: &str) {
    eventually("a verdict", async || {
        let mut cluster = me.get(CLUSTER, name).await;
        edit(&mut cluster);
        verdict(me, &Request::replace(CLUSTER, &Key::global(name), &cluster), 403, words).await
    })
    .await;
}

async fn check_confinement(rig: &Rig, me: &Api, other: &str) {
    let (own, theirs, nothing) = (Key::global(&rig.name), Key::global(other), json!({}));
    let token = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
    for request in [
        Request::get(CLUSTER, &theirs),
        Request::replace(CLUSTER, &theirs, &rig.hub.get(CLUSTER, other).await),
        Request::merge(CLUSTER, &theirs, &nothing).status(),
        Request::delete(CLUSTER, &own, "uid"),
        Request::get(LEASE, &Key::new(other, "managed-cluster-lease")),
        Request::merge(WORK, &Key::new(other, "w"), &nothing),
        Request::create(WORK, other, &object(WORK, "w", work(&[namespace("a")]))),
        Request::create_under(SERVICE_ACCOUNT, &Key::new(other, "muster-agent"), "token", &token),
    ] {
        verdict(me, &request, 403, "cannot").await.unwrap();
    }
    for scope in [Scope::all(CLUSTER), Scope::all(WORK), Scope::all(WORK).within(other), Scope::all(SECRET)] {
        assert_eq!(me.client.list::<Value>(&scope).await.unwrap_err().code(), Some(403), "{scope:?}");
    }

    let name = &rig.name;
    until_replacing(me, name, |cluster| cluster["metadata"]["labels"]["env"] = "test".into(), "").await;
    until_replacing(me, name, |cluster| cluster["metadata"]["labels"][CLUSTER_SET] = "a".into(), "its set")
        .await;
    let smuggled = json!({
        "metadata": {"labels": {CLUSTER_SET: "a"}, "annotations": {"muster.dev/agent-key": "other"}, "finalizers": null},
        "spec": {"taints": [{"key": "k", "effect": "NoSelect"}]},
    });
    let before = rig.hub.get(CLUSTER, name).await;
    let after: Value = me.client.ask(&Request::merge(CLUSTER, &own, &smuggled).status()).await.unwrap();
    for field in ["labels", "annotations", "finalizers"] {
        assert_eq!(after["metadata"][field], before["metadata"][field]);
    }
    assert_ne!(after["spec"]["taints"][0]["key"], "k");
}

/// With the hub down, a denied cluster still has its rights, so only admission is in its way.
async fn check_denial(rig: &Rig, me: &Api) {
    rig.kill(HUB).await;
    rig.hub.patch(CLUSTER, &rig.name, json!({"spec": {"hubAcceptsClient": false}})).await;
    until_replacing(
        me,
        &rig.name,
        |cluster| cluster["spec"]["hubAcceptsClient"] = true.into(),
        "accept itself",
    )
    .await;
}

/// Asks for a certificate, and returns the request's name.
async fn ask(me: &Api, label: &str, user: &str, groups: [&str; 2]) -> String {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, groups[0]);
    params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 10]), groups[1]);
    params.distinguished_name.push(DnType::CommonName, user);
    let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let csr = json!({
        "metadata": {"generateName": "asked-", "labels": {CLUSTER_NAME: label}},
        "spec": {"request": BASE64_STANDARD.encode(pem), "signerName": CLIENT_SIGNER, "usages": USAGES},
    });
    match me.client.ask::<Value>(&Request::create(CSR, "", &csr)).await {
        Ok(stored) => text(&stored["metadata"]["name"]).into(),
        Err(error) => {
            // The API server itself refuses this group.
            assert!(groups.contains(&"system:masters") && error.code() == Some(403), "{error}");
            String::new()
        }
    }
}

async fn ask_for_too_much(rig: &Rig, me: &Api, other: &str, agent: &str) -> Vec<String> {
    let (mine, theirs, shared) = (cluster_group(&rig.name), cluster_group(other), shared_group());
    let (myself, them) = (format!("{mine}:{agent}"), format!("{theirs}:{agent}"));
    let mut names = Vec::new();
    for (label, user, groups) in [
        (other, &them, [&*theirs, &*shared]),
        (other, &myself, [&*theirs, &*shared]),
        (&*rig.name, &them, [&*mine, &*shared]),
        (&*rig.name, &myself, [&*theirs, &*shared]),
        (&*rig.name, &myself, [&*mine, &*theirs]),
        (&*rig.name, &myself, [&*mine, "system:masters"]),
    ] {
        names.push(ask(me, label, user, groups).await);
    }
    names.retain(|name| !name.is_empty());
    names
}

async fn check_pending(rig: &Rig, me: &Api, requests: &[String]) {
    rig.assert_quiet().await;
    for name in requests {
        let csr = rig.hub.get(CSR, name).await;
        assert!(csr.is_object() && csr["status"]["conditions"].is_null(), "{csr}");
        verdict(me, &Request::replace(CSR, &Key::global(name), &csr).join("approval"), 403, "cannot")
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_certificate_reaches_only_its_own_cluster() {
    let rig = Rig::new().await;
    let (stored, other) = enrolled(&rig, "").await;
    let user = json!({"client-certificate-data": stored["tls.crt"], "client-key-data": stored["tls.key"]});
    let (me, agent, group) =
        (rig.hub.as_user(user).await, decoded(&stored["agent-name"]), cluster_group(&rig.name));
    check_confinement(&rig, &me, &other).await;

    let greedy = ask_for_too_much(&rig, &me, &other, &agent).await;
    let renewal = ask(&me, &rig.name, &format!("{group}:{agent}"), [&group, &shared_group()]).await;
    rig.hub.until_state(CSR, &renewal, "Approved", "True").await;
    check_pending(&rig, &me, &greedy).await;
    check_denial(&rig, &me).await;
}

#[tokio::test]
async fn a_token_reaches_only_its_own_cluster() {
    let rig = Rig::new().await;
    let (stored, other) = enrolled(&rig, "--auth token").await;
    let me = rig.hub.as_user(json!({"token": decoded(&stored["token"])})).await;
    check_confinement(&rig, &me, &other).await;
    check_pending(&rig, &me, &ask_for_too_much(&rig, &me, &other, "agent").await).await;
    check_denial(&rig, &me).await;
}
