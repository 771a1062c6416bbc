use muster_api::builtin::{CRD, SECRET, VALIDATING_WEBHOOKS};
use muster_api::operator::names::NAMESPACE;
use muster_api::{Key, Resource};
use muster_runtime::{Request, Scope};
use serde_json::{Value, json};

use super::shop::{self, CATALOG, DEPLOYMENT, EXTENSION};
use super::stage::{INSTALLER, Stage};
use crate::support::*;

const ROLE: &Resource = &Resource::namespaced("rbac.authorization.k8s.io", "v1", "Role", "roles");
const CARTS: &str = "carts.shop.example.com";

fn running(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"]
}

#[tokio::test]
async fn an_operator_is_installed_upgraded_protected_and_removed() {
    let stage = Stage::new().await;
    stage.start("").await;
    let mut bundles = Vec::new();
    for version in ["1.0.0", "1.1.0", "1.2.0", "2.0.0"] {
        bundles.push(stage.bundle("shop", version).await);
    }
    bundles[3].pod()["serviceAccountName"] = json!("absent");
    let image = stage.publish(&bundles).await;
    muster(&stage, &format!("catalog show {image} shop")).await.says(0, &["● 2.0.0\n  │\n  ● 1.2.0"]);
    muster(&stage, &format!("operator install shop -n ops --version 1.0.0 --catalog {image}"))
        .await
        .says(0, &["1.0.0", "no nodes"]);
    let secret = stage.get(SECRET, "ops/shop-service-cert").await;
    let trusted = async || {
        stage.get(VALIDATING_WEBHOOKS, CARTS).await["webhooks"][0]["clientConfig"]["caBundle"].clone()
    };
    assert_eq!(trusted().await, secret["data"]["ca.crt"]);
    stage.until_state(EXTENSION, "shop", "Healthy", "False/NoNodes").await;
    stage.run_pod("1.0.0").await;
    stage.until_state(EXTENSION, "shop", "Healthy", "True/Ready").await;

    // Each hop waits for the one before to work, and the old rights stay until then.
    stage.patch(EXTENSION, "shop", json!({"spec": {"source": {"catalog": {"version": "1.2.0"}}}})).await;
    stage.until(DEPLOYMENT, "ops/shop", |found| running(found) == "1.1.0").await;
    assert_eq!(
        stage.until_told("shop", &["1.1.0, then 1.2.0"]).await["status"]["install"]["bundle"]["version"],
        "1.0.0"
    );
    let roles = async || stage.list(Scope::all(ROLE).within("ops")).await.len();
    assert_eq!(roles().await, 2);
    stage.rig.kill(INSTALLER).await;
    stage.start("").await;
    stage.run_pod("1.1.0").await;
    stage.run_pod("1.2.0").await;
    stage.until_installed("shop", "1.2.0").await;
    assert_eq!(roles().await, 1);

    stage.rig.kill(INSTALLER).await;
    stage.start("--upgrade-grace 1s").await;
    muster(&stage, "operator upgrade shop --wait applied")
        .await
        .says(1, &["upgrade to 2.0.0 failed and was undone", "absent"]);
    let undone = stage.until_state(EXTENSION, "shop", "Healthy", "True").await;
    assert_eq!(
        [state(&undone, "Installed"), state(&undone, "Progressing")],
        ["True/Succeeded", "False/Blocked"]
    );
    assert_eq!((running(&stage.get(DEPLOYMENT, "ops/shop").await), roles().await), (&json!("1.2.0"), 1));

    // With no catalog, and nothing in memory, it is still looked after.
    stage.patch(EXTENSION, "shop", json!({"spec": {"source": {"catalog": {"version": "1.2.0"}}}})).await;
    stage.sweep(Scope::all(CATALOG)).await;
    stage.until_state(EXTENSION, "shop", "Deprecated", "Unknown").await;
    stage.rig.kill(INSTALLER).await;
    stage.start("").await;
    stage.patch(DEPLOYMENT, "ops/shop", json!({"spec": {"revisionHistoryLimit": 7}})).await;
    stage.until(DEPLOYMENT, "ops/shop", |found| found["spec"]["revisionHistoryLimit"] == 1).await;
    stage.until_installed("shop", "1.2.0").await;
    stage.rig.assert_quiet().await;

    stage
        .patch(
            SECRET,
            "ops/shop-service-cert",
            json!({"metadata": {"annotations": {"muster.dev/expires": "2001-01-01T00:00:00Z"}}}),
        )
        .await;
    stage
        .until(DEPLOYMENT, "ops/shop", |found| {
            found["spec"]["template"]["metadata"]["annotations"]["muster.dev/certificate-renewed"].is_string()
        })
        .await;
    let renewed = stage.get(SECRET, "ops/shop-service-cert").await;
    assert_ne!(renewed["data"]["tls.crt"], secret["data"]["tls.crt"]);
    stage
        .until(VALIDATING_WEBHOOKS, CARTS, |found| {
            found["webhooks"][0]["clientConfig"]["caBundle"] == renewed["data"]["ca.crt"]
        })
        .await;

    stage.apply(&shop::cart("shop", "default", "mine")).await;
    assert_eq!(
        muster(&stage, "operator uninstall shop -o json").await.ok().json()["keptCrds"],
        json!([CARTS])
    );
    assert!(
        stage.get(DEPLOYMENT, "ops/shop").await.is_null() && trusted().await.is_null() && roles().await == 0
    );
    assert_eq!(
        stage.list(Scope::all(SECRET).within(NAMESPACE).labelled("muster.dev/extension-part")).await,
        [Value::Null; 0]
    );

    muster(&stage, &format!("operator install shop -n ops --version 1.0.0 --catalog {image}")).await.ok();
    muster(&stage, "operator uninstall shop --crds delete").await.ok();
    assert!(stage.get(CRD, CARTS).await.is_null());
}

