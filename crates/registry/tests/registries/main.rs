//! The client against real registries. These tests need Debian's `docker-registry`, and fail without it:
//! `cargo test --workspace --test registries`.

mod access;
mod faults;
mod pulling;
mod signing;

use std::fs;

use muster_lab::{Lab, Registry, RegistrySpec};
use muster_registry::{Error, Image, Puller, Reference, Settings};

/// A registry of one test's own, which ends when this is dropped.
struct Rig {
    lab: Lab,
    registry: Registry,
}

impl Rig {
    async fn open() -> Self {
        Self::start(RegistrySpec::new("test")).await
    }

    async fn start(spec: RegistrySpec) -> Self {
        let lab = Lab::temporary().unwrap();
        Self { registry: lab.start_registry(spec).await.unwrap(), lab }
    }

    fn at(&self, name: &str) -> Reference {
        Reference::parse(&format!("{}/{name}", self.registry.address)).unwrap()
    }

    /// A puller with a cache in the rig's folder.
    fn puller(&self, change: impl FnOnce(&mut Settings)) -> Puller {
        let mut settings = Settings { cache: self.lab.private_dir().join("cache"), ..Settings::default() };
        change(&mut settings);
        Puller::new(settings)
    }

    fn plain(&self) -> Puller {
        self.puller(|_| ())
    }

    /// The number of images and drafts in the cache.
    fn cached(&self) -> usize {
        fs::read_dir(self.lab.private_dir().join("cache/v1")).map_or(0, Iterator::count)
    }

    /// Without the client under test.
    async fn raw_manifest(&self, repository: &str, version: &str) -> serde_json::Value {
        let request =
            http().get(format!("http://{}/v2/{repository}/manifests/{version}", self.registry.address));
        let response =
            request.header("accept", "application/vnd.oci.image.manifest.v1+json").send().await.unwrap();
        serde_json::from_slice(&response.error_for_status().unwrap().bytes().await.unwrap()).unwrap()
    }

    /// Returns its descriptor, with the digest as the registry computed it.
    async fn put_manifest(
        &self,
        repository: &str,
        tag: &str,
        manifest: &serde_json::Value,
    ) -> serde_json::Value {
        let (body, media_type) = (manifest.to_string(), manifest["mediaType"].as_str().unwrap());
        let request = http().put(format!("http://{}/v2/{repository}/manifests/{tag}", self.registry.address));
        let response = request.header("content-type", media_type).body(body.clone()).send().await.unwrap();
        let response = response.error_for_status().unwrap();
        let digest = response.headers()["docker-content-digest"].to_str().unwrap();
        serde_json::json!({"mediaType": media_type, "digest": digest, "size": body.len()})
    }
}

fn http() -> reqwest::Client {
    #[allow(deprecated, reason = "the project's one TLS provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

fn note(text: &str) -> Image {
    Image::new().file("note", text)
}

async fn read_note(puller: &Puller, image: &Reference) -> Result<String, Error> {
    Ok(fs::read_to_string(puller.unpack(image).await?.dir.join("note")).unwrap())
}

/// Checks the cause, and that the message has each of the words.
#[track_caller]
fn fails<T: std::fmt::Debug>(outcome: Result<T, Error>, cause: Option<&str>, words: &[&str]) -> Error {
    let error = outcome.unwrap_err();
    assert!(error.cause() == cause && words.iter().all(|word| error.to_string().contains(word)), "{error}");
    error
}

/// Serves on loopback until the test ends, and returns the address.
async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async { axum::serve(listener, router).await });
    address
}
