//! HTTP to registries: trust, redirects, retries, and what a failure is called.
//!
//! Redirects are followed here and not by the client, so that a credential goes only to the origin that it was
//! meant for, however many hops there are.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, LOCATION, RETRY_AFTER};
use reqwest::{Certificate, Client, Request, Response, StatusCode, Url};

use crate::error::tame;
use crate::reference::is_loopback;
use crate::{Failure, Settings};

const REDIRECTS: usize = 10;
pub(crate) const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(200);
/// A longer wait is the caller's to report and to plan.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// In bytes a second.
const SLOWEST_UPLOAD: u64 = 32 << 10;
const CONNECT_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Transport {
    authorities: Vec<Certificate>,
    timeout: Duration,
    /// By whether certificates go unchecked, whether the host is loopback, and whether it is for uploads.
    clients: Mutex<HashMap<[bool; 3], Client>>,
}

impl Transport {
    pub fn new(settings: &Settings) -> Self {
        let authorities = settings.authorities.iter().flat_map(|der| Certificate::from_der(der)).collect();
        Self { authorities, timeout: settings.timeout, clients: Mutex::default() }
    }

    fn client(&self, insecure: bool, upload: bool, url: &Url) -> reqwest::Result<Client> {
        let local = url.host_str().is_some_and(is_loopback);
        // Plain HTTP has no certificate to check, and so need not load the authorities.
        let unchecked = insecure || url.scheme() == "http";
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&[unchecked, local, upload]) {
            return Ok(client.clone());
        }
        #[allow(
            deprecated,
            reason = "the project uses one TLS provider, though it lacks post-quantum key exchange"
        )]
        let provider = rustls::crypto::ring::default_provider();
        // This fails only when a provider is installed already, which serves as well.
        let _ = provider.install_default();
        let builder = || {
            let builder = Client::builder()
                .user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                // A digest is of the bytes as stored.
                .no_gzip()
                .no_deflate()
                .no_zstd()
                .connect_timeout(self.timeout.min(CONNECT_LIMIT));
            // A registry is rightly silent while it receives, so an upload has a deadline instead.
            let builder = if upload { builder } else { builder.read_timeout(self.timeout) };
            // A proxy's loopback is not ours.
            if local { builder.no_proxy() } else { builder }
        };
        let client = if unchecked {
            builder().tls_danger_accept_invalid_certs(true).build()?
        } else {
            // A minimal container has no authorities of its own.
            let own = || self.authorities.clone();
            builder().tls_certs_merge(own()).build().or_else(|_| builder().tls_certs_only(own()).build())?
        };
        clients.insert([unchecked, local, upload], client.clone());
        Ok(client)
    }

    /// The answer after redirects and brief retries. It is never a rate limit or a server's error.
    pub async fn send(&self, request: Request, insecure: bool) -> Result<Response, Failure> {
        let mut tries = 1;
        loop {
            let response = self.follow(&request, insecure).await?;
            let (status, url) = (response.status(), response.url());
            let retry_after =
                response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let retry_after = retry_after.map(Duration::from_secs);
            let failure = match status {
                StatusCode::TOO_MANY_REQUESTS => Failure::RateLimited { retry_after },
                _ if status.is_server_error() => unreachable(url, format_args!("it answers {status}")),
                _ => return Ok(response),
            };
            let wait = retry_after.unwrap_or(PAUSE * tries);
            if tries == TRIES || wait > LONGEST_WAIT {
                return Err(failure);
            }
            tokio::time::sleep(wait).await;
            tries += 1;
        }
    }

    async fn follow(&self, original: &Request, insecure: bool) -> Result<Response, Failure> {
        let mut url = original.url().clone();
        for _ in 0..=REDIRECTS {
            check_scheme(&url, insecure)?;
            let mut request =
                original.try_clone().ok_or_else(|| unreachable(&url, "the request cannot be repeated"))?;
            if url.origin() != original.url().origin() {
                request.headers_mut().remove(AUTHORIZATION);
                // A token request's form holds a credential too.
                request.body_mut().take();
            }
            request.url_mut().clone_from(&url);
            let size = request.body().and_then(|body| body.as_bytes()).map_or(0, <[u8]>::len) as u64;
            if size > 0 {
                *request.timeout_mut() =
                    Some(self.timeout.saturating_add(Duration::from_secs(size / SLOWEST_UPLOAD)));
            }
            let client = self.client(insecure, size > 0, &url).map_err(|error| classify(&url, error))?;
            let response = client.execute(request).await.map_err(|error| classify(&url, error))?;
            match location(&response).filter(|_| response.status().is_redirection()) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(unreachable(&url, "it redirects in a circle"))
    }

    /// A whole body, which must be small and come in reasonable time.
    pub async fn read(
        &self,
        mut response: Response,
        what: &'static str,
        limit: u64,
    ) -> Result<Bytes, Failure> {
        let url = response.url().clone();
        let collect = async {
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(|error| classify(&url, error))? {
                if (body.len() + chunk.len()) as u64 > limit {
                    return Err(Failure::TooLarge { what, limit });
                }
                body.extend_from_slice(&chunk);
            }
            Ok(body.into())
        };
        let collected = tokio::time::timeout(self.timeout.saturating_mul(4), collect).await;
        collected.unwrap_or_else(|_| Err(unreachable(&url, "it answers too slowly")))
    }
}

