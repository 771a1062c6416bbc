use muster_api::Key;
use muster_api::builtin::{CONFIG_MAP, CRD};
use muster_runtime::account::{grant, service_account, subject};
use serde_json::json;

use super::shop::{self, Bundle, DEPLOYMENT, EXTENSION};
use super::stage::{INSTALLER, Stage};
use crate::support::*;

#[tokio::test]
async fn what_cannot_work_is_explained_before_anything_changes() {
    let stage = Stage::new().await;
    stage.start("").await;
    let needs = |range: &str| {
        format!("dependencies: [{{type: olm.package, value: {{packageName: db, version: '{range}'}}}}]")
    };
    let with = async |package, path, text: &str| Bundle {
        files: vec![(path, text.into())],
        ..stage.bundle(package, "1.0.0").await
    };
    let mut unsafe_db = stage.bundle("db", "2.0.0").await;
    unsafe_db.crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["required"] =
        json!(["size"]);
    let mut invalid = stage.bundle("invalid", "1.0.0").await;
    invalid.pod()["containers"][0]["name"] = json!("Not Valid");
    let bundles = [
        stage.bundle("db", "1.0.0").await,
        stage.bundle("db", "1.1.0").await,
        unsafe_db,
        with("app", "metadata/dependencies.yaml", &needs("<1.1.0 || >=2.0.0 <2.0.0")).await,
        with("greedy", "metadata/dependencies.yaml", &needs(">=9.0.0")).await,
        with("broken", "manifests/more.yaml", "kind: Secret\n  name: a\n").await,
        with("watched", "manifests/more.yaml", "{kind: ServiceMonitor, metadata: {name: a}}").await,
        Bundle::new("lost", "1.0.0", &format!("{}/operator:absent", stage.registry.address)),
        invalid,
        with(
            "limited",
            "manifests/more.yaml",
            "{kind: ConfigMap, metadata: {name: a}, data: {b: c}, misplaced: 1}",
        )
        .await,
    ];
    stage.offer(&bundles).await;

    for (package, version, cause, words) in [
        ("db", "9", "ResolutionFailed", "versions that would work: 2.0.0, 1.1.0, 1.0.0"),
        ("greedy", "1", "DependencyUnsatisfied", "needs package db >=9.0.0, but the catalogs have only"),
        ("broken", "1", "BundleInvalid", "manifests/more.yaml:2"),
        ("watched", "1", "ApiNotServed", "ServiceMonitor (monitoring.coreos.com/v1)"),
        ("lost", "1", "ImageNotFound", "operator:absent"),
        ("invalid", "1", "ManifestInvalid", "Not Valid"),
    ] {
        stage.apply(&shop::extension(package, "ops", version)).await;
        let refused = stage.until_told(package, &[words]).await;
        assert_eq!(
            ["Installed", "Progressing", "Healthy"].map(|kind| state(&refused, kind)),
            ["False/Failed", "True/Retrying", &format!("False/{cause}")]
        );
        assert!(stage.get(CRD, &format!("carts.{package}.example.com")).await.is_null());
        stage.delete(EXTENSION, package).await;
        stage.until_gone(EXTENSION, package).await;
    }

    stage.apply(&shop::extension("app", "later", "1")).await;
    stage.until_state(EXTENSION, "app", "Healthy", "False/NamespaceMissing").await;
    stage.apply(&namespace("later")).await;
    stage.until_told("app", &["a dependency is not installed: db.v1.0.0"]).await;
    stage
        .patch(EXTENSION, "app", json!({"metadata": {"annotations": {"muster.dev/dependencies": "install"}}}))
        .await;
    stage.until_installed("app", "1.0.0").await;
    stage.until_installed("db", "1.0.0").await;
    stage.patch(EXTENSION, "db", json!({"spec": {"source": {"catalog": {"version": "2.0.0"}}}})).await;
    stage.until_told("db", &["the installed app 1.0.0 needs package db"]).await;
    stage.delete(EXTENSION, "app").await;
    let held = stage.until_told("db", &["CRD upgrade is unsafe", "newly required"]).await;
    assert_eq!(held["status"]["install"]["bundle"]["version"], "1.1.0");
    stage
        .patch(
            EXTENSION,
            "db",
            json!({"spec": {"install": {"preflight": {"crdUpgradeSafety": {"enforcement": "None"}}}}}),
        )
        .await;
    stage.until_installed("db", "2.0.0").await;
    stage
        .patch(
            EXTENSION,
            "db",
            json!({"spec": {"config": {"configType": "Inline", "inline": {"watchNamespace": "ops"}}}}),
        )
        .await;
    stage.until_state(EXTENSION, "db", "Progressing", "False/InvalidConfiguration").await;
    stage.patch(EXTENSION, "db", json!({"spec": {"config": {"inline": {"watchNamespace": null, "deploymentConfig": {"nodeSelector": {"a": "b"}}}}}})).await;
    stage
        .until(DEPLOYMENT, "later/db", |found| found["spec"]["template"]["spec"]["nodeSelector"]["a"] == "b")
        .await;

    let mut twin = shop::extension("db", "ops", "2.0.0");
    twin["metadata"]["name"] = json!("twin");
    stage.apply(&twin).await;
    stage.until_told("twin", &["carts.db.example.com belongs to the extension db"]).await;

    let (account, mut limited) = (Key::new("ops", "robot"), shop::extension("limited", "ops", "1"));
    limited["spec"]["serviceAccount"] = json!({"name": account.name});
    stage.apply(&service_account(&account)).await;
    stage.apply(&limited).await;
    stage
        .until_told(
            "limited",
            &[
                "ops/robot lacks",
                "patch customresourcedefinitions",
                "deployments.apps in namespace ops",
                "carts.limited.example.com",
            ],
        )
        .await;
    for object in grant(
        &Key::global("robot"),
        json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}),
        &[subject(&account)],
    ) {
        stage.apply(&object).await;
    }
    stage.until_installed("limited", "1.0.0").await;
    assert_eq!(stage.get(CONFIG_MAP, "ops/a").await["data"]["b"], "c");
    assert!(!stage.rig.log(INSTALLER).contains("forbidden"), "the installer's own rights fall short");
}

#[tokio::test]
async fn beside_olm_v0_the_crds_of_releases_are_added_only_when_asked_for() {
    let rig = Rig::bare(|plane| plane).await;
    let mut olm = Bundle::new("olm", "1.0.0", "").crd;
    olm["metadata"] = json!({"name": "subscriptions.operators.coreos.com"});
    (olm["spec"]["group"], olm["spec"]["names"]["plural"]) =
        ("operators.coreos.com".into(), "subscriptions".into());
    rig.hub.apply(&olm).await;
    for (flag, added) in [("", false), ("--releases", true)] {
        muster(&rig.hub, &format!("installer init {flag} --write-kubeconfig {}", rig.account(INSTALLER)))
            .await
            .ok();
        assert_eq!(rig.hub.get(CRD, "clusterversions.config.openshift.io").await.is_object(), added);
    }
}
