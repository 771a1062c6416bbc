//! What a work's status already says.

use std::collections::HashMap;

use muster_api::names::work::{APPLIED, COMPLETE};
use muster_api::work::{ManifestStatus, ManifestWork, ResourceMeta};

/// Whether the status says that this generation's manifest at `ordinal` was applied.
pub fn reported_applied(work: &ManifestWork, ordinal: usize) -> bool {
    let current = work.status.conditions.get(APPLIED).and_then(|c| c.observed_generation)
        == Some(work.metadata.generation);
    let entry = work.status.resource_status.manifests.get(ordinal);
    current
        && entry.is_some_and(|e| e.resource_meta.ordinal as usize == ordinal && e.conditions.is_true(APPLIED))
}

/// The entries of a work's status, by the object that each is about.
pub struct Previous<'a>(HashMap<[&'a str; 4], &'a ManifestStatus>);

impl<'a> Previous<'a> {
    pub fn of(work: &'a ManifestWork) -> Self {
        Self(
            work.status
                .resource_status
                .manifests
                .iter()
                .map(|entry| (Self::identity(&entry.resource_meta), entry))
                .collect(),
        )
    }

    pub fn get(&self, meta: &ResourceMeta) -> Option<&'a ManifestStatus> {
        let entries: &HashMap<[&str; 4], _> = &self.0;
        entries.get(&Self::identity(meta)).copied()
    }

    pub fn is_complete(&self, meta: &ResourceMeta) -> bool {
        self.get(meta).is_some_and(|entry| entry.conditions.is_true(COMPLETE))
    }

    fn identity(meta: &ResourceMeta) -> [&str; 4] {
        [&meta.group, &meta.kind, &meta.namespace, &meta.name]
    }
}
