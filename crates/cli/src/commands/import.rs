//! `muster import`: gives the hub a cluster's credentials, and follows what it does with them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueHint;
use muster_api::builtin::{CONFIG_MAP, SECRET};
use muster_api::cluster::ManagedCluster;
use muster_api::data::ConfigMap;
use muster_api::names::annotation::AGENT_KEY;
use muster_api::names::cluster::{ACCEPTED, AVAILABLE, JOINED};
use muster_api::{Key, Kind, Object};
use muster_diagnose::input;
use muster_fleet::import::credentials::vetted;
use muster_fleet::import::{
    self, CREDENTIALS, DISABLE, IMAGE, IMMEDIATE, KEEP, SKIP_CHECK, SUCCEEDED, Settings, TAKE_OVER, Terms,
};
use muster_fleet::manifests::manifest;
use muster_runtime::{Client, Request, apply};
use serde_json::{Value, json};

use super::join::{cluster_name, label};
use super::token::https_url;
use crate::delivery::wait::duration;
use crate::global::Global;
use crate::membership::accept::find;
use crate::membership::namesake::await_free;
use crate::pods::image::reference;
use crate::pods::watch::{State, follow, relayed};
use crate::problem::Problem;
use crate::view::cluster::CHECK_HUB;
use crate::view::lookup;

/// Have the hub install the agent on a cluster and admit it, in one step
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster import edge-7 --cluster-kubeconfig edge-7.kubeconfig --label env=prod
  muster import edge-7 --cluster-kubeconfig ~/.kube/config --cluster-context edge-7 --context hub")]
