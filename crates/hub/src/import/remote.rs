//! The one time that the hub dials a cluster: to install the agent, and to see why that does not join.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::builtin::{CRD, NAMESPACE, SECRET};
use muster_api::cluster::ManagedCluster;
use muster_api::data::Secret;
use muster_api::deploy::Klusterlet;
use muster_api::names::cluster::AVAILABLE;
use muster_api::names::place;
use muster_api::{Key, Kind, Object};
use muster_diagnose::{input, redact};
use muster_fleet::deploy::Side;
use muster_fleet::deploy::status::Rollout;
use muster_fleet::deploy::workload::Workload;
use muster_fleet::digest;
use muster_fleet::import::allegiance::Allegiance;
use muster_fleet::import::bundle::Bundle;
use muster_fleet::import::credentials::{single, vetted};
use muster_fleet::import::{CREDENTIALS, Obstacle, Settings, TAKE_OVER};
use muster_runtime::apply::{self, InstallError};
use muster_runtime::collect::Collector;
use muster_runtime::kubeconfig::Access;
use muster_runtime::{Client, Error, account};
use serde_json::{Value, json};

use super::Importer;

const FIRST_ANSWER: Duration = Duration::from_secs(15);
/// Until the agent has joined, nothing else repairs what was applied.
const REAPPLY: Duration = Duration::from_secs(60);
const AGAIN: &str = "Run `muster import` again with credentials that work.";

impl Importer<'_> {
    /// Applies the bundle, unless these credentials have applied it already. Without any, the cluster is the hub's own.
    /// `None` says that it is too early.
    pub(super) async fn apply(
        &self,
        known: &ManagedCluster,
        settings: &Settings,
        credentials: Option<&Secret>,
        bundle: &Bundle,
        bootstrap_only: bool,
    ) -> Result<Option<Client>, Obstacle> {
        let (name, cluster) = (&known.metadata.name, self.connect(credentials).await?);
        let objects = if bootstrap_only { bundle.bootstrap_secret() } else { bundle.everything() };
        let attempt = digest(&(credentials.map(|secret| &secret.metadata.resource_version), &objects));
        if self
            .applied
            .borrow()
            .get(name)
            .is_some_and(|(last, at)| *last == attempt && at.elapsed() < REAPPLY)
        {
            return Ok(Some(cluster));
        }
        check_rights(&cluster, credentials.is_none()).await?;
        if is_being_cleared(&cluster).await.map_err(|error| explain(&error))? {
            return Ok(None);
        }
        let takes_over =
            credentials.is_some_and(|secret| secret.metadata.annotation(TAKE_OVER) == Some("true"));
        if !takes_over && !bootstrap_only {
            let found = allegiance(&cluster, name).await.map_err(|error| explain(&error))?;
            found.check(name, &settings.server, known.status.conditions.is_true(AVAILABLE))?;
        }
        apply::install(&cluster, objects).await.map_err(|error| match error {
            InstallError::Cluster(error) => explain(&error),
            refused => Obstacle::new(
                "ManifestInvalid",
                format!("The cluster refuses the agent: {}", redact(&refused.to_string())),
                "Remove what stands in the way there. The hub keeps trying.",
            ),
        })?;
        let last = self.applied.borrow_mut().insert(name.into(), (attempt, Instant::now()));
        if last.is_none_or(|(last, _)| last != attempt) {
            tracing::info!("applied the agent's manifests to cluster {name} at {}", cluster.server());
        }
        Ok(Some(cluster))
    }

    pub(super) async fn connect(&self, credentials: Option<&Secret>) -> Result<Client, Obstacle> {
        let Some(secret) = credentials else { return Ok(self.client.clone()) };
        let unusable = |why: &str, remedy| {
            Obstacle::new(
                "ManifestInvalid",
                format!("Secret {}/{CREDENTIALS} cannot be used: {why}", secret.metadata.namespace),
                remedy,
            )
        };
        let kubeconfig = match (secret.data.get("kubeconfig"), secret.text("server"), secret.text("token")) {
            (Some(encoded), ..) => {
                let read = input::values("kubeconfig", &BASE64_STANDARD.decode(encoded).unwrap_or_default());
                read.map_err(|error| unusable(&error.to_string(), AGAIN))?
                    .into_iter()
                    .next()
                    .unwrap_or_default()
            }
            (None, Some(server), Some(token)) => {
                // Upstream's form of it has no authority, and is not verified there either.
                let trust = match secret.data.get("ca.crt") {
                    Some(authorities) => {
                        json!({"server": server.trim(), "certificate-authority-data": authorities})
                    }
                    None => json!({"server": server.trim(), "insecure-skip-tls-verify": true}),
                };
                single(trust, json!({"token": token.trim()}))
            }
            _ => {
                return Err(unusable(
                    "it has no credentials",
                    "Give it the key kubeconfig, or the keys server and token.",
                ));
            }
        };
        let access = access(&kubeconfig, None).await.map_err(|(why, remedy)| unusable(&why, remedy))?;
        Client::new(&access).map_err(|_| unusable("its certificates, key or token are damaged", AGAIN))
    }
}

/// The way to a cluster from a kubeconfig that nobody vouches for, or why it is refused and what to do.
pub async fn access(kubeconfig: &Value, context: Option<&str>) -> Result<Access, (String, &'static str)> {
    let vetted = vetted(kubeconfig, context).map_err(|why| (why.to_string(), why.remedy()))?;
    // The reader's own words may quote what it read.
    Access::parse(&vetted.to_string(), "")
        .await
        .map_err(|_| ("its address, certificates or key are damaged".into(), AGAIN))
}

