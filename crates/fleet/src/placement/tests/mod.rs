//! A small hub in memory, for the scheduler's cases and properties.

mod cases;
mod properties;

use std::convert::Infallible;

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::placement::{Placement, PlacementStatus};
use muster_api::score::AddOnPlacementScore;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

fn decode<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn cluster(name: &str, labels: Value) -> ManagedCluster {
    decode(json!({"metadata": {"name": name, "labels": labels}}))
}

fn decision(page: &Page) -> Arc<PlacementDecision> {
    let mut decision: PlacementDecision =
        decode(json!({"metadata": page.metadata(&Placement::default(), None)}));
    decision.status = page.status(&decision).map(decode).unwrap_or_default();
    decision.into()
}

#[derive(Default)]
struct Hub {
    /// In name order.
    clusters: Vec<ManagedCluster>,
    scores: Vec<Arc<AddOnPlacementScore>>,
    usage: Usage,
    decisions: Vec<Arc<PlacementDecision>>,
    status: PlacementStatus,
    unbound: bool,
    second: i64,
}

#[derive(Debug, PartialEq)]
struct Round {
    chosen: Vec<String>,
    totals: Vec<Option<i64>>,
    pages: Vec<Page>,
    status: PlacementStatus,
}

impl Hub {
    fn of(clusters: impl IntoIterator<Item = ManagedCluster>) -> Self {
        Self { clusters: clusters.into_iter().collect(), ..Self::default() }
    }

    /// Schedules the placement `ns/p` over the set `global`, and stores its decisions.
    fn place(&mut self, spec: Value) -> Round {
        let mut placement: Placement =
            decode(json!({"metadata": {"namespace": "ns", "name": "p"}, "spec": spec}));
        placement.status.last_score_update_time = self.status.last_score_update_time;
        let rules = Rules::compile(&placement);
        let binding =
            (!self.unbound).then(|| decode(json!({"metadata": {}, "spec": {"clusterSet": "global"}})));
        let find = |name: &str| Ok::<_, Infallible>(crate::sets::built_in(name).map(decode));
        let Ok(offer) = Offer::new(&placement.spec, binding.as_slice(), find);
        let assess = |cluster: &ManagedCluster| {
            let name = cluster.metadata.name.as_str();
            let scores: Vec<_> =
                self.scores.iter().filter(|s| s.metadata.namespace == name).cloned().collect();
            (name.into(), rules.assess(cluster, &scores, at(self.second)).into())
        };
        let assessed: Vec<_> =
            self.clusters.iter().filter(|cluster| offer.includes(cluster)).map(assess).collect();
        let held_until = rules.scores_held_until(&placement.status, at(self.second));
        let schedule = schedule(&rules, &assessed, &self.decisions, &self.usage, held_until);
        self.status = status(&placement, &rules, &offer, &schedule, at(self.second));
        self.usage.record(&placement.metadata.key(), schedule.chosen());
        self.decisions = schedule.pages.iter().map(decision).collect();
        Round {
            chosen: schedule.chosen().map(String::from).collect(),
            totals: schedule.verdicts.iter().map(|verdict| verdict.standing.map(|s| s.total)).collect(),
            status: self.status.clone(),
            pages: schedule.pages,
        }
    }
}
