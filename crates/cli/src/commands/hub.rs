//! `muster hub`: runs the hub's controllers.

use std::time::Duration;

use muster_api::Resource;
use muster_hub::Options;

use crate::global::Global;
use crate::metrics::MetricsArgs;
use crate::problem::Problem;
use crate::role::{Role, RoleArgs};

const LEADER_LEASE: Duration = Duration::from_secs(30);

/// Run the hub
#[derive(clap::Args)]
#[command(after_help = "Example:
  muster init --write-kubeconfig hub-account.kubeconfig
  muster hub --kubeconfig hub-account.kubeconfig")]
pub struct Args {
    /// Admit, without `muster accept`, clusters whose request comes from this user; repeats.
    /// `join-token` stands for anyone with a token from `muster token`
    #[arg(long, value_name = "USER", value_delimiter = ',')]
    auto_approve: Vec<String>,
    /// Also delete this kind from a leaving cluster's namespace, after add-ons and works; repeats
    #[arg(long, value_name = "GROUP/VERSION/RESOURCE", value_delimiter = ',', value_parser = resource)]
    cleanup_resource: Vec<Resource>,
    #[command(flatten)]
    metrics: MetricsArgs,
    #[command(flatten)]
    role: RoleArgs,
}

fn resource(text: &str) -> Result<Resource, &'static str> {
    let parts =
        text.rsplit_once('/').map(|(api_version, plural)| (Resource::split_api_version(api_version), plural));
    let usable = parts.filter(|((_, version), plural)| {
        version.starts_with('v') && !version.contains('/') && !plural.is_empty()
    });
    let ((group, version), plural) = usable.ok_or("write it as in apps/v1/deployments or v1/secrets")?;
    let [group, version, kind, plural] = [group, version, plural, plural].map(|part| part.to_owned().into());
    Ok(Resource { group, version, kind, plural, namespaced: true })
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let user = |user: String| {
        if user == "join-token" { muster_fleet::registration::approval::bootstrap_user() } else { user }
    };
    let options = Options {
        lease_duration: args.role.leader_lease.unwrap_or(LEADER_LEASE),
        auto_approve: args.auto_approve.into_iter().map(user).collect(),
        cleanup: args.cleanup_resource,
        census: Default::default(),
    };
    let role = Role { name: "hub", installer: "init", account: muster_hub::install::hub_account() };
    role.run(&args.role, global, async |client, health, stop| {
        let metrics = args.metrics.open(client, &options.census).await?;
        tokio::select! {
            () = muster_hub::run(client, &options, health, stop) => Ok(()),
            never = metrics => match never {},
        }
    })
    .await
}
