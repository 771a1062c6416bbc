//! Releases in OpenShift's layout, and every decision about them.
//!
//! A [`Payload`] is what a release holds. [`admission`] says whether a cluster may move to it, [`plan`] in
//! which order, and [`gate`] when a component is done.

pub mod admission;
pub mod build;
pub mod gate;
pub mod graph;
pub mod plan;
mod read;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use muster_api::Resource;
use muster_api::release::GROUP;
use muster_api::release::names::annotation::{CAPABILITY, DELETE, KEEP_STATUS};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::read::{Damage, is_release};
use crate::text;

pub const FOLDER: &str = "release-manifests";
pub const METADATA: &str = "release-metadata";
pub const IMAGES: &str = "image-references";
/// Beside the manifests, if the release has one.
pub const PORT_REGISTRY: &str = "host-port-registry.md";
const METADATA_KIND: &str = "cincinnati-metadata-v0";
/// The run level of files whose names give none.
pub const LAST_LEVEL: &str = "Last";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    pub version: String,
    /// The versions that may be updated to this one. None means any.
    pub previous: Vec<String>,
    pub url: String,
    /// By the names that the release gives them.
    pub images: BTreeMap<String, String>,
    /// In the order of their files' names.
    pub manifests: Vec<Manifest>,
    /// The text of its host-port registry.
    pub port_registry: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub file: String,
    pub line: usize,
    pub object: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// `Deployment shop/api`.
impl fmt::Display for Identity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

/// The run level and component in `0000_LEVEL_COMPONENT_REST`.
fn position(file: &str) -> Option<(&str, &str)> {
    let (level, rest) = file.strip_prefix("0000_")?.split_once('_')?;
    let (component, _) = rest.split_once('_')?;
    let numeric = (1..=9).contains(&level.len()) && level.bytes().all(|byte| byte.is_ascii_digit());
    (numeric && is_component(component)).then_some((level, component))
}

fn is_component(name: &str) -> bool {
    name.split('-').all(|word| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

impl Payload {
    /// Of its manifests, wherever they came from.
    pub fn digest(&self) -> String {
        let digest = Sha256::digest(json!(self.manifests).to_string());
        digest[..8].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl Manifest {
    pub fn id(&self) -> Identity<'_> {
        let (object, meta) = (&self.object, &self.object["metadata"]);
        Identity {
            group: Resource::split_api_version(text(&object["apiVersion"])).0,
            kind: text(&object["kind"]),
            namespace: text(&meta["namespace"]),
            name: text(&meta["name"]),
        }
    }

    pub fn origin(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    /// Its run level and its component.
    pub fn position(&self) -> (&str, &str) {
        position(&self.file).unwrap_or((LAST_LEVEL, "others"))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.object["metadata"]["annotations"][key].as_str()
    }

    pub fn is_marked(&self, annotation: &str) -> bool {
        self.annotation(annotation) == Some("true")
    }

    pub fn is_deleted(&self) -> bool {
        self.is_marked(DELETE)
    }

    pub fn is_operator(&self) -> bool {
        matches!(self.id(), Identity { group: GROUP, kind: "ClusterOperator", .. }) && !self.is_deleted()
    }

    /// A ClusterOperator whose status the installer writes.
    pub fn is_kept(&self) -> bool {
        self.is_operator() && self.is_marked(KEEP_STATUS)
    }

    /// It keeps pods running.
    pub fn is_workload(&self) -> bool {
        matches!(self.id(), Identity { group: "apps", kind: "Deployment" | "DaemonSet" | "StatefulSet", .. })
            && !self.is_deleted()
    }

    pub fn capabilities(&self) -> impl Iterator<Item = &str> {
        self.annotation(CAPABILITY).unwrap_or_default().split('+').filter(|name| !name.is_empty())
    }

    pub fn is_enabled(&self, enabled: &BTreeSet<String>) -> bool {
        self.capabilities().all(|name| enabled.contains(name))
    }
}
