//! Finds the Kubernetes programs, and fetches those that are missing.
//!
//! Each program is looked for in `KUBEBUILDER_ASSETS`, then on `PATH`, then in the user's cache folder, which is
//! filled from pinned conda-forge packages. The search is per program because envtest's assets have no controller
//! manager. `MUSTER_CONDA_CHANNEL` names a mirror to fetch from.

mod cache;
mod download;
mod pins;
#[cfg(test)]
mod tests;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use rustix::fs::Access;

use crate::{Error, Result};

pub(crate) const CNI_PLUGINS: &[&str] = &["host-local", "loopback", "portmap", "ptp"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Etcd,
    ApiServer,
    ControllerManager,
    Kubectl,
    Scheduler,
    Kubelet,
    KubeProxy,
    /// One of the network plugins that a node uses. The others are beside it.
    CniPlugins,
    /// Only tests use it, to sign images.
    Cosign,
    /// Only tests use it, to install the charts.
    Helm,
    /// Only tests use it, to scrape the hub and load its alert rules.
    Prometheus,
    /// Only tests use it, as a store for reports.
    Minio,
    /// Exactly Kubernetes 1.18, so never an installed copy.
    ApiServer1_18,
    /// Exactly Kubernetes 1.18, so never an installed copy.
    ControllerManager1_18,
}

impl Program {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer | Self::ApiServer1_18 => "kube-apiserver",
            Self::ControllerManager | Self::ControllerManager1_18 => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
            Self::CniPlugins => "host-local",
            Self::Cosign => "cosign",
            Self::Helm => "helm",
            Self::Prometheus => "prometheus",
            Self::Minio => "minio",
        }
    }

    /// The absolute path of the program. A download shows its progress on standard error.
    pub async fn find(self) -> Result<PathBuf> {
        if let Some(path) = self.installed() {
            return Ok(path);
        }
        if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            let missing = Error::NotInstalled { program: self.file_name() };
            return Err(if self.is_exact() { Error::NoOldKubernetes } else { missing });
        }
        let cache = etcetera::choose_base_strategy().map_err(|_| Error::NoCache)?.cache_dir();
        let cache = std::path::absolute(cache).map_err(|_| Error::NoCache)?.join("muster/programs");
        let channel = env::var("MUSTER_CONDA_CHANNEL").ok().filter(|channel| !channel.is_empty());
        let source = download::Source::new(channel.as_deref().unwrap_or("conda-forge"))?;
        Ok(cache::ensure(&cache, &pins::package_of(self), &source).await?.join(self.file_name()))
    }

    /// The copy in `KUBEBUILDER_ASSETS` or on `PATH`, if there is one that may be used.
    pub fn installed(self) -> Option<PathBuf> {
        self.search(env::var_os("KUBEBUILDER_ASSETS"), env::var_os("PATH"))
    }

    fn search(self, assets: Option<OsString>, path: Option<OsString>) -> Option<PathBuf> {
        if self.is_exact() {
            return None;
        }
        let dirs = assets.map(PathBuf::from).into_iter().chain(path.iter().flat_map(env::split_paths));
        dirs.filter_map(|dir| Some(std::path::absolute(dir).ok()?.join(self.file_name())))
            .find(|file| is_executable(file))
    }

    fn is_exact(self) -> bool {
        matches!(self, Self::ApiServer1_18 | Self::ControllerManager1_18)
    }
}

/// PATH, and the administrator's folders that it often lacks.
pub(crate) fn system_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .filter(|dir| dir.is_absolute())
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .collect()
}

/// A program that only the system's packages supply.
pub(crate) fn find_installed(name: &str) -> Option<PathBuf> {
    system_path().into_iter().map(|dir| dir.join(name)).find(|file| is_executable(file))
}

fn is_executable(file: &Path) -> bool {
    file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok()
}
