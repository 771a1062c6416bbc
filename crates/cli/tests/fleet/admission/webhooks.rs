//! The fail-open webhooks, conversion, and keeping them registered.

use muster_api::Key;
use muster_api::addon::{INSTALL_NAMESPACE_ANNOTATION, v1alpha1, v1beta1};
use muster_api::builtin::{CRD, MUTATING_WEBHOOKS, NAMESPACE, SECRET, VALIDATING_WEBHOOKS};
use muster_api::names::label::CLUSTER_SET;
use muster_fleet::admission::registration::Hook;

use super::*;

const ALPHA: &Resource = v1alpha1::ManagedClusterAddOn::RESOURCE;
const BETA: &Resource = v1beta1::ManagedClusterAddOn::RESOURCE;
const AUTHORITIES: &str = "open-cluster-management-hub/muster-hub-webhooks";

async fn until_answering(hub: &Api) {
    until_verdict(hub, &creation(WORK, "w", work(&[])), 400, "should not be empty").await;
}

pub async fn check_shapes(rig: &Rig) {
    let (hub, name) = (&rig.hub, rig.name.as_str());
    let cluster = |name: &str, spec: Value| creation(CLUSTER, name, json!({"spec": spec}));
    let map = config_map("a/b", json!({}));
    let mut generated = map.clone();
    generated["metadata"]["generateName"] = "b-".into();
    let leaving = format!("{name}-leaving");
    hub.apply(&object(NAMESPACE, &leaving, json!({"metadata": {"finalizers": ["example.com/hold"]}}))).await;
    hub.delete(NAMESPACE, &leaving).await;
    for (request, words) in [
        (cluster("a.b", json!({})), "metadata.name"),
        (cluster("a", json!({"managedClusterClientConfigs": [{"url": "http://a"}]})), "http://a"),
        (cluster(&leaving, json!({"hubAcceptsClient": true})), "terminating"),
        (cluster(&leaving, json!({})), ""),
        (creation(BINDING, "a", json!({"spec": {"clusterSet": "b"}})), "name of its set"),
        (creation(WORK, "w", work(&[])), "should not be empty"),
        (creation(WORK, "w", work(&[map.clone(), map])), "manifests[1] is a duplicate"),
        (creation(WORK, "w", work(&[generated])), "generateName"),
        (creation(WORK, "w", work(&[json!({"apiVersion": "v1", "kind": "ConfigMap"})])), "has no name"),
        (
            creation(WORK, "w", work(&[config_map("a/b", json!({"k": "x".repeat(512_000)}))])),
            "limit of 512000",
        ),
    ] {
        until_verdict(hub, &request, if words == "terminating" { 403 } else { 400 }, words).await;
    }
    hub.patch(NAMESPACE, &leaving, json!({"metadata": {"finalizers": null}})).await;

    let taint =
        |time: Value| json!({"spec": {"taints": [{"key": "k", "effect": "NoSelect", "timeAdded": time}]}});
    let (tainted, long_ago) = (format!("{name}-tainted"), json!("2001-01-01T00:00:00Z"));
    let request = Request::create(CLUSTER, "", &object(CLUSTER, &tainted, taint(Value::Null)));
    let stored: Value = hub.client.ask(&request).await.unwrap();
    assert_eq!(stored["metadata"]["labels"][CLUSTER_SET], "default");
    assert!(stored["spec"]["taints"][0]["timeAdded"].is_string(), "{stored}");
    verdict(hub, &Request::merge(CLUSTER, &Key::global(&tainted), &taint(long_ago)), 400, "timeAdded")
        .await
        .unwrap();
}

pub async fn check_conversion(rig: &Rig) {
    let (hub, place) = (&rig.hub, format!("default/{}", rig.name));
    let content = json!({"metadata": {"namespace": "default"}, "spec": {"installNamespace": "there"}});
    hub.apply(&object(ALPHA, &rig.name, content)).await;
    let moved = |addon: &Value| addon["metadata"]["annotations"][INSTALL_NAMESPACE_ANNOTATION] == "there";
    eventually("a converted list", async || {
        let list = hub.client.list::<Value>(&muster_runtime::Scope::all(BETA).within("default")).await;
        if list.as_ref().is_ok_and(|list| list.iter().any(moved)) { Ok(()) } else { Err(list) }
    })
    .await;
    hub.patch(BETA, &place, json!({"metadata": {"annotations": {INSTALL_NAMESPACE_ANNOTATION: "here"}}}))
        .await;
    assert_eq!(hub.get(ALPHA, &place).await["spec"]["installNamespace"], "here");
    hub.delete(ALPHA, &place).await;

    let (offer, offered) =
        (v1alpha1::ClusterManagementAddOn::RESOURCE, v1beta1::ClusterManagementAddOn::RESOURCE);
    let config = json!({"group": "example.com", "resource": "things", "defaultConfig": {"name": "usual"}});
    hub.apply(&object(offer, &rig.name, json!({"spec": {"supportedConfigs": [config]}}))).await;
    hub.until(offered, &rig.name, |offer| offer["spec"]["defaultConfigs"][0]["name"] == "usual").await;
    hub.delete(offer, &rig.name).await;

    let before = hub.get(CRD, &ALPHA.to_string()).await["spec"]["conversion"].clone();
    rig.writes();
    muster(hub, &format!("init --write-kubeconfig {}", rig.account(HUB))).await.ok();
    assert_eq!(hub.get(CRD, &ALPHA.to_string()).await["spec"]["conversion"], before);
    assert!(rig.writes().iter().all(|write| write.resource != CRD.plural));
}