pub(super) async fn allegiance(cluster: &Client, name: &str) -> Result<Allegiance, Error> {
    let read = async |secret, key| {
        let found = cluster.get::<Secret>(SECRET, &Key::new(place::AGENT_NAMESPACE, secret)).await;
        found.map(|found| found.and_then(|secret| secret.text(key)))
    };
    // That kubeconfig is the cluster's, and no more to be trusted than its credentials.
    let text = read(place::BOOTSTRAP_SECRET, "kubeconfig").await?.unwrap_or_default();
    let bootstrap =
        input::values("", text.as_bytes()).unwrap_or_default().into_iter().next().unwrap_or_default();
    Ok(Allegiance::of(name, &bootstrap, read(place::IDENTITY_SECRET, "cluster-name").await?))
}

/// A deployer that is leaving has the garbage collector delete its objects, and would take new ones with it.
async fn is_being_cleared(cluster: &Client) -> Result<bool, Error> {
    let goes = |found: Object| {
        found.metadata.is_deleting()
            || found.metadata.owner_references.iter().any(|owner| owner.kind == CRD.kind)
    };
    Ok(cluster.get(CRD, &Key::global(Klusterlet::RESOURCE.to_string())).await?.is_some_and(goes)
        || cluster.get(NAMESPACE, &Key::global(place::AGENT_NAMESPACE)).await?.is_some_and(goes))
}

async fn check_rights(cluster: &Client, is_own: bool) -> Result<(), Obstacle> {
    let right = json!({"group": "rbac.authorization.k8s.io", "resource": "clusterroles", "verb": "escalate"});
    let late = |_| Error::Unreachable { server: cluster.server(), cause: "it does not answer".into() };
    let answer =
        tokio::time::timeout(FIRST_ANSWER, account::may(cluster, right)).await.map_err(late).flatten();
    match (answer.map_err(|error| explain(&error))?, is_own) {
        (true, _) => Ok(()),
        (false, true) => Err(Obstacle::new(
            "RbacForbidden",
            "The hub may not install an agent on its own cluster",
            "Run `muster import` with that cluster's kubeconfig, or `muster init` with --allow-self-import.",
        )),
        (false, false) => Err(Obstacle::new(
            "RbacForbidden",
            format!("The import credentials are not an administrator's on {}", cluster.server()),
            "Bind their user to cluster-admin there, or import with others.",
        )),
    }
}

/// What the import is waiting for, or the cause that the diagnoser finds on the cluster.
pub(super) async fn diagnose(cluster: &Client, image: &str) -> Result<String, Obstacle> {
    let collector = Collector::new(cluster);
    let deployer = Workload::deployer(Side::Agent, place::AGENT_NAMESPACE);
    for key in [deployer.key, Workload::agent().key] {
        let look = collector.rollout(&key).await.map_err(|error| explain(&error))?;
        match look.rollout {
            _ if look.image() != image => return not_deployed(cluster, &key).await,
            Rollout::Stalled(cause, message) => return Err(Obstacle { cause, message }),
            // A deployer that is only proving itself is at work already.
            Rollout::Underway(what) if !look.is_serving() => return Ok(what),
            _ => {}
        }
    }
    Ok("The agent runs, and has yet to report".into())
}

async fn not_deployed(cluster: &Client, deployment: &Key) -> Result<String, Obstacle> {
    let request = cluster.get::<Klusterlet>(Klusterlet::RESOURCE, &Key::global(Side::Agent.name())).await;
    let request = request.map_err(|error| explain(&error))?.unwrap_or_default();
    let current = request.status.observed_generation == request.metadata.generation;
    match request.status.conditions.get("Applied").filter(|applied| current && applied.status == false.into())
    {
        Some(refusal) => Err(Obstacle::new(
            "ManifestInvalid",
            format!("The deployer cannot install the agent: {}", redact(&refusal.message)),
            "Correct that on the cluster. The deployer keeps trying.",
        )),
        None => Ok(format!("Deployment {deployment} has yet to be given the image")),
    }
}

fn explain(error: &Error) -> Obstacle {
    let said = redact(&error.to_string());
    match error {
        _ if error.code() == Some(401) => Obstacle::new(
            "CredentialsExpired",
            format!("The import credentials are wrong or have expired: {said}"),
            AGAIN,
        ),
        _ if error.code() == Some(403) => Obstacle::new(
            "RbacForbidden",
            format!("The import credentials lack a right: {said}"),
            "Import with an administrator's.",
        ),
        Error::Unreachable { cause, .. } if cause.to_lowercase().contains("certificate") => Obstacle::new(
            "CertificateUntrusted",
            format!("The hub and the cluster do not trust each other's certificates: {said}"),
            "Check that the kubeconfig's certificates and server name belong to this cluster, and have not expired.",
        ),
        Error::Unreachable { .. } => Obstacle::new(
            "PeerUnreachable",
            format!("The hub {said}"),
            "Give `muster import --server` an address that the hub's pods can reach, or use `muster join` on the cluster.",
        ),
        _ => Obstacle::new(
            "ClusterUnavailable",
            format!("The cluster's API server fails: {said}"),
            "Look at its log. The hub keeps trying.",
        ),
    }
}
