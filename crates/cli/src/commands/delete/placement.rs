//! Deletes the replica sets of a delivery to a placement, and waits until their works are gone.

use muster_api::names::label::REPLICA_SET;
use muster_api::{Key, Object, Unread};
use muster_runtime::{Cache, Client, Request, Scope};
use serde_json::Value;
use tokio::time::timeout;

use super::Args;
use super::work::{Deletion, Deletions, Verdict, Wanted};
use crate::delivery::manifest::text;
use crate::delivery::placed::{self, RESOURCE};
use crate::delivery::{self, change, parts, sources};
use crate::global::Global;
use crate::problem::Problem;
use crate::view::cluster::CHECK_HUB;
use crate::view::words::some_of;
use crate::view::work::{self, Work};
use crate::view::{Trouble, rollout};

/// Without `from`, the sets may deliver to any placement of the namespace.
pub async fn delete(
    wanted: &[Wanted<'_>],
    namespace: &str,
    from: Option<&Key>,
    args: &Args,
    global: &Global,
) -> Result<(), Problem> {
    let client = global.client().await?;
    let cluster = from.map_or_else(|| format!("namespace/{namespace}"), placed::label);
    let (mut sets, mut absent) = (Vec::new(), Vec::new());
    for Wanted { name, parcel } in wanted {
        let held = parts::held(&client, RESOURCE, &Key::new(namespace, *name)).await?;
        let whole = parts::whole(&held.iter().map(|(number, set)| (*number, placed::as_work(set))).collect());
        if let Some(summary) = held.values().find_map(|set| placed::foreign(set, from?)) {
            return Err(
                Problem::failed(summary).next("Name that placement with --from, if it is the one meant.")
            );
        }
        if let Some(summary) =
            parcel.zip(whole.as_ref()).and_then(|(parcel, whole)| change::stranger(parcel, whole))
        {
            let next = format!("If it is the one to delete: muster delete work {name} --from {cluster}");
            return Err(Problem::failed(summary).next(next));
        }
        absent.extend(held.is_empty().then_some(*name));
        sets.extend(held.into_values().rev());
    }

    let deletion = |work: &str, (result, problem), dropped| Deletion {
        cluster: cluster.clone(),
        work: work.into(),
        result,
        problem,
        dropped,
    };
    let mut deletions: Vec<_> =
        absent.iter().map(|name| deletion(name, (Verdict::Absent, None), Vec::new())).collect();
    for set in &sets {
        let key = Key::new(namespace, text(set, "/metadata/name"));
        deletions.push(match remove(&client, &key, set, args).await {
            Ok(outcome) => deletion(&key.name, outcome, change::dropped(&placed::as_work(set), &[])),
            Err(error) => deletion(
                &key.name,
                (Verdict::Failed, Some(delivery::refusal("delete", &key.name, &error))),
                Vec::new(),
            ),
        });
    }
    Deletions { deletions }.conclude(args, global)?;
    match absent.first().filter(|_| !args.ignore_not_found) {
        Some(name) if from.is_none() => Err(rollout::missing(&Key::new(namespace, *name))),
        Some(name) => Err(Problem::failed(format!("nothing named {name:?} is delivered to {cluster}"))
            .next(format!("`muster get rollouts -n {namespace}` lists what is."))),
        None => Ok(()),
    }
}

async fn remove(
    client: &Client,
    key: &Key,
    set: &Value,
    args: &Args,
) -> muster_runtime::Result<(Verdict, Option<Trouble>)> {
    let uid = text(set, "/metadata/uid");
    if let Err(error) = client.send(&Request::delete(RESOURCE, key, uid)).await
        && !error.is_not_found()
    {
        return Err(error);
    }
    if args.patience.no_wait {
        return Ok((Verdict::Submitted, None));
    }
    let cache = Cache::<Object>::new(client, Scope::one(RESOURCE, key).metadata_only());
    let scope = Scope::all(work::RESOURCE).labelled(format!("{REPLICA_SET}={}.{}", key.namespace, key.name));
    let works = Cache::<Unread>::new(client, scope.clone().metadata_only());
    // A set that is deleted in the background goes before its works, which not everyone may list.
    let no_works = async {
        if works.first_answer().await.is_ok() {
            works.until(|works| works.is_empty().then_some(())).await;
        }
    };
    let wait = async {
        cache.first_answer().await?;
        let gone = async {
            cache
                .until(|cache| cache.get(key).ok()?.is_none_or(|set| set.metadata.uid != uid).then_some(()))
                .await;
            works.during(no_works).await;
        };
        Ok(timeout(args.patience.timeout, gone).await.is_ok())
    };
    if cache.during::<muster_runtime::Result<_>>(wait).await? {
        // Without the right to list Secrets these credentials made none, and any there are go with their owner.
        return match sources::remove(client, key).await {
            Err(error) if !error.is_denied() => Err(error),
            _ => Ok((Verdict::Deleted, None)),
        };
    }
    let left = client.list::<Work>(&scope).await.unwrap_or_default();
    let clusters = some_of(left.iter().map(|work| &work.metadata.namespace));
    let trouble = match left
        .iter()
        .filter(|work| work.metadata.deletion_timestamp.is_some())
        .find_map(Work::obstacle)
    {
        Some(first) => Trouble { summary: format!("works remain on {clusters}; {}", first.summary), ..first },
        None => Trouble::new(
            "work-not-deleted",
            format!("the hub has not finished with replica set {key}"),
            CHECK_HUB,
        ),
    };
    Ok((Verdict::Timeout, Some(trouble)))
}