pub struct Args {
    /// The cluster's name on the hub
    #[arg(value_name = "NAME", value_parser = cluster_name)]
    name: String,
    /// An administrator's kubeconfig for the cluster, with its credentials in it. The hub keeps it until
    /// the cluster has joined
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    cluster_kubeconfig: PathBuf,
    /// The context in that [default: its current one]
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,
    /// The cluster's address as the hub reaches it [default: the kubeconfig's]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    server: Option<String>,
    /// An image for this cluster's agent alone [default: the hub's, following its upgrades]
    #[arg(long, value_name = "IMAGE", value_parser = reference)]
    image: Option<String>,
    /// Hand out the image although its registry says that it does not exist
    #[arg(long = "no-image-check")]
    skip_image_check: bool,
    /// A label for the cluster; repeats
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',')]
    labels: Vec<(String, String)>,
    /// Import it although it belongs to another hub, or the name is in use; its workloads keep running
    #[arg(long)]
    force: bool,
    /// Leave the kubeconfig on the hub afterwards
    #[arg(long)]
    keep_credentials: bool,
    /// How long to wait for the cluster to join
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = duration)]
    timeout: Duration,
    /// Return once the hub has the kubeconfig
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let kubeconfig =
        read(&args.cluster_kubeconfig, args.cluster_context.as_deref(), args.server.as_deref()).await?;
    let (hub, name, time) = (global.client().await?, &args.name, (Instant::now(), args.timeout));
    let existing: Option<ManagedCluster> =
        lookup::find(&hub, ManagedCluster::RESOURCE, &Key::global(name)).await?;
    if existing.as_ref().is_some_and(|cluster| cluster.metadata.is_deleting()) {
        return Err(Problem::failed(format!("{name} is being removed from the hub"))
            .next("Import it once it is gone."));
    }
    if existing.as_ref().is_some_and(|cluster| Terms::of(&cluster.metadata).is_ok_and(|terms| terms.disabled))
    {
        return Err(Problem::failed(format!("{name} has the annotation {DISABLE}"))
            .next("Remove it to import the cluster."));
    }
    // Someone who may import need not be able to read this. The hub then says it.
    if hub.get::<ConfigMap>(CONFIG_MAP, &Settings::key()).await.is_ok_and(|map| map.is_none()) {
        return Err(no_settings());
    }

    let holder = existing
        .as_ref()
        .filter(|it| it.status.conditions.is_true(JOINED) || it.metadata.annotation(AGENT_KEY).is_some());
    if holder.is_some_and(|cluster| !cluster.spec.hub_accepts_client) && !args.force {
        return Err(Problem::failed(format!("an agent that the hub does not accept has the name {name}"))
            .next(format!("Run `muster accept {name}` or `muster detach {name}` first, or add --force.")));
    }

    // Until the hub has looked at the credentials, they may be another cluster's than the one with this name.
    let defers = holder.is_some() && !args.labels.is_empty();
    let labels = json!({"metadata": {"labels": args.labels.iter().cloned().collect::<Value>()}});
    let labelling = Request::merge(ManagedCluster::RESOURCE, &Key::global(name), &labels);
    if defers {
        hub.send(&labelling.clone().dry_run()).await?;
    }
    if existing.is_none() {
        await_free(&hub, name, args.timeout).await?;
    }
    ask(&hub, &args, existing.is_some(), if defers { &[] } else { &args.labels }).await?;
    follow(time, CHECK_HUB, async || {
        Ok(match find(&hub, name).await?.status.conditions.get(ACCEPTED) {
            Some(set_up) if set_up.status == true.into() => State::Done,
            Some(refusal) if refusal.reason == "Error" => State::Failing(Problem::failed(&refusal.message)),
            _ => State::Waiting(format!("the hub has not set {name} up")),
        })
    })
    .await?;
    let place = Key::new(name, CREDENTIALS);
    let earlier = hub.get::<Value>(SECRET, &place).await?;
    hand_over(&hub, &args, &kubeconfig).await?;

    if !args.no_wait || defers {
        // A cluster that was fine before is not left marked as failing.
        let gives_up = existing.is_some_and(|cluster| cluster.status.conditions.is_true(AVAILABLE));
        let next = match gives_up {
            true => "Run this again with a longer --timeout.".into(),
            false => format!("The hub keeps trying. `muster why managedcluster/{name}` looks again."),
        };
        let outcome = follow(time, &next, async || {
            let pending =
                hub.get::<Object>(SECRET, &place).await?.is_some_and(|it| import::is_immediate(&it.metadata));
            Ok(progress_of(&find(&hub, name).await?, pending, args.no_wait))
        })
        .await;
        if outcome.is_err() && gives_up {
            take_back(&hub, &place, earlier).await?;
        }
        outcome?;
    }
    if defers {
        hub.send(&labelling).await?;
    }
    global.print(&json!({"name": name, "imported": !args.no_wait}), || match args.no_wait {
        true => format!("{name} is being imported."),
        false => format!("{name} is imported and available."),
    })
}

pub fn no_settings() -> Problem {
    Problem::failed("the hub has no agent image to hand out")
        .next("Run `muster init --agent-image IMAGE` on it.")
}

/// Only the one context leaves this machine.
async fn read(path: &Path, context: Option<&str>, server: Option<&str>) -> Result<Value, Problem> {
    let unusable = |why: &dyn std::fmt::Display, remedy: &str| {
        Problem::usage(format!("cannot import with {}: {why}", path.display())).next(remedy)
    };
    let documents =
        input::read_values(path).map_err(|error| unusable(&error, "Give the cluster's kubeconfig."))?;
    let whole = documents.into_iter().next().unwrap_or_default();
    let mut kubeconfig = vetted(&whole, context).map_err(|why| unusable(&why, why.remedy()))?;
    if let Some(server) = server {
        kubeconfig["clusters"][0]["cluster"]["server"] = server.into();
    }
    muster_hub::import::access(&kubeconfig, None).await.map_err(|(why, remedy)| unusable(&why, remedy))?;
    Ok(kubeconfig)
}

/// Each run says all that is special about the import, so what it leaves out is undone.
fn terms(args: &Args) -> Value {
    let skips = if args.skip_image_check { "true" } else { "" };
    json!({IMAGE: args.image.as_deref().unwrap_or_default(), SKIP_CHECK: skips})
}

