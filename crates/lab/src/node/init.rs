//! Process 1 of a node: it arranges a private view of the machine, starts the daemons and reaps orphans.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::Mode;
use rustix::mount::{self, MountFlags, MountPropagationFlags as Propagation, UnmountFlags};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::UnshareFlags;
use tokio::signal::unix::{SignalKind, signal};

use super::configuration::{self, BIN, HOME};
use super::network::{Network, unshare};
use super::{PLAN, Plan, cgroups, dir_of, name_of, refused};
use crate::process::{START_MARK, log_tail};
use crate::{Error, Result, Snapshot, files, programs};

/// The kubelet overwrites these settings of the whole machine unless it reads these values.
const KERNEL_SETTINGS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

/// The `keeper` role. It returns only when nothing is left in the PID namespace.
pub async fn keep(init: Command) -> Result<()> {
    let mut stop = signal(SignalKind::terminate()).map_err(refused("handle signals"))?;
    unshare(UnshareFlags::NEWPID)?;
    let mut init = tokio::process::Command::from(init).spawn().map_err(refused("start the node"))?;
    tokio::select! {
        // It has said why, and that should stay the end of the log.
        _ = init.wait() => Ok(()),
        _ = stop.recv() => init.kill().await.map_err(refused("stop the node")),
    }
}

/// The `init` role. It ends, and the node with it, when one of the daemons does.
pub fn run(lab: &Path, plane: &str) -> Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(refused("run a node")(io::Error::other("only `muster dev up --nodes` starts one")));
    }
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .map_err(refused("follow the keeper"))?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let snapshot = Snapshot::read(lab)?;
    let dir = dir_of(snapshot.dir(), plane);
    let plan: Plan = serde_json::from_str(&files::read_text(&dir.join(PLAN))?)
        .map_err(|error| Error::DamagedState { path: dir.join(PLAN), cause: error.to_string() })?;

    // The lab's folder may be about to go out of sight.
    let mut daemons = Vec::new();
    for (name, args) in configuration::daemons() {
        let log = snapshot.log(&format!("{plane}.{name}"));
        daemons.push((Daemon { name, output: files::append_private(&log)?, log }, args));
    }

    Network::of(&snapshot, plane)?.enter().map_err(refused("enter the node's network"))?;
    plan.cgroups.iter().try_for_each(|cgroup| cgroups::join(&cgroup.path))?;
    unshare(UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC | UnshareFlags::NEWCGROUP)?;
    for cgroup in &plan.cgroups {
        cgroups::join(&cgroup.path.join(cgroups::DAEMONS))?;
        cgroups::delegate(&cgroup.path)?;
        cgroups::delegate(&cgroup.path.join(cgroups::PODS))?;
    }
    rustix::system::sethostname(name_of(plane).as_bytes()).map_err(refused("name the node"))?;
    arrange_mounts(&dir, &plan).map_err(refused("arrange the node's mounts"))?;

    let mut running = Vec::new();
    for (daemon, args) in daemons {
        running.push((daemon.start(&args)?, daemon));
        // A kubelet that finds no runtime exits.
        while UnixStream::connect("/run/containerd/containerd.sock").is_err() {
            reap(&running, WaitOptions::NOHANG)?;
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    loop {
        reap(&running, WaitOptions::empty())?;
    }
}

struct Daemon {
    name: &'static str,
    log: PathBuf,
    output: File,
}

impl Daemon {
    fn start(&self, args: &[String]) -> Result<Pid> {
        let program = Path::new(BIN).join(self.name);
        let start = || {
            writeln!(&self.output, "\n{START_MARK}{}", self.name)?;
            let path = std::iter::once(PathBuf::from(BIN)).chain(programs::system_path());
            let mut command = Command::new(&program);
            // Without the caller's proxy settings, among others.
            command.args(args).env_clear().env("PATH", std::env::join_paths(path).map_err(io::Error::other)?);
            command.stdin(Stdio::null()).stdout(self.output.try_clone()?).stderr(self.output.try_clone()?);
            command.spawn().map(|child| Pid::from_child(&child))
        };
        start().map_err(|cause| Error::Spawn { name: self.name.into(), program: program.clone(), cause })
    }
}

fn reap(running: &[(Pid, Daemon)], options: WaitOptions) -> Result<()> {
    let ended = rustix::io::retry_on_intr(|| rustix::process::wait(options)).map_err(refused("wait"))?;
    let Some((_, daemon)) = running.iter().find(|(pid, _)| ended.is_some_and(|(ended, _)| ended == *pid))
    else {
        return Ok(());
    };
    let tail =
        log_tail(Path::new(&format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&daemon.output))));
    let last = tail.lines().last().unwrap_or_default().trim().to_owned();
    Err(Error::DaemonEnded { name: daemon.name, last, log: daemon.log.clone() })
}

/// Gives the node its own `/proc`, `/run`, `/var/lib`, `/var/log` and cgroup roots, where its programs have
/// fixed paths on which two nodes would collide.
fn arrange_mounts(dir: &Path, plan: &Plan) -> io::Result<()> {
    mount::mount_change("/", Propagation::PRIVATE | Propagation::REC)?;
    mount::mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?;

    // The new `/run` is filled before it covers anything, since a program or the folder may be under the old.
    let run = dir.join("run");
    let staged = |path: &str| run.join(path.trim_start_matches("/run/"));
    fs::create_dir_all(&run)?;
    mount::mount("tmpfs", &run, "tmpfs", MountFlags::empty(), c"mode=755")?;
    bind(dir, &staged(HOME))?;
    for (name, program) in &plan.programs {
        bind(program, &staged(BIN).join(name))?;
    }
    for (name, value) in KERNEL_SETTINGS {
        let stand_in = run.join(name.replace('/', "."));
        fs::write(&stand_in, value)?;
        mount::mount_bind(stand_in, Path::new("/proc/sys").join(name))?;
    }
    for cgroup in &plan.cgroups {
        bind(&cgroup.path, &run.join("cgroup"))?;
        mount::unmount(&cgroup.mount, UnmountFlags::DETACH)?;
        mount::mount_move(run.join("cgroup"), &cgroup.mount)?;
    }
    mount::mount_move(&run, "/run")?;
    for name in ["var/lib", "var/log"] {
        let own = Path::new(HOME).join(name);
        fs::create_dir_all(&own)?;
        mount::mount_bind(own, Path::new("/").join(name))?;
    }
    // The kubelet needs shared mounts. Their ties to the machine's were cut above.
    Ok(mount::mount_change("/", Propagation::SHARED | Propagation::REC)?)
}

fn bind(source: &Path, target: &Path) -> io::Result<()> {
    let attempt = || {
        if source.is_dir() {
            fs::create_dir_all(target)?;
        } else {
            fs::create_dir_all(target.parent().unwrap_or(target))?;
            File::create(target)?;
        }
        Ok(mount::mount_bind(source, target)?)
    };
    attempt().map_err(|cause: io::Error| io::Error::other(format!("{}: {cause}", source.display())))
}
