//! What `dev up --nodes` adds before the control planes start: the nodes' programs and the registry.

use std::path::Path;

use muster_lab::node::{Helper, PAUSE_IMAGE, REGISTRY, REGISTRY_NAME, Requirements};
use muster_lab::{Lab, RegistrySpec};
use muster_registry::{Image, Puller, Reference, Settings};
use muster_runtime::Client;
use muster_runtime::apply::install;

use crate::problem::Problem;

/// The command line of `muster dev node`.
pub fn helper(dir: &Path) -> Result<Helper, Problem> {
    let program = std::env::current_exe().map_err(Problem::failed)?;
    Ok(Helper { program, args: vec!["dev".into(), "--dir".into(), dir.into(), "node".into()] })
}

pub async fn prepare(lab: &Lab, requirements: &Requirements) -> Result<(), Problem> {
    lab.allow_nodes(requirements, helper(lab.dir())?).await?;
    let registry = lab.start_registry(RegistrySpec::new(REGISTRY_NAME)).await?;
    let base = busybox(&requirements.busybox).await?;
    push(&registry.address, "busybox:latest", &base.clone().command(["sh"])).await?;
    push(&registry.address, PAUSE_IMAGE, &base.entrypoint(["sleep", "2147483647"])).await
}

pub async fn push(registry: &str, name: &str, image: &Image) -> Result<(), Problem> {
    let reference = Reference::parse(&format!("{registry}/{name}")).map_err(Problem::failed)?;
    Puller::new(Settings::default()).push(&reference, image).await.map(drop).map_err(Problem::failed)
}

/// Tells whoever checks images for this cluster where its nodes' registry is on this machine.
pub async fn announce_registry(lab: &Lab, client: &Client) -> Result<(), Problem> {
    if let Some((address, _)) = lab.snapshot().registry(REGISTRY_NAME) {
        install(client, vec![muster_preflight::local_registry(REGISTRY, &address)]).await?;
    }
    Ok(())
}

async fn busybox(program: &Path) -> Result<Image, Problem> {
    let unusable = |error| {
        Problem::failed(format!("cannot use {}: {error}", program.display()))
            .next("Reinstall busybox-static.")
    };
    let listed = tokio::process::Command::new(program).arg("--list").output().await.map_err(unusable)?;
    let image =
        Image::new().program("bin/busybox", std::fs::read(program).map_err(unusable)?).scratch_dir("tmp");
    let applets = String::from_utf8_lossy(&listed.stdout);
    let applets = applets.lines().filter(|&applet| applet != "busybox");
    Ok(applets.fold(image, |image, applet| image.link(format!("bin/{applet}"), "busybox")))
}