#[tokio::test]
async fn what_upstream_installed_is_adopted_in_place_once_it_has_stopped() {
    let stage = Stage::new().await;
    let mut bundles = [stage.bundle("shop", "1.0.0").await, stage.bundle("shop", "1.1.0").await];
    bundles[0].pod()["hostname"] = json!("dropped-later");
    let catalog = stage.publish(&bundles).await;
    let uid = stage.apply(&shop::extension("shop", "ops", "1.0.0")).await["metadata"]["uid"].clone();
    let image = format!("{}/{}", stage.registry.address, bundles[0].place());
    let rendered = muster(&stage, &format!("bundle render {image} -n ops --certificates service-ca -o json"))
        .await
        .ok()
        .json();
    for mut object in rendered["items"].as_array().unwrap().clone() {
        let (group, version) = Resource::split_api_version(text(&object["apiVersion"]));
        let resource = muster_runtime::Discovery::new(&stage.client)
            .by_kind(group, version, text(&object["kind"]))
            .await
            .unwrap()
            .unwrap();
        object["metadata"]["labels"] = json!({"olm.operatorframework.io/owner-kind": "ClusterExtension", "olm.operatorframework.io/owner-name": "shop"});
        object["metadata"]["ownerReferences"] = json!([{"apiVersion": EXTENSION.api_version(), "kind": EXTENSION.kind, "name": "shop", "uid": uid, "controller": true}]);
        stage
            .client
            .send(&Request::create(&resource, if resource.namespaced { "ops" } else { "" }, &object))
            .await
            .unwrap();
    }
    stage.apply(&namespace("olmv1-system")).await;
    let labels = json!({"name": "shop", "status": "deployed", "version": "1", "olm.operatorframework.io/bundle-name": "shop.v1.0.0", "olm.operatorframework.io/bundle-version": "1.0.0"});
    let metadata = json!({"namespace": "olmv1-system", "name": "release", "labels": labels, "annotations": {"olm.operatorframework.io/bundle-reference": image}});
    stage.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await;
    let (before, mut upstream) = (
        stage.get(DEPLOYMENT, "ops/shop").await,
        bundles[1].csv["spec"]["install"]["spec"]["deployments"][0].clone(),
    );
    upstream = json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": upstream["spec"],
                      "metadata": {"namespace": "olmv1-system", "name": "operator-controller-controller-manager"}});
    stage.apply(&upstream).await;

    muster(&stage, "installer init").await.says(1, &["Operator Lifecycle Manager v1 runs on this cluster"]);
    let hand_over = async {
        stage.rig.until_logged(INSTALLER, "standing by, because Operator").await;
        assert!(stage.get(EXTENSION, "shop").await["status"].is_null());
        stage.delete(DEPLOYMENT, "olmv1-system/operator-controller-controller-manager").await;
    };
    tokio::join!(stage.start(""), hand_over);
    stage.until_installed("shop", "1.0.0").await;
    let after = stage.get(DEPLOYMENT, "ops/shop").await;
    assert_eq!(
        ["uid", "generation"].map(|field| &after["metadata"][field]),
        ["uid", "generation"].map(|field| &before["metadata"][field])
    );
    assert!(
        stage.get(CRD, CARTS).await["metadata"]["ownerReferences"].is_null()
            && stage.get(SECRET, "ops/shop-service-cert").await.is_null()
    );

    stage.apply(&shop::catalog("main", &catalog)).await;
    stage.apply(&shop::extension("shop", "ops", "1.x")).await;
    stage.until_installed("shop", "1.1.0").await;
    assert!(stage.get(DEPLOYMENT, "ops/shop").await["spec"]["template"]["spec"]["hostname"].is_null());
    stage.client.send(&Request::delete(EXTENSION, &Key::global("shop"), text(&uid))).await.unwrap();
    stage.until_gone(EXTENSION, "shop").await;
    assert!(stage.get(CRD, CARTS).await.is_null());
}

#[tokio::test]
async fn the_hub_delivers_an_operator() {
    let stage = Stage::with_hub().await;
    tokio::join!(stage.start(""), stage.rig.start_hub(""));
    stage.rig.enrol("").await;
    let image =
        stage.publish(&[stage.bundle("shop", "1.0.0").await, stage.bundle("shop", "1.1.0").await]).await;
    let run = async |line: &str| muster(&stage, &format!("operator {line} --to {}", stage.rig.name)).await;
    let line = format!("install shop -n ops --version 1.0.0 --catalog {image}");
    tokio::join!(run(&line), stage.run_pod("1.0.0")).0.ok();
    tokio::join!(run("upgrade shop"), stage.run_pod("1.1.0")).0.ok();
    let listed = run("list -o json").await.ok().json();
    assert_eq!(
        ["cluster", "version", "state"].map(|key| text(&listed["operators"][0][key])),
        [&stage.rig.name, "1.1.0", "Ready"]
    );
    run("upgrade shop --version 9").await.says(1, &["no bundles found"]);
    muster(&stage, "operator uninstall shop").await.says(1, &["delivered by the work operator-shop"]);
    run("uninstall shop --crds keep").await.ok();
    assert!(stage.get(DEPLOYMENT, "ops/shop").await.is_null() && !stage.get(CRD, CARTS).await.is_null());
}
