//! Writes one cluster's work.
//!
//! An existing work is read and replaced, since only then is its next generation known and can a field
//! that the template has dropped be removed.

use jiff::Timestamp;
use muster_api::names::annotation::{ADOPT, AFTER, AGENT_KEY, CHECK, DRIFT, STAMP};
use muster_api::names::label::REPLICA_SET;
use muster_api::work::ManifestWork;
use muster_api::{Key, Kind, Meta, Resource};
use muster_fleet::rollout::plan::Write;
use muster_fleet::rollout::render::{self, Blueprint, Rendered};
use muster_fleet::rollout::revision::{place, source};
use muster_fleet::rollout::work::Stamp;
use muster_runtime::seal::{PublicKey, seal_secret};
use muster_runtime::{Error, Request, Result};
use serde_json::{Value, json};

use super::Controller;
use super::sources::Secrets;

const WORK: &Resource = ManifestWork::RESOURCE;

/// What all the works of a set are made from.
pub struct Order<'a> {
    pub set: &'a Meta,
    pub blueprint: &'a Blueprint,
    pub secrets: &'a Secrets,
    pub fingerprint: &'a str,
}

/// Whether an error is about this work, and would come again.
pub fn is_refusal(error: &Error) -> bool {
    let lacks_namespace = error.refusal().is_some_and(|refusal| refusal.details.kind == "namespaces");
    lacks_namespace
        || matches!(error, Error::Config { .. })
        || matches!(error.code(), Some(400 | 403 | 413 | 422))
}

fn unusable(cause: impl Into<String>) -> Error {
    Error::Config { what: "the template".into(), cause: cause.into() }
}

impl Controller<'_> {
    pub(super) async fn write(&self, order: &Order<'_>, write: &Write<'_>) -> Result<()> {
        let Order { set, blueprint, .. } = order;
        let mut work: Value = match write.existing {
            Some(key) => self.client.ask(&Request::get(WORK, key)).await?,
            None => {
                let metadata = json!({"name": render::work_name(&set.key()), "generateName": set.name});
                json!({"apiVersion": WORK.api_version(), "kind": WORK.kind, "metadata": metadata})
            }
        };
        let cluster = self.shared.clusters.get(&Key::global(write.cluster))?;
        let Rendered { mut spec, content, sealed } =
            blueprint.render(cluster.as_deref(), order.fingerprint).map_err(unusable)?;
        let (labels, labels_hash) = render::labels(set, write.placement);
        let generation = work["metadata"]["generation"].as_i64().unwrap_or(0);
        let old =
            work["metadata"]["annotations"][STAMP].as_str().and_then(|text| serde_json::from_str(text).ok());
        let old: Stamp = old.unwrap_or_default();
        let intact = old.generation == generation;

        let revision = blueprint.hash.clone();
        let mut stamp = Stamp { revision, content, labels: labels_hash, sealed, generation, at: old.at };
        if !intact || old.content != stamp.content {
            let key = cluster
                .as_ref()
                .and_then(|cluster| PublicKey::parse(cluster.metadata.annotation(AGENT_KEY)?));
            let kept = if intact && old.sealed == stamp.sealed { &work["spec"] } else { &Value::Null };
            seal(&mut spec, kept, order.secrets, write.cluster, key.as_ref()).map_err(unusable)?;
            stamp.generation += i64::from(spec != work["spec"]);
            stamp.at = Timestamp::now();
            work["spec"] = spec;
        }
        let metadata = &mut work["metadata"];
        if old.labels != stamp.labels {
            metadata["labels"] = labels;
        }
        let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|name, _| ![ADOPT, AFTER, CHECK, DRIFT].contains(&name.as_str()));
        annotations.extend(blueprint.annotations.iter().map(|(name, value)| (name.clone(), json!(value))));
        annotations.insert(STAMP.into(), json!(stamp).to_string().into());
        metadata["annotations"] = annotations.into();

        let written = match write.existing {
            Some(key) => self.works.write(&Request::replace(WORK, key, &work)).await?,
            None => match self.works.write(&Request::create(WORK, write.cluster, &work)).await {
                Err(error) if error.is_conflict() => {
                    return Err(self.clash(&work, write.cluster, error).await);
                }
                written => written?,
            },
        };
        // Defaults or a mutating webhook can make the stored spec other than the one that was compared.
        if let Some(replica) =
            written.replica.as_ref().filter(|replica| replica.generation != stamp.generation)
        {
            let stamp = json!(Stamp { generation: replica.generation, ..stamp }).to_string();
            let patch = json!({"metadata": {"annotations": {STAMP: stamp}}});
            self.works.write(&Request::merge(WORK, &written.key, &patch)).await?;
        }
        Ok(())
    }

    /// A creation that finds its name taken either repeats one whose answer was lost, or meets a stranger.
    async fn clash(&self, work: &Value, cluster: &str, conflict: Error) -> Error {
        let key = Key::new(cluster, place(work).name);
        let owner = |work: &Value| work["metadata"]["labels"][REPLICA_SET].clone();
        match self.client.get::<Value>(WORK, &key).await {
            Ok(Some(other)) if owner(&other) != owner(work) => {
                let cause = "a work that is not this set's has it; delete that work".into();
                Error::Config { what: format!("the name {key}"), cause }
            }
            _ => conflict,
        }
    }
}

/// Gives each manifest that names a source its sealed values: those in the spec `kept`, or new ones.
fn seal(
    spec: &mut Value,
    kept: &Value,
    secrets: &Secrets,
    cluster: &str,
    key: Option<&PublicKey>,
) -> Result<(), String> {
    let mut kept =
        kept["workload"]["manifests"].as_array().into_iter().flatten().filter(|old| source(old).is_some());
    for manifest in spec["workload"]["manifests"].as_array_mut().into_iter().flatten() {
        let Some(secret) = source(manifest).and_then(|name| secrets.get(name)) else { continue };
        *manifest = match kept.next() {
            Some(sealed) => sealed.clone(),
            None => {
                manifest["data"] = json!(secret.data);
                let key = key.ok_or_else(|| format!("the cluster's {AGENT_KEY} is not a key"))?;
                seal_secret(manifest.take(), cluster, key)?
            }
        };
    }
    Ok(())
}
