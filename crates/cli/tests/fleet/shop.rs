//! A small operator and its catalog, as images.

use muster_api::operator::catalog::ClusterCatalog;
use muster_api::operator::extension::ClusterExtension;
use muster_api::operator::names::label::CONFIGS;
use muster_api::{Kind, Resource};
use muster_registry::Image;
use serde_json::{Value, json};

pub const CATALOG: &Resource = ClusterCatalog::RESOURCE;
pub const EXTENSION: &Resource = ClusterExtension::RESOURCE;
pub const DEPLOYMENT: &Resource = &Resource::namespaced("apps", "v1", "Deployment", "deployments");

/// One version of a package. It owns the kind `Cart` in the group `PACKAGE.example.com`, and validates it.
#[derive(Clone)]
pub struct Bundle {
    pub package: String,
    pub version: String,
    pub csv: Value,
    pub crd: Value,
    /// Further files, by path.
    pub files: Vec<(&'static str, String)>,
}

impl Bundle {
    pub fn new(package: &str, version: &str, image: &str) -> Self {
        let (group, labels) = (format!("{package}.example.com"), json!({"app": package}));
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": {"size": {"type": "integer"}}}}});
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("carts.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Cart", "plural": "carts"},
                     "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}]}});
        let container =
            json!({"name": "main", "image": image, "env": [{"name": "VERSION", "value": version}]});
        let pod = json!({"serviceAccountName": package, "terminationGracePeriodSeconds": 1, "containers": [container]});
        let csv = json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion", "metadata": {"name": format!("{package}.v{version}")},
        "spec": {
            "installModes": [{"type": "OwnNamespace", "supported": true}],
            "customresourcedefinitions": {"owned": [{"name": crd["metadata"]["name"], "version": "v1", "kind": "Cart"}]},
            "install": {"spec": {
                "permissions": [{"serviceAccountName": package, "rules": [{"apiGroups": [group], "resources": ["carts"], "verbs": ["get", format!("v{version}")]}]}],
                "deployments": [{"name": package, "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}}],
            }},
            "webhookdefinitions": [{
                "type": "ValidatingAdmissionWebhook", "generateName": format!("carts.{group}"), "deploymentName": package, "targetPort": 9443,
                "sideEffects": "None", "admissionReviewVersions": ["v1"], "failurePolicy": "Ignore", "timeoutSeconds": 2,
                "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "resources": ["carts"], "operations": ["CREATE"]}],
            }],
        }});
        Self { package: package.into(), version: version.into(), csv, crd, files: Vec::new() }
    }

    pub fn pod(&mut self) -> &mut Value {
        &mut self.csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]
    }

    /// Where it goes in a registry.
    pub fn place(&self) -> String {
        format!("{}-bundle:{}", self.package, self.version)
    }

    pub fn image(&self) -> Image {
        self.contents().fold(Image::new(), |image, (path, text)| image.file(path, text))
    }

    pub fn contents(&self) -> impl Iterator<Item = (&'static str, String)> {
        let annotations =
            json!({"annotations": {"operators.operatorframework.io.bundle.package.v1": self.package}});
        let own = [
            ("metadata/annotations.yaml", &annotations),
            ("manifests/csv.json", &self.csv),
            ("manifests/crd.json", &self.crd),
        ];
        own.map(|(path, value)| (path, value.to_string())).into_iter().chain(self.files.clone())
    }
}

pub fn catalog_image(registry: &str, bundles: &[Bundle]) -> Image {
    Image::new().label(CONFIGS, "/configs").file("configs/index.json", index(registry, bundles))
}

/// In each package's channel `stable`, every bundle replaces the one before it.
pub fn index(registry: &str, bundles: &[Bundle]) -> String {
    let mut blobs = Vec::new();
    for versions in bundles.chunk_by(|a, b| a.package == b.package) {
        let (package, name) =
            (&versions[0].package, |bundle: &Bundle| bundle.csv["metadata"]["name"].clone());
        let entry = |(index, bundle): (usize, _)| json!({"name": name(bundle), "replaces": index.checked_sub(1).map(|before| name(&versions[before]))});
        blobs.push(json!({"schema": "olm.package", "name": package, "defaultChannel": "stable"}));
        blobs.push(json!({"schema": "olm.channel", "package": package, "name": "stable", "entries": versions.iter().enumerate().map(entry).collect::<Value>()}));
        blobs.extend(versions.iter().map(|bundle| {
            json!({"schema": "olm.bundle", "package": package, "name": name(bundle), "image": format!("{registry}/{}", bundle.place()),
                   "properties": [{"type": "olm.package", "value": {"packageName": package, "version": bundle.version}}]})
        }));
    }
    blobs.iter().map(|blob| format!("{blob}\n")).collect()
}

pub fn catalog(name: &str, image: &str) -> Value {
    json!({"apiVersion": CATALOG.api_version(), "kind": CATALOG.kind, "metadata": {"name": name}, "spec": {"source": {"type": "Image", "image": {"ref": image}}}})
}

pub fn extension(package: &str, namespace: &str, version: &str) -> Value {
    json!({"apiVersion": EXTENSION.api_version(), "kind": EXTENSION.kind, "metadata": {"name": package},
           "spec": {"namespace": namespace, "source": {"sourceType": "Catalog", "catalog": {"packageName": package, "version": version}}}})
}

pub fn cart(package: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": format!("{package}.example.com/v1"), "kind": "Cart", "metadata": {"namespace": namespace, "name": name}})
}
