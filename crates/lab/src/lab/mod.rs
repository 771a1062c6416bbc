//! A locked folder with the processes that run in it.
//!
//! Whatever a [`Lab`] starts is under its guard and in its state file. So either it dies with the lab, or the lab
//! was released and a later command can find and stop it.

mod nodes;
mod planes;
mod registries;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::folder::{self, Folder, check_name};
use crate::process::{self, Guard, Lifetime, Process, log_tail};
use crate::{Error, Result, Snapshot, etcd, files, http, ports};

const START_LIMIT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(100);
const GRACE: Duration = Duration::from_secs(5);
/// Kubernetes' programs keep nothing that a kill could damage, and old API servers would wait for every watch.
const KUBERNETES_GRACE: Duration = Duration::from_secs(2);

/// Control planes, and the caller's own processes, in one folder.
///
/// Dropping a lab kills what it started, as does the death of this process, unless [`Lab::release`] came first. It
/// belongs to no async runtime, so tests can share one through a static.
#[derive(Debug)]
pub struct Lab {
    // Declared first so that the processes are gone before the ports and the lock are given up.
    guard: Guard,
    claims: Mutex<Vec<ports::Claim>>,
    folder: Mutex<Folder>,
    dir: PathBuf,
    fsync: bool,
    /// Held while etcd and the planes' files are set up.
    setup: tokio::sync::Mutex<()>,
    nodes: OnceLock<nodes::Nodes>,
}

impl Lab {
    /// A lab for a test: etcd skips fsync, and the folder goes when the processes do.
    pub fn temporary() -> Result<Self> {
        let parent = std::env::temp_dir();
        let dir = tempfile::Builder::new().prefix("muster-lab-").tempdir_in(&parent);
        let dir = dir.map_err(Error::file("create a folder in", &parent))?;
        let folder = Folder::create(dir.path())?;
        let guard = Guard::removing(folder.current.dir())?;
        let _ = dir.keep();
        Ok(Self::new(folder, guard).without_fsync())
    }

