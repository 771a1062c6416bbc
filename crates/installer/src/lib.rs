//! The controllers for catalogs, extensions and releases, and their installation.
//!
//! Images are pulled inside this process, so there is no helper pod to go missing. Nothing is reconciled
//! while upstream's own controllers run on the cluster.

mod catalogs;
mod certificate;
mod extensions;
mod health;
mod images;
pub mod install;
pub mod releases;
mod server;
mod trouble;
mod upstream;
mod vault;

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

pub use catalogs::content::Content;
pub use catalogs::http::Shelf;
pub use catalogs::store::configs;
pub use certificate::Issued;
pub use extensions::served_apis;
use muster_api::Key;
use muster_api::operator::names::NAMESPACE;
use muster_catalog::bundle::Certificates;
use muster_fleet::admission::registration::Address;
use muster_runtime::Client;
use muster_runtime::health::Health;
use muster_runtime::leader::Election;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

const MANAGER: &str = "muster-installer";

#[derive(Clone, Debug)]
pub struct Options {
    pub lease_duration: Duration,
    /// How the API server and the readers of catalogs reach this process.
    pub address: Address,
    /// What the cluster's own settings are added to.
    pub registries: muster_registry::Settings,
    /// This cluster's own folder for catalogs. It must exist.
    pub store: PathBuf,
    pub certificates: Certificates,
    pub certificate_lifetime: Duration,
    pub check_images: bool,
    /// How long a new version may be failing before the old one is put back.
    pub upgrade_grace: Duration,
}

/// Counts the changes after which a blocked extension is worth trying again.
type News = watch::Sender<u64>;

fn announce(news: &News) {
    news.send_modify(|count| *count += 1);
}

fn own(name: &str) -> Key {
    Key::new(NAMESPACE, name)
}

/// Runs the installer until `stop`.
pub async fn run(
    client: &Client,
    options: &Options,
    listener: TcpListener,
    health: &Health,
    stop: &CancellationToken,
) {
    let election = Election::new(client, own("muster-installer-lock"), options.lease_duration);
    let (fenced, server) = (client.fenced(election.fence()), server::Server::default());
    let lead = async || {
        let settings = News::new(0);
        let images = images::Images::new(&fenced, options, &settings);
        let releases = releases::Releases::new(&fenced, options, &images, &settings);
        let operators = upstream::unless_running(&fenced, health, stop, || {
            Box::pin(manage_operators(&fenced, options, (&images, &settings), &server, health, stop))
        });
        tokio::select! {
            never = images.watch_settings() => match never {},
            _ = async { tokio::join!(operators, Box::pin(releases.run(stop))) } => {}
        }
        Ok::<_, Infallible>(())
    };
    tokio::select! {
        never = Box::pin(server.serve(listener)) => match never {},
        _ = election.run(stop, health, lead) => {}
    }
}

async fn manage_operators(
    client: &Client,
    options: &Options,
    (images, settings): (&images::Images<'_>, &News),
    server: &server::Server,
    health: &Health,
    stop: &CancellationToken,
) {
    let news = News::new(0);
    let catalogs = catalogs::Catalogs::new(options, images, &server.shelf, &news, client);
    let extensions = extensions::Extensions::new(client, options, images, &catalogs, &news);
    let controllers = async {
        tokio::join!(Box::pin(catalogs.run(settings, health, stop)), Box::pin(extensions.run(health, stop)))
    };
    tokio::select! {
        never = Box::pin(server.keep_registered(client, options, health)) => match never {},
        _ = controllers => {}
    }
}
