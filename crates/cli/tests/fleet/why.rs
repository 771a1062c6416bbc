//! `muster why` on real API servers, and on what people paste. The tests with real pods are in `nodes`.

use muster_api::builtin::{CSR, POD, SERVICE_ACCOUNT};
use muster_api::{Key, Resource};
use muster_runtime::{Request, Scope};
use serde_json::{Value, json};

use crate::support::*;

const PASTE: &str = "Error: configmap \"limits\" not found\n";

fn deployment(namespace: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "registry.test/app:2"}]},
        }},
    })
}

/// Stands in for a kubelet that cannot pull the image.
async fn fail_to_pull(api: &Api, namespace: &str, app: &str) {
    let pod = eventually("a pod", async || {
        api.list(Scope::all(POD).within(namespace).labelled(format!("app={app}"))).await.pop().ok_or(())
    })
    .await;
    let waiting = json!({"reason": "ErrImagePull", "message": "reading manifest 2 in registry.test/app: manifest unknown"});
    let status = json!({"name": "main", "image": "registry.test/app:2", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
    api.patch_status(
        POD,
        &format!("{namespace}/{}", text(&pod["metadata"]["name"])),
        json!({"containerStatuses": [status]}),
    )
    .await;
}

#[tokio::test]
async fn pasted_text_is_explained_in_each_format_and_as_a_kubectl_plugin() {
    let paste = async |line: &str, input: &str| muster_with(line, input, |command| command).await;
    paste("why -f -", PASTE).await.says(
        1,
        &["the ConfigMap limits does not exist", "[config-missing, certain]", "> Error: configmap", "Next"],
    );
    paste("why -f - --markdown", PASTE)
        .await
        .says(1, &["### config-missing", "```text\nError: configmap", "**Next:**"]);
    let report = paste("why -f - -o json", PASTE).await.json();
    let fields = ["cause", "summary", "subject", "chain", "evidence", "remedy", "confidence"];
    assert!(
        fields.iter().all(|field| !report["findings"][0][field].is_null()) && report["noise"].is_array(),
        "{report}"
    );

    let throttled = "I0102 03:04:05.000000 1 request.go:1] Waited for 1s due to client-side throttling\n";
    paste("why -f -", throttled).await.says(0, &["Nothing is wrong", "Harmless:"]);
    paste("why -f -", "").await.says(2, &["nothing in it could be read"]);
    paste("why -f examples/web", "").await.says(2, &["no status"]);
    paste("why -f no-such-dump", "").await.says(2, &["no such file"]);
    paste("why README.md", "").await.says(2, &["put -f before it"]);

    let folder = tempfile::tempdir().unwrap();
    let (plugin, file) = (folder.path().join("kubectl-why"), folder.path().join("paste.txt"));
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_muster"), &plugin).unwrap();
    std::fs::write(&file, PASTE).unwrap();
    let output = tokio::process::Command::new(plugin).arg("-f").arg(file).output().await.unwrap();
    assert!(
        output.status.code() == Some(1) && String::from_utf8_lossy(&output.stdout).contains("config-missing"),
        "{output:?}"
    );
}

#[tokio::test]
async fn the_agent_reports_a_cause_once_and_a_reader_with_few_rights_is_told_what_is_hidden() {
    let mut rig = Rig::joined().await;
    rig.spoil();
    rig.deliver("shop", &[namespace("why-shop"), deployment("why-shop", "api")], json!({})).await;
    rig.hub.until_state(WORK, &rig.at("shop"), "Healthy", "False/NoNodes").await;
    fail_to_pull(&rig.cluster, "why-shop", "api").await;
    rig.hub.until_state(WORK, &rig.at("shop"), "Healthy", "False/ImageNotFound").await;
    rig.assert_quiet().await;
    muster(&rig.hub, "why deployment/api").await.says(1, &["registry.test/app:2", "└─ Pod why-shop/api-"]);
    muster(&rig.hub, &format!("why --cluster {}", rig.name)).await.says(1, &["image-not-found"]);
    muster(&rig.cluster, "why deploy/apj -n why-shop").await.says(2, &["Did you mean api?"]);
    muster(&rig.cluster, "why gadget/api").await.says(2, &["no kind \"gadget\""]);

    // This reader may see the chain, but no events.
    let rbac = "rbac.authorization.k8s.io";
    let place = json!({"namespace": "why-shop", "name": "reader"});
    let rules = [
        json!({"apiGroups": ["", "apps"], "resources": ["pods", "deployments", "replicasets"], "verbs": ["get", "list"]}),
    ];
    rig.cluster.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": place})).await;
    rig.cluster
        .apply(
            &json!({"apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": place, "rules": rules}),
        )
        .await;
    let (role, subject) = (
        json!({"apiGroup": rbac, "kind": "Role", "name": "reader"}),
        json!({"kind": "ServiceAccount", "name": "reader"}),
    );
    rig.cluster.apply(&json!({"apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": place, "roleRef": role, "subjects": [subject]})).await;
    let request = Request::create_under(
        SERVICE_ACCOUNT,
        &Key::new("why-shop", "reader"),
        "token",
        &json!({"spec": {}}),
    );
    let token = rig.cluster.client.ask::<Value>(&request).await.unwrap()["status"]["token"].take();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, rig.cluster.access.endpoint.kubeconfig("reader", json!({"token": token})))
        .unwrap();
    let reader = Api::open(kubeconfig.path()).await;
    muster(&reader, "why deployment/api -n why-shop")
        .await
        .says(1, &["image-not-found", "Not seen:", "the events of Pod why-shop/api-"]);
    muster(&reader, "why -n why-shop").await.says(1, &["image-not-found", "statefulsets"]);
    muster(&reader, "why -n kube-system").await.says(2, &["may not list anything"]);
}

#[tokio::test]
async fn forty_clusters_with_one_cause_are_one_finding_that_says_what_they_share() {
    const SET: &Resource = &Resource::namespaced(
        "work.open-cluster-management.io",
        "v1alpha1",
        "ManifestWorkReplicaSet",
        "manifestworkreplicasets",
    );
    // No hub runs here, so every status stays as it is written.
    let mut rig = Rig::new().await;
    rig.spoil();
    let hub = &rig.hub;
    let holds = |kind: &str, status: &str, reason: &str, message: String| json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": "2030-01-01T00:00:00Z"});
    let workload = json!({"workload": {"manifests": [deployment("shop", "api")]}});
    hub.apply(&json!({"apiVersion": SET.api_version(), "kind": SET.kind, "metadata": {"namespace": "default", "name": "web"},
        "spec": {"placementRefs": [{"name": "all"}], "manifestWorkTemplate": workload}})).await;
    let cluster = |name: &str, labels: Value, accepted: bool| json!({"apiVersion": CLUSTER.api_version(), "kind": "ManagedCluster", "metadata": {"name": name, "labels": labels}, "spec": {"hubAcceptsClient": accepted}});
    let set_up = async |number: usize| {
        let (name, broken) = (format!("edge-{number}"), number < 40);
        hub.apply(&cluster(
            &name,
            json!({"arch": if broken { "arm64" } else { "amd64" }, "zone": (number % 3).to_string()}),
            true,
        ))
        .await;
        let up = ["ManagedClusterJoined", "ManagedClusterConditionAvailable"]
            .map(|kind| holds(kind, "True", "Up", String::new()));
        hub.patch_status(CLUSTER, &name, json!({"conditions": up})).await;
        hub.apply(&namespace(&name)).await;
        let labels = json!({"work.open-cluster-management.io/manifestworkreplicaset": "default.web"});
        hub.apply(&json!({"apiVersion": WORK.api_version(), "kind": "ManifestWork", "metadata": {"namespace": name, "name": "web", "labels": labels}, "spec": workload})).await;
        let message = format!(
            "Pod shop/api-{number} cannot run. Chain: Deployment shop/api > Pod shop/api-{number}. Next: Rebuild it."
        );
        let health = if broken {
            holds("Healthy", "False", "ImageWrongArchitecture", message)
        } else {
            holds("Healthy", "True", "Ready", String::new())
        };
        hub.patch_status(WORK, &format!("{name}/web"), json!({"conditions": [health]})).await;
    };
    futures::future::join_all((0..45).map(set_up)).await;

    for line in ["why rollout/web -o json", "why -o json"] {
        let report = muster(hub, line).await.says(1, &["40 clusters"]).json();
        let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
        assert_eq!(
            (&finding["cause"], &finding["distinctions"]),
            (&json!("image-wrong-architecture"), &json!(["label arch=arm64"]))
        );
        assert_eq!(
            (finding["affected"].as_array().unwrap().len(), text(&finding["chain"][0]["kind"])),
            (40, "ManifestWorkReplicaSet")
        );
    }
    muster(hub, "why --cluster edge-44").await.says(0, &["Nothing is wrong"]);
    muster(hub, "why --cluster edge-450").await.says(2, &["Did you mean"]);

    hub.apply(&cluster("newcomer", json!({}), false)).await;
    assert!(
        hub.list(Scope::all(CSR).labelled("open-cluster-management.io/cluster-name=newcomer"))
            .await
            .is_empty()
    );
    muster(hub, "why cluster/newcomer").await.says(1, &["csr-pending", "muster accept newcomer"]);
    let lost = holds(
        "ManagedClusterConditionAvailable",
        "Unknown",
        "ManagedClusterLeaseUpdateStopped",
        "It is silent".into(),
    );
    hub.patch_status(
        CLUSTER,
        "edge-44",
        json!({"conditions": [holds("ManagedClusterJoined", "True", "Up", String::new()), lost]}),
    )
    .await;
    muster(hub, "why work/web --cluster edge-44")
        .await
        .says(1, &["hub-unreachable", "ManagedCluster edge-44 is not available"]);
}