    /// For starting a fleet: `dir` is new, empty, or holds an earlier lab in which nothing is running.
    pub fn create(dir: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Folder::create(dir.as_ref())?, Guard::new()?))
    }

    /// For changing or stopping the fleet in `dir`. Processes that run already are not guarded.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Folder::open(dir.as_ref())?, Guard::new()?))
    }

    fn new(folder: Folder, guard: Guard) -> Self {
        let claims =
            folder.current.state.ports.values().filter_map(|&port| ports::claim(port).ok()).collect();
        let dir = folder.current.dir.clone();
        let (setup, nodes) = Default::default();
        Self { guard, claims: Mutex::new(claims), folder: Mutex::new(folder), dir, fsync: true, setup, nodes }
    }

    /// Makes etcd faster, at the price of its data if the machine crashes.
    pub fn without_fsync(mut self) -> Self {
        self.fsync = false;
        self
    }

    /// Absolute, with links resolved.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The planes, ports and processes as of now.
    pub fn snapshot(&self) -> Snapshot {
        self.folder.lock().current.clone()
    }

    /// Writes a file that only the owner can read and that [`Lab::purge`] removes, and returns its path.
    pub fn write_private(&self, file_name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        file_name.split('.').try_for_each(check_name)?;
        files::create_private_dir(&self.private_dir())?;
        let path = self.private_dir().join(file_name);
        files::write_private(&path, content)?;
        Ok(path)
    }

    /// Where [`Lab::write_private`] writes. The caller may keep anything else there too.
    pub fn private_dir(&self) -> PathBuf {
        self.folder.lock().current.private_dir()
    }

    /// The loopback port kept for `name`, chosen on first use.
    pub fn port(&self, name: &str) -> Result<u16> {
        check_name(name)?;
        self.reserve(name)
    }

    /// Starts and records a process of the caller's, after checking that the port of the same name, if there is
    /// one, is free.
    pub fn spawn(&self, name: &str, command: Command) -> Result<Process> {
        check_name(name)?;
        self.launch(name, command)
    }

    /// Waits until plain HTTP on the process's port answers `/readyz` with success.
    pub async fn wait_ready(&self, name: &str) -> Result<()> {
        let url = format!("http://127.0.0.1:{}/readyz", self.port(name)?);
        let client = http::loopback(None).build().map_err(http::describe);
        self.wait_until(name, || async { http::get(&client.clone()?, &url).await }).await.map(drop)
    }

    /// Repeats `probe`, whose error says what is still missing, until it succeeds. Fails with the end of the log as
    /// soon as the process exits, or after three minutes.
    pub async fn wait_until<T, F>(&self, name: &str, mut probe: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, String>>,
    {
        let snapshot = self.snapshot();
        let (process, log) = (snapshot.process(name), snapshot.log(name));
        let mut cause = "it does not answer".to_owned();
        let deadline = Instant::now() + START_LIMIT;
        let exit = async {
            while process.as_ref().is_some_and(Process::is_running) {
                sleep(POLL).await;
            }
        };
        let success = async {
            loop {
                match probe().await {
                    Ok(value) => return value,
                    Err(missing) => cause = missing,
                }
                sleep(POLL).await;
            }
        };
        let exited = tokio::select! {
            biased;
            () = exit => true,
            value = success => return Ok(value),
            () = tokio::time::sleep_until(deadline) => false,
        };
        let (name, tail) = (name.to_owned(), log_tail(&log));
        Err(if exited {
            Error::Exited { name, tail, log }
        } else {
            Error::NotReady { name, seconds: START_LIMIT.as_secs(), cause, tail, log }
        })
    }

    /// Stops the process gracefully, and says whether it was running.
    pub async fn stop(&self, name: &str) -> Result<bool> {
        let Some(process) = self.snapshot().process(name) else { return Ok(false) };
        process.stop(GRACE).await.map(|()| true)
    }

    /// Ends the process with SIGKILL, and says whether it was running.
    pub async fn kill(&self, name: &str) -> Result<bool> {
        let Some(process) = self.snapshot().process(name) else { return Ok(false) };
        process.kill().await.map(|()| true)
    }

    /// Stops every process, clients before their servers, and keeps the data. One that cannot be stopped does not
    /// spare the others.
    pub async fn shutdown(&self) -> Result<()> {
        let running = self.snapshot().running();
        let mut outcome = Ok(());
        for turn in [Turn::Caller, Turn::ControllerManager, Turn::ApiServer, Turn::Etcd] {
            let grace = if matches!(turn, Turn::Caller | Turn::Etcd) { GRACE } else { KUBERNETES_GRACE };
            let due = running.iter().filter(|(name, _)| Turn::of(name) == turn);
            let stops: Vec<_> = due.map(|(_, process)| process.stop(grace)).collect();
            outcome = join_all(stops).await.into_iter().fold(outcome, Result::and);
        }
        for plane in self.snapshot().state.cgroups.keys() {
            outcome = outcome.and(self.remove_cgroups(plane).await);
        }
        outcome
    }

    /// Stops every process and removes what the lab made, including the folder if it made that and it is empty.
    pub async fn purge(self) -> Result<()> {
        self.shutdown().await?;
        self.folder.lock().purge()
    }

    /// Lets the processes outlive this lab and this program, and unlocks the folder.
    pub fn release(self) {
        self.guard.release();
    }

    fn reserve(&self, name: &str) -> Result<u16> {
        let mut folder = self.folder.lock();
        if let Some(port) = folder.current.port(name) {
            return Ok(port);
        }
        let (port, claim) =
            ports::choose(|port| folder.current.state.ports.values().any(|&kept| kept == port))?;
        self.claims.lock().push(claim);
        folder.update(|state| state.ports.extend([(name.to_owned(), port)]))?;
        Ok(port)
    }

    fn launch(&self, name: &str, command: Command) -> Result<Process> {
        let snapshot = self.snapshot();
        if let (Some(port), None) = (snapshot.port(name), snapshot.process(name)) {
            self.check_port(name, port)?;
        }
        self.launch_unchecked(name, command)
    }

    fn launch_unchecked(&self, name: &str, command: Command) -> Result<Process> {
        let mut folder = self.folder.lock();
        if let Some(process) = folder.current.process(name) {
            return Err(Error::ProcessRunning { name: name.to_owned(), pid: process.pid() });
        }
        files::create_private_dir(&self.dir.join(folder::LOGS))?;
        let process =
            process::spawn(name, command, &folder.current.log(name), Lifetime::Guarded(&self.guard))?;
        folder.update(|state| state.processes.extend([(name.to_owned(), process.clone())]))?;
        Ok(process)
    }

    fn check_port(&self, name: &str, port: u16) -> Result<()> {
        ports::check_free(port).map_err(|cause| Error::PortBusy {
            port,
            name: name.to_owned(),
            dir: self.dir.clone(),
            cause,
        })
    }
}

/// When a process is stopped. An API server that outlived etcd would hang, retrying its last writes.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Caller,
    ControllerManager,
    ApiServer,
    Etcd,
}

impl Turn {
    fn of(name: &str) -> Self {
        match name.split_once('.') {
            None => Self::Caller,
            Some(_) if name == etcd::SERVER => Self::Etcd,
            // It carries the API server's connections to etcd.
            Some((plane, _)) if name == crate::node::network_name(plane) => Self::Etcd,
            Some((plane, _)) if name == crate::plane::api_server_name(plane) => Self::ApiServer,
            Some(_) => Self::ControllerManager,
        }
    }
}
