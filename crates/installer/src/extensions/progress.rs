//! Moves an extension forward: keep what is there, settle a rollout, then start the next one.
//!
//! The old version's objects are pruned only once the new one has been accepted, so until then it has its
//! rights and can be put back.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::builtin::CRD;
use muster_api::operator::names::annotation::RETRY;
use muster_catalog::bundle::name_of;
use muster_catalog::items;
use muster_runtime::{Backoff, Result};
use serde_json::Value;

use super::choice::{self, Trial, Verdict, Wanted};
use super::maintain::Outcome;
use super::record::{Item, Pending, Undone};
use super::status::Report;
use super::wishes::Wishes;
use super::{Memory, Round};
use crate::announce;
use crate::catalogs::Offer;
use crate::health::Health;
use crate::trouble::{Stage, Trouble};

const RETRY_CLUSTER: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(15));
const RETRY_REGISTRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));
/// How long a new version must stay ready. A pod without a readiness probe is ready until it first exits.
const PROOF: Duration = Duration::from_secs(5);

/// A preparation that failed. It is not repeated until something has changed, or its time has come.
pub struct Setback {
    /// The stamp, the generation and the annotations.
    asked: u64,
    news: u64,
    trouble: Trouble,
    again: Instant,
    backoff: Backoff,
}

impl Memory {
    fn begin_anew(&mut self) {
        (self.failing_since, self.ready_since, self.changed) = (None, None, true);
    }
}

