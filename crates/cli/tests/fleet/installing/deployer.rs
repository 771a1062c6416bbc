//! The deployer, from where upstream's operator has left off.

use muster_api::builtin::{CLUSTER_ROLE, DEPLOYMENT, SECRET};
use muster_api::names::place::{AGENT_NAMESPACE, BOOTSTRAP_NAMESPACE as HOME, HUB_NAMESPACE};
use muster_fleet::deploy::Side;
use muster_runtime::Scope;
use serde_json::{Value, json};

use super::{IMAGE, start_deployer};
use crate::support::*;

const UPSTREAM: &str = "quay.io/open-cluster-management/registration-operator:v1.0.0";

/// Under upstream's name and with its image, and with a selector that cannot be changed to ours.
fn stand_in(namespace: &str, name: &str) -> Value {
    let labels = json!({"app": format!("upstream-{name}")});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": UPSTREAM}]}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    })
}

fn request(side: Side, name: &str, spec: Value) -> Value {
    json!({"apiVersion": side.resource().api_version(), "kind": side.resource().kind, "metadata": {"name": name}, "spec": spec})
}

/// Each Deployment in the namespace, as `name image`.
async fn deployments(api: &Api, namespace: &str) -> Vec<String> {
    let image = |it: &Value| text(&it["spec"]["template"]["spec"]["containers"][0]["image"]).to_owned();
    let all = api.list(Scope::all(DEPLOYMENT).within(namespace)).await;
    all.iter().map(|it| format!("{} {}", text(&it["metadata"]["name"]), image(it))).collect()
}

pub async fn take_over(rig: &Rig) {
    let identity = async || {
        rig.cluster.get(SECRET, &format!("{AGENT_NAMESPACE}/hub-kubeconfig-secret")).await["data"].take()
    };
    let before = identity().await;
    let hub = ["registration-controller", "placement-controller", "work-webhook"];
    let agent =
        json!({"clusterName": rig.name, "workImagePullSpec": "quay.io/open-cluster-management/work:v1.0.0"});
    for (api, side, home, parts, spec, own) in [
        (&rig.hub, Side::Hub, HUB_NAMESPACE, &hub[..], json!({}), "cluster-manager-registration-controller"),
        (
            &rig.cluster,
            Side::Agent,
            AGENT_NAMESPACE,
            &["registration-agent", "work-agent"],
            agent,
            "klusterlet-agent",
        ),
    ] {
        let (role, name) = (side.word(), side.name());
        let upgrade = format!("upgrade {role} --image {IMAGE} --no-image-check --timeout 1s");
        muster(api, &upgrade).await.says(1, &[&format!("no {role} runs in pods")]);
        let mut objects = vec![side.crd(), namespace(HOME), stand_in(HOME, name), request(side, name, spec)];
        objects.extend(parts.iter().map(|part| stand_in(home, &format!("{name}-{part}"))));
        for object in &objects {
            api.apply(object).await;
        }
        muster(api, &format!("uninstall {role}")).await.says(1, &["Open Cluster Management's"]);

        // It cannot succeed where no pod starts.
        muster(api, &upgrade).await.says(1, &["Replacing", &format!("Deployment {HOME}/{name}")]);
        assert_eq!(deployments(api, HOME).await, [format!("{name} {IMAGE}")]);
        start_deployer(rig, api, role, HOME).await;
        let applied = api.until_state(side.resource(), name, "Applied", "True").await;
        assert_eq!(deployments(api, home).await, [format!("{own} {IMAGE}")]);
        assert_eq!(
            state(&applied, side.pick("HubRegistrationDegraded", "HubConnectionDegraded"))[..4],
            *"True"
        );
    }
    assert_eq!(identity().await, before);

    // `clusteradm get hub-info` looks each of these up in the status, and fails if one is not listed.
    let related =
        rig.hub.get(Side::Hub.resource(), "cluster-manager").await["status"]["relatedResources"].take();
    for part in hub.into_iter().chain(["registration-webhook", "work-controller", "addon-manager-controller"])
    {
        let is_it =
            |it: &Value| it["name"] == format!("cluster-manager-{part}") && it["namespace"] == HUB_NAMESPACE;
        assert!(related.as_array().unwrap().iter().any(is_it), "{part}");
    }
}

