//! How long scheduling takes, under upstream's metric names.
//!
//! Filters run together in one pass and so do prioritizers, so each kind has one series, named `All`.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Timings = Family<Vec<(&'static str, &'static str)>, Histogram>;

const NAME: (&str, &str) = ("name", "scheduling");
const SERIES: [(&str, &str); 4] = [
    ("scheduling_scheduling_duration_seconds", "Time taken to choose a placement's clusters"),
    ("scheduling_bind_duration_seconds", "Time taken to write a placement's decisions and status"),
    (
        "scheduling_cel_runtime_duration_seconds",
        "Time taken to assess clusters for a placement that uses CEL",
    ),
    ("scheduling_plugin_duration_seconds", "Time taken to filter clusters, and to rank them"),
];

static TIMINGS: LazyLock<[Timings; 4]> = LazyLock::new(|| {
    SERIES.map(|_| Timings::new_with_constructor(|| Histogram::new(exponential_buckets(1e-5, 10.0, 7))))
});

pub fn register(registry: &mut Registry) {
    for ((name, help), timings) in SERIES.into_iter().zip(&*TIMINGS) {
        registry.register(name, help, timings.clone());
    }
}

/// One round that scheduled a placement.
pub(super) fn record(filtering: Duration, ranking: Duration, binding: Duration, used_cel: bool) {
    let [scheduling, bind, cel, plugin] = &*TIMINGS;
    let observe = |timings: &Timings, labels, took: Duration| {
        timings.get_or_create(&labels).observe(took.as_secs_f64());
    };
    observe(scheduling, vec![NAME], filtering + ranking);
    observe(bind, vec![NAME], binding);
    for (kind, took) in [("filter", filtering), ("prioritizer", ranking)] {
        observe(plugin, vec![NAME, ("plugin_type", kind), ("plugin_name", "All")], took);
    }
    if used_cel {
        observe(cel, vec![NAME], filtering);
    }
}