#[tokio::test]
async fn shapes_are_checked_and_add_ons_converted() {
    let rig = Rig::new().await;
    rig.start_hub("").await;
    check_shapes(&rig).await;
    check_conversion(&rig).await;
    rig.assert_quiet().await;

    let (defaults, shape) = (Hook::ClusterDefaults.name(), Hook::WorkShape.name());
    let mut edited = rig.hub.get(MUTATING_WEBHOOKS, defaults).await["webhooks"].clone();
    let wanted = edited.clone();
    edited[0]["failurePolicy"] = "Fail".into();
    rig.hub.patch(MUTATING_WEBHOOKS, defaults, json!({"webhooks": edited})).await;
    rig.hub.delete(VALIDATING_WEBHOOKS, shape).await;
    rig.hub.until(MUTATING_WEBHOOKS, defaults, |stored| stored["webhooks"] == wanted).await;
    rig.hub.until(VALIDATING_WEBHOOKS, shape, |stored| stored["webhooks"][0].is_object()).await;
}

#[tokio::test]
async fn writes_pass_while_the_hub_is_down_and_a_standby_takes_over() {
    let rig = Rig::new().await;
    let (hub, place) = (&rig.hub, format!("default/{}", rig.name));
    rig.start_hub("").await;
    until_answering(hub).await;
    let definition = async || hub.get(CRD, &ALPHA.to_string()).await["metadata"]["generation"].take();
    let before = definition().await;
    rig.kill(HUB).await;
    let invalid =
        json!({"metadata": {"namespace": "default", "finalizers": ["example.com/hold"]}, "spec": {}});
    hub.apply(&object(WORK, &rig.name, invalid)).await;

    let valid = [creation(CLUSTER, "a", json!({"spec": {}})), creation(WORK, "w", work(&[namespace("a")]))];
    let keep_writing = async {
        loop {
            for request in &valid {
                verdict(hub, request, 0, "").await.unwrap();
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let restart_and_fail_over = async {
        rig.start_hub("").await;
        until_answering(hub).await;
        assert_eq!(definition().await, before, "a change to the CRD ends every agent's watch of add-ons");
        rig.spawn("muster-standby", &format!("hub --kubeconfig {} --manifest-limit 200", rig.account(HUB)));
        rig.until_logged("muster-standby", "the webhooks have a certificate").await;
        rig.kill(HUB).await;
        let large = work(&[config_map("a/b", json!({"k": "x".repeat(200)}))]);
        until_verdict(hub, &creation(WORK, "w", large), 400, "limit of 200").await;
    };
    tokio::select! {
        _ = keep_writing => {}
        () = restart_and_fail_over => {}
    }
    hub.delete(WORK, &place).await;
    hub.patch(WORK, &place, json!({"metadata": {"finalizers": null}})).await;
    hub.until_gone(WORK, &place).await;
}

#[tokio::test]
async fn a_hub_out_of_reach_withdraws_its_webhooks_and_carries_on() {
    let rig = Rig::new().await;
    rig.start_hub("").await;
    rig.kill(HUB).await;
    rig.start_hub(&format!("--webhook-url https://127.0.0.1:{}", rig.lab().port("nobody").unwrap())).await;
    for hook in Hook::ALL {
        assert!(rig.hub.get(hook.configuration(), hook.name()).await["webhooks"].is_null(), "{hook:?}");
    }
    assert_eq!(rig.hub.get(CRD, &ALPHA.to_string()).await["spec"]["conversion"], json!({"strategy": "None"}));
    rig.enrol("").await;
    assert_eq!(rig.log(HUB).matches("cannot reach the webhooks").count(), 1);
}

#[tokio::test]
async fn the_authority_is_replaced_without_a_restart() {
    let rig = Rig::new().await;
    rig.hub.delete(SECRET, AUTHORITIES).await;
    rig.start_hub("--webhook-ca-lifetime 12s").await;
    let first =
        rig.hub.get(SECRET, AUTHORITIES).await["data"].as_object().unwrap().keys().next().unwrap().clone();
    rig.hub.until(SECRET, AUTHORITIES, |secret| secret["data"][&first].is_null()).await;
    until_answering(&rig.hub).await;
    assert!(rig.log(HUB).matches("the webhooks have a certificate").count() >= 2);
    rig.kill(HUB).await;
    rig.hub.delete(SECRET, AUTHORITIES).await;
}
