//! `muster join`: installs the agent on a cluster and asks a hub to admit it.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use muster_agent::install::{self, agent_account};
use muster_agent::settings::{Auth, Settings};
use muster_api::addon::KubeClientDriver;
use muster_fleet::deploy::Side;
use muster_fleet::manifests::namespace;
use muster_fleet::registration::{claims, name_problem};
use muster_runtime::Client;
use muster_runtime::kubeconfig::Access;
use serde_json::json;

use super::init::read_authorities;
use super::token::{https_url, lifetime};
use crate::delivery::wait::duration;
use crate::global::Global;
use crate::membership::join::{Join, check};
use crate::membership::ticket::Ticket;
use crate::membership::{Own, check_replaceable, tally};
use crate::pods::{self, Found, PodArgs};
use crate::problem::Problem;

const TOKEN_LIMIT: u64 = 1 << 20;

/// Install the agent on a cluster, and ask a hub to admit it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster join --context edge-7 --name edge-7 --token muster1.eyJ… --image registry.example.com/muster:0.1.0
  muster join --context eks-1 --name eks-1 --token - --auth token --label env=prod < token.txt")]
pub struct Args {
    /// The cluster's name on the hub
    #[arg(long, alias = "cluster-name", value_name = "NAME", value_parser = cluster_name)]
    name: String,
    /// From `muster token`, or - for standard input; repeat it for hubs to fail over to
    #[arg(
        long,
        alias = "hub-token",
        env = "MUSTER_JOIN_TOKEN",
        hide_env_values = true,
        required_unless_present = "hub_kubeconfig"
    )]
    token: Vec<String>,
    /// The hub's address, if --token is a plain Kubernetes token
    #[arg(long, alias = "hub-apiserver", value_name = "URL", value_parser = https_url, requires = "token")]
    server: Option<String>,
    /// With --server: the hub's PEM authorities [default: the system's]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "server")]
    ca_file: Option<PathBuf>,
    /// A kubeconfig for the hub, in place of a token; repeats
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    hub_kubeconfig: Vec<PathBuf>,
    /// How the agent proves who it is: by a certificate that the hub signs, by a token that it rotates
    /// (for hubs that cannot sign, such as EKS), or with --hub-kubeconfig itself
    #[arg(long, default_value = "certificate", value_parser = one_of::<Auth>(&["certificate", "token", "kubeconfig"]))]
    auth: Auth,
    /// How add-ons prove who they are [default: token with --auth token, or else csr]
    #[arg(long, value_name = "HOW", value_parser = one_of::<KubeClientDriver>(&["csr", "token"]))]
    addon_auth: Option<KubeClientDriver>,
    /// A label for the cluster; repeats
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',')]
    labels: Vec<(String, String)>,
    /// The cluster's own API address, for the hub's records; repeats
    #[arg(long = "client-url", value_name = "URL", value_parser = https_url)]
    client_urls: Vec<String>,
    /// How long each certificate or token should last [default: the signer's choice, or 30 days]
    #[arg(long, value_name = "TIME", value_parser = lifetime)]
    credential_lifetime: Option<Duration>,
    /// With several hubs: move on after this long without a heartbeat getting through
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    failover_after: Duration,
    /// How many of the cluster's own claims to report
    #[arg(long, value_name = "N", default_value_t = claims::DEFAULT_LIMIT)]
    claim_limit: usize,
    /// Claims whose names end so are always reported; repeats
    #[arg(long = "reserved-claim-suffix", value_name = "SUFFIX")]
    reserved_claim_suffixes: Vec<String>,
    /// Where to write the kubeconfig that `muster agent` runs with [default: in your data folder]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    write_kubeconfig: Option<PathBuf>,
    /// Do not contact the hub from here; the agent will
    #[arg(long = "no-hub-check")]
    skip_hub_check: bool,
    /// Join although the cluster belongs to another hub, or the name is in use
    #[arg(long)]
    force: bool,
    /// How long to wait for the pods
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    pods: PodArgs,
}