impl Round<'_> {
    pub async fn advance(&self, memory: &mut Memory) -> Result<(Report, Option<Duration>)> {
        let spec = &self.extension.spec;
        loop {
            let mut outcome = self.maintain(memory).await?;
            if self.settle(memory, &mut outcome).await? {
                memory.begin_anew();
                continue;
            }
            let (offers, record) = (self.all.catalogs.offers(), &memory.record);
            let installed =
                record.installed.as_ref().map(|release| &release.bundle).or(memory.inherited.as_ref());
            let chosen = Wishes::of(&self.extension.metadata).and_then(|wishes| {
                Ok((choice::choose(spec, &offers, installed, record.installed.is_some())?, wishes))
            });
            let wanted = chosen.as_ref().ok().map(|(wanted, _)| wanted);
            let failure = outcome.failure.as_ref().map(|(trouble, _)| trouble.clone());
            let mut report = Report {
                installed: installed.cloned(),
                wanted: wanted.map(|wanted| wanted.bundle.clone()),
                rolling: record
                    .pending
                    .as_ref()
                    .map(|pending| rolling_out(&pending.release.bundle.version, wanted)),
                health: record.current().map(|_| {
                    failure.as_ref().map_or(outcome.health.clone(), |own| {
                        Health::Failed(own.cause.clone(), own.message.clone())
                    })
                }),
                deprecations: choice::deprecations(
                    spec,
                    &offers,
                    wanted.map(|wanted| &wanted.bundle),
                    installed,
                ),
                ..Report::default()
            };
            let trouble = match chosen {
                Err(trouble) => Some(trouble),
                Ok((wanted, wishes)) => {
                    match self.pursue(&wanted, &wishes, &offers, memory, &mut outcome, &report).await? {
                        Ok(true) => {
                            memory.begin_anew();
                            continue;
                        }
                        other => other.err(),
                    }
                }
            };
            report.trouble = trouble.or(failure);
            self.all.arrivals.wait_for(
                &self.owner.name,
                report.trouble.iter().filter_map(|trouble| trouble.lack.clone()).collect(),
            );
            memory.apply_retry =
                outcome.failure.as_ref().map(|_| memory.apply_retry.unwrap_or(RETRY_CLUSTER));
            memory.apply_retry.iter_mut().for_each(|retry| outcome.wake_in(retry.pause()));
            return Ok((report, outcome.again));
        }
    }

    /// Accepts or undoes the pending release, and prunes after either. Returns whether the record changed.
    async fn settle(&self, memory: &mut Memory, outcome: &mut Outcome) -> Result<bool> {
        let (vault, name) = (self.vault(), &self.owner.name);
        let failing = matches!(outcome.health, Health::Failed(..));
        memory.failing_since = failing.then(|| memory.failing_since.unwrap_or_else(Instant::now));
        let ready = outcome.health == Health::Ready;
        memory.ready_since = ready.then(|| memory.ready_since.unwrap_or_else(Instant::now));
        let Some(Pending { release, since, guarded }) = memory.record.pending.clone() else {
            if !memory.pruned && outcome.failure.is_none() && memory.record.installed.is_some() {
                let inventory = self.prune(&memory.record, &outcome.places).await?;
                if std::mem::replace(&mut memory.record.inventory, inventory) != memory.record.inventory {
                    vault.save(&memory.record).await?;
                }
                vault.tidy(Some(&memory.record)).await?;
                memory.pruned = true;
            }
            return Ok(false);
        };
        let grace_left =
            memory.failing_since.map(|since| self.all.options.upgrade_grace.saturating_sub(since.elapsed()));
        let proof = PROOF.min(self.all.options.upgrade_grace);
        let proof_left = memory.ready_since.map(|since| proof.saturating_sub(since.elapsed()));
        let trial = Trial {
            upgrade: memory.record.installed.is_some(),
            guarded,
            failure: outcome
                .failure
                .as_ref()
                .map(|(trouble, hopeless)| (trouble.message.as_str(), *hopeless)),
            health: &outcome.health,
            failing_too_long: grace_left == Some(Duration::ZERO),
            ready_long_enough: proof_left == Some(Duration::ZERO),
            running_for: Timestamp::now().duration_since(since).try_into().unwrap_or_default(),
            deadline: Duration::from_secs(
                60 * u64::from(self.extension.spec.progress_deadline_minutes.unwrap_or(10).unsigned_abs()),
            ),
        };
        let (verdict, left) = (trial.verdict(), trial.deadline.checked_sub(trial.running_for));
        match verdict {
            Verdict::Wait => {
                left.into_iter()
                    .chain(grace_left)
                    .chain(proof_left)
                    .filter(|pause| !pause.is_zero())
                    .for_each(|pause| outcome.wake_in(pause));
                return Ok(false);
            }
            Verdict::Commit => {
                tracing::info!("extension {name}: installed {}", release.bundle.name);
                (memory.record.installed, memory.record.undone, memory.inherited) =
                    (Some(release), None, None);
            }
            Verdict::Undo(cause, why) => {
                let message = format!(
                    "the upgrade to {} failed and was undone: {why}. Choose another version, or try again by changing the annotation {RETRY}",
                    release.bundle.version
                );
                tracing::warn!("extension {name}: {message}");
                let retry = self.extension.metadata.annotation(RETRY).unwrap_or_default().into();
                memory.record.undone =
                    Some(Undone { stamp: release.stamp, retry, cause: cause.into(), message });
                self.fall_back(memory).await?;
            }
        }
        (memory.record.pending, memory.pruned) = (None, false);
        vault.save(&memory.record).await?;
        announce(self.all.news);
        Ok(true)
    }

    /// Makes the installed release fit to return to, after the objects in memory have been applied over it.
    async fn fall_back(&self, memory: &mut Memory) -> Result<()> {
        let Some(installed) = &mut memory.record.installed else { return Ok(()) };
        let objects = without_stranding(self.vault().objects(installed).await?, &memory.objects.1);
        installed.chunks = self.vault().store(&objects).await?;
        Ok(())
    }

    /// Starts or abandons a rollout, if one is called for. The inner result says whether the record changed.
    async fn pursue(
        &self,
        wanted: &Wanted,
        wishes: &Wishes,
        offers: &[Offer],
        memory: &mut Memory,
        outcome: &mut Outcome,
        report: &Report,
    ) -> Result<Result<bool, Trouble>> {
        let (meta, vault, record) = (&self.extension.metadata, self.vault(), &memory.record);
        let (stamp, news) = (choice::stamp(&self.extension.spec, &wanted.bundle), *self.all.news.borrow());
        if record.current().is_some_and(|release| release.stamp == stamp) {
            memory.setback = None;
            return Ok(Ok(false));
        }
        if record.installed.as_ref().is_some_and(|release| release.stamp == stamp) {
            self.fall_back(memory).await?;
            (memory.record.pending, memory.pruned) = (None, false);
            return vault.save(&memory.record).await.map(|()| Ok(true));
        }
        if let Some(undone) =
            record.undone.as_ref().filter(|undone| undone.stamp == stamp && undone.retry == wishes.retry)
        {
            return Ok(Err(Trouble::new(&undone.cause, &undone.message)));
        }

        let asked = muster_fleet::digest(&(&stamp, meta.generation, &meta.annotations));
        let (earlier, arrived) = (
            memory.setback.take().filter(|setback| setback.asked == asked),
            self.all.arrivals.take_arrived(&meta.name),
        );
        let setback = match earlier {
            Some(setback) if setback.news == news && !arrived && Instant::now() < setback.again => setback,
            earlier => {
                if earlier.is_none() {
                    self.publish(&Report {
                        unpacking: true,
                        rolling: Some(rolling_out(&wanted.bundle.version, Some(wanted))),
                        ..report.clone()
                    })
                    .await?;
                }
                match Box::pin(self.prepare(wanted, wishes, offers)).await {
                    Ok((mut release, objects)) => {
                        release.chunks = vault.store(&objects).await?;
                        let working = record.installed.is_some() && outcome.health == Health::Ready;
                        let guarded = record.pending.as_ref().map_or(working, |pending| pending.guarded);
                        memory.record.inventory.extend(objects.iter().map(Item::of));
                        memory.objects = (release.chunks.clone(), objects);
                        memory.record.pending = Some(Pending { release, since: Timestamp::now(), guarded });
                        return vault.save(&memory.record).await.map(|()| Ok(true));
                    }
                    Err(trouble) => {
                        if earlier.as_ref().is_none_or(|earlier| earlier.trouble.cause != trouble.cause) {
                            tracing::warn!("extension {}: {:.1000}", meta.name, trouble.message);
                        }
                        let fresh = if trouble.stage == Stage::Unpacking || trouble.cause.starts_with("Image")
                        {
                            RETRY_REGISTRY
                        } else {
                            RETRY_CLUSTER
                        };
                        let mut backoff = earlier
                            .filter(|earlier| earlier.trouble.cause == trouble.cause && !arrived)
                            .map_or(fresh, |earlier| earlier.backoff);
                        Setback { asked, news, trouble, again: Instant::now() + backoff.pause(), backoff }
                    }
                }
            }
        };
        outcome.wake_in(setback.again.saturating_duration_since(Instant::now()));
        Ok(Err(memory.setback.insert(setback).trouble.clone()))
    }
}

