//! The fleet as the hub shows it: slim readings of clusters and works, and what they mean.
//!
//! These types decode only what is shown, never a manifest, so that a whole fleet fits in memory.

pub mod cluster;
pub mod findings;
pub mod kind;
pub mod lookup;
pub mod object;
pub mod placement;
pub mod rollout;
pub mod set;
pub mod words;
pub mod work;

use jiff::Timestamp;
use muster_api::{Condition, Conditions};
use serde::{Deserialize, Deserializer, Serialize};

/// Metadata without labels and annotations, where kubectl keeps a copy of the whole object.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Vec<String>,
    /// When anything but the status was last written. Nothing else dates a generation.
    #[serde(rename = "managedFields", deserialize_with = "last_edit")]
    pub edited: Option<Timestamp>,
}

fn last_edit<'de, D: Deserializer<'de>>(entries: D) -> Result<Option<Timestamp>, D::Error> {
    #[derive(Deserialize)]
    struct Entry {
        time: Option<Timestamp>,
        subresource: Option<String>,
    }
    let entries = Vec::<Entry>::deserialize(entries)?;
    Ok(entries.into_iter().filter(|entry| entry.subresource.is_none()).filter_map(|entry| entry.time).max())
}

/// Conditions that are all True, for generation 0, of an object that was read as a row.
fn met(kinds: &[&str]) -> Conditions {
    let mut conditions = Conditions::default();
    kinds.iter().for_each(|kind| {
        conditions.set(Condition::new(kind, true, "", "").at_generation(0), Timestamp::UNIX_EPOCH)
    });
    conditions
}

/// Something that is wrong, worded to follow the name of its cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Trouble {
    /// A stable code, for programs.
    pub cause: &'static str,
    pub summary: String,
    pub remedy: String,
}

impl Trouble {
    pub fn new(cause: &'static str, summary: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause, summary: summary.into(), remedy: remedy.into() }
    }
}

/// Small clusters and works for tests, all made at second 0.
#[cfg(test)]
pub mod samples {
    use jiff::Timestamp;
    use muster_api::names::cluster::{ACCEPTED, AVAILABLE, JOINED};
    use serde_json::{Value, json};

    use super::cluster::Cluster;
    use super::work::Work;

    pub const READY: [(&str, &str); 3] = [(ACCEPTED, "True"), (JOINED, "True"), (AVAILABLE, "True")];
    pub const SILENT: [(&str, &str); 3] = [(ACCEPTED, "True"), (JOINED, "True"), (AVAILABLE, "Unknown")];
    pub const DELIVERED: [(&str, &str); 2] = [("Applied", "True"), ("Available", "True")];

    pub fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Conditions of generation 1, whose messages read "TYPE is STATUS".
    pub fn conditions(list: &[(&str, &str)]) -> Value {
        let one = |(kind, status): &(&str, &str)| {
            json!({"type": kind, "status": status, "reason": "Because", "message": format!("{kind} is {status}"),
                   "lastTransitionTime": at(0), "observedGeneration": 1})
        };
        list.iter().map(one).collect()
    }

    pub fn cluster(name: &str, accepted: bool, list: &[(&str, &str)]) -> Cluster {
        serde_json::from_value(json!({
            "metadata": {"name": name, "creationTimestamp": at(0)},
            "spec": {"hubAcceptsClient": accepted},
            "status": {"conditions": conditions(list), "version": {"kubernetes": "v1.34.1"}},
        }))
        .unwrap()
    }

    pub fn work<R: Default + serde::de::DeserializeOwned>(cluster: &str, list: &[(&str, &str)]) -> Work<R> {
        serde_json::from_value(json!({
            "metadata": {"name": "shop", "namespace": cluster, "uid": "u", "generation": 1, "creationTimestamp": at(0)},
            "status": {"conditions": conditions(list)},
        }))
        .unwrap()
    }
}
