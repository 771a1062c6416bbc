//! muster in pods, from its image to a cluster that has left. This has two clusters of its own, both with a node.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use muster_api::builtin::{
    CLUSTER_ROLE, CLUSTER_ROLE_BINDING, CONFIG_MAP, CRD, DEPLOYMENT, NAMESPACE, POD, SECRET,
};
use muster_api::names::place::{AGENT_NAMESPACE, HUB_NAMESPACE};
use muster_lab::node::{Helper, PAUSE_IMAGE, REGISTRY, REGISTRY_NAME, Requirements};
use muster_lab::{Lab, PlaneSpec, RegistrySpec};
use muster_registry::{Puller, Reference, Settings};
use muster_runtime::Scope;
use serde_json::{Value, json};

use crate::fleet::{Folder, shell_image};
use crate::support::*;

/// The registry as pods reach it. A node has no way to it there: it insists on TLS beyond loopback.
const FROM_PODS: &str = "10.99.0.1:5000";
const IMPORTED: &str = "ManagedClusterImportSucceeded";
/// What the product promises, so the one limit in time that is asserted.
const PROMISE: Duration = Duration::from_secs(30);

struct Site {
    hub: Api,
    edge: Api,
    /// Where this machine reaches the registry, and the registries.conf that says so.
    registry: String,
    mirrors: PathBuf,
    lab: Lab,
    _folder: Folder,
}

fn mirrors(location: &str) -> String {
    [REGISTRY, FROM_PODS]
        .map(|name| format!("[[registry]]\nprefix = '{name}'\nlocation = '{location}'\ninsecure = true\n"))
        .concat()
}

/// An API server's address for the pods of either node.
fn from_pods(api: &Api) -> String {
    api.access.endpoint.server.replace("127.0.0.1", "10.99.0.1")
}

impl Site {
    async fn start() -> Self {
        let folder = Folder::new();
        let lab = Lab::create(&folder.dir).unwrap().without_fsync();
        let args = vec!["dev".into(), "--dir".into(), lab.dir().into(), "node".into()];
        let helper = Helper { program: env!("CARGO_BIN_EXE_muster").into(), args };
        lab.allow_nodes(&Requirements::check().unwrap(), helper).await.unwrap();
        let registry = lab.start_registry(RegistrySpec::new(REGISTRY_NAME)).await.unwrap().address;
        let planes = lab.start(["hub", "edge"].map(|name| PlaneSpec::new(name).with_node())).await.unwrap();
        let (hub, edge) = (Api::open(&planes[0].kubeconfig).await, Api::open(&planes[1].kubeconfig).await);
        let pause = shell_image().entrypoint(["busybox", "sleep", "2147483647"]);
        let place = Reference::parse(&format!("{registry}/{PAUSE_IMAGE}")).unwrap();
        Puller::new(Settings::default()).push(&place, &pause).await.unwrap();
        let mirrors = lab.write_private("registries.conf", mirrors(&registry)).unwrap();
        Self { hub, edge, registry, mirrors, lab, _folder: folder }
    }

    /// Runs muster against the hub. `file` is one more word, which may have spaces.
    async fn muster(&self, line: &str, file: Option<&PathBuf>) -> Outcome {
        muster_with(line, "", |command| {
            command
                .args(file)
                .env("KUBECONFIG", &self.hub.kubeconfig)
                .env("CONTAINERS_REGISTRIES_CONF", &self.mirrors)
        })
        .await
    }

    async fn import(&self, flags: &str) -> Outcome {
        let line = format!("import edge --server {} {flags} --cluster-kubeconfig", from_pods(&self.edge));
        self.muster(&line, Some(&self.edge.kubeconfig)).await
    }

    /// Returns the first finding of `muster why`.
    async fn fails_to_import(&self, image: &str, cause: &str) -> Value {
        let started = Instant::now();
        self.import(&format!("--image {image}"))
            .await
            .says(1, &[&format!("cannot import edge: {cause}"), "next:"]);
        let (took, cluster) = (started.elapsed(), self.hub.get(CLUSTER, "edge").await);
        eprintln!("{cause} was reported after {took:?}");
        assert!(
            took < PROMISE && text(&condition(&cluster, IMPORTED)["message"]).starts_with(cause),
            "{cluster}"
        );
        self.muster("why managedcluster/edge -o json", None).await.json()["findings"][0].take()
    }

    /// Gives the image a second tag, without compressing it again.
    async fn tag(&self, from: &str, to: &str) {
        const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let url = |tag| format!("http://{}/v2/muster/manifests/{tag}", self.registry);
        let manifest =
            http.get(url(from)).header("Accept", MANIFEST).send().await.unwrap().bytes().await.unwrap();
        let answer = http.put(url(to)).header("Content-Type", MANIFEST).body(manifest).send().await.unwrap();
        answer.error_for_status().unwrap();
    }

    /// The image and the UID of each agent pod that is ready.
    async fn agents(&self) -> Vec<(String, Value)> {
        let pods =
            self.edge.list(Scope::all(POD).within(AGENT_NAMESPACE).labelled("app=klusterlet-agent")).await;
        let ready = pods.iter().filter(|pod| condition(pod, "Ready")["status"] == "True");
        ready
            .map(|pod| (text(&pod["spec"]["containers"][0]["image"]).into(), pod["metadata"]["uid"].clone()))
            .collect()
    }
}

