//! Reads a hub's metrics as a scraper does.

use std::time::Duration;

use muster_api::Key;
use muster_api::names::place::METRICS_ROLE;
use muster_runtime::account;

use super::{Rig, eventually};

/// A token of a new ServiceAccount, which is bound to the scrapers' role if it `may_scrape`.
pub async fn token_of(rig: &Rig, name: &str, may_scrape: bool) -> String {
    let key = Key::new("default", format!("{}-{name}", rig.name));
    if may_scrape {
        rig.hub
            .apply(&account::binding(&key.name, &Key::global(METRICS_ROLE), &[account::subject(&key)]))
            .await;
    }
    rig.hub.apply(&account::service_account(&key)).await;
    account::token(&rig.hub.client, &key, Duration::from_secs(3600)).await.unwrap().token
}

pub struct Scraper {
    client: reqwest::Client,
    port: u16,
}

impl Scraper {
    /// Without a certificate to trust, it takes the hub's self-signed one.
    pub fn of(rig: &Rig, process: &str, trusted: Option<&str>) -> Self {
        let builder = reqwest::Client::builder().no_proxy();
        let builder = match trusted {
            Some(pem) => builder.tls_certs_only([reqwest::Certificate::from_pem(pem.as_bytes()).unwrap()]),
            None => builder.tls_danger_accept_invalid_certs(true),
        };
        Self { client: builder.build().unwrap(), port: rig.metrics_port(process) }
    }

    pub async fn get(&self, path: &str, token: Option<&str>) -> (u16, String) {
        let request = self.client.get(format!("https://127.0.0.1:{}{path}", self.port));
        let response = token
            .into_iter()
            .fold(request, |request, token| request.bearer_auth(token))
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// Returns the first scrape that has all these lines.
    pub async fn until(&self, token: &str, lines: &[&str]) -> String {
        eventually(&format!("{lines:?}"), async || {
            let (_, text) = self.get("/metrics", Some(token)).await;
            if lines.iter().all(|line| text.lines().any(|shown| shown == *line)) {
                Ok(text)
            } else {
                Err(text)
            }
        })
        .await
    }
}
