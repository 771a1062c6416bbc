//! The placement controller. It alone writes PlacementDecisions and the status of Placements.
//!
//! For each placement it remembers an assessment of every candidate. A change to a cluster or a score has only
//! that cluster reassessed, by the placements that read what changed, and only a different assessment leads to
//! scheduling. Another placement's decisions wake nothing, which is why `Balance` cannot oscillate.

mod bind;
mod memo;
pub mod timings;
mod waker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::Key;
use muster_api::cluster::ManagedCluster;
use muster_api::cluster_set::{ManagedClusterSet, ManagedClusterSetBinding};
use muster_api::names::label::PLACEMENT;
use muster_api::placement::{Placement, PlacementDecision};
use muster_api::score::AddOnPlacementScore;
use muster_fleet::placement::{Offer, Usage, is_suspended, listed, schedule, status, transition};
use muster_fleet::registration::liveness::as_tainted;
use muster_runtime::health::Health;
use muster_runtime::{Cache, Result};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::memo::{Memo, fingerprint};
use self::waker::News;
pub use self::waker::Waker;

const WORKERS: usize = 8;
/// How long assessing may keep the thread from the hub's other work, its lease included.
const SLICE: Duration = Duration::from_millis(5);

/// The name of the placement that a decision belongs to. The cache of decisions is indexed by it.
pub fn owner(decision: &PlacementDecision) -> Option<&str> {
    decision.metadata.label(PLACEMENT)
}

/// A placement's decisions, without those that are being deleted.
pub fn decisions_of(decisions: &Cache<PlacementDecision>, placement: &Key) -> Vec<Arc<PlacementDecision>> {
    let mut found = decisions.indexed(&placement.name);
    found.retain(|decision| {
        decision.metadata.namespace == placement.namespace && !decision.metadata.is_deleting()
    });
    found
}

pub struct Scheduler<'a> {
    pub waker: &'a Waker,
    pub clusters: &'a Cache<ManagedCluster>,
    pub sets: &'a Cache<ManagedClusterSet>,
    pub bindings: &'a Cache<ManagedClusterSetBinding>,
    pub placements: &'a Cache<Placement>,
    pub decisions: &'a Cache<PlacementDecision>,
    pub scores: &'a Cache<AddOnPlacementScore>,
}