fn check_scheme(url: &Url, insecure: bool) -> Result<(), Failure> {
    match url.scheme() {
        "https" => Ok(()),
        "http" if insecure || url.host_str().is_some_and(is_loopback) => Ok(()),
        _ => Err(unreachable(url, "the registry points there without TLS, and is not marked insecure")),
    }
}

pub(crate) fn location(response: &Response) -> Option<Url> {
    response.url().join(response.headers().get(LOCATION)?.to_str().ok()?).ok()
}

/// Only the host and port: the rest of a URL may be signed, which makes it a credential.
fn host_of(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    tame(format_args!("{}{port}", url.host_str().unwrap_or_default()))
}

pub(crate) fn unreachable(url: &Url, why: impl std::fmt::Display) -> Failure {
    Failure::Unreachable { host: host_of(url), why: tame(why) }
}

/// What [`classify`] says of a server that answered a TLS greeting in something else.
pub(crate) const NOT_TLS: &str = "it does not speak TLS; if that is intended, mark it insecure";

pub(crate) fn classify(url: &Url, error: reqwest::Error) -> Failure {
    if error.is_timeout() {
        return unreachable(url, "it did not answer in time");
    }
    let error = error.without_url();
    let mut cause: &(dyn std::error::Error + 'static) = &error;
    // An I/O error's `source` skips the error that it wraps.
    while let Some(inner) = match cause.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref()) {
        Some(wrapped) => Some(wrapped as _),
        None => cause.source(),
    } {
        cause = inner;
    }
    match cause.downcast_ref() {
        Some(rustls::Error::InvalidCertificate(fault)) => {
            let why = match fault {
                rustls::CertificateError::UnknownIssuer => "its authority is unknown".into(),
                other => tame(other),
            };
            Failure::Untrusted { host: host_of(url), why }
        }
        Some(rustls::Error::InvalidMessage(_)) => unreachable(url, NOT_TLS),
        _ => unreachable(url, cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_and_insecure_registries_only() {
        for (url, insecure, allowed) in [
            ("https://r.example", false, true),
            ("http://127.0.0.1:5000", false, true),
            ("http://[::1]:5000", false, true),
            ("http://r.example", true, true),
            ("http://r.example", false, false),
            ("http://127.0.0.1.example", false, false),
            ("file:///etc/hosts", true, false),
        ] {
            assert_eq!(check_scheme(&Url::parse(url).unwrap(), insecure).is_ok(), allowed, "{url}");
        }
    }
}
