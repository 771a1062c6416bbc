//! `muster upgrade`: gives running roles another image.

mod agents;

use std::time::Duration;

use muster_api::Kind;
use muster_api::names::annotation::EVICTION;
use muster_api::work::AppliedManifestWork;
use muster_deployer::removal;
use muster_fleet::deploy::Side;
use muster_fleet::import::bundle;
use muster_runtime::Client;
use serde_json::json;

use crate::delivery::wait::duration;
use crate::global::Global;
use crate::membership::tally;
use crate::pods::image::reference;
use crate::pods::{Found, PodArgs};
use crate::problem::Problem;

/// Give the hub or agents another image; it also moves those of Open Cluster Management to muster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster upgrade hub --image registry.example.com/muster:0.2.0
  muster upgrade agents --image registry.example.com/muster:0.2.0
  muster upgrade agent --image registry.example.com/muster:0.2.0 --context edge-7")]
pub struct Args {
    /// Whose pods to replace
    #[arg(value_enum, value_name = "WHAT")]
    what: What,
    /// The new image
    #[arg(long, value_name = "IMAGE", value_parser = reference)]
    image: String,
    /// Use it although its registry says that it cannot work
    #[arg(long = "no-image-check")]
    skip_image_check: bool,
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    /// The hub, with its deployer and installer
    Hub,
    /// The agent of this cluster, which joined by itself, with its deployer and installer
    Agent,
    /// From the hub: the agents of all imported clusters, in stages
    Agents,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let client = global.client().await?;
    let side = match args.what {
        What::Hub => Side::Hub,
        What::Agent => Side::Agent,
        What::Agents => return agents::run(&client, &args, global).await,
    };
    let (found, role, server) = (Found::on(&client, side).await?, side.word(), client.server());
    let plan = PodArgs::only(&args.image, args.skip_image_check).plan(side)?;
    let Some(plan) = plan.filter(|plan| found.is_running() || plan.uses_deployer(&found)) else {
        return Err(Problem::failed(format!("no {role} runs in pods on {server}")).next(format!(
            "Check --kubeconfig and --context, or install it with `muster {} --image`.",
            side.pick("init", "join")
        )));
    };
    if side == Side::Agent && is_imported(&client).await? {
        return Err(Problem::failed("this cluster was imported, so its hub would put the old image back")
            .next("Run `muster upgrade agents` on the hub."));
    }

    plan.prepare(&client, &found).await?;
    let mut installed = match side {
        // The new deployer installs what its own version needs.
        _ if plan.uses_deployer(&found) => Vec::new(),
        Side::Hub => muster_hub::install::install(&client, None).await?,
        Side::Agent => muster_agent::install::foundation(&client).await?,
    };
    installed.extend(plan.deploy(&client, &found, None, args.timeout).await?);
    global.print(&json!({"server": server, "image": args.image, "objects": installed}), || {
        format!("The {role} on {server} runs {} ({}).", args.image, tally(&installed))
    })
}

async fn is_imported(client: &Client) -> Result<bool, Problem> {
    let name = muster_agent::install::membership(client).await?.cluster_name.unwrap_or_default();
    let records = removal::list::<AppliedManifestWork>(client, AppliedManifestWork::RESOURCE).await?;
    Ok(records.iter().any(|record| {
        record.spec.manifest_work_name == bundle::work_key(&name).name
            && record.metadata.annotation(EVICTION).is_none()
    }))
}
