//! A proxy in front of an API server that fails as networks and servers do.
//!
//! It ends TLS, so only credentials that travel in a header get through it.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::{Method, header};
use axum::response::Response;
use jiff::Timestamp;
use muster_runtime::https::{self, Authority, Identity};
use muster_runtime::kubeconfig::Endpoint;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Api, Rig};

#[derive(Clone, Copy, PartialEq)]
pub enum Weather {
    Calm,
    /// A third of the requests fail, and watches lag and break.
    Stormy,
    /// Nothing is answered. What was open meanwhile fails when this ends.
    Partitioned,
    /// Every credential has expired: watches end, and requests get 401.
    Expired,
    /// Only requests about leases fail.
    NoLeases,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    TooManyRequests,
    ServerError,
    Conflict,
    /// The server carries the request out, and the client is told that it timed out.
    LostAnswer,
    DroppedWatch,
    ExpiredWatch,
    LateEvent,
}

pub struct Proxy {
    pub endpoint: Endpoint,
    shared: Arc<Shared>,
    _serving: AbortOnDropHandle<std::convert::Infallible>,
}

struct Shared {
    server: String,
    client: reqwest::Client,
    weather: watch::Sender<Weather>,
    dice: Mutex<fastrand::Rng>,
    dealt: Mutex<BTreeSet<Fault>>,
    writes: Mutex<Vec<String>>,
}

impl Proxy {
    pub async fn before(server: &Endpoint, seed: u64) -> Self {
        let authority = Authority::generate(Timestamp::now() + Duration::from_secs(86400)).unwrap();
        let identity = Identity::default();
        identity.replace(authority.issue(&["127.0.0.1"]).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let trusted = reqwest::Certificate::from_pem_bundle(&server.ca).unwrap();
        let shared = Arc::new(Shared {
            server: server.server.clone(),
            client: reqwest::Client::builder().no_proxy().tls_certs_only(trusted).build().unwrap(),
            weather: watch::Sender::new(Weather::Calm),
            dice: Mutex::new(fastrand::Rng::with_seed(seed)),
            dealt: Mutex::default(),
            writes: Mutex::default(),
        });
        let endpoint = Endpoint {
            server: format!("https://{}", listener.local_addr().unwrap()),
            ca: authority.certificate.into_bytes(),
            ..server.clone()
        };
        let routes = Router::new().fallback(relay).with_state(shared.clone());
        let serving = AbortOnDropHandle::new(tokio::spawn(https::serve(listener, identity, routes)));
        Self { endpoint, shared, _serving: serving }
    }

    /// The flag that sends a process through it, with the credentials in that kubeconfig.
    pub async fn way_for(&self, rig: &Rig, kubeconfig: &str) -> String {
        let text = self.endpoint.kubeconfig("user", Api::open(kubeconfig.as_ref()).await.access.user);
        let name = format!("proxied-{}", self.endpoint.server.rsplit(':').next().unwrap());
        format!("--kubeconfig {}", rig.lab().write_private(&name, text).unwrap().display())
    }

    /// The storm outlasts what the user does in it.
    pub async fn in_a_storm(proxies: &[&Self], action: impl Future<Output = ()>) {
        proxies.iter().for_each(|proxy| proxy.set(Weather::Stormy));
        action.await;
        sleep(Duration::from_millis(2500)).await;
        proxies.iter().for_each(|proxy| proxy.set(Weather::Calm));
    }

    /// The paths of those that it has passed on, but for leases and reviews.
    pub fn writes(&self) -> Vec<String> {
        self.shared.writes.lock().unwrap().clone()
    }

    pub fn set(&self, weather: Weather) {
        self.shared.weather.send_replace(weather);
    }

    pub fn dealt(&self) -> BTreeSet<Fault> {
        self.shared.dealt.lock().unwrap().clone()
    }
}

impl Shared {
    /// In a storm, one of these faults at one time in `odds`.
    fn deal(&self, odds: u32, faults: &[Fault]) -> Option<Fault> {
        let mut dice = self.dice.lock().unwrap();
        let strikes = *self.weather.borrow() == Weather::Stormy && dice.u32(..odds) == 0;
        let fault = *dice.choice(faults).filter(|_| strikes)?;
        self.dealt.lock().unwrap().insert(fault);
        Some(fault)
    }

