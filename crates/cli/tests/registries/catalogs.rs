use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::Kind;
use muster_api::builtin::SECRET;
use muster_api::operator::names::label::{CATALOG_NAME, CONFIGS};
use muster_api::operator::v1alpha1;
use muster_lab::{Registry, RegistrySpec};
use muster_registry::Image;
use serde_json::{Value, json};

use super::shop::{self, CATALOG, EXTENSION};
use super::stage::{INSTALLER, Stage, push_to};
use crate::support::*;

/// The packages that a catalog serves, over HTTPS that is checked against the installer's authority.
async fn served(stage: &Stage, name: &str) -> String {
    let authority = BASE64_STANDARD
        .decode(text(&stage.get(SECRET, "muster-installer/muster-installer-tls").await["data"]["ca.crt"]))
        .unwrap();
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([reqwest::Certificate::from_pem(&authority).unwrap()])
        .build()
        .unwrap();
    eventually("the catalog's content", async || {
        let url = format!(
            "{}/api/v1/metas?schema=olm.package",
            text(&stage.get(CATALOG, name).await["status"]["urls"]["base"])
        );
        client.get(url).send().await?.error_for_status()?.text().await
    })
    .await
}

#[tokio::test]
async fn catalogs_stay_served_through_failures_and_the_old_shapes_work() {
    let stage = Stage::new().await;
    stage.start("").await;
    let (registry, bundles) =
        (&stage.registry.address, [stage.bundle("shop", "1.0.0").await, stage.bundle("mall", "1.0.0").await]);
    stage.offer(&bundles[..1]).await;
    let good = stage.get(CATALOG, "main").await;
    assert_eq!(
        (state(&good, "Progressing").as_str(), text(&good["metadata"]["labels"][CATALOG_NAME])),
        ("True/Succeeded", "main")
    );
    assert!(
        text(&good["status"]["resolvedSource"]["image"]["ref"])
            .starts_with(&format!("{registry}/catalog@sha256:"))
    );

    let private = stage
        .rig
        .lab()
        .start_registry(RegistrySpec::new("private").with_tls().with_password())
        .await
        .unwrap();
    let hidden = push_to(&private, "catalog:1", &shop::catalog_image(registry, &bundles[1..])).await;
    let malformed = stage
        .push(
            "catalog:bad",
            &Image::new().label(CONFIGS, "/configs").file("configs/a.yaml", "schema: a\n  b: c\n"),
        )
        .await;
    let escaping = stage.push("catalog:out", &Image::new().label(CONFIGS, "/../..").file("a", "")).await;
    let until_refused = async |cause: &str, words: &str| {
        let found = stage.until_state(CATALOG, "main", "Healthy", &format!("False/{cause}")).await;
        assert!(text(&condition(&found, "Progressing")["message"]).contains(words), "{found}");
        assert_eq!(
            [state(&found, "Serving"), state(&found, "Progressing")],
            ["True/Available", "True/Retrying"]
        );
        assert_eq!(found["status"]["resolvedSource"], good["status"]["resolvedSource"]);
    };
    for (image, cause, words) in [
        (&format!("{registry}/catalog:absent"), "ImageNotFound", "catalog:absent"),
        (&malformed, "CatalogInvalid", "/configs/a.yaml:2"),
        (&escaping, "CatalogInvalid", "has no folder"),
        (&hidden, "RegistryTlsUntrusted", "certificate"),
    ] {
        stage.apply(&shop::catalog("main", image)).await;
        until_refused(cause, words).await;
    }
    let digest = muster_registry::Puller::new(Default::default());
    let digest =
        digest.resolve(&muster_registry::Reference::parse(&malformed).unwrap()).await.unwrap().digest;
    stage.apply(&shop::catalog("pinned", &format!("{registry}/catalog@{digest}"))).await;
    stage.until_state(CATALOG, "pinned", "Progressing", "False/Blocked").await;
    stage.delete(CATALOG, "pinned").await;
    stage.rig.kill(INSTALLER).await;
    stage.start("").await;
    assert!(served(&stage, "main").await.contains("shop"));

    stage.apply(&config_map("muster-installer/registries", json!({"private.crt": private.ca_pem}))).await;
    until_refused("ImagePullUnauthorized", "pull secret").await;
    let logins =
        json!({"auths": {&private.address: {"username": Registry::USER, "password": Registry::PASSWORD}}});
    stage.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "muster-installer", "name": "login"},
                        "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": logins.to_string()}})).await;
    stage.until_state(CATALOG, "main", "Progressing", "True/Succeeded").await;
    assert!(served(&stage, "main").await.contains("mall"));
    assert!(!stage.rig.log(INSTALLER).contains(Registry::PASSWORD));
    stage.patch(CATALOG, "main", json!({"spec": {"availabilityMode": "Unavailable"}})).await;
    assert!(stage.until_state(CATALOG, "main", "Serving", "False/UserSpecifiedUnavailable").await["status"]["urls"].is_null());

    let (old_catalog, old_extension) = (v1alpha1::Catalog::RESOURCE, v1alpha1::ClusterExtension::RESOURCE);
    let manifest = |resource: &muster_api::Resource, spec: Value| json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": "old"}, "spec": spec});
    stage.apply(&manifest(old_catalog, json!({"source": {"type": "image", "image": {"ref": format!("{registry}/catalog:1"), "pollInterval": "1s"}}}))).await;
    assert_eq!(
        stage.until_state(old_catalog, "old", "Unpacked", "True/UnpackSuccessful").await["status"]["phase"],
        "Unpacked"
    );
    let wanted = manifest(
        old_extension,
        json!({"packageName": "mall", "installNamespace": "ops", "channel": "stable", "version": "1.0.0"}),
    );
    eventually("conversion", async || stage.try_apply(&wanted).await).await;
    stage.until_state(old_extension, "old", "Resolved", "False/ResolutionFailed").await;
    // The next poll finds the package, whose bundle has not been pushed yet.
    stage.push("catalog:1", &shop::catalog_image(registry, &bundles)).await;
    let stuck = stage.until_state(old_extension, "old", "Unpacked", "False/UnpackFailed").await;
    assert_eq!(state(&stuck, "Installed"), "Unknown/InstallationStatusUnknown");
    stage.publish(&bundles).await;
    let installed = stage.until_state(old_extension, "old", "Installed", "True/Success").await;
    let bundle = json!({"name": "mall.v1.0.0", "version": "1.0.0"});
    assert_eq!(
        [&installed["status"]["resolvedBundle"], &installed["status"]["installedBundle"]],
        [&bundle, &bundle]
    );
    assert_eq!(stage.get(EXTENSION, "old").await["spec"]["source"]["catalog"]["channels"], json!(["stable"]));
    stage.delete(CATALOG, "main").await;
    stage.until_gone(CATALOG, "main").await;
}
