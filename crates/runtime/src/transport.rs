//! Connections to one API server with one set of credentials.
//!
//! Requests and watches share one HTTP/2 connection. kube-apiserver allows 100 streams on it and
//! a watch holds its stream for good, so past [`WATCHES_PER_CONNECTION`] further watches get
//! further connections and requests are never starved. A server without HTTP/2 gets HTTP/1.1.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::Error as PoolError;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use crate::kubeconfig::Access;
use crate::{Error, Result};

const WATCHES_PER_CONNECTION: usize = 60;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A silent peer is noticed within the sum of these two.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

type Stack = BoxCloneSyncService<Request<Full<Bytes>>, Response<Body>, BoxError>;
type Connect = Box<dyn Fn() -> Result<Stack, BoxError> + Send + Sync>;

pub(crate) struct Transport {
    pub server: String,
    connect: Connect,
    pub shared: Arc<Link>,
    overflow: Mutex<Vec<Arc<Link>>>,
}

/// One connection, reopened when it breaks.
pub(crate) struct Link {
    stack: Stack,
    /// Set by the first answer, and replaced when the server cannot be dialled.
    opened: Mutex<Arc<OnceCell<()>>>,
    /// Each watch holds a clone, which is how they are counted.
    watches: Arc<()>,
}

/// A watch's place on a connection.
pub(crate) struct Seat {
    pub link: Arc<Link>,
    _counted: Arc<()>,
}

impl Transport {
    pub fn new(access: &Access) -> Result<Self> {
        let server = access.endpoint.server.clone();
        let config = access.config.clone();
        let unusable = |error: BoxError| Error::config(format_args!("the credentials for {server}"), &*error);
        let tls = config.rustls_client_config().map_err(|error| unusable(error.into()))?;
        let shared = Link::new(connect(&config, &tls).map_err(unusable)?);
        Ok(Self {
            server,
            connect: Box::new(move || connect(&config, &tls)),
            shared,
            overflow: Mutex::default(),
        })
    }

    pub fn of_routes(server: String, routes: Router) -> Self {
        let stack = Stack::new(ServiceExt::<Request<Full<Bytes>>>::map_err(routes, BoxError::from));
        let shared = Link::new(stack.clone());
        Self { server, connect: Box::new(move || Ok(stack.clone())), shared, overflow: Mutex::default() }
    }

    pub fn seat(&self) -> Result<Seat, BoxError> {
        let mut overflow = self.overflow.lock();
        let has_room = |link: &&Arc<Link>| Arc::strong_count(&link.watches) <= WATCHES_PER_CONNECTION;
        let link = match std::iter::once(&self.shared).chain(overflow.iter()).find(has_room) {
            Some(link) => link.clone(),
            None => overflow.push_mut(Link::new((self.connect)()?)).clone(),
        };
        Ok(Seat { _counted: link.watches.clone(), link })
    }
}

impl Link {
    fn new(stack: Stack) -> Arc<Self> {
        Arc::new(Self { stack, opened: Mutex::default(), watches: Arc::new(()) })
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Body>, BoxError> {
        // Until a handshake has shown that the server speaks HTTP/2, the pool would dial once for
        // each waiting request. So the first request goes alone.
        let (mut request, mut response) = (Some(request), None);
        let opened = self.opened.lock().clone();
        opened
            .get_or_try_init(async || {
                response = Some(self.stack.clone().oneshot(request.take().unwrap_or_default()).await?);
                Ok::<_, BoxError>(())
            })
            .await?;
        if let Some(response) = response {
            return Ok(response);
        }
        self.stack.clone().oneshot(request.unwrap_or_default()).await.inspect_err(|error| {
            let mut current = self.opened.lock();
            if error.downcast_ref().is_some_and(PoolError::is_connect) && Arc::ptr_eq(&current, &opened) {
                *current = Arc::default();
            }
        })
    }
}

fn connect(config: &kube::Config, tls: &rustls::ClientConfig) -> Result<Stack, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(PING_INTERVAL));

    Ok(match &config.proxy_url {
        None => stack(config, tls, tcp)?,
        Some(url) => {
            let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
            let proxy = proxy.ok_or("the proxy URL must start with http://, https:// or socks5://")?;
            let address = proxy.uri().clone();
            if address.scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
                let mut socks = SocksV5::new(address, tcp);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                stack(config, tls, socks)?
            } else {
                let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
                let mut tunnel = Tunnel::new(address, to_proxy.enable_http1().wrap_connector(tcp));
                if let Some(header) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(header.clone());
                }
                stack(config, tls, tunnel)?
            }
        }
    })
}

fn stack<C>(config: &kube::Config, tls: &rustls::ClientConfig, dial: C) -> Result<Stack, BoxError>
where
    C: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
{
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    if let Some(name) = &config.tls_server_name {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .build(https.enable_all_versions().wrap_connector(dial));
    Ok(Stack::new(
        ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .map_response(|response: Response<_>| response.map(Body::new))
            .service(pool),
    ))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures::FutureExt;
    use futures::future::join_all;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_server_that_was_away_is_dialled_once_however_many_requests_wait() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(async || [("connection", "close")])).into_future(),
        );
        // The first dial is answered, the second is refused, and the rest hang.
        let dials = Arc::new(AtomicUsize::new(0));
        let dial = tower::service_fn({
            let dials = dials.clone();
            move |uri| match dials.fetch_add(1, Ordering::Relaxed) {
                0 => HttpConnector::new().oneshot(uri).map(|done| done.map_err(BoxError::from)).boxed(),
                1 => std::future::ready(Err("refused".into())).boxed(),
                _ => std::future::pending().boxed(),
            }
        });
        crate::https::install_provider();
        let link = Link::new(stack(&config, &config.rustls_client_config().unwrap(), dial).unwrap());

        assert!(link.send(Request::default()).await.is_ok());
        assert!(link.send(Request::default()).await.is_err());
        let waiting = join_all((0..5).map(|_| link.send(Request::default())));
        assert!(tokio::time::timeout(Duration::from_millis(100), waiting).await.is_err());
        assert_eq!(dials.load(Ordering::Relaxed), 3);
    }
}
