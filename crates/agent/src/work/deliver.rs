//! One round for a work that is wanted: claim it, note the intent, apply in order, prune, record, report.
//!
//! Each step may be the last before a crash. The finalizer and the intent come before anything is
//! applied, and the status comes after the inventory, so the next round always finds what is there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::Kind;
use muster_api::builtin::CRD;
use muster_api::names::{annotation, finalizer, label};
use muster_api::work::{AppliedManifestWork, AppliedResource, Manifest, ManifestWork, ResourceMeta};
use muster_fleet::apply::{Desired, Known, Memo, Step, rank};
use muster_fleet::work::status::{self, Outcome, Presence};
use muster_fleet::work::{inventory, policy, record};
use muster_runtime::apply::{Failure, Lack, Target};
use muster_runtime::{Request, Result};
use serde_json::json;

use super::{Memory, POLL, Works};

/// How long a new CRD may take to be served before its instances are reported as failed.
const ESTABLISHING: Duration = Duration::from_secs(3);

/// One manifest on its way through a round.
struct Item {
    meta: ResourceMeta,
    target: Option<Target>,
    presence: Presence,
    uid: Option<String>,
    recheck: Option<Instant>,
}

impl Works<'_> {
    pub(super) async fn deliver(
        &self,
        mut work: Arc<ManifestWork>,
        record: Option<Arc<AppliedManifestWork>>,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        let name = &work.metadata.name.clone();
        if !work.metadata.has_finalizer(finalizer::WORK) {
            let finalizers = work.metadata.finalizers_with(finalizer::WORK);
            work = self
                .works
                .write(&Request::amend(&*work, json!({"metadata": {"finalizers": finalizers}})))
                .await?;
        }
        memory.begin(&work, self.arrivals.take_arrived(name));
        let mut items = self.resolve(&work, memory).await?;

        let wanted: Vec<_> = items
            .iter()
            .filter(|item| item.target.is_some())
            .map(|item| inventory::entry(&item.meta, ""))
            .collect();
        let mut other_trouble = false;
        match self.note_intent(&work, record, &wanted).await.map_err(Failure::from_error) {
            Ok(record) => other_trouble = !self.carry_out(&work, record, &mut items, memory).await?,
            Err(Failure::Passing(error)) => return Err(error),
            Err(failure) => {
                let failure =
                    Failure::Refused(format!("its AppliedManifestWork cannot be written: {failure}"));
                memory.failures.extend((0..items.len()).map(|ordinal| (ordinal, failure.clone())));
            }
        }

        self.arrivals.wait_for(name, memory.failures.values().filter_map(Failure::lack).cloned().collect());
        let recheck = items.iter().filter_map(|item| item.recheck).chain(memory.end(other_trouble)).min();
        let only_kinds_lacking =
            !memory.failures.is_empty() && memory.failures.values().all(|f| f.lack() == Some(&Lack::Kind));
        if !(only_kinds_lacking && memory.defining_until.is_some_and(|until| Instant::now() < until)) {
            let outcome = |(ordinal, item): (usize, Item)| Outcome {
                meta: item.meta,
                failure: memory.failures.get(&ordinal).map(explain),
                presence: item.presence,
            };
            let outcomes: Vec<_> = items.into_iter().enumerate().map(outcome).collect();
            let status = status::delivered(&work, &outcomes, Timestamp::now());
            self.report(work, status).await?;
        }
        Ok(recheck.map(|at| at.saturating_duration_since(Instant::now())))
    }

    async fn resolve(&self, work: &ManifestWork, memory: &mut Memory) -> Result<Vec<Item>> {
        let mut items = Vec::with_capacity(work.spec.workload.manifests.len());
        let mut first_with = HashMap::new();
        for (ordinal, manifest) in work.spec.workload.manifests.iter().enumerate() {
            let mut meta = ResourceMeta { ordinal: ordinal as i32, ..ResourceMeta::default() };
            let resolved = async {
                let desired = parse(manifest)?;
                (meta.group, meta.version, meta.kind) =
                    (desired.group.clone(), desired.version.clone(), desired.kind.clone());
                (meta.namespace, meta.name) = (desired.key.namespace.clone(), desired.key.name.clone());
                if let Some(failure) =
                    memory.failures.get(&ordinal).filter(|failure| failure.lack() == Some(&Lack::Kind))
                {
                    return Err(failure.clone());
                }
                let target = self.engine.resolve(desired).await?;
                (meta.resource, meta.namespace) =
                    (target.place.resource.plural.to_string(), target.place.key.namespace.clone());
                match *first_with
                    .entry((meta.group.clone(), meta.resource.clone(), target.place.key.clone()))
                    .or_insert(ordinal)
                {
                    first if first == ordinal => Ok(target),
                    first => Err(Failure::Refused(format!(
                        "manifest {first} is the same object; remove one of the two"
                    ))),
                }
            };
            let target = memory.attempt(ordinal, resolved.await)?;
            items.push(Item { meta, target, presence: Presence::Unidentified, uid: None, recheck: None });
        }
        Ok(items)
    }

    async fn note_intent(
        &self,
        work: &ManifestWork,
        record: Option<Arc<AppliedManifestWork>>,
        wanted: &[AppliedResource],
    ) -> Result<Arc<AppliedManifestWork>> {
        let Some(record) = record else {
            let record = self.author.new_record(work, &inventory::encode_intent(wanted));
            return self.records.write(&Request::create(AppliedManifestWork::RESOURCE, "", &record)).await;
        };
        let intent = inventory::widened_intent(&record, wanted);
        self.write_intent(record, intent).await
    }

    async fn write_intent(
        &self,
        record: Arc<AppliedManifestWork>,
        intent: Option<String>,
    ) -> Result<Arc<AppliedManifestWork>> {
        let Some(intent) = intent else { return Ok(record) };
        self.records
            .write(&Request::amend(
                &*record,
                json!({"metadata": {"annotations": {annotation::INTENT: intent}}}),
            ))
            .await
    }

    /// Applies, prunes and updates the inventory. Returns false if something could not be pruned.
    async fn carry_out(
        &self,
        work: &ManifestWork,
        mut record: Arc<AppliedManifestWork>,
        items: &mut [Item],
        memory: &mut Memory,
    ) -> Result<bool> {
        let name = &work.metadata.name;
        let metas: Vec<_> = items.iter().map(|item| item.meta.clone()).collect();
        let unwanted = self.locate(inventory::unwanted(&inventory::holdings(&record), &metas)).await;
        let applied = items.iter().filter_map(|item| Some(item.target.as_ref()?.place.clone()));
        self.tracker.track(name, applied.clone().chain(unwanted.places()).collect());
        let applied: Vec<_> = applied.collect();

        let mut memos = HashMap::with_capacity(applied.len());
        let mut order: Vec<_> = items.iter_mut().enumerate().collect();
        order.sort_by_key(|(_, item)| rank(&item.meta.group, &item.meta.kind));
        for (ordinal, item) in order {
            self.converge(work, &record, ordinal, item, memory).await?;
        }
        memos.extend(applied.iter().filter_map(|place| memory.memos.remove_entry(place)));
        memory.memos = memos;

        let pruned = self.remove(name, Some(work), &record, unwanted).await?;
        if pruned.obstacles.is_empty() {
            self.tracker.track(name, applied);
        }
        let seen: Vec<_> =
            items.iter().filter_map(|item| Some(inventory::entry(&item.meta, item.uid.as_ref()?))).collect();
        let listed = inventory::updated(&record.status.applied_resources, &seen, &pruned.gone);
        if listed != record.status.applied_resources {
            record = self
                .records
                .write(&Request::amend(&*record, json!({"status": {"appliedResources": listed}})).status())
                .await?;
        }
        let intent = inventory::narrowed_intent(&record, &pruned.gone);
        self.write_intent(record, intent).await?;
        pruned.obstacles.iter().for_each(|obstacle| tracing::info!("work {name} is pruning {obstacle}"));
        Ok(!pruned.retry)
    }

    async fn converge(
        &self,
        work: &ManifestWork,
        record: &AppliedManifestWork,
        ordinal: usize,
        item: &mut Item,
        memory: &mut Memory,
    ) -> Result<()> {
        let Some(target) = &item.target else { return Ok(()) };
        let (name, place) = (&work.metadata.name, &target.place);
        let mut converged = None;
        if !memory.failures.contains_key(&ordinal) {
            let attempt = async {
                let policy = policy::policy(work, &record::owner(record), &place.resource, &place.key);
                let policy = policy.map_err(|unsupported| Failure::Refused(unsupported.to_string()))?;
                let fresh = || {
                    if status::reported_applied(work, ordinal) { Memo::reported() } else { Memo::default() }
                };
                let memo = memory.memos.entry(place.clone()).or_insert_with(fresh);
                if memo.needs_read(&policy.mode) {
                    self.tracker.listed(place).await;
                }
                self.engine.converge(target, &policy, self.tracker.known(place).0, memo).await
            };
            let attempt = attempt.await;
            converged = memory.attempt(ordinal, attempt)?;
        }

        let known = match converged {
            Some(done) => {
                match done.step {
                    Step::Repair => {
                        tracing::info!("work {name} restored {place}, which had been changed or deleted")
                    }
                    Step::Hold(until) => item.recheck = Some(until),
                    Step::Apply if done.created && place.resource.kind == CRD.kind => {
                        memory.defining_until = Some(Instant::now() + ESTABLISHING);
                    }
                    Step::Apply | Step::Keep => {}
                }
                self.tracker.record(name, place, &done.known);
                item.uid = done.known.live().map(|live| live.uid.to_string());
                Ok(done.known)
            }
            None => self.observe(name, place).await,
        };
        item.presence = match known {
            Ok(Known::Present(_)) => Presence::Exists,
            Ok(_) => Presence::Missing,
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => Presence::Unreadable(error.to_string()),
        };
        if !self.tracker.known(place).1 {
            item.recheck = item.recheck.or(Some(Instant::now() + POLL));
        }
        Ok(())
    }
}

impl Memory {
    /// Keeps a manifest's failure. One that says nothing about the manifest ends the round instead.
    fn attempt<T>(&mut self, ordinal: usize, outcome: Result<T, Failure>) -> Result<Option<T>> {
        match outcome {
            Ok(done) => Ok(Some(done)),
            Err(Failure::Passing(error)) => Err(error),
            Err(failure) => {
                self.failures.insert(ordinal, failure);
                Ok(None)
            }
        }
    }
}

fn parse(manifest: &Manifest) -> Result<Desired, Failure> {
    let refused = |error: &dyn std::error::Error| Failure::Refused(error.to_string());
    Desired::parse(serde_json::from_str(manifest.0.get()).map_err(|error| refused(&error))?)
        .map_err(|error| refused(&error))
}

fn explain(failure: &Failure) -> String {
    match failure {
        Failure::NotAllowed(refusal) => {
            format!(
                "{refusal}; give the agent this right with a ClusterRole labelled {}=true",
                label::AGGREGATE_TO_WORK
            )
        }
        other => other.to_string(),
    }
}
