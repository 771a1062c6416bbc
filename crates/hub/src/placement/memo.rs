//! What is remembered about one generation of a placement between rounds. Losing it costs only time.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::placement::{Placement, PlacementDecision, PlacementStatus};
use muster_fleet::digest;
use muster_fleet::placement::{Assessment, Offer, Page, Recording, Rules};

/// Most clusters get one of a few assessments, which are shared.
const SHARED: usize = 64;

pub(super) struct Memo {
    pub rules: Arc<Rules>,
    /// `None` until every cluster has been assessed under it.
    pub offer: Option<Offer>,
    /// The candidates, in name order.
    pub assessed: Vec<(Arc<str>, Arc<Assessment>)>,
    /// Whether the decisions or the status may not follow from the assessments.
    pub unsettled: bool,
    /// When scores that were held back may be written.
    pub scores_due: Option<Timestamp>,
    shared: HashSet<Arc<Assessment>>,
    /// No assessment ends before this.
    expiry: Option<Timestamp>,
    settled: Option<Settled>,
}

/// What the last round left on the server.
struct Settled {
    at: Instant,
    pages: u64,
    status: PlacementStatus,
}

/// Stands for a set of pages, in any order.
pub(super) fn fingerprint<'a>(pages: impl IntoIterator<Item = &'a Page>) -> u64 {
    pages.into_iter().map(digest).fold(0, u64::wrapping_add)
}

impl Memo {
    pub fn new(rules: Arc<Rules>) -> Self {
        let (assessed, shared) = Default::default();
        Self {
            rules,
            offer: None,
            assessed,
            unsettled: true,
            scores_due: None,
            shared,
            expiry: None,
            settled: None,
        }
    }

    pub fn restart(&mut self) {
        *self = Self::new(self.rules.clone());
    }

    /// `None` means that the cluster is no candidate.
    pub fn update(&mut self, cluster: Arc<str>, assessment: Option<Assessment>) {
        let place = match self.assessed.last() {
            Some((last, _)) if *last >= cluster => {
                self.assessed.binary_search_by(|(name, _)| name.cmp(&cluster))
            }
            _ => Err(self.assessed.len()),
        };
        if place.ok().map(|at| &*self.assessed[at].1) == assessment.as_ref() {
            return;
        }
        self.unsettled = true;
        match (place, assessment.map(|assessment| self.share(assessment))) {
            (Ok(at), Some(assessment)) => self.assessed[at].1 = assessment,
            (Err(at), Some(assessment)) => self.assessed.insert(at, (cluster, assessment)),
            (Ok(at), None) => drop(self.assessed.remove(at)),
            (Err(_), None) => {}
        }
    }

    fn share(&mut self, assessment: Assessment) -> Arc<Assessment> {
        self.shared.get(&assessment).cloned().unwrap_or_else(|| {
            if self.shared.len() == SHARED {
                self.shared.clear();
            }
            let assessment = Arc::new(assessment);
            self.shared.insert(assessment.clone());
            assessment
        })
    }

    pub fn settle(&mut self, pages: u64, status: PlacementStatus, recording: Recording) {
        self.scores_due = if let Recording::Deferred(until) = recording { Some(until) } else { None };
        self.expiry = self.assessed.iter().filter_map(|(_, assessment)| assessment.until).min();
        (self.unsettled, self.settled) = (false, Some(Settled { at: Instant::now(), pages, status }));
    }

    /// Whether the server holds what the last round wrote. The watch can report our own write before its answer
    /// arrives, and scheduling again for that would let a negative `Steady` weight flip for ever.
    pub fn stands(&self, placement: &Placement, decisions: &[Arc<PlacementDecision>]) -> bool {
        let pages: Vec<_> = decisions.iter().map(|decision| Page::of(decision)).collect();
        self.settled
            .as_ref()
            .is_some_and(|last| last.status == placement.status && last.pages == fingerprint(&pages))
            && pages
                .iter()
                .zip(decisions)
                .all(|(page, decision)| page.metadata(placement, Some(decision)).is_none())
    }

    /// How much longer changes should gather. The pause after a round grows with the round's cost.
    pub fn rest(&self) -> Option<Duration> {
        let pause = Duration::from_micros(100_000 + 200 * self.assessed.len().min(10_000) as u64);
        pause.checked_sub(self.settled.as_ref()?.at.elapsed())
    }

    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.expiry.into_iter().chain(self.scores_due).min()
    }

    pub fn expired(&self, now: Timestamp) -> Vec<Arc<str>> {
        let over = |time: Option<Timestamp>| time.is_some_and(|time| time <= now);
        if !self.unsettled && !over(self.expiry) {
            return Vec::new();
        }
        self.assessed
            .iter()
            .filter(|(_, assessment)| over(assessment.until))
            .map(|(name, _)| name.clone())
            .collect()
    }
}
