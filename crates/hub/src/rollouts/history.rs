//! Keeps a set's revisions, and goes back to the last complete one.
//!
//! Anyone who may write a ControllerRevision can forge one, so the hub restores only content that has the
//! hash in the set's status, and never brings back a source Secret that the set no longer names.

use std::sync::Arc;

use muster_api::names::annotation::OUTCOME;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_api::{Key, Kind, Meta};
use muster_fleet::rollout::label_of;
use muster_fleet::rollout::render::Blueprint;
use muster_fleet::rollout::report::{Mark, last_complete};
use muster_fleet::rollout::revision::{COMPLETE, KEPT, RESOURCE, Record, Revision, Rollback, record_key};
use muster_runtime::{Request, Result};
use serde_json::Value;

use super::Controller;

impl Controller<'_> {
    /// Oldest first.
    pub(super) fn history(&self, set: &Meta) -> Vec<Arc<Record>> {
        let mut records = self.records.indexed(&label_of(&set.key()));
        records.retain(|record| record.belongs_to(set));
        records.sort_by_key(|record| record.revision);
        records
    }

    /// Makes the revision the newest in the set's history.
    pub(super) async fn record(
        &self,
        set: &ManifestWorkReplicaSet,
        blueprint: &Blueprint,
    ) -> Result<Arc<Record>> {
        let (meta, history) = (&set.metadata, self.history(&set.metadata));
        let next = history.last().map_or(0, |newest| newest.revision).saturating_add(1);
        let record = match history.iter().rposition(|record| record.hash() == blueprint.hash) {
            Some(found) if found + 1 == history.len() => history[found].clone(),
            Some(found) => {
                self.edit(&history[found].metadata.key(), |record| record["revision"] = next.into()).await?
            }
            None => {
                let record = blueprint.revision.clone().record(meta, next);
                self.records.write(&Request::create(RESOURCE, &meta.namespace, &record)).await?
            }
        };
        let complete = last_complete(&set.status).map(|mark| mark.hash);
        for old in self.history(meta).iter().rev().skip(KEPT).filter(|old| Some(old.hash()) != complete) {
            self.records.delete(&old.metadata.key()).await?;
        }
        Ok(record)
    }

    /// A revision that has completed stays so, whatever happens to its clusters later.
    pub(super) async fn note_outcome(&self, record: &Record, outcome: &str) -> Result<()> {
        if ![Some(outcome), Some(COMPLETE)].contains(&record.outcome()) {
            let note = |record: &mut Value| record["metadata"]["annotations"][OUTCOME] = outcome.into();
            self.edit(&record.metadata.key(), note).await?;
        }
        Ok(())
    }

    /// Not a patch: the server would encode `data` anew, and refuse that as a change of what is immutable.
    async fn edit(&self, key: &Key, change: impl FnOnce(&mut Value)) -> Result<Arc<Record>> {
        let mut record = self.client.ask(&Request::get(RESOURCE, key)).await?;
        change(&mut record);
        self.records.write(&Request::replace(RESOURCE, key, &record)).await
    }

    /// Returns why not, if it cannot be done.
    pub(super) async fn roll_back(
        &self,
        set: &ManifestWorkReplicaSet,
        present: &Revision,
        (from, to): (Mark<'_>, Mark<'_>),
        cause: &str,
    ) -> Result<Result<(), String>> {
        let (meta, resource) = (&set.metadata, ManifestWorkReplicaSet::RESOURCE);
        let stored = self.client.get::<Record<Value>>(RESOURCE, &record_key(meta, to.hash)).await?;
        let stored = stored.and_then(|record| serde_json::from_value::<Revision>(record.data).ok());
        let target = match stored.map(|revision| revision.completed_from(present)) {
            None => return Ok(Err("its record is gone".into())),
            Some(Err(why)) => return Ok(Err(why)),
            Some(Ok(target)) if target.hash() != to.hash => {
                return Ok(Err(
                    "its record was altered, or the values of one of its Secrets have changed".into()
                ));
            }
            Some(Ok(target)) if !target.sources().is_subset(&present.sources()) => {
                return Ok(Err("it takes values from a Secret that the set no longer names".into()));
            }
            Some(Ok(target)) => target,
        };
        let message = format!("revision {} was rolled back to revision {}: {cause}", from.number, to.number);
        let mut object: Value = self.client.ask(&Request::get(resource, &meta.key())).await?;
        target.restore(&mut object, Some(&Rollback { to: to.hash.into(), message }));
        // Guarded, so that a fix that has just been applied is not undone.
        self.sets.write(&Request::replace(resource, &meta.key(), &meta.guard(object))).await?;
        tracing::info!("rolled {} back from revision {} to {}", meta.key(), from.number, to.number);
        Ok(Ok(()))
    }
}