async fn ask(hub: &Client, args: &Args, exists: bool, labels: &[(String, String)]) -> Result<(), Problem> {
    let (resource, labels) = (ManagedCluster::RESOURCE, labels.iter().cloned().collect::<Value>());
    let mut cluster = json!({
        "apiVersion": resource.api_version(), "kind": resource.kind,
        "metadata": {"name": args.name, "labels": labels}, "spec": {"hubAcceptsClient": true},
    });
    if !exists {
        let mut given = terms(args);
        given.as_object_mut().into_iter().for_each(|given| given.retain(|_, value| value != ""));
        cluster["metadata"]["annotations"] = given;
        match hub.send(&Request::create(resource, "", &cluster)).await {
            Err(error) if error.is_conflict() => {}
            outcome => return Ok(outcome.map(drop)?),
        }
    }
    hub.send(&Request::merge(resource, &Key::global(&args.name), &cluster)).await?;
    Ok(())
}

/// The verdict on an earlier attempt goes last, when the hub can no longer repeat it.
async fn hand_over(hub: &Client, args: &Args, kubeconfig: &Value) -> Result<(), Problem> {
    let (place, mut marks) = (Key::new(&args.name, CREDENTIALS), terms(args));
    marks[IMMEDIATE] = "".into();
    for (mark, _) in
        [(TAKE_OVER, args.force), (KEEP, args.keep_credentials)].into_iter().filter(|(_, wanted)| *wanted)
    {
        marks[mark] = "true".into();
    }
    let data = json!({"kubeconfig": BASE64_STANDARD.encode(kubeconfig.to_string())});
    let content = json!({"metadata": {"annotations": marks}, "type": "auto-import/kubeconfig", "data": data});

    // A Secret's type cannot be changed.
    apply::delete(hub, SECRET, &place).await?;
    hub.send(&Request::create(SECRET, &args.name, &manifest("v1", "Secret", &place, content))).await?;

    let mut cluster = find(hub, &args.name).await?;
    if cluster
        .status
        .conditions
        .get(SUCCEEDED)
        .is_some_and(|old| [import::FAILED, import::IMPORTING].contains(&&*old.reason))
    {
        cluster.status.conditions.remove(SUCCEEDED);
        let patch = json!({"status": {"conditions": cluster.status.conditions}});
        // Where this is refused, the hub's own next verdict replaces it.
        let _ = hub.send(&Request::amend(&cluster, patch).status()).await;
    }
    Ok(())
}

/// Deletes the credentials, and puts back those that the hub had been told to keep.
async fn take_back(hub: &Client, place: &Key, earlier: Option<Value>) -> Result<(), Problem> {
    apply::delete(hub, SECRET, place).await?;
    let is_kept = |marks: &Value| marks[KEEP].is_string() && marks[IMMEDIATE] != "";
    if let Some(mut kept) = earlier.filter(|secret| is_kept(&secret["metadata"]["annotations"])) {
        (kept["metadata"]["uid"], kept["metadata"]["resourceVersion"]) = (Value::Null, Value::Null);
        hub.send(&Request::create(SECRET, &place.namespace, &kept)).await?;
    }
    Ok(())
}

/// `pending` says that the hub has not finished with the credentials, and `hasty` that it need only go ahead.
fn progress_of(cluster: &ManagedCluster, pending: bool, hasty: bool) -> State {
    let name = &cluster.metadata.name;
    match cluster.status.conditions.get(SUCCEEDED) {
        _ if cluster.metadata.is_deleting() => {
            State::Failing(Problem::failed(format!("{name} is being removed from the hub")))
        }
        Some(failure) if failure.reason == import::FAILED => {
            State::Failing(relayed(&format!("cannot import {name}"), &failure.message))
        }
        Some(underway) if hasty && underway.reason == import::IMPORTING => State::Done,
        Some(underway) if underway.status != true.into() => State::Waiting(underway.message.clone()),
        Some(_) if !pending => State::Done,
        _ => State::Waiting("the hub has not begun".into()),
    }
}