    /// Sits out a partition, and says whether there was one.
    async fn was_partitioned(&self) -> bool {
        let mut weather = self.weather.subscribe();
        let was = *weather.borrow() == Weather::Partitioned;
        weather.wait_for(|now| *now != Weather::Partitioned).await.unwrap();
        was
    }
}

fn status(code: u16, reason: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason,
           "message": format!("the proxy says {reason}")})
}

fn refusal(code: u16, reason: &str) -> Response {
    let head = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    let head = if code == 429 { head.header(header::RETRY_AFTER, "1") } else { head };
    head.body(status(code, reason).to_string().into()).unwrap()
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    if shared.was_partitioned().await {
        return refusal(502, "BadGateway");
    }
    let (mut head, body) = request.into_parts();
    let (weather, is_lease) = (*shared.weather.borrow(), head.uri.path().contains("/leases"));
    match weather {
        Weather::Expired => return refusal(401, "Unauthorized"),
        Weather::NoLeases if is_lease => return refusal(500, "InternalError"),
        _ => {}
    }
    let faults = [Fault::TooManyRequests, Fault::ServerError, Fault::LostAnswer, Fault::Conflict];
    let fault = shared.deal(3, if head.method == Method::GET { &faults[..3] } else { &faults });
    match fault {
        Some(Fault::TooManyRequests) => return refusal(429, "TooManyRequests"),
        Some(Fault::ServerError) => return refusal(500, "InternalError"),
        Some(Fault::Conflict) => return refusal(409, "Conflict"),
        _ => {}
    }
    if head.method != Method::GET && !is_lease && !head.uri.path().ends_with("reviews") {
        shared.writes.lock().unwrap().push(head.uri.path().into());
    }
    head.headers.remove(header::HOST);
    let Ok(body) = to_bytes(body, usize::MAX).await else { return refusal(400, "BadRequest") };
    let onward = shared.client.request(head.method, format!("{}{}", shared.server, head.uri));
    let Ok(answer) = onward.headers(head.headers).body(body).send().await else {
        return refusal(502, "BadGateway");
    };
    if fault == Some(Fault::LostAnswer) {
        return refusal(504, "Timeout");
    }
    let mut response = Response::builder().status(answer.status());
    *response.headers_mut().unwrap() = answer.headers().clone();
    let is_watch =
        answer.status().is_success() && head.uri.query().is_some_and(|it| it.contains("watch=true"));
    let body = match is_watch {
        true => events(shared, answer),
        false => match answer.bytes().await {
            Ok(bytes) => bytes.into(),
            Err(_) => return refusal(502, "BadGateway"),
        },
    };
    response.body(body).unwrap()
}

/// A watch in a storm lasts eight seconds on average.
fn events(shared: Arc<Shared>, answer: reqwest::Response) -> Body {
    Body::from_stream(futures::stream::try_unfold((shared, answer), async |(shared, mut answer)| {
        loop {
            let chunk = tokio::select! {
                chunk = answer.chunk() => Some(chunk.map_err(io::Error::other)?),
                () = sleep(Duration::from_millis(200)) => None,
            };
            let fault = shared.deal(40, &[Fault::DroppedWatch, Fault::ExpiredWatch]);
            let has_expired = *shared.weather.borrow() == Weather::Expired;
            if shared.was_partitioned().await || has_expired || fault == Some(Fault::DroppedWatch) {
                return Err(io::Error::from(io::ErrorKind::ConnectionReset));
            }
            if fault == Some(Fault::ExpiredWatch) {
                let event = json!({"type": "ERROR", "object": status(410, "Expired")});
                return Ok(Some((Bytes::from(format!("{event}\n")), (shared, answer))));
            }
            let Some(chunk) = chunk else { continue };
            if shared.deal(3, &[Fault::LateEvent]).is_some() {
                sleep(Duration::from_millis(400)).await;
            }
            return Ok(chunk.map(|bytes| (bytes, (shared, answer))));
        }
    }))
}
