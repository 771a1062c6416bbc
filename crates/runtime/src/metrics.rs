//! What this process's queues and clients have done, under the names that Kubernetes' own libraries use.
//!
//! Labels hold only queue names, methods and status codes, so the number of series is bounded. Queues of
//! one name share their series, and the counts outlive a lost election.

use std::sync::LazyLock;
use std::time::Duration;

use http::StatusCode;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// Of what [`render`] returns.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const SECONDS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

type By<Metric> = Family<[(&'static str, &'static str); 1], Metric>;

struct Series {
    depth: By<Gauge>,
    adds: By<Counter>,
    retries: By<Counter>,
    work: By<Histogram>,
    requests: Family<[(&'static str, String); 2], Counter>,
    latency: By<Histogram>,
}

static SERIES: LazyLock<Series> = LazyLock::new(|| {
    let timings = || By::<Histogram>::new_with_constructor(|| Histogram::new(SECONDS));
    let (depth, adds, retries, requests) = Default::default();
    Series { depth, adds, retries, work: timings(), requests, latency: timings() }
});

/// A registry of the queue and request series, for a role to add its own to.
pub fn registry() -> Registry {
    let (mut registry, all) = (Registry::default(), &*SERIES);
    registry.register("workqueue_depth", "Keys waiting for a worker", all.depth.clone());
    registry.register("workqueue_adds", "Keys that began to wait for a worker", all.adds.clone());
    registry.register("workqueue_retries", "Keys that failed and were put off", all.retries.clone());
    registry.register("workqueue_work_duration_seconds", "Time taken to handle a key", all.work.clone());
    registry.register("rest_client_requests", "Requests to the API server", all.requests.clone());
    registry.register(
        "rest_client_request_duration_seconds",
        "Time until the API server answered",
        all.latency.clone(),
    );
    registry
}

/// In Prometheus' text format, which every scraper and `promtool` read. The library writes OpenMetrics,
/// which for our series differs only in describing a counter under its name without `_total`.
pub fn render(registry: &Registry) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode_registry(&mut text, registry);
    let counters = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    let headings: Vec<_> =
        counters.flat_map(|name| ["HELP", "TYPE"].map(|word| format!("# {word} {name} "))).collect();
    for heading in headings {
        // A label's value may hold the same words, but never at the start of a line.
        let found =
            text.match_indices(&heading).map(|(at, _)| at).find(|at| *at == 0 || text[..*at].ends_with('\n'));
        if let Some(at) = found {
            text.insert_str(at + heading.len() - 1, "_total");
        }
    }
    text
}

/// `status` is `None` if no answer came.
pub(crate) fn request(method: &str, status: Option<StatusCode>, took: Duration) {
    let known = ["GET", "WATCH", "POST", "PUT", "PATCH", "DELETE"].into_iter().find(|known| *known == method);
    let (method, code) = (known.unwrap_or("OTHER"), status.as_ref().map_or("<error>", StatusCode::as_str));
    SERIES.requests.get_or_create(&[("method", method.into()), ("code", code.into())]).inc();
    SERIES.latency.get_or_create(&[("method", method)]).observe(took.as_secs_f64());
}

/// One queue's part of the series. Dropping it takes its waiting keys out of the depth.
pub(crate) struct QueueMeter {
    waiting: i64,
    depth: Gauge,
    adds: Counter,
    retries: Counter,
    work: Histogram,
}

impl QueueMeter {
    pub fn new(name: &'static str) -> Self {
        let name = [("name", name)];
        Self {
            waiting: 0,
            depth: SERIES.depth.get_or_create_owned(&name),
            adds: SERIES.adds.get_or_create_owned(&name),
            retries: SERIES.retries.get_or_create_owned(&name),
            work: SERIES.work.get_or_create_owned(&name),
        }
    }

    pub fn added(&mut self) {
        self.waiting += 1;
        self.depth.inc();
        self.adds.inc();
    }

    pub fn taken(&mut self) {
        self.waiting -= 1;
        self.depth.dec();
    }

    pub fn finished(&self, took: Duration, failed: bool) {
        self.work.observe(took.as_secs_f64());
        self.retries.inc_by(failed.into());
    }
}

impl Drop for QueueMeter {
    fn drop(&mut self) {
        self.depth.dec_by(self.waiting);
    }
}

#[cfg(test)]
mod tests {
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::{Error, Queue};

    #[track_caller]
    fn assert_shown(lines: &[&str]) {
        let text = render(&registry());
        lines.iter().for_each(|line| assert!(text.lines().any(|shown| shown == *line), "{line} in {text}"));
    }

    #[tokio::test]
    async fn a_queue_is_counted_and_leaves_no_depth_behind() {
        let (queue, stop) = (Queue::new("metered"), CancellationToken::new());
        ["a", "a", "b", "c"].into_iter().for_each(|key| queue.add(key));
        let fail_once = async |_| {
            stop.cancel();
            Err(Error::Fenced)
        };
        queue.run(1, &stop, fail_once).await;
        assert_shown(&[
            "# TYPE workqueue_adds_total counter",
            r#"workqueue_adds_total{name="metered"} 3"#,
            r#"workqueue_depth{name="metered"} 2"#,
            r#"workqueue_retries_total{name="metered"} 1"#,
            r#"workqueue_work_duration_seconds_count{name="metered"} 1"#,
        ]);
        drop(queue);
        assert_shown(&[r#"workqueue_depth{name="metered"} 0"#]);
    }
}