fn rolling_out(version: &str, wanted: Option<&Wanted>) -> String {
    let later = wanted.iter().flat_map(|wanted| &wanted.later).map(|hop| format!(", then {hop}"));
    format!("Rolling out {version}{}", later.collect::<String>())
}

/// The old objects, but with any new CRD whose storage version the old one lacks. Objects may have been
/// stored in that version, and a server refuses to drop it.
fn without_stranding(mut old: Vec<Value>, new: &[Value]) -> Vec<Value> {
    for crd in old.iter_mut().filter(|object| object["kind"] == *CRD.kind) {
        let strands = |version: &Value| {
            version["storage"] == true
                && !items(&crd["spec"]["versions"]).iter().any(|own| own["name"] == version["name"])
        };
        let newer = new.iter().find(|other| other["kind"] == crd["kind"] && name_of(other) == name_of(crd));
        if let Some(newer) = newer.filter(|newer| items(&newer["spec"]["versions"]).iter().any(strands)) {
            *crd = newer.clone();
        }
    }
    old
}

#[test]
fn a_crd_is_put_back_unless_that_would_strand_stored_objects() {
    let crd = |versions: Value| serde_json::json!({"kind": CRD.kind, "metadata": {"name": "a"}, "spec": {"versions": versions}});
    let both = |stored: &str| {
        crd(["v1", "v2"].map(|name| serde_json::json!({"name": name, "storage": name == stored})).into())
    };
    let old = vec![crd(serde_json::json!([{"name": "v1", "storage": true}]))];
    assert_eq!(without_stranding(old.clone(), &[both("v1")]), old);
    assert_eq!(without_stranding(old, &[both("v2")]), [both("v2")]);
}
