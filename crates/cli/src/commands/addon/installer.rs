//! The installer as an add-on. A hub offers it only from when it is first enabled until it is last disabled.

use muster_api::addon::names::annotation::{FIXED_NAMESPACE, ORPHAN};
use muster_api::builtin::{CONFIG_MAP, CRD};
use muster_api::data::ConfigMap;
use muster_api::names::annotation::ADOPT;
use muster_api::operator::extension::ClusterExtension;
use muster_api::{Key, Kind};
use muster_fleet::addon::config::TEMPLATE;
use muster_fleet::addon::{Offer, plan};
use muster_fleet::deploy::workload::{Pods, Workload};
use muster_fleet::import::Settings;
use muster_runtime::account::manifest;
use muster_runtime::{Client, Request, apply};
use serde_json::{Value, json};

use crate::problem::Problem;
use crate::view::lookup;

pub const NAME: &str = "muster-installer";
pub const ABOUT: &str = "Installs operators from catalogs";

/// Without an image, a template that is there stays as it is.
pub async fn offer(hub: &Client, image: Option<String>) -> Result<(), Problem> {
    let key = Key::global(NAME);
    if image.is_some() || lookup::find::<Value>(hub, TEMPLATE, &key).await?.is_none() {
        let settings = hub.get::<ConfigMap>(CONFIG_MAP, &Settings::key()).await.ok().flatten();
        let image = image.or_else(|| Some(Settings::read(&settings?.data)?.image));
        let image = image.ok_or_else(|| {
            Problem::usage("the hub has no image of muster to hand out").next("Name one with --image.")
        })?;
        apply::install(hub, vec![template(&image)]).await?;
    }
    if lookup::find::<Offer>(hub, Offer::RESOURCE, &key).await?.is_none() {
        let sort =
            json!({"group": TEMPLATE.group, "resource": TEMPLATE.plural, "defaultConfig": {"name": NAME}});
        let spec = json!({"addOnMeta": {"displayName": "Installer", "description": ABOUT}, "supportedConfigs": [sort]});
        let offer =
            manifest(&Offer::RESOURCE.api_version(), &Offer::RESOURCE.kind, &key, json!({"spec": spec}));
        hub.send(&Request::create(Offer::RESOURCE, "", &offer)).await?;
    }
    Ok(())
}

pub async fn withdraw_if_unused(hub: &Client) -> Result<(), Problem> {
    let key = Key::global(NAME);
    let offer = lookup::find::<Offer>(hub, Offer::RESOURCE, &key).await?.unwrap_or_default();
    if plan::placements(&offer).is_empty() && super::members(hub, Some(NAME), None).await?.is_empty() {
        for resource in [Offer::RESOURCE, TEMPLATE] {
            apply::delete(hub, resource, &key).await?;
        }
    }
    Ok(())
}

fn template(image: &str) -> Value {
    let mut objects = muster_installer::install::manifests(&Value::Null);
    objects.extend(Workload::installer().objects(&Pods::running(image)));
    // Operators would go with the CRDs, and their records with the namespace.
    for kept in objects.iter_mut().filter(|it| it["kind"] == *CRD.kind || it["kind"] == "Namespace") {
        kept["metadata"]["annotations"][ORPHAN] = "".into();
    }
    // The installer puts its own address and authority there.
    let ignored = json!({"force": true, "ignoreFields": [{"condition": "OnSpokePresent", "jsonPaths": [".spec.conversion"]}]});
    let config = json!({
        "resourceIdentifier": {"group": CRD.group, "resource": CRD.plural, "name": ClusterExtension::RESOURCE.to_string()},
        "updateStrategy": {"type": "ServerSideApply", "serverSideApply": ignored},
    });
    let spec = json!({"addonName": NAME, "agentSpec": {"workload": {"manifests": objects}, "manifestConfigs": [config]}});
    // So that it replaces no CRD of Operator Lifecycle Manager v1.
    let annotations = json!({ADOPT: "if-same", FIXED_NAMESPACE: "true"});
    manifest(
        &TEMPLATE.api_version(),
        &TEMPLATE.kind,
        &Key::global(NAME),
        json!({"metadata": {"annotations": annotations}, "spec": spec}),
    )
}
