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
        let placement: Placement =
            decode(json!({"metadata": {"namespace": "ns", "name": "p"}, "spec": spec}));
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
        let schedule = schedule(&rules, &assessed, &self.decisions, &self.usage);
        self.usage.record(&placement.metadata.key(), schedule.chosen());
        self.decisions = schedule.pages.iter().map(decision).collect();
        Round {
            chosen: schedule.chosen().map(String::from).collect(),
            totals: schedule.verdicts.iter().map(|verdict| verdict.standing.map(|s| s.total)).collect(),
            status: status(&placement, &rules, &offer, &schedule, at(0)),
            pages: schedule.pages,
        }
    }
}
