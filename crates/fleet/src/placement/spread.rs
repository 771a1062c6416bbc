//! `spreadPolicy`: taking clusters in rank order without letting one domain run ahead of the others.
//!
//! Clusters are taken one at a time. Each time it is the best one that keeps every constraint, or failing that,
//! the one that exceeds the lenient constraints least, earlier constraints counting first. A strict constraint is
//! never exceeded. The search is greedy, so several strict ones may stop it short of the most that would fit.

use std::collections::{BTreeMap, HashMap};

use super::Assessment;
use super::rules::Constraint;

/// One constraint's domains, which are the values found among the qualifying clusters.
struct Tally<'a> {
    constraint: &'a Constraint,
    numbers: HashMap<&'a str, usize>,
    taken: Vec<usize>,
    left: Vec<usize>,
    /// How many domains stand at each count.
    levels: BTreeMap<usize, usize>,
}

/// For each of the ranked clusters, whether it is taken.
pub(super) fn take(constraints: &[Constraint], ranked: &[&Assessment], wanted: usize) -> Vec<bool> {
    if constraints.is_empty() || (wanted >= ranked.len() && !constraints.iter().any(|c| c.strict)) {
        return (0..ranked.len()).map(|place| place < wanted).collect();
    }
    let mut tallies: Vec<_> = constraints.iter().map(Tally::new).collect();
    // Clusters with the same domains are interchangeable, so only the best of each kind is looked at.
    let mut kinds = BTreeMap::<Vec<Option<usize>>, Vec<usize>>::new();
    for (place, assessment) in ranked.iter().enumerate().rev() {
        let domains = tallies.iter_mut().zip(&assessment.domains);
        let kind = domains.map(|(tally, domain)| domain.as_deref().map(|domain| tally.enter(domain)));
        kinds.entry(kind.collect()).or_default().push(place);
    }
    let mut heads: BTreeMap<_, _> =
        kinds.into_iter().filter_map(|(kind, mut rest)| Some((rest.pop()?, (kind, rest)))).collect();

    let mut taken = vec![false; ranked.len()];
    for _ in 0..wanted {
        let next = next(&tallies, heads.iter().map(|(place, (kind, _))| (*place, &kind[..])));
        let Some((place, (kind, mut rest))) = next.and_then(|place| heads.remove_entry(&place)) else {
            break;
        };
        taken[place] = true;
        tallies.iter_mut().zip(&kind).for_each(|(tally, domain)| domain.iter().for_each(|d| tally.count(*d)));
        if let Some(head) = rest.pop() {
            heads.insert(head, (kind, rest));
        }
    }
    taken
}

fn next<'a>(tallies: &[Tally], heads: impl Iterator<Item = (usize, &'a [Option<usize>])>) -> Option<usize> {
    let excess =
        |kind: &'a [Option<usize>]| tallies.iter().zip(kind).map(|(tally, domain)| tally.excess(*domain));
    let mut best: Option<(usize, &[Option<usize>])> = None;
    for (place, kind) in heads {
        if excess(kind).zip(tallies).all(|(excess, tally)| excess == 0 || tally.levels.is_empty()) {
            return Some(place);
        }
        let allowed =
            excess(kind).zip(tallies).all(|(excess, tally)| excess == 0 || !tally.constraint.strict);
        if allowed && best.is_none_or(|(_, other)| excess(kind).lt(excess(other))) {
            best = Some((place, kind));
        }
    }
    best.map(|(place, _)| place)
}

impl<'a> Tally<'a> {
    fn new(constraint: &'a Constraint) -> Self {
        Self {
            constraint,
            numbers: HashMap::new(),
            taken: Vec::new(),
            left: Vec::new(),
            levels: BTreeMap::new(),
        }
    }

    fn enter(&mut self, domain: &'a str) -> usize {
        let number = *self.numbers.entry(domain).or_insert(self.taken.len());
        if number == self.taken.len() {
            self.taken.push(0);
            self.left.push(0);
            *self.levels.entry(0).or_default() += 1;
        }
        self.left[number] += 1;
        number
    }

    /// By how much taking a cluster from this domain would exceed the skew. Having no domain is worst.
    fn excess(&self, domain: Option<usize>) -> usize {
        let lowest = self.levels.keys().next().copied().unwrap_or(0);
        domain.map_or(usize::MAX, |at| (self.taken[at] + 1).saturating_sub(lowest + self.constraint.max_skew))
    }

    fn count(&mut self, domain: usize) {
        let level = self.taken[domain];
        if let Some(others @ 1..) = self.levels.remove(&level).map(|domains| domains - 1) {
            self.levels.insert(level, others);
        }
        self.taken[domain] += 1;
        self.left[domain] -= 1;
        // A lenient constraint does not wait for a domain that has nothing more to give.
        if self.constraint.strict || self.left[domain] > 0 {
            *self.levels.entry(level + 1).or_default() += 1;
        }
    }
}
