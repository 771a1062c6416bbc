//! An operator whose webhook really answers.

use std::process::Command;

use muster_lab::node::REGISTRY;
use muster_registry::Image;
use serde_json::json;

use crate::fleet::*;
use crate::shop::{self, Bundle, EXTENSION};
use crate::support::*;

/// Allows every Cart but one called `refused`, and says which version refused it.
const WEBHOOK: &str = r#"busybox --install -s /bin; mkfifo /tmp/answers; cd /tmp/k8s-webhook-server/serving-certs
openssl s_server -quiet -accept 9443 -cert tls.crt -key tls.key <>/tmp/answers | while read -r header size; do
  case $header in
    Content-Length:) length=${size%?} ;;
    ?) review=$(dd bs=1 count="$length" 2>/dev/null)
       uid=${review#*\"uid\":\"}; allowed=true
       case $review in *'"name":"refused"'*) allowed=false ;; esac
       body='{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"'${uid%%\"*}'","allowed":'$allowed',"status":{"message":"shop '$VERSION' says no"}}}'
       printf 'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: %s\r\n\r\n%s' ${#body} "$body" ;;
  esac
done >/tmp/answers"#;

/// A shell, and this machine's `openssl` with the libraries that it loads.
pub fn tls_image() -> Image {
    let listed = Command::new("/bin/sh")
        .args(["-c", "command -v openssl && ldd $(command -v openssl)"])
        .output()
        .unwrap();
    assert!(listed.status.success(), "this test needs the openssl program: {listed:?}");
    let listed = String::from_utf8(listed.stdout).unwrap();
    let files = listed.split_whitespace().filter(|word| word.starts_with('/'));
    files.fold(shell_image().scratch_dir("tmp"), |image, path| {
        image.program(&path[1..], std::fs::read(path).unwrap())
    })
}

#[tokio::test]
async fn an_operator_with_a_webhook_runs_upgrades_and_uninstalls() {
    let scene = Scene::new("shop").await;
    let image = scene.push("shop:1", &tls_image()).await;
    let mut bundles = Vec::new();
    for (version, script) in [
        ("1.0.0", WEBHOOK),
        ("1.1.0", WEBHOOK),
        ("2.0.0", "echo 'listen tcp :9443: bind: address already in use'; exit 1"),
    ] {
        let mut bundle = Bundle::new("shop", version, &image);
        bundle.pod()["containers"][0]["command"] = json!(["sh", "-c", script]);
        bundle.pod()["containers"][0]["readinessProbe"] =
            json!({"tcpSocket": {"port": 9443}, "periodSeconds": 1});
        bundle.csv["spec"]["webhookdefinitions"][0]["failurePolicy"] = json!("Fail");
        scene.push(&bundle.place(), &bundle.image()).await;
        bundles.push(bundle);
    }
    let catalog = scene.push("shop-catalog:1", &shop::catalog_image(REGISTRY, &bundles)).await;
    let answers_as = async |version: &str| {
        eventually("the webhook's answer", async || {
            match scene.cluster.try_apply(&shop::cart("shop", "shop", "refused")).await {
                Err(error) if error.to_string().contains(&format!("shop {version} says no")) => Ok(()),
                other => Err(other),
            }
        })
        .await;
    };

    scene
        .muster(&format!(
            "operator install shop --version 1.0.0 --catalog {catalog} --to cluster1 --timeout 3m"
        ))
        .await
        .ok();
    answers_as("1.0.0").await;
    scene.muster("operator upgrade shop --version 1.1.0 --to cluster1 --timeout 3m").await.ok();
    answers_as("1.1.0").await;
    eventually("a cart to be admitted", async || {
        scene.cluster.try_apply(&shop::cart("shop", "shop", "mine")).await
    })
    .await;

    scene.muster("operator upgrade shop --version 2.0.0 --to cluster1 --no-wait").await.ok();
    let failing = scene.cluster.until_state(EXTENSION, "shop", "Healthy", "False/PortInUse").await;
    assert!(text(&condition(&failing, "Healthy")["message"]).contains("port 9443"), "{failing}");
    scene.hub.until_state(WORK, "cluster1/operator-shop", "Healthy", "False/PortInUse").await;
    answers_as("1.1.0").await;
    assert_eq!(scene.cluster.get(EXTENSION, "shop").await["status"]["install"]["bundle"]["version"], "1.1.0");

    scene.muster("operator uninstall shop --to cluster1").await.ok();
    eventually("the pods to go", async || {
        Some(scene.pods("shop").await).filter(|pods| !pods.is_empty()).map_or(Ok(()), Err)
    })
    .await;
    // The CRD has an object, so it stays, and no webhook is left to refuse this.
    scene.cluster.apply(&shop::cart("shop", "shop", "refused")).await;
}
