//! Finds what upstream installed for an extension, so that it is taken over where it stands.

use muster_api::builtin::SECRET;
use muster_api::operator::GROUP;
use muster_api::operator::extension::ClusterExtension;
use muster_api::{Key, Object, Resource};
use muster_catalog::bundle::{Certificates, Endpoint};
use muster_runtime::{Client, Result, Scope};

use super::record::Bundle;

/// A release elsewhere is not believed: whoever could write it could choose what gets installed.
const RELEASE_NAMESPACES: [&str; 3] =
    ["olmv1-system", "openshift-operator-controller", "operator-controller-system"];
const CERTIFICATE: &Resource = &Resource::namespaced("cert-manager.io", "v1", "Certificate", "certificates");
const SERVICE: &Resource = &Resource::namespaced("", "v1", "Service", "services");

/// From upstream's newest deployed release, or else from the status, which does not name the image.
pub async fn inherited(client: &Client, extension: &ClusterExtension) -> Result<Option<Bundle>> {
    let (name, package) = (&extension.metadata.name, extension.spec.source.catalog.package_name.clone());
    let mut releases = Vec::<Object>::new();
    for namespace in RELEASE_NAMESPACES {
        releases.extend(
            client
                .list(
                    &Scope::all(SECRET)
                        .within(namespace)
                        .labelled(format!("name={name},status=deployed"))
                        .metadata_only(),
                )
                .await?,
        );
    }
    // One that belongs to an earlier extension of this name is about to be collected.
    releases.retain(|release| {
        release.metadata.owner_references.iter().all(|owner| owner.uid == extension.metadata.uid)
    });
    let newest = releases.iter().max_by_key(|release| {
        release.metadata.label("version").and_then(|number| number.parse::<u64>().ok())
    });
    let stored = |key: &str| {
        let (meta, key) = (&newest?.metadata, format!("{GROUP}/{key}"));
        meta.label(&key).or(meta.annotation(&key)).map(str::to_owned)
    };
    let reported = extension
        .status
        .install
        .as_ref()
        .map(|install| (install.bundle.name.clone(), install.bundle.version.clone()));
    // Once this installer has upgraded it, upstream's release is out of date and only the status is right.
    let released = stored("bundle-name")
        .zip(stored("bundle-version"))
        .filter(|own| reported.as_ref().is_none_or(|reported| reported == own));
    let image = released.as_ref().and_then(|_| stored("bundle-reference")).unwrap_or_default();
    Ok(released.or(reported).map(|(name, version)| Bundle {
        package,
        name,
        version,
        image,
        properties: Vec::new(),
    }))
}

/// Whoever already issues this Service's certificate goes on doing so.
pub async fn issuer(client: &Client, endpoint: &Endpoint) -> Result<Option<Certificates>> {
    if client.get::<Object>(CERTIFICATE, &Key::new(&endpoint.namespace, &endpoint.secret)).await?.is_some() {
        return Ok(Some(Certificates::CertManager));
    }
    let service = client.get::<Object>(SERVICE, &Key::new(&endpoint.namespace, &endpoint.service)).await?;
    let asks = service.is_some_and(|service| {
        service.metadata.annotation("service.beta.openshift.io/serving-cert-secret-name").is_some()
    });
    Ok(asks.then_some(Certificates::ServiceCa))
}
