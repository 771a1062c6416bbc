//! Taking away what a work applied: the objects that it no longer lists, or all of them when it is deleted.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::Key;
use muster_api::names::finalizer;
use muster_api::names::work::DELETING;
use muster_api::work::{AppliedManifestWork, AppliedResource, ManifestWork};
use muster_fleet::apply::{Known, comes_last, rank};
use muster_fleet::work::{eviction, inventory, policy, record, status};
use muster_runtime::Result;
use muster_runtime::apply::Place;

use super::Works;

const RETRY: Duration = Duration::from_secs(5);

/// Inventory entries, each with where it is on this cluster, in the reverse of the order of applying.
pub(super) struct Located(Vec<(AppliedResource, Result<Option<Place>>)>);

impl Located {
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.0.iter().filter_map(|(_, place)| place.clone().ok().flatten())
    }
}

#[derive(Default)]
pub(super) struct Removed {
    pub gone: Vec<AppliedResource>,
    /// For each object that is still there, what holds it.
    pub obstacles: Vec<String>,
    /// No watch will tell us when to try again.
    pub retry: bool,
}

impl Works<'_> {
    /// The work or its record is being deleted.
    pub(super) async fn withdraw(
        &self,
        name: &str,
        work: Option<Arc<ManifestWork>>,
        record: Option<Arc<AppliedManifestWork>>,
    ) -> Result<Option<Duration>> {
        let mut leaving = work
            .clone()
            .filter(|work| work.metadata.is_deleting() && work.metadata.has_finalizer(finalizer::WORK));
        // First, because a work may hold the agent itself, and the hub then learns no more than this.
        if let Some(work) = leaving.as_mut().filter(|work| !work.status.conditions.is_true(DELETING)) {
            *work = self.report(work.clone(), status::deleting(work, &[], Timestamp::now())).await?;
        }

        if let Some(record) = record {
            let held = self.locate(inventory::holdings(&record)).await;
            self.tracker.track(name, held.places().collect());
            let removed = self.remove(name, work.as_deref(), &record, held).await?;
            if !removed.obstacles.is_empty() {
                if let Some(work) = leaving {
                    self.report(work.clone(), status::deleting(&work, &removed.obstacles, Timestamp::now()))
                        .await?;
                }
                return Ok(removed.retry.then_some(RETRY));
            }
            // Only now: the garbage collector deletes whatever still names a record that has gone.
            let key = record.metadata.key();
            let record =
                if record.metadata.is_deleting() { Some(record) } else { self.records.delete(&key).await? };
            if let Some(record) = record {
                self.records.release(&record.metadata, finalizer::APPLIED_WORK).await?;
            }
        }
        self.tracker.track(name, Vec::new());

        match leaving {
            Some(work) => {
                self.works.release(&work.metadata, finalizer::WORK).await?;
                Ok(None)
            }
            // Someone deleted the record of a work that is still wanted, so it is applied anew.
            None => {
                let gone = self.records.get(&super::record_of(self.author, name))?.is_none();
                Ok(work.filter(|work| gone && !work.metadata.is_deleting()).map(|_| Duration::ZERO))
            }
        }
    }

    pub(super) async fn locate(&self, entries: Vec<AppliedResource>) -> Located {
        let mut located = Vec::with_capacity(entries.len());
        for entry in entries {
            let place = self.place(&entry).await;
            located.push((entry, place));
        }
        located.sort_by_key(|(_, place)| match place {
            Ok(Some(place)) => Reverse(rank(&place.resource.group, &place.resource.kind)),
            _ => Reverse(0),
        });
        Located(located)
    }

    /// One object's failure does not stop the others.
    pub(super) async fn remove(
        &self,
        name: &str,
        work: Option<&ManifestWork>,
        record: &AppliedManifestWork,
        Located(entries): Located,
    ) -> Result<Removed> {
        let mut removed = Removed::default();
        let mut custom_pending = false;
        for (entry, place) in entries {
            // A custom resource's finalizer is lifted by its controller, which may be among the rest.
            let custom =
                matches!(&place, Ok(Some(place)) if comes_last(&place.resource.group, &place.resource.kind));
            if custom_pending && !custom {
                break;
            }
            let attempt = async {
                let Some(place) = place? else { return Ok(None) };
                let Known::Present(live) = self.observe(name, &place).await? else { return Ok(None) };
                let orphan = match work {
                    Some(work) => policy::orphans(&work.spec, &place.resource, &place.key),
                    None => eviction::spares(record, &entry),
                };
                let left =
                    self.engine.remove(&place, &live, (&entry.uid, &record::owner(record)), orphan).await?;
                Ok::<_, muster_runtime::Error>(left.map(|left| (place, left)))
            };
            match attempt.await {
                Ok(None) => removed.gone.push(entry),
                Ok(Some((place, (live, finalizers)))) => {
                    custom_pending |= custom && !finalizers.is_empty();
                    self.tracker.record(name, &place, &Known::Present(live));
                    removed.retry |= !self.tracker.known(&place).1;
                    removed.obstacles.push(match &finalizers[..] {
                        [] => format!("{place}, which is terminating"),
                        finalizers => format!("{place}, held by finalizer {}", finalizers.join(", ")),
                    });
                }
                Err(error) if error.is_outage() || error.is_conflict() => return Err(error),
                // Never recorded as applied, and out of our reach. If it exists after all, its owner reference removes it.
                Err(error) if error.is_denied() && entry.uid.is_empty() => removed.gone.push(entry),
                Err(error) => {
                    // Rights are checked before the path is, so a refusal can hide that the kind has gone.
                    self.engine.discovery.forget(&entry.group, &entry.version);
                    removed.retry = true;
                    removed.obstacles.push(format!(
                        "{} {}: {error}",
                        entry.resource,
                        Key::new(entry.namespace, entry.name)
                    ));
                }
            }
        }
        Ok(removed)
    }
}
