//! The work that a revision gives for one cluster, before any values are sealed into it.

use std::collections::BTreeMap;

use muster_api::cluster::ManagedCluster;
use muster_api::data::Secret;
use muster_api::names::annotation::{AGENT_KEY, SECRET_FROM, VARIATIONS};
use muster_api::names::cluster::FEATURES;
use muster_api::names::label::{REPLICA_SET, WORK_PLACEMENT};
use muster_api::{Key, Meta};
use serde_json::{Value, json};

use super::revision::{Revision, is_secret, place, source};
use super::{hash, label_of};
use crate::variation::Variations;
use crate::work::features;

/// A revision whose parts have been checked.
pub struct Blueprint {
    pub revision: Revision,
    pub hash: String,
    /// Those that go onto the works.
    pub annotations: BTreeMap<String, String>,
    variations: Variations,
}

pub struct Rendered {
    pub spec: Value,
    /// Changes whenever the work must be written again.
    pub content: String,
    /// Changes whenever its values must be sealed again. Empty if it takes none from the hub.
    pub sealed: String,
}

impl Blueprint {
    pub fn new(revision: Revision) -> Result<Self, String> {
        if revision.manifests().is_empty() {
            return Err("the template has no manifests".into());
        }
        for manifest in revision.manifests().iter().filter(|manifest| source(manifest).is_some()) {
            if !is_secret(manifest) || manifest.get("data").or(manifest.get("stringData")).is_some() {
                let key = place(manifest);
                return Err(format!(
                    "{key} has {SECRET_FROM}, so it must be a Secret without values of its own"
                ));
            }
        }
        let mut annotations = revision.annotations.clone();
        let variations = annotations.remove(VARIATIONS).map(|text| Variations::parse(&text));
        let variations = variations.transpose().map_err(|error| error.to_string())?.unwrap_or_default();
        Ok(Self { hash: revision.hash(), revision, annotations, variations })
    }

    /// `sources` is the [`fingerprint`] of the Secrets that the revision names. An error says why this
    /// cluster cannot have the work.
    pub fn render(&self, cluster: Option<&ManagedCluster>, sources: &str) -> Result<Rendered, String> {
        let mut manifests = self.revision.manifests().to_vec();
        let sealed =
            manifests.iter().any(|manifest| source(manifest).is_some() || features::is_sealed(manifest));
        match cluster {
            Some(cluster) => {
                features::refusal(cluster, &self.annotations, sealed).map_or(Ok(()), Err)?;
                self.variations.apply(cluster, &mut manifests).map_err(|error| error.to_string())?;
            }
            None if sealed || !self.revision.annotations.is_empty() => {
                return Err("the hub has no such ManagedCluster".into());
            }
            None => {}
        }
        let sourced: Vec<_> = manifests.iter().filter(|manifest| source(manifest).is_some()).collect();
        let sealed = match cluster.and_then(|cluster| cluster.metadata.annotation(AGENT_KEY)) {
            _ if sourced.is_empty() => String::new(),
            Some(key) => hash(&json!([sourced, sources, key])),
            None => return Err(format!("it has no {AGENT_KEY} to seal values to")),
        };
        let mut spec = self.revision.template.clone();
        spec["workload"]["manifests"] = manifests.into();
        Ok(Rendered { content: hash(&json!([spec, self.annotations, sealed])), spec, sealed })
    }
}

/// Stands for the values of Secrets. Their UIDs salt it, so that it cannot be used to test guesses.
pub fn fingerprint<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> String {
    hash(&secrets.into_iter().map(|secret| json!([secret.metadata.uid, secret.data])).collect())
}

/// A digest of all that rendering reads of a cluster.
pub fn facts(cluster: &ManagedCluster) -> u64 {
    let claims: Vec<_> =
        cluster.status.cluster_claims.iter().map(|claim| (&claim.name, &claim.value)).collect();
    let features = cluster.status.conditions.get(FEATURES).map(|condition| &condition.message);
    let meta = &cluster.metadata;
    crate::digest(&(&meta.labels, claims, features, meta.annotation(AGENT_KEY), meta.is_deleting()))
}

/// The labels of the works that a set makes for a placement, and their hash.
pub fn labels(set: &Meta, placement: &str) -> (Value, String) {
    let mut labels = json!(set.labels);
    labels[REPLICA_SET] = label_of(&set.key()).into();
    labels[WORK_PLACEMENT] = placement.into();
    let hash = hash(&labels);
    (labels, hash)
}

/// Shaped like a generated name, but always the same, so that a repeated creation makes no second work.
pub fn work_name(set: &Key) -> String {
    format!("{}-{}", set.name, &hash(&label_of(set).into())[..5])
}
