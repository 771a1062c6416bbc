//! Joining a cluster to a hub. Both sides are checked before either is changed.

use muster_agent::install::{self, Membership};
use muster_agent::settings::{Auth, Settings};
use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::{AGENT_KEY, AUTH};
use muster_api::names::cluster::AVAILABLE;
use muster_api::{Key, Kind};
use muster_runtime::apply::Installed;
use muster_runtime::kubeconfig::Access;
use muster_runtime::seal::{PrivateKey, PublicKey};
use muster_runtime::{Client, Error, Request};

use crate::problem::Problem;
use crate::view::lookup;

pub const OPENING: &str = "A hub opens once it has seen that a cluster cannot accept itself. Run `muster init` on it; \
    before Kubernetes 1.30, `muster hub` must also be running where the API server can reach it.";

pub struct Join {
    pub settings: Settings,
    /// In order of preference.
    pub hubs: Vec<Access>,
    /// Go ahead although the cluster belongs to another hub, or its name is in use.
    pub force: bool,
    /// Only the cluster can reach the hub; this machine cannot.
    pub skip_hub_check: bool,
}

pub struct Joined {
    pub installed: Vec<Installed>,
    pub key: PublicKey,
    /// What `muster accept` needs besides the cluster's name.
    pub accept_flags: String,
}

/// A join that both sides allow, and that has changed neither yet.
pub struct Checked {
    key: PrivateKey,
    hub: Option<Client>,
    application: Request,
    standing: Standing,
}

impl Join {
    pub fn bootstraps(&self) -> Vec<String> {
        self.hubs.iter().map(|hub| hub.endpoint.kubeconfig("bootstrap", hub.user.clone())).collect()
    }
}

pub async fn join(cluster: &Client, request: &Join) -> Result<Joined, Problem> {
    check(cluster, request).await?.carry_out(cluster, request).await
}

pub async fn check(cluster: &Client, request: &Join) -> Result<Checked, Problem> {
    let Join { settings, hubs, .. } = request;
    let mut before = install::membership(cluster).await?;
    if !request.force {
        check_allegiance(&before, request).await?;
    }
    let key = before.key.take().unwrap_or_else(PrivateKey::generate);
    let public = key.public();
    let hub = hubs.first().filter(|_| !request.skip_hub_check).map(Client::new).transpose()?;
    let application = Request::create(ManagedCluster::RESOURCE, "", &settings.application(&public));
    let standing = match &hub {
        Some(hub) => check_hub(hub, request, &application, &public, &before).await?,
        None => Standing::Known,
    };
    Ok(Checked { key, hub, application, standing })
}

impl Checked {
    pub async fn carry_out(self, cluster: &Client, request: &Join) -> Result<Joined, Problem> {
        let Self { key, hub, application, standing } = self;
        let (settings, public) = (&request.settings, key.public());
        // The key goes first, or a running agent would make another as soon as it saw the settings.
        let mut installed = install::foundation(cluster).await?;
        install::agent_key(cluster, key).await?;
        installed.extend(install::configure(cluster, settings, &request.bootstraps()).await?);
        if let Some(hub) = hub.filter(|_| standing == Standing::New)
            && let Err(error) = hub.send(&application).await
            && !error.is_conflict()
        {
            return Err(error.into());
        }

        let accept_flags = match (standing, settings.auth) {
            (Standing::Barred, Auth::Token) => format!(" --create --key {}", public.text()),
            (Standing::Barred, _) => " --create".into(),
            (Standing::Keyless, Auth::Token) => format!(" --key {}", public.text()),
            (_, Auth::Token) => format!(" --fingerprint {}", public.fingerprint()),
            _ => String::new(),
        };
        Ok(Joined { installed, key: public, accept_flags })
    }
}

/// How the hub stands towards the cluster's name.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    New,
    Known,
    /// Someone made the ManagedCluster beforehand, without the agent's key.
    Keyless,
    /// The credentials may not create it, so the hub's administrator must.
    Barred,
}

