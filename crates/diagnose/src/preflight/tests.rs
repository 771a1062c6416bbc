use serde_json::{Value, json};

use super::*;

/// A Deployment `shop/NAME`. `pod` and `container` are added to the least that it needs.
pub fn deployment(name: &str, replicas: i64, mut pod: Value, mut container: Value) -> Value {
    (container["name"], container["image"]) = ("main".into(), "r.example/app:1".into());
    pod["containers"] = json!([container]);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    object(
        "apps/v1 Deployment",
        name,
        json!({"spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}}),
    )
}

pub fn object(kind: &str, name: &str, mut body: Value) -> Value {
    let (version, kind) = kind.split_once(' ').unwrap();
    (body["apiVersion"], body["kind"], body["metadata"]["name"]) = (version.into(), kind.into(), name.into());
    if crate::kinds::named(kind).is_none_or(|kind| kind.namespaced) {
        body["metadata"]["namespace"] = "shop".into();
    }
    body
}

pub fn node(name: &str, architecture: &str) -> Value {
    let labels = json!({"kubernetes.io/arch": architecture, "kubernetes.io/hostname": name});
    object(
        "v1 Node",
        name,
        json!({"metadata": {"labels": labels}, "status": {"allocatable": {"cpu": "2", "memory": "4Gi"}}}),
    )
}

fn with_pod(pod: Value) -> Value {
    deployment("api", 1, pod, json!({}))
}

fn with_container(container: Value) -> Value {
    deployment("api", 1, json!({}), container)
}

/// The findings, one a line. A cluster also has the namespace and a node.
fn check(input: &[Value], cluster: Option<&[Value]>) -> String {
    let (mut proposal, mut snapshot, mut answers) =
        (Proposal::new("shop"), Snapshot::default(), Answers::default());
    input.iter().for_each(|it| proposal.add("file", it.clone()));
    snapshot.keep_specs();
    if let Some(cluster) = cluster {
        let ground = [object("v1 Namespace", "shop", json!({})), node("a", "amd64")];
        ground.iter().chain(cluster).for_each(|it| snapshot.add(it.clone(), &"".into()));
        answers.images.insert("r.example/app:1".into(), ImageAnswer::Found(vec!["linux/amd64".into()]));
        for _ in 0..3 {
            predict(&proposal, &snapshot, &answers).wants.into_iter().for_each(|want| snapshot.cover(want));
        }
    }
    let findings = predict(&proposal, &snapshot, &answers).report.findings;
    findings
        .iter()
        .map(|it| format!("{} {:?}: {} {}\n", it.cause.code(), it.confidence, it.summary, it.remedy))
        .collect()
}

#[track_caller]
fn expect(found: String, words: &str) {
    assert_eq!(found.lines().count(), usize::from(!words.is_empty()), "wanted {words:?}: {found}");
    assert!(words.split('|').all(|word| found.contains(word)), "wanted {words:?}: {found}");
}

#[test]
fn without_a_cluster_only_the_input_is_at_fault() {
    let key = |optional| {
        with_container(
            json!({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password", "optional": optional}}}]}),
        )
    };
    let secret = |data| object("v1 Secret", "db", json!({"stringData": data}));
    let strict = object(
        "v1 Namespace",
        "shop",
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}),
    );
    let size = json!({"type": "object", "required": ["size"], "properties": {"size": {"type": "integer"}}});
    let version = json!({"name": "v1", "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": size}}}});
    let crd = object(
        "apiextensions.k8s.io/v1 CustomResourceDefinition",
        "carts.a.b",
        json!({"spec": {"group": "a.b", "names": {"kind": "Cart"}, "versions": [version]}}),
    );
    let mut unselected = with_pod(json!({}));
    unselected["spec"]["selector"]["matchLabels"]["tier"] = "web".into();
    for (input, words) in [
        (vec![key(false)], ""),
        (vec![key(false), secret(json!({"password": "x"}))], ""),
        (vec![key(false), secret(json!({}))], ""),
        (vec![key(true), secret(json!({"user": "x"}))], ""),
        (
            vec![key(false), secret(json!({"user": "x"}))],
            "config-missing Certain|has no key password|It has user",
        ),
        (
            vec![with_container(json!({"imagePullPolicyy": "Never"}))],
            "containers[0].imagePullPolicyy is an unknown|mean imagePullPolicy?",
        ),
        (
            vec![with_container(json!({"env": [{"name": "A", "value": 1}]}))],
            "env[0].value is a number|in quotes",
        ),
        (
            vec![with_container(
                json!({"resources": {"limits": {"cpu": 0.5}}, "args": null, "restartPolicyRules": []}),
            )],
            "",
        ),
        (
            vec![with_container(json!({"resources": {"limits": {"memory": "1GB"}}}))],
            "limits.memory|a quantity",
        ),
        (
            vec![with_container(json!({"resources": {"limits": {"cpu": 1}, "requests": {"cpu": 2}}}))],
            "above its limit",
        ),
        (
            vec![with_container(json!({"volumeMounts": [{"name": "data", "mountPath": "/d"}]}))],
            "mounts the volume data",
        ),
        (
            vec![with_container(json!({"livenessProbe": {"tcpSocket": {"port": "http"}}}))],
            "probe-failing|no port named http",
        ),
        (vec![object("v1 Secret", "db", json!({"data": {"a": "not base64!"}}))], "data.a|base64"),
        (vec![unselected], "selector does not match"),
        (vec![object("batch/v1beta1 CronJob", "a", json!({}))], "api-not-served|since 1.25|batch/v1."),
        (vec![object("v1 Deployment", "a", json!({}))], "api-not-served|apps/v1"),
        (vec![crd.clone(), object("a.b/v1 Cart", "c", json!({"spec": {"size": 1}}))], ""),
        (
            vec![crd.clone(), object("a.b/v1 Cart", "c", json!({"spec": {"size": 1, "sise": 1}}))],
            "spec.sise|mean size?",
        ),
        (vec![crd.clone(), object("a.b/v1 Cart", "c", json!({"spec": {}}))], "spec.size is required"),
        (vec![crd, object("a.b/v2 Cart", "c", json!({}))], "api-not-served|a.b/v1"),
        (vec![strict, with_pod(json!({"hostPID": true}))], "pod-security-denied|baseline|hostPID"),
    ] {
        expect(check(&input, None), words);
    }
}

