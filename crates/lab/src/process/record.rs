//! The identity of a process, in a form that can be stored.
//!
//! A pid alone may come to mean another process, so every signal is preceded by a check of the start time and the
//! boot. Zombies count as dead, because many containers have nothing that reaps them.

use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

const KILL_PATIENCE: Duration = Duration::from_secs(10);

/// One run of one program. Dropping it does nothing to the process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pid: u32,
    start_time: String,
    boot_id: String,
}

impl Process {
    pub(super) fn identify(pid: u32) -> io::Result<Self> {
        let seen =
            observe(pid).ok_or_else(|| io::Error::other("the system's process table cannot be read"))?;
        Ok(Self { pid, start_time: seen.start_time, boot_id: boot_id() })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn is_running(&self) -> bool {
        observe(self.pid).is_some_and(|seen| !seen.dead && seen.start_time == self.start_time)
            && self.boot_id == boot_id()
    }

    /// SIGTERM, and SIGKILL if the process outlasts `grace`. Returns once it is gone.
    pub async fn stop(&self, grace: Duration) -> Result<()> {
        self.signal(|pid| kill_process(pid, Signal::TERM))?;
        self.wait(grace).await;
        self.kill().await
    }

    /// SIGKILL, for its children too. Returns once it is gone.
    pub async fn kill(&self) -> Result<()> {
        self.send_kill()?;
        if self.wait(KILL_PATIENCE).await {
            return Ok(());
        }
        Err(Error::Stop { pid: self.pid, cause: io::Error::other("it is still there after SIGKILL") })
    }

    /// Whether the process ended within `limit`.
    pub async fn wait(&self, limit: Duration) -> bool {
        let start = Instant::now();
        while self.is_running() {
            if start.elapsed() >= limit {
                return false;
            }
            sleep(Duration::from_millis(10)).await;
        }
        true
    }

    pub(super) fn send_kill(&self) -> Result<()> {
        self.signal(|pid| kill_process_group(pid, Signal::KILL))
    }

    fn signal(&self, send: impl FnOnce(Pid) -> rustix::io::Result<()>) -> Result<()> {
        // To `kill`, group 1 means every process. No child of ours has that pid, whatever a state file says.
        let pid = i32::try_from(self.pid).ok().filter(|&pid| pid > 1).and_then(Pid::from_raw);
        match pid.filter(|_| self.is_running()).map(send) {
            None | Some(Ok(()) | Err(Errno::SRCH)) => Ok(()),
            Some(Err(errno)) => Err(Error::Stop { pid: self.pid, cause: errno.into() }),
        }
    }
}

#[derive(Debug, PartialEq)]
struct Observed {
    start_time: String,
    dead: bool,
}

fn observe(pid: u32) -> Option<Observed> {
    if cfg!(target_os = "linux") {
        return parse_stat(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?));
    }
    let mut ps = std::process::Command::new("/bin/ps");
    ps.args(["-o", "stat=", "-o", "lstart=", "-p", &pid.to_string()]).envs([("LC_ALL", "C"), ("TZ", "UTC")]);
    let output = String::from_utf8(ps.output().ok()?.stdout).ok()?;
    let (state, start_time) = output.trim().split_once(' ')?;
    Some(Observed { start_time: start_time.trim().to_owned(), dead: state.starts_with('Z') })
}

fn parse_stat(stat: &str) -> Option<Observed> {
    // The program's name comes second, in parentheses, and may hold anything.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let (state, threads, start_time) = (*fields.first()?, *fields.get(17)?, *fields.get(19)?);
    // The main thread shows as a zombie while the others are still exiting, and they keep the sockets open.
    let dead = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
    Some(Observed { start_time: start_time.to_owned(), dead })
}

/// Empty outside Linux, where start times are dates and so differ between boots anyway.
fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zombie_is_dead_once_its_last_thread_is() {
        for (state, threads, dead) in [("S", 9, false), ("Z", 3, false), ("Z", 1, true)] {
            let stat =
                format!("77 (a) R (b) {state} 1 77 77 0 -1 4 9 0 0 0 1 2 0 0 20 0 {threads} 0 4242 8 9");
            assert_eq!(parse_stat(&stat), Some(Observed { start_time: "4242".into(), dead }));
        }
        assert_eq!(parse_stat("77 (cut) S 1"), None);
    }
}
