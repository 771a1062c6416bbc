//! Sums up a fleet. These types are the JSON of `muster status`, which programs rely on.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use muster_api::Truth;
use muster_api::lease::LeaseSpec;
use serde::Serialize;

use crate::view::Trouble;
use crate::view::cluster::{Cluster, Release};
use crate::view::words::count;
use crate::view::work::{State, Work};

pub struct Observed {
    pub server: String,
    pub hub_running: Option<bool>,
    pub clusters: Vec<Arc<Cluster>>,
    /// `None` if they may not be listed.
    pub works: Option<Vec<Arc<Work>>>,
}

#[derive(Debug, Serialize)]
pub struct Overview {
    pub hub: Hub,
    pub clusters: Vec<Row>,
    /// The hub's first, then those of clusters, then those of works.
    pub problems: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Hub {
    pub server: String,
    pub running: Option<bool>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub accepted: bool,
    pub joined: bool,
    /// `None` while its agent is not heard from.
    pub available: Option<bool>,
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    pub works: Option<Tally>,
    pub created_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub applied: usize,
    pub healthy: usize,
    /// On their way to being ready, or held back for another work.
    pub settling: usize,
    pub total: usize,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub cause: &'static str,
    pub cluster: Option<String>,
    pub work: Option<String>,
    pub summary: String,
    pub remedy: String,
}

impl Finding {
    fn new(cluster: Option<&str>, work: Option<&str>, Trouble { cause, summary, remedy }: Trouble) -> Self {
        Self { cause, cluster: cluster.map(Into::into), work: work.map(Into::into), summary, remedy }
    }
}

/// Whether a leader is at work. Twice the lease's duration leaves room for this machine's clock.
pub fn is_held(lease: &LeaseSpec, now: Timestamp) -> bool {
    let limit = 2 * i64::from(lease.lease_duration_seconds);
    !lease.holder_identity.is_empty()
        && lease.renew_time.is_some_and(|renewed| now.duration_since(renewed).as_secs() <= limit)
}

impl Overview {
    pub fn of(Observed { server, hub_running, mut clusters, works }: Observed, now: Timestamp) -> Self {
        let mut problems = Vec::new();
        if hub_running == Some(false) {
            let summary = "no hub process is running, so clusters cannot join and one that falls silent still \
                           shows as available";
            let remedy = "Start `muster hub`; in a local fleet, `muster dev start hub`.";
            problems.push(Finding::new(None, None, Trouble::new("hub-not-running", summary, remedy)));
        }
        let mut by_cluster = BTreeMap::<&str, Vec<&Work>>::new();
        for work in works.iter().flatten() {
            by_cluster.entry(&work.metadata.namespace).or_default().push(work);
        }
        clusters.sort_unstable_by(|a, b| a.metadata.name.cmp(&b.metadata.name));

        let mut rows = Vec::with_capacity(clusters.len());
        for cluster in &clusters {
            let name = cluster.metadata.name.as_str();
            let own = by_cluster.remove(name).unwrap_or_default();
            problems.extend(cluster.trouble().map(|trouble| Finding::new(Some(name), None, trouble)));
            // Works that wait for an absent agent are the cluster's problem, not one each.
            let attended = cluster.accepted() && cluster.away().is_none();
            // A work that delivered the release says the same.
            let is_told = |it: &Trouble| {
                own.iter().filter_map(|work| work.trouble(now)).any(|said| said.summary.contains(&it.summary))
            };
            let failing = cluster.failing_release().filter(|it| attended && !is_told(it));
            problems.extend(failing.map(|trouble| Finding::new(Some(name), None, trouble)));
            for work in own.iter().filter(|work| attended || work.is_broken()) {
                let found = |trouble| Finding::new(Some(name), Some(&work.metadata.name), trouble);
                problems.extend(work.trouble(now).map(found));
            }
            let those = |test: fn(&Work) -> bool| own.iter().filter(|work| test(work)).count();
            let tally = Tally {
                applied: those(Work::is_applied),
                healthy: those(|work| work.state() == State::Healthy),
                settling: those(|work| matches!(work.state(), State::Settling(_) | State::Waiting(_))),
                total: own.len(),
            };
            rows.push(Row {
                name: name.into(),
                accepted: cluster.accepted(),
                joined: cluster.joined(),
                available: Some(cluster.available())
                    .filter(|t| *t != Truth::Unknown)
                    .map(|t| t == Truth::True),
                version: cluster.version().map(Into::into),
                release: cluster.release(),
                works: works.is_some().then_some(tally),
                created_at: cluster.metadata.creation_timestamp,
            });
        }
        for (namespace, strays) in by_cluster {
            let trouble = Trouble::new(
                "cluster-missing",
                format!("this namespace has {}, but no cluster has its name", count(strays.len(), "work")),
                format!("muster get works --cluster {namespace}"),
            );
            problems.push(Finding::new(Some(namespace), None, trouble));
        }
        problems.sort_by(|a, b| {
            (a.work.is_some(), &a.cluster, &a.work).cmp(&(b.work.is_some(), &b.cluster, &b.work))
        });
        Self { hub: Hub { server, running: hub_running }, clusters: rows, problems }
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;
    use crate::view::samples::{DELIVERED, READY, SILENT, at, cluster, work};

    pub fn overview(clusters: Vec<Cluster>, works: Vec<Work>) -> Overview {
        Overview::of(observed(clusters, works), at(60))
    }

    fn observed(clusters: Vec<Cluster>, works: Vec<Work>) -> Observed {
        let (clusters, works) =
            (clusters.into_iter().map(Arc::new).collect(), works.into_iter().map(Arc::new).collect());
        Observed {
            server: "https://hub.example".into(),
            hub_running: Some(true),
            clusters,
            works: Some(works),
        }
    }

    #[test]
    fn the_json_keeps_its_shape() {
        let clusters = vec![cluster("b", false, &[]), cluster("a", true, &READY)];
        let created = "1970-01-01T00:00:00Z";
        assert_eq!(
            json!(overview(clusters, vec![work("a", &DELIVERED)])),
            json!({
                "hub": {"server": "https://hub.example", "running": true},
                "clusters": [
                    {"name": "a", "accepted": true, "joined": true, "available": true, "version": "v1.34.1",
                     "works": {"applied": 1, "healthy": 0, "settling": 0, "total": 1}, "createdAt": created},
                    {"name": "b", "accepted": false, "joined": false, "available": null, "version": "v1.34.1",
                     "works": {"applied": 0, "healthy": 0, "settling": 0, "total": 0}, "createdAt": created},
                ],
                "problems": [{"cause": "cluster-not-accepted", "cluster": "b", "work": null,
                              "summary": "it is waiting to be accepted", "remedy": "muster accept b"}],
            })
        );
    }

    #[test]
    fn causes_come_before_their_effects_and_a_silent_cluster_is_one_problem() {
        let clusters = vec![cluster("a", true, &READY), cluster("b", true, &SILENT)];
        let works = vec![work("a", &[]), work("b", &[]), work("typo", &[])];
        let found = Overview::of(Observed { hub_running: Some(false), ..observed(clusters, works) }, at(60));
        assert_eq!(
            found.problems.iter().map(|problem| problem.cause).collect::<Vec<_>>(),
            ["hub-not-running", "cluster-silent", "cluster-missing", "work-pending"]
        );
    }

    #[test]
    fn a_lease_is_held_while_its_holder_renews_it() {
        for (holder, now, held) in
            [("me", 5, true), ("me", -90, true), ("me", 30, true), ("me", 31, false), ("", 1, false)]
        {
            let lease = LeaseSpec {
                holder_identity: holder.into(),
                lease_duration_seconds: 15,
                renew_time: Some(at(0)),
                ..LeaseSpec::default()
            };
            assert_eq!(is_held(&lease, at(now)), held, "{holder} at {now}");
        }
    }
}
