//! Deletes works and waits until they are gone. The result's JSON is relied on by programs.

use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use muster_api::Key;
use muster_runtime::{Client, Request};
use serde::Serialize;
use serde_json::Value;

use super::Args;
use crate::delivery::board::Board;
use crate::delivery::destination::Clusters;
use crate::delivery::manifest::text;
use crate::delivery::parcel::Parcel;
use crate::delivery::parts::{self, Held};
use crate::delivery::wait::{self, End};
use crate::delivery::{self, AT_ONCE, change};
use crate::global::Global;
use crate::output;
use crate::problem::Problem;
use crate::view::object::{Outcome, Report};
use crate::view::words::count;
use crate::view::work::{Detailed, RESOURCE};
use crate::view::{Trouble, lookup};

pub struct Wanted<'a> {
    pub name: &'a str,
    /// What the work should hold, if it was named by its manifests.
    pub parcel: Option<&'a Parcel>,
}

struct Target {
    key: Key,
    held: Held,
    /// Why the cluster's agent will not act now.
    away: Option<Trouble>,
    /// Why it must not be deleted.
    objection: Option<Trouble>,
}

#[derive(Serialize)]
pub struct Deletions {
    /// By cluster, then by work, with the parts of one from the last to the first.
    pub deletions: Vec<Deletion>,
}

#[derive(Serialize)]
pub struct Deletion {
    pub cluster: String,
    pub work: String,
    pub result: Verdict,
    pub problem: Option<Trouble>,
    /// What the work held, and what its deletion means for each.
    pub dropped: Vec<Report>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Deleted,
    /// There was no such work.
    Absent,
    /// The hub has marked the work, and nothing more is known.
    Submitted,
    /// The hub has marked the work, and the cluster is not available.
    Queued,
    Failed,
    Timeout,
}

