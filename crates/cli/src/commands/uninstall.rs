//! `muster uninstall`: takes a role off a cluster. What it delivered keeps running unless told otherwise.

use std::time::{Duration, Instant};

use muster_api::builtin::SECRET;
use muster_api::{Key, Object};
use muster_deployer::removal;
use muster_fleet::deploy::workload::{Pods, Workload, is_ours};
use muster_fleet::deploy::{PULL_SECRET, Side, deployer, wish};
use muster_runtime::{Client, Request, apply};
use serde_json::{Value, json};

use crate::global::Global;
use crate::pods::Found;
use crate::pods::watch::{State, follow};
use crate::problem::Problem;
use crate::view::words::count;

/// Longer than a deployer waits for pods that do not end.
const RETIRING: Duration = Duration::from_secs(150);

/// Remove the hub, the agent or the installer from a cluster; workloads keep running
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster uninstall agent --context edge-7
  muster uninstall agent --context edge-7 --delete-workloads
  muster uninstall hub --context hub")]
pub struct Args {
    /// What to remove
    #[arg(value_enum, value_name = "ROLE")]
    what: What,
    /// For the agent: also delete everything that its works delivered
    #[arg(long)]
    delete_workloads: bool,
    /// Only delete the ClusterManager or the Klusterlet, and wait for the deployer. The Helm charts do this
    #[arg(long, conflicts_with = "delete_workloads")]
    request_only: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum What {
    Hub,
    Agent,
    Installer,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let side = if args.what == What::Hub { Side::Hub } else { Side::Agent };
    if args.delete_workloads && args.what != What::Agent || args.request_only && args.what == What::Installer
    {
        return Err(Problem::usage("that flag is not for this role").next(
            "`muster detach` removes a cluster's workloads, and `muster operator uninstall` an operator.",
        ));
    }
    let client = &global.client().await?;
    let (workloads, kept) = match args.what {
        What::Installer => (0, installer(client).await?),
        _ if args.request_only => (0, leave_to_deployer(client, side).await.map(|()| Vec::new())?),
        _ => role(client, side, args.delete_workloads).await?,
    };

    let (server, role) =
        (client.server(), if args.what == What::Installer { "installer" } else { side.word() });
    let fate = if args.delete_workloads { "deleted" } else { "leftRunning" };
    global.print(&json!({"server": server, "role": role, fate: workloads, "keptDefinitions": kept}), || {
        let mut lines = vec![format!("{server} has no {role} any more.")];
        lines.extend((workloads > 0).then(|| {
            let fate =
                if args.delete_workloads { "Deleted" } else { "Left running, with nothing to manage them" };
            format!("{fate}: {} of its works.", count(workloads, "object"))
        }));
        lines.extend(
            (!kept.is_empty()).then(|| format!("Kept for the sake of their objects: {}.", kept.join(", "))),
        );
        lines.join("\n")
    })
}

/// Returns how many objects the agent's works had, and the CRDs that stay.
async fn role(client: &Client, side: Side, delete_workloads: bool) -> Result<(usize, Vec<String>), Problem> {
    let found = Found::on(client, side).await?;
    if [&found.deployer, &found.role].into_iter().flatten().any(|deployment| !is_ours(deployment)) {
        return Err(Problem::failed(format!(
            "the {} on {} is Open Cluster Management's",
            side.word(),
            client.server()
        ))
        .next("Remove it with clusteradm."));
    }
    let requests = removal::list::<Object<Value>>(client, side.resource()).await?;
    for Object { metadata, spec, .. } in requests.iter().filter(|it| it.metadata.name != side.name()) {
        if wish::of(side, &metadata.name, spec, "").is_ok_and(|wish| wish.hosted.is_none()) {
            let (kind, name) = (&side.resource().kind, &metadata.name);
            return Err(Problem::failed(format!("{kind} {name} asks for the {} too", side.word()))
                .next(format!("Delete it first: kubectl delete {} {name}", kind.to_lowercase())));
        }
    }
    // A deployer that hosts roles for other clusters stays.
    let is_needed = requests.iter().any(|request| request.metadata.name != side.name());
    let home = found.home();
    let mut workloads = vec![side.workload()];
    if let Some(request) = &found.request {
        let wish = wish::of(side, side.name(), &request["spec"], "").map_err(Problem::failed)?;
        if is_needed || wish.hosted.is_some() {
            leave_to_deployer(client, side).await?;
        }
        workloads.push(wish.workload);
    }
    if !is_needed {
        apply::stop(client, &Workload::deployer(side, &home).key).await?;
        discard_request(client, side).await?;
    }
    for workload in &workloads {
        stop(client, workload, is_needed && workload.key.namespace == home).await?;
    }
    if !is_needed {
        apply::remove(client, [deployer::objects(side, &home, &Pods::default()), vec![side.crd()]].concat())
            .await?;
    }

    let outcome = match side {
        Side::Hub => (0, removal::hub(client).await?),
        Side::Agent => {
            // Its rights go first, in case it runs as a process somewhere.
            removal::agent(client, true).await?;
            (removal::workloads(client, delete_workloads).await?, removal::agent(client, true).await?)
        }
    };
    removal::remove_home(client).await?;
    Ok(outcome)
}

async fn stop(client: &Client, workload: &Workload, keep_logins: bool) -> Result<(), Problem> {
    apply::stop(client, &workload.key).await?;
    apply::remove(client, workload.objects(&Pods::default())).await?;
    if !keep_logins {
        apply::delete(client, SECRET, &Key::new(&workload.key.namespace, PULL_SECRET)).await?;
    }
    Ok(())
}

/// No deployer is left to lift its finalizers.
async fn discard_request(client: &Client, side: Side) -> Result<(), Problem> {
    let (resource, key) = (side.resource(), Key::global(side.name()));
    let Some(Object { metadata, .. }) = client.get::<Object>(resource, &key).await? else { return Ok(()) };
    let others: Vec<_> =
        metadata.finalizers.iter().filter(|it| !side.finalizers().contains(&it.as_str())).collect();
    client.send(&Request::merge(resource, &key, &json!({"metadata": {"finalizers": others}}))).await?;
    Ok(apply::delete(client, resource, &key).await?)
}

async fn leave_to_deployer(client: &Client, side: Side) -> Result<(), Problem> {
    let (resource, key) = (side.resource(), Key::global(side.name()));
    apply::delete(client, resource, &key).await?;
    follow((Instant::now(), RETIRING), "Read the deployer's log.", async || {
        Ok(match client.get::<Object>(resource, &key).await? {
            Some(_) => State::Waiting(format!("the deployer is removing the {}", side.word())),
            None => State::Done,
        })
    })
    .await
}

/// The records of extensions are in its namespace, so that stays for as long as they do.
async fn installer(client: &Client) -> Result<Vec<String>, Problem> {
    let workload = Workload::installer();
    if client
        .get::<Object>(muster_api::builtin::SERVICE_ACCOUNT, &muster_installer::install::installer_account())
        .await?
        .is_none()
    {
        return Err(Problem::failed(format!("muster's installer is not on {}", client.server()))
            .next("Check --kubeconfig and --context."));
    }
    stop(client, &workload, false).await?;
    let for_releases = muster_installer::install::for_releases(client).await?;
    let (crds, rest) =
        removal::apart([muster_installer::install::manifests(&Value::Null), for_releases].concat());
    let kept = removal::remove_unused(client, crds).await?;
    apply::remove(client, rest).await?;
    if kept.is_empty() {
        removal::remove_idle_namespace(client, &workload.key.namespace).await?;
    }
    Ok(kept)
}
