use muster_api::Meta;
use muster_api::addon::template::AddOnDeploymentConfigSpec;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{NOW, read};
use crate::addon::MemberStatus;
use crate::addon::template::{Rendered, mirrored, render};
use crate::addon::work::{Record, Work};

fn agent() -> Value {
    let container = json!({"name": "main", "image": "a.example/team/agent:1", "args": ["--of={{CLUSTER_NAME}}", "{{WORD}}", "{{ .Other }}"],
                           "env": [{"name": "CLUSTER_NAME", "value": "twice"}]});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "home", "name": "agent"},
           "spec": {"template": {"spec": {"containers": [container]}}}})
}

fn marked(kind: &str, annotation: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": "home", "name": "x", "annotations": {format!("addon.open-cluster-management.io/{annotation}"): value}}})
}

fn rendered(manifests: &[Value], configs: &[Value], annotations: Value) -> Result<Rendered, String> {
    let id = |name| json!({"group": "apps", "resource": "deployments", "namespace": "home", "name": name});
    let entries = ["*", "other"]
        .map(|it| json!({"resourceIdentifier": id(it), "updateStrategy": {"type": "CreateOnly"}}));
    let spec = json!({"workload": {"manifests": manifests}, "manifestConfigs": entries});
    let template =
        read(json!({"metadata": {}, "spec": {"agentSpec": spec, "registration": [{"type": "KubeClient"}]}}));
    let configs: Vec<AddOnDeploymentConfigSpec> = read(json!(configs));
    let [member, cluster]: [Meta; 2] = read(
        json!([{"namespace": "edge", "name": "a", "annotations": annotations}, {"name": "edge", "annotations": annotations}]),
    );
    render(&template, &configs.iter().collect::<Vec<_>>(), &member, &cluster)
}

