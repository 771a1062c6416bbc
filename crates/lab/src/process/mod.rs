//! Child processes that can be found again by a later command, and that are never left behind by accident.
//!
//! Every child gets a session of its own, no input, and a log file for its output, so it never holds the
//! caller's terminal or pipes. What ends it is decided by its [`Lifetime`] alone.

mod guard;
mod log;
mod record;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

pub use guard::Guard;
pub(crate) use log::START_MARK;
pub use log::log_tail;
pub use record::Process;

use crate::{Error, Result, files};

#[derive(Clone, Copy, Debug)]
pub enum Lifetime<'a> {
    /// Outlives this process and its terminal.
    Detached,
    /// Dies with this process, however that ends, and whichever thread started it.
    Tied,
    /// Tied, and killed when the guard is dropped, until [`Guard::release`] makes it detached.
    Guarded(&'a Guard),
}

/// Starts `command` with its output appended to `log`. `name` is for the log and for error messages.
pub fn spawn(name: &str, mut command: Command, log: &Path, lifetime: Lifetime<'_>) -> Result<Process> {
    let mut output = files::append_private(log)?;
    writeln!(output, "\n{START_MARK}{name}").map_err(Error::file("write", log))?;
    let errors = output.try_clone().map_err(Error::file("open", log))?;
    command.stdin(Stdio::null()).stdout(output).stderr(errors);

    let program = PathBuf::from(command.get_program());
    match lifetime {
        Lifetime::Detached => start_in_session(command, None).and_then(|child| adopt(child, |_| ())),
        Lifetime::Tied => Guard::of_this_process()?.spawn(command),
        Lifetime::Guarded(guard) => guard.spawn(command),
    }
    .map_err(|cause| Error::Spawn { name: name.to_owned(), program, cause })
}

/// The child announces itself to `watchdog` before `exec`, so there is no moment at which it runs unwatched.
#[allow(unsafe_code, reason = "stable Rust offers `setsid` for a child only through `pre_exec`")]
fn start_in_session(mut command: Command, watchdog: Option<Arc<io::PipeWriter>>) -> io::Result<Child> {
    let prepare = move || {
        let pid = rustix::process::setsid()?;
        if let Some(pipe) = &watchdog {
            let mut buffer = [0; 32];
            let mut unused = &mut buffer[..];
            writeln!(unused, "starting {}", pid.as_raw_nonzero())?;
            let unused = unused.len();
            rustix::io::write(pipe, &buffer[..buffer.len() - unused])?;
        }
        Ok(())
    };
    // SAFETY: between `fork` and `exec` the closure formats a number on the stack and calls `setsid` and
    // `write`, which are async-signal-safe. It neither allocates nor locks.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// Records a child and reaps it when it ends. A thread does that, since the child may outlive any async runtime.
fn adopt(mut child: Child, ended: impl FnOnce(&Process) + Send + 'static) -> io::Result<Process> {
    let process = Process::identify(child.id()).inspect_err(|_| {
        let _ = child.kill().and_then(|()| child.wait());
    })?;
    let record = process.clone();
    let reaper = std::thread::Builder::new().name("reaper".into()).spawn(move || {
        let _ = child.wait();
        ended(&record);
    });
    reaper.inspect_err(|_| drop(process.send_kill()))?;
    Ok(process)
}
