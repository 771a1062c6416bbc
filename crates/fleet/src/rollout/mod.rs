//! Rollouts: which clusters get a ManifestWorkReplicaSet's template next, and what to say about it.
//!
//! [`pace`] knows only strategies and the states of clusters, so that other rollouts can use it.
//! [`plan`] applies it to a set's placements and works, and [`report`] words the result.

pub mod approval;
pub mod choice;
pub mod pace;
pub mod plan;
pub mod progress;
pub mod render;
pub mod report;
pub mod revision;
pub mod work;

use muster_api::Key;
use serde_json::Value;

/// What the works and revisions of a set are labelled with.
pub fn label_of(set: &Key) -> String {
    format!("{}.{}", set.namespace, set.name)
}

/// A namespace has no dots, so the first one ends it.
pub fn set_of(label: &str) -> Option<Key> {
    label.split_once('.').map(|(namespace, name)| Key::new(namespace, name))
}

/// 80 bits of SHA-256. It is stored, so it must not change between versions.
pub(crate) fn hash(value: &Value) -> String {
    crate::sha256_hex(value.to_string().as_bytes())[..20].to_owned()
}

/// The first few items, and how many more there are.
pub(crate) fn some_of(items: impl IntoIterator<Item = String>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(3).collect::<Vec<_>>().join("; ");
    match items.count() {
        0 => shown,
        more => format!("{shown}; and {more} more"),
    }
}
