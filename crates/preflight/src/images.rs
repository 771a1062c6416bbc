//! Asks registries about images, with the credentials and mirrors that the nodes would have.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use muster_api::builtin::{CONFIG_MAP, SECRET};
use muster_api::{Key, Resource};
use muster_diagnose::preflight::{ImageAnswer, ImageUse, Proposal};
use muster_diagnose::{Cause, Subject};
use muster_fleet::apply::Desired;
use muster_registry::{Error, Failure, Mirrors, Puller, Reference, Settings};
use muster_runtime::{Client, Scope};
use serde_json::{Value, json};

use crate::{AT_ONCE, Check};

/// A registry that takes longer is left for the nodes to ask.
const PATIENCE: Duration = Duration::from_secs(5);

const MIRROR_SETS: [Resource; 3] = [
    Resource::cluster_scoped("config.openshift.io", "v1", "ImageDigestMirrorSet", "imagedigestmirrorsets"),
    Resource::cluster_scoped("config.openshift.io", "v1", "ImageTagMirrorSet", "imagetagmirrorsets"),
    Resource::cluster_scoped(
        "operator.openshift.io",
        "v1alpha1",
        "ImageContentSourcePolicy",
        "imagecontentsourcepolicies",
    ),
];

/// Adds the mirrors that OpenShift gives its nodes.
pub async fn add_cluster_mirrors<E>(client: &Client, mirrors: &mut Mirrors) -> Result<(), E>
where
    E: From<muster_runtime::Error> + From<Error>,
{
    for resource in &MIRROR_SETS {
        let sets = match client.list::<Value>(&Scope::all(resource)).await {
            Err(error) if error.is_not_found() => continue,
            other => other?,
        };
        sets.iter().try_for_each(|set| mirrors.add_mirror_set(set))?;
    }
    Ok(())
}

/// Where kind, k3d and `muster dev` describe a registry that belongs to the cluster (KEP-1755).
const LOCAL_REGISTRY: (&str, &str, &str) =
    ("kube-public", "local-registry-hosting", "localRegistryHosting.v1");

/// The object that says that what nodes call `inside` is `outside` on this machine.
pub fn local_registry(inside: &str, outside: &str) -> Value {
    let (namespace, name, key) = LOCAL_REGISTRY;
    let hosting = json!({"host": outside, "hostFromContainerRuntime": inside}).to_string();
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": {key: hosting}})
}

/// Finds a local cluster's registry under the name that its nodes have for it. Most clusters have none, and
/// one that cannot be read is done without.
pub async fn add_local_registry(client: &Client, mirrors: &mut Mirrors) {
    let (namespace, name, key) = LOCAL_REGISTRY;
    let map: Value =
        client.get(CONFIG_MAP, &Key::new(namespace, name)).await.ok().flatten().unwrap_or_default();
    let hosting: Value =
        serde_saphyr::from_str(map["data"][key].as_str().unwrap_or("{}")).unwrap_or_default();
    if let (Some(inside), Some(outside)) =
        (hosting["hostFromContainerRuntime"].as_str(), hosting["host"].as_str())
    {
        let _ = mirrors.relocate(name, inside, outside);
    }
}

/// Without settings for registries, only the names are looked at.
pub async fn ask(check: &Check<'_>, proposal: &Proposal, uses: &[ImageUse]) -> BTreeMap<String, ImageAnswer> {
    let images: BTreeSet<_> = uses.iter().map(|it| &it.image).collect();
    let Some(settings) = check.registries.clone().filter(|_| !images.is_empty()) else {
        let misnamed = |image: &String| Some((image.clone(), unusable(&Reference::parse(image).err()?)));
        return images.into_iter().filter_map(misnamed).collect();
    };
    let puller = Puller::new(with_access(settings, check.cluster, proposal, uses).await);
    let one = async |image: &String| {
        let answer = match tokio::time::timeout(PATIENCE, puller.check(image, &[])).await {
            Ok(muster_registry::Check::Found { platforms, .. }) => ImageAnswer::Found(
                platforms.iter().map(|it| format!("{}/{}", it.os, it.architecture)).collect(),
            ),
            Ok(muster_registry::Check::Unusable(error)) => unusable(&error),
            Ok(muster_registry::Check::NotChecked(error)) => {
                let why = error.failure().map_or_else(|| error.to_string(), Failure::to_string);
                ImageAnswer::NotChecked(format!(
                    "{why}{}",
                    error.cause().map(|code| format!(" [{code}]")).unwrap_or_default()
                ))
            }
            Err(_) => ImageAnswer::NotChecked(format!(
                "the registry did not answer within {} s",
                PATIENCE.as_secs()
            )),
        };
        (image.clone(), answer)
    };
    stream::iter(images.into_iter().map(one).collect::<Vec<_>>()).buffer_unordered(AT_ONCE).collect().await
}

fn unusable(error: &Error) -> ImageAnswer {
    let (cause, why, remedy) = match (error, error.failure()) {
        (Error::Name { why, .. }, _) => (
            Cause::ImageNameInvalid,
            format!("that is no image reference, as {why}"),
            "Write it as REGISTRY/REPOSITORY:TAG, or with @sha256:DIGEST",
        ),
        (_, Some(failure @ Failure::NotFound { .. })) => {
            (Cause::ImageNotFound, failure.to_string(), failure.remedy())
        }
        _ => return ImageAnswer::NotChecked(error.to_string()),
    };
    ImageAnswer::Unusable { cause, why, remedy: format!("{remedy}.") }
}

/// What cannot be read is done without. A registry then refuses, which is no definite answer.
async fn with_access(
    mut settings: Settings,
    cluster: Option<&Client>,
    proposal: &Proposal,
    uses: &[ImageUse],
) -> Settings {
    let everywhere = Subject::new("Secret", "openshift-config", "pull-secret");
    let named: BTreeSet<_> = uses.iter().flat_map(|it| &it.pull_secrets).chain([&everywhere]).collect();
    for id in named {
        let secret = match (proposal.manifest(id), cluster) {
            (Some(given), _) => Desired::parse(given.clone()).ok().map(|it| it.body),
            (None, Some(client)) => {
                client.get(SECRET, &Key::new(&id.namespace, &id.name)).await.ok().flatten()
            }
            (None, None) => None,
        };
        let _ = secret.map(|secret| settings.credentials.add_secret(&secret));
    }
    if let Some(client) = cluster {
        add_local_registry(client, &mut settings.mirrors).await;
        let _ =
            add_cluster_mirrors::<Box<dyn std::error::Error + Send + Sync>>(client, &mut settings.mirrors)
                .await;
    }
    settings
}
