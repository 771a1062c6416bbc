//! The API client: bounded, patient with a busy server, and able to change credentials while in use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::{Method, Response, StatusCode, header};
use http_body_util::BodyExt;
use muster_api::{Key, Meta, Resource};
use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tower::BoxError;

use crate::error::innermost;
use crate::kubeconfig::Access;
use crate::leader::Fence;
use crate::transport::{Seat, Transport};
use crate::waking::UnderWay;
use crate::{Error, Request, Result, Scope, jitter, metrics};

const IN_FLIGHT: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRIES_WHEN_ASKED: u32 = 5;
const LONGEST_RETRY_AFTER: u64 = 30;
const PAGE_SIZE: &str = "250";

#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    fence: Option<Fence>,
    user: Option<Arc<str>>,
    slots: Arc<Semaphore>,
}

struct Shared {
    transport: RwLock<Arc<Transport>>,
    trouble: Notify,
    rejected: Notify,
    retry: Notify,
}

/// A successful answer.
pub struct Reply {
    /// Whether the request made a new object.
    pub created: bool,
    pub body: Bytes,
    path: String,
}

impl Reply {
    /// Its validity as JSON is left to the reader.
    pub(crate) fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap_or_default()
    }

    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| Error::Undecodable {
            what: format!("the answer to {}", self.path),
            cause: error.to_string(),
        })
    }
}

/// A deletion answers with a Status, or with the object as it was last.
#[derive(Deserialize)]
pub(crate) struct DeleteAnswer {
    #[serde(default)]
    metadata: Meta,
}

impl DeleteAnswer {
    /// Whether the object may still be there.
    pub fn is_pending(&self) -> bool {
        self.metadata.is_deleting()
    }
}

impl Client {
    pub fn new(access: &Access) -> Result<Self> {
        Ok(Self::over(Transport::new(access)?))
    }

    /// A client of routes in this process, called `server` in errors. The load benchmark's clusters are such.
    pub fn of_routes(server: String, routes: Router) -> Self {
        Self::over(Transport::of_routes(server, routes))
    }

    fn over(transport: Transport) -> Self {
        let shared = Shared {
            transport: RwLock::new(Arc::new(transport)),
            trouble: Notify::new(),
            rejected: Notify::new(),
            retry: Notify::new(),
        };
        Self { shared: Arc::new(shared), fence: None, user: None, slots: Semaphore::new(IN_FLIGHT).into() }
    }

    /// Sends later requests, from every clone, with other credentials. Open watches carry on.
    pub fn switch_to(&self, access: &Access) -> Result<()> {
        *self.shared.transport.write() = Arc::new(Transport::new(access)?);
        self.retry_watches();
        Ok(())
    }

    /// Cuts short the pauses of failed watches, for when the cause of their failure has gone.
    pub fn retry_watches(&self) {
        self.shared.retry.notify_waiters();
    }

    pub(crate) fn retry_asked(&self) -> impl Future<Output = ()> {
        self.shared.retry.notified()
    }

    /// Resolves once the server has answered 401, even if that was before this call.
    pub async fn rejected(&self) {
        self.shared.rejected.notified().await;
    }

    /// A client that writes only while the fence is open.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    /// A client whose requests do not wait behind this one's.
    pub(crate) fn apart(&self) -> Self {
        Self { slots: Semaphore::new(IN_FLIGHT).into(), ..self.clone() }
    }

