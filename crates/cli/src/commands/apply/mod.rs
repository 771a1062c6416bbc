//! `muster apply`: delivers manifests to clusters, and reports each object's outcome.
//!
//! Every cluster is checked before the first write, so a mistake in one name changes nothing.

mod report;

use std::path::PathBuf;

use clap::ValueHint;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use muster_api::{Key, Object};
use muster_runtime::{Client, Request};
use serde_json::Value;

use self::report::{Change, Deliveries, Delivery, Written};
use super::get::list_of;
use crate::delivery::parcel::Parcel;
use crate::delivery::wait::{self, Patience};
use crate::delivery::{self, AT_ONCE, change};
use crate::global::Global;
use crate::output::{self, Format};
use crate::problem::Problem;
use crate::view::work::RESOURCE;
use crate::view::{Trouble, lookup};

/// How often a write starts over because the agent wrote the work's status in between.
const ATTEMPTS: usize = 8;

/// Deliver manifests to clusters
#[derive(clap::Args)]
#[command(
    after_help = "The objects travel in one work per cluster. Applying again under the same name updates them, \
and deletes those that are no longer there. -n gives a namespace to objects that have none.

Examples:
  muster apply -f examples/hello --to cluster1
  helm template shop ./chart | muster apply -f - --name shop --to cluster1,cluster2"
)]
pub struct Args {
    /// A file, folder or archive of manifests, or - for standard input; repeats
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true, value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    /// The clusters to deliver to, with commas in between; repeats
    #[arg(long, value_name = "CLUSTER", required = true, value_delimiter = ',')]
    to: Vec<String>,
    /// The work's name [default: that of the first file or folder]
    #[arg(long)]
    name: Option<String>,
    /// Print the works, without contacting anything
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    patience: Patience,
}

/// One parcel for one cluster, with what the hub had when it was checked.
struct Target<'a> {
    key: Key,
    parcel: &'a Parcel,
    existing: Option<Value>,
    /// Why the cluster's agent will not act now.
    away: Option<Trouble>,
    /// Why it must not be written.
    objection: Option<Trouble>,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let clusters = delivery::clusters(&args.to)?;
    let parcels = delivery::read(&args.files, args.name.as_deref(), global.namespace.as_deref())?;
    if args.dry_run {
        let works = clusters.iter().flat_map(|cluster| parcels.iter().map(|p| change::created(p, cluster)));
        let output = if global.output == Format::Json { Format::Json } else { Format::Yaml };
        return Global { output, ..Global::default() }.print(&list_of(works.collect()), String::new);
    }

    let client = global.client().await?;
    let checks = stream::iter(clusters).map(|cluster| inspect(&client, cluster, &parcels));
    let targets: Vec<Target> = checks.buffered(AT_ONCE).try_concat().await?;
    delivery::conclude(
        targets.iter().filter_map(|t| Some((t.key.namespace.as_str(), t.objection.as_ref()?))),
    )
    .inspect_err(|_| output::progress("Nothing was applied."))?;

    let writes = stream::iter(&targets).map(|target| write(&client, target));
    let written: Vec<_> = writes.buffered(AT_ONCE).collect().await;
    let outcomes =
        targets.iter().zip(written).map(|(target, written)| finish(&client, target, written, &args.patience));
    let result = Deliveries { deliveries: join_all(outcomes).await };
    global.print(&result, || result.table())?;
    delivery::conclude(result.troubles())
}

async fn inspect<'a>(client: &Client, name: &str, parcels: &'a [Parcel]) -> Result<Vec<Target<'a>>, Problem> {
    let cluster = lookup::cluster(client, name).await?;
    let (closed, away) = cluster.map_or((None, None), |cluster| (cluster.closed(), cluster.away()));
    let mut targets = Vec::new();
    for parcel in parcels {
        let key = Key::new(name, &parcel.name);
        let existing = lookup::find::<Value>(client, RESOURCE, &key).await?;
        let objection = closed.clone().or_else(|| report::objection(parcel, existing.as_ref()?));
        targets.push(Target { key, parcel, existing, away: away.clone(), objection });
    }
    Ok(targets)
}

async fn write(
    client: &Client,
    Target { key, parcel, existing, .. }: &Target<'_>,
) -> Result<Written, Trouble> {
    let failed = |error| delivery::refusal("write", &key.name, &error);
    let mut existing = existing.clone();
    let mut attempts = 0;
    let (before, after) = loop {
        let request = match existing.as_ref().map(|existing| (existing, change::updated(parcel, existing))) {
            None => Request::create(RESOURCE, &key.namespace, &change::created(parcel, &key.namespace)),
            Some((_, Some(work))) => Request::replace(RESOURCE, key, &work),
            Some((same, None)) => break (Some(same.clone()), same.clone()),
        };
        attempts += 1;
        // The hub would otherwise drop a misspelt field without a word.
        match client.ask::<Value>(&request.query("fieldValidation", "Strict")).await {
            Err(error) if error.is_conflict() && attempts < ATTEMPTS => {
                existing = client.get(RESOURCE, key).await.map_err(failed)?;
                existing
                    .as_ref()
                    .and_then(|existing| report::objection(parcel, existing))
                    .map_or(Ok(()), Err)?;
            }
            answer => break (existing, answer.map_err(failed)?),
        }
    };
    let version = |work: &Value| work["metadata"]["resourceVersion"].clone();
    let change = match &before {
        None => Change::Created,
        Some(before) if version(before) == version(&after) => Change::Unchanged,
        Some(_) => Change::Updated,
    };
    output::progress(format!("{}: work {} {change}", key.namespace, key.name));
    let stored = serde_json::from_value::<Object>(after).unwrap_or_default().metadata;
    let dropped = before.map(|before| change::dropped(&before, parcel.manifests())).unwrap_or_default();
    Ok(Written { change, uid: stored.uid, generation: stored.generation, dropped })
}

async fn finish(
    client: &Client,
    Target { key, parcel, away, .. }: &Target<'_>,
    written: Result<Written, Trouble>,
    patience: &Patience,
) -> Delivery {
    let written = match written {
        Ok(written) => written,
        Err(trouble) => return Delivery::refused(key, trouble),
    };
    let delivery = Delivery::submitted(key, &parcel.objects, &written);
    if let Some(away) = away {
        output::progress(format!("{}: not available, so work {} stays queued", key.namespace, key.name));
        return if patience.no_wait { delivery } else { delivery.queued(away) };
    }
    if patience.no_wait {
        return delivery;
    }
    let done = |work: &_| report::is_final(work, written.generation);
    let end = wait::follow(client, key, &written.uid, patience.timeout, done).await;
    delivery.ended(end, written.generation, patience.timeout)
}
