//! Workloads that are delivered from the hub really run.

use muster_api::Key;
use muster_runtime::Request;

use crate::fleet::*;
use crate::support::*;

#[tokio::test]
async fn a_delivered_deployment_runs_turns_healthy_and_logs() {
    let scene = Scene::new("runs").await;
    scene.deliver([deployment("app", BUSYBOX, "echo $((6 * 7)) on $(uname); sleep 1000")]).await;
    scene.until_healthy("True/Ready").await;
    let pods = scene.pods("app").await;
    assert_eq!(
        (text(&pods[0]["status"]["phase"]), text(&pods[0]["spec"]["nodeName"])),
        ("Running", "cluster1-node")
    );
    scene.until_logged("app", "42 on Linux").await;
    scene.muster("why work/runs").await.says(0, &["Nothing is wrong"]);
}

#[tokio::test]
async fn a_service_answers_other_pods_and_the_api_server() {
    let scene = Scene::new("serves").await;
    let image = scene.push("site:1", &shell_image().file("site/index.html", "pushed and served\n")).await;
    let server = || [deployment("site", &image, "busybox httpd -f -p 8080 -h /site"), service("site")];
    scene.deliver(server()).await;
    scene.until_healthy("True/Ready").await;

    // A pod learns of the Services that are older than itself.
    let script = "until timeout 2 wget -qO- http://$SITE_SERVICE_HOST; do sleep 0.2; done; sleep 1000";
    scene.deliver(server().into_iter().chain([deployment("client", BUSYBOX, script)])).await;
    scene.until_logged("client", "pushed and served").await;

    // This is the way that webhooks are called.
    let proxied = Request::get(SERVICE, &Key::new("serves", "site")).join("proxy").join("index.html");
    assert_eq!(&scene.cluster.client.send(&proxied).await.unwrap().body[..], b"pushed and served\n");
}

#[tokio::test]
async fn images_are_checked_under_the_name_that_the_nodes_have_for_the_registry() {
    let scene = Scene::new("checked").await;
    let absent = "127.0.0.1:5000/busybox:absent";
    for (api, line, image, code, words) in [
        (&scene.cluster, "check -f -", BUSYBOX, 0, "Nothing would go wrong"),
        (&scene.cluster, "check -f -", absent, 1, "image-not-found"),
        (&scene.hub, "apply -f - --to cluster1", absent, 1, "nothing was applied"),
    ] {
        let manifest = deployment("app", image, "true").to_string();
        muster_with(line, &manifest, |it| {
            it.env("KUBECONFIG", &api.kubeconfig).env_remove("MUSTER_NO_IMAGE_CHECK")
        })
        .await
        .says(code, &[words]);
    }
}
