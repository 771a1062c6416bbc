//! A control plane of its own, with a registry and an installer.

use muster_api::builtin::POD;
use muster_lab::{Registry, RegistrySpec};
use muster_registry::{Image, Puller, Reference, Settings};
use muster_runtime::{Request, Scope};
use serde_json::{Value, json};

use super::shop::{self, Bundle, CATALOG, EXTENSION};
use crate::support::*;

pub const INSTALLER: &str = "muster-installer";

pub struct Stage {
    pub rig: Rig,
    pub registry: Registry,
}

impl std::ops::Deref for Stage {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.rig.cluster
    }
}

pub async fn push_to(registry: &Registry, place: &str, image: &Image) -> String {
    let (name, mut settings) = (format!("{}/{place}", registry.address), Settings::default());
    settings.credentials.add(&registry.address, Registry::USER, Registry::PASSWORD);
    registry
        .ca_pem
        .iter()
        .for_each(|pem| settings.trust("the registry's authority", pem.as_bytes()).unwrap());
    Puller::new(settings).push(&Reference::parse(&name).unwrap(), image).await.unwrap();
    name
}

impl Stage {
    /// The installer is set up, and not yet running.
    pub async fn new() -> Self {
        Self::on(Rig::bare(|plane| plane).await).await
    }

    /// The control plane is a hub too, with no hub running yet.
    pub async fn with_hub() -> Self {
        Self::on(Rig::custom(|plane| plane).await).await
    }

    async fn on(rig: Rig) -> Self {
        let registry = rig.lab().start_registry(RegistrySpec::new("open")).await.unwrap();
        muster(&rig.cluster, &format!("installer init --write-kubeconfig {}", rig.account(INSTALLER)))
            .await
            .ok();
        rig.cluster.apply(&namespace("ops")).await;
        Self { rig, registry }
    }

    pub async fn start(&self, flags: &str) {
        self.spawn(flags);
        self.rig.lab().wait_ready(INSTALLER).await.unwrap();
    }

    pub fn spawn(&self, flags: &str) {
        let (account, cache) = (self.rig.account(INSTALLER), self.rig.lab().private_dir().join("cache"));
        self.rig.spawn(
            INSTALLER,
            &format!("installer --kubeconfig {account} --cache-dir {} {flags}", cache.display()),
        );
    }

    pub async fn push(&self, place: &str, image: &Image) -> String {
        push_to(&self.registry, place, image).await
    }

    /// A bundle whose operator's image exists.
    pub async fn bundle(&self, package: &str, version: &str) -> Bundle {
        Bundle::new(package, version, &self.push("operator:1", &Image::new().file("run", "")).await)
    }

    /// Pushes the bundles and their catalog, and returns the catalog's image.
    pub async fn publish(&self, bundles: &[Bundle]) -> String {
        for bundle in bundles {
            self.push(&bundle.place(), &bundle.image()).await;
        }
        self.push("catalog:1", &shop::catalog_image(&self.registry.address, bundles)).await
    }

    pub async fn offer(&self, bundles: &[Bundle]) {
        self.apply(&shop::catalog("main", &self.publish(bundles).await)).await;
        self.until_state(CATALOG, "main", "Serving", "True").await;
    }

    pub async fn until_installed(&self, name: &str, version: &str) -> Value {
        self.until(EXTENSION, name, |found| {
            let current =
                condition(found, "Progressing")["observedGeneration"] == found["metadata"]["generation"];
            current
                && state(found, "Progressing") == "True/Succeeded"
                && found["status"]["install"]["bundle"]["version"] == version
        })
        .await
    }

    /// Waits for `Progressing` to say all these words, and returns the extension.
    pub async fn until_told(&self, name: &str, words: &[&str]) -> Value {
        self.until(EXTENSION, name, |found| {
            words.iter().all(|word| text(&condition(found, "Progressing")["message"]).contains(word))
        })
        .await
    }

    /// Plays the kubelet for the pod of this version in `ops`.
    pub async fn run_pod(&self, version: &str) {
        eventually("the pod", async || {
            let pods = self.list(Scope::all(POD).within("ops")).await;
            let pod = pods
                .iter()
                .find(|pod| pod["spec"]["containers"][0]["env"][0]["value"] == version)
                .ok_or("none".to_owned())?;
            let status =
                json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
            let key = muster_api::Key::new("ops", text(&pod["metadata"]["name"]));
            self.client
                .send(&Request::merge(POD, &key, &status).status())
                .await
                .map(drop)
                .map_err(|error| error.to_string())
        })
        .await;
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}", self.rig.log(INSTALLER));
        }
    }
}
