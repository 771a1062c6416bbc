//! A release of three levels whose components really run, and want the same host port.

use std::path::Path;

use muster_api::release::operator::ClusterOperator;
use muster_api::release::version::ClusterVersion;
use muster_api::{Kind, Resource};
use muster_lab::node::REGISTRY;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::fleet::*;
use crate::support::*;

const VERSION: &Resource = ClusterVersion::RESOURCE;
const LEVELS: [(&str, &str); 3] = [("10", "cloud"), ("20", "api"), ("30", "agent")];
/// Listens on the port in its argument, or else on a default that no spec shows.
const SERVE: &str = r#"port=$((8000 + 80)); case $0 in --*) port=${0##*:} ;; esac
busybox httpd -f -p $port 2>&1 | busybox sed "s/^httpd:/listen tcp :$port:/"; exit 1"#;

/// `ports` are those that the first and the last component are told to take, on the host's network.
async fn build(scene: &Scene, dir: &Path, version: &str, round: &str, ports: [Option<u16>; 2]) -> String {
    let source = dir.join(version);
    for ((level, name), port) in LEVELS.into_iter().zip([Some(ports[0]), None, Some(ports[1])]) {
        let mut app = deployment(name, BUSYBOX, SERVE);
        (app["metadata"]["namespace"], app["spec"]["strategy"]) =
            (json!(scene.name), json!({"type": "Recreate"}));
        let pod = &mut app["spec"]["template"]["spec"];
        pod["hostNetwork"] = json!(port.is_some());
        pod["containers"][0]["args"] =
            Vec::from_iter(port.flatten().map(|it| format!("--metrics-bind-address=:{it}"))).into();
        pod["containers"][0]["env"] = json!([{"name": "ROUND", "value": round}]);
        let objects: Vec<_> =
            (level == "10").then(|| namespace(&scene.name)).into_iter().chain([app]).collect();
        std::fs::create_dir_all(&source).unwrap();
        std::fs::write(source.join(format!("0000_{level}_{name}_all.json")), json!(objects).to_string())
            .unwrap();
    }
    let (source, registry) = (source.display(), &scene.registry);
    let line =
        format!("release build {source} --version {version} --add-operators --mirror {REGISTRY}={registry}");
    let built =
        scene.muster(&format!("{line} --push {registry}/platform:{version} -o json")).await.ok().json();
    assert!(text(&built["images"]["busybox"]).starts_with(&format!("{REGISTRY}/busybox@sha256:")), "{built}");
    text(&built["image"]).into()
}

/// Kills the installer each time that it has reported another step, up to the last.
async fn keep_killing(scene: &Scene, kills: &mut usize) {
    let steps = |version: &Value| {
        ["RunLevel10", "RunLevel20", "RunLevel30"].map(|it| condition(version, it).to_string())
    };
    let mut seen = vec![steps(&scene.cluster.get(VERSION, "version").await)];
    loop {
        let version = scene.cluster.until(VERSION, "version", |it| !seen.contains(&steps(it))).await;
        seen.push(steps(&version));
        let pid =
            dev(shared().await, "status -o json").await.ok().json()["clusters"][0]["installerPid"].as_i64();
        kill_process(Pid::from_raw(pid.unwrap() as i32).unwrap(), Signal::KILL).unwrap();
        *kills += 1;
        eventually("the installer to be back", async || {
            dev(shared().await, "start cluster1").await.ok();
            let now =
                dev(shared().await, "status -o json").await.json()["clusters"][0]["installerPid"].as_i64();
            now.filter(|now| Some(*now) != pid).ok_or(now)
        })
        .await;
        if state(&version, "RunLevel30") == "True/Done" {
            return;
        }
    }
}

#[tokio::test]
async fn a_release_installs_updates_in_order_and_explains_a_port_clash() {
    let (scene, dir) = (Scene::new("platform").await, tempfile::tempdir().unwrap());
    let build = async |version, round, ports| build(&scene, dir.path(), version, round, ports).await;
    let (apart, clashing) = ([Some(8080), Some(9001)], [Some(8080); 2]);
    let apply =
        async |image: &str| muster(&scene.cluster, &format!("release apply {image} --timeout 3m")).await;
    apply(&build("1.0.0", "first", apart).await)
        .await
        .says(0, &["Version: 1.0.0", "level 30: 2 of 2 done: agent"]);

    let (image, mut kills) = (build("1.1.0", "second", apart).await, 0);
    tokio::join!(apply(&image), keep_killing(&scene, &mut kills)).0.says(0, &["Version: 1.1.0"]);
    assert!(kills >= 3, "it was killed {kills} times");
    let mut below_was_ready = String::new();
    for (_, name) in LEVELS {
        let [pod] = &scene.pods(name).await[..] else { panic!("an old pod of {name} remains") };
        assert_eq!(pod["spec"]["containers"][0]["env"][0]["value"], "second");
        assert!(*text(&pod["metadata"]["creationTimestamp"]) > *below_was_ready, "{name} started early");
        below_was_ready = text(&condition(pod, "Ready")["lastTransitionTime"]).into();
        let operator = scene.cluster.get(ClusterOperator::RESOURCE, name).await;
        assert_eq!(operator["status"]["versions"], json!([{"name": "operator", "version": "1.1.0"}]));
    }

    let image = build("1.2.0", "second", clashing).await;
    let foreseen =
        ["8080", "Deployment platform/cloud", "Deployment platform/agent", "a free port such as 9"];
    apply(&image).await.says(1, &foreseen).says(1, &["nothing was changed"]);
    muster(&scene.cluster, &format!("check --no-image-check -f {image}")).await.says(1, &foreseen);

    let explained = async |line: String, version: &str| {
        let words = ["ClusterOperator agent", "port 8080", "Pod platform/agent-", "Pod platform/cloud-"];
        scene.muster(&format!("release apply {line} --to cluster1 --timeout 3m")).await.says(1, &words);
        let is_told = |object: &Value, kind: &str| {
            words.iter().all(|it| text(&condition(object, kind)["message"]).contains(it))
        };
        let failing = scene
            .cluster
            .until(VERSION, "version", |it| is_told(it, "Failing") && is_told(it, "Progressing"))
            .await;
        assert!(
            state(&failing, "Failing").starts_with("True")
                && failing["status"]["desired"]["version"] == version
        );
        let cluster = scene.hub.until(CLUSTER, "cluster1", |it| is_told(it, "ReleaseHealthy")).await;
        assert_eq!(state(&cluster, "ReleaseHealthy"), "False/PortInUse");
        scene.muster("release status --to cluster1").await.says(1, &["1.1.0", version, "port 8080"]);
        text(&condition(&failing, "Failing")["message"]).to_owned()
    };
    explained(format!("{image} --force"), "1.2.0").await;
    let unforeseen = explained(build("1.2.1", "second", [None; 2]).await, "1.2.1").await;
    assert!(unforeseen.contains("also on the host's network"), "{unforeseen}");

    let corrected = build("1.2.2", "second", [None, Some(9001)]).await;
    scene.muster(&format!("release apply {corrected} --to cluster1 --timeout 3m")).await.ok();
    let history = muster(&scene.cluster, "release history -o json").await.ok().json();
    let states: Vec<_> = history["history"].as_array().unwrap().iter().map(|it| text(&it["state"])).collect();
    assert_eq!(states, ["Completed", "Partial", "Partial", "Completed", "Completed"]);
}