pub async fn delete(
    wanted: &[Wanted<'_>],
    from: &Clusters,
    args: &Args,
    global: &Global,
) -> Result<(), Problem> {
    let client = global.client().await?;
    let clusters = from.resolve(&client).await?;
    let pairs = clusters.iter().flat_map(|cluster| wanted.iter().map(move |wanted| (cluster, wanted)));
    let checks = stream::iter(pairs).map(|(cluster, wanted)| inspect(&client, cluster, wanted));
    let targets: Vec<_> = checks.buffered(AT_ONCE).try_collect().await?;
    delivery::conclude(
        targets.iter().filter_map(|t| Some((t.key.namespace.as_str(), t.objection.as_ref()?))),
    )
    .inspect_err(|_| output::progress("Nothing was deleted."))?;

    let board = Board::new(clusters.iter().map(String::as_str));
    let deletions = join_all(targets.iter().map(|target| remove_all(&client, target, &board, args))).await;
    clusters.iter().for_each(|cluster| board.done(cluster));
    Deletions { deletions: deletions.into_iter().flatten().collect() }.conclude(args, global)?;
    // A selector may match clusters that have come since, and never had the work.
    let nowhere = |name| targets.iter().all(|target| target.key.name != name || target.held.is_empty());
    let missed = |Target { key, held, .. }: &&Target| {
        held.is_empty() && (from.names.contains(&key.namespace) || nowhere(key.name.clone()))
    };
    match targets.iter().find(missed).filter(|_| !args.ignore_not_found) {
        Some(absent) => Err(lookup::no_work(&client, &absent.key).await),
        None => Ok(()),
    }
}

impl Deletions {
    pub fn conclude(&self, args: &Args, global: &Global) -> Result<(), Problem> {
        // Unless it is ignored, an absent work is told of afterwards, as an error.
        let shown = self.deletions.iter().filter(|d| d.result != Verdict::Absent || args.ignore_not_found);
        global.print(self, || shown.filter_map(Deletion::line).collect())?;
        delivery::conclude(
            self.deletions.iter().filter_map(|d| Some((d.cluster.as_str(), d.problem.as_ref()?))),
        )
    }
}

async fn inspect(
    client: &Client,
    cluster: &str,
    Wanted { name, parcel }: &Wanted<'_>,
) -> Result<Target, Problem> {
    let key = Key::new(cluster, *name);
    let held = parts::held(client, RESOURCE, &key).await?;
    let existing = parts::whole(&held);
    let away = match lookup::cluster(client, cluster).await {
        Ok(cluster) => cluster.and_then(|cluster| cluster.away()),
        // A work that outlived its cluster can still be deleted.
        Err(_) if existing.is_some() => None,
        Err(problem) => return Err(problem),
    };
    let objection =
        parcel.zip(existing.as_ref()).and_then(|(parcel, existing)| change::stranger(parcel, existing));
    let remedy = format!("If that work is the one to delete: muster delete work {name} --from {cluster}");
    let objection = objection.map(|summary| Trouble::new("work-name-taken", summary, remedy));
    Ok(Target { key, held, away, objection })
}

/// The last part goes first, since the first has the CRDs and rights that deleting the rest needs.
async fn remove_all(client: &Client, target: &Target, board: &Board, args: &Args) -> Vec<Deletion> {
    let Key { namespace: cluster, name: work } = target.key.clone();
    if target.held.is_empty() {
        return vec![Deletion { cluster, work, result: Verdict::Absent, problem: None, dropped: Vec::new() }];
    }
    let (started, mut deletions) = (Instant::now(), Vec::new());
    for part in target.held.values().rev() {
        deletions.push(remove(client, target, part, started, board, args).await);
    }
    deletions
}

async fn remove(
    client: &Client,
    target: &Target,
    existing: &Value,
    started: Instant,
    board: &Board,
    args: &Args,
) -> Deletion {
    let key = Key::new(&target.key.namespace, text(existing, "/metadata/name"));
    let Key { namespace: cluster, name: work } = key.clone();
    let uid = text(existing, "/metadata/uid");
    let (result, problem) = match client.ask::<Detailed>(&Request::delete(RESOURCE, &key, uid)).await {
        Err(error) if !error.is_not_found() => {
            (Verdict::Failed, Some(delivery::refusal("delete", &work, &error)))
        }
        Ok(held) if held.metadata.deletion_timestamp.is_some() => match &target.away {
            _ if args.patience.no_wait => (Verdict::Submitted, None),
            Some(away) => {
                let remedy = format!("{} The deletion stays queued until the cluster is back.", away.remedy);
                (Verdict::Queued, Some(Trouble { remedy, ..away.clone() }))
            }
            None => {
                let limit = args.patience.timeout;
                let left = limit.saturating_sub(started.elapsed());
                judge(wait::follow(client, &key, uid, left, board, |_| false).await, &work, limit)
            }
        },
        _ => (Verdict::Deleted, None),
    };
    let dropped = if result == Verdict::Failed { Vec::new() } else { change::dropped(existing, &[]) };
    Deletion { cluster, work, result, problem, dropped }
}

fn judge(end: End, work: &str, limit: Duration) -> (Verdict, Option<Trouble>) {
    match end {
        End::Settled(None) => (Verdict::Deleted, None),
        End::Settled(Some(held)) | End::TimedOut(held) => (Verdict::Timeout, wait::overdue(&held, limit)),
        End::Blind(error) => (Verdict::Submitted, Some(delivery::refusal("follow", work, &error))),
    }
}

impl Deletion {
    fn line(&self) -> Option<String> {
        let what = match self.result {
            Verdict::Failed => return None,
            Verdict::Absent => "does not exist".into(),
            Verdict::Submitted | Verdict::Queued | Verdict::Timeout => "is marked for deletion".into(),
            Verdict::Deleted => {
                match self.dropped.iter().filter(|r| r.outcome == Outcome::Orphaned).count() {
                    0 => "deleted".into(),
                    left => format!("deleted, leaving {} on the cluster as it asked", count(left, "object")),
                }
            }
        };
        Some(format!("{}: work {} {what}\n", self.cluster, self.work))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use muster_api::names::finalizer;
    use serde_json::json;

    use super::*;
    use crate::view::samples::{at, work};

    #[test]
    fn a_stuck_deletion_reports_the_agents_words() {
        let mut held: Detailed = work("edge", &[("Deleting", "True")]);
        (held.metadata.deletion_timestamp, held.metadata.finalizers) =
            (Some(at(1)), vec![finalizer::WORK.into()]);
        let (result, problem) = judge(End::TimedOut(Arc::new(held)), "shop", Duration::from_secs(5));
        assert_eq!(result, Verdict::Timeout);
        assert_eq!(problem.unwrap().summary, "after 5s, work shop is still being deleted. Deleting is True");
    }

    #[test]
    fn the_json_and_the_text_keep_their_shape() {
        let (result, problem) = judge(End::Settled(None), "shop", Duration::from_secs(5));
        let deletion =
            Deletion { cluster: "edge".into(), work: "shop".into(), result, problem, dropped: vec![] };
        assert_eq!(deletion.line().unwrap(), "edge: work shop deleted\n");
        assert_eq!(
            json!(Deletions { deletions: vec![deletion] }),
            json!({"deletions": [{"cluster": "edge", "work": "shop", "result": "deleted", "problem": null, "dropped": []}]})
        );
    }
}
