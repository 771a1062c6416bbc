//! One round for a work that is wanted: claim it, note the intent, apply in order, prune, record, report.
//!
//! Each step may be the last before a crash. The finalizer and the intent come before anything is
//! applied, and the status comes after the inventory, so the next round always finds what is there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::Kind;
use muster_api::names::work::COMPLETE;
use muster_api::names::{annotation, finalizer};
use muster_api::work::{AppliedManifestWork, AppliedResource, ManifestWork};
use muster_fleet::apply::rank;
use muster_fleet::work::policy::Limits;
use muster_fleet::work::status::{self, Previous};
use muster_fleet::work::{executor, inventory, waiting};
use muster_runtime::apply::{Failure, Lack};
use muster_runtime::{Request, Result};
use serde_json::json;

use super::item::Item;
use super::object::Round;
use super::{Memory, Works};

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
        if self.wait(&work).await? {
            return Ok(None);
        }
        memory.begin(&work, self.arrivals.take_arrived(name));
        let mut items = self.resolve(&work, memory).await?;
        self.claim(name, Some((&work, &items)));

        let mut other_trouble = false;
        match (Limits::of(&work), executor::account(&work).map_err(str::to_owned)) {
            (Err(why), _) | (_, Err(why)) => {
                items.iter_mut().for_each(|item| item.refuse("ManifestInvalid", why.clone()))
            }
            (Ok(limits), Ok(executor)) => {
                let resumed = record.is_some() && memory.memos.is_empty();
                match self.note_intent(&work, record, &items).await.map_err(Failure::from_error) {
                    Ok(record) => {
                        let complete = work.status.conditions.is_true(COMPLETE);
                        let round = Round {
                            work: &work,
                            record: &record,
                            previous: Previous::of(&work),
                            limits,
                            executor,
                            complete,
                            resumed,
                        };
                        other_trouble = !self.carry_out(&round, record.clone(), &mut items, memory).await?;
                    }
                    Err(Failure::Passing(error)) => return Err(error),
                    Err(failure) => {
                        let failure =
                            Failure::Refused(format!("its AppliedManifestWork cannot be written: {failure}"));
                        items.iter_mut().for_each(|item| item.fail(&failure));
                        other_trouble = true;
                    }
                }
            }
        }

        self.arrivals.wait_for(name, memory.failures.values().filter_map(Failure::lack).cloned().collect());
        let recheck = items.iter().filter_map(|item| item.recheck).chain(memory.end(other_trouble)).min();
        let only_kinds_lacking =
            !memory.failures.is_empty() && memory.failures.values().all(|f| f.lack() == Some(&Lack::Kind));
        if !(only_kinds_lacking && memory.defining_until.is_some_and(|until| Instant::now() < until)) {
            let outcomes: Vec<_> = items.into_iter().map(|item| item.outcome).collect();
            let status = status::delivered(&work, &outcomes, Timestamp::now());
            // Its completion has just been withdrawn, so there may be things to apply.
            let resumes = work.status.conditions.is_true(COMPLETE) && !status.conditions.is_true(COMPLETE);
            self.report(work, status).await?;
            memory.reported();
            if resumes {
                return Ok(Some(Duration::ZERO));
            }
        }
        Ok(recheck.map(|at| at.saturating_duration_since(Instant::now())))
    }

    /// Returns whether the work has to wait for others, having said so in its status.
    async fn wait(&self, work: &Arc<ManifestWork>) -> Result<bool> {
        let name = &work.metadata.name;
        self.waiting.lock().remove(name);
        if !waiting::may_have_to_wait(work) {
            return Ok(false);
        }
        let all = self.works.all();
        let Some(hold) = waiting::hold(work, &all.iter().map(|work| &**work).collect::<Vec<_>>()) else {
            return Ok(false);
        };
        self.waiting.lock().insert(name.clone());
        let mut status = work.status.clone();
        status.conditions.set(hold.at_generation(work.metadata.generation), Timestamp::now());
        self.report(work.clone(), status).await.map(|_| true)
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

    /// Applies, prunes and updates the inventory. Returns false if something could not be pruned.
    async fn carry_out(
        &self,
        round: &Round<'_>,
        mut record: Arc<AppliedManifestWork>,
        items: &mut [Item],
        memory: &mut Memory,
    ) -> Result<bool> {
        let name = &round.work.metadata.name;
        let metas: Vec<_> = items.iter().map(|item| item.outcome.meta.clone()).collect();
        let held: Vec<AppliedResource> =
            if round.complete { Vec::new() } else { inventory::holdings(&record) };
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

        let pruned = self.remove(name, Some(round.work), &record, unwanted).await?;
        if pruned.obstacles.is_empty() {
            self.tracker.track(name, applied);
        }
        let seen: Vec<_> = items
            .iter()
            .filter_map(|item| Some(inventory::entry(&item.outcome.meta, item.uid.as_ref()?)))
            .collect();
        let listed = inventory::updated(&record.status.applied_resources, &seen, &pruned.gone);
        if listed != record.status.applied_resources {
            record = self
                .records
                .write(&Request::amend(&*record, json!({"status": {"appliedResources": listed}})).status())
                .await?;
        }
        let intent = inventory::narrowed_intent(&record, &pruned.gone);
        self.write_intent(record, intent).await?;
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
        Ok(!pruned.retry)
    }
}
