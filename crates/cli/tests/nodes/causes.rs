//! Workloads are broken on a managed cluster, and the cause is read from the hub.

use serde_json::{Value, json};

use crate::fleet::*;
use crate::support::*;

const IDLE: &str = "sleep 1000";

/// A [`deployment`] called `app`, with these fields in its pod's spec and in its container.
fn app(script: &str, pod: Value, container: Value) -> Value {
    let mut app = deployment("app", BUSYBOX, script);
    let spec = &mut app["spec"]["template"]["spec"];
    spec["containers"][0].as_object_mut().unwrap().extend(container.as_object().unwrap().clone());
    spec.as_object_mut().unwrap().extend(pod.as_object().unwrap().clone());
    app
}

/// Waits for the cause on the hub, then checks that `muster why` gives it there and on the cluster itself.
async fn explains(scene: &Scene, reason: &str, words: &[&str]) -> Value {
    let message = eventually(&format!("{reason} with {words:?}"), async || {
        let work = scene.hub.get(WORK, &scene.work()).await;
        let message = text(&condition(&work, "Healthy")["message"]).to_owned();
        let said = state(&work, "Healthy") == format!("False/{reason}")
            && words.iter().all(|word| message.contains(word));
        if said { Ok(message) } else { Err(condition(&work, "Healthy").clone()) }
    })
    .await;
    assert!(
        message.len() <= 1024 && message.contains(" Chain: ") && message.contains(" Next: "),
        "{message}"
    );

    let from_hub =
        scene.muster(&format!("why work/{} -o json", scene.name)).await.says(1, words).json()["findings"][0]
            .take();
    assert_eq!(text(&from_hub["cause"]).replace('-', ""), reason.to_lowercase());
    assert_eq!(
        (text(&from_hub["chain"][0]["kind"]), text(&from_hub["subject"]["cluster"])),
        ("ManifestWork", "cluster1")
    );
    // A crashing container is well for a moment at each restart.
    eventually("the same cause on the cluster", async || {
        let report = muster(&scene.cluster, &format!("why -n {} -o json", scene.name)).await.json();
        if report["findings"][0]["cause"] == from_hub["cause"] { Ok(()) } else { Err(report) }
    })
    .await;
    from_hub
}

#[tokio::test]
async fn a_missing_image_is_named_and_the_fix_clears_it() {
    let scene = Scene::new("no-image").await;
    let image = "127.0.0.1:5000/busybox:never-pushed";
    scene.deliver([deployment("app", image, IDLE)]).await;
    let finding = explains(&scene, "ImageNotFound", &[image]).await;
    let kinds: Vec<_> = finding["chain"].as_array().unwrap().iter().map(|step| text(&step["kind"])).collect();
    assert_eq!(kinds, ["ManifestWork", "Deployment", "ReplicaSet", "Pod"]);
    scene
        .muster("why deployment/app -n no-image --cluster cluster1")
        .await
        .says(1, &["└─ Pod no-image/app-", "(on cluster1)"]);

    scene.deliver([deployment("app", BUSYBOX, IDLE)]).await;
    scene.until_healthy("True/Ready").await;
    scene.muster("why work/no-image").await.says(0, &["Nothing is wrong"]);
}

#[tokio::test]
async fn a_crash_is_quoted_without_its_secrets_or_its_escape_codes() {
    let scene = Scene::new("crashes").await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"PHRASE": "correct-horse"}});
    let script =
        r#"printf 'fatal: \033[31mlogin as %s refused\033[0m, token=a1b2c3d4e5\n' "$PHRASE"; exit 3"#;
    scene
        .deliver([secret, app(script, json!({}), json!({"envFrom": [{"secretRef": {"name": "db"}}]}))])
        .await;
    explains(&scene, "ContainerExits", &["code 3", "login as [redacted] refused, token=[redacted]"]).await;
    let status = scene.hub.get(WORK, &scene.work()).await["status"].to_string();
    let shown = muster(&scene.cluster, "why deploy/app -n crashes").await.stdout;
    for leak in ["correct-horse", "a1b2c3d4e5", "\u{1b}", "u001b"] {
        assert!(!status.contains(leak) && !shown.contains(leak), "{leak:?} is in {status} or {shown}");
    }
}

