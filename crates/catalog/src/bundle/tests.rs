use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::read::Malformed;

fn csv() -> Value {
    let pod = json!({
        "containers": [{"name": "main", "image": "example.com/shop:1", "misplaced": true,
                        "env": [{"name": "A", "value": "1"}], "resources": {"limits": {"cpu": 0.5}},
                        "volumeMounts": [{"name": "own", "mountPath": "/tmp/k8s-webhook-server/serving-certs"}]}],
        "volumes": [{"name": "own", "emptyDir": {}}],
        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}},
    });
    json!({"kind": "ClusterServiceVersion", "metadata": {"name": "shop.v1", "annotations": {"certified": false}}, "spec": {
        "installModes": [{"type": "OwnNamespace", "supported": true}, {"type": "SingleNamespace", "supported": true}],
        "customresourcedefinitions": {"required": [{"name": "tables.example.com", "version": "v1", "kind": "Table"}]},
        "install": {"spec": {
            "permissions": [{"serviceAccountName": "shop", "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}],
            "deployments": [{"name": "shop", "spec": {"selector": {"matchLabels": {"app": "shop"}}, "template": {"spec": pod}}}],
        }},
        "webhookdefinitions": [{"type": "ValidatingAdmissionWebhook", "generateName": "v.example.com", "deploymentName": "shop"}],
    }})
}

fn read(csv: &Value, more: &[(&str, &str)]) -> Result<Contents, Malformed> {
    let folder = tempfile::tempdir().unwrap();
    let annotations = "annotations:\n  operators.operatorframework.io.bundle.package.v1: shop\n";
    for (name, text) in
        [("metadata/annotations.yaml", annotations), ("manifests/csv", &csv.to_string())].iter().chain(more)
    {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    Contents::read(folder.path(), Path::new("shop"))
}

fn objects(contents: &Contents, config: Value) -> Result<Vec<Value>, Refusal> {
    let config = Config::parse(&config).map_err(Refusal::Misconfigured)?;
    render(contents, &Options { namespace: "ops".into(), config, certificates: Certificates::Builtin })
        .map(|done| done.objects)
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

#[test]
fn the_watched_namespace_gets_the_roles_and_the_webhooks() {
    let contents = read(&csv(), &[]).unwrap();
    for (config, watched) in [(json!(null), "ops"), (json!({"watchNamespace": "apps"}), "apps")] {
        let objects = objects(&contents, config).unwrap();
        assert_eq!(of_kind(&objects, "Role")["metadata"]["namespace"], watched);
        let hook = &of_kind(&objects, "ValidatingWebhookConfiguration")["webhooks"][0];
        assert_eq!(hook["namespaceSelector"]["matchExpressions"][0]["values"], json!([watched]));
        assert_eq!(
            hook["clientConfig"]["service"],
            json!({"name": "shop-service", "namespace": "ops", "port": 443})
        );
        assert_eq!(
            of_kind(&objects, "Deployment")["spec"]["template"]["metadata"]["annotations"],
            json!({"certified": "false", "olm.operatorNamespace": "ops", "olm.targetNamespaces": watched})
        );
    }
    let refusal = objects(&contents, json!({"watchNamespace": ""})).unwrap_err().to_string();
    assert!(refusal.contains("does not support the install mode AllNamespaces"), "{refusal}");
}

#[test]
fn deployment_config_is_merged_and_checked() {
    let contents = read(&csv(), &[]).unwrap();
    let config = json!({"deploymentConfig": {
        "env": [{"name": "A", "value": "2"}, {"name": "B", "value": "3"}], "nodeSelector": {"pool": ""},
        "tolerations": [{"operator": "Exists"}, {"operator": "Exists"}], "affinity": {"podAffinity": {}},
        "annotations": {"certified": "yes", "team": "a"},
    }});
    let rendered = objects(&contents, config).unwrap();
    let template = &of_kind(&rendered, "Deployment")["spec"]["template"];
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    assert_eq!(container["env"], json!([{"name": "A", "value": "2"}, {"name": "B", "value": "3"}]));
    assert_eq!(container["resources"], json!({"limits": {"cpu": "500m"}}));
    assert_eq!(
        (&pod["nodeSelector"], &pod["tolerations"]),
        (&json!({"pool": ""}), &json!([{"operator": "Exists"}]))
    );
    assert!(pod["affinity"].is_null() && container["misplaced"].is_null());
    assert_eq!(
        items(&pod["volumes"]).iter().map(|volume| text(&volume["name"])).collect::<Vec<_>>(),
        ["webhook-cert", "apiservice-cert"]
    );
    assert_eq!(
        ["certified", "team"].map(|key| text(&template["metadata"]["annotations"][key])),
        ["false", "a"]
    );

    for (config, expected) in [
        (json!({"watchNamespaces": "a"}), "unknown field `watchNamespaces`"),
        (json!({"watchNamespace": "a,b"}), "one namespace"),
        (
            json!({"deploymentConfig": {"env": [{"name": "A", "valu": "x"}]}}),
            "unknown field deploymentConfig.env[0].valu",
        ),
        (json!({"deploymentConfig": {"env": "hunter2"}}), "deploymentConfig.env must be a sequence"),
    ] {
        let message = objects(&contents, config).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn shipped_objects_are_made_fit_to_apply() {
    let shipped = "kind: List\nitems:\n- kind: Service\n  metadata: {name: shop-service, name: shop-service}\n  spec: {ports: [{port: 8080}, {port: 443}]}\n  status: {}\n";
    let objects =
        applicable(objects(&read(&csv(), &[("manifests/more", shipped)]).unwrap(), json!({})).unwrap());
    let services: Vec<_> = objects.iter().filter(|object| object["kind"] == "Service").collect();
    let ports = json!([{"name": "443", "port": 443, "targetPort": 443}, {"name": "8080", "port": 8080}]);
    assert_eq!(
        services,
        [
            &json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "shop-service", "namespace": "ops"},
                 "spec": {"ports": ports, "selector": {"app": "shop"}}})
        ]
    );
}

#[test]
fn every_fault_is_listed_at_once() {
    let mut csv = csv();
    csv["spec"]["customresourcedefinitions"]["owned"] = json!([{"name": "carts.example.com"}]);
    csv["spec"]["webhookdefinitions"][0]["rules"] =
        json!([{"apiGroups": ["admissionregistration.k8s.io"], "resources": ["*"]}]);
    csv["spec"]["install"]["spec"]["deployments"][0]["name"] = json!("Shop");
    let contents = read(&csv, &[("manifests/job", "kind: Job\nmetadata: {name: a}")]).unwrap();
    let message = objects(&contents, json!({})).unwrap_err().to_string();
    for expected in
        ["the kind Job", "owned CRD \"carts", "invalid deployment name", "forbidden rule", "does not exist"]
    {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_malformed_file_is_named() {
    for (file, text, expected) in [
        ("manifests/a", "kind: Secret\n  name: b\n", "shop/manifests/a:2: invalid YAML"),
        ("manifests/deep/a", "", "shop/manifests/deep: subdirectories"),
        ("manifests/a", "[1]", "shop/manifests/a: an object has no kind"),
        ("manifests/csv", "", "shop/manifests: there is no ClusterServiceVersion"),
        (
            "manifests/csv",
            "{kind: ClusterServiceVersion, metadata: {name: a}, spec: {installModes: 1}}",
            "shop/manifests/csv: spec.installModes",
        ),
    ] {
        let message = read(&csv(), &[(file, text)]).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{message}");
    }
    let with = |text| read(&csv(), &[("metadata/dependencies.yaml", text)]).unwrap().properties;
    assert_eq!(with("a: b\n  c: d").unwrap_err().file, "shop/metadata/dependencies.yaml");
    let properties =
        with("dependencies: [{type: olm.package, value: {packageName: db, version: '>1.0.0'}}]").unwrap();
    let needs = crate::requirement::Requirement::among(&properties).unwrap();
    assert_eq!(crate::listed(needs), "package db >1.0.0, the API Table (example.com/v1)");
}
