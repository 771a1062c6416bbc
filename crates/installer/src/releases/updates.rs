//! Asks the update service where the cluster can go from here. There is no default service.

use std::time::Duration;

use muster_api::release::StatusCondition;
use muster_api::release::names::condition::RETRIEVED;
use muster_api::release::version::{ClusterVersion, Release};
use muster_catalog::release::graph::Graph;
use muster_registry::{Platform, Puller, Settings};
use muster_runtime::jitter;

use super::{ROUND, Releases};
use crate::images::Access;

const POLL: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(30);
const LARGEST: u64 = 32 << 20;
/// A status holds no more than these.
const MOST: usize = 200;

pub struct Updates {
    about: [String; 3],
    pub condition: StatusCondition,
    pub releases: Vec<Release>,
}

fn question(ClusterVersion { spec, status, .. }: &ClusterVersion) -> [String; 3] {
    [&spec.upstream, &spec.channel, &status.desired.version].map(String::clone)
}

impl Updates {
    pub fn is_about(&self, version: &ClusterVersion) -> bool {
        self.about == question(version)
    }
}

/// Fails with a condition's reason and message. Neither repeats the URL, which may hold a credential.
pub async fn fetch(settings: &Settings, version: &ClusterVersion) -> Result<Graph, (&'static str, String)> {
    let (spec, machine) = (&version.spec, Platform::of_this_machine().architecture);
    let multi = spec.desired_update.as_ref().is_some_and(|update| update.architecture == "Multi");
    let query = [
        ("arch", if multi { "multi" } else { &machine }),
        ("channel", &spec.channel),
        ("id", &spec.cluster_id),
        ("version", &version.status.desired.version),
    ];
    let body = Puller::new(settings.clone()).download(&spec.upstream, &query, LARGEST).await;
    let body = body.map_err(|why| ("RemoteFailed", format!("the update graph cannot be fetched: {why}")))?;
    Graph::parse(&body).map_err(|why| ("ResponseInvalid", format!("the update graph cannot be read: {why}")))
}

impl Releases<'_> {
    pub(super) async fn look_for_updates(&self) -> Option<Duration> {
        let version = self.ours().ok()??;
        let (spec, from) = (&version.spec, &version.status.desired.version);
        let ask = async {
            if spec.upstream.is_empty() {
                let reason = if spec.channel.is_empty() { "NoChannel" } else { "NoUpstream" };
                return Err((reason, "no update graph is set; give its URL in spec.upstream".into()));
            }
            let settings = self.images.settings(&Access::default()).await;
            let graph =
                fetch(&settings.map_err(|trouble| ("RemoteFailed", trouble.message))?, &version).await?;
            let absent = || ("VersionNotFound", format!("the update graph lacks {from}; check spec.channel"));
            graph.release(from).map(|_| graph.updates(from, &spec.channel)).ok_or_else(absent)
        };
        let (condition, mut releases, pause) = match ask.await {
            Ok(found) => (
                StatusCondition::new(RETRIEVED, true, "AsExpected", "The update graph was read"),
                found,
                POLL,
            ),
            Err((reason, why)) => (StatusCondition::new(RETRIEVED, false, reason, why), Vec::new(), RETRY),
        };
        releases.truncate(MOST);
        self.updates.replace(Some(Updates { about: question(&version), condition, releases }));
        self.queue.add(ROUND);
        (!spec.upstream.is_empty()).then(|| jitter(pause))
    }
}
