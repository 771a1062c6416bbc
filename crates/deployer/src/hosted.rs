//! A role whose pods run here and act on another cluster.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use muster_api::builtin::{SECRET, SERVICE_ACCOUNT};
use muster_api::data::Secret;
use muster_api::{Key, Object};
use muster_diagnose::input;
use muster_fleet::deploy::workload::{ACCESS_FOLDER, ACCESS_SECRET};
use muster_fleet::import::bundle::Token;
use muster_runtime::kubeconfig::Endpoint;
use muster_runtime::{Client, Error, Request, Result, account};
use serde_json::{Value, json};

const TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Remote {
    /// With an administrator's rights, which the pods never get.
    pub client: Client,
    endpoint: Endpoint,
}

/// The Secret is vetted as an import's is: whoever writes it must not get to run a program here.
pub async fn connect(here: &Client, key: &Key) -> Result<Remote> {
    let unusable = |cause: String| Error::Config { what: format!("Secret {key}"), cause };
    let text = here.get::<Secret>(SECRET, key).await?.and_then(|secret| secret.text("kubeconfig"));
    let text = text.ok_or_else(|| {
        unusable("put an administrator's kubeconfig for the cluster in its key kubeconfig".into())
    })?;
    let read = input::values("kubeconfig", text.as_bytes()).map_err(|error| unusable(error.to_string()))?;
    let access = muster_hub::import::access(&read.into_iter().next().unwrap_or_default(), None).await;
    let access = access.map_err(|(why, _)| unusable(why))?;
    Ok(Remote { client: Client::new(&access)?, endpoint: access.endpoint })
}

impl Remote {
    /// The Secret that the pods mount. Its token is a file of its own, which they read again when it is renewed.
    pub async fn access_for(&self, here: &Client, namespace: &str, role: &Key) -> Result<[Value; 1]> {
        let (key, now) = (Key::new(namespace, ACCESS_SECRET), Timestamp::now());
        let account_uid = self.client.ask::<Object>(&Request::get(SERVICE_ACCOUNT, role)).await?.metadata.uid;
        let stored = here.get::<Secret>(SECRET, &key).await?.as_ref().and_then(Token::stored);
        let token = match stored.filter(|token| token.is_fresh(&account_uid, now)) {
            Some(token) => token,
            None => {
                let issued = account::token(&self.client, role, TOKEN_LIFETIME).await?;
                Token { text: issued.token, account_uid, created: now, expires: issued.expires }
            }
        };
        let mut secret = token.secret(&key);
        let kubeconfig =
            self.endpoint.kubeconfig(&role.name, json!({"tokenFile": format!("{ACCESS_FOLDER}/token")}));
        secret["data"]["kubeconfig"] = BASE64_STANDARD.encode(kubeconfig).into();
        Ok([secret])
    }
}
