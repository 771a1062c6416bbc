//! Installs the real bundles that are kept beside the repository, as images, on a real API server.

#[allow(dead_code, reason = "the other test target uses the rest")]
#[path = "../fleet/shop.rs"]
mod shop;
#[allow(dead_code, reason = "the other test target uses the rest")]
#[path = "../registries/stage.rs"]
mod stage;
#[allow(dead_code, unused_imports, reason = "the other test target uses the rest")]
#[path = "../fleet/support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};

use futures::{StreamExt, stream};
use muster_api::operator::names::label::CONFIGS;
use muster_catalog::bundle::Contents;
use muster_registry::Image;
use serde_json::json;

use crate::shop::{CATALOG, EXTENSION};
use crate::stage::Stage;
use crate::support::*;

fn folders(parent: &Path) -> Vec<PathBuf> {
    let entries =
        std::fs::read_dir(parent).unwrap_or_else(|error| panic!("cannot read {}: {error}", parent.display()));
    let mut found: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    found.sort();
    found
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[tokio::test]
async fn each_real_bundle_is_applied_or_refused_for_a_dependency_or_a_malformed_file() {
    let packages = folders(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/operators/bundles"));
    let (stage, mut blobs) = (Stage::new().await, String::new());
    stage.start("--no-image-check").await;
    for kind in ["ServiceMonitor", "PodMonitor", "PrometheusRule"] {
        let (group, plural) = ("monitoring.coreos.com", kind.to_lowercase() + "s");
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        stage.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                     "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}})).await;
    }
    for (package, folder) in
        packages.iter().flat_map(|package| folders(package).into_iter().map(|folder| (name(package), folder)))
    {
        let (version, parts) = (name(&folder), ["manifests", "metadata"].into_iter());
        let image =
            parts.fold(Image::new().zstd(), |image, part| image.copy(folder.join(part), part).unwrap());
        let blob = json!({"schema": "olm.bundle", "package": package, "name": format!("{package}.v{version}"),
            "image": stage.push(&format!("{package}:{version}"), &image).await,
            "properties": [{"type": "olm.package", "value": {"packageName": package, "version": version}}]});
        blobs += &format!("{blob}\n");
    }
    stage
        .apply(&shop::catalog(
            "main",
            &stage.push("catalog:1", &Image::new().label(CONFIGS, "/configs").file("configs/a", blobs)).await,
        ))
        .await;
    stage.until_state(CATALOG, "main", "Serving", "True").await;

    let unexplained = std::cell::RefCell::new(Vec::new());
    // The versions of a package follow one another in one extension.
    let install = async |package: &PathBuf| {
        let (package, folders) = (name(package), folders(package));
        stage.apply(&namespace(package)).await;
        for folder in folders {
            let mut extension = shop::extension(package, package, name(&folder));
            extension["spec"]["source"]["catalog"]["upgradeConstraintPolicy"] = json!("SelfCertified");
            extension["spec"]["install"] =
                json!({"preflight": {"crdUpgradeSafety": {"enforcement": "None"}}});
            let generation = stage.apply(&extension).await["metadata"]["generation"].clone();
            let settled = |found: &serde_json::Value| {
                let progress = condition(found, "Progressing");
                let passing = ["False/ApiServerError", "False/ApiNotServed"]
                    .contains(&state(found, "Healthy").as_str());
                progress["observedGeneration"] == generation && progress["reason"] != "RollingOut" && !passing
            };
            let found = stage.until(EXTENSION, package, settled).await;
            let (health, message) =
                (state(&found, "Healthy"), text(&condition(&found, "Progressing")["message"]));
            println!("{package} {}: {message:.200}", name(&folder));
            let contents = Contents::read(&folder, &folder).unwrap();
            let explained = match (&contents.properties, contents.misfit()) {
                _ if found["status"]["install"]["bundle"]["version"] == name(&folder) => {
                    state(&found, "Progressing") == "True/Succeeded"
                }
                (Err(_), _) => health == "False/BundleInvalid" && message.contains("dependencies.yaml:"),
                (_, Some(_)) => health == "False/BundleInvalid" && message.contains("_secret.yaml: "),
                _ => health.starts_with("False/Dependency") && message.contains(" needs "),
            };
            unexplained.borrow_mut().extend((!explained).then(|| format!("{package}: {health}: {message}")));
        }
    };
    assert!(stream::iter(&packages).map(install).buffer_unordered(2).count().await > 0);
    assert_eq!(unexplained.take(), [""; 0]);
    // It may have been asked for ahead of the operator that it needs.
    stage.until_installed("rabbitmq-messaging-topology-operator", "1.19.3").await;
    // No pod can run here, and the diagnoser says so a moment after each is installed.
    for package in &packages {
        stage.until_state(EXTENSION, name(package), "Healthy", "False").await;
    }
    stage.rig.assert_quiet().await;
}

#[tokio::test]
async fn an_offline_check_of_the_real_bundles_raises_only_real_faults() {
    let packages = folders(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/operators/bundles"));
    let rendered = packages.iter().flat_map(|package| folders(package));
    let check = async |folder: PathBuf| {
        let outcome =
            muster_with(&format!("check --offline -n ops -o json -f {}", folder.display()), "", |it| it)
                .await;
        let findings = outcome.json()["findings"].as_array().unwrap_or_else(|| panic!("{outcome:?}")).clone();
        findings.iter().map(|it| text(&it["summary"]).to_owned()).collect::<Vec<_>>()
    };
    let found: Vec<_> = stream::iter(rendered).map(check).buffered(2).collect().await;
    // That bundle ships an object which its own CRD refuses.
    let real = "Secret.ecr.mobb.redhat.com ops/ecr-secret is not valid: spec.region is required.";
    assert_eq!((found.len(), found.concat()), (26, vec![real.to_owned()]));
}
