//! The fleet that the tests share, a hub and one cluster with a node, and each test's own corner of it.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use muster_api::builtin::POD;
use muster_api::{Key, Resource};
use muster_lab::node::REGISTRY;
use muster_registry::{Image, Puller, Reference, Settings};
use muster_runtime::{Request, Scope};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::support::*;

pub const BUSYBOX: &str = "127.0.0.1:5000/busybox:latest";
pub const SERVICE: &Resource = &Resource::namespaced("", "v1", "Service", "services");

/// A fleet's folder. The fleet is purged when this is dropped, or when this process ends in any way.
pub struct Folder {
    pub dir: PathBuf,
    sweeper: Child,
}

impl Folder {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("muster nodes ").tempdir().unwrap().keep();
        // It waits for the end of its input. A `dev up` that is still running holds the folder for a while.
        let script = r#"read -r _
            for _ in $(seq 60); do
              [ -e "$1/muster-dev.json" ] && ! "$0" dev down --purge --dir "$1" || break
              sleep 1
            done
            rmdir "$1""#;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script, env!("CARGO_BIN_EXE_muster")]).arg(&dir).process_group(0);
        let sweeper =
            shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        Self { dir, sweeper }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.sweeper.wait();
    }
}

pub async fn dev(dir: &Path, line: &str) -> Outcome {
    muster_with(&format!("dev {line}"), "", |command| command.arg("--dir").arg(dir)).await
}

/// The shared fleet's folder. It starts once, and a failure to start fails every test.
pub async fn shared() -> &'static Path {
    static FOLDER: Mutex<Option<Folder>> = Mutex::new(None);
    static STARTED: OnceCell<(PathBuf, Outcome)> = OnceCell::const_new();

    // The harness has no hook for its end, and the fleet should be gone by the time that cargo returns.
    #[allow(unsafe_code, reason = "C's `atexit` has no preconditions")]
    unsafe extern "C" {
        safe fn atexit(hook: extern "C" fn()) -> std::ffi::c_int;
    }
    extern "C" fn tear_down() {
        drop(FOLDER.lock().map(|mut folder| folder.take()));
    }

    let start = async || {
        let dir = FOLDER.lock().unwrap().insert(Folder::new()).dir.clone();
        atexit(tear_down);
        let outcome = dev(&dir, "up --nodes --clusters 1").await;
        (dir, outcome)
    };
    let (dir, outcome) = STARTED.get_or_init(start).await;
    assert_eq!(outcome.code, Some(0), "the fleet did not start:\n{}", outcome.stderr);
    dir
}

/// One test's corner: its name is that of a work on the hub, and of a namespace on the cluster.
pub struct Scene {
    pub name: String,
    pub hub: Api,
    pub cluster: Api,
    pub cluster_name: String,
    /// The registry's address on this machine.
    pub registry: String,
}

impl Scene {
    /// In the shared fleet. No other test may use the same name.
    pub async fn new(name: &str) -> Self {
        Self::within(shared().await, "cluster1", name).await
    }

    pub async fn within(dir: &Path, cluster: &str, name: &str) -> Self {
        let open = async |plane: &str| Api::open(&dir.join(format!("{plane}.kubeconfig"))).await;
        let registry = text(&dev(dir, "status -o json").await.ok().json()["registry"]["address"]).to_owned();
        Self {
            name: name.into(),
            hub: open("hub").await,
            cluster: open(cluster).await,
            cluster_name: cluster.into(),
            registry,
        }
    }

    /// The work's place on the hub.
    pub fn work(&self) -> String {
        format!("{}/{}", self.cluster_name, self.name)
    }

    /// Creates or replaces the work, with the namespace and these objects in it.
    pub async fn deliver(&self, objects: impl IntoIterator<Item = Value>) {
        let placed = objects.into_iter().map(|mut object| {
            object["metadata"]["namespace"] = json!(self.name);
            object
        });
        let manifests: Vec<_> = [namespace(&self.name)].into_iter().chain(placed).collect();
        let work = json!({
            "apiVersion": "work.open-cluster-management.io/v1", "kind": "ManifestWork",
            "metadata": {"namespace": self.cluster_name, "name": self.name},
            "spec": {"workload": {"manifests": manifests}},
        });
        self.hub.apply(&work).await;
    }

    /// Waits for the work's `Healthy` to be `Status/Reason`, or to start so, and returns its message.
    pub async fn until_healthy(&self, wanted: &str) -> String {
        let work = self.hub.until_state(WORK, &self.work(), "Healthy", wanted).await;
        text(&condition(&work, "Healthy")["message"]).to_owned()
    }

    /// Runs muster against the hub.
    pub async fn muster(&self, line: &str) -> Outcome {
        muster(&self.hub, line).await
    }

    /// Pushes `NAME:TAG`, and returns it as pods spell it.
    pub async fn push(&self, name: &str, image: &Image) -> String {
        let reference = Reference::parse(&format!("{}/{name}", self.registry)).unwrap();
        Puller::new(Settings::default()).push(&reference, image).await.unwrap();
        format!("{REGISTRY}/{name}")
    }

    /// The pods of a [`deployment`].
    pub async fn pods(&self, app: &str) -> Vec<Value> {
        self.cluster.list(Scope::all(POD).within(&self.name).labelled(format!("app={app}"))).await
    }

    /// Waits until a pod of the [`deployment`] has logged the words, read through the API server.
    pub async fn until_logged(&self, app: &str, words: &str) {
        eventually(&format!("{app} to log {words:?}"), async || {
            let mut seen = Vec::new();
            for pod in self.pods(app).await {
                let request =
                    Request::get(POD, &Key::new(&self.name, text(&pod["metadata"]["name"]))).join("log");
                match self
                    .cluster
                    .client
                    .send(&request)
                    .await
                    .map(|reply| String::from_utf8_lossy(&reply.body).into_owned())
                {
                    Ok(log) if log.contains(words) => return Ok(()),
                    other => seen.push(other),
                }
            }
            Err(seen)
        })
        .await
    }
}

/// One pod with one container, `main`, that runs a shell script.
pub fn deployment(name: &str, image: &str, script: &str) -> Value {
    let labels = json!({"app": name});
    let container = json!({"name": "main", "image": image, "command": ["sh", "-c", script]});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels},
            "spec": {"terminationGracePeriodSeconds": 1, "containers": [container]},
        }},
    })
}

/// Port 80 for port 8080 of a [`deployment`] of the same name.
pub fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
        "spec": {"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]},
    })
}

/// An image with a shell, to add files to.
pub fn shell_image() -> Image {
    let busybox = muster_lab::node::Requirements::check().unwrap().busybox;
    Image::new().copy(busybox, "bin/busybox").unwrap().link("bin/sh", "busybox")
}
