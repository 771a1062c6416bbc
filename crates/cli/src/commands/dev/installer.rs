//! The installer of each cluster in a local fleet.

use std::process::Command;

use muster_installer::install::{install, installer_account};
use muster_lab::{Lab, Snapshot, node};
use muster_runtime::Client;
use muster_runtime::kubeconfig::Endpoint;

use crate::membership::role_kubeconfig;
use crate::problem::Problem;

pub fn process_of(cluster: &str) -> String {
    format!("installer-{cluster}")
}

/// Sets it up, starts it under its own account, and waits until it is ready.
pub async fn start(lab: &Lab, cluster: &str, client: &Client, endpoint: &Endpoint) -> Result<(), Problem> {
    install(client).await?;
    let (kubeconfig, _) = role_kubeconfig(client, endpoint, &installer_account()).await?;
    lab.write_private(&account_file(cluster), kubeconfig.as_bytes())?;
    launch(lab, cluster).await
}

fn account_file(cluster: &str) -> String {
    format!("{}.kubeconfig", process_of(cluster))
}

pub async fn launch(lab: &Lab, cluster: &str) -> Result<(), Problem> {
    let (process, account) = (process_of(cluster), account_file(cluster));
    let mut command = Command::new(std::env::current_exe().map_err(Problem::failed)?);
    command.arg("installer").arg("--kubeconfig").arg(lab.private_dir().join(account));
    command.arg("--cache-dir").arg(lab.private_dir().join("installers"));
    command.arg(format!("--health-address=127.0.0.1:{}", lab.port(&process)?));
    command.arg(format!("--address=127.0.0.1:{}", lab.port(&format!("{process}-https"))?));
    command.args(mirror(&lab.snapshot()));
    lab.spawn(&process, command)?;
    Ok(lab.wait_ready(&process).await?)
}

/// Nodes know the fleet's registry by another address than this machine does.
fn mirror(snapshot: &Snapshot) -> Option<String> {
    let (address, _) = snapshot.registry(node::REGISTRY_NAME)?;
    Some(format!("--mirror={}={address}", node::REGISTRY))
}
