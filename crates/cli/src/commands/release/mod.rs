//! `muster release`: builds releases, moves clusters to them, and says how far those have got.

mod apply;
mod build;
mod diff;
mod fleet;
mod status;
mod wish;

use muster_api::names::annotation::CHECK;
use muster_api::release::names::SINGLETON;
use muster_api::release::version::ClusterVersion;
use muster_api::{Key, Kind};
use muster_catalog::release::Payload;
use muster_catalog::release::admission::Edges;
use muster_diagnose::{Gap, Report};
use muster_installer::releases::{accepted, vet};
use muster_preflight::Check;
use muster_runtime::Client;

use crate::delivery::destination::Destination;
use crate::global::Global;
use crate::problem::Problem;

/// Build a release, move clusters to it, or see what holds it up
#[derive(clap::Args)]
#[command(
    after_help = "Without --to, the kubeconfig's own cluster is meant. With it, the kubeconfig is the hub's.

Examples:
  muster release build ./manifests --version 1.1.0 --push registry.example.com/platform:1.1.0
  muster release apply registry.example.com/platform:1.1.0
  muster release apply registry.example.com/platform:1.1.0 --to placement/prod
  muster release status"
)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Build(build::Args),
    Apply(apply::Args),
    /// Show the version, the progress of each run level, and what is wrong; exits with 1 if something is
    Status {
        /// Cluster names with commas in between, or a label selector; repeats
        #[arg(long, value_name = "WHERE")]
        to: Vec<String>,
    },
    /// List the releases that the cluster has had, newest first
    History,
    /// Show what a release would change; exits with 1 if anything
    Diff {
        /// A folder or an image. Alone, it is compared with the cluster's release
        source: String,
        /// The release that would follow SOURCE
        newer: Option<String>,
    },
}

pub async fn run(Args { action }: Args, global: &Global) -> Result<(), Problem> {
    match action {
        Action::Build(args) => build::run(args, global).await,
        Action::Apply(args) => Box::pin(apply::run(args, global)).await,
        Action::Status { to } if to.is_empty() => status::show(&global.client().await?, global).await,
        Action::Status { to } => fleet::status(&Destination::parse(&to)?, global).await,
        Action::History => status::history(global).await,
        Action::Diff { source, newer } => diff::run(&source, newer.as_deref(), global).await,
    }
}

/// `muster check` for a release, with the cluster's own version, capabilities and overrides.
pub async fn forecast(release: &Payload, check: Check<'_>) -> Result<Report, Problem> {
    let mut version = match check.cluster {
        Some(client) => cluster_version(client).await?.unwrap_or_default(),
        None => ClusterVersion::default(),
    };
    version.metadata.annotations.remove(CHECK);
    let old = installed(check.cluster, &version).await;
    let mut report = vet(old.as_ref(), release, &version, known_edges(&version), check).await?;
    report.not_seen.push(Gap {
        what: "the release's signature, and the update graph".into(),
        why: "the installer checks those, where they are configured".into(),
        command: String::new(),
    });
    Ok(report)
}

/// `None` also if these credentials may not read it. The installer's own check knows it.
async fn installed(cluster: Option<&Client>, version: &ClusterVersion) -> Option<Payload> {
    accepted(cluster.filter(|_| !version.status.history.is_empty())?, version).await.ok()?
}

fn known_edges(version: &ClusterVersion) -> Edges<'static> {
    if version.spec.upstream.is_empty() { Edges::OfRelease } else { Edges::NotAsked }
}

async fn cluster_version(client: &Client) -> Result<Option<ClusterVersion>, Problem> {
    Ok(client.get(ClusterVersion::RESOURCE, &Key::global(SINGLETON)).await?)
}

async fn existing(client: &Client) -> Result<ClusterVersion, Problem> {
    cluster_version(client).await?.ok_or_else(|| {
        Problem::failed(format!("{} has had no release", client.server()))
            .next("Give it one with `muster release apply`. If this is a hub, name its clusters with --to.")
    })
}
