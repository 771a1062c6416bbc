//! A template's add-on on the real pods of two clusters.

use muster_api::builtin::{CONFIG_MAP, DEPLOYMENT, NAMESPACE, ROLE_BINDING};
use muster_runtime::Scope;
use serde_json::{Value, json};

use crate::fleet::{Folder, Scene, deployment, dev};
use crate::operators::tls_image;
use crate::support::addon::{MEMBER, OFFER, client, everywhere, offer, role, template};
use crate::support::{WORK, condition, namespace, state, text};

/// It goes by its kubeconfig, and prints the status that the hub answers each request with.
const PRELUDE: &str = r#"busybox --install -s /bin; cd $(dirname {{HUB_KUBECONFIG}})
sed -n 's/.*"certificate-authority-data": "\(.*\)".*/\1/p' kubeconfig | base64 -d >/tmp/ca
ask() {
  printf '%s /api/v1/namespaces/%s HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: %s\r\n\r\n%s' $1 $2 ${#3} "$3" |
    openssl s_client -quiet -verify_return_error -CAfile /tmp/ca -cert tls.crt -key tls.key \
      -connect $(sed -n 's|.*"server": "https://\(.*\)".*|\1|p' kubeconfig) 2>/dev/null | head -1 | cut -d' ' -f2
}
"#;
const AGENT: &str = r#"until [ "$(ask GET $CLUSTER_NAME/configmaps)" = 200 ]; do sleep 1; done
echo $VERSION $(ask GET cluster1/configmaps) $(ask GET cluster2/configmaps) $(ask GET $CLUSTER_NAME/secrets); sleep 1000"#;
const HOOK: &str =
    r#"[ "$(ask POST {{CLUSTER_NAME}}/configmaps '{"metadata":{"name":"farewell"}}')" = 201 ]"#;

fn probe(image: &str, version: u8) -> Value {
    let mut agent = deployment("probe", image, &format!("VERSION=v{version}; {PRELUDE}{AGENT}"));
    agent["metadata"]["namespace"] = "probe".into();
    let mut pod = deployment("hook", image, &format!("{PRELUDE}{HOOK}"))["spec"]["template"]["spec"].take();
    pod["restartPolicy"] = "Never".into();
    pod["volumes"] = json!([{"name": "hub", "secret": {"secretName": "probe-hub-kubeconfig"}}]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "hub", "mountPath": "/managed/hub-kubeconfig"}]);
    let metadata = json!({"namespace": "probe", "name": "hook", "annotations": {"addon.open-cluster-management.io/addon-pre-delete": ""}});
    let hook = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}});
    template("probe", &[namespace("probe"), agent, hook], json!([client("probe")]))
}

#[tokio::test]
async fn an_add_on_reaches_the_hub_as_itself_upgrades_in_stages_and_is_removed() {
    let folder = Folder::new();
    dev(&folder.dir, "up --nodes").await.ok();
    let [first, second] = &[
        Scene::within(&folder.dir, "cluster1", "probe").await,
        Scene::within(&folder.dir, "cluster2", "probe").await,
    ];
    let (hub, image) = (&first.hub, first.push("probe:1", &tls_image()).await);
    let (mut rights, mut offer) = (role("probe", "configmaps"), offer("probe"));
    rights["rules"][0]["verbs"] = json!(["list", "create"]);
    let pace = json!({"type": "Progressive", "progressive": {"maxConcurrency": 1}});
    offer["spec"]["installStrategy"] = json!({"type": "Placements", "placements": [{"namespace": "fleet", "name": "all", "rolloutStrategy": pace}]});
    for object in everywhere("fleet").into_iter().chain([rights, probe(&image, 1), offer]) {
        hub.apply(&object).await;
    }
    let progress = async |wanted: &str| {
        hub.until(OFFER, "probe", |it| {
            state(&it["status"]["installProgressions"][0], "Progressing") == wanted
        })
        .await
    };
    first.until_logged("probe", "v1 200 403 403").await;
    second.until_logged("probe", "v1 403 200 403").await;
    progress("False/Completed").await;

    hub.apply(&probe(&image.replace("probe:1", "probe:absent"), 2)).await;
    let failing = hub.until_state(MEMBER, "cluster1/probe", "Healthy", "False/ImageNotFound").await;
    assert!(text(&condition(&failing, "Healthy")["message"]).contains("probe:absent"), "{failing}");
    progress("False/Failed").await;
    first.muster("addon status").await.says(1, &["ImageNotFound", "waiting", "probe:absent"]);
    assert_eq!(second.cluster.get(DEPLOYMENT, "probe/probe").await["metadata"]["generation"], 1);
    hub.apply(&probe(&image, 3)).await;
    second.until_logged("probe", "v3 403 200 403").await;
    progress("False/Completed").await;

    first.muster("addon disable probe --from placement/fleet/all").await.says(0, &["is removed"]);
    for scene in [first, second] {
        assert!(hub.get(CONFIG_MAP, &format!("{}/farewell", scene.cluster_name)).await.is_object());
        assert!(scene.cluster.get(NAMESPACE, "probe").await.is_null());
    }
    assert!(
        hub.list(Scope::all(WORK)).await.is_empty()
            && hub.list(Scope::all(ROLE_BINDING).labelled("muster.dev/addon")).await.is_empty()
    );
}
