//! `muster rollout status`. The verdict is the hub's; the works only add a line for each cluster, and
//! someone who may not list them goes without.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use muster_api::Key;
use muster_api::names::label::REPLICA_SET;
use muster_api::replica_set::{ManifestWorkReplicaSet, Summary};
use muster_fleet::rollout::label_of;
use muster_fleet::rollout::progress::{Gauge, Progress};
use muster_fleet::rollout::report::Phase;
use muster_fleet::rollout::revision::Rollback;
use muster_fleet::rollout::work::Work;
use muster_runtime::{Cache, Client, Scope};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::read;
use crate::global::Global;
use crate::output::{self, one_line};
use crate::problem::Problem;
use crate::view::{lookup, rollout, work};

/// A failure can clear by itself, as when a cluster's namespace was only just being made.
const SETTLING: Duration = Duration::from_secs(2);
/// Changes gather for this long before they are shown.
const REFRESH: Duration = Duration::from_millis(50);
/// A limit beyond which a clock could overflow.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// The JSON of this command, which programs rely on.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    namespace: String,
    name: String,
    /// Both `None` until the hub has taken up the last change.
    pub revision: Option<i64>,
    pub phase: Option<Phase>,
    pub message: String,
    /// What the hub rolled back to arrive at this revision, and why.
    pub rolled_back: Option<String>,
    summary: Summary,
    /// The clusters that have a work, by name.
    pub clusters: Vec<Cluster>,
}

#[derive(Serialize)]
pub struct Cluster {
    pub cluster: String,
    placement: String,
    pub work: String,
    /// `pending`, `progressing`, `succeeded`, `failed` or `leaving`.
    pub state: &'static str,
    pub message: String,
}

fn works_of(set: &Key) -> Scope {
    Scope::all(work::RESOURCE).labelled(format!("{REPLICA_SET}={}", label_of(set)))
}

pub async fn show(client: &Client, key: &Key, global: &Global) -> Result<(), Problem> {
    let set = read(client, key).await?;
    let works = client.list::<Arc<Work>>(&works_of(key)).await.unwrap_or_default();
    Status::of(&set, &works).end(key, None, global)
}

/// Follows a set's rollout until it ends or waits for approval, and prints how it stands then. One that
/// has failed, was rolled back or outlasts `limit` is a problem.
pub async fn follow(client: &Client, set: &Key, limit: Duration, global: &Global) -> Result<(), Problem> {
    let changed = Arc::new(Notify::new());
    let (one, other) = (changed.clone(), changed.clone());
    let sets = Cache::new(client, Scope::one(rollout::RESOURCE, set)).on_change(move |_| one.notify_one());
    let works = Cache::new(client, works_of(set)).on_change(move |_| other.notify_one());
    let deadline = Instant::now() + limit.min(LONGEST);
    let watch = async {
        sets.first_answer().await.map_err(|error| lookup::explain(client, rollout::RESOURCE, error))?;
        let _ = works.first_answer().await;
        let (mut told, mut failing_since) = (HashMap::new(), None);
        loop {
            let found: Arc<ManifestWorkReplicaSet> = sets.get(set)?.ok_or_else(|| rollout::missing(set))?;
            if found.metadata.is_deleting() {
                let next = "Its condition Progressing says what it waits for.";
                return Err(Problem::failed(format!("{set} is being deleted")).next(next));
            }
            let status = Status::of(&found, &works.all());
            status.tell(&mut told);
            let now = Instant::now();
            failing_since = status.is_failing().then(|| failing_since.unwrap_or(now));
            let settled = failing_since.map(|since| since + SETTLING);
            // The two watches are not in step, and the table should agree with the verdict.
            let lagging = status.phase == Some(Phase::Complete)
                && status.clusters.iter().any(|cluster| cluster.state == "progressing");
            if matches!(status.phase, Some(Phase::Complete | Phase::AwaitingApproval)) {
                let fresh = if lagging { client.list(&works_of(set)).await.ok() } else { None };
                return fresh
                    .map_or(status, |works: Vec<_>| Status::of(&found, &works))
                    .end(set, None, global);
            }
            if settled.is_some_and(|settled| settled <= now) {
                return status.end(set, None, global);
            }
            if deadline <= now {
                sets.failure().map_or(Ok(()), Err)?;
                return status.end(set, Some(limit), global);
            }
            let _ = timeout_at(settled.unwrap_or(deadline).min(deadline), changed.notified()).await;
            sleep(REFRESH).await;
        }
    };
    sets.during(works.during(Box::pin(watch))).await
}

