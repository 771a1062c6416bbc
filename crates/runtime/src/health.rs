//! `/healthz` and `/readyz`.
//!
//! A process that answers is alive: each of its problems is one that it retries, and a restart would
//! only lose its caches. It is ready when none of its parts is waiting, and `/readyz` says what for.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::net::TcpListener;

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<&'static str, Option<String>>>>);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct ListenError {
    pub address: SocketAddr,
    pub cause: std::io::Error,
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener, ListenError> {
    TcpListener::bind(address).await.map_err(|cause| ListenError { address, cause })
}

impl Health {
    /// Records what a part waits for, and returns whether that is news.
    pub fn waiting(&self, part: &'static str, why: impl Into<String>) -> bool {
        let why = Some(why.into());
        self.0.lock().insert(part, why.clone()) != Some(why)
    }

    pub fn ready(&self, part: &'static str) {
        self.0.lock().insert(part, None);
    }

    /// Forgets every part, which is not ready.
    pub(crate) fn reset(&self) {
        self.0.lock().clear();
    }

    pub async fn serve(&self, listener: TcpListener) -> std::io::Result<()> {
        tracing::info!("serving /healthz and /readyz on http://{}", listener.local_addr()?);
        let health = self.clone();
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(async move || health.readiness()));
        crate::waking::apart(axum::serve(listener, routes).into_future()).await
    }

    fn readiness(&self) -> (StatusCode, String) {
        let parts = self.0.lock();
        let waiting: String =
            parts.iter().filter_map(|(part, why)| Some(format!("{part}: {}\n", why.as_ref()?))).collect();
        match (parts.is_empty(), waiting.is_empty()) {
            (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "not running\n".into()),
            (false, true) => (StatusCode::OK, "ok\n".into()),
            (false, false) => (StatusCode::SERVICE_UNAVAILABLE, waiting),
        }
    }
}
