//! `muster accept`: admits clusters that have asked to join.

use std::io::IsTerminal;

use futures::StreamExt;
use muster_api::Kind;
use muster_api::cluster::ManagedCluster;
use muster_fleet::registration::grants::Standing;
use muster_runtime::seal::PublicKey;
use muster_runtime::{Client, Request};
use serde_json::json;

use super::join::cluster_name;
use crate::delivery::wait::Patience;
use crate::global::Global;
use crate::membership::accept::{Terms, accept, find, fingerprint};
use crate::output::{progress, table};
use crate::problem::Problem;

const AT_ONCE: usize = 16;

/// Admit clusters that have asked to join, and wait until they are available
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster accept edge-7 edge-8
  muster accept eks-1 --fingerprint SHA256:…")]
pub struct Args {
    /// The clusters
    #[arg(required = true, value_name = "CLUSTER", value_delimiter = ',', value_parser = cluster_name)]
    names: Vec<String>,
    /// Approve only this agent's request, even if it replaces one that is running
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Accept only if the agent's key has this fingerprint, which `muster join` printed
    #[arg(long, value_name = "SHA256:…")]
    fingerprint: Option<String>,
    /// The key of an agent that joins by token, if its ManagedCluster was made without it
    #[arg(long, value_name = "KEY", value_parser = public_key)]
    key: Option<PublicKey>,
    /// Create the ManagedCluster if the agent has no right to
    #[arg(long)]
    create: bool,
    #[command(flatten)]
    patience: Patience,
}

fn public_key(text: &str) -> Result<PublicKey, &'static str> {
    PublicKey::parse(text).ok_or("give the whole key that `muster join` printed; it starts with v1.")
}

pub async fn run(mut args: Args, global: &Global) -> Result<(), Problem> {
    args.names.sort();
    args.names.dedup();
    if args.names.len() > 1 && (args.agent.is_some() || args.fingerprint.is_some() || args.key.is_some()) {
        return Err(Problem::usage("--agent, --fingerprint and --key describe one cluster")
            .next("Accept these one at a time."));
    }
    let hub = global.client().await?;
    let mut clusters = Vec::new();
    for name in &args.names {
        if args.create {
            create(&hub, name).await?;
        }
        let cluster = find(&hub, name).await?;
        if args.fingerprint.is_none() && args.key.is_none() {
            show_key(&cluster)?;
        }
        clusters.push(cluster);
    }

    let terms = Terms {
        agent: args.agent.as_deref(),
        fingerprint: args.fingerprint.as_deref(),
        key: args.key.as_ref(),
        wait: (!args.patience.no_wait).then_some(args.patience.timeout),
    };
    let outcomes: Vec<_> = futures::stream::iter(&clusters)
        .map(|cluster| accept(&hub, cluster, &terms))
        .buffered(AT_ONCE)
        .collect()
        .await;
    let accepted: Vec<_> = outcomes.iter().flatten().collect();
    global.print(&json!({"clusters": accepted}), || {
        let rows = accepted.iter().map(|cluster| {
            let proof = cluster.fingerprint.clone().unwrap_or_else(|| cluster.approved_requests.join(", "));
            [cluster.name.clone(), if cluster.available { "available" } else { "accepted" }.into(), proof]
        });
        if accepted.is_empty() { String::new() } else { table(&["CLUSTER", "STATE", "APPROVED"], rows) }
    })?;
    let mut problems: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    let last = problems.pop();
    problems.iter().for_each(progress);
    last.map_or(Ok(()), Err)
}

async fn create(hub: &Client, name: &str) -> Result<(), Problem> {
    let resource = ManagedCluster::RESOURCE;
    let cluster = json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": name}, "spec": {}});
    match hub.send(&Request::create(resource, "", &cluster)).await {
        Err(error) if !error.is_conflict() => Err(crate::view::lookup::explain(hub, resource, error)),
        _ => Ok(()),
    }
}

/// Whoever holds the key gets the cluster's token, so a person at a terminal confirms it first.
fn show_key(cluster: &ManagedCluster) -> Result<(), Problem> {
    let (name, standing) = (&cluster.metadata.name, Standing::of(cluster));
    let Some(fingerprint) = fingerprint(cluster).filter(|_| standing.by_token && !standing.accepted) else {
        return Ok(());
    };
    progress(format_args!("{name} asks to join with the key {fingerprint}"));
    if std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
        progress("Is that what `muster join` printed on the cluster? [y/N]");
        let answer = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            return Err(Problem::failed(format!("{name} was not accepted"))
                .next(format!("If it is an impostor, run `muster detach {name}`.")));
        }
    }
    Ok(())
}
