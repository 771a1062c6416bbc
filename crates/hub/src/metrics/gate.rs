//! Who may scrape: the API server says whose a bearer token is, and whether they may `get` the path.
//!
//! Tokens are never kept or logged; verdicts are remembered under their hashes. Callers that nobody has
//! vouched for yet can use only a few of the hub's requests at a time, and a bounded amount of its memory.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use muster_api::builtin::{ACCESS_REVIEW, TOKEN_REVIEW};
use muster_api::names::place::METRICS_ROLE;
use muster_fleet::sha256_hex;
use muster_runtime::{Client, Request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::PATH;

const ADMITTED_FOR: Duration = Duration::from_secs(60);
const REFUSED_FOR: Duration = Duration::from_secs(3);
const REMEMBERED: usize = 256;
const REVIEWS_AT_ONCE: usize = 2;

#[derive(Clone)]
pub enum Refusal {
    Unknown,
    Forbidden {
        user: String,
    },
    /// The API server gave no verdict.
    Undecided,
}

type Verdict = Result<(), Refusal>;

pub struct Gate {
    client: Client,
    /// Each with the time until which it holds.
    verdicts: Mutex<HashMap<String, (Verdict, Instant)>>,
    reviews: Semaphore,
}

impl Gate {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), verdicts: Mutex::default(), reviews: Semaphore::new(REVIEWS_AT_ONCE) }
    }

    pub async fn admit(&self, headers: &HeaderMap) -> Verdict {
        let token = bearer(headers).ok_or(Refusal::Unknown)?;
        let hash = sha256_hex(token.as_bytes());
        let remembered =
            self.verdicts.lock().get(&hash).filter(|(_, until)| Instant::now() < *until).cloned();
        if let Some((verdict, _)) = remembered {
            return verdict;
        }
        let _turn = self.reviews.acquire().await;
        let verdict = self.review(token).await.map_err(|error| {
            tracing::warn!("cannot check who is asking for metrics: {error}");
            Refusal::Undecided
        })?;
        let (now, mut verdicts) = (Instant::now(), self.verdicts.lock());
        verdicts.retain(|_, (_, until)| now < *until);
        if verdicts.len() < REMEMBERED {
            verdicts.insert(
                hash,
                (verdict.clone(), now + if verdict.is_ok() { ADMITTED_FOR } else { REFUSED_FOR }),
            );
        }
        verdict
    }

    async fn review(&self, token: &str) -> muster_runtime::Result<Verdict> {
        let ask = async |resource, spec: Value| {
            let answer =
                self.client.ask::<Value>(&Request::create(resource, "", &json!({"spec": spec}))).await;
            answer.map(|review| review["status"].clone())
        };
        let identity = ask(TOKEN_REVIEW, json!({"token": token})).await?;
        if identity["authenticated"] != true {
            return Ok(Err(Refusal::Unknown));
        }
        let user = &identity["user"];
        let question = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": {"verb": "get", "path": PATH},
        });
        let allowed = ask(ACCESS_REVIEW, question).await?["allowed"] == true;
        let user = user["username"].as_str().unwrap_or_default().to_owned();
        Ok(if allowed { Ok(()) } else { Err(Refusal::Forbidden { user }) })
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Unknown => {
                let advice = "Send a bearer token that the hub's API server accepts.\n";
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], advice).into_response()
            }
            Self::Forbidden { user } => {
                let advice =
                    format!("{user:?} may not get {PATH}. Bind the ClusterRole {METRICS_ROLE} to it.\n");
                (StatusCode::FORBIDDEN, advice).into_response()
            }
            Self::Undecided => {
                let advice = "The hub could not ask its API server about the token. Its log says why.\n";
                (StatusCode::SERVICE_UNAVAILABLE, advice).into_response()
            }
        }
    }
}
