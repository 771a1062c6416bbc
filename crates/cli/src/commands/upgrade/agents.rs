//! `muster upgrade agents`: tells the hub which image to hand out, and follows its stages.

use std::time::Instant;

use muster_api::Kind;
use muster_api::builtin::CONFIG_MAP;
use muster_api::cluster::ManagedCluster;
use muster_fleet::import::{self, Settings, UP_TO_DATE};
use muster_runtime::{Cache, Client, Request, Scope};
use serde::Serialize;
use serde_json::json;

use super::Args;
use crate::commands::import::no_settings;
use crate::global::Global;
use crate::output::table;
use crate::pods::watch::{State, follow, relayed};
use crate::problem::Problem;
use crate::view::words::{count, some_of};

/// The reason and the message of a cluster's `AgentUpToDate`.
#[derive(Serialize)]
struct Standing {
    name: String,
    state: String,
    message: String,
}

pub async fn run(hub: &Client, args: &Args, global: &Global) -> Result<(), Problem> {
    let data =
        json!({Settings::IMAGE_KEY: args.image, Settings::SKIP_CHECK_KEY: args.skip_image_check.to_string()});
    match hub.send(&Request::merge(CONFIG_MAP, &Settings::key(), &json!({"data": data}))).await {
        Err(error) if error.is_not_found() => return Err(no_settings()),
        answer => answer?,
    };
    let clusters = Cache::<ManagedCluster>::new(hub, Scope::all(ManagedCluster::RESOURCE));
    let standings = || -> Vec<_> {
        clusters
            .all()
            .iter()
            .filter(|it| import::follows_hub(it))
            .map(|it| standing(it, &args.image))
            .collect()
    };
    let outcome = clusters
        .during(async {
            clusters.first_answer().await?;
            let next = "The hub goes on. Run this again to keep following it.";
            follow((Instant::now(), args.timeout), next, async || Ok(progress_of(&standings()))).await
        })
        .await;

    let standings = standings();
    global.print(&json!({"image": args.image, "clusters": standings}), || match &standings[..] {
        [] => format!("No cluster follows the hub's image yet. Those that are imported get {}.", args.image),
        all => table(&["CLUSTER", "STATE"], all.iter().map(|it| [it.name.clone(), it.state.clone()])),
    })?;
    outcome
}

fn standing(cluster: &ManagedCluster, image: &str) -> Standing {
    let condition = cluster.status.conditions.get(UP_TO_DATE);
    let news = condition
        .and_then(|condition| Some((condition.reason.as_str(), import::about_image(condition, image)?)));
    let (state, message) = news.unwrap_or(("Waiting", "the hub has not looked at it"));
    Standing { name: cluster.metadata.name.clone(), state: state.into(), message: message.into() }
}

fn progress_of(standings: &[Standing]) -> State {
    let with = |state: &'static str| standings.iter().filter(move |it| it.state == state);
    if let Some(failed) = with("UpgradeFailed").next() {
        return State::Failing(relayed(
            &format!("the upgrade is halted, because it fails on {}", failed.name),
            &failed.message,
        ));
    }
    if let Some(held) = with("Halted").next() {
        return State::Failing(
            Problem::failed(format!("the upgrade is halted: {}", held.message))
                .next("Ask `muster why` about that cluster, or upgrade to another image."),
        );
    }
    let (done, now) = (with("UpToDate").count(), some_of(with("Upgrading").map(|it| &it.name)));
    match done + with("ClusterAway").count() == standings.len() {
        true => State::Done,
        false if now.is_empty() => {
            State::Waiting(format!("{done} of {} upgraded", count(standings.len(), "cluster")))
        }
        false => {
            State::Waiting(format!("{done} of {} upgraded; now {now}", count(standings.len(), "cluster")))
        }
    }
}