pub fn cluster_name(text: &str) -> Result<String, &'static str> {
    name_problem(text).map_or_else(|| Ok(text.to_owned()), Err)
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: serde::de::DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| serde_json::from_value::<T>(word.into()))
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    check_replaceable(args.write_kubeconfig.as_deref(), &agent_account())?;
    let (plan, hubs) = (args.pods.plan(Side::Agent)?, hubs(&args).await?);
    let settings = Settings {
        cluster_name: args.name.clone(),
        auth: args.auth,
        addon_auth: args.addon_auth,
        labels: args.labels.into_iter().collect(),
        client_urls: args.client_urls,
        hubs: hubs.len(),
        failover_seconds: args.failover_after.as_secs(),
        credential_seconds: args.credential_lifetime.map(|lifetime| lifetime.as_secs()),
        claim_limit: args.claim_limit,
        reserved_claim_suffixes: args.reserved_claim_suffixes,
        ..Settings::default()
    };
    let servers: Vec<_> = hubs.iter().map(|hub| hub.endpoint.server.clone()).collect();
    let request = Join { settings, hubs, force: args.force, skip_hub_check: args.skip_hub_check };
    let spec = request.settings.klusterlet_spec();
    if args.pods.dry_run {
        let mut objects = match &plan {
            Some(plan) => plan.everything(install::objects(), spec),
            None => install::objects(),
        };
        objects.push(namespace(&agent_account().namespace));
        objects.extend(install::configuration(&request.settings, &request.bootstraps()));
        return pods::print(global, objects);
    }

    let access = global.access().await?;
    let cluster = Client::new(&access)?;
    let found = Found::on(&cluster, Side::Agent).await?;
    let checked = check(&cluster, &request).await?;
    if let Some(plan) = &plan {
        plan.prepare(&cluster, &found).await?;
    }
    // A deployer would put the Klusterlet's settings back.
    if found.request.is_some() && (plan.is_some() || found.is_running()) {
        pods::amend_request(&cluster, Side::Agent, spec.clone()).await?;
    }
    let mut joined = checked.carry_out(&cluster, &request).await?;
    if let Some(plan) = &plan {
        joined.installed.extend(plan.deploy(&cluster, &found, Some(spec), args.timeout).await?);
    }
    let in_pods = plan.is_some() || found.is_running();
    let own = Own::write(&cluster, &access.endpoint, Side::Agent, args.write_kubeconfig.as_deref(), in_pods)
        .await?;

    let name = &args.name;
    let result = json!({
        "name": name, "hubs": servers, "auth": args.auth, "objects": joined.installed, "kubeconfig": own.path, "expires": own.expires,
        "key": joined.key.text(), "fingerprint": joined.key.fingerprint(),
    });
    global.print(&result, || {
        format!(
            "{} is set up to join {} as {name} ({}).\n\n{}Then admit it, on the hub:\n  muster accept {name}{}\n",
            access.endpoint.server,
            servers.join(" or "),
            tally(&joined.installed),
            own.advice(Side::Agent),
            joined.accept_flags,
        )
    })
}

async fn hubs(args: &Args) -> Result<Vec<Access>, Problem> {
    if args.auth == Auth::Kubeconfig && !args.token.is_empty() {
        return Err(Problem::usage("--auth kubeconfig takes no token")
            .next("Give the cluster's identity with --hub-kubeconfig."));
    }
    let mut hubs = Vec::new();
    for token in &args.token {
        let mut text = token.clone();
        if token == "-" {
            text.clear();
            let read = std::io::stdin().take(TOKEN_LIMIT).read_to_string(&mut text);
            read.map_err(|error| {
                Problem::usage(format!("cannot read the token from standard input: {error}"))
            })?;
        }
        let ticket = match (Ticket::decode(&text), &args.server) {
            (Ok(ticket), None) => ticket,
            (Ok(_), Some(_)) => {
                return Err(Problem::usage("this token has the hub's address in it")
                    .next("Leave out --server, or give it to `muster token`."));
            }
            (Err(_), Some(server)) => {
                let ca = args.ca_file.as_deref().map(read_authorities).transpose()?.unwrap_or_default();
                Ticket { server: server.clone(), ca, tls_server_name: None, bearer_token: text.trim().into() }
            }
            (Err(why), None) => {
                return Err(Problem::usage(format!("that is not a join token: {why}")).next(
                    "Copy the whole output of `muster token`. A plain Kubernetes token needs --server too.",
                ));
            }
        };
        hubs.push(Access::new(&ticket.endpoint(), json!({"token": ticket.bearer_token})).await?);
    }
    for path in &args.hub_kubeconfig {
        hubs.push(Access::load(Some(path), None).await?.self_contained().await?);
    }
    Ok(hubs)
}
