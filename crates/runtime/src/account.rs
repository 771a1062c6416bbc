//! ServiceAccounts: their manifests, their tokens, and what a set of credentials may do.

use std::time::Duration;

use jiff::Timestamp;
use muster_api::builtin::{SELF_ACCESS_REVIEW, SERVICE_ACCOUNT};
use muster_api::names::label;
use muster_api::{Key, Object, Unread};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Client, Request, Result};

const RBAC: &str = "rbac.authorization.k8s.io";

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

/// A manifest of muster's own installation. `content` holds its fields other than type and identity.
pub fn manifest(api_version: &str, kind: &str, key: &Key, mut content: Value) -> Value {
    content["apiVersion"] = api_version.into();
    content["kind"] = kind.into();
    content["metadata"]["name"] = key.name.as_str().into();
    content["metadata"]["labels"][label::MANAGED_BY] = "muster".into();
    if !key.namespace.is_empty() {
        content["metadata"]["namespace"] = key.namespace.as_str().into();
    }
    content
}

pub fn namespace(name: &str) -> Value {
    manifest("v1", "Namespace", &Key::global(name), json!({}))
}

pub fn service_account(account: &Key) -> Value {
    manifest("v1", "ServiceAccount", account, json!({}))
}

pub fn subject(account: &Key) -> Value {
    json!({"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name})
}

pub fn group(name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": "Group", "name": name})
}

/// A Role, or for a key without a namespace a ClusterRole.
pub fn role(key: &Key, content: Value) -> Value {
    manifest(&format!("{RBAC}/v1"), role_kind(key), key, content)
}

/// The content of a ClusterRole that gathers the rules of all those with this label set to `true`.
pub fn gathering(label: &str) -> Value {
    json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {label: "true"}}]}})
}

/// A binding called `name`, with the same scope as its role.
pub fn binding(name: &str, role: &Key, subjects: &[Value]) -> Value {
    let content = json!({"roleRef": {"apiGroup": RBAC, "kind": role_kind(role), "name": role.name}, "subjects": subjects});
    manifest(
        &format!("{RBAC}/v1"),
        &format!("{}Binding", role_kind(role)),
        &Key::new(&role.namespace, name),
        content,
    )
}

/// A role and the binding of the same name.
pub fn grant(key: &Key, content: Value, subjects: &[Value]) -> [Value; 2] {
    [role(key, content), binding(&key.name, key, subjects)]
}

fn role_kind(key: &Key) -> &'static str {
    if key.namespace.is_empty() { "ClusterRole" } else { "Role" }
}
