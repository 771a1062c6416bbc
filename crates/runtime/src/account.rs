//! ServiceAccounts: their manifests, their tokens, and what a set of credentials may do.

use std::time::Duration;

use jiff::Timestamp;
use muster_api::builtin::{SELF_ACCESS_REVIEW, SERVICE_ACCOUNT};
use muster_api::{Key, Object, Unread};
pub use muster_fleet::manifests::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Client, Request, Result};

#[derive(Default, Deserialize)]
pub struct Token {
    pub token: String,
    /// The server may grant less time than was asked for.
    #[serde(rename = "expirationTimestamp")]
    pub expires: Timestamp,
}

pub async fn token(client: &Client, account: &Key, lifetime: Duration) -> Result<Token> {
    let body = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": lifetime.as_secs()},
    });
    let request = Request::create_under(SERVICE_ACCOUNT, account, "token", &body);
    Ok(client.ask::<Object<Unread, Token>>(&request).await?.status)
}

/// Whether the client's own credentials allow these resource attributes.
pub async fn may(client: &Client, attributes: Value) -> Result<bool> {
    let review = json!({"spec": {"resourceAttributes": attributes}});
    Ok(client.ask::<Value>(&Request::create(SELF_ACCESS_REVIEW, "", &review)).await?["status"]["allowed"]
        == true)
}
