//! Keeps a cluster's bootstrap account, import Secret and works as they should be.
//!
//! Each is a server-side apply of what differs, so there is no creation to lose a race for. The token
//! is kept for as long as it is fresh, and the bootstrap kubeconfig follows from it and the hub's address.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::Object;
use muster_api::builtin::{SECRET, SERVICE_ACCOUNT};
use muster_api::condition::whole_seconds;
use muster_api::data::Secret;
use muster_fleet::deploy::workload::Pods;
use muster_fleet::digest;
use muster_fleet::import::bundle::{self, Bundle, Token};
use muster_fleet::import::{Settings, Terms};
use muster_fleet::registration::trust;
use muster_runtime::apply::{self, InstallError};
use muster_runtime::kubeconfig::{Endpoint, pem_bundle};
use muster_runtime::{Error, Request, Result, account};
use serde_json::{Value, json};

use super::Importer;

/// The hub may not watch Secrets, so it looks this often whether one was changed or its token is due.
pub const RECHECK: Duration = Duration::from_secs(3600);
/// And this often whether that of a cluster which has yet to join was deleted, as people do to have it made anew.
pub const WHILE_AWAITED: Duration = Duration::from_secs(20);
const TOKEN_LIFETIME: Duration = Duration::from_secs(360 * 24 * 3600);
/// How long the authorizer may take to hear of a new RoleBinding.
const UPTAKE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Provided {
    pub image: String,
    token: Token,
    inputs: u64,
    at: Instant,
}

impl Importer<'_> {
    pub(super) async fn provide(
        &self,
        name: &str,
        settings: &Settings,
        terms: &Terms,
        image: &str,
        awaited: bool,
    ) -> Result<Bundle> {
        let (pods, logins) = (Pods { image: image.into(), ..terms.pods.clone() }, self.read_logins()?);
        let hub = Endpoint {
            name: "hub".into(),
            server: settings.server.clone(),
            // Written anew, so that other line ends or comments do not count as a change.
            ca: pem_bundle(&trust::certificates(settings.ca.as_bytes())).into_bytes(),
            ..Endpoint::default()
        };
        let bundle = |token: &Token| {
            Bundle::new(
                name,
                &pods,
                &hub.kubeconfig("bootstrap", json!({"token": token.text})),
                logins.as_deref(),
            )
        };
        let works: Vec<_> = self
            .works
            .within(name)
            .iter()
            .map(|it| (it.metadata.uid.clone(), it.metadata.generation))
            .collect();
        let inputs = digest(&(
            settings,
            image,
            &pods.node_selector,
            &pods.tolerations,
            &logins,
            terms.disabled,
            works,
        ));
        let known = self.provided.borrow().get(name).cloned();
        if let Some(known) = known.filter(|known| known.inputs == inputs && known.at.elapsed() < RECHECK / 2)
            && (!awaited || self.client.get::<Object>(SECRET, &bundle::secret_key(name)).await?.is_some())
        {
            return Ok(bundle(&known.token));
        }

        self.install(bundle::rights(name)).await?;
        let token = self.token(name).await?;
        let bundle = bundle(&token);
        // JSON is YAML too, should the writer fail.
        let yaml =
            |object: &Value| serde_saphyr::to_string(object).unwrap_or_else(|_| format!("{object:#}\n"));
        // The Secret is applied first, so a token is stored before any work has it.
        self.install([bundle.secret(&token, yaml)].into_iter().chain(bundle.works(terms.disabled)).collect())
            .await?;
        self.provided
            .borrow_mut()
            .insert(name.into(), Provided { image: image.into(), token, inputs, at: Instant::now() });
        Ok(bundle)
    }

    async fn token(&self, name: &str) -> Result<Token> {
        let (key, started) = (bundle::account(name), Instant::now());
        let account_uid = self.client.ask::<Object>(&Request::get(SERVICE_ACCOUNT, &key)).await?.metadata.uid;
        let secret = loop {
            match self.client.get::<Secret>(SECRET, &bundle::secret_key(name)).await {
                Err(error) if error.code() == Some(403) && started.elapsed() < UPTAKE => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                answer => break answer?,
            }
        };
        let now = Timestamp::now();
        if let Some(token) =
            secret.as_ref().and_then(Token::stored).filter(|token| token.is_fresh(&account_uid, now))
        {
            return Ok(token);
        }
        let issued = account::token(self.client, &key, TOKEN_LIFETIME).await?;
        Ok(Token { text: issued.token, account_uid, created: whole_seconds(now), expires: issued.expires })
    }

    async fn install(&self, objects: Vec<Value>) -> Result<()> {
        apply::install(self.client, objects).await.map(drop).map_err(|error| match error {
            InstallError::Cluster(error) => error,
            other => Error::Config { what: "the hub's API".into(), cause: other.to_string() },
        })
    }
}
