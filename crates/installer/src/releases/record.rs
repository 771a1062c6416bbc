//! The release that was accepted, kept in Secrets so that it is applied and repaired with no registry.
//!
//! A release counts from the write that enters it in the history, which fails if the request has changed.
//! Until then the one before it stands, so a request that was taken back is never applied.

use std::cell::RefCell;
use std::collections::BTreeSet;

use muster_api::release::version::{ClusterVersion, ClusterVersionStatus};
use muster_api::{Kind, OwnerReference};
use muster_catalog::release::{Payload, plan};
use muster_runtime::{Client, Error, Result};
use serde::{Deserialize, Serialize};

use super::upload;
use crate::vault::{self, Vault};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// As it was asked for.
    pub image: String,
    pub verified: bool,
    /// The objections that were overruled.
    pub risks: String,
    /// Capabilities that are enabled whatever the spec says.
    pub implied: BTreeSet<String>,
    pub hash: String,
    chunks: Vec<String>,
    /// The Jobs that have succeeded, by their places among the manifests.
    #[serde(default)]
    finished: RefCell<BTreeSet<usize>>,
    /// That of the release before.
    earlier: Option<Box<Record>>,
}

#[derive(Default)]
pub struct Accepted {
    pub record: Record,
    pub payload: Payload,
}

fn owner(version: &ClusterVersion) -> OwnerReference {
    let (resource, meta) = (ClusterVersion::RESOURCE, &version.metadata);
    OwnerReference {
        api_version: resource.api_version(),
        kind: resource.kind.to_string(),
        name: meta.name.clone(),
        uid: meta.uid.clone(),
        ..OwnerReference::default()
    }
}

fn vault<'a>(client: &'a Client, owner: &'a OwnerReference) -> Vault<'a> {
    Vault { client, owner, kind: "release" }
}

/// The release that the cluster runs, or is moving to.
pub async fn accepted(client: &Client, version: &ClusterVersion) -> Result<Option<Payload>> {
    Ok(Accepted::load(client, version).await?.map(|accepted| accepted.payload))
}

/// A capability that was ever enabled stays so, since nothing would remove what it installed.
pub fn enabled(version: &ClusterVersion) -> BTreeSet<String> {
    let mut enabled = plan::requested(&version.spec);
    enabled.extend(version.status.capabilities.enabled_capabilities.iter().cloned());
    enabled
}

impl Accepted {
    /// What is damaged counts as absent, and is then pulled again. What a newer muster wrote is an error.
    pub async fn load(client: &Client, version: &ClusterVersion) -> Result<Option<Self>> {
        let owner = owner(version);
        let vault = vault(client, &owner);
        let text = vault.record().await?.as_ref().and_then(vault::content).unwrap_or_default();
        let stored: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        if stored["version"].as_u64().is_some_and(|it| it != u64::from(VERSION)) {
            return Err(vault::damaged(&vault.name()));
        }
        let Ok(mut newest) = Record::deserialize(stored) else { return Ok(None) };
        let earlier = newest.earlier.take().map(|it| *it);
        for record in [newest].into_iter().chain(earlier) {
            let accepted = match vault.fetch(&record.chunks).await {
                Err(Error::Undecodable { .. }) => continue,
                payload => Self { record, payload: payload? },
            };
            if accepted.is_begun(&version.status) {
                return Ok(Some(accepted));
            }
        }
        Ok(None)
    }

    /// The chunks come first, so a crash leaves the earlier record whole.
    pub async fn save(
        &mut self,
        client: &Client,
        version: &ClusterVersion,
        earlier: Option<&Self>,
    ) -> Result<()> {
        let owner = owner(version);
        let vault = vault(client, &owner);
        (self.record.version, self.record.hash) = (VERSION, self.payload.digest());
        self.record.earlier = earlier.map(|it| Record { earlier: None, ..it.record.clone() }.into());
        self.record.chunks = vault.store(&self.payload).await?;
        vault.write_record(&self.record).await
    }

    pub fn has_finished(&self, job: usize) -> bool {
        self.record.finished.borrow().contains(&job)
    }

    /// It counts only once it is stored. Two calls must not overlap.
    pub async fn finish(&self, client: &Client, version: &ClusterVersion, job: usize) -> Result<()> {
        let (owner, mut record) = (owner(version), self.record.clone());
        record.finished.get_mut().insert(job);
        vault(client, &owner).write_record(&record).await?;
        self.record.finished.borrow_mut().insert(job);
        Ok(())
    }

    /// Deletes what was stored of earlier releases.
    pub async fn tidy(&self, client: &Client, version: &ClusterVersion) -> Result<()> {
        let owner = owner(version);
        let vault = vault(client, &owner);
        vault.sweep(&[self.record.chunks.clone(), vec![vault.name()]].concat()).await?;
        upload::sweep(client, version).await
    }

    /// Whether the history has it yet.
    pub fn is_begun(&self, status: &ClusterVersionStatus) -> bool {
        status
            .history
            .first()
            .is_some_and(|it| it.image == self.record.image && it.version == self.payload.version)
    }

    pub fn enabled(&self, version: &ClusterVersion) -> BTreeSet<String> {
        &enabled(version) | &self.record.implied
    }
}
