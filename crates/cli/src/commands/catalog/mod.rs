//! `muster catalog`: browses, checks, serves and resolves against an operator catalog, with no cluster.

pub mod browse;
mod resolve;

use std::net::SocketAddr;
use std::sync::Arc;

use muster_catalog::bundle::is_dns_name;
use muster_catalog::read::Detail;
use muster_catalog::validate;
use muster_installer::{Content, Shelf};
use muster_runtime::health::listen;
use muster_runtime::shutdown;
use serde_json::json;

use crate::global::Global;
use crate::problem::Problem;
use crate::role::busy;
use crate::source::Source;
use crate::view::words::count;

/// Browse, check or serve an operator catalog, or ask what it would install
#[derive(clap::Args)]
#[command(after_help = "Example:
  muster catalog list ./configs
  muster catalog show ./configs kube-green
  muster catalog resolve kube-green --catalog ./configs --version 0.7.x")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the packages
    List {
        /// The catalog: a folder or an image
        source: String,
    },
    /// Draw the upgrade graph of each channel of a package
    Show {
        /// The catalog: a folder or an image
        source: String,
        /// [default: every package]
        package: Option<String>,
        /// Only this channel; repeats
        #[arg(long, value_name = "NAME")]
        channel: Vec<String>,
    },
    /// Run the checks that a catalog's author should pass
    Validate {
        /// The catalog: a folder or an image
        source: String,
    },
    /// Serve the catalog HTTP API, without TLS, until interrupted
    Serve {
        /// The catalog: a folder or an image
        source: String,
        /// With port 0 a free one is chosen
        #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
        address: SocketAddr,
        /// The catalog's name in URLs
        #[arg(long, default_value = "catalog")]
        name: String,
    },
    Resolve(resolve::Args),
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    match args.action {
        Action::List { source } => browse::list(&Source::open(&source).await?.catalog()?, global),
        Action::Show { source, package, channel } => {
            browse::show(&Source::open(&source).await?.catalog()?, package.as_deref(), &channel, global)
        }
        Action::Validate { source } => check(&Source::open(&source).await?, global),
        Action::Serve { source, address, name } => {
            serve(&Source::open(&source).await?, address, &name, global).await
        }
        Action::Resolve(args) => resolve::run(args, global).await,
    }
}

fn check(source: &Source, global: &Global) -> Result<(), Problem> {
    let catalog = source.catalog_in(Detail::Whole)?;
    let problems = validate::problems(&catalog);
    let bundles = catalog.packages.values().map(|package| package.bundles.len()).sum();
    global.print(&json!({"valid": problems.is_empty(), "problems": problems}), || {
        match problems.as_slice() {
            [] => format!(
                "The catalog is valid: {}, {}.",
                count(catalog.packages.len(), "package"),
                count(bundles, "bundle")
            ),
            all => all.iter().map(|problem| format!("{problem}\n")).collect(),
        }
    })?;
    if problems.is_empty() { Ok(()) } else { Err(Problem::silent()) }
}

async fn serve(source: &Source, address: SocketAddr, name: &str, global: &Global) -> Result<(), Problem> {
    if !is_dns_name(name) {
        return Err(Problem::usage(format!("{name:?} cannot name a catalog"))
            .next("Use lower-case letters, digits and hyphens."));
    }
    let stop = shutdown::on_signal().map_err(Problem::failed)?;
    let (root, shown) = source.configs()?;
    let content = Content::build(&root, &shown, &std::env::temp_dir()).map_err(Problem::usage)?;
    let listener = listen(address).await.map_err(|error| busy(error, "--address"))?;
    let base = format!("http://{}/catalogs/{name}", listener.local_addr().map_err(Problem::failed)?);
    let shelf = Shelf::default();
    shelf.set(name, Some(Arc::new(content)));
    global.print(&json!({"base": base}), || format!("Serving {base}/api/v1/all and {base}/api/v1/metas"))?;
    let served = stop.run_until_cancelled(axum::serve(listener, shelf.routes()).into_future()).await;
    shelf.set(name, None);
    served.unwrap_or(Ok(())).map_err(Problem::failed)
}