#[test]
fn pod_security_is_no_firm_finding_against_the_servers_own_word() {
    let namespace = |level: &str| {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        object("v1 Namespace", "shop", json!({"metadata": {"labels": labels}}))
    };
    for (live, admitted, firm) in
        [("baseline", false, true), ("baseline", true, false), ("privileged", true, true)]
    {
        let (mut proposal, mut snapshot, mut answers) =
            (Proposal::new("shop"), Snapshot::default(), Answers::default());
        proposal.add("file", namespace("baseline"));
        proposal.add("file", with_pod(json!({"hostPID": true})));
        snapshot.add(namespace(live), &"".into());
        answers.pods.extend(admitted.then(|| (Subject::new("Deployment", "shop", "api"), Ok(()))));
        let findings = predict(&proposal, &snapshot, &answers).report.findings;
        assert_eq!(Vec::from_iter(findings.iter().map(|it| it.is_firm())), [firm], "{live} {admitted}");
    }
}

#[test]
fn references_are_met_by_the_input_or_the_cluster() {
    let volume = |volume: Value| with_pod(json!({"volumes": [volume]}));
    let claimed = || volume(json!({"persistentVolumeClaim": {"claimName": "data"}}));
    let claim = |class: Value| {
        object("v1 PersistentVolumeClaim", "data", json!({"spec": {"storageClassName": class}}))
    };
    let class = object(
        "storage.k8s.io/v1 StorageClass",
        "slow",
        json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}}),
    );
    let manual = object("v1 PersistentVolume", "v", json!({"spec": {"storageClassName": "fast"}}));
    let tls = || volume(json!({"secret": {"secretName": "tls", "items": [{"key": "tls.crt"}]}}));
    for (input, cluster, words) in [
        (vec![claimed()], vec![], "pvc-not-found|data"),
        (vec![claimed(), claim(Value::Null)], vec![class.clone()], ""),
        (vec![claimed(), claim(Value::Null)], vec![], "pvc-unbound|none is the default"),
        (vec![claimed()], vec![claim("fast".into()), class], "pvc-unbound|fast does not exist|(slow)"),
        (vec![claim("fast".into())], vec![manual], ""),
        (
            vec![tls(), deployment("b", 1, json!({}), json!({"envFrom": [{"secretRef": {"name": "tls"}}]}))],
            vec![],
            "Secret tls does not|So it is with Deployment shop/b",
        ),
        (vec![tls()], vec![object("v1 Secret", "tls", json!({"data": {"tls.crt": "YQ=="}}))], ""),
        (vec![tls()], vec![object("v1 Secret", "tls", json!({}))], "no key tls.crt"),
        (
            vec![
                tls(),
                object("cert-manager.io/v1 Certificate", "c", json!({"spec": {"secretName": "tls"}})),
            ],
            vec![],
            "",
        ),
        (vec![volume(json!({"configMap": {"name": "extra", "optional": true}}))], vec![], ""),
        (vec![with_pod(json!({"serviceAccountName": "runner"}))], vec![], "service-account-missing|runner"),
        (
            vec![with_pod(json!({"imagePullSecrets": [{"name": "login"}]}))],
            vec![],
            "config-missing Possible|login",
        ),
        (vec![deployment("api", 0, json!({"serviceAccountName": "runner"}), json!({}))], vec![], ""),
    ] {
        expect(check(&input, Some(&cluster)), words);
    }
}

