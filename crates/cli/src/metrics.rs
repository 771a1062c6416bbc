//! Where the hub serves its metrics, and with which certificate.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_hub::metrics::{Census, serve};
use muster_runtime::Client;
use muster_runtime::health::listen;
use muster_runtime::https::{Certificate, Identity};

use crate::problem::Problem;
use crate::role::busy;

/// How often the certificate's files are read again, so that renewing it needs no restart.
const RELOAD: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct MetricsArgs {
    /// Where to serve /metrics over HTTPS; with port 0 a free one is chosen and logged
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8443")]
    metrics_address: SocketAddr,
    /// The PEM certificate chain to serve them with [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "metrics_key")]
    metrics_cert: Option<PathBuf>,
    /// That certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "metrics_cert")]
    metrics_key: Option<PathBuf>,
}

impl MetricsArgs {
    /// Takes the port, and returns the server, which runs while it is polled.
    pub async fn open(
        &self,
        client: &Client,
        census: &Census,
    ) -> Result<impl Future<Output = Infallible>, Problem> {
        let identity = Identity::self_signed(&["localhost", &self.metrics_address.ip().to_string()])?;
        self.load(&identity)?;
        let listener =
            listen(self.metrics_address).await.map_err(|error| busy(error, "--metrics-address"))?;
        tracing::info!("serving /metrics on https://{}", listener.local_addr().map_err(Problem::failed)?);
        Ok(async move {
            tokio::select! {
                never = serve(client, census, listener, identity.clone()) => never,
                never = self.keep_loading(&identity) => never,
            }
        })
    }

    async fn keep_loading(&self, identity: &Identity) -> Infallible {
        loop {
            tokio::time::sleep(RELOAD).await;
            if let Err(problem) = self.load(identity) {
                tracing::warn!("keeping the metrics certificate from before: {problem}");
            }
        }
    }

    fn load(&self, identity: &Identity) -> Result<(), Problem> {
        let (Some(chain), Some(key)) = (&self.metrics_cert, &self.metrics_key) else { return Ok(()) };
        let unusable = |cause: String| {
            Problem::usage(cause)
                .next("Name a PEM certificate with --metrics-cert, and its key with --metrics-key.")
        };
        let read = |path: &Path| {
            std::fs::read(path).map_err(|error| unusable(format!("cannot read {}: {error}", path.display())))
        };
        let certificate = Certificate::from_pem(&read(chain)?, &read(key)?);
        identity.replace(certificate.map_err(|error| unusable(error.to_string()))?);
        Ok(())
    }
}