#[test]
fn a_configuration_reaches_every_part_of_the_pods() {
    let variable = |name, value| json!({"name": name, "value": value});
    let size = |id, memory| json!({"containerID": id, "resources": {"limits": {"memory": memory}}});
    let configs = [
        json!({"agentInstallNamespace": "moved", "customizedVariables": [variable("WORD", "one"), variable("CLUSTER_NAME", "forged")],
               "nodePlacement": {"tolerations": [{"operator": "Exists"}]}, "proxyConfig": {"httpProxy": "http://p", "caBundle": "Y2E="}}),
        json!({"agentInstallNamespace": "", "customizedVariables": [variable("WORD", "two")],
               "resourceRequirements": [size("*:*:*", "1Mi"), size("deployments:ag.*:main", "2Mi"), size("jobs:*:*", "3Mi")]}),
    ];
    let mirrors = json!({"open-cluster-management.io/image-registries": r#"{"registries": [{"source": "a.example", "mirror": "b.example"}]}"#});
    let rendered = rendered(&[agent()], &configs, mirrors).unwrap();
    let spec = &rendered.parcels[0].spec;
    let [agent, bundle] = &spec["workload"]["manifests"].as_array().unwrap()[..] else { panic!("{spec}") };
    let environment = [
        variable("CLUSTER_NAME", "edge"),
        variable("HUB_KUBECONFIG", "/managed/hub-kubeconfig/kubeconfig"),
        variable("INSTALL_NAMESPACE", "moved"),
        variable("HTTP_PROXY", "http://p"),
        variable("http_proxy", "http://p"),
        variable("CA_BUNDLE_FILE_PATH", "/managed/proxy-ca/ca-bundle.crt"),
    ];
    assert_eq!(
        agent["spec"]["template"]["spec"],
        json!({
            "tolerations": [{"operator": "Exists"}],
            "volumes": [{"name": "hub-kubeconfig", "secret": {"secretName": "a-hub-kubeconfig"}}, {"name": "proxy-ca-bundle", "configMap": {"name": "a-proxy-ca"}}],
            "containers": [{
                "name": "main", "image": "b.example/team/agent:1", "args": ["--of=edge", "two", "{{ .Other }}"], "env": environment,
                "resources": {"limits": {"memory": "2Mi"}},
                "volumeMounts": [{"name": "hub-kubeconfig", "mountPath": "/managed/hub-kubeconfig"}, {"name": "proxy-ca-bundle", "mountPath": "/managed/proxy-ca"}],
            }],
        })
    );
    assert_eq!(
        [&agent["metadata"]["namespace"], &bundle["metadata"]["namespace"], &bundle["data"]["ca-bundle.crt"]],
        ["moved", "moved", "ca"]
    );
    let entry = |it: &Value| {
        format!(
            "{} {} {}",
            it["resourceIdentifier"]["name"], it["updateStrategy"]["type"], it["feedbackRules"][0]["type"]
        )
    };
    let entries: Vec<_> = spec["manifestConfigs"].as_array().unwrap().iter().map(entry).collect();
    assert_eq!(entries, [r#""agent" "CreateOnly" "WellKnownStatus""#, r#""*" "CreateOnly" null"#]);
}

#[test]
fn hooks_orphans_and_hosted_objects_go_their_own_ways() {
    let located = |kind, place| marked(kind, "hosted-manifest-location", place);
    let objects = [
        marked("Pod", "addon-pre-delete", ""),
        marked("NetworkPolicy", "deletion-orphan", ""),
        located("Secret", "hosting"),
        located("Service", "none"),
    ];
    let kinds = |spec: &Value| {
        spec["workload"]["manifests"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it["kind"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let host = || json!({"addon.open-cluster-management.io/hosting-cluster-name": "host"});
    let plain = rendered(&objects, &[], json!({})).unwrap().parcels.remove(0);
    assert_eq!([kinds(&plain.spec), kinds(&plain.hooks)], ["NetworkPolicy Secret Service", "Pod"]);
    assert_eq!(
        plain.spec["deleteOption"]["selectivelyOrphans"]["orphaningRules"][0]["resource"],
        "networkpolicies"
    );
    let hosted = rendered(&objects, &[], host()).unwrap().parcels;
    let shown: Vec<_> = hosted
        .iter()
        .map(|it| format!("{}: {}", it.place(&muster_api::Key::new("edge", "a")), kinds(&it.spec)))
        .collect();
    assert_eq!(shown, ["edge/addon-a-deploy-0: NetworkPolicy", "host/addon-a-deploy-hosting-edge-0: Secret"]);
    assert!(
        rendered(&[located("Secret", "there")], &[], host()).is_err() && rendered(&[], &[], host()).is_err()
    );
}

#[test]
fn a_variable_without_a_value_is_named_and_changes_nothing_that_runs() {
    let (rendered, mut status) = (rendered(&[agent()], &[], json!({})).unwrap(), MemberStatus::default());
    let [had_it, lacked_it] = [vec![], vec!["WORD".into()]]
        .map(|undefined| Work { record: Some(Record { undefined, ..Record::default() }), ..Work::default() });
    assert_eq!(
        [&[][..], &[&lacked_it], &[&had_it]]
            .map(|works| rendered.check_variables(&mut status, works, NOW).is_ok()),
        [true, true, false]
    );
    assert!(status.conditions[0].message.contains("{{WORD}}"));
}

#[test]
fn the_namespace_that_add_ons_share_is_never_deleted_with_one() {
    let own = [json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "home"}})];
    let spared = |configs: &[Value]| {
        rendered(&own, configs, json!({})).unwrap().parcels[0].spec["deleteOption"].to_string()
    };
    assert!(spared(&[]) == "null" && spared(&[json!({})]).contains("open-cluster-management-agent-addon"));
}

#[test]
fn the_last_mirror_that_fits_applies() {
    for (mirrors, expected) in [
        (json!([{"source": "a.io/x/", "mirror": "b.io/"}]), "b.io/y:1"),
        (json!([{"mirror": "b.io"}, {"source": "c.io", "mirror": "d.io"}]), "b.io/y:1"),
        (json!([{"mirror": "b.io"}, {"source": "a.io/x/y", "mirror": "d.io/z"}]), "d.io/z:1"),
        (json!([{"mirror": ""}]), "y:1"),
    ] {
        assert_eq!(mirrored("a.io/x/y:1", &read::<Vec<_>>(mirrors)), expected);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_value_is_only_ever_text(value in r#"(["\\,:\]}$1\n]|\{\{CLUSTER_NAME\}\}|\PC){0,12}"#) {
        let with = |value: &str| rendered(&[agent()], &[json!({"customizedVariables": [{"name": "WORD", "value": value}]})], json!({}));
        let [filled, mut expected] = [&*value, ""].map(|it| with(it).unwrap().parcels.remove(0).spec);
        expected["workload"]["manifests"][0]["spec"]["template"]["spec"]["containers"][0]["args"][1] = value.into();
        prop_assert_eq!(filled, expected);
    }
}
