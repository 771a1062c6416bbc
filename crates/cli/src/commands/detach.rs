//! `muster detach`: removes a cluster from the hub, and shows how that goes.

use std::cell::RefCell;

use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::FORCE_DETACH;
use muster_api::names::cluster::{AVAILABLE, DELETING};
use muster_api::names::finalizer;
use muster_api::work::ManifestWork;
use muster_api::{Kind, Truth};
use muster_fleet::registration::leaving::RETAIN_NAMESPACE;
use muster_runtime::{Cache, Client, Request, Scope};
use serde::Serialize;
use serde_json::json;

use crate::delivery::wait::Patience;
use crate::global::Global;
use crate::membership::accept::find;
use crate::output::{progress, table};
use crate::problem::Problem;
use crate::view::cluster::CHECK_HUB;
use crate::view::lookup;
use crate::view::object::Identity;
use crate::view::words::count;
use crate::view::work::Detailed;

/// Remove a cluster from the hub, and from the cluster what its works delivered
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster detach edge-7
  muster detach edge-7 --force    # it is gone for good")]
pub struct Args {
    /// The cluster
    #[arg(value_name = "CLUSTER")]
    name: String,
    /// Do not wait for its agent; what it has not removed stays on the cluster
    #[arg(long)]
    force: bool,
    /// Keep the cluster's namespace on the hub
    #[arg(long)]
    keep_namespace: bool,
    #[command(flatten)]
    patience: Patience,
}

#[derive(Serialize)]
struct Orphan {
    work: String,
    #[serde(flatten)]
    object: Identity,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let (hub, name) = (global.client().await?, &args.name);
    let cluster = find(&hub, name).await?;
    let offline = !cluster.status.conditions.is_true(AVAILABLE);
    let works: Vec<Detailed> = lookup::list(&hub, &Scope::all(ManifestWork::RESOURCE).within(name)).await?;
    let held: Vec<_> =
        works.iter().filter(|work| work.metadata.finalizers.iter().any(|f| f == finalizer::WORK)).collect();
    let orphans: Vec<_> =
        held.iter().filter(|_| offline || args.force).flat_map(|work| delivered(work)).collect();
    let report = |detached: bool, heading: String| {
        global.print(&json!({"name": name, "detached": detached, "orphans": orphans}), || {
            let rows = orphans.iter().map(|orphan| [orphan.work.clone(), orphan.object.to_string()]);
            if orphans.is_empty() {
                heading
            } else {
                format!("{heading}\n\n{}", table(&["WORK", "OBJECT"], rows))
            }
        })
    };

    if offline && !held.is_empty() && !args.force {
        report(
            false,
            format!("Detaching {name} now would orphan {} on it.", count(orphans.len(), "object")),
        )?;
        return Err(Problem::failed(format!(
            "{name} is not available, so its agent cannot remove its {}",
            count(held.len(), "work")
        ))
        .next(format!(
            "Bring it back and run this again, or leave them there: muster detach {name} --force"
        )));
    }
    delete(&hub, &cluster, &args).await?;
    if args.patience.no_wait {
        return report(false, format!("{name} is being detached."));
    }
    await_gone(&hub, &cluster, &args).await?;
    let left = if orphans.is_empty() { "" } else { " These may be left on it, with nothing to manage them:" };
    let agent = match muster_fleet::import::is_imported(&cluster.metadata) {
        true if !offline && !args.force => ", and its agent is removing itself",
        true if held.is_empty() => "",
        _ => ", and `muster uninstall agent` there removes its agent",
    };
    report(true, format!("{name} is detached{agent}.{left}"))
}

fn delivered(work: &Detailed) -> impl Iterator<Item = Orphan> {
    let manifests = work.status.resource_status.manifests.iter();
    let present = manifests
        .filter(|entry| entry.conditions.status(muster_api::names::work::AVAILABLE) != Some(Truth::False));
    present.map(|entry| Orphan { work: work.metadata.name.clone(), object: (&entry.resource_meta).into() })
}

async fn delete(hub: &Client, cluster: &ManagedCluster, args: &Args) -> Result<(), Problem> {
    let (resource, key, uid) = (ManagedCluster::RESOURCE, cluster.metadata.key(), &cluster.metadata.uid);
    let marks = [(FORCE_DETACH, args.force), (RETAIN_NAMESPACE, args.keep_namespace)]
        .into_iter()
        .filter(|(_, wanted)| *wanted);
    let marks: serde_json::Map<_, _> = marks.map(|(mark, _)| (mark.into(), "true".into())).collect();
    if !marks.is_empty() {
        hub.send(&Request::merge(resource, &key, &json!({"metadata": {"uid": uid, "annotations": marks}})))
            .await?;
    }
    match hub.send(&Request::delete(resource, &key, uid)).await {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}

async fn await_gone(hub: &Client, cluster: &ManagedCluster, args: &Args) -> Result<(), Problem> {
    let (key, name) = (cluster.metadata.key(), &args.name);
    let watch = Cache::<ManagedCluster>::new(hub, Scope::one(ManagedCluster::RESOURCE, &key));
    let obstacle = RefCell::new(None);
    let gone = watch.until(|watch| {
        let Some(now) = watch.get(&key).ok()?.filter(|now| now.metadata.uid == cluster.metadata.uid) else {
            return Some(());
        };
        let message = match now.status.conditions.get(DELETING)? {
            done if done.status == Truth::True => {
                let ours = [finalizer::CLUSTER_RESOURCES, finalizer::CLUSTER_RBAC];
                let others =
                    now.metadata.finalizers.iter().find(|finalizer| !ours.contains(&finalizer.as_str()))?;
                format!("Waiting for the ManagedCluster's finalizer {others}")
            }
            busy => busy.message.clone(),
        };
        if obstacle.replace(Some(message.clone())).as_ref() != Some(&message) {
            // Every work has the agent's finalizer, so that is news only if the wait runs out.
            let usual = format!(" (finalizer {})", finalizer::WORK);
            progress(format_args!("{name}: {}", message.replace(&usual, "")));
        }
        None
    });
    tokio::time::timeout(args.patience.timeout, watch.during(gone)).await.map_err(|_| match obstacle.take() {
        None => Problem::failed(format!("{name} is marked for deletion, but the hub has not begun to remove it")).next(CHECK_HUB),
        Some(obstacle) => Problem::failed(format!("{name} is still being detached. {obstacle}"))
            .next(format!("`muster get works --cluster {name}` shows what holds each work; `muster detach {name} --force` stops waiting.")),
    })
}
