//! The cgroups of a node: one in each hierarchy, which the node sees as that hierarchy's root.
//!
//! On cgroup v1 they are below the caller's own, so its limits hold for pods too. Version 2 gives no
//! controllers to the children of a cgroup that has processes, so there the node's is below the root.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::refused;
use crate::{Error, Result, files};

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "muster-node-";
const NEEDED: [&str; 3] = ["cpu", "memory", "pids"];
const PATIENCE: Duration = Duration::from_secs(30);
/// Below a node's cgroup: its own processes, and the kubelet's `cgroupRoot`.
pub const DAEMONS: &str = "daemons";
pub const PODS: &str = "pods";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cgroup {
    /// Where its hierarchy is mounted.
    pub mount: PathBuf,
    pub path: PathBuf,
}

/// Refuses a machine that would have to be changed first.
pub fn check() -> Result<()> {
    let Ok(enabled) = fs::read_to_string(Path::new(ROOT).join("cgroup.subtree_control")) else {
        return choose().map(drop);
    };
    let off = switched_off(&enabled);
    if off.is_empty() { Ok(()) } else { Err(Error::Controllers { off }) }
}

/// As `cgroup.subtree_control` takes them.
fn switched_off(enabled: &str) -> String {
    let off = NEEDED.iter().filter(|&&name| !enabled.split_whitespace().any(|on| on == name));
    off.map(|name| format!("+{name}")).collect::<Vec<_>>().join(" ")
}

/// New names, in every hierarchy of this machine.
pub fn choose() -> Result<Vec<Cgroup>> {
    let read = |name: &str| files::read_text(&Path::new("/proc/self").join(name));
    let name = format!("{PREFIX}{:016x}", fastrand::u64(..));
    let chosen = place(&read("mountinfo")?, &read("cgroup")?, &name);
    if chosen.is_empty() {
        return Err(refused("find the cgroups")(io::Error::other(format!("none is mounted at {ROOT}"))));
    }
    Ok(chosen)
}

fn place(mountinfo: &str, membership: &str, name: &str) -> Vec<Cgroup> {
    let hierarchy = |line: &str| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let (mut mount, mut filesystem) = (mount.split(' ').skip(3), filesystem.split(' '));
        let (root, mount) = (mount.next()?, Path::new(mount.next()?));
        let (kind, options) = (filesystem.next()?, filesystem.nth(1)?);
        let own = membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let listed = |controller| options.split(',').any(|option| option == controller);
            match kind {
                "cgroup" => controllers.split(',').all(listed),
                _ => kind == "cgroup2" && controllers.is_empty(),
            }
            .then_some(Path::new(path))
        })?;
        let below = own.strip_prefix(root).ok().filter(|_| mount != Path::new(ROOT)).unwrap_or(Path::new(""));
        mount.starts_with(ROOT).then(|| Cgroup { mount: mount.into(), path: mount.join(below).join(name) })
    };
    // Of two mounts in one place, the later covers the earlier.
    let mut found: Vec<_> = mountinfo.lines().rev().filter_map(hierarchy).collect();
    found.sort_by(|a, b| a.mount.cmp(&b.mount));
    found.dedup_by(|a, b| a.mount == b.mount);
    found
}

pub fn create(cgroup: &Path) -> Result<()> {
    let make = || {
        for dir in [cgroup.to_owned(), cgroup.join(DAEMONS), cgroup.join(PODS)] {
            fs::create_dir(&dir)?;
            // On version 1 a new cpuset is empty, and admits no process.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if dir.join("tasks").exists() && dir.join(file).exists() {
                    fs::write(dir.join(file), fs::read(dir.with_file_name(file))?)?;
                }
            }
        }
        Ok::<_, io::Error>(())
    };
    make().map_err(refused(format!("create the cgroup {}", cgroup.display())))
}

/// Moves this process.
pub fn join(cgroup: &Path) -> Result<()> {
    fs::write(cgroup.join("cgroup.procs"), "0").map_err(refused(format!("join {}", cgroup.display())))
}

/// On version 2, hands every controller on to the children. No process may be in `cgroup` itself.
pub fn delegate(cgroup: &Path) -> Result<()> {
    for name in fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap_or_default().split_whitespace() {
        fs::write(cgroup.join("cgroup.subtree_control"), format!("+{name}"))
            .map_err(refused(format!("enable the {name} controller in {}", cgroup.display())))?;
    }
    Ok(())
}

/// Waits for the processes in them to be gone, which have been killed already.
pub async fn remove(cgroups: &[PathBuf]) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        // Every hierarchy gets its turn, since one may hold up the others until it is thawed.
        let failures = cgroups.iter().filter(|path| is_ours(path)).filter_map(|path| {
            remove_tree(path).err().map(|cause| Error::CgroupBusy { path: path.clone(), cause })
        });
        match failures.collect::<Vec<_>>().pop() {
            None => return Ok(()),
            Some(error) if Instant::now() > deadline => return Err(error),
            Some(_) => sleep(Duration::from_millis(25)).await,
        }
    }
}

/// Whatever a state file says, nothing else is removed.
fn is_ours(path: &Path) -> bool {
    path.starts_with(ROOT)
        && !path.components().any(|part| part == std::path::Component::ParentDir)
        && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

fn remove_tree(dir: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(dir) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    // On version 1 a frozen process cannot die, and runc freezes a container to update it.
    if dir.join("freezer.state").exists() {
        fs::write(dir.join("freezer.state"), "THAWED")?;
    }
    let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let outcomes: Vec<_> = children.map(|child| remove_tree(&child.path())).collect();
    outcomes.into_iter().collect::<io::Result<()>>().and_then(|()| fs::remove_dir(dir))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_below_its_caller_on_v1_and_below_the_root_on_v2() {
        let v1 = "24 1 0:22 / /sys/fs/cgroup ro - tmpfs tmpfs ro\n\
                  25 24 0:23 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
                  26 24 0:24 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
                  27 24 0:25 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
                  28 1 0:24 / /srv/other rw - cgroup cgroup rw,memory";
        let v2 = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        for (mounts, membership, expected) in [
            (
                v1,
                "3:memory:/box/job\n2:cpu,cpuacct:/\n0::/me",
                &["cpu,cpuacct/n", "memory/job/n", "unified/me/n"][..],
            ),
            (v2, "0::/user.slice/session-1.scope", &["n"]),
            (&format!("{v2}\n{v2}"), "0::/", &["n"]),
            ("1 0 8:1 / / rw - ext4 /dev/sda rw\ncut - short", "0::/", &[]),
        ] {
            let paths: Vec<_> = place(mounts, membership, "n").into_iter().map(|found| found.path).collect();
            assert_eq!(paths, expected.iter().map(|path| Path::new(ROOT).join(path)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn controllers_that_are_off_are_named() {
        assert_eq!(switched_off("cpuset cpu io memory pids\n"), "");
        assert_eq!(switched_off("cpuset memory\n"), "+cpu +pids");
    }

    #[test]
    fn only_a_nodes_cgroups_are_ever_removed() {
        assert!(is_ours(Path::new("/sys/fs/cgroup/cpu/muster-node-1")));
        for path in ["/sys/fs/cgroup/cpu", "/home/muster-node-1", "/sys/fs/cgroup/../../../muster-node-1"] {
            assert!(!is_ours(Path::new(path)), "{path}");
        }
    }
}
