//! `muster rollout`: follow, approve and undo the rollout of a ManifestWorkReplicaSet.

pub mod history;
pub mod status;

use std::time::Duration;

use muster_api::Key;
use muster_api::names::annotation::APPROVED;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_fleet::rollout::approval::{self, EVERY_GATE};
use muster_fleet::rollout::report::closed_gates;
use muster_runtime::{Client, Request};
use serde::de::DeserializeOwned;
use serde_json::json;

pub use status::follow;

use crate::delivery::wait::duration;
use crate::global::Global;
use crate::problem::Problem;
use crate::view::{lookup, rollout};

/// How often a write is tried when the hub keeps changing the set's status under it.
const ATTEMPTS: usize = 8;

/// Follow, approve or undo a rollout
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster rollout status web -n shop
  muster rollout approve web -n shop
  muster rollout undo web -n shop --to-revision 3")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Follow a rollout until it ends or needs a person
    Status {
        /// The ManifestWorkReplicaSet
        name: String,
        /// How long to follow it, such as 30s or 2m
        #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
        timeout: Duration,
        /// Show how it stands now
        #[arg(long)]
        no_wait: bool,
    },
    /// Let the group that waits for approval go ahead
    Approve {
        /// The ManifestWorkReplicaSet
        name: String,
        /// Approve all the remaining groups of this revision
        #[arg(long)]
        all: bool,
    },
    /// List the revisions that are kept
    History {
        /// The ManifestWorkReplicaSet
        name: String,
    },
    /// Go back to an earlier revision
    Undo {
        /// The ManifestWorkReplicaSet
        name: String,
        /// The revision [default: the last that completed, or else the one before this]
        #[arg(long, value_name = "NUMBER")]
        to_revision: Option<i64>,
    },
}

pub async fn run(Args { action }: Args, global: &Global) -> Result<(), Problem> {
    let access = global.access().await?;
    let client = Client::new(&access)?;
    let key = |name: String| Key::new(global.namespace.as_deref().unwrap_or(access.namespace()), name);
    match action {
        Action::Status { name, no_wait: true, .. } => status::show(&client, &key(name), global).await,
        Action::Status { name, timeout, .. } => follow(&client, &key(name), timeout, global).await,
        Action::Approve { name, all } => approve(&client, &key(name), all, global).await,
        Action::History { name } => history::list(&client, &key(name), global).await,
        Action::Undo { name, to_revision } => history::undo(&client, &key(name), to_revision, global).await,
    }
}

async fn read<T: DeserializeOwned>(client: &Client, key: &Key) -> Result<T, Problem> {
    lookup::find(client, rollout::RESOURCE, key).await?.ok_or_else(|| rollout::missing(key))
}

/// Sends what `prepare` makes of the set as it is, again if it has changed meanwhile.
async fn change<T>(
    client: &Client,
    mut prepare: impl AsyncFnMut() -> Result<(Request, T), Problem>,
) -> Result<T, Problem> {
    let mut attempts = 1;
    loop {
        let (request, done) = prepare().await?;
        match client.send(&request).await {
            Err(error) if error.is_conflict() && attempts < ATTEMPTS => attempts += 1,
            sent => return sent.map(|_| done).map_err(Problem::from),
        }
    }
}

async fn approve(client: &Client, key: &Key, all: bool, global: &Global) -> Result<(), Problem> {
    // A second attempt must not approve something that the first did not see.
    let mut seen = None;
    let (revision, gates) = change(client, async || {
        let set: ManifestWorkReplicaSet = read(client, key).await?;
        let next = format!("`muster rollout status {}` follows it.", rollout::arguments(key));
        let Some(now) = rollout::verdict(&set) else {
            return Err(
                Problem::failed(format!("the hub has not taken up the last change of {key}")).next(next)
            );
        };
        let gates = if all { vec![EVERY_GATE] } else { closed_gates(&set.status) };
        let asked = (now.revision, gates.iter().map(|gate| gate.to_string()).collect::<Vec<_>>());
        if gates.is_empty() || *seen.get_or_insert_with(|| asked.clone()) != asked {
            return Err(
                Problem::failed(format!("nothing of {key} waits for approval: {}", now.message)).next(next)
            );
        }
        let value = approval::giving(&set.metadata, now.revision, &gates);
        Ok((Request::amend(&set, json!({"metadata": {"annotations": {APPROVED: value}}})), asked))
    })
    .await?;
    let result =
        json!({"namespace": key.namespace, "name": key.name, "revision": revision, "approved": gates});
    global.print(&result, || {
        let what = if all { "every group".into() } else { format!("group {}", gates.join(" and ")) };
        format!("Approved {what} for revision {revision} of {key}.")
    })
}
