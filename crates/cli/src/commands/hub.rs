//! `muster hub`: runs the hub's controllers.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use muster_api::Resource;
use muster_fleet::admission::registration::Address;
use muster_fleet::admission::shape::MANIFEST_LIMIT;
use muster_hub::{Options, admission};
use muster_runtime::Client;
use muster_runtime::health::listen;
use tokio::net::TcpListener;

use crate::delivery::wait::duration;
use crate::global::Global;
use crate::metrics::MetricsArgs;
use crate::problem::Problem;
use crate::role::{Role, RoleArgs, busy};

const LEADER_LEASE: Duration = Duration::from_secs(30);

/// Run the hub
#[derive(clap::Args)]
#[command(after_help = "Example:
  muster init --write-kubeconfig hub-account.kubeconfig
  muster hub --kubeconfig hub-account.kubeconfig")]
pub struct Args {
    /// Admit, without `muster accept`, clusters whose request comes from this user; repeats.
    /// `join-token` stands for anyone with a token from `muster token`
    #[arg(long, value_name = "USER", value_delimiter = ',')]
    auto_approve: Vec<String>,
    /// Also delete this kind from a leaving cluster's namespace, after add-ons and works; repeats
    #[arg(long, value_name = "GROUP/VERSION/RESOURCE", value_delimiter = ',', value_parser = resource)]
    cleanup_resource: Vec<Resource>,
    /// Where to serve the admission and conversion webhooks; port 0 means the one last used, or else a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    webhook_address: SocketAddr,
    /// How the API server reaches that; a host NAME.NAMESPACE.svc means a Service [default: the address]
    #[arg(long, value_name = "URL")]
    webhook_url: Option<Address>,
    /// How long each of the webhooks' certificate authorities lasts
    #[arg(long, value_name = "TIME", default_value = "8760h", value_parser = authority_lifetime)]
    webhook_ca_lifetime: Duration,
    /// The most that the manifests of one work may take
    #[arg(long, value_name = "BYTES", default_value_t = MANIFEST_LIMIT)]
    manifest_limit: usize,
    #[command(flatten)]
    metrics: MetricsArgs,
    #[command(flatten)]
    role: RoleArgs,
}

fn resource(text: &str) -> Result<Resource, &'static str> {
    let parts =
        text.rsplit_once('/').map(|(api_version, plural)| (Resource::split_api_version(api_version), plural));
    let usable = parts.filter(|((_, version), plural)| {
        version.starts_with('v') && !version.contains('/') && !plural.is_empty()
    });
    let ((group, version), plural) = usable.ok_or("write it as in apps/v1/deployments or v1/secrets")?;
    let [group, version, kind, plural] = [group, version, plural, plural].map(|part| part.to_owned().into());
    Ok(Resource { group, version, kind, plural, namespaced: true })
}

pub fn authority_lifetime(text: &str) -> Result<Duration, &'static str> {
    let sensible = |time: &Duration| (12..=87_600 * 3600).contains(&time.as_secs());
    Some(duration(text)?).filter(sensible).ok_or("give a time from 12s to 87600h")
}

/// The address of a listener for an API server on the same machine, or with a route to it.
pub fn direct(listener: SocketAddr) -> Address {
    let host = if listener.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { listener.ip() };
    Address { host: host.to_string(), port: listener.port() }
}

/// A new address changes the add-ons' CRD, whereupon the API server ends every agent's watch of them.
async fn listen_for_webhooks(client: &Client, address: SocketAddr) -> Result<TcpListener, Problem> {
    if address.port() == 0
        && let Some(last) = admission::last_address(client).await
        && let Ok(listener) = listen(SocketAddr::new(address.ip(), last.port)).await
    {
        return Ok(listener);
    }
    listen(address).await.map_err(|error| busy(error, "--webhook-address"))
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let user = |user: String| {
        if user == "join-token" { muster_fleet::registration::approval::bootstrap_user() } else { user }
    };
    let right = serde_json::json!({"group": muster_api::cluster::GROUP, "resource": "managedclusters", "verb": "patch"});
    let role = Role { name: "hub", installer: "init", account: muster_hub::install::hub_account(), right };
    role.run(&args.role, global, async |client, health, stop| {
        let webhooks = listen_for_webhooks(client, args.webhook_address).await?;
        let bound = webhooks.local_addr().map_err(Problem::failed)?;
        let options = Options {
            admission: admission::Options {
                address: args.webhook_url.unwrap_or_else(|| direct(bound)),
                authority_lifetime: args.webhook_ca_lifetime,
                manifest_limit: args.manifest_limit,
            },
            lease_duration: args.role.leader_lease.unwrap_or(LEADER_LEASE),
            auto_approve: args.auto_approve.into_iter().map(user).collect(),
            cleanup: args.cleanup_resource,
            census: Default::default(),
        };
        let metrics = args.metrics.open(client, &options.census).await?;
        tokio::select! {
            () = muster_hub::run(client, &options, webhooks, health, stop) => Ok(()),
            never = metrics => match never {},
        }
    })
    .await
}
