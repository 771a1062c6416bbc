//! What a node needs from the machine, checked before anything is fetched or started.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::cgroups;
use crate::programs::{CNI_PLUGINS, Program, find_installed};
use crate::{Error, Result, registry};

/// Programs that conda-forge lacks, or builds against its own libraries, with their Debian packages.
const FROM_THE_SYSTEM: &[(&str, &str)] = &[
    ("busybox", "busybox-static"),
    ("containerd", "containerd"),
    ("containerd-shim-runc-v2", "containerd"),
    (registry::PROGRAM, registry::PROGRAM),
    ("ip", "iproute2"),
    ("iptables", "iptables"),
    ("mount", "mount"),
    ("runc", "runc"),
];

/// Proof that this machine can run nodes.
#[derive(Clone, Debug)]
pub struct Requirements {
    /// Statically linked, so it runs in an image by itself.
    pub busybox: PathBuf,
    installed: BTreeMap<&'static str, PathBuf>,
}

impl Requirements {
    pub fn check() -> Result<Self> {
        if !cfg!(target_os = "linux") {
            return Err(Error::NodesNeedLinux);
        }
        if !rustix::process::geteuid().is_root() {
            return Err(Error::NodesNeedRoot);
        }
        let usable = |name: &str| find_installed(name).filter(|path| name != "busybox" || is_static(path));
        let installed = gather(usable)?;
        cgroups::check()?;
        Ok(Self { busybox: installed["busybox"].clone(), installed })
    }

    /// What runs inside a node, by name, after fetching what is missing.
    pub(crate) async fn programs(&self) -> Result<BTreeMap<String, PathBuf>> {
        let mut programs = BTreeMap::new();
        for name in ["containerd", "containerd-shim-runc-v2", "runc"] {
            programs.insert(name.to_owned(), self.installed[name].clone());
        }
        for program in [Program::Kubelet, Program::KubeProxy] {
            programs.insert(program.file_name().to_owned(), program.find().await?);
        }
        let plugin = Program::CniPlugins.find().await?;
        programs.extend(CNI_PLUGINS.iter().map(|&name| (name.to_owned(), plugin.with_file_name(name))));
        Ok(programs)
    }
}

/// Finds them all, or names all that are missing at once.
fn gather(find: impl Fn(&str) -> Option<PathBuf>) -> Result<BTreeMap<&'static str, PathBuf>> {
    let (mut found, mut programs, mut packages) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
    for &(name, package) in FROM_THE_SYSTEM {
        if let Some(path) = find(name) {
            found.insert(name, path);
        } else {
            programs.push(if name == "busybox" { "a statically linked busybox" } else { name });
            packages.insert(package);
        }
    }
    if programs.is_empty() {
        return Ok(found);
    }
    Err(Error::MissingPackages {
        programs: programs.join(", "),
        packages: Vec::from_iter(packages).join(" "),
    })
}

/// A dynamically linked program names its loader within its first page.
fn is_static(program: &Path) -> bool {
    std::fs::read(program).is_ok_and(|bytes| {
        bytes.starts_with(b"\x7fELF") && !bytes.windows(4).take(4096).any(|window| window == b"/ld-")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_command_installs_exactly_what_is_missing() {
        assert_eq!(gather(|name| Some(name.into())).unwrap().len(), FROM_THE_SYSTEM.len());
        let lacking = |name: &str| name.starts_with("containerd") || name == "busybox";
        let message = gather(|name| (!lacking(name)).then(|| name.into())).unwrap_err().to_string();
        assert!(message.contains("`apt-get install --no-install-recommends busybox-static containerd`"));
    }

    #[test]
    fn a_program_that_needs_a_loader_is_not_static() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (content, expected) in
            [("\x7fELF..code", true), ("\x7fELF../lib64/ld-linux-x86-64.so.2", false), ("#!/bin/sh", false)]
        {
            std::fs::write(&file, content).unwrap();
            assert_eq!(is_static(file.path()), expected, "{content}");
        }
    }
}
