//! `muster console`: serves the web pages.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::ValueHint;
use muster_runtime::health::listen;
use muster_runtime::shutdown;
use serde_json::json;

use crate::console::{Console, Guard, new_token, url};
use crate::global::Global;
use crate::problem::Problem;
use crate::role::busy;
use crate::source::Source;

/// Show the fleet in a browser, read-only, until interrupted
#[derive(clap::Args)]
#[command(
    after_help = "Open the address that it prints. Without a cluster it still explains pastes and dumps.

Examples:
  muster console
  muster console --context hub-east --address 127.0.0.1:8700
  muster console --catalog ./configs"
)]
pub struct Args {
    /// A loopback address; with port 0 a free one is chosen
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0", value_parser = loopback)]
    address: SocketAddr,
    /// An operator catalog to browse, as a folder or an image; repeats
    #[arg(long = "catalog", value_name = "SOURCE", value_hint = ValueHint::AnyPath)]
    catalogs: Vec<String>,
    /// A file with the token, which then stays the same and is not printed [default: a new token at each start]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    token_file: Option<PathBuf>,
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address: SocketAddr = text.parse().map_err(|_| "write it as 127.0.0.1:8700")?;
    let remote =
        "the console acts with your credentials, so it listens only on loopback; reach it with `ssh -L`";
    address.ip().is_loopback().then_some(address).ok_or(remote)
}

pub async fn run(args: Args, global: &Global) -> Result<(), Problem> {
    let stop = shutdown::on_signal().map_err(Problem::failed)?;
    let token = match &args.token_file {
        Some(path) => muster_diagnose::input::read_text(path).map_err(Problem::usage)?.trim().into(),
        None => new_token()?,
    };
    // Only a kubeconfig that was asked for by name has to work.
    let access = match global.access().await {
        Err(problem) if global.kubeconfig.is_some() || !global.contexts.is_empty() => return Err(problem),
        access => access,
    };
    let mut catalogs = Vec::new();
    for given in args.catalogs {
        let catalog = Source::open(&given).await?.catalog()?;
        catalogs.push((given, catalog));
    }
    let listener = listen(args.address).await.map_err(|error| busy(error, "--address"))?;
    let address = listener.local_addr().map_err(Problem::failed)?;
    let guard = Guard::new(address.port(), token.clone())?;
    let console = Console::new(access, catalogs);
    // A token from a file is known to whoever started this, and their log is no place for it.
    let url = url(address, if args.token_file.is_some() { "TOKEN" } else { &token });
    global.print(&json!({"url": url}), || format!("The console is at {url}"))?;
    stop.run_until_cancelled(Box::pin(console.serve(listener, guard))).await.unwrap_or(Ok(()))
}
