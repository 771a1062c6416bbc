//! `muster addon`: lists add-ons, turns them on and off, and shows how they are on each cluster.

mod installer;
pub mod show;
mod switch;

use muster_api::{Key, Kind};
use muster_fleet::addon::{Member, Offer};
use muster_runtime::{Client, Scope};

use crate::delivery::destination::Destination;
use crate::delivery::wait::Patience;
use crate::global::Global;
use crate::problem::Problem;
use crate::view::lookup;
use crate::view::words::near;

/// List, enable or disable add-ons, and see how they are on each cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster addon enable muster-installer --to env=prod
  muster addon status
  muster addon disable search --from edge-7")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the add-ons that the hub offers
    List,
    /// Show each add-on on each cluster, and the cause of whatever fails
    Status {
        /// Only this add-on
        name: Option<String>,
        /// Only this cluster
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
    },
    /// Install an add-on, and wait until it is healthy
    Enable {
        /// The add-on, as `muster addon list` names it
        name: String,
        /// Cluster names with commas in between, a label selector, or placement/[NAMESPACE/]NAME; repeats
        #[arg(long, required = true, value_name = "WHERE")]
        to: Vec<String>,
        /// For muster-installer: muster's image [default: the one it has, or else the hub's for agents]
        #[arg(long)]
        image: Option<String>,
        #[command(flatten)]
        patience: Patience,
    },
    /// Remove an add-on, and wait until it has gone
    Disable {
        /// The add-on, as `muster addon list` names it
        name: String,
        /// Cluster names with commas in between, a label selector, or placement/[NAMESPACE/]NAME; repeats
        #[arg(long, alias = "to", required = true, value_name = "WHERE")]
        from: Vec<String>,
        /// Run no hooks, and do not wait for the clusters; one that comes back still removes it
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        patience: Patience,
    },
}

pub async fn run(Args { action }: Args, global: &Global) -> Result<(), Problem> {
    match action {
        Action::List => show::list(&global.client().await?, global).await,
        Action::Status { name, cluster } => {
            show::status(&global.client().await?, name.as_deref(), cluster.as_deref(), global).await
        }
        Action::Enable { name, to, image, patience } => {
            let (destination, hub) = (Destination::parse(&to)?, global.client().await?);
            if name == installer::NAME {
                installer::offer(&hub, image).await?;
            } else if image.is_some() {
                return Err(Problem::usage(format!("--image is only for {}", installer::NAME))
                    .next("Change the add-on's template instead."));
            }
            switch::enable(&hub, &offer(&hub, &name).await?, &destination, &patience, global).await
        }
        Action::Disable { name, from, force, patience } => {
            let (destination, hub) = (Destination::parse(&from)?, global.client().await?);
            switch::disable(&hub, &name, &destination, force, &patience, global).await?;
            if name == installer::NAME { installer::withdraw_if_unused(&hub).await } else { Ok(()) }
        }
    }
}

async fn offer(hub: &Client, name: &str) -> Result<Offer, Problem> {
    if let Some(offer) = lookup::find(hub, Offer::RESOURCE, &Key::global(name)).await? {
        return Ok(offer);
    }
    let offers: Vec<Offer> = lookup::list(hub, &Scope::all(Offer::RESOURCE)).await?;
    let known: Vec<_> =
        offers.into_iter().map(|it| it.metadata.name).chain([installer::NAME.into()]).collect();
    Err(Problem::failed(format!("the hub offers no add-on {name}")).next(match near(name, &known).first() {
        Some(close) => format!("Did you mean {close}?"),
        None => "See `muster addon list`, or apply its ClusterManagementAddOn to the hub.".into(),
    }))
}

async fn members(hub: &Client, name: Option<&str>, cluster: Option<&str>) -> Result<Vec<Member>, Problem> {
    let scope = Scope::all(Member::RESOURCE).within(cluster.unwrap_or_default());
    lookup::list(hub, &name.into_iter().fold(scope, |scope, name| scope.with_field("metadata.name", name)))
        .await
}
