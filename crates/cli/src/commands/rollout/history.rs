//! `muster rollout history` and `undo`.
//!
//! An undo is an ordinary change of the set, made with the user's own rights and rolled out at its pace.

use jiff::Timestamp;
use muster_api::names::label::REPLICA_SET;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Key, Meta};
use muster_fleet::rollout::label_of;
use muster_fleet::rollout::revision::{COMPLETE, RESOURCE, Record, Revision};
use muster_runtime::{Client, Request, Scope};
use serde::Serialize;
use serde_json::{Value, json};

use super::{change, read};
use crate::global::Global;
use crate::output;
use crate::problem::Problem;
use crate::view::words::{age, some_of};
use crate::view::{lookup, rollout};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub revision: i64,
    hash: String,
    pub current: bool,
    /// `None` while it has neither completed nor halted.
    pub outcome: Option<String>,
    pub objects: usize,
    pub created_at: Option<Timestamp>,
}

/// Oldest first.
async fn records(client: &Client, set: &Meta) -> Result<Vec<Record<Revision>>, Problem> {
    let scope = Scope::all(RESOURCE).within(&set.namespace);
    let scope = scope.labelled(format!("{REPLICA_SET}={}", label_of(&set.key())));
    let mut records: Vec<Record<Revision>> = lookup::list(client, &scope).await?;
    records.retain(|record| record.belongs_to(set));
    records.sort_by_key(|record| record.revision);
    Ok(records)
}

pub async fn entries(client: &Client, set: &ManifestWorkReplicaSet) -> Result<Vec<Entry>, Problem> {
    let (records, hash) = (records(client, &set.metadata).await?, rollout::hash(set));
    let entries = records.iter().map(|record| Entry {
        revision: record.revision,
        hash: record.hash().into(),
        current: record.hash() == hash,
        outcome: record.outcome().map(Into::into),
        objects: record.data.manifests().len(),
        created_at: record.metadata.creation_timestamp,
    });
    Ok(entries.collect())
}

pub async fn list(client: &Client, key: &Key, global: &Global) -> Result<(), Problem> {
    let entries = entries(client, &read(client, key).await?).await?;
    global.print(&json!({"revisions": entries}), || {
        let rows = entries.iter().map(|entry| {
            [
                format!("{}{}", entry.revision, if entry.current { " (current)" } else { "" }),
                entry.outcome.as_deref().unwrap_or("-").into(),
                entry.objects.to_string(),
                age(entry.created_at, Timestamp::now()),
                entry.hash.clone(),
            ]
        });
        output::table(&["REVISION", "OUTCOME", "OBJECTS", "AGE", "HASH"], rows)
    })
}

pub async fn undo(client: &Client, key: &Key, wanted: Option<i64>, global: &Global) -> Result<(), Problem> {
    let arguments = rollout::arguments(key);
    let mut first_seen = None;
    let revision = change(client, async || {
        let mut object: Value = read(client, key).await?;
        // Manifests are kept as text, so they can only be decoded from text.
        let set: ManifestWorkReplicaSet = serde_json::from_str(&object.to_string())
            .map_err(|error| Problem::failed(format!("cannot read {key}: {error}")))?;
        let present = Revision::of(&set).map_err(Problem::failed)?;
        let hash = present.hash();
        if *first_seen.get_or_insert_with(|| hash.clone()) != hash {
            let next = format!("See `muster rollout history {arguments}`, then decide again.");
            return Err(Problem::failed(format!("{key} has just been given another revision")).next(next));
        }
        let records = records(client, &set.metadata).await?;
        let record = choose(&records, &hash, wanted).map_err(|why| {
            Problem::failed(format!("{key} {why}"))
                .next(format!("`muster rollout history {arguments}` lists them."))
        })?;
        let target = record.data.clone().completed_from(&present).map_err(|why| {
            Problem::failed(format!("revision {} cannot be restored: {why}", record.revision))
                .next("Apply that revision's manifests again.")
        })?;
        target.restore(&mut object, None);
        Ok((Request::replace(rollout::RESOURCE, key, &object), record.revision))
    })
    .await?;
    global.print(&json!({"namespace": key.namespace, "name": key.name, "toRevision": revision}), || {
        format!("{key} is going back to revision {revision}. `muster rollout status {arguments}` follows it.")
    })
}

fn choose<'a>(
    records: &'a [Record<Revision>],
    present: &str,
    wanted: Option<i64>,
) -> Result<&'a Record<Revision>, String> {
    if let Some(number) = wanted {
        return records.iter().find(|record| record.revision == number).ok_or_else(|| {
            format!("has no revision {number}, only {}", some_of(records.iter().rev().map(|r| r.revision)))
        });
    }
    let mut earlier = records.iter().rev().filter(|record| record.hash() != present);
    let complete = earlier.clone().find(|record| record.outcome() == Some(COMPLETE));
    complete.or_else(|| earlier.next()).ok_or_else(|| "has no earlier revision".into())
}
