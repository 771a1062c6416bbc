//! `muster init`: makes a cluster a hub.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueHint;
use muster_api::Kind;
use muster_api::builtin::CONFIG_MAP;
use muster_api::cluster::ManagedCluster;
use muster_api::data::ConfigMap;
use muster_api::names::cluster::ACCEPTED;
use muster_fleet::admission::labels::{AllowList, Pattern};
use muster_fleet::deploy::Side;
use muster_fleet::import::Settings;
use muster_fleet::registration::trust::{self, Bundle, EXTRA_KEY};
use muster_hub::install::{hub_account, install, trust_bundle};
use muster_runtime::kubeconfig::pem_bundle;
use muster_runtime::{Cache, Client, Request, Scope, apply};
use serde_json::json;

use crate::delivery::wait::duration;
use crate::global::Global;
use crate::membership::importing::Importing;
use crate::membership::{Own, check_replaceable, tally};
use crate::output::progress;
use crate::pods::{self, Found, Plan, PodArgs};
use crate::problem::Problem;
use crate::view::words::some_of;

/// Make a cluster a hub, or bring a hub's installation up to date
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster init --context hub --image registry.example.com/muster:0.1.0
  muster init --context hub                           # to run `muster hub` yourself
  muster init --context hub --trust-ca next-ca.pem    # before the hub's certificate changes")]
pub struct Args {
    /// Where to write the kubeconfig that `muster hub` runs with [default: in your data folder]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    write_kubeconfig: Option<PathBuf>,
    /// Have all agents trust the hub by these PEM certificates too, and wait until they do; repeats
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    trust_ca: Vec<PathBuf>,
    /// A label that clusters may give themselves, or PREFIX* for many; repeats. These replace the hub's
    /// list, which starts with env, region, zone and a few more
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    allow_label: Vec<Pattern>,
    /// How long to wait for the pods, and for the agents with --trust-ca
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    pods: PodArgs,
    #[command(flatten)]
    importing: Importing,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    check_replaceable(args.write_kubeconfig.as_deref(), &hub_account())?;
    let authorities =
        args.trust_ca.iter().map(|path| read_authorities(path)).collect::<Result<String, _>>()?;
    let allowed = (!args.allow_label.is_empty()).then(|| args.allow_label.iter().cloned().collect());
    let plan = args.pods.plan(Side::Hub)?;
    if args.pods.dry_run {
        return dry_run(&args, plan, allowed, global).await;
    }
    let access = global.access().await?;
    let client = Client::new(&access)?;
    let found = Found::on(&client, Side::Hub).await?;
    let stored = client.get::<ConfigMap>(CONFIG_MAP, &Settings::key()).await?;
    let importing = args.importing.objects(&args.pods, stored.as_ref(), &access.endpoint)?;
    if let Some(plan) = &plan {
        plan.prepare(&client, &found).await?;
    }

    let mut installed = install(&client, allowed).await?;
    installed.extend(apply::install(&client, importing).await?);
    if let Some(plan) = &plan {
        installed.extend(plan.deploy(&client, &found, Some(json!({})), args.timeout).await?);
    }
    let in_pods = plan.is_some() || found.is_running();
    let own =
        Own::write(&client, &access.endpoint, Side::Hub, args.write_kubeconfig.as_deref(), in_pods).await?;
    if !authorities.is_empty() {
        spread_trust(&client, &authorities, args.timeout).await?;
    }

    let server = &access.endpoint.server;
    let result =
        json!({"server": server, "objects": installed, "kubeconfig": own.path, "expires": own.expires});
    global.print(&result, || {
        format!(
            "{server} is a hub ({}).\n\n{}Make a token for clusters to join with:\n  muster token\n{}",
            tally(&installed),
            own.advice(Side::Hub),
            if in_pods { "Or import one:\n  muster import NAME --cluster-kubeconfig FILE\n" } else { "" },
        )
    })
}

async fn dry_run(
    args: &Args,
    plan: Option<Plan>,
    allowed: Option<AllowList>,
    global: &Global,
) -> Result<(), Problem> {
    let foundation = muster_hub::install::manifests(allowed.unwrap_or_default());
    let mut objects = match &plan {
        Some(plan) => plan.everything(foundation, json!({})),
        None => foundation,
    };
    let endpoint = global.access().await.map(|access| access.endpoint).unwrap_or_default();
    objects.extend(args.importing.objects(&args.pods, None, &endpoint)?);
    if !plan.is_some_and(|plan| plan.uses_deployer(&Found::default())) {
        progress(
            "These are for Kubernetes 1.30 and later. Once they are applied, `muster init` opens the hub for joining.",
        );
    }
    pods::print(global, objects)
}

/// The certificates in a PEM file, and nothing else that is in it.
pub fn read_authorities(path: &Path) -> Result<String, Problem> {
    let problem = |cause: &dyn std::fmt::Display| {
        Problem::usage(format!("cannot use {}: {cause}", path.display()))
            .next("Give a file of PEM certificates (BEGIN CERTIFICATE).")
    };
    match trust::certificates(&std::fs::read(path).map_err(|error| problem(&error))?) {
        none if none.is_empty() => Err(problem(&"it holds no certificate")),
        certificates => Ok(pem_bundle(&certificates)),
    }
}

async fn spread_trust(client: &Client, authorities: &str, limit: Duration) -> Result<(), Problem> {
    let patch = json!({"data": {EXTRA_KEY: authorities}});
    let published: ConfigMap = client.ask(&Request::merge(CONFIG_MAP, &trust_bundle(), &patch)).await?;
    let revision = Bundle::read(&published.data).revision;
    progress(format_args!("Published trust bundle {revision}; waiting for the agents to store it"));

    let clusters = Cache::<ManagedCluster>::new(client, Scope::all(ManagedCluster::RESOURCE));
    let behind = || -> Vec<_> {
        let all = clusters.all().into_iter();
        all.filter(|cluster| {
            cluster.status.conditions.is_true(ACCEPTED) && !trust::has_learned(cluster, &revision)
        })
        .collect()
    };
    let all_have = async {
        clusters.first_answer().await?;
        while !behind().is_empty() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    };
    tokio::time::timeout(limit, clusters.during(all_have)).await.unwrap_or_else(|_| {
        let names = some_of(behind().iter().map(|cluster| &cluster.metadata.name));
        Err(Problem::failed(format!("these clusters have not learned the new authorities: {names}")).next(
            "Do not change the hub's certificate yet. Run this again once they are available; \
             a cluster with upstream's agent needs a new bootstrap kubeconfig instead.",
        ))
    })
}
