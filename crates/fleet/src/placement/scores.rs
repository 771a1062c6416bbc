//! The scores that decisions record under `sortBy: Score`, and how often they may change.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use muster_api::placement::{PlacementDecision, PlacementStatus};

use super::Rules;

/// What a schedule does to the recorded scores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recording {
    /// The placement records none.
    Off,
    Same,
    Updated,
    /// They are out of date, and stay so until then.
    Deferred(Timestamp),
}

impl Rules {
    /// Until when `scoreRateLimit` keeps the recorded scores as they are, if it does now.
    pub fn scores_held_until(&self, status: &PlacementStatus, now: Timestamp) -> Option<Timestamp> {
        let until =
            status.last_score_update_time?.checked_add(self.score_interval?).unwrap_or(Timestamp::MAX);
        (now < until).then_some(until)
    }
}

/// The scores to record for the chosen clusters, which have the scores `fresh`. A change of clusters
/// is never held back, and brings all scores up to date.
pub(super) fn to_record<'a>(
    fresh: HashMap<&'a str, i64>,
    current: &'a [Arc<PlacementDecision>],
    held_until: Option<Timestamp>,
) -> (HashMap<&'a str, i64>, Recording) {
    let entries = current.iter().flat_map(|decision| &decision.status.decisions);
    let recorded: Option<HashMap<_, _>> =
        entries.map(|entry| Some((entry.cluster_name.as_str(), entry.score?))).collect();
    let same_clusters =
        |old: &HashMap<_, _>| old.len() == fresh.len() && fresh.keys().all(|name| old.contains_key(name));
    match (recorded.filter(same_clusters), held_until) {
        (Some(old), _) if old == fresh => (fresh, Recording::Same),
        (Some(old), Some(until)) => (old, Recording::Deferred(until)),
        _ => (fresh, Recording::Updated),
    }
}
