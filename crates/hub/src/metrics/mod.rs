//! `/metrics` and `/healthz` over HTTPS.
//!
//! Every hub process serves its own queue and request series. Only the leader describes the fleet, from
//! its cache at the time of the scrape, so nothing is counted twice and a cluster that has left has no series.

mod census;
mod gate;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use muster_api::builtin::NAMESPACE;
use muster_api::release::names::SINGLETON;
use muster_api::release::version::ClusterVersion;
use muster_api::{Key, Kind, Object};
use muster_fleet::registration::claims;
use muster_runtime::https::{self, Identity};
use muster_runtime::{Client, Result, metrics};
use tokio::net::TcpListener;
use tokio::sync::OnceCell;

pub use self::census::Census;
use self::gate::Gate;

pub(crate) const PATH: &str = "/metrics";

struct Server {
    client: Client,
    census: Census,
    gate: Gate,
    hub_id: OnceCell<String>,
}

/// Serves for as long as it is polled.
pub async fn serve(
    client: &Client,
    census: &Census,
    listener: TcpListener,
    identity: Identity,
) -> Infallible {
    let server = Server {
        client: client.clone(),
        census: census.clone(),
        gate: Gate::new(client),
        hub_id: OnceCell::new(),
    };
    let routes = Router::new()
        .route(PATH, get(scrape))
        .route("/healthz", get(async || "ok\n"))
        .with_state(Arc::new(server));
    https::serve(listener, identity, routes).await
}

async fn scrape(State(server): State<Arc<Server>>, headers: HeaderMap) -> Response {
    if let Err(refusal) = server.gate.admit(&headers).await {
        return refusal.into_response();
    }
    let hub_id = server.hub_id.get_or_try_init(|| hub_id(&server.client)).await;
    let hub_id =
        hub_id.inspect_err(|error| tracing::warn!("cannot read the hub's own ID for its metrics: {error}"));
    let mut registry = metrics::registry();
    crate::placement::timings::register(&mut registry);
    server.census.register(&mut registry, hub_id.map_or("", String::as_str));
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(&registry)).into_response()
}

async fn hub_id(client: &Client) -> Result<String> {
    let system = client.get::<Object>(NAMESPACE, &Key::global("kube-system")).await?;
    let release = client.get::<ClusterVersion>(ClusterVersion::RESOURCE, &Key::global(SINGLETON)).await?;
    let facts = claims::Facts {
        kube_system_uid: system.unwrap_or_default().metadata.uid,
        openshift_id: release.filter(|it| !it.is_musters()).unwrap_or_default().spec.cluster_id,
        ..Default::default()
    };
    Ok(facts.id().to_owned())
}
