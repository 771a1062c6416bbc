//! `muster status`: the fleet at a glance, then what is wrong with it.

pub mod overview;
mod text;

use std::sync::Arc;

use jiff::Timestamp;
use muster_api::builtin::{LEASE, SERVICE_ACCOUNT};
use muster_api::lease::Lease;
use muster_api::names::place::{HUB_ACCOUNT, HUB_LOCK, HUB_NAMESPACE};
use muster_api::outline::Outline;
use muster_api::{Key, Resource, Unread};
use muster_runtime::{Client, Scope, outline};
use serde::de::DeserializeOwned;

use self::overview::{Observed, Overview};
use crate::global::Global;
use crate::hubs::{self, Answer};
use crate::output;
use crate::problem::Problem;
use crate::view::{cluster, lookup, words, work};

/// Show the fleet, and what is wrong with it
#[derive(clap::Args)]
#[command(after_help = "Exits with 1 when something is wrong.

Examples:
  muster status
  muster status --context hub-east --context hub-west
  muster status -o json | jq .problems")]
pub struct Args {}

pub async fn run(_: Args, global: &Global) -> Result<(), Problem> {
    hubs::ask(global, look).await
}

async fn look(global: &Global) -> Result<Overview, Problem> {
    let client = global.client().await?;
    let (clusters, works, hub_running) = tokio::join!(
        all(&client, cluster::RESOURCE, outline::clusters(&client)),
        all(&client, work::RESOURCE, outline::works(&client)),
        hub_running(&client)
    );
    let clusters = clusters.map_err(|error| lookup::explain(&client, cluster::RESOURCE, error))?;
    let works = match works {
        Err(error) if error.code() == Some(403) => {
            output::progress("Works are left out: these credentials may not list them in all namespaces.");
            None
        }
        works => Some(works.map_err(|error| lookup::explain(&client, work::RESOURCE, error))?),
    };

    Ok(Overview::of(Observed { server: client.server(), hub_running, clusters, works }, Timestamp::now()))
}

async fn all<T: DeserializeOwned + From<Row>, Row>(
    client: &Client,
    resource: &Resource,
    outline: impl Future<Output = Option<Outline<Row>>>,
) -> muster_runtime::Result<Vec<Arc<T>>> {
    let Some(Outline { in_order, others }) = outline.await else {
        return client.list(&Scope::all(resource)).await;
    };
    let mut all = outline::read(client, resource, &others).await?;
    all.extend(in_order.into_iter().map(|row| Arc::new(row.into())));
    Ok(all)
}

impl Answer for Overview {
    fn text(&self) -> String {
        text::render(self, Timestamp::now())
    }

    fn outcome(&self) -> Result<(), Problem> {
        match self.problems.len() {
            0 => Ok(()),
            found => Err(Problem::failed(format!("the fleet has {}", words::count(found, "problem")))),
        }
    }
}

/// `None` if that cannot be told: the hub is not muster's, or its lease may not be read.
async fn hub_running(client: &Client) -> Option<bool> {
    match client.get::<Lease>(LEASE, &Key::new(HUB_NAMESPACE, HUB_LOCK)).await.ok()? {
        Some(lease) => Some(overview::is_held(&lease.spec, Timestamp::now())),
        // With muster's account but without its lease, the hub was installed and never started.
        None => {
            let account = client.get::<Unread>(SERVICE_ACCOUNT, &Key::new(HUB_NAMESPACE, HUB_ACCOUNT)).await;
            account.ok()?.map(|_| false)
        }
    }
}
