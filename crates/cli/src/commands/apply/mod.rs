//! `muster apply`: delivers manifests to clusters or a placement, and reports each object's outcome.
//!
//! Every cluster is checked before the first write, so a mistake in one name changes nothing.

mod clusters;
mod placement;
mod preflight;
mod report;

use serde_json::Value;

use crate::delivery::destination::Destination;
use crate::delivery::order::{Flags, Order};
use crate::delivery::parcel::Parcel;
use crate::delivery::parts::{self, Held};
use crate::delivery::wait::Patience;
use crate::delivery::{self, change, direct, placed, secrets};
use crate::global::Global;
use crate::output::Format;
use crate::output::list_of;
use crate::problem::Problem;

/// How often a write starts over because a controller wrote the status in between.
const ATTEMPTS: usize = 8;

/// Deliver manifests to clusters or a placement
#[derive(clap::Args)]
#[command(
    after_help = "The objects travel in one work per cluster, or several if they are large. Applying again under \
the same name updates them, and deletes those that are no longer there. -n gives a namespace to objects that have none.

Examples:
  muster apply -f examples/hello --to cluster1
  helm template shop ./chart | muster apply -f - --name shop --to 'env in (test,prod)'
  muster apply -f shop --to placement/prod --max-concurrency 2 --soak 5m --timeout 1h"
)]
pub struct Args {
    /// Print the works, without the values of Secrets, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// What to wait for [default: healthy, where the agent reports health]
    #[arg(long, value_enum, value_name = "UNTIL", conflicts_with = "no_wait")]
    wait: Option<Goal>,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    checks: preflight::Checks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Goal {
    Applied,
    Healthy,
}

pub async fn run(
    Args { dry_run, wait, patience, flags, checks }: Args,
    global: &Global,
) -> Result<(), Problem> {
    let order = flags.read(global)?;
    if dry_run {
        let output = if global.output == Format::Json { Format::Json } else { Format::Yaml };
        return Global { output, ..Global::default() }
            .print(&list_of(preview(&order, global).await?), String::new);
    }
    checks.run(&order, global).await?;
    carry_out(&order, wait, &patience, global).await
}

pub async fn carry_out(
    order: &Order,
    wait: Option<Goal>,
    patience: &Patience,
    global: &Global,
) -> Result<(), Problem> {
    match &order.destination {
        Destination::Clusters(to) => clusters::apply(order, to, wait, patience, global).await,
        Destination::Placement(to) => placement::apply(order, to, wait, patience, global).await,
    }
}

/// What would be created. The hub is asked only if the result depends on the clusters' labels.
async fn preview(order: &Order, global: &Global) -> Result<Vec<Value>, Problem> {
    let hidden = |part: &Parcel| {
        part.holding(
            part.manifests().iter().map(|manifest| secrets::masked(manifest, |_, _| "(hidden)")).collect(),
        )
    };
    let mut shown = Vec::new();
    match &order.destination {
        Destination::Placement(to) => {
            for parcel in &order.parcels {
                let parts = placed::Plan::new(order, parcel, to, Held::new())?.parts;
                shown.extend(
                    parts.iter().map(|(_, part)| placed::wanted(&hidden(part), to, &order.pace, None)),
                );
            }
        }
        Destination::Clusters(to) if to.selectors.is_empty() && order.variations.is_none() => {
            for (cluster, parcel) in
                to.names.iter().flat_map(|name| order.parcels.iter().map(move |p| (name, p)))
            {
                let layout = parts::lay_out(parcel, parcel.manifests(), &Held::new());
                let layout =
                    layout.map_err(|trouble| Problem::usage(trouble.summary).next(trouble.remedy))?;
                shown.extend(layout.parts.values().map(|part| change::created(&hidden(part), cluster)));
            }
        }
        Destination::Clusters(to) => {
            let plans = direct::plan(&global.client().await?, order, to, false).await?;
            delivery::conclude(direct::objections(&plans))?;
            for plan in &plans {
                shown.extend(
                    plan.layout
                        .parts
                        .values()
                        .map(|part| change::created(&hidden(part), &plan.key.namespace)),
                );
            }
        }
    }
    Ok(shown)
}
