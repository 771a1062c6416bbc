//! The agent of a managed cluster, and its installation.
//!
//! The agent dials the hub, never the reverse. It first gets an identity there ([`identity`]), and then
//! runs a *session*: it keeps that identity fresh, reports on its cluster ([`presence`]), carries out
//! works ([`work`]) and looks after [`addons`]. A change of settings, or a move to another hub, starts a new session. Nothing that
//! happens to a session touches what the works have applied.

mod addons;
mod identity;
pub mod install;
mod presence;
mod session;
pub mod settings;
mod work;

use std::convert::Infallible;
use std::time::Duration;

use muster_api::Key;
use muster_api::names::place;
use muster_runtime::Client;
use muster_runtime::health::Health;
use muster_runtime::leader::Election;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct Options {
    pub lease_duration: Duration,
    /// How long what a vanished work applied is kept.
    pub eviction_grace: Duration,
    /// Overrides the name in the settings.
    pub cluster_name: Option<String>,
    /// Overrides the stored ID.
    pub agent_id: Option<String>,
    /// The cluster that runs the pods of hosted add-ons.
    pub hosting: Option<Client>,
}

/// Runs the agent until `stop`. `cluster` is a client of the managed cluster.
pub async fn run(cluster: &Client, options: &Options, health: &Health, stop: &CancellationToken) {
    let election = Election::new(cluster, own(place::AGENT_LOCK), options.lease_duration);
    let fenced = cluster.fenced(election.fence());
    let lead = async || {
        Box::pin(session::supervise(&fenced, options, health, stop)).await;
        Ok::<_, Infallible>(())
    };
    let Ok(()) = election.run(stop, health, lead).await;
}

/// An object in the agent's namespace.
fn own(name: &str) -> Key {
    Key::new(place::AGENT_NAMESPACE, name)
}

/// Says what the agent is waiting for, once in the log and for as long as it lasts on `/readyz`.
fn wait_for(health: &Health, what: impl AsRef<str>) {
    if health.waiting("hub", what.as_ref()) {
        tracing::info!("{}", what.as_ref());
    }
}
