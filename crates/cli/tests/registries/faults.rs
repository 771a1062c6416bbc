//! The installer among crashes and storms and on a full disk, and roles whose clocks are wrong.

use muster_api::builtin::{CONFIG_MAP, CRD, SECRET};
use muster_api::operator::names::NAMESPACE;
use muster_runtime::Scope;
use serde_json::{Value, json};

use super::shop::{self, CATALOG, DEPLOYMENT, EXTENSION};
use super::stage::{INSTALLER, Stage};
use crate::support::crash::{Victim, while_killing};
use crate::support::proxy::Proxy;
use crate::support::*;

const CARTS: &str = "carts.shop.example.com";

async fn upgrade(stage: &Stage, version: &str) {
    stage.apply(&shop::extension("shop", "ops", version)).await;
    stage.run_pod(version).await;
    stage.until_installed("shop", version).await;
}

async fn uids(stage: &Stage) -> [Value; 2] {
    [stage.get(DEPLOYMENT, "ops/shop").await, stage.get(CRD, CARTS).await]
        .map(|it| it["metadata"]["uid"].clone())
}

#[tokio::test]
async fn an_operator_outlasts_storms_and_a_crash_after_any_write() {
    let stage = &Stage::new().await;
    let (rig, proxy) = (&stage.rig, Proxy::before(&stage.access.endpoint, 1).await);
    let (way, cache) =
        (proxy.way_for(rig, &rig.account(INSTALLER)).await, rig.lab().private_dir().join("cache"));
    let start = || rig.spawn(INSTALLER, &format!("installer {way} --cache-dir {}", cache.display()));
    let installer = || [Victim { process: INSTALLER, wrote: &|_| true, start: &start }];
    start();
    let mut bundles = Vec::new();
    for version in ["1.0.0", "1.1.0", "1.2.0"] {
        bundles.push(stage.bundle("shop", version).await);
    }
    stage.offer(&bundles).await;
    rig.writes();
    let [installing] = while_killing(rig, installer(), upgrade(stage, "1.0.0")).await;
    let lasting = uids(stage).await;
    let [upgrading] = while_killing(rig, installer(), upgrade(stage, "1.1.0")).await;
    Proxy::in_a_storm(&[&proxy], async { drop(stage.apply(&shop::extension("shop", "ops", "1.2.0")).await) })
        .await;
    upgrade(stage, "1.2.0").await;
    rig.until_quiet().await;
    assert_eq!(uids(stage).await, lasting);

    let [removing] = while_killing(rig, installer(), async {
        stage.delete(EXTENSION, "shop").await;
        stage.until_gone(EXTENSION, "shop").await;
    })
    .await;
    assert!(
        [installing, upgrading, removing].iter().all(|kills| *kills >= 2),
        "{installing} {upgrading} {removing}"
    );
    assert!(!proxy.dealt().is_empty());
    assert_eq!(uids(stage).await, [Value::Null, Value::Null]);
    let records =
        stage.list(Scope::all(SECRET).within(NAMESPACE).labelled("muster.dev/extension-part")).await;
    assert_eq!((records, stage.get(SECRET, "ops/shop-service-cert").await), (vec![], Value::Null));
}

/// The cache is a small file system that only the installer's own mount namespace has.
#[tokio::test]
async fn a_full_cache_disk_is_named_and_takes_nothing_away() {
    let stage = &Stage::new().await;
    let cache = stage.rig.lab().private_dir().join("small");
    std::fs::create_dir(&cache).unwrap();
    let cache = cache.to_str().unwrap();
    let wrapper =
        ["unshare", "-Urm", "sh", "-c", r#"mount -t tmpfs -o size=1m none "$0" && exec "$@""#, cache];
    let line = format!("installer --kubeconfig {} --cache-dir {cache}", stage.rig.account(INSTALLER));
    stage.rig.spawn_through(&wrapper, INSTALLER, &line);
    let bundles = [stage.bundle("shop", "1.0.0").await, stage.bundle("shop", "1.1.0").await];
    stage.offer(&bundles).await;
    upgrade(stage, "1.0.0").await;
    let lasting = uids(stage).await;

    let filler =
        format!("/proc/{}/root{cache}/filler", stage.rig.lab().snapshot().process(INSTALLER).unwrap().pid());
    assert_eq!(
        std::fs::write(&filler, vec![1; 2 << 20]).unwrap_err().kind(),
        std::io::ErrorKind::StorageFull
    );
    let newer = stage
        .push("catalog:2", &shop::catalog_image(&stage.registry.address, &bundles).file("new", "x"))
        .await;
    stage.apply(&shop::catalog("main", &newer)).await;
    stage.apply(&shop::extension("shop", "ops", "1.1.0")).await;
    let told = stage.until_told("shop", &["No space left"]).await;
    assert_eq!(state(&told, "Installed"), "True/Succeeded");
    let catalog = stage
        .until(CATALOG, "main", |it| text(&condition(it, "Progressing")["message"]).contains("No space left"))
        .await;
    assert!(state(&catalog, "Serving").starts_with("True"));

    std::fs::remove_file(filler).unwrap();
    upgrade(stage, "1.1.0").await;
    stage.until_state(CATALOG, "main", "Progressing", "True/Succeeded").await;
    assert_eq!(uids(stage).await, lasting);
}

#[tokio::test]
async fn clocks_that_are_days_apart_are_named_and_stop_nothing() {
    let rig = Rig::custom(|plane| plane).await;
    let spawn = |offset: &str, process, role: &str| {
        let (preload, offset) =
            ("LD_PRELOAD=/usr/$LIB/faketime/libfaketime.so.1", format!("FAKETIME={offset}"));
        let line = format!("{role} --kubeconfig {}", rig.account(process));
        rig.spawn_through(&["env", preload, &offset, "FAKETIME_DONT_FAKE_MONOTONIC=1"], process, &line);
    };
    rig.start_hub("").await;
    rig.join("").await.ok();
    spawn("+3d", AGENT, "agent");
    muster(&rig.hub, &format!("accept {}", rig.name)).await.ok();
    rig.hub.patch(CLUSTER, &rig.name, json!({"spec": {"leaseDurationSeconds": 1}})).await;
    let first = rig.deliver("w", &[config_map("default/w", json!({"k": "1"}))], json!({})).await;
    rig.hub.until_state(CLUSTER, &rig.name, "ManagedClusterConditionClockSynced", "False").await;
    muster(&rig.hub, "status").await.says(1, &["1 of 1 cluster available", "Set the clocks"]);
    let uid = rig.cluster.get(CONFIG_MAP, "default/w").await["metadata"]["uid"].take();

    rig.kill(AGENT).await;
    rig.kill(HUB).await;
    spawn("+3d", HUB, "hub");
    spawn("+0d", AGENT, "agent");
    let second = rig.deliver("w", &[config_map("default/w", json!({"k": "2"}))], json!({})).await;
    assert_ne!(first["metadata"]["generation"], second["metadata"]["generation"]);
    rig.until_quiet().await;
    rig.until_available("True").await;
    assert_eq!(rig.cluster.get(CONFIG_MAP, "default/w").await["metadata"]["uid"], uid);
}
