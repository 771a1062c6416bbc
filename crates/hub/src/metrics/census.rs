//! The series about leadership and the fleet, and the leader's state that they are read from.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_fleet::registration::census::{State, certificate_expiry};
use muster_fleet::registration::claims::{ID, PLATFORM, PRODUCT};
use muster_fleet::registration::report::{claim, product_version};
use muster_fleet::registration::subject::Certificate;
use muster_runtime::Cache;
use muster_runtime::leader::Fence;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// What the controllers let the metrics server see. Clones share it.
#[derive(Clone, Default)]
pub struct Census(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    fence: Option<Fence>,
    /// Gone when the leader's controllers are.
    clusters: Weak<Cache<ManagedCluster>>,
    /// The start and end of each cluster's latest certificate. Kubernetes deletes the request within hours.
    issued: HashMap<String, (Timestamp, Timestamp)>,
}

impl fmt::Debug for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Census").finish_non_exhaustive()
    }
}

impl Census {
    /// The process counts as the leader while this fence is open.
    pub(crate) fn stand_behind(&self, fence: Fence) {
        self.0.lock().fence = Some(fence);
    }

    /// Describes the clusters of a cache that has been listed, for as long as it lives.
    pub(crate) fn follow(&self, clusters: &Arc<Cache<ManagedCluster>>) {
        self.0.lock().clusters = Arc::downgrade(clusters);
    }

    pub(crate) fn issued(&self, certificate: &Certificate) {
        let Some(subject) = &certificate.subject else { return };
        let (term, mut seen) = ((certificate.not_before, certificate.not_after), self.0.lock());
        let latest = seen.issued.entry(subject.cluster.clone()).or_insert(term);
        *latest = term.max(*latest);
    }

    pub(crate) fn forget(&self, cluster: &str) {
        self.0.lock().issued.remove(cluster);
    }

    pub(super) fn register(&self, registry: &mut Registry, hub_id: &str) {
        let seen = self.0.lock();
        let leads = seen.fence.as_ref().is_some_and(Fence::is_open);
        registry.register(
            "muster_hub_leader",
            "Whether this process leads the hub",
            ConstGauge::new(i64::from(leads)),
        );
        let Some(cache) = seen.clusters.upgrade().filter(|_| leads) else { return };
        let row = |cluster: Arc<ManagedCluster>| {
            let issued = seen.issued.get(&cluster.metadata.name).map(|(_, end)| *end);
            Row { state: State::of(&cluster), expiry: certificate_expiry(&cluster, issued), cluster }
        };
        let rows = cache.all().into_iter().map(row).collect();
        registry.register_collector(Box::new(Fleet { hub_id: hub_id.into(), rows }));
    }
}

#[derive(Debug)]
struct Fleet {
    hub_id: String,
    rows: Vec<Row>,
}

#[derive(Debug)]
struct Row {
    cluster: Arc<ManagedCluster>,
    state: State,
    expiry: Option<Timestamp>,
}

impl Row {
    fn name(&self) -> (&'static str, &str) {
        ("cluster_name", &self.cluster.metadata.name)
    }
}

impl Collector for Fleet {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let identities = self.rows.iter().map(|row| {
            let claimed = |name| claim(&row.cluster, name).unwrap_or_default();
            let labels = [
                row.name(),
                ("cluster_id", claimed(ID)),
                ("type", claimed(PRODUCT)),
                ("version", product_version(&row.cluster)),
                ("cluster_infrastructure_provider", claimed(PLATFORM)),
                ("hub_id", &self.hub_id),
            ];
            (labels, 1)
        });
        gauges(
            &mut encoder,
            "a_managed_cluster",
            "A cluster that the hub knows, as it describes itself.",
            identities,
        )?;

        let totals = State::ALL.map(|state| {
            ([("state", state.name())], self.rows.iter().filter(|row| row.state == state).count() as i64)
        });
        gauges(&mut encoder, "muster_clusters", "Clusters in each state.", totals)?;

        let states = self.rows.iter().map(|row| ([row.name(), ("state", row.state.name())], 1));
        gauges(&mut encoder, "muster_cluster_state", "The state that a cluster is in.", states)?;

        let expiries = self.rows.iter().filter_map(|row| Some(([row.name()], row.expiry?.as_second())));
        let name = "muster_cluster_certificate_expiration_timestamp_seconds";
        gauges(&mut encoder, name, "When the certificate of a cluster's agent expires.", expiries)
    }
}

fn gauges<'a, const LABELS: usize>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = ([(&'a str, &'a str); LABELS], i64)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    samples.into_iter().try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
}
