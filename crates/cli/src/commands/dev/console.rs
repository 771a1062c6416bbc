//! The console of a local fleet. Its port and its token are kept, so its address outlasts a restart.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use muster_lab::{Lab, Snapshot};

use super::{HUB, demo};
use crate::console::{new_token, url};
use crate::problem::Problem;

/// Of the process and its port, and for `dev stop` and `dev start`.
pub const NAME: &str = "console";
const TOKEN: &str = "console.token";

pub async fn start(lab: &Lab) -> Result<(), Problem> {
    let (token, catalog) = (lab.private_dir().join(TOKEN), demo::catalog(lab));
    if !token.exists() {
        lab.write_private(TOKEN, new_token()?)?;
    }
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, lab.port(NAME)?));
    let mut command = Command::new(std::env::current_exe().map_err(Problem::failed)?);
    command.arg("console").arg(format!("--address={address}")).arg("--token-file").arg(token);
    command.arg("--kubeconfig").arg(lab.snapshot().plane(HUB)?.kubeconfig);
    if catalog.exists() {
        command.arg("--catalog").arg(catalog);
    }
    lab.spawn(NAME, command)?;
    let listens = || async {
        tokio::net::TcpStream::connect(address).await.map(drop).map_err(|error| error.to_string())
    };
    Ok(lab.wait_until(NAME, listens).await?)
}

/// `None` while it is not running.
pub fn address(snapshot: &Snapshot) -> Option<String> {
    snapshot.process(NAME)?;
    let token = std::fs::read_to_string(snapshot.private_dir().join(TOKEN)).ok()?;
    Some(url((Ipv4Addr::LOCALHOST, snapshot.port(NAME)?).into(), &token))
}