/// The names of everything that an installation may leave outside a namespace.
async fn inventory(api: &Api) -> Vec<String> {
    let mut names = Vec::new();
    for resource in [NAMESPACE, CRD, CLUSTER_ROLE, CLUSTER_ROLE_BINDING] {
        let objects = api.list(Scope::all(resource).metadata_only()).await;
        names.extend(
            objects.iter().map(|object| format!("{} {}", resource.kind, text(&object["metadata"]["name"]))),
        );
    }
    names
}

async fn until_back_to(api: &Api, before: &[String]) {
    eventually("everything to be removed", async || {
        let mut left = inventory(api).await;
        left.retain(|name| !before.contains(name));
        if left.is_empty() { Ok(()) } else { Err(left) }
    })
    .await;
}

async fn restrict(api: &Api, name: &str) {
    let mut restricted = namespace(name);
    restricted["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    api.apply(&restricted).await;
}

#[tokio::test]
async fn a_hub_in_pods_imports_upgrades_and_detaches_a_cluster_and_explains_bad_images() {
    let site = Site::start().await;
    let Site { hub, edge, .. } = &site;
    let (bare_hub, bare_edge) = (inventory(hub).await, inventory(edge).await);
    restrict(hub, HUB_NAMESPACE).await;
    restrict(edge, AGENT_NAMESPACE).await;

    let (first, second) = (format!("{REGISTRY}/muster:1"), format!("{REGISTRY}/muster:2"));
    site.muster(&format!("init --image {first}"), None).await.says(1, &["Nothing was changed"]);
    site.muster(&format!("image push {}/muster:1 --zstd", site.registry), None).await.ok();
    let for_pods = site.lab.write_private("pods.conf", mirrors(FROM_PODS)).unwrap();
    let init = format!("init --image {first} --server {} --registries-conf", from_pods(hub));
    site.muster(&init, Some(&for_pods)).await.ok();
    assert_eq!(
        hub.get(DEPLOYMENT, &format!("{HUB_NAMESPACE}/muster-hub")).await["status"]["availableReplicas"],
        2
    );
    let empty_hub = inventory(hub).await;

    // The hub finds this out itself, and the cluster is handed nothing.
    let absent =
        site.fails_to_import(&format!("{REGISTRY}/muster@sha256:{}", "0".repeat(64)), "ImageNotFound").await;
    assert_eq!(
        (text(&absent["cause"]), edge.list(Scope::all(DEPLOYMENT)).await.len()),
        ("image-not-found", 0)
    );
    // Only the cluster can tell this one.
    let unpullable = format!("{FROM_PODS}/muster:1");
    let finding = site.fails_to_import(&unpullable, "RegistryTlsUntrusted").await;
    let chain: Vec<_> = finding["chain"].as_array().unwrap().iter().map(|step| text(&step["kind"])).collect();
    assert!(chain.ends_with(&["ManagedCluster", "Deployment", "ReplicaSet", "Pod"]), "{finding}");
    assert!(text(&finding["summary"]).contains(FROM_PODS), "{finding}");

    // Nothing listens there, on the cluster's own node.
    let advertise = async |server: String| {
        let settings = format!("{HUB_NAMESPACE}/import-controller-config");
        hub.patch(CONFIG_MAP, &settings, json!({"data": {"server": server}})).await
    };
    advertise("https://10.99.0.1:1".into()).await;
    site.import("").await.says(1, &["cannot import edge: HubUnreachable", "10.99.0.1:1"]);
    advertise(from_pods(hub)).await;

    site.import("").await.says(0, &["edge is imported"]);
    assert!(hub.get(SECRET, "edge/auto-import-secret").await.is_null());
    site.muster("apply -f examples/hello --to edge", None).await.ok();
    let ready = async || Some(site.agents().await).filter(|it| !it.is_empty()).ok_or("none is");
    let (workload, old) =
        (edge.get(CONFIG_MAP, "hello/hello").await, eventually("the agent to be ready", ready).await);
    assert_eq!(old[0].0, first);

    let upgrade = async |image: &str| site.muster(&format!("upgrade agents --image {image}"), None).await;
    upgrade(&unpullable).await.says(1, &["halted, because it fails on edge", FROM_PODS]);
    assert_eq!(site.agents().await, old);
    site.tag("1", "2").await;
    upgrade(&second).await.says(0, &["UpToDate"]);
    assert!(site.agents().await.iter().map(|(image, _)| image).eq([&second]));
    assert_eq!(edge.get(CONFIG_MAP, "hello/hello").await, workload);

    site.muster("addon enable muster-installer --to edge", None).await.says(0, &["healthy"]);
    edge.until(CRD, "clusterextensions.olm.operatorframework.io", |it| {
        it["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"].is_string()
    })
    .await;
    site.muster("addon disable muster-installer --from edge", None).await.ok();
    // These hold the cluster's operators.
    let kept = [
        "clusterextensions.olm.operatorframework.io",
        "clustercatalogs.olm.operatorframework.io",
        "catalogs.catalogd.operatorframework.io",
    ];
    for (resource, name) in kept.map(|it| (CRD, it)).into_iter().chain([(NAMESPACE, "muster-installer")]) {
        assert!(edge.get(resource, name).await.is_object(), "{name}");
        edge.delete(resource, name).await;
    }

    site.muster("detach edge", None).await.ok();
    let of_hub = async {
        until_back_to(hub, &empty_hub).await;
        site.muster("uninstall hub", None).await.ok();
        until_back_to(hub, &bare_hub).await;
    };
    tokio::join!(until_back_to(edge, &bare_edge), of_hub);
}