impl Scheduler<'_> {
    /// Clusters, sets and bindings have been listed.
    pub async fn run(self, health: &Health, stop: &CancellationToken) {
        health.waiting("placement", "listing Placements, their decisions and scores");
        let ready =
            async { tokio::join!(self.placements.ready(), self.decisions.ready(), self.scores.ready()) };
        if stop.run_until_cancelled(ready).await.is_none() {
            return;
        }
        let mut usage = Usage::default();
        for key in self.placements.all().iter().map(|placement| placement.metadata.key()) {
            usage.record(&key, listed(&decisions_of(self.decisions, &key)));
        }
        let usage = Mutex::new(usage);
        health.ready("placement");
        let tend =
            async |key: Key| stop.run_until_cancelled(self.tend(&key, &usage)).await.unwrap_or(Ok(None));
        self.waker.queue.run(WORKERS, stop, &tend).await;
    }

    async fn tend(&self, key: &Key, usage: &Mutex<Usage>) -> Result<Option<Duration>> {
        let placement = self.placements.get(key)?;
        let Some(placement) = placement.filter(|p| !p.metadata.is_deleting() && !is_suspended(p)) else {
            self.waker.forget(key);
            usage.lock().record(key, listed(&decisions_of(self.decisions, key)));
            return Ok(None);
        };
        let mut memo = self.waker.borrow(&placement);
        let outcome = self.advance(&placement, &mut memo, usage).await;
        self.waker.give_back(key, memo);
        outcome
    }

    async fn advance(
        &self,
        placement: &Placement,
        memo: &mut Memo,
        usage: &Mutex<Usage>,
    ) -> Result<Option<Duration>> {
        let key = placement.metadata.key();
        if let Some(rest) = memo.rest() {
            return Ok(Some(rest));
        }
        self.check_sight(memo)?;
        let started = Instant::now();
        let news = self.waker.news(&key);
        memo.unsettled |= news.tampered && !memo.stands(placement, &decisions_of(self.decisions, &key));
        memo.unsettled |= memo.scores_due.is_some_and(|due| due <= Timestamp::now());
        if let Err(error) = self.reassess(placement, memo, news).await {
            memo.offer = None;
            return Err(error);
        }
        if let Some(offer) = memo.offer.as_ref().filter(|_| memo.unsettled) {
            let filtered = Instant::now();
            let current = decisions_of(self.decisions, &key);
            let (writes, pages, status, recording) = {
                let (mut usage, now) = (usage.lock(), Timestamp::now());
                let held_until = memo.rules.scores_held_until(&placement.status, now);
                let schedule = schedule(&memo.rules, &memo.assessed, &current, &usage, held_until);
                // Before anything is written, so that placements made together see each other's choices.
                usage.record(&key, schedule.chosen());
                let status = status(placement, &memo.rules, offer, &schedule, now);
                (
                    transition(&key.name, &current, &schedule.pages),
                    fingerprint(&schedule.pages),
                    status,
                    schedule.recording,
                )
            };
            let ranked = Instant::now();
            self.bind(placement, writes, &status).await?;
            timings::record(filtered - started, ranked - filtered, ranked.elapsed(), memo.rules.uses_cel());
            memo.settle(pages, status, recording);
        }
        Ok(memo
            .next_expiry()
            .map(|time| Timestamp::now().duration_until(time).try_into().unwrap_or_default()))
    }

    /// Nothing is decided from a cache that is known to be behind.
    fn check_sight(&self, memo: &Memo) -> Result<()> {
        let scores = self.scores.failure().filter(|_| memo.rules.reads_score(None));
        let failures = [self.clusters.failure(), self.sets.failure(), self.bindings.failure(), scores];
        let mut failures = failures.into_iter().chain([self.placements.failure(), self.decisions.failure()]);
        failures.find_map(|failure| failure).map_or(Ok(()), Err)
    }

    async fn reassess(&self, placement: &Placement, memo: &mut Memo, news: News) -> Result<()> {
        let key = placement.metadata.key();
        let mut names = news.clusters;
        let offer = match memo.offer.take().filter(|_| !news.offer) {
            Some(offer) => offer,
            None => {
                names = self.waker.all_clusters();
                memo.restart();
                let bindings = self.bindings.within(&key.namespace);
                Offer::new(&placement.spec, &bindings, |set| self.sets.get(&Key::global(set)))?
            }
        };
        names.extend(memo.expired(Timestamp::now()));
        let reads_scores = memo.rules.reads_score(None);
        let (mut resumed, mut now) = (Instant::now(), Timestamp::now());
        for name in names {
            let cluster = match self.clusters.get(&Key::global(&*name)) {
                // Unreadable is not gone: the decisions that list it stand.
                Err(error) if listed(&decisions_of(self.decisions, &key)).any(|chosen| *chosen == *name) => {
                    return Err(error);
                }
                Ok(None) => {
                    self.waker.drop_cluster(&name);
                    None
                }
                found => found.unwrap_or(None),
            };
            let assessment = cluster.filter(|cluster| offer.includes(cluster)).map(|cluster| {
                let scores = if reads_scores { self.scores.within(&name) } else { Vec::new() };
                memo.rules.assess(&as_tainted(&cluster, now), &scores, now)
            });
            memo.update(name, assessment);
            if resumed.elapsed() > SLICE {
                tokio::task::yield_now().await;
                (resumed, now) = (Instant::now(), Timestamp::now());
            }
        }
        memo.offer = Some(offer);
        Ok(())
    }
}
