//! An add-on's work as the hub remembers it: no manifests, only what they and its status amount to.

use std::collections::BTreeMap;

use muster_api::addon::names::{annotation, label};
use muster_api::names::work::{APPLIED, AVAILABLE, HEALTHY};
use muster_api::work::{ManifestStatus, ManifestWorkStatus};
use muster_api::{Condition, Key, Object};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const RECORD_VERSION: u32 = 1;

/// What the hub notes on a work that it made from a template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub version: u32,
    /// The hash of what was written, and the work's generation after that. Any other means an edit.
    pub content: String,
    pub generation: i64,
    /// The variables that had no value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undefined: Vec<String>,
    /// The spec of the work that runs its hooks. The template may be gone by the time that it is needed.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub hooks: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Object<Spec, ManifestWorkStatus>")]
pub struct Work {
    pub key: Key,
    /// Its member, as `cluster/add-on`.
    pub member: String,
    /// Whether muster made it.
    pub ours: bool,
    pub is_hook: bool,
    pub deleting: bool,
    pub generation: i64,
    pub hashes: BTreeMap<String, String>,
    /// Its `hooks` say only whether there are any.
    pub record: Option<Record>,
    /// These were judged from the present generation.
    pub applied: Option<Condition>,
    pub available: Option<Condition>,
    pub healthy: Option<Condition>,
    /// Each workload or hook, and whether it is ready or has finished, if its status has been reported.
    pub probes: Vec<(String, Option<bool>)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    workload: Workload,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Workload {
    manifests: Vec<Value>,
}

pub fn deploy_name(addon: &str) -> String {
    format!("addon-{addon}-deploy")
}

pub fn hook_name(addon: &str) -> String {
    format!("addon-{addon}-pre-delete")
}

/// `name` for a member's own cluster, or what that becomes in the namespace of a hosting cluster.
pub fn placed(name: String, member: &Key, namespace: &str) -> String {
    if namespace == member.namespace { name } else { format!("{name}-hosting-{}", member.namespace) }
}

impl From<Object<Spec, ManifestWorkStatus>> for Work {
    fn from(Object { metadata, spec, status }: Object<Spec, ManifestWorkStatus>) -> Self {
        let addon = metadata.label(label::NAME).unwrap_or_default();
        let is_hook = metadata.name.starts_with(&hook_name(addon));
        let current = |kind| {
            status.conditions.get(kind).filter(|it| it.observed_generation == Some(metadata.generation))
        };
        let probes = spec.workload.manifests.iter().filter_map(|manifest| probe(manifest, &status, is_hook));
        let record =
            metadata.annotation(annotation::RECORD).and_then(|it| serde_json::from_str::<Record>(it).ok());
        let hashes =
            metadata.annotation(annotation::CONFIG_HASHES).and_then(|it| serde_json::from_str(it).ok());
        Self {
            key: metadata.key(),
            member: Key::new(metadata.label(label::NAMESPACE).unwrap_or(&metadata.namespace), addon)
                .to_string(),
            ours: metadata.label(label::MADE).is_some(),
            is_hook,
            deleting: metadata.is_deleting(),
            generation: metadata.generation,
            hashes: hashes.unwrap_or_default(),
            record: record.map(|it| Record { hooks: (!it.hooks.is_null()).then_some(true).into(), ..it }),
            applied: current(APPLIED).cloned(),
            available: current(AVAILABLE).cloned(),
            healthy: current(HEALTHY).cloned(),
            probes: probes.collect(),
        }
    }
}

fn probe(manifest: &Value, status: &ManifestWorkStatus, is_hook: bool) -> Option<(String, Option<bool>)> {
    let (kind, meta) = (manifest["kind"].as_str()?, &manifest["metadata"]);
    let is_its = |entry: &&ManifestStatus| {
        let id = &entry.resource_meta;
        id.kind == kind
            && meta["name"] == id.name
            && meta["namespace"].as_str().is_none_or(|it| it == id.namespace)
    };
    let values =
        status.resource_status.manifests.iter().find(is_its).map_or(&[][..], |it| &it.status_feedback.values);
    let value = |name: &str| values.iter().find(|it| it.name == name).map(|it| &it.field_value);
    let number = |name| value(name).and_then(|it| it.integer).unwrap_or(0);
    let says = |name, word: &str| value(name).is_some_and(|it| it.string.as_deref() == Some(word));
    let good = match (manifest["apiVersion"].as_str()?, kind) {
        ("apps/v1", "Deployment") if manifest["spec"]["replicas"] != 0 => number("ReadyReplicas") > 0,
        ("apps/v1", "DaemonSet") => number("NumberReady") >= number("DesiredNumberScheduled"),
        (_, "Job") if is_hook => says("JobComplete", "True"),
        (_, "Pod") if is_hook => says("PodPhase", "Succeeded"),
        _ => return None,
    };
    Some((format!("{kind} {}", meta["name"].as_str()?), (!values.is_empty()).then_some(good)))
}

impl Work {
    pub fn is_applied(&self) -> bool {
        [&self.applied, &self.available]
            .iter()
            .all(|it| it.as_ref().is_some_and(|it| it.status == true.into()))
    }

    /// Its `Healthy` or `Applied`, if that is bad news.
    pub fn failure(&self) -> Option<&Condition> {
        self.healthy.as_ref().or(self.applied.as_ref()).filter(|it| it.status == false.into())
    }

    pub fn has_hooks(&self) -> bool {
        self.record.as_ref().is_some_and(|it| !it.hooks.is_null())
    }
}
