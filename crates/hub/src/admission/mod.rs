//! Admission and conversion.
//!
//! Every hub process serves the webhooks, with a certificate from the authority that all of them share.
//! Only the leader writes: it renews that authority, and points the API server at its own address.

mod authority;
pub(crate) mod gate;
pub(crate) mod install;
mod registrar;
mod server;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

pub use gate::is_closed;
pub use install::grantor_rights;
use muster_api::Unread;
use muster_api::builtin::{CONFIG_MAP, NAMESPACE};
use muster_api::data::ConfigMap;
use muster_fleet::admission::registration::Address;
use muster_runtime::{Cache, Client, Scope, https};
pub use registrar::last_address;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::authority::Authorities;
use self::install::Settings;

#[derive(Clone, Debug)]
pub struct Options {
    pub address: Address,
    pub authority_lifetime: Duration,
    /// The most bytes of manifests in one work.
    pub manifest_limit: usize,
}

pub(crate) struct Admission {
    client: Client,
    options: Options,
    settings: Cache<ConfigMap>,
    /// The namespaces that are being deleted.
    terminating: Cache<Unread>,
    authorities: Authorities,
    /// Signalled by every cache that the registration depends on.
    changed: watch::Sender<()>,
}

impl Admission {
    pub fn new(client: &Client, options: &Options) -> Arc<Self> {
        let changed = watch::Sender::new(());
        Arc::new(Self {
            client: client.clone(),
            options: options.clone(),
            settings: signalling(client, Scope::one(CONFIG_MAP, &Settings::key()), &changed),
            terminating: Cache::new(
                client,
                Scope::all(NAMESPACE).with_field("status.phase", "Terminating").metadata_only(),
            ),
            authorities: Authorities::new(client, options, &changed),
            changed,
        })
    }

    /// Answers the API server for as long as it is polled.
    pub async fn serve(self: &Arc<Self>, listener: TcpListener) -> Infallible {
        if let Ok(address) = listener.local_addr() {
            tracing::info!("serving webhooks on https://{address}");
        }
        let serving = https::serve(listener, self.authorities.identity.clone(), server::routes(self));
        tokio::select! {
            never = self.settings.run() => never,
            never = self.terminating.run() => never,
            never = self.authorities.follow(self.changed.subscribe()) => never,
            never = serving => never,
        }
    }

    fn settings(&self) -> Option<Settings> {
        self.settings.get(&Settings::key()).ok().flatten().map(|map| Settings::read(&map))
    }
}

fn signalling<T: serde::de::DeserializeOwned>(
    client: &Client,
    scope: Scope,
    changed: &watch::Sender<()>,
) -> Cache<T> {
    let changed = changed.clone();
    Cache::new(client, scope).on_change(move |change| {
        if !change.own {
            changed.send_replace(());
        }
    })
}