#[tokio::test]
async fn a_volume_that_lacks_its_secret_is_found_in_the_events() {
    let scene = Scene::new("no-secret").await;
    let volumes = json!({"volumes": [{"name": "tls", "secret": {"secretName": "serving-cert"}}]});
    scene
        .deliver([app(IDLE, volumes, json!({"volumeMounts": [{"name": "tls", "mountPath": "/tls"}]}))])
        .await;
    explains(&scene, "ConfigMissing", &["Secret serving-cert"]).await;
}

#[tokio::test]
async fn what_the_scheduler_leaves_out_is_supplied() {
    let scene = Scene::new("no-place").await;
    let claim = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "archive"}}]});
    for (pod, container, reason, word) in [
        (claim, json!({}), "PvcNotFound", "archive"),
        (json!({"nodeSelector": {"disk": "tape"}}), json!({}), "NodeSelectorMismatch", "disk=tape"),
        (json!({}), json!({"resources": {"requests": {"cpu": "900"}}}), "InsufficientResources", "cpu 900"),
    ] {
        scene.deliver([app(IDLE, pod, container)]).await;
        scene.until_healthy(&format!("False/{reason}")).await;
        let finding = scene.muster("why work/no-place -o json").await.json()["findings"][0].take();
        assert!(text(&finding["summary"]).contains(word), "{finding}");
    }
}

#[tokio::test]
async fn a_command_that_the_image_lacks_is_named() {
    let scene = Scene::new("no-command").await;
    scene.deliver([app("", json!({}), json!({"command": ["/opt/server"]}))]).await;
    explains(&scene, "CommandNotFound", &["/opt/server"]).await;
}

#[tokio::test]
async fn two_programs_on_one_host_port_are_both_named() {
    let scene = Scene::new("one-port").await;
    let listener = |name| {
        let mut listener = deployment(name, BUSYBOX, "echo listening on :18080; busybox httpd -f -p 18080");
        listener["spec"]["template"]["spec"]["hostNetwork"] = json!(true);
        listener
    };
    scene.deliver([listener("first")]).await;
    scene.until_healthy("True/Ready").await;
    scene.deliver([listener("first"), listener("second")]).await;
    explains(&scene, "PortInUse", &["Pod one-port/second-", "18080", "Pod one-port/first-"]).await;
}

#[tokio::test]
async fn a_failing_client_has_its_cause_behind_the_service() {
    let scene = Scene::new("upstream").await;
    let mut store = deployment("store", BUSYBOX, IDLE);
    store["metadata"]["namespace"] = json!("upstream");
    store["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "store-settings"}}]);
    scene.deliver([service("store")]).await;
    scene.until_healthy("True/Ready").await;
    scene.cluster.apply(&store).await;
    scene
        .deliver([
            service("store"),
            deployment("app", BUSYBOX, "timeout 2 wget -qO- http://$STORE_SERVICE_HOST"),
        ])
        .await;
    let finding = explains(&scene, "ConfigMissing", &["store-settings", "Service upstream/store"]).await;
    assert!(text(&finding["subject"]["name"]).starts_with("store-"), "{finding}");
}

#[tokio::test]
async fn a_liveness_probe_that_kills_is_told_from_a_crash() {
    let scene = Scene::new("probed").await;
    let probe =
        json!({"httpGet": {"path": "/alive", "port": 8080}, "periodSeconds": 1, "failureThreshold": 3});
    let probes = json!({"livenessProbe": probe, "readinessProbe": probe});
    scene.deliver([app("busybox httpd -f -p 8080", json!({}), probes)]).await;
    explains(&scene, "ProbeFailing", &["/alive", "404"]).await;
}
