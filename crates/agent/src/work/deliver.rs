//! One round for a work that is wanted: secure it, note the intent, apply in order, prune, record, report.
//!
//! Each step may be the last before a crash. Nothing is applied until both the finalizer and the intent
//! are stored, so the next round always finds what is there. Writes to the hub and to the cluster that
//! do not depend on each other are made together: those two, and the inventory and the status.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::names::work::COMPLETE;
use muster_api::names::{annotation, finalizer};
use muster_api::work::{AppliedManifestWork, AppliedResource, ManifestWork};
use muster_api::{Condition, Kind};
use muster_fleet::apply::rank;
use muster_fleet::work::policy::Limits;
use muster_fleet::work::status::{self, Previous};
use muster_fleet::work::{executor, inventory, waiting};
use muster_runtime::apply::{Failure, Lack};
use muster_runtime::{Request, Result};
use serde_json::json;

use super::item::Item;
use super::object::Round;
use super::withdraw::Removed;
use super::{Memory, Works};

/// What a round leaves to be entered in the record.
struct Tally {
    record: Arc<AppliedManifestWork>,
    seen: Vec<AppliedResource>,
    pruned: Removed,
}

impl Works<'_> {
    pub(super) async fn deliver(
        &self,
        work: Arc<ManifestWork>,
        record: Option<Arc<AppliedManifestWork>>,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        let name = &work.metadata.name.clone();
        if let Some(hold) = self.hold(&work) {
            let work = self.secure(&work).await?;
            let mut status = work.status.clone();
            status.conditions.set(hold.at_generation(work.metadata.generation), Timestamp::now());
            return self.report(work, status).await.map(|_| None);
        }
        memory.begin(&work, self.arrivals.take_arrived(name));
        let mut items = self.resolve(&work, memory).await?;
        if let Some(objection) = Box::pin(self.preflight(&work, &items, memory)).await? {
            let work = self.secure(&work).await?;
            self.report(work.clone(), objection.status(&work)).await?;
            return Ok(Some(memory.recheck.pause()));
        }
        self.claim(name, Some((&work, &items)));

        let resumed = record.is_some() && memory.memos.is_empty();
        memory.record_is_unused |= record.is_none();
        let prepare = async {
            let (limits, executor) = (Limits::of(&work)?, executor::account(&work)?);
            Ok::<_, String>((limits, executor, self.note_intent(&work, record, &items).await))
        };
        let (secured, prepared) = tokio::join!(self.secure(&work), prepare);
        let work = secured?;
        memory.record_is_unused = false;

        let (mut tally, mut other_trouble) = (None, false);
        match prepared {
            Err(why) => items.iter_mut().for_each(|item| item.refuse("ManifestInvalid", why.clone())),
            Ok((limits, executor, Ok(record))) => {
                let round = Round {
                    work: &work,
                    record: &record,
                    listed: inventory::uids(&record),
                    previous: Previous::of(&work),
                    limits,
                    executor,
                    complete: work.status.conditions.is_true(COMPLETE),
                    resumed,
                };
                let pruned = self.carry_out(&round, &mut items, memory).await?;
                let seen = |item: &Item| Some(inventory::entry(&item.outcome.meta, item.uid.as_ref()?));
                other_trouble = pruned.retry;
                tally = Some(Tally { record, seen: items.iter().filter_map(seen).collect(), pruned });
            }
            Ok((.., Err(error))) => match Failure::from_error(error) {
                Failure::Passing(error) => return Err(error),
                failure => {
                    let failure =
                        Failure::Refused(format!("its AppliedManifestWork cannot be written: {failure}"));
                    items.iter_mut().for_each(|item| item.fail(&failure));
                    other_trouble = true;
                }
            },
        }

        self.arrivals.wait_for(name, memory.failures.values().filter_map(Failure::lack).cloned().collect());
        self.inquiry
            .keep_only(name, &items.iter().filter_map(|item| item.suspect.as_ref()).collect::<Vec<_>>());
        let recheck = items.iter().filter_map(|item| item.recheck).chain(memory.end(other_trouble)).min();
        let only_kinds_lacking =
            !memory.failures.is_empty() && memory.failures.values().all(|f| f.lack() == Some(&Lack::Kind));
        if only_kinds_lacking && memory.defining_until.is_some_and(|until| Instant::now() < until) {
            self.enter(tally).await?;
        } else {
            let outcomes: Vec<_> = items.into_iter().map(|item| item.outcome).collect();
            let status = status::delivered(&work, &outcomes, Timestamp::now());
            // Its completion has just been withdrawn, so there may be things to apply.
            let resumes = work.status.conditions.is_true(COMPLETE) && !status.conditions.is_true(COMPLETE);
            let (entered, reported) = tokio::join!(self.enter(tally), self.report(work, status));
            entered.and(reported)?;
            memory.reported();
            if resumes {
                return Ok(Some(Duration::ZERO));
            }
        }
        Ok(recheck.map(|at| at.saturating_duration_since(Instant::now())))
    }

    /// Returns the work with our finalizer on it.
    async fn secure(&self, work: &Arc<ManifestWork>) -> Result<Arc<ManifestWork>> {
        if work.metadata.has_finalizer(finalizer::WORK) {
            return Ok(work.clone());
        }
        let finalizers = work.metadata.finalizers_with(finalizer::WORK);
        self.works.write(&Request::amend(&**work, json!({"metadata": {"finalizers": finalizers}}))).await
    }

    /// What to say if the work has to wait for others. Any change of theirs then wakes it.
    fn hold(&self, work: &ManifestWork) -> Option<Condition> {
        let name = &work.metadata.name;
        self.waiting.lock().remove(name);
        let all = waiting::may_have_to_wait(work).then(|| self.works.all())?;
        let hold = waiting::hold(work, &all.iter().map(|work| &**work).collect::<Vec<_>>())?;
        self.waiting.lock().insert(name.clone());
        Some(hold)
    }

    async fn note_intent(
        &self,
        work: &ManifestWork,
        record: Option<Arc<AppliedManifestWork>>,
        items: &[Item],
    ) -> Result<Arc<AppliedManifestWork>> {
        let wanted: Vec<_> = items
            .iter()
            .filter(|item| item.target.is_some())
            .map(|item| inventory::entry(&item.outcome.meta, ""))
            .collect();
        let Some(record) = record else {
            let record = self.author.new_record(work, &inventory::encode_intent(&wanted));
            return self.records.write(&Request::create(AppliedManifestWork::RESOURCE, "", &record)).await;
        };
        let intent = inventory::widened_intent(&record, &wanted);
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

    /// Brings the inventory and the intent up to date.
    async fn enter(&self, tally: Option<Tally>) -> Result<()> {
        let Some(Tally { mut record, seen, pruned }) = tally else { return Ok(()) };
        let listed = inventory::updated(&record.status.applied_resources, &seen, &pruned.gone);
        if listed != record.status.applied_resources {
            let patch = json!({"status": {"appliedResources": listed}});
            record = self.records.write(&Request::amend(&*record, patch).status()).await?;
        }
        let intent = inventory::narrowed_intent(&record, &pruned.gone);
        self.write_intent(record, intent).await.map(drop)
    }

    /// Applies and prunes.
    async fn carry_out(&self, round: &Round<'_>, items: &mut [Item], memory: &mut Memory) -> Result<Removed> {
        let name = &round.work.metadata.name;
        let metas: Vec<_> = items.iter().map(|item| item.outcome.meta.clone()).collect();
        let held: Vec<AppliedResource> =
            if round.complete { Vec::new() } else { inventory::holdings(round.record) };
        let unwanted = self.locate(inventory::unwanted(&held, &metas)).await;
        let applied: Vec<_> =
            items.iter().filter_map(|item| Some(item.target.as_ref()?.place.clone())).collect();
        self.tracker.track(name, applied.iter().cloned().chain(unwanted.places()).collect());

        let mut order: Vec<_> = items.iter_mut().collect();
        order.sort_by_key(|item| rank(&item.outcome.meta.group, &item.outcome.meta.kind));
        for item in order {
            if let Some(target) = item.target.take() {
                self.tend(round, &target, item, memory).await?;
            }
        }
        memory.keep_only(&applied);

        let pruned = self.remove(name, Some(round.work), round.record, unwanted).await?;
        if pruned.obstacles.is_empty() {
            self.tracker.track(name, applied);
        }
        // What is being pruned has no entry in the status, so the first manifest that is well speaks for it.
        if let Some(item) = items
            .iter_mut()
            .find(|item| item.outcome.health == Some(status::Health::Ready))
            .filter(|_| !pruned.obstacles.is_empty())
        {
            item.outcome.health = Some(status::Health::Settling(format!(
                "Still to be pruned: {}",
                pruned.obstacles.join("; ")
            )));
        }
        Ok(pruned)
    }
}
