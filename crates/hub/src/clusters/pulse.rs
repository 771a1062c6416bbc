//! When the hub last saw each cluster's lease change.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use muster_api::builtin::LEASE;
use muster_api::cluster::ManagedCluster;
use muster_api::lease::{Lease, LeaseSpec};
use muster_fleet::registration::grants::Part;
use muster_fleet::registration::liveness::Pulse;
use muster_runtime::{Cache, Client, Queue, Result};
use parking_lot::Mutex;
use serde::Deserialize;

/// A clock that moves by less between two heartbeats has not been set.
const STEADY: SignedDuration = SignedDuration::from_secs(1);

#[derive(Deserialize)]
struct Renewal {
    #[serde(default)]
    spec: LeaseSpec,
}

struct Seen {
    renew_time: Option<Timestamp>,
    pulse: Pulse,
}

pub struct Pulses {
    client: Client,
    leases: Cache<Renewal>,
    seen: Arc<Mutex<HashMap<String, Seen>>>,
}

impl Pulses {
    pub fn new(client: &Client, queue: &Queue<String>) -> Self {
        let seen = Arc::<Mutex<HashMap<String, Seen>>>::default();
        let (queue, record) = (queue.clone(), seen.clone());
        let leases = Cache::<Renewal>::new(client, crate::owned(LEASE)).on_change(move |change| {
            let cluster = &change.key.namespace;
            if *change.key != Part::Lease.key(cluster) {
                return;
            }
            let mut record = record.lock();
            let Some(renew_time) = change.new.map(|lease| lease.spec.renew_time) else {
                record.remove(cluster);
                return;
            };
            if record.get(cluster).is_none_or(|seen| seen.renew_time != renew_time) {
                let just_renewed = renew_time.filter(|_| !change.listed && change.old.is_some());
                let skew = just_renewed.map(|time| time.duration_since(Timestamp::now()));
                let pulse = Pulse { heard: Instant::now(), skew };
                let before = record.insert(cluster.clone(), Seen { renew_time, pulse });
                // The cluster is looked at again by its deadline, so a heartbeat like the last is no news.
                let is_routine = before
                    .and_then(|it| it.pulse.skew)
                    .zip(skew)
                    .is_some_and(|(old, new)| (old - new).abs() < STEADY);
                if !is_routine {
                    queue.add_as(cluster.clone(), true);
                }
            }
        });
        Self { client: client.clone(), leases, seen }
    }

    /// Watches leases. No cluster is judged during a gap in the watch, so each gets a new deadline after it.
    pub async fn run(&self, clusters: &Cache<ManagedCluster>, queue: &Queue<String>) {
        let rearm = async {
            let mut armed = None;
            loop {
                armed = Some(
                    self.leases
                        .until(|leases| leases.current_since().filter(|since| Some(*since) != armed))
                        .await,
                );
                clusters.all().iter().for_each(|cluster| queue.add_as(cluster.metadata.name.clone(), true));
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        self.leases.during(rearm).await
    }

    pub fn of(&self, cluster: &str) -> Option<Pulse> {
        let (watching, pulse) = (self.leases.current_since()?, self.seen.lock().get(cluster)?.pulse);
        Some(Pulse { heard: pulse.heard.max(watching), ..pulse })
    }

    /// Asks the server itself, and records a renewal that the watch has not reported.
    pub async fn missed_renewal(&self, cluster: &str) -> Result<bool> {
        let lease = self.client.get::<Lease>(LEASE, &Part::Lease.key(cluster)).await?;
        let renew_time = lease.and_then(|lease| lease.spec.renew_time);
        let mut seen = self.seen.lock();
        let missed = seen.get_mut(cluster).filter(|seen| seen.renew_time != renew_time);
        Ok(missed
            .map(|seen| *seen = Seen { renew_time, pulse: Pulse { heard: Instant::now(), skew: None } })
            .is_some())
    }
}