impl Status {
    pub fn of(set: &ManifestWorkReplicaSet, works: &[Arc<Work>]) -> Self {
        let (verdict, hash) = (rollout::verdict(set), rollout::hash(set));
        let clusters = works.iter().filter_map(|work| {
            let replica = work.replica.as_ref()?;
            let gauge = Gauge::choose(&set.spec.manifest_work_template, replica.healthy.is_some());
            let (state, message) = match gauge.read(replica) {
                _ if work.deleting => ("leaving", "its work is being deleted".into()),
                _ if replica.stamp.as_ref().is_none_or(|stamp| stamp.revision != hash) => {
                    ("pending", "it has an earlier revision".into())
                }
                Progress::Underway(awaited) => ("progressing", awaited.into()),
                Progress::Failed(cause) => ("failed", cause),
                Progress::Succeeded => ("succeeded", String::new()),
            };
            let (Key { namespace: cluster, name }, placement) = (work.key.clone(), replica.placement.clone());
            Some(Cluster { cluster, placement, work: name, state, message })
        });
        let mut clusters: Vec<_> = clusters.collect();
        clusters.sort_by(|a, b| a.cluster.cmp(&b.cluster));
        Self {
            namespace: set.metadata.namespace.clone(),
            name: set.metadata.name.clone(),
            revision: verdict.as_ref().map(|verdict| verdict.revision),
            phase: verdict.as_ref().map(|verdict| verdict.phase),
            message: verdict.map_or("the hub has not taken up the last change".into(), |v| v.message),
            rolled_back: Rollback::of(&set.metadata, &hash).map(|note| note.message),
            summary: set.status.summary.clone(),
            clusters,
        }
    }

    fn is_failing(&self) -> bool {
        self.phase.is_some_and(Phase::is_failing)
    }

    /// Prints the lines that differ from those last `told`.
    fn tell(&self, told: &mut HashMap<String, String>) {
        let started = self.clusters.iter().filter(|cluster| cluster.state != "pending");
        let clusters = started.map(|Cluster { cluster, state, message, .. }| {
            (
                cluster.clone(),
                if message.is_empty() { state.to_string() } else { format!("{state}: {message}") },
            )
        });
        let rollback = self.rolled_back.clone().map(|why| ("rolling back".into(), why));
        let whole = self.phase.map(|_| (format!("{}/{}", self.namespace, self.name), self.message.clone()));
        for (subject, text) in rollback.into_iter().chain(clusters).chain(whole) {
            if told.get(&subject) != Some(&text) {
                output::progress(format!("{subject}: {}", one_line(&text)));
                told.insert(subject, text);
            }
        }
    }

    fn end(&self, key: &Key, timed_out: Option<Duration>, global: &Global) -> Result<(), Problem> {
        let (arguments, message) = (rollout::arguments(key), one_line(&self.message));
        global.print(self, || self.text(key))?;
        let problem = match (&self.rolled_back, self.phase, timed_out) {
            (Some(why), ..) => Problem::failed(one_line(why)).next(format!(
                "Apply a corrected revision, or accept this one with `muster rollout undo {arguments} \
                 --to-revision {}`.",
                self.revision.map_or("NUMBER".into(), |number| number.to_string())
            )),
            (_, Some(Phase::Invalid), _) => Problem::failed(format!("{key} is not valid: {message}"))
                .next("Correct it and apply it again."),
            _ if self.is_failing() => Problem::failed(format!("the rollout of {key} failed: {message}"))
                .next(format!(
                    "Remove the cause, apply a correction, or run `muster rollout undo {arguments}`."
                )),
            (_, phase, Some(limit)) => {
                let limit = SignedDuration::try_from(limit).unwrap_or(SignedDuration::MAX);
                Problem::failed(format!("after {limit:#}, {message}")).next(match phase {
                    Some(_) => {
                        format!("The rollout goes on; `muster rollout status {arguments}` follows it.")
                    }
                    None => "Check that `muster hub` is running.".into(),
                })
            }
            (_, phase, None) => {
                if phase == Some(Phase::AwaitingApproval) {
                    output::progress(format!("next: Run `muster rollout approve {arguments}` to go on."));
                }
                return Ok(());
            }
        };
        Err(problem)
    }

    fn text(&self, key: &Key) -> String {
        let heading = match self.revision.zip(self.phase) {
            Some((revision, phase)) => format!("{key}, revision {revision}: {phase:?}"),
            None => key.to_string(),
        };
        let rows = self.clusters.iter().map(|cluster| {
            [
                cluster.cluster.clone(),
                cluster.placement.clone(),
                cluster.state.into(),
                cluster.message.clone(),
            ]
        });
        let table = output::table(&["CLUSTER", "PLACEMENT", "STATE", "NOTE"], rows);
        let table = if self.clusters.is_empty() { String::new() } else { table + "\n" };
        format!("{table}{heading}: {}", one_line(&self.message))
    }
}
