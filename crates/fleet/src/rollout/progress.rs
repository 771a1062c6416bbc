//! Whether a cluster has succeeded with its work, and since when.
//!
//! Times come from the hub's clock wherever it can tell. An agent's clock may be off, and a condition
//! that stays True from one generation to the next keeps its old transition time.

use std::collections::HashMap;

use jiff::Timestamp;
use muster_api::Truth;
use muster_api::names::work::PROGRESSING;
use muster_api::work::ManifestWorkSpec;

use super::work::{Replica, Sign, Stamp};

/// What success is read from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gauge {
    /// The template's own `Progressing` rule.
    Rule,
    Health,
    /// `Applied` and `Available`, for agents that do not report health.
    Existence,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// With what is awaited.
    Underway(&'static str),
    Failed(String),
    Succeeded,
}

impl Gauge {
    pub fn choose(template: &ManifestWorkSpec, reports_health: bool) -> Self {
        let mut rules = template.manifest_configs.iter().flat_map(|config| &config.condition_rules);
        match (rules.any(|rule| rule.condition == PROGRESSING), reports_health) {
            (true, _) => Self::Rule,
            (false, true) => Self::Health,
            (false, false) => Self::Existence,
        }
    }

    pub fn read(self, work: &Replica) -> Progress {
        let status = |sign: &Option<Sign>| sign.as_ref().map(|sign| sign.status);
        let failed = |sign: &Option<Sign>| Progress::Failed(sign.iter().map(|sign| &*sign.cause).collect());
        let verdict = status(self.sign(work));
        match (self, status(&work.applied), verdict, status(&work.degraded)) {
            (Self::Health, _, Some(Truth::False), _) => failed(&work.healthy),
            (_, None, ..) => Progress::Underway("its agent has not reported on the work"),
            // An agent that reports health says there whether a failure to apply is more than a wait.
            (Self::Health, Some(Truth::True), Some(Truth::True), _) => Progress::Succeeded,
            (Self::Health, ..) => Progress::Underway("it is not ready yet"),
            (Self::Existence, Some(Truth::False), ..) => failed(&work.applied),
            (Self::Existence, Some(Truth::True), Some(Truth::True), _) => Progress::Succeeded,
            (Self::Existence, ..) => Progress::Underway("its objects are not all available yet"),
            (Self::Rule, Some(Truth::False | Truth::Unknown), ..) => {
                Progress::Underway("its work is not applied")
            }
            (Self::Rule, _, Some(Truth::True), Some(Truth::True)) => failed(&work.degraded),
            (Self::Rule, _, Some(Truth::False), degraded) if degraded != Some(Truth::Unknown) => {
                Progress::Succeeded
            }
            (Self::Rule, ..) => Progress::Underway("its Progressing rule does not say that it is done"),
        }
    }

    fn sign(self, work: &Replica) -> &Option<Sign> {
        match self {
            Self::Rule => &work.progressing,
            Self::Health => &work.healthy,
            Self::Existence => &work.available,
        }
    }
}

/// When each cluster of one set was seen to succeed, or to stop succeeding.
#[derive(Default)]
pub struct Stopwatch(HashMap<String, Lap>);

struct Lap {
    /// The transition time of the success. Another one means that it was interrupted.
    success: Option<Timestamp>,
    since: Timestamp,
}

impl Stopwatch {
    /// The time from which the cluster's soak counts if it has succeeded, and its deadline if not.
    pub fn since(
        &mut self,
        cluster: &str,
        work: &Replica,
        stamp: &Stamp,
        gauge: Gauge,
        now: Timestamp,
    ) -> Timestamp {
        let transition = gauge.sign(work).as_ref().map(|sign| sign.since);
        let success = transition.filter(|_| gauge.read(work) == Progress::Succeeded);
        let since = match self.0.get(cluster) {
            Some(lap) if lap.success == success => return lap.since.max(stamp.at.min(now)),
            Some(_) => now,
            // After a restart, the agent's word is all there is.
            None => transition.unwrap_or(stamp.at).max(stamp.at).min(now),
        };
        self.0.insert(cluster.to_owned(), Lap { success, since });
        since
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|cluster, _| keep(cluster));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Applied, Available, Healthy, Progressing and Degraded, each as `T`, `F`, `U` or `-`.
    fn work(signs: &str) -> Replica {
        let [applied, available, healthy, progressing, degraded] = std::array::from_fn(|i| {
            let status = [Truth::True, Truth::False, Truth::Unknown]["TFU".find(&signs[i..=i])?];
            Some(Sign { status, since: Timestamp::UNIX_EPOCH, cause: i.to_string() })
        });
        Replica { applied, available, healthy, progressing, degraded, ..Replica::default() }
    }

    #[test]
    fn each_gauge_reads_its_own_conditions() {
        for (gauge, signs, expected) in [
            (Gauge::Health, "TTT--", "Succeeded"),
            (Gauge::Health, "TT---", "Underway"),
            (Gauge::Health, "FFU--", "Underway"),
            (Gauge::Health, "TTF--", "Failed(\"2\")"),
            (Gauge::Existence, "TT---", "Succeeded"),
            (Gauge::Existence, "-T---", "Underway"),
            (Gauge::Existence, "FT---", "Failed(\"0\")"),
            (Gauge::Rule, "TTFF-", "Succeeded"),
            (Gauge::Rule, "TTTFU", "Underway"),
            (Gauge::Rule, "FTTF-", "Underway"),
            (Gauge::Rule, "TTTTF", "Underway"),
            (Gauge::Rule, "TTTTT", "Failed(\"4\")"),
        ] {
            assert!(format!("{:?}", gauge.read(&work(signs))).starts_with(expected), "{gauge:?} {signs}");
        }
    }

    #[test]
    fn a_soak_counts_from_when_success_was_seen_and_a_deadline_from_when_it_ended() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let (mut watch, stamp) = (Stopwatch::default(), Stamp { at: at(10), ..Stamp::default() });
        for (signs, now, since) in
            [("-----", 11, 10), ("TTF--", 15, 10), ("TTT--", 20, 20), ("TTT--", 30, 20), ("TTU--", 99, 99)]
        {
            assert_eq!(watch.since("a", &work(signs), &stamp, Gauge::Health, at(now)), at(since));
        }
    }
}
