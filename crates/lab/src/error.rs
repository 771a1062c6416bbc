//! What can go wrong. Each message is complete by itself: it gives the cause, then the next step.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}. {}", remedy(cause))]
    File { action: &'static str, path: PathBuf, cause: io::Error },

    #[error(
        "{program} is not in KUBEBUILDER_ASSETS or on PATH, and muster can fetch it only for Linux on x86-64. \
         Install or build it, and set KUBEBUILDER_ASSETS to the folder that holds it"
    )]
    NotInstalled { program: &'static str },
    #[error("Kubernetes 1.18 can be fetched only for Linux on x86-64. Run this on such a machine")]
    NoOldKubernetes,
    #[error("there is no home folder to keep the Kubernetes programs in. Set HOME")]
    NoCache,
    #[error(
        "MUSTER_CONDA_CHANNEL is not usable: {cause}. Set it to the name or the HTTP(S) URL of a conda-forge \
         mirror, or unset it"
    )]
    Channel { cause: String },
    #[error(
        "cannot fetch {package} from {server}: {cause}. Nothing was kept. Check the network and HTTPS_PROXY and \
         try again, set MUSTER_CONDA_CHANNEL to a conda-forge mirror, or set KUBEBUILDER_ASSETS to a folder that \
         holds {programs}"
    )]
    Download { package: String, server: String, programs: String, cause: String },
    #[error(
        "cannot unpack {package} into {dir}: {cause}. Free some space there, or set XDG_CACHE_HOME to another \
         folder, and try again"
    )]
    Unpack { package: String, dir: PathBuf, cause: io::Error },
    #[error(
        "{path} does not work: {cause}. Replace it, or take it out of KUBEBUILDER_ASSETS and PATH so that muster \
         fetches its own"
    )]
    BrokenProgram { path: PathBuf, cause: String },

    #[error("cannot start {name} ({program}): {cause}. Check that this program exists and may be run here")]
    Spawn { name: String, program: PathBuf, cause: io::Error },
    #[error("cannot stop process {pid}: {cause}. End it as the user who started it, then try again")]
    Stop { pid: u32, cause: io::Error },
    #[error(
        "{name} exited while starting. Its last words:\n{tail}\nFix that and try again; the whole log is {log}"
    )]
    Exited { name: String, tail: String, log: PathBuf },
    #[error(
        "{name} is not ready after {seconds} s: {cause}. Its last words:\n{tail}\nIf the machine is overloaded, \
         try again with fewer clusters; the whole log is {log}"
    )]
    NotReady { name: String, seconds: u64, cause: String, tail: String, log: PathBuf },
    #[error("{name} is already running, as process {pid}. Stop it first")]
    ProcessRunning { name: String, pid: u32 },

    #[error(
        "port {port} on 127.0.0.1, which this folder keeps for {name}, is not free: {cause}. Stop the program \
         that has it (`lsof -i :{port}` names it), or start afresh with `muster dev down --purge --dir {}`",
        quoted(dir)
    )]
    PortBusy { port: u16, name: String, dir: PathBuf, cause: io::Error },
    #[error("found no free port on 127.0.0.1: {cause}. Check that the loopback interface is up")]
    NoPort { cause: io::Error },
    #[error("cannot make certificates: {0}. Check that the system's random number source works")]
    Certificate(#[from] rcgen::Error),
    #[error("the credentials in {dir} are damaged: {cause}. Start afresh with `muster dev down --purge`")]
    Credentials { dir: PathBuf, cause: String },

    #[error("nodes run only on Linux. Leave out --nodes, or use a Linux virtual machine")]
    NodesNeedLinux,
    #[error("nodes need root, to make namespaces and cgroups. Run this with sudo, or leave out --nodes")]
    NodesNeedRoot,
    #[error("this command cannot start a node. Run `muster dev down` and then `muster dev up`")]
    NodesNotAllowed,
    #[error(
        "this machine lacks {programs}. On Debian or Ubuntu, run `apt-get install --no-install-recommends \
         {packages}`; elsewhere, put the same programs on PATH"
    )]
    MissingPackages { programs: String, packages: String },
    #[error(
        "cgroup controllers that pods need are switched off. Run `echo {off} >/sys/fs/cgroup/cgroup.subtree_control`; \
         in a container, first move its processes out of the root cgroup"
    )]
    Controllers { off: String },
    #[error(
        "cannot {action}: {cause}. Nodes need root's full rights over namespaces, mounts and cgroups; in a \
         container, run it privileged"
    )]
    Isolation { action: String, cause: io::Error },
    #[error("cannot relay the ports of {plane}: {cause}. Run `muster dev down` and then `muster dev up`")]
    Relay { plane: String, cause: io::Error },
    #[error("{name} exited, so the node has stopped: {last}. The whole log is {log}")]
    DaemonEnded { name: &'static str, last: String, log: PathBuf },
    #[error(
        "cannot remove the cgroup {path}: {cause}. Run `muster dev down` again as root, once the processes in its \
         cgroup.procs files have ended"
    )]
    CgroupBusy { path: PathBuf, cause: io::Error },

    #[error("{name:?} cannot be used as a name. Use up to 63 lower-case letters, digits and inner hyphens")]
    BadName { name: String },
    #[error("there is no control plane named {name:?} here. Choose one of: {known}")]
    UnknownPlane { name: String, known: String },
    #[error("another muster command is working in {dir}. Wait for it to finish, or choose another --dir")]
    Locked { dir: PathBuf },
    #[error(
        "a fleet is already running in {dir} ({running}). Keep using it, stop it with `muster dev down --dir {}`, \
         or choose another --dir",
        quoted(dir)
    )]
    AlreadyRunning { dir: PathBuf, running: String },
    #[error("{dir} is not empty and holds no muster fleet. Choose a new or empty folder with --dir")]
    Foreign { dir: PathBuf },
    #[error(
        "there is no fleet in {dir}. Check --dir, or start one with `muster dev up --dir {}`",
        quoted(dir)
    )]
    NoFleet { dir: PathBuf },
    #[error(
        "{path} was written by a newer muster (format {found}; this one reads up to {known}). Upgrade muster, or \
         choose another --dir"
    )]
    NewerFormat { path: PathBuf, found: u64, known: u64 },
    #[error("{path} is damaged: {cause}. Restore it, or end the fleet's processes and delete its folder")]
    DamagedState { path: PathBuf, cause: String },
}

impl Error {
    /// For `map_err` on a file operation.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match cause.kind() {
        StorageFull | QuotaExceeded => "Free some space and try again",
        PermissionDenied | ReadOnlyFilesystem => "Fix the permissions, or use a folder that you can write to",
        NotADirectory | AlreadyExists => "Move the file that is in the way, or use another folder",
        _ => "Check that path and try again",
    }
}

/// A path as it must be typed in a shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
