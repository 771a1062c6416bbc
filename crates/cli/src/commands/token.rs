//! `muster token`: makes a token that clusters join with.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueHint;
use muster_hub::install::bootstrap_account;
use muster_runtime::kubeconfig::Endpoint;
use muster_runtime::{Client, account};
use serde_json::json;

use super::init::read_authorities;
use crate::delivery::wait::duration;
use crate::global::Global;
use crate::membership::join::OPENING;
use crate::membership::ticket::Ticket;
use crate::output::progress;
use crate::problem::Problem;

/// The API server issues none that is shorter.
pub const SHORTEST: Duration = Duration::from_secs(600);

/// Make a token with which clusters can ask to join
#[derive(clap::Args)]
#[command(after_help = "Example:
  muster token --context hub | muster join --context edge-7 --name edge-7 --token -")]
pub struct Args {
    /// How long it can be used; clusters that have joined no longer need it
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = lifetime)]
    ttl: Duration,
    /// The hub's address as clusters reach it [default: the kubeconfig's]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    server: Option<String>,
    /// The PEM authorities of that address [default: the kubeconfig's]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    ca_file: Option<PathBuf>,
}

pub fn lifetime(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|time| *time >= SHORTEST)
        .ok_or("Kubernetes issues nothing that lasts under 10m")
}

pub fn https_url(text: &str) -> Result<String, &'static str> {
    let has_host = text
        .strip_prefix("https://")
        .is_some_and(|rest| !rest.is_empty() && !rest.contains(char::is_whitespace));
    has_host.then(|| text.to_owned()).ok_or("give a URL such as https://hub.example.com:6443")
}

/// The hub as clusters are told to reach it.
pub fn advertised(
    mut endpoint: Endpoint,
    server: Option<String>,
    ca_file: Option<&Path>,
) -> Result<Endpoint, Problem> {
    if let Some(server) = server {
        (endpoint.server, endpoint.tls_server_name) = (server, None);
    }
    match ca_file {
        Some(path) => endpoint.ca = read_authorities(path)?.into_bytes(),
        None if endpoint.insecure => {
            return Err(Problem::usage(
                "the kubeconfig skips TLS verification, so it cannot tell clusters how to trust the hub",
            )
            .next("Give the hub's certificate authority with --ca-file."));
        }
        None => {}
    }
    Ok(endpoint)
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let access = global.access().await?;
    let endpoint = advertised(access.endpoint.clone(), args.server, args.ca_file.as_deref())?;
    let (ticket, expires) = issue(&Client::new(&access)?, &endpoint, args.ttl).await?;

    let mut shown = json!(ticket);
    (shown["token"], shown["expires"]) = (ticket.encode().into(), json!(expires));
    global.print(&shown, || {
        progress(format_args!(
            "Until {expires}, a cluster can ask to join {} with:\n  muster join --name NAME --token TOKEN",
            ticket.server
        ));
        ticket.encode()
    })
}

pub async fn issue(
    hub: &Client,
    endpoint: &Endpoint,
    lifetime: Duration,
) -> Result<(Ticket, jiff::Timestamp), Problem> {
    let token = account::token(hub, &bootstrap_account(), lifetime).await.map_err(|error| match error.is_not_found() {
        true => Problem::failed(format!("{} is not a hub: it has no ServiceAccount {}", hub.server(), bootstrap_account()))
            .next("Name the hub's kubeconfig with --kubeconfig or KUBECONFIG, or make this cluster a hub with `muster init`."),
        false => error.into(),
    })?;
    if muster_hub::admission::is_closed(hub).await {
        return Err(
            Problem::failed(format!("hub {} has not opened for joining yet", hub.server())).next(OPENING)
        );
    }
    let ticket = Ticket {
        server: endpoint.server.clone(),
        ca: String::from_utf8_lossy(&endpoint.ca).into_owned(),
        tls_server_name: endpoint.tls_server_name.clone(),
        bearer_token: token.token,
    };
    Ok((ticket, token.expires))
}