#[test]
fn pods_compete_with_those_that_stay_but_not_with_those_that_they_replace() {
    let sized = |name, replicas, cpu: &str| {
        deployment(name, replicas, json!({}), json!({"resources": {"requests": {"cpu": cpu}}}))
    };
    let running = |workload: Value| {
        let name = workload["metadata"]["name"].as_str().unwrap();
        let metadata = json!({"labels": {"pod-template-hash": "h"}, "ownerReferences": [{"kind": "ReplicaSet", "name": format!("{name}-h")}]});
        let mut pod = object(
            "v1 Pod",
            &format!("{name}-h-1"),
            json!({"metadata": metadata, "spec": workload["spec"]["template"]["spec"]}),
        );
        pod["spec"]["nodeName"] = "a".into();
        pod
    };
    let quota = |hard| object("v1 ResourceQuota", "budget", json!({"spec": {"hard": hard}}));
    let range = |limit| object("v1 LimitRange", "range", json!({"spec": {"limits": [limit]}}));
    let declared = |name, replicas| {
        deployment(name, replicas, json!({}), json!({"ports": [{"containerPort": 1, "hostPort": 9090}]}))
    };
    let implied =
        |name| deployment(name, 1, json!({"hostNetwork": true}), json!({"args": ["--metrics-addr=:8080"]}));
    let mut tainted = node("a", "amd64");
    tainted["spec"]["taints"] = json!([{"key": "dedicated", "value": "db", "effect": "NoSchedule"}]);
    for (input, cluster, words) in [
        (vec![sized("api", 1, "16")], vec![], "insufficient-resources Certain|cpu 16|has 2"),
        (vec![sized("api", 3, "1")], vec![], "insufficient-resources Likely|1 of its 3"),
        (vec![sized("api", 1, "1500m"), sized("b", 1, "1")], vec![], "Deployment shop/b cannot be scheduled"),
        (vec![sized("api", 1, "2")], vec![running(sized("api", 1, "2"))], ""),
        (vec![sized("api", 1, "2")], vec![running(sized("b", 1, "1"))], "insufficient-resources"),
        (
            vec![sized("api", 2, "1")],
            vec![quota(json!({"requests.cpu": 2})), running(sized("api", 1, "1"))],
            "",
        ),
        (
            vec![sized("api", 2, "500m")],
            vec![quota(json!({"cpu": 1})), running(sized("b", 1, "100m"))],
            "quota-exceeded|budget|others use 100m",
        ),
        (
            vec![sized("api", 1, "1")],
            vec![quota(json!({"limits.memory": "1Gi"}))],
            "must specify limits.memory",
        ),
        (
            vec![sized("api", 1, "1")],
            vec![
                quota(json!({"limits.memory": "1Gi"})),
                range(json!({"type": "Container", "default": {"memory": "1Gi"}})),
            ],
            "",
        ),
        (
            vec![sized("api", 1, "2")],
            vec![range(json!({"type": "Container", "max": {"cpu": 1}}))],
            "LimitRange|the max is 1",
        ),
        (vec![with_pod(json!({"nodeSelector": {"disk": "ssd"}}))], vec![], "node-selector-mismatch|disk=ssd"),
        (vec![with_pod(json!({}))], vec![tainted.clone()], "untolerated-taint|dedicated=db"),
        (
            vec![with_pod(json!({"tolerations": [{"key": "dedicated", "operator": "Exists"}]}))],
            vec![tainted],
            "",
        ),
        (vec![with_pod(json!({}))], vec![node("b", "arm64")], "image-wrong-architecture Likely|linux/arm64"),
        (
            vec![with_pod(json!({"nodeSelector": {"kubernetes.io/arch": "amd64"}}))],
            vec![node("b", "arm64")],
            "",
        ),
        (vec![declared("api", 1)], vec![running(declared("b", 1))], "port-in-use|9090|Deployment shop/b"),
        (vec![declared("api", 1)], vec![running(declared("b", 1)), node("b", "amd64")], ""),
        (vec![declared("api", 1)], vec![running(declared("api", 1))], ""),
        (vec![declared("api", 2)], vec![], "port-in-use|one pod on a node"),
        (
            vec![implied("api")],
            vec![running(implied("b")), node("b", "amd64")],
            "port-in-use Likely|8080|node a",
        ),
    ] {
        expect(check(&input, Some(&cluster)), words);
    }
}

/// Every field of a workload in turn gets a value of each wrong type.
#[test]
fn no_manifest_makes_it_panic() {
    fn places(value: &Value, at: String, found: &mut Vec<String>) {
        value
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, inner)| places(inner, format!("{at}/{key}"), found));
        value
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .for_each(|(index, inner)| places(inner, format!("{at}/{index}"), found));
        found.push(at);
    }
    let container =
        json!({"ports": [{"containerPort": 1}], "args": ["--port=2"], "resources": {"requests": {"cpu": 1}}});
    let sound = deployment(
        "api",
        2,
        json!({"hostNetwork": true, "volumes": [{"secret": {"secretName": "a"}}]}),
        container,
    );
    let mut all = Vec::new();
    places(&sound["spec"], "/spec".into(), &mut all);
    for place in all {
        for wrong in [Value::Null, json!(-1), json!(1e30), json!("é/"), json!([1]), json!({"a": []})] {
            let mut broken = sound.clone();
            *broken.pointer_mut(&place).unwrap() = wrong;
            assert!(check(&[broken.clone()], Some(&[])).lines().all(|line| line.len() < 1300));
            let mut proposal = Proposal::new("shop");
            proposal.add("", broken);
            assert!(proposal.sample_pods().count() <= 1);
        }
    }
}
