//! The credentials for importing a cluster come from outside, and the hub uses them in its own process.
//! So nothing in them may run a program or name a file, and only known fields are passed on.

use serde_json::{Map, Value, json};

const CLUSTER_FIELDS: [&str; 5] =
    ["server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name", "proxy-url"];
const USER_FIELDS: [&str; 3] = ["token", "client-certificate-data", "client-key-data"];
const FILES: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

/// No message repeats a value, since any may be a credential.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("it has no such context, or that lacks its cluster or user")]
    NoContext,
    #[error("it runs a credential plugin (exec)")]
    Plugin,
    #[error("it uses an auth-provider")]
    Provider,
    #[error("its {0} names a file")]
    File(&'static str),
    #[error("its server is not a plain https URL")]
    NotHttps,
    #[error("it has neither a token nor a client certificate with its key")]
    Anonymous,
}

impl Unusable {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::NoContext => "Give a kubeconfig whose current context is the cluster to import.",
            Self::File(_) => "Put the files into it with `kubectl config view --minify --flatten`.",
            Self::NotHttps => "Give the server as https://HOST:PORT.",
            Self::Plugin | Self::Provider | Self::Anonymous => {
                "Use a short-lived token of a ServiceAccount that is bound to cluster-admin: `kubectl create token NAME`."
            }
        }
    }
}

/// A kubeconfig with nothing but the chosen context's server and credentials.
pub fn vetted(kubeconfig: &Value, context: Option<&str>) -> Result<Value, Unusable> {
    let entry = |list: &str, field: &str, name: Option<&str>| {
        let mut entries = kubeconfig[list].as_array().into_iter().flatten();
        let found = entries.find(|entry| name.is_some() && entry["name"].as_str() == name);
        found.map(|entry| &entry[field]).ok_or(Unusable::NoContext)
    };
    let context = entry("contexts", "context", context.or(kubeconfig["current-context"].as_str()))?;
    let cluster = entry("clusters", "cluster", context["cluster"].as_str())?;
    let user = entry("users", "user", context["user"].as_str())?;
    let has = |entry: &Value, field: &str| !entry[field].is_null() && entry[field] != "";
    if has(user, "exec") {
        return Err(Unusable::Plugin);
    }
    if has(user, "auth-provider") {
        return Err(Unusable::Provider);
    }
    if let Some(field) = FILES.into_iter().find(|field| has(cluster, field) || has(user, field)) {
        return Err(Unusable::File(field));
    }
    let host = cluster["server"].as_str().and_then(|server| server.strip_prefix("https://"));
    if host.is_none_or(|host| host.is_empty() || host.contains(['@', '?', ' '])) {
        return Err(Unusable::NotHttps);
    }
    let has_certificate = has(user, "client-certificate-data") && has(user, "client-key-data");
    if !has(user, "token") && !has_certificate {
        return Err(Unusable::Anonymous);
    }
    let only = |entry: &Value, fields: &[&str]| -> Map<_, _> {
        fields
            .iter()
            .filter(|field| has(entry, field))
            .map(|field| ((*field).to_owned(), entry[field].clone()))
            .collect()
    };
    Ok(single(only(cluster, &CLUSTER_FIELDS).into(), only(user, &USER_FIELDS).into()))
}

/// A kubeconfig of one cluster entry and one user entry.
pub fn single(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "import",
        "contexts": [{"name": "import", "context": {"cluster": "import", "user": "import"}}],
        "clusters": [{"name": "import", "cluster": cluster}],
        "users": [{"name": "import", "user": user}],
    })
}

#[test]
fn only_inline_credentials_for_an_https_server_pass() {
    let (server, token) = (json!({"server": "https://edge:6443"}), json!({"token": "t"}));
    for (cluster, user, refusal) in [
        (server.clone(), json!({"token": "t", "exec": {"command": "aws"}}), Unusable::Plugin),
        (server.clone(), json!({"auth-provider": {"name": "oidc"}}), Unusable::Provider),
        (server.clone(), json!({"tokenFile": "token"}), Unusable::File("tokenFile")),
        (
            server.clone(),
            json!({"client-certificate-data": "YQ==", "client-key": "k"}),
            Unusable::File("client-key"),
        ),
        (
            json!({"server": "https://edge", "certificate-authority": "ca"}),
            token.clone(),
            Unusable::File("certificate-authority"),
        ),
        (json!({"server": "http://edge"}), token.clone(), Unusable::NotHttps),
        (json!({"server": "https://ann:pw@edge"}), token.clone(), Unusable::NotHttps),
        (json!(7), token.clone(), Unusable::NotHttps),
        (server.clone(), json!({"username": "ann", "password": "pw"}), Unusable::Anonymous),
    ] {
        assert_eq!(vetted(&single(cluster, user), None), Err(refusal));
    }
    let extras = single(server.clone(), json!({"token": "t", "as": "root", "exec": null}));
    assert_eq!(vetted(&extras, None), Ok(single(server, token)));
    assert_eq!(vetted(&extras, Some("other")), Err(Unusable::NoContext));
    assert_eq!(vetted(&json!("text"), None), Err(Unusable::NoContext));
}
