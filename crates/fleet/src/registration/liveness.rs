//! Whether a cluster is alive, and the taints that follow.
//!
//! A lease is judged by when the hub saw it change, never by the time written in it. So a cluster
//! with a wrong clock stays available, and time during which the hub was not looking does not count.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use muster_api::cluster::{ManagedCluster, Taint, TaintEffect};
use muster_api::condition::whole_seconds;
use muster_api::names::cluster::{AVAILABLE, CLOCK_SYNCED};
use muster_api::names::taint::{UNAVAILABLE, UNREACHABLE};
use muster_api::{Condition, Truth};

const MISSED_PERIODS: u32 = 5;
const DEFAULT_PERIOD: u64 = 60;
const SKIP_CLOCK_CHECK: &str = "registration.open-cluster-management.io/skip-clock-sync-check";

/// What the hub has seen of a cluster's heartbeat.
#[derive(Clone, Copy, Debug)]
pub struct Pulse {
    /// The last renewal seen, or the start of the hub's uninterrupted watch if that is later.
    pub heard: Instant,
    /// How far the cluster's clock was ahead at the last renewal that was seen as it happened.
    pub skew: Option<SignedDuration>,
}

/// The time between heartbeats.
pub fn period(cluster: &ManagedCluster) -> Duration {
    Duration::from_secs(
        u64::try_from(cluster.spec.lease_duration_seconds).ok().filter(|s| *s > 0).unwrap_or(DEFAULT_PERIOD),
    )
}

pub fn deadline(cluster: &ManagedCluster, pulse: &Pulse) -> Instant {
    pulse.heard + period(cluster) * MISSED_PERIODS
}

pub fn silent(cluster: &ManagedCluster) -> Condition {
    let seconds = (period(cluster) * MISSED_PERIODS).as_secs();
    let message = format!(
        "No heartbeat for over {seconds} s. Check that the cluster's agent runs and can reach the hub"
    );
    Condition::new(AVAILABLE, Truth::Unknown, "ManagedClusterLeaseUpdateStopped", message)
}

pub fn clock(cluster: &ManagedCluster, skew: SignedDuration) -> Condition {
    let limit = period(cluster) * MISSED_PERIODS;
    if skew.unsigned_abs() < limit || cluster.metadata.annotation(SKIP_CLOCK_CHECK) == Some("true") {
        return Condition::new(
            CLOCK_SYNCED,
            true,
            "ManagedClusterClockSynced",
            "The cluster's clock is close enough to the hub's",
        );
    }
    let direction = if skew.is_negative() { "behind" } else { "ahead of" };
    let message = format!(
        "The cluster's clock is {} s or more {direction} the hub's. Check NTP on both",
        limit.as_secs()
    );
    Condition::new(CLOCK_SYNCED, false, "ManagedClusterClockOutOfSync", message)
}

/// The cluster's taints given its availability. Any taint that lacks its time gets one.
pub fn taints(current: &[Taint], available: Option<Truth>, now: Timestamp) -> Vec<Taint> {
    let wanted = match available {
        Some(Truth::True) => None,
        Some(Truth::False) => Some(UNAVAILABLE),
        Some(Truth::Unknown) | None => Some(UNREACHABLE),
    };
    let stays =
        |taint: &&Taint| Some(&*taint.key) == wanted || ![UNAVAILABLE, UNREACHABLE].contains(&&*taint.key);
    let mut taints: Vec<_> = current.iter().filter(stays).cloned().collect();
    if let Some(key) = wanted.filter(|key| taints.iter().all(|taint| taint.key != *key)) {
        taints.push(Taint {
            key: key.into(),
            value: String::new(),
            effect: TaintEffect::NoSelect,
            time_added: None,
        });
    }
    for taint in &mut taints {
        taint.time_added.get_or_insert(whole_seconds(now));
    }
    taints
}

/// A new cluster has no taint until the hub has written one. Meanwhile it must not be chosen, which could take a
/// work away from another cluster.
pub fn as_tainted(cluster: &ManagedCluster, now: Timestamp) -> Cow<'_, ManagedCluster> {
    let mut seen = Cow::Borrowed(cluster);
    if cluster.status.conditions.get(AVAILABLE).is_none() {
        seen.to_mut().spec.taints = taints(&cluster.spec.taints, None, now);
    }
    seen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_that_has_never_reported_is_unreachable_from_the_start() {
        let (mut cluster, now) = (ManagedCluster::default(), Timestamp::UNIX_EPOCH);
        assert_eq!(as_tainted(&cluster, now).spec.taints[0].key, UNREACHABLE);
        cluster.status.conditions.set(muster_api::Condition::new(AVAILABLE, true, "Up", ""), now);
        assert_eq!(as_tainted(&cluster, now).spec.taints, []);
    }

    #[test]
    fn taints_follow_availability_and_spare_the_users() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut current = vec![Taint { key: "gpu".into(), ..Default::default() }];
        for (second, available, expected) in [
            (1, None, vec![("gpu", 1), (UNREACHABLE, 1)]),
            (2, Some(Truth::Unknown), vec![("gpu", 1), (UNREACHABLE, 1)]),
            (3, Some(Truth::False), vec![("gpu", 1), (UNAVAILABLE, 3)]),
            (4, Some(Truth::True), vec![("gpu", 1)]),
        ] {
            current = taints(&current, available, at(second));
            assert_eq!(
                current.iter().map(|t| (&*t.key, t.time_added.unwrap().as_second())).collect::<Vec<_>>(),
                expected
            );
        }
    }

    #[test]
    fn five_periods_of_skew_either_way_are_out_of_sync() {
        let mut cluster = ManagedCluster::default();
        let synced = |cluster: &_| {
            [-300, -299, 299, 300].map(|s| clock(cluster, SignedDuration::from_secs(s)).status == Truth::True)
        };
        assert_eq!(synced(&cluster), [false, true, true, false]);
        cluster.metadata.annotations.insert(SKIP_CLOCK_CHECK.into(), "true".into());
        assert_eq!(synced(&cluster), [true; 4]);
    }
}
