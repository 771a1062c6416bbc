//! `muster agent`: runs a managed cluster's agent.

use std::time::Duration;

use muster_agent::Options;
use muster_runtime::Client;
use muster_runtime::kubeconfig::Access;

use super::join::cluster_name;
use crate::delivery::wait::duration;
use crate::global::Global;
use crate::problem::Problem;
use crate::role::{Role, RoleArgs};

/// Longer than the hub's, because renewing it is most of what an idle agent does.
const LEADER_LEASE: Duration = Duration::from_secs(60);

/// Run the agent of a managed cluster
#[derive(clap::Args)]
#[command(after_help = "Example:
  muster join --name edge-7 --token muster1.eyJ… --write-kubeconfig agent-account.kubeconfig
  muster agent --kubeconfig agent-account.kubeconfig")]
pub struct Args {
    /// The cluster's name on the hub [default: the one it joined with]
    #[arg(long, alias = "name", value_name = "NAME", value_parser = cluster_name)]
    cluster_name: Option<String>,
    /// The agent's ID in its certificate [default: the stored one, or a new one]
    #[arg(long, value_name = "ID", value_parser = agent_id)]
    agent_id: Option<String>,
    /// How long to keep what a work applied after it has vanished from the hub without being deleted
    #[arg(long, value_name = "TIME", default_value = "60m", value_parser = duration)]
    eviction_grace: Duration,
    /// A kubeconfig of the cluster that hosts this one's add-ons, for their Secrets and Leases
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    hosting_kubeconfig: Option<std::path::PathBuf>,
    #[command(flatten)]
    role: RoleArgs,
}

fn agent_id(text: &str) -> Result<String, &'static str> {
    let valid = muster_fleet::registration::is_dns_label(text);
    valid.then(|| text.to_owned()).ok_or("use lower-case letters, digits and hyphens")
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let lease_duration = args.role.leader_lease.unwrap_or(LEADER_LEASE);
    let hosting = match &args.hosting_kubeconfig {
        Some(path) => Some(Client::new(&Access::load(Some(path), None).await?)?),
        None => None,
    };
    let options = Options {
        hosting,
        lease_duration,
        eviction_grace: args.eviction_grace,
        cluster_name: args.cluster_name,
        agent_id: args.agent_id,
    };
    let right = serde_json::json!({"group": muster_api::work::GROUP, "resource": "appliedmanifestworks", "verb": "create"});
    let role =
        Role { name: "agent", installer: "join", account: muster_agent::install::agent_account(), right };
    role.run(&args.role, global, async |client, health, stop| {
        muster_agent::run(client, &options, health, stop).await;
        Ok(())
    })
    .await
}
