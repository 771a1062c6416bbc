//! Reading and writing kubeconfigs.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::{Error, Result};

/// Where a server is and how to trust it: a kubeconfig's cluster entry, with nothing left in other files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    /// The entry's name.
    pub name: String,
    /// Exactly as written, because the hub hash is made from it.
    pub server: String,
    /// PEM certificates; empty means the system's.
    pub ca: Vec<u8>,
    pub proxy_url: Option<String>,
    pub tls_server_name: Option<String>,
    pub insecure: bool,
}

impl Endpoint {
    /// A kubeconfig for this endpoint, whose one context and user are both called `name`.
    pub fn kubeconfig(&self, name: &str, user: Value) -> String {
        self.kubeconfig_with(name, json!({"user": name}), user)
    }

    /// The same, given the context's name and fields.
    pub fn kubeconfig_with(&self, context_name: &str, mut context: Value, user: Value) -> String {
        let mut cluster = json!({"server": self.server});
        let optional = [
            (
                "certificate-authority-data",
                (!self.ca.is_empty()).then(|| BASE64_STANDARD.encode(&self.ca).into()),
            ),
            ("proxy-url", self.proxy_url.clone().map(Value::from)),
            ("tls-server-name", self.tls_server_name.clone().map(Value::from)),
            ("insecure-skip-tls-verify", self.insecure.then_some(Value::Bool(true))),
        ];
        for (field, value) in optional {
            if let Some(value) = value {
                cluster[field] = value;
            }
        }
        context["cluster"] = self.name.as_str().into();
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": self.name, "cluster": cluster}],
            "users": [{"name": context["user"], "user": user}],
            "contexts": [{"name": context_name, "context": context}],
            "current-context": context_name,
        });
        format!("{config:#}\n")
    }
}

/// An endpoint with credentials for it.
#[derive(Clone)]
pub struct Access {
    pub endpoint: Endpoint,
    /// The context's user entry, as it is written in a kubeconfig.
    pub user: Value,
    pub(crate) config: kube::Config,
}

impl Access {
    /// Finds credentials as kubectl does: the given file, `KUBECONFIG`, `~/.kube/config`, then the pod's.
    pub async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let what =
            path.map_or("the default kubeconfig".into(), |path| format!("kubeconfig {}", path.display()));
        let file = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(file) => file,
            Err(error) => {
                let in_pod = kube::Config::incluster().ok().filter(|_| path.is_none());
                let config = in_pod.ok_or_else(|| Error::config(&what, &error))?;
                let endpoint = Endpoint {
                    name: "cluster".into(),
                    server: config.cluster_url.to_string().trim_end_matches('/').into(),
                    ca: ca_pem(&config),
                    ..Endpoint::default()
                };
                return Ok(Self { endpoint, user: Value::Null, config });
            }
        };
        Self::select(file, context, &what).await
    }

    /// Reads the current context of a kubeconfig held in memory. `what` names it in errors.
    pub async fn parse(text: &str, what: &str) -> Result<Self> {
        let file = Kubeconfig::from_yaml(text).map_err(|error| Error::config(what, &error))?;
        Self::select(file, None, what).await
    }

    /// Access to an endpoint with a kubeconfig user entry.
    pub async fn new(endpoint: &Endpoint, user: Value) -> Result<Self> {
        Self::parse(&endpoint.kubeconfig("user", user), &format!("the credentials for {}", endpoint.server))
            .await
    }

    /// The same, with the files that the user entry names read into it, so that it works elsewhere.
    pub async fn self_contained(mut self) -> Result<Self> {
        let encoded: fn(Vec<u8>) -> String = |bytes| BASE64_STANDARD.encode(bytes);
        let plain: fn(Vec<u8>) -> String = |bytes| String::from_utf8_lossy(&bytes).trim().into();
        for (file, inline, convert) in [
            ("client-certificate", "client-certificate-data", encoded),
            ("client-key", "client-key-data", encoded),
            ("tokenFile", "token", plain),
        ] {
            if let Some(Value::String(path)) = self.user.as_object_mut().and_then(|user| user.remove(file)) {
                self.user[inline] =
                    convert(std::fs::read(&path).map_err(|error| Error::config(&path, &error))?).into();
            }
        }
        Self::new(&self.endpoint, self.user).await
    }

    /// The context's namespace, or `default`.
    pub fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    async fn select(file: Kubeconfig, context: Option<&str>, what: &str) -> Result<Self> {
        let wanted = context.or(file.current_context.as_deref());
        let chosen =
            file.contexts.iter().find(|c| Some(c.name.as_str()) == wanted).and_then(|c| c.context.as_ref());
        let Some(chosen) = chosen else {
            let known: Vec<_> = file.contexts.iter().map(|c| c.name.as_str()).collect();
            let problem = wanted.map_or("no current context".into(), |name| format!("no context {name:?}"));
            let cause = format!("it has {problem} (its contexts: {known:?})");
            return Err(Error::Config { what: what.into(), cause });
        };
        let name = chosen.cluster.clone();
        let cluster =
            file.clusters.iter().find(|c| c.name == name).and_then(|c| c.cluster.clone()).unwrap_or_default();

        let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
        let mut config = kube::Config::from_custom_kubeconfig(file, &options)
            .await
            .map_err(|error| Error::config(what, &error))?;
        // As in Go clients, a proxy from the environment is not for this machine's own servers.
        if cluster.proxy_url.is_none() && config.cluster_url.host().is_some_and(is_loopback) {
            config.proxy_url = None;
        }
        let endpoint = Endpoint {
            name,
            server: cluster.server.unwrap_or_default(),
            ca: ca_pem(&config),
            proxy_url: cluster.proxy_url,
            tls_server_name: cluster.tls_server_name,
            insecure: config.accept_invalid_certs,
        };
        let user = serde_json::to_value(&config.auth_info).map_err(|error| Error::config(what, &error))?;
        Ok(Self { endpoint, user, config })
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn ca_pem(config: &kube::Config) -> Vec<u8> {
    pem_bundle(config.root_cert.as_deref().unwrap_or_default()).into_bytes()
}

/// DER certificates as PEM, written as Go writes them.
pub fn pem_bundle(certificates: &[Vec<u8>]) -> String {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    certificates.iter().map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", &**der), style)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint() -> Endpoint {
        Endpoint {
            name: "hub".into(),
            server: "https://hub.example:6443/".into(),
            ca: b"-----BEGIN CERTIFICATE-----\nAQID\n-----END CERTIFICATE-----\n".to_vec(),
            proxy_url: Some("http://proxy.example:3128".into()),
            tls_server_name: Some("kubernetes".into()),
            insecure: false,
        }
    }

    #[tokio::test]
    async fn an_endpoint_survives_being_written_and_read() {
        let access = Access::new(&endpoint(), json!({"token": "abc"})).await.unwrap();
        assert_eq!(access.endpoint, endpoint());
        assert_eq!(access.user["token"], "abc");
    }

    #[tokio::test]
    async fn a_broken_kubeconfig_is_not_quoted() {
        let text = "users:\n- name: a\n  user: {token: hunter2, : ]\n";
        let message = Access::parse(text, "the test file").await.err().unwrap().to_string();
        assert!(message.contains("the test file") && !message.contains("hunter2"), "{message}");
    }
}
