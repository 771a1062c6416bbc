//! The web console: pages rendered here from the same views as the commands, and kept live by a small script.
//!
//! It only reads. A page that is open asks again with the digest of what it shows, and is answered once that
//! has changed.

mod guard;
mod html;
mod hub;
mod pages;
mod route;

use std::time::{Duration, Instant};

use axum::Router;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::header::{ALLOW, CONTENT_TYPE, SET_COOKIE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use muster_catalog::Catalog;
use muster_runtime::kubeconfig::Access;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use self::guard::Admission;
pub use self::guard::{Guard, new_token, url};
use self::hub::Hub;
use self::pages::Page;
use self::pages::catalog::Shelf;
use self::route::Route;
use crate::problem::Problem;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css; charset=utf-8", include_str!("../../web/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("../../web/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../../web/icon.svg")),
];
const UPLOAD_MIB: usize = 512;
/// The request header with the digest of what the browser shows.
const SHOWN: &str = "muster-shown";
/// The answer's header with the milliseconds that the browser is to wait before it asks again.
const PAUSE: &str = "muster-pause";
/// A page is rendered again at least this often, since some states follow from the time alone.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
const LEAST_PAUSE: Duration = Duration::from_millis(400);

pub struct Console {
    /// Or why there is none.
    hub: Result<Hub, Problem>,
    shelf: Shelf,
}

impl Console {
    pub fn new(access: Result<Access, Problem>, catalogs: Vec<(String, Catalog)>) -> Self {
        Self { hub: access.and_then(|access| Hub::new(&access)), shelf: Shelf::new(catalogs) }
    }

    pub async fn serve(&self, listener: TcpListener, guard: Guard) -> Result<(), Problem> {
        // The server wants handlers that can move between threads, so they pass each request to this task.
        let (asking, asked) = mpsc::unbounded::<(Request, oneshot::Sender<Response>)>();
        let routes = Router::new().fallback(async move |request: Request| {
            let (reply, answer) = oneshot::channel();
            let _ = asking.unbounded_send((request, reply));
            answer.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
        });
        let answering = asked.for_each_concurrent(None, async |(request, mut reply)| {
            tokio::select! {
                response = Box::pin(self.guarded(request, &guard)) => drop(reply.send(response)),
                () = reply.cancellation() => {}
            }
        });
        let answering = async {
            match &self.hub {
                Ok(hub) => hub.during(answering).await,
                Err(_) => answering.await,
            }
        };
        tokio::select! {
            served = axum::serve(listener, routes) => served.map_err(Problem::failed),
            () = answering => Ok(()),
        }
    }

    async fn guarded(&self, request: Request, guard: &Guard) -> Response {
        let admission = guard.admit(request.uri(), request.headers());
        let asset = ASSETS.iter().find(|(path, ..)| *path == request.uri().path());
        let mut response = match (&admission, asset) {
            (Admission::ForeignHost, _) => {
                (StatusCode::FORBIDDEN, "Open the console by the address that it printed.\n").into_response()
            }
            (_, Some((_, kind, content))) => ([(CONTENT_TYPE, *kind)], *content).into_response(),
            (Admission::NoToken, _) => {
                (StatusCode::UNAUTHORIZED, Html(pages::locked().into_string())).into_response()
            }
            _ => self.answer(request).await,
        };
        for (name, value) in guard::HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        if let (Admission::ByAddress, Ok(cookie)) = (admission, guard.cookie().try_into()) {
            response.headers_mut().insert(SET_COOKIE, cookie);
        }
        response
    }

    async fn answer(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let route = Route::parse(&head.uri);
        match (head.method, &route) {
            (Method::GET | Method::HEAD, _) => {}
            (Method::POST, Route::Explain) => {
                let too_large = |_| {
                    Problem::usage(format!("it is over {UPLOAD_MIB} MiB, or did not arrive whole"))
                        .next("Give it to `muster why -f PATH`, which takes larger dumps.")
                };
                let (status, shown) =
                    pages::explain::answer(to_bytes(body, UPLOAD_MIB << 20).await.map_err(too_large)).await;
                return (status, Html(shown.into_string())).into_response();
            }
            _ => {
                return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET")], "The console only reads.\n")
                    .into_response();
            }
        }
        let Some((page, pause)) = self.next(&route, head.headers.get(SHOWN)).await else {
            return StatusCode::NO_CONTENT.into_response();
        };
        let whole = page.whole(&route, self.hub.as_ref().ok().map(|hub| &*hub.name));
        (page.status, [(PAUSE, pause.as_millis().to_string())], Html(whole.into_string())).into_response()
    }

    /// The page once it differs from what is `shown`, if that is soon, and the pause before its next rendering.
    async fn next(&self, route: &Route, shown: Option<&HeaderValue>) -> Option<(Page, Duration)> {
        let asked = Instant::now();
        loop {
            let change = self.hub.as_ref().ok().map(|hub| hub.change(route.cluster()));
            let started = Instant::now();
            let page = self.render(route).await;
            // However busy the fleet and large the page, keeping it live takes a fifth of the time at most.
            let pause = (started.elapsed() * 4).clamp(LEAST_PAUSE, LONGEST_WAIT);
            if shown.is_none_or(|shown| *shown != page.digest()) {
                return Some((page, pause));
            }
            let changed = async {
                match change {
                    Some(change) => change.await,
                    None => std::future::pending().await,
                }
            };
            timeout(LONGEST_WAIT.saturating_sub(asked.elapsed()), changed).await.ok()?;
            sleep(pause).await;
        }
    }
}
