//! `muster check` against a real server and registry, and the checks before a delivery.

use muster_api::builtin::{NAMESPACE, NODE};
use muster_lab::RegistrySpec;
use muster_registry::{Image, Platform};
use serde_json::{Value, json};

use crate::shop::DEPLOYMENT;
use crate::stage::push_to;
use crate::support::*;

fn deployment(namespace: &str, image: &str, mut pod: Value) -> Value {
    pod["containers"] = json!([{"name": "main", "image": image}]);
    let labels = json!({"app": "api"});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": "api"},
           "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})
}

async fn given(api: &Api, line: &str, objects: &[Value]) -> Outcome {
    muster_with(line, &json!(objects).to_string(), |it| {
        it.env("KUBECONFIG", &api.kubeconfig).env_remove("MUSTER_NO_IMAGE_CHECK")
    })
    .await
}

#[tokio::test]
async fn faults_are_foreseen_and_a_bad_image_never_replaces_a_good_one() {
    let rig = Rig::custom(|plane| plane).await;
    let (api, registry) = (&rig.cluster, rig.lab().start_registry(RegistrySpec::new("open")).await.unwrap());
    let good = push_to(&registry, "app:1", &Image::new().platform(Platform::linux("amd64"))).await;
    let foreign = push_to(&registry, "app:arm", &Image::new().platform(Platform::linux("arm64"))).await;
    let (silent, _held) = {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        (format!("{}/app:1", listener.local_addr().unwrap()), listener)
    };
    let absent = good.replace("app:1", "app:2");
    api.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "labels": {"kubernetes.io/arch": "amd64"}}})).await;
    api.patch_status(NODE, "a", json!({"conditions": [{"type": "Ready", "status": "True"}]})).await;
    let app = |namespace, image: &str, mut pod: Value| {
        pod["tolerations"] = json!([{"operator": "Exists"}]);
        deployment(namespace, image, pod)
    };
    let mut strict = namespace("strict");
    strict["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "baseline".into();
    api.apply(&strict).await;
    let from = |source: Value| json!({"volumes": [{"name": "v", "configMap": source}]});
    api.apply(&app("strict", &good, json!({"volumes": [{"name": "v", "emptyDir": {}}]}))).await;

    let settings = config_map("new/settings", json!({"a": "b"}));
    let old_api = json!({"apiVersion": "batch/v1beta1", "kind": "CronJob", "metadata": {"name": "a"}});
    for (objects, code, words) in [
        (
            vec![namespace("new"), settings, app("new", &good, from(json!({"name": "settings"})))],
            0,
            "Nothing would go wrong",
        ),
        (
            vec![app("strict", &good, from(json!({"name": "none", "optional": true})))],
            0,
            "Nothing would go wrong",
        ),
        (vec![app("strict", &good, from(json!({"name": "none"})))], 1, "the ConfigMap none does not exist"),
        (vec![app("new", &good, json!({}))], 1, "namespace-missing"),
        (vec![namespace("new"), config_map("new/Bad", json!({}))], 1, "RFC 1123"),
        (vec![app("strict", &absent, json!({}))], 1, "image-not-found"),
        (vec![app("strict", &foreign, json!({}))], 1, "built for linux/arm64"),
        (vec![app("strict", &silent, json!({}))], 0, "not checked: the registry did not answer"),
        (vec![app("strict", &good, json!({"hostPID": true}))], 1, "pod-security-denied"),
        (vec![app("strict", &good, json!({"hostPid": true}))], 1, "hostPid"),
        (vec![old_api], 1, "Write it for batch/v1."),
    ] {
        given(api, "check -f -", &objects).await.says(code, &[words]);
    }
    let executor = json!({"subject": {"type": "ServiceAccount", "serviceAccount": {"namespace": "strict", "name": "weak"}}});
    let spec = json!({"executor": executor, "workload": {"manifests": [config_map("strict/a", json!({}))]}});
    let work =
        json!({"apiVersion": WORK.api_version(), "kind": WORK.kind, "metadata": {"name": "w"}, "spec": spec});
    given(api, "check -f -", &[work])
        .await
        .says(1, &["rbac-forbidden", "strict:weak may not patch configmaps"]);
    assert!(api.get(NAMESPACE, "new").await.is_null());

    rig.start_hub("").await;
    rig.enrol("").await;
    let apply = format!("apply -f - --name api --to {} --wait applied --agent-check", rig.name);
    let deliver = async |image: &str, pod| given(api, &apply, &[app("default", image, pod)]).await;
    deliver(&good, json!({})).await.ok();
    deliver(&absent, json!({})).await.says(1, &["nothing was applied", "app:2", "--no-image-check"]);
    deliver(&foreign, json!({})).await.says(1, &["built for linux/arm64"]);
    api.until_state(WORK, &rig.at("api"), "Healthy", "False/ImageWrongArchitecture").await;
    deliver(&good, from(json!({"name": "late"}))).await.says(1, &["the ConfigMap late does not exist"]);
    let running = &api.get(DEPLOYMENT, "default/api").await["metadata"];
    assert_eq!(running["generation"], 1);
    api.apply(&config_map("default/late", json!({}))).await;
    api.until_state(WORK, &rig.at("api"), "Applied", "True").await;
}