    /// A client whose requests, though not its watches, have this user's rights.
    pub fn acting_as(&self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self.clone() }
    }

    pub fn server(&self) -> String {
        self.transport().server.clone()
    }

    /// Resolves when a request next finds the server unreachable or failing.
    pub fn trouble(&self) -> impl Future<Output = ()> {
        self.shared.trouble.notified()
    }

    pub async fn send(&self, request: &Request) -> Result<Reply> {
        let as_user = self.user.as_ref().map(|user| request.clone().impersonating(user, &[]));
        let request = as_user.as_ref().unwrap_or(request);
        for _ in 0..RETRIES_WHEN_ASKED {
            match self.attempt(request).await? {
                Err((_, Some(pause))) => sleep(jitter(pause)).await,
                answer => return answer.map_err(|(error, _)| error),
            }
        }
        self.attempt(request).await?.map_err(|(error, _)| error)
    }

    /// Sends a request and decodes the answer.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.send(request).await?.decode()
    }

    pub async fn get<T: DeserializeOwned>(&self, resource: &Resource, key: &Key) -> Result<Option<T>> {
        match self.ask(&Request::get(resource, key)).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn list<T: DeserializeOwned>(&self, scope: &Scope) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.each(scope, |raw| items.push(serde_json::from_str(raw.get()))).await?;
        items.into_iter().collect::<Result<_, _>>().map_err(|error: serde_json::Error| Error::Undecodable {
            what: format!("one of the {}", scope.resource),
            cause: error.to_string(),
        })
    }

    /// Whether the scope has any object.
    pub async fn any(&self, scope: &Scope) -> Result<bool> {
        let page: serde_json::Value =
            self.ask(&scope.clone().metadata_only().list().query("limit", "1")).await?;
        Ok(page["items"].get(0).is_some())
    }

    /// Lists in pages, holding one page at a time, and returns the list's resource version.
    pub(crate) async fn each(&self, scope: &Scope, mut visit: impl FnMut(&RawValue)) -> Result<String> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: PageMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct PageMeta {
            resource_version: String,
            r#continue: String,
        }

        let mut next = String::new();
        loop {
            let reply = self.send(&scope.list().query("limit", PAGE_SIZE).query("continue", &next)).await?;
            let page: Page = reply.decode()?;
            page.items.into_iter().flatten().for_each(&mut visit);
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(page.metadata.resource_version);
            }
        }
    }

    /// Opens a response that stays open. The seat must be kept for as long as the body is.
    pub(crate) async fn stream(&self, request: &Request) -> Result<(Body, Seat)> {
        let transport = self.transport();
        let seat = transport.seat().map_err(|error| self.unreachable(&*error))?;
        let response = self.measured("WATCH", seat.link.send(request.build()?)).await?;
        if response.status().is_success() {
            return Ok((response.into_body(), seat));
        }
        let (error, pause) = self.refusal(self.within_timeout(collect(response)).await?);
        sleep(jitter(pause.unwrap_or_default())).await;
        Err(error)
    }

    /// The outer error is for no answer; the inner one comes with the pause that the server asked for.
    async fn attempt(&self, request: &Request) -> Result<Result<Reply, (Error, Option<Duration>)>> {
        let _slot = self.slots.acquire().await;
        if request.method != Method::GET && self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Err(Error::Fenced);
        }
        let (link, built) = (self.transport().shared.clone(), request.build()?);
        let _counted = UnderWay::begin();
        // Boxed, or every future that makes a request would grow by the size of the whole stack's.
        let response = Box::pin(
            self.measured(request.method.as_str(), async { collect(link.send(built).await?).await }),
        )
        .await?;
        tracing::debug!(method = %request.method, path = request.path, status = response.status().as_u16(), "request");
        Ok(if response.status().is_success() {
            let created = response.status() == StatusCode::CREATED;
            Ok(Reply { created, body: response.into_body(), path: request.path.clone() })
        } else {
            Err(self.refusal(response))
        })
    }

    fn refusal(&self, response: Response<Bytes>) -> (Error, Option<Duration>) {
        let status = response.status();
        if status.is_server_error() {
            self.shared.trouble.notify_waiters();
        }
        if status == StatusCode::UNAUTHORIZED {
            self.shared.rejected.notify_one();
        }
        let asked =
            response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let pause = asked
            .filter(|_| matches!(status.as_u16(), 429 | 503))
            .map(|seconds: u64| Duration::from_secs(seconds.min(LONGEST_RETRY_AFTER)));
        (Error::refused(&self.server(), status.as_u16(), response.body()), pause)
    }

    async fn measured<B>(
        &self,
        method: &str,
        exchange: impl Future<Output = Result<Response<B>, BoxError>>,
    ) -> Result<Response<B>> {
        let started = Instant::now();
        let answer = self.within_timeout(exchange).await;
        metrics::request(method, answer.as_ref().ok().map(Response::status), started.elapsed());
        answer
    }

    async fn within_timeout<T>(&self, exchange: impl Future<Output = Result<T, BoxError>>) -> Result<T> {
        let late = |_| Err(format!("no answer within {} s", TIMEOUT.as_secs()).into());
        timeout(TIMEOUT, exchange).await.unwrap_or_else(late).map_err(|error| self.unreachable(&*error))
    }

    pub(crate) fn unreachable(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        self.shared.trouble.notify_waiters();
        Error::Unreachable { server: self.server(), cause: innermost(cause) }
    }

    fn transport(&self) -> Arc<Transport> {
        self.shared.transport.read().clone()
    }
}

async fn collect(response: Response<Body>) -> Result<Response<Bytes>, BoxError> {
    let (head, body) = response.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}
