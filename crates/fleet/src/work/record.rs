//! The AppliedManifestWork that stands for a work on its cluster and owns what the work applied.

use muster_api::names::{annotation, finalizer};
use muster_api::work::{AppliedManifestWork, ManifestWork};
use muster_api::{Key, Kind, OwnerReference};
use serde_json::{Value, json};

use crate::sha256_hex;

/// Which agent of which hub is writing.
#[derive(Clone, Debug)]
pub struct Author {
    pub hub_hash: String,
    pub agent_id: String,
}

impl Author {
    /// `server` is the hub's address exactly as the kubeconfig has it.
    pub fn new(server: &str, agent_id: &str) -> Self {
        Self { hub_hash: sha256_hex(server.as_bytes()), agent_id: agent_id.into() }
    }

    pub fn record_key(&self, work: &str) -> Key {
        Key::global(format!("{}-{work}", self.hub_hash))
    }

    /// The work that a record of this name stands for, if it is this hub's.
    pub fn work_of<'a>(&self, record: &'a str) -> Option<&'a str> {
        record.strip_prefix(&self.hub_hash)?.strip_prefix('-')
    }

    pub fn new_record(&self, work: &ManifestWork, intent: &str) -> Value {
        json!({
            "apiVersion": AppliedManifestWork::RESOURCE.api_version(),
            "kind": AppliedManifestWork::RESOURCE.kind,
            "metadata": {
                "name": self.record_key(&work.metadata.name).name,
                "labels": work.metadata.labels,
                "annotations": {annotation::INTENT: intent},
                "finalizers": [finalizer::APPLIED_WORK],
            },
            "spec": {"hubHash": self.hub_hash, "manifestWorkName": work.metadata.name, "agentID": self.agent_id},
        })
    }
}

pub fn owner(record: &AppliedManifestWork) -> OwnerReference {
    OwnerReference {
        api_version: AppliedManifestWork::RESOURCE.api_version(),
        kind: AppliedManifestWork::RESOURCE.kind.to_string(),
        name: record.metadata.name.clone(),
        uid: record.metadata.uid.clone(),
        ..OwnerReference::default()
    }
}

#[test]
fn records_are_named_after_the_servers_exact_address() {
    let author = Author::new("abc", "agent");
    let name = author.record_key("my-work").name;
    assert_eq!(name, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad-my-work");
    assert_eq!((author.work_of(&name), Author::new("abc/", "agent").work_of(&name)), (Some("my-work"), None));
}