async fn check_allegiance(before: &Membership, request: &Join) -> Result<(), Problem> {
    let Some(bootstrap) = &before.bootstrap else { return Ok(()) };
    let Ok(old) = Access::parse(bootstrap, "the old bootstrap kubeconfig").await else { return Ok(()) };
    let same_hub = request.hubs.iter().any(|hub| hub.endpoint.server == old.endpoint.server);
    let name = before.cluster_name.as_deref().unwrap_or(&request.settings.cluster_name);
    if same_hub && name == request.settings.cluster_name {
        return Ok(());
    }
    Err(Problem::failed(format!("this cluster has already joined hub {} as {name}", old.endpoint.server))
        .next("Check --kubeconfig and --context. To move or rename it, add --force; its workloads keep running."))
}

async fn check_hub(
    hub: &Client,
    request: &Join,
    application: &Request,
    key: &PublicKey,
    before: &Membership,
) -> Result<Standing, Problem> {
    let Settings { cluster_name: name, auth, .. } = &request.settings;
    let explain = |error: Error| match error.code() {
        Some(401) => Problem::failed(format!(
            "hub {} does not accept the token: it has expired, or is another hub's",
            hub.server()
        ))
        .next("Make a new one on the hub with `muster token`."),
        Some(403) => Problem::failed(format!(
            "hub {} has not opened for joining with these credentials: {error}",
            hub.server()
        ))
        .next(OPENING),
        Some(500) if error.to_string().contains("failed calling webhook") => Problem::failed(error)
            .next("Start `muster hub`: before Kubernetes 1.30, no cluster can join while it is down."),
        None if error.is_outage() => Problem::failed(error).next(
            "Check that the hub is up. `muster token --server URL` puts another address into the token; \
             if only the cluster can reach the hub, add --no-hub-check.",
        ),
        _ => lookup::explain(hub, ManagedCluster::RESOURCE, error),
    };
    let existing = match hub.get::<ManagedCluster>(ManagedCluster::RESOURCE, &Key::global(name)).await {
        Err(error) if error.code() == Some(403) && *auth == Auth::Kubeconfig => return Ok(Standing::Barred),
        found => found.map_err(explain)?,
    };
    let Some(existing) = existing else {
        return match hub.send(&application.clone().dry_run()).await {
            Ok(_) => Ok(Standing::New),
            Err(error) if error.code() == Some(403) && *auth == Auth::Kubeconfig => Ok(Standing::Barred),
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => Err(Problem::failed(format!(
                "the hub refuses the cluster: {error}"
            ))
            .next("Correct the name or the labels; the hub's administrator can add other labels later.")),
            Err(error) => Err(explain(error)),
        };
    };

    let detach = format!("Choose another --name, or first run `muster detach {name}` on the hub.");
    if existing.metadata.is_deleting() {
        return Err(Problem::failed(format!("cluster {name} is being removed from the hub")).next(detach));
    }
    let registered = existing.metadata.annotation(AGENT_KEY);
    let ours =
        registered.map_or(before.cluster_name.as_ref() == Some(name), |registered| registered == key.text());
    let taken = match auth {
        Auth::Token => registered.is_some() && !ours,
        _ => existing.status.conditions.is_true(AVAILABLE) && !ours && !request.force,
    };
    if taken {
        return Err(Problem::failed(format!("another cluster has joined this hub as {name}")).next(detach));
    }
    if registered.is_some() && !ours {
        crate::output::progress(format_args!(
            "The hub knows {name} by an earlier agent's key, so this one cannot open sealed Secrets. \
             `muster import {name}` replaces the key, as does detaching it before joining."
        ));
    }
    let by_token = existing.metadata.annotation(AUTH) == Some("token");
    Ok(if registered.is_some() && by_token == (*auth == Auth::Token) {
        Standing::Known
    } else {
        Standing::Keyless
    })
}
