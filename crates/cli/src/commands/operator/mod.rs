//! `muster operator`: writes ClusterExtensions, on one cluster or through the hub, and follows them.

mod cluster;
mod fleet;
mod request;

use serde::Serialize;

pub use self::fleet::rows;
use self::request::{Choice, Install};
use crate::commands::apply::Goal;
use crate::delivery::destination::Destination;
use crate::delivery::wait::Patience;
use crate::global::Global;
use crate::output::table;
use crate::problem::Problem;

/// Install, upgrade, list or remove operators
#[derive(clap::Args)]
#[command(
    after_help = "Without --to, the kubeconfig's own cluster is meant. With it, the kubeconfig is the hub's.

Examples:
  muster operator install shop -n operators --catalog registry.example.com/catalog:latest
  muster operator upgrade shop --version 2.x --to env=test
  muster operator uninstall shop"
)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Cluster names with commas in between, a label selector, or placement/[NAMESPACE/]NAME; repeats
    #[arg(long, visible_alias = "from", global = true, value_name = "WHERE")]
    to: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install a package in the namespace given with -n [default: one called like the extension]
    Install {
        #[command(flatten)]
        install: Install,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Change the wanted version or channel; without --version, go to the newest and follow it
    Upgrade {
        /// The extension, which is usually called like its package
        name: String,
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// List the extensions
    List,
    /// Remove an operator. Its namespace stays
    Uninstall {
        /// The extension, which is usually called like its package
        name: String,
        /// keep-used keeps each CRD that has objects, and delete deletes those objects too [default: keep-used]
        #[arg(long, value_name = "WHAT", value_parser = ["keep-used", "keep", "delete"])]
        crds: Option<String>,
        #[command(flatten)]
        patience: Patience,
    },
}

#[derive(clap::Args)]
struct Waiting {
    /// What to wait for [default: healthy]
    #[arg(long, value_name = "UNTIL", value_enum, conflicts_with = "no_wait")]
    wait: Option<Goal>,
    #[command(flatten)]
    patience: Patience,
}

/// One extension on one cluster.
#[derive(Serialize)]
pub struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    name: String,
    pub package: String,
    pub namespace: String,
    /// What is installed.
    pub version: Option<String>,
    /// `Ready`, `Settling`, or a cause.
    pub state: String,
    pub message: String,
}

fn print(rows: &[Row], global: &Global) -> Result<(), Problem> {
    let skipped = usize::from(rows.iter().all(|row| row.cluster.is_none()));
    let cells = |row: &Row| {
        let message = if row.state == "Ready" { String::new() } else { format!("{:.120}", row.message) };
        let (cluster, version) =
            (row.cluster.clone().unwrap_or_default(), row.version.clone().unwrap_or("-".into()));
        [cluster, row.name.clone(), row.namespace.clone(), version, row.state.clone(), message]
            .into_iter()
            .skip(skipped)
    };
    global.print(&serde_json::json!({"operators": rows}), || match rows {
        [] => "There are no operators.".into(),
        _ => table(
            &["CLUSTER", "NAME", "NAMESPACE", "VERSION", "STATE", "MESSAGE"][skipped..],
            rows.iter().map(cells),
        ),
    })
}

pub async fn run(Args { action, to }: Args, global: &Global) -> Result<(), Problem> {
    let to = (!to.is_empty()).then(|| Destination::parse(&to)).transpose()?;
    match (action, to) {
        (Action::Install { install, waiting }, to) => {
            let manifests = install.manifests(global.namespace.as_deref())?;
            match to {
                Some(to) => fleet::deliver(manifests, to, &waiting, global).await,
                None => cluster::install(manifests, &waiting, global).await,
            }
        }
        (Action::Upgrade { name, choice, waiting }, None) => {
            cluster::upgrade(&name, &choice.upgrade()?, &waiting, global).await
        }
        (Action::Upgrade { name, choice, waiting }, Some(to)) => {
            fleet::amend(&name, &choice.upgrade()?, &to, &waiting, global).await
        }
        (Action::List, None) => print(&cluster::list(global).await?, global),
        (Action::List, Some(to)) => print(&fleet::list(&to, global).await?, global),
        (Action::Uninstall { name, crds, patience }, None) => {
            cluster::uninstall(&name, crds.as_deref(), &patience, global).await
        }
        (Action::Uninstall { name, crds, patience }, Some(to)) => {
            fleet::uninstall(&name, crds.as_deref(), &to, patience, global).await
        }
    }
}
