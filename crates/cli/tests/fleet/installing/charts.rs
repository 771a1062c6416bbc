//! The charts, installed by the real Helm.

use muster_api::builtin::{CLUSTER_ROLE, DEPLOYMENT};
use muster_api::names::place::{AGENT_ACCOUNT, AGENT_NAMESPACE, BOOTSTRAP_NAMESPACE as HOME, HUB_NAMESPACE};
use muster_fleet::deploy::Side;
use muster_lab::programs::Program;
use serde_json::json;

use super::{IMAGE, kubeconfig_of, start_deployer};
use crate::support::*;

async fn helm(rig: &Rig, api: &Api, line: &str) -> Outcome {
    let mut command = tokio::process::Command::new(Program::Helm.find().await.unwrap());
    let private = rig.lab().private_dir();
    command.args(line.split_whitespace()).current_dir(&private).env_clear().env("HOME", &private);
    let output = command.env("KUBECONFIG", &api.kubeconfig).output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code(), stdout, stderr }
}

/// Neither side has muster at first. In the end the cluster has joined the hub.
pub async fn install(rig: &Rig) {
    let (hub, cluster, name) = (&rig.hub, &rig.cluster, &rig.name);
    muster(hub, &format!("chart {}", rig.lab().private_dir().display())).await.ok();
    let values = json!({"image": IMAGE, "pullSecret": "{\"auths\": {}}", "nodeSelector": {"pool": "a: b"}});
    rig.lab().write_private("values.json", values.to_string()).unwrap();
    helm(rig, hub, &format!("lint --strict muster-hub -n {HOME} -f values.json")).await.ok();
    helm(rig, hub, "template muster-hub -f values.json").await.says(1, &[&format!("-n {HOME}")]);

    hub.until_gone(muster_api::builtin::NAMESPACE, HOME).await;
    let gate = "--set spec.registrationConfiguration.autoApproveUsers={ann} --set nodeSelector.pool=infra";
    helm(rig, hub, &format!("install muster muster-hub -n {HOME} --create-namespace -f values.json {gate}"))
        .await
        .ok();
    let deployer = start_deployer(rig, hub, "hub", HOME).await;
    let request = hub.until_state(Side::Hub.resource(), "cluster-manager", "Applied", "True").await;
    assert_eq!(request["spec"]["registrationConfiguration"]["autoApproveUsers"][0], "ann");
    let place = format!("{HUB_NAMESPACE}/cluster-manager-registration-controller");
    let pod = hub.get(DEPLOYMENT, &place).await["spec"]["template"]["spec"].take();
    assert!(pod["nodeSelector"]["pool"] == "infra" && pod["imagePullSecrets"][0].is_object(), "{pod}");

    // What the hook runs, with the rights that it has.
    let hook = helm(rig, hub, &format!("get hooks muster -n {HOME}")).await.ok().stdout;
    let job = muster_diagnose::input::values("the hook", hook.as_bytes()).unwrap().remove(0);
    hub.apply(&job).await;
    let words = job["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(text);
    let account = kubeconfig_of(rig, hub, &format!("{HOME}/cluster-manager")).await;
    muster(hub, &format!("{} --kubeconfig {account}", words.collect::<Vec<_>>().join(" "))).await.ok();
    rig.kill(&deployer).await;
    helm(rig, hub, &format!("uninstall muster -n {HOME} --no-hooks")).await.ok();
    assert!(
        hub.get(DEPLOYMENT, &place).await.is_null() && hub.get(CLUSTER_ROLE, "muster:hub").await.is_null()
    );

    muster(hub, &format!("init --write-kubeconfig {}", rig.account(HUB))).await.ok();
    rig.start_hub("").await;
    rig.kill(AGENT).await;
    muster(hub, &format!("detach {name} --force")).await.ok();
    hub.until_gone(muster_api::builtin::NAMESPACE, name).await;
    let install = format!(
        "install muster muster-agent -n {AGENT_NAMESPACE} --create-namespace --set image={IMAGE},clusterName={name}"
    );
    let token = rig.token().await;
    helm(rig, cluster, &format!("{install},token={}", &token[..99])).await.says(1, &["not the whole output"]);
    helm(rig, cluster, &format!("{install},token={token}")).await.ok();
    start_deployer(rig, cluster, "agent", AGENT_NAMESPACE).await;
    cluster.until_state(Side::Agent.resource(), "klusterlet", "Applied", "True").await;
    let account = kubeconfig_of(rig, cluster, &format!("{AGENT_NAMESPACE}/{AGENT_ACCOUNT}")).await;
    rig.spawn(AGENT, &format!("agent --kubeconfig {account}"));
    hub.until(CLUSTER, name, |cluster| cluster.is_object()).await;
    muster(hub, &format!("accept {name}")).await.ok();
    rig.kill("muster-agent-deployer").await;
}