pub async fn requests(rig: &Rig) {
    let (cluster, klusterlets) = (&rig.cluster, Side::Agent.resource());
    let pod = async || {
        cluster.get(DEPLOYMENT, &format!("{AGENT_NAMESPACE}/klusterlet-agent")).await["spec"]["template"]["spec"].take()
    };
    let ask = async |spec: Value, wanted: &str| {
        cluster.patch(klusterlets, "klusterlet", json!({"spec": spec})).await;
        cluster.until_state(klusterlets, "klusterlet", "Applied", wanted).await
    };
    let chosen = json!({
        "nodePlacement": {"nodeSelector": {"pool": "infra"}},
        "resourceRequirement": {"type": "ResourceRequirement", "resourceRequirements": {"limits": {"memory": "1Gi"}}},
        "workConfiguration": {"featureGates": [{"feature": "Typo", "mode": "Enable"}]},
    });
    assert_eq!(state(&ask(chosen, "True").await, "ValidFeatureGates"), "False/InvalidFeatureGatesExisting");
    let placed = pod().await;
    assert_eq!(
        [&placed["nodeSelector"]["pool"], &placed["containers"][0]["resources"]["limits"]["memory"]],
        ["infra", "1Gi"]
    );
    ask(json!({"nodePlacement": null, "registrationConfiguration": {"registrationDriver": {"authType": "grpc"}}}), "False/DriverNotSupported").await;
    assert_eq!(pod().await, placed);
    ask(json!({"registrationConfiguration": null}), "True").await;
    assert!(pod().await["nodeSelector"].is_null());

    // A second one, with the finalizer that upstream's operator gives each, takes nothing with it.
    let mut second = request(Side::Agent, "second", json!({"clusterName": "other"}));
    second["metadata"]["finalizers"] = json!(Side::Agent.finalizers());
    cluster.apply(&second).await;
    cluster.until_state(klusterlets, "second", "Applied", "False/AlreadyDeployed").await;
    muster(cluster, "uninstall agent").await.says(1, &["kubectl delete klusterlet second"]);
    let agent = async || {
        let identity = cluster.get(SECRET, &format!("{AGENT_NAMESPACE}/hub-kubeconfig-secret")).await;
        let pods = cluster.get(DEPLOYMENT, &format!("{AGENT_NAMESPACE}/klusterlet-agent")).await;
        [identity, pods].map(|it| it["metadata"]["uid"].as_str().unwrap().to_owned())
    };
    let before = agent().await;
    cluster.delete(klusterlets, "second").await;
    cluster.until_gone(klusterlets, "second").await;
    assert_eq!(agent().await, before);

    // The hub's own cluster gets an agent that is hosted on this one.
    let secret = |name: &str, kubeconfig: String| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "guest", "name": name}, "stringData": {"kubeconfig": kubeconfig}});
    let hub = &rig.hub.access;
    cluster.apply(&namespace("guest")).await;
    cluster
        .apply(&secret("bootstrap-hub-kubeconfig", hub.endpoint.kubeconfig("u", json!({"token": "t"}))))
        .await;
    cluster
        .apply(&request(
            Side::Agent,
            "guest",
            json!({"clusterName": "guest", "deployOption": {"mode": "SingletonHosted"}}),
        ))
        .await;
    let refused = cluster.until_state(klusterlets, "guest", "ReadyToApply", "False").await;
    assert!(text(&condition(&refused, "ReadyToApply")["message"]).contains("external-managed-kubeconfig"));
    cluster
        .apply(&secret("external-managed-kubeconfig", hub.endpoint.kubeconfig("u", hub.user.clone())))
        .await;
    cluster.until_state(klusterlets, "guest", "ReadyToApply", "True").await;
    assert_eq!(deployments(cluster, "guest").await, [format!("guest-agent {IMAGE}")]);
    let bootstrap = format!("{AGENT_NAMESPACE}/bootstrap-hub-kubeconfig");
    assert!(rig.hub.get(SECRET, &bootstrap).await.is_object());

    cluster.delete(klusterlets, "guest").await;
    cluster.until_gone(klusterlets, "guest").await;
    assert!(
        deployments(cluster, "guest").await.is_empty() && rig.hub.get(SECRET, &bootstrap).await.is_null()
    );
    for role in ["hub", "agent"] {
        rig.kill(&format!("muster-{role}-deployer")).await;
    }
}

/// The managed cluster, which has a hub by now, gets one whose pods are on the other.
pub async fn hosted_hub(rig: &Rig) {
    let (host, cluster, managers) = (&rig.hub, &rig.cluster, Side::Hub.resource());
    let deployer = start_deployer(rig, host, "hub", HOME).await;
    let kubeconfig = cluster.access.endpoint.kubeconfig("u", cluster.access.user.clone());
    let metadata = json!({"namespace": "lodger", "name": "external-hub-kubeconfig"});
    let webhook = json!({"registrationWebhookConfiguration": {"address": "lodger.example", "port": 8443}});
    for object in [
        namespace("lodger"),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": kubeconfig}}),
        request(Side::Hub, "lodger", json!({"deployOption": {"mode": "Hosted", "hosted": webhook}})),
    ] {
        host.apply(&object).await;
    }
    host.until_state(managers, "lodger", "Applied", "True").await;
    let pod = host.get(DEPLOYMENT, "lodger/lodger-registration-controller").await["spec"]["template"]["spec"]
        .take();
    assert!(
        pod["containers"][0]["args"].to_string().contains("--webhook-url=https://lodger.example:8443"),
        "{pod}"
    );
    let access: muster_api::data::Secret =
        serde_json::from_value(host.get(SECRET, "lodger/muster-access").await).unwrap();
    let as_pod = cluster.as_user(json!({"token": access.text("token")})).await;
    assert!(as_pod.get(CLUSTER, &rig.name).await.is_object());
    assert!(as_pod.client.list::<Value>(&Scope::all(SECRET)).await.is_err());

    host.delete(managers, "lodger").await;
    host.until_gone(managers, "lodger").await;
    assert!(
        deployments(host, "lodger").await.is_empty()
            && host.get(SECRET, "lodger/muster-access").await.is_null()
    );
    assert!(
        cluster.get(CLUSTER_ROLE, "muster:hub").await.is_null()
            && host.get(CLUSTER_ROLE, "muster:hub").await.is_object()
    );
    rig.kill(&deployer).await;
}
