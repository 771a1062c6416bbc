//! The scheduler: which clusters a Placement chooses, and why.
//!
//! It works in two stages. [`Rules::assess`] judges one cluster on its own, and is the only stage that evaluates
//! expressions, so the hub repeats it just for clusters that changed. [`schedule`] then ranks, spreads and groups
//! from the assessments. The same inputs always give the same result, and every candidate gets a [`Verdict`].

mod assess;
mod fields;
mod pages;
mod rank;
mod rules;
mod scores;
mod selector;
mod spread;
mod status;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use muster_api::placement::PlacementDecision;

pub use self::assess::{Assessment, Offer, Rejection};
pub use self::fields::Fields;
pub use self::pages::{Page, Write, listed, transition};
pub use self::rank::Usage;
pub use self::rules::{Rules, is_suspended};
pub use self::scores::Recording;
pub use self::status::status;

pub struct Schedule<'a> {
    /// One for each assessment, in the same order.
    pub verdicts: Vec<Verdict<'a>>,
    /// The decisions that should exist.
    pub pages: Vec<Page>,
    pub recording: Recording,
    /// A row for each qualifying cluster, with a score for each prioritizer.
    scores: Vec<i64>,
    prioritizers: &'a [rules::Prioritizer],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict<'a> {
    pub cluster: &'a str,
    pub outcome: Outcome<'a>,
    /// For a cluster that qualifies.
    pub standing: Option<Standing>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Standing {
    /// From 1.
    pub rank: usize,
    pub total: i64,
    row: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome<'a> {
    Chosen,
    /// Kept from before the placement became misconfigured.
    Held,
    NotConsidered,
    Rejected(&'a Rejection),
    Outranked,
    /// Left out to keep the spread even.
    Skewed,
}

/// `assessed` holds the candidates in name order, `current` the placement's decisions as they are, and `usage`
/// what all placements have chosen. `held_until` is from [`Rules::scores_held_until`].
pub fn schedule<'a>(
    rules: &'a Rules,
    assessed: &'a [(Arc<str>, Arc<Assessment>)],
    current: &[Arc<PlacementDecision>],
    usage: &Usage,
    held_until: Option<Timestamp>,
) -> Schedule<'a> {
    let before: HashSet<&str> = listed(current).collect();
    let mut qualified = Vec::new();
    let mut verdicts = Vec::with_capacity(assessed.len());
    for (at, (cluster, assessment)) in assessed.iter().enumerate() {
        let steady = before.contains(&**cluster);
        let outcome = match (&rules.fault, assessment.obstacle(steady)) {
            (Some(_), _) if steady => Outcome::Held,
            (Some(_), _) => Outcome::NotConsidered,
            (None, Some(rejection)) => Outcome::Rejected(rejection),
            (None, None) => {
                qualified.push(rank::Contender { at, cluster, assessment, steady });
                Outcome::Outranked
            }
        };
        verdicts.push(Verdict { cluster, outcome, standing: None });
    }
    let prioritizers = &rules.prioritizers[..];
    if rules.fault.is_some() {
        let held = verdicts.iter().filter(|verdict| verdict.is_chosen()).map(|verdict| verdict.cluster);
        let pages = pages::retain(&rules.key.name, current, &held.collect());
        return Schedule { verdicts, pages, recording: Recording::Off, scores: Vec::new(), prioritizers };
    }

    let scores = rank::scores(rules, &qualified, usage);
    let total = |row: usize| -> i64 {
        prioritizers.iter().zip(&scores[row * prioritizers.len()..]).map(|(p, score)| p.weight * score).sum()
    };
    let mut order: Vec<_> = (0..qualified.len()).map(|row| (-total(row), row)).collect();
    order.sort_unstable();
    let ranked: Vec<_> = order.iter().map(|&(_, row)| qualified[row].assessment).collect();
    let wanted = rules.wanted.unwrap_or(usize::MAX);
    let taken = spread::take(&rules.spread, &ranked, wanted);
    for (place, &(negated, row)) in order.iter().enumerate() {
        let verdict = &mut verdicts[qualified[row].at];
        verdict.standing = Some(Standing { rank: place + 1, total: -negated, row });
        if taken[place] {
            verdict.outcome = Outcome::Chosen;
        } else if place < wanted {
            verdict.outcome = Outcome::Skewed;
        }
    }

    let chosen = || qualified.iter().enumerate().filter(|(_, contender)| verdicts[contender.at].is_chosen());
    let (recorded, recording) = if rules.score_interval.is_some() {
        // A newcomer is scored as it will be once chosen, or choosing it would itself outdate its score.
        let steady = prioritizers.iter().find(|p| p.source == rules::Source::Steady);
        let bonus = steady.map_or(0, |steady| steady.weight * rank::STEADY);
        let fresh = chosen().map(|(row, c)| (c.cluster, total(row) + if c.steady { 0 } else { bonus }));
        scores::to_record(fresh.collect(), current, held_until)
    } else {
        (HashMap::new(), Recording::Off)
    };
    let mut groups = BTreeMap::<usize, Vec<&str>>::new();
    for (_, contender) in chosen() {
        groups.entry(contender.assessment.group).or_default().push(contender.cluster);
    }
    groups.values_mut().for_each(|group| group.sort_by_key(|cluster| Reverse(recorded.get(cluster))));
    let pages = pages::divide(rules, &groups, &recorded);
    Schedule { verdicts, pages, recording, scores, prioritizers }
}

impl Schedule<'_> {
    /// Each prioritizer's name, weight and score for a cluster.
    pub fn scores(&self, standing: Standing) -> impl Iterator<Item = (&str, i64, i64)> {
        let row = &self.scores[standing.row * self.prioritizers.len()..];
        self.prioritizers.iter().zip(row).map(|(p, score)| (p.name.as_str(), p.weight, *score))
    }

    pub fn chosen(&self) -> impl Iterator<Item = &str> {
        self.verdicts.iter().filter(|verdict| verdict.is_chosen()).map(|verdict| verdict.cluster)
    }
}

impl Verdict<'_> {
    pub fn is_chosen(&self) -> bool {
        matches!(self.outcome, Outcome::Chosen | Outcome::Held)
    }
}

impl Outcome<'_> {
    /// A stable name, for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Chosen => "chosen",
            Self::Held => "held",
            Self::NotConsidered => "misconfigured",
            Self::Rejected(rejection) => rejection.code(),
            Self::Outranked => "outranked",
            Self::Skewed => "spread",
        }
    }
}

impl fmt::Display for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Chosen => "qualifies",
            Self::Held => "was chosen before, and stays while the placement is misconfigured",
            Self::NotConsidered => "is not considered while the placement is misconfigured",
            Self::Rejected(rejection) => return rejection.fmt(f),
            Self::Outranked => "qualifies, but ranks below numberOfClusters",
            Self::Skewed => "qualifies, but spreadPolicy leaves it out to keep the spread even",
        })
    }
}
