//! Kills children when their starter goes away, even by SIGKILL.
//!
//! A small shell, the watchdog, reads a pipe that only the starter can write. The kernel closes that pipe however
//! the starter ends, and the watchdog then kills the process groups it was told about. `PR_SET_PDEATHSIG` cannot
//! do this: it follows the starting thread rather than the process, and the starter cannot take it back.

use std::io::{self, PipeWriter, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Process, adopt, start_in_session};
use crate::{Error, Result};

const SHELL: &str = "/bin/sh";

/// `$1` is a scratch folder to remove, or empty. Ended groups are dropped from the list, as their ids get reused.
const WATCHDOG: &str = r#"trap '' HUP INT TERM
starting= groups=
while read -r verb ids; do
  case $verb in
    starting) starting=$ids ;;
    watch) starting= groups=$ids ;;
    release) exit ;;
    *) break ;;
  esac
done
for id in $starting $groups; do kill -s KILL -- "-$id"; done
[ -z "$1" ] || command -p rm -rf -- "$1" || { command -p sleep 1; command -p rm -rf -- "$1"; }"#;

/// Processes started under a guard are killed if it is dropped, or this process dies, before [`Guard::release`].
#[derive(Debug)]
pub struct Guard {
    watchdog: Child,
    watched: Arc<Mutex<Watched>>,
}

#[derive(Debug)]
struct Watched {
    pipe: Arc<PipeWriter>,
    processes: Vec<Process>,
    dismissed: bool,
}

impl Watched {
    fn tell(&self, line: &str) -> io::Result<()> {
        if self.dismissed {
            return Ok(());
        }
        (&*self.pipe)
            .write_all(format!("{line}\n").as_bytes())
            .map_err(|_| io::Error::other("the shell that clears up after this command has been killed"))
    }

    fn publish(&self) -> io::Result<()> {
        self.tell(&self.processes.iter().fold("watch".to_owned(), |line, p| format!("{line} {}", p.pid())))
    }

    fn dismiss(&mut self, verb: &str) {
        // A watchdog that cannot be told is gone already.
        let _ = self.tell(verb);
        self.dismissed = true;
    }
}

impl Guard {
    pub fn new() -> Result<Self> {
        Self::removing(Path::new(""))
    }

    /// A guard that also removes `scratch`, an absolute path, once its processes are killed.
    pub(crate) fn removing(scratch: &Path) -> Result<Self> {
        let start = || {
            let (reader, writer) = io::pipe()?;
            let mut shell = Command::new(SHELL);
            shell.args(["-c", WATCHDOG, "muster-watchdog"]).arg(scratch).current_dir("/");
            shell.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
            let watched = Watched { pipe: Arc::new(writer), processes: Vec::new(), dismissed: false };
            Ok(Self { watchdog: start_in_session(shell, None)?, watched: Arc::new(Mutex::new(watched)) })
        };
        start().map_err(|cause| Error::Spawn { name: "the watchdog".into(), program: SHELL.into(), cause })
    }

    /// Lets all the guarded processes live on, in one step.
    pub fn release(self) {
        let mut watched = self.watched.lock();
        watched.dismiss("release");
        watched.processes.clear();
    }

    pub(super) fn of_this_process() -> Result<&'static Self> {
        static GUARD: OnceLock<Guard> = OnceLock::new();
        match GUARD.get() {
            Some(guard) => Ok(guard),
            None => Self::new().map(|guard| GUARD.get_or_init(|| guard)),
        }
    }

    pub(super) fn spawn(&self, command: Command) -> io::Result<Process> {
        // Held throughout, so that the child's announcement is not withdrawn by another thread's list.
        let mut watched = self.watched.lock();
        let shared = Arc::downgrade(&self.watched);
        let forget = move |ended: &Process| {
            if let Some(shared) = shared.upgrade() {
                let mut watched = shared.lock();
                watched.processes.retain(|process| process != ended);
                let _ = watched.publish();
            }
        };
        let started =
            start_in_session(command, Some(watched.pipe.clone())).and_then(|child| adopt(child, forget));
        watched.processes.extend(started.as_ref().ok().cloned());
        watched.publish()?;
        started
    }
}

impl Drop for Guard {
    /// Returns once the processes are gone, so that their ports and files are free.
    fn drop(&mut self) {
        let processes = std::mem::take(&mut self.watched.lock().processes);
        for process in processes.iter().rev() {
            let _ = process.send_kill();
        }
        let _ = self.watched.lock().publish();
        let deadline = Instant::now() + Duration::from_secs(5);
        while processes.iter().any(Process::is_running) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.watched.lock().dismiss("finish");
        let _ = self.watchdog.wait();
    }
}
