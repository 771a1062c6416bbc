//! Serving HTTPS with certificates of our own making.
//!
//! The certificate can be replaced while serving: open connections carry on, and new ones see the new
//! one. Connections belong to the future that [`serve`] returns, and end with it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use jiff::Timestamp;
use parking_lot::RwLock;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::{Error, Result};

const CONNECTIONS: usize = 512;
const HANDSHAKE: Duration = Duration::from_secs(5);
/// Longer than Go's clients keep an idle connection, so that it is they who close it.
const IDLE: Duration = Duration::from_secs(120);
/// Certificates are dated back by this many seconds, for clients whose clocks are behind.
const SKEW: i64 = 3600;
const DECADE: Duration = Duration::from_secs(10 * 365 * 86400);

/// A certificate authority, in PEM.
#[derive(Clone, PartialEq)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
    pub expires: Timestamp,
}

/// A serving certificate and its key.
pub struct Certificate(Arc<CertifiedKey>);

/// What a server presents. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Identity(Arc<RwLock<Option<Arc<CertifiedKey>>>>);

impl Authority {
    pub fn generate(expires: Timestamp) -> Result<Self> {
        let name = format!("muster-ca@{}", expires.as_second());
        let mut params = parameters(&name, &[], expires)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = KeyPair::generate().map_err(unusable)?;
        let certificate = params.self_signed(&key).map_err(unusable)?.pem();
        Ok(Self { certificate, key: key.serialize_pem(), expires })
    }

    /// A certificate for these DNS names and IP addresses, which lasts as long as the authority.
    pub fn issue(&self, hosts: &[&str]) -> Result<Certificate> {
        let (certificate, key) = self.issue_pem(hosts)?;
        Certificate::from_pem(certificate.as_bytes(), key.as_bytes())
    }

    /// The same as a certificate and a key in PEM, for another process to serve with.
    pub fn issue_pem(&self, hosts: &[&str]) -> Result<(String, String)> {
        let signer = KeyPair::from_pem(&self.key).map_err(unusable)?;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, signer).map_err(unusable)?;
        let mut params = parameters("muster", hosts, self.expires)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate().map_err(unusable)?;
        Ok((params.signed_by(&key, &issuer).map_err(unusable)?.pem(), key.serialize_pem()))
    }
}

impl Certificate {
    /// One that somebody else made. Errors never quote the input, which holds a key.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self> {
        let fault =
            |cause: &str| Error::Config { what: "the serving certificate".into(), cause: cause.into() };
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().ok();
        let chain =
            chain.filter(|chain| !chain.is_empty()).ok_or_else(|| fault("there is no PEM certificate"))?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| fault("there is no PEM private key"))?;
        let certified = CertifiedKey::new(chain, any_supported_type(&key).map_err(unusable)?);
        match certified.keys_match() {
            Ok(()) => Ok(Self(Arc::new(certified))),
            Err(rustls::Error::InconsistentKeys(_)) => Err(fault("the key is not this certificate's")),
            Err(error) => Err(unusable(error)),
        }
    }
}

fn parameters(name: &str, hosts: &[&str], expires: Timestamp) -> Result<CertificateParams> {
    let date =
        |second: i64| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(second.try_into().unwrap_or(0));
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts).map_err(unusable)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.not_before = date(Timestamp::now().as_second() - SKEW);
    params.not_after = date(expires.as_second());
    Ok(params)
}

fn unusable(error: impl std::error::Error + 'static) -> Error {
    Error::config("the serving certificate", &error)
}

impl Identity {
    /// For these hosts, from an authority that nobody else knows, and for longer than a process lives.
    /// The default identity instead fails every handshake until it is given a certificate.
    pub fn self_signed(hosts: &[&str]) -> Result<Self> {
        let identity = Self::default();
        identity.replace(Authority::generate(Timestamp::now() + DECADE)?.issue(hosts)?);
        Ok(identity)
    }

    pub fn replace(&self, certificate: Certificate) {
        *self.0.write() = Some(certificate.0);
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

#[allow(deprecated, reason = "the project uses one TLS provider, though it lacks post-quantum key exchange")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// To be called before any client is made. Calling it again does no harm.
pub fn install_provider() {
    let _ = provider().install_default();
}

/// Serves HTTP/1.1 over TLS for as long as it is polled.
pub async fn serve(listener: TcpListener, identity: Identity, routes: Router) -> Infallible {
    let config = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(identity));
    let (acceptor, mut open) = (TlsAcceptor::from(Arc::new(config)), JoinSet::new());
    loop {
        tokio::select! {
            Some(_) = open.join_next() => {}
            accepted = listener.accept(), if open.len() < CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(open.spawn(converse(stream, acceptor.clone(), routes.clone()))),
                Err(error) => {
                    // Usually the process is out of file descriptors, which only time cures.
                    tracing::debug!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}

/// What goes wrong with one connection is its client's to report.
async fn converse(stream: TcpStream, acceptor: TlsAcceptor, routes: Router) {
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = timeout(HANDSHAKE, acceptor.accept(stream)).await else { return };
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await;
}
