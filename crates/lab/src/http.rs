//! HTTP clients, all on the `ring` TLS provider.

use std::path::Path;
use std::time::Duration;

use reqwest::{Certificate, Client, ClientBuilder, Identity};

use crate::{Error, Result, files};

pub fn builder() -> ClientBuilder {
    #[allow(
        deprecated,
        reason = "the project uses one TLS provider, though it lacks post-quantum key exchange"
    )]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only when a provider is installed already, which serves as well.
    let _ = provider.install_default();
    Client::builder().user_agent("muster")
}

/// For our own servers: never through a proxy, and trusting only `authority`.
pub fn loopback(authority: Option<Certificate>) -> ClientBuilder {
    builder().no_proxy().tls_certs_only(authority).timeout(Duration::from_secs(5))
}

/// A loopback client that presents `dir/<identity>.crt` and trusts `dir/ca.crt`.
pub fn authenticated(dir: &Path, identity: &str) -> Result<Client> {
    let read = |name: String| files::read_text(&dir.join(name));
    let authority = read("ca.crt".into())?;
    let pair = read(format!("{identity}.crt"))? + &read(format!("{identity}.key"))?;
    let build = || {
        loopback(Some(Certificate::from_pem(authority.as_bytes())?))
            .identity(Identity::from_pem(pair.as_bytes())?)
            .build()
    };
    build().map_err(|error| Error::Credentials { dir: dir.to_owned(), cause: describe(error) })
}

/// The body of a successful answer, or one line on why there was none.
pub async fn get(client: &Client, url: &str) -> Result<String, String> {
    let response = client.get(url).send().await.map_err(describe)?;
    let status = response.status();
    let body = response.text().await.map_err(describe)?;
    if status.is_success() {
        return Ok(body);
    }
    // Kubernetes' health endpoints list every check, and mark the failing ones.
    let failing: String =
        body.lines().filter_map(|line| line.strip_prefix("[-]")).flat_map(|c| ["; ", c]).collect();
    Err(format!("{url} answers {status}{failing}"))
}

/// The innermost cause, which is the one that says something. It omits the URL, which may hold a password.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}
