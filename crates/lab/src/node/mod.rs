//! A real node for a plane: a kubelet, containerd and kube-proxy in namespaces of their own.
//!
//! A node is two recorded processes, both of them the caller's own program run as a [`Helper`]:
//!
//! - `network` holds a network namespace and relays ports in and out. The plane's API server runs in it
//!   too, which is how it reaches the kubelet, webhooks and Services.
//! - `keeper` holds a PID namespace, whose process 1 is `init`. When that ends the kernel ends every daemon,
//!   shim and container, and their mounts go with them.
//!
//! Only cgroups outlast the processes, so they are recorded before they are made.

pub(crate) mod cgroups;
pub(crate) mod configuration;
#[cfg(target_os = "linux")]
mod init;
#[cfg(target_os = "linux")]
pub(crate) mod network;
mod requirements;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use requirements::Requirements;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, folder};

/// The fleet's registry, as image references spell it on every node.
pub const REGISTRY: &str = "127.0.0.1:5000";
/// The name of that registry for [`crate::RegistrySpec::new`].
pub const REGISTRY_NAME: &str = "images";
/// The repository in it from which nodes take each pod's sandbox.
pub const PAUSE_IMAGE: &str = "pause:latest";

/// Every node has the same address, since none can see another.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 99, 0, 1);
pub(crate) const API_SERVICE: (Ipv4Addr, u16) = (Ipv4Addr::new(10, 96, 0, 1), 443);
pub(crate) const SERVICE_RANGE: &str = "10.96.0.0/16";
const POD_RANGE: &str = "10.244.0.0/24";
const PLAN: &str = "plan.json";

/// A command line that ends up in [`help`], which is given the folder, a role and a plane.
#[derive(Clone, Debug)]
pub struct Helper {
    pub program: PathBuf,
    pub args: Vec<OsString>,
}

impl Helper {
    pub(crate) fn command(&self, role: &str, plane: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).args([role, plane]).current_dir("/");
        command
    }
}

/// Runs one of a node's own processes until it is stopped. It must be called on the only thread.
pub async fn help(helper: &Helper, dir: &Path, role: &str, plane: &str) -> Result<()> {
    crate::Snapshot::read(dir)?.spec(plane)?;
    match role {
        #[cfg(target_os = "linux")]
        "network" => network::run(dir, plane),
        #[cfg(target_os = "linux")]
        "keeper" => init::keep(helper.command("init", plane)).await,
        #[cfg(target_os = "linux")]
        "init" => init::run(dir, plane),
        _ => Err(Error::BadName { name: role.to_owned() }),
    }
}

/// What `init` needs that the folder's state does not say.
#[derive(Debug, Serialize, Deserialize)]
struct Plan {
    /// By the name that each has inside the node.
    programs: BTreeMap<String, PathBuf>,
    cgroups: Vec<cgroups::Cgroup>,
}

pub(crate) fn dir_of(lab: &Path, plane: &str) -> PathBuf {
    lab.join(folder::PLANES).join(plane).join("node")
}

/// The name of the Node object.
pub fn name_of(plane: &str) -> String {
    format!("{plane}-node")
}

pub(crate) fn keeper_name(plane: &str) -> String {
    format!("{plane}.node")
}

pub(crate) fn network_name(plane: &str) -> String {
    format!("{plane}.network")
}

/// For `map_err` on a step that needs the kernel's consent.
fn refused<E: Into<std::io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Error {
    move |cause| Error::Isolation { action: action.into(), cause: cause.into() }
}

#[cfg(not(target_os = "linux"))]
pub(crate) mod network {
    use super::*;

    pub struct Network;

    impl Network {
        pub fn of(_: &crate::Snapshot, _: &str) -> Result<Self> {
            Err(Error::NodesNeedLinux)
        }

        pub fn host(self, _: &mut Command) {}

        pub fn dial(&self, _: (Ipv4Addr, u16)) -> std::io::Result<()> {
            Err(std::io::ErrorKind::Unsupported.into())
        }
    }
}
