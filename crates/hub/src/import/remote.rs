//! The one time that the hub dials a cluster: to see whether it may be imported, and to install the agent.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::builtin::{CRD, NAMESPACE, SECRET, SERVICE_ACCOUNT};
use muster_api::cluster::ManagedCluster;
use muster_api::data::Secret;
use muster_api::deploy::Klusterlet;
use muster_api::names::cluster::AVAILABLE;
use muster_api::names::place;
use muster_api::{Condition, Key, Kind, Meta, Object};
use muster_diagnose::{input, redact};
use muster_fleet::digest;
use muster_fleet::import::allegiance::Allegiance;
use muster_fleet::import::bundle::{self, Bundle};
use muster_fleet::import::credentials::{single, vetted};
use muster_fleet::import::{self, CREDENTIALS, Obstacle, Settings, TAKE_OVER, Terms};
use muster_runtime::apply::{self, InstallError};
use muster_runtime::kubeconfig::Access;
use muster_runtime::{Client, Error, account};
use serde_json::{Value, json};

use super::{Importer, is_settled};

const FIRST_ANSWER: Duration = Duration::from_secs(15);
/// Until the agent has joined, nothing else repairs what was applied.
const REAPPLY: Duration = Duration::from_secs(60);
const AGAIN: &str = "Run `muster import` again with credentials that work.";

impl Importer<'_> {
    /// The way to the cluster, if anything is to be applied there, or the condition that says why it may not be.
    /// Without credentials it is the hub's own. `wished` is the cluster's metadata on this import's terms.
    pub(super) async fn vet(
        &self,
        known: &ManagedCluster,
        wished: &Meta,
        settings: &Settings,
        credentials: Option<&Secret>,
    ) -> Result<Option<Client>, Condition> {
        let failed = |error: Error| explain(&error).condition();
        let (name, terms) = (&known.metadata.name, Terms::of(wished)?);
        let restores = credentials.is_some_and(|secret| import::restores(&secret.metadata));
        let settled = is_settled(known, credentials);
        if terms.disabled || settled && !settings.sync && !restores {
            return Ok(None);
        }
        let cluster = self.connect(credentials).await?;
        check_rights(&cluster, credentials.is_none()).await?;
        if is_being_cleared(&cluster).await.map_err(failed)? {
            return Err(import::waiting("An earlier agent is still removing itself"));
        }
        let takes_over =
            credentials.is_some_and(|secret| secret.metadata.annotation(TAKE_OVER) == Some("true"));
        if !takes_over && !restores {
            let found = self.allegiance(&cluster, name).await.map_err(failed)?;
            found.check(name, &settings.server, known.status.conditions.is_true(AVAILABLE))?;
        }
        if !settled
            && let Some(obstacle) = self.image_obstacle(name, settings, &terms).await.map_err(failed)?
        {
            return Err(obstacle.into());
        }
        Ok(Some(cluster))
    }

    /// Applies the bundle, unless these credentials have just done so.
    pub(super) async fn apply(
        &self,
        name: &str,
        cluster: Client,
        credentials: Option<&Secret>,
        bundle: &Bundle,
    ) -> Result<Client, Condition> {
        let restores = credentials.is_some_and(|secret| import::restores(&secret.metadata));
        let objects = if restores { bundle.bootstrap_secret() } else { bundle.everything() };
        let attempt = digest(&(credentials.map(|secret| &secret.metadata.resource_version), &objects));
        if self
            .applied
            .borrow()
            .get(name)
            .is_some_and(|(last, at)| *last == attempt && at.elapsed() < REAPPLY)
        {
            return Ok(cluster);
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
        Ok(cluster)
    }

    pub(super) async fn allegiance(&self, cluster: &Client, name: &str) -> Result<Allegiance, Error> {
        let read = async |name| cluster.get::<Secret>(SECRET, &Key::new(place::AGENT_NAMESPACE, name)).await;
        let (bootstrap, identity) =
            (read(place::BOOTSTRAP_SECRET).await?, read(place::IDENTITY_SECRET).await?);
        // They are the cluster's, and no more to be trusted than its credentials.
        let [given, used] = [&bootstrap, &identity].map(|secret| {
            let text = secret.as_ref().and_then(|secret| secret.text("kubeconfig")).unwrap_or_default();
            input::values("", text.as_bytes()).unwrap_or_default().into_iter().next().unwrap_or_default()
        });
        let account = self.client.get::<Object>(SERVICE_ACCOUNT, &bundle::account(name)).await?;
        let joined_as = identity.and_then(|secret| secret.text("cluster-name"));
        Ok(Allegiance::of(account.as_ref().map(|it| &*it.metadata.uid), &given, &used, joined_as))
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

pub(super) fn explain(error: &Error) -> Obstacle {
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
