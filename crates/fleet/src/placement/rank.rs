//! The prioritizers' scores, from -100 to 100. They use upstream's floating-point formulas, so that both
//! schedulers truncate alike.

use std::collections::HashMap;
use std::sync::Arc;

use muster_api::Key;

use super::Assessment;
use super::rules::{Rules, Source};

/// What `Steady` gives a cluster that is already chosen.
pub(super) const STEADY: i64 = 100;

/// A cluster that qualifies.
pub(super) struct Contender<'a> {
    /// Its position among all that were assessed.
    pub at: usize,
    pub cluster: &'a str,
    pub assessment: &'a Assessment,
    pub steady: bool,
}

/// What every placement has chosen, for `Balance`. Clusters are numbered, so that a choice costs four bytes.
#[derive(Debug, Default)]
pub struct Usage {
    numbers: HashMap<Arc<str>, u32>,
    counts: Vec<u32>,
    free: Vec<u32>,
    chosen: HashMap<Key, Vec<u32>>,
}

impl Usage {
    /// Replaces what a placement has chosen.
    pub fn record<'a>(&mut self, placement: &Key, clusters: impl IntoIterator<Item = &'a str>) {
        let mut chosen: Vec<_> = clusters.into_iter().map(|cluster| self.number(cluster)).collect();
        chosen.sort_unstable();
        chosen.dedup();
        chosen.iter().for_each(|&number| self.counts[number as usize] += 1);
        let before = match chosen.is_empty() {
            true => self.chosen.remove(placement),
            false => self.chosen.insert(placement.clone(), chosen),
        };
        let Some(before) = before else { return };
        before.iter().for_each(|&number| self.counts[number as usize] -= 1);
        let unused = |number: &u32| self.counts[*number as usize] == 0;
        if before.iter().any(unused) {
            self.free.extend(self.numbers.extract_if(|_, number| unused(number)).map(|(_, number)| number));
        }
    }

    fn number(&mut self, cluster: &str) -> u32 {
        self.numbers.get(cluster).copied().unwrap_or_else(|| {
            let number = self.free.pop().unwrap_or_else(|| {
                self.counts.push(0);
                self.counts.len() as u32 - 1
            });
            self.numbers.insert(cluster.into(), number);
            number
        })
    }

    /// A placement's own choices do not count against it, or it would flee from them.
    fn balance(&self, placement: &Key) -> impl Fn(&str) -> i64 {
        let mut counts = self.counts.clone();
        self.chosen.get(placement).into_iter().flatten().for_each(|&number| counts[number as usize] -= 1);
        let highest = f64::from(counts.iter().copied().max().unwrap_or(0));
        move |cluster| match self.numbers.get(cluster).map_or(0, |&number| counts[number as usize]) {
            0 => 100,
            count => 2 * (100.0 * (0.5 - f64::from(count) / highest)) as i64,
        }
    }
}

/// A row for each contender and a column for each prioritizer.
pub(super) fn scores(rules: &Rules, contenders: &[Contender], usage: &Usage) -> Vec<i64> {
    let width = rules.prioritizers.len();
    let mut scores = vec![0; contenders.len() * width];
    for (column, prioritizer) in rules.prioritizers.iter().enumerate() {
        let input = |contender: &Contender| contender.assessment.inputs[column];
        let mut fill = |score: &dyn Fn(&Contender) -> i64| {
            contenders
                .iter()
                .enumerate()
                .for_each(|(row, contender)| scores[row * width + column] = score(contender));
        };
        match prioritizer.source {
            Source::Steady => fill(&|contender| if contender.steady { STEADY } else { 0 }),
            Source::Balance => {
                let balance = usage.balance(&rules.key);
                fill(&|contender| balance(contender.cluster));
            }
            Source::AddOn(_) => fill(&|contender| input(contender).unwrap_or(0) as i64),
            Source::Allocatable(_) => {
                let amounts = || contenders.iter().filter_map(input);
                let units = |nanos: i128| nanos as f64 / 1e9;
                let [min, max] = [amounts().min(), amounts().max()].map(|end| units(end.unwrap_or(0)));
                fill(&|contender| match input(contender) {
                    None => 0,
                    Some(_) if min == max => 100,
                    Some(amount) => (((units(amount) - min) / (max - min) - 0.5) * 2.0 * 100.0) as i64,
                });
            }
        }
    }
    scores
}
