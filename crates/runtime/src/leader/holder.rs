//! Who holds a lease: `host_table_pid_nonce`.
//!
//! `table` names one process table on one boot of one machine. A candidate that shares it can see
//! that the holder has exited, so a crashed process that is started again leads at once instead of
//! waiting out its own lease. In any doubt the holder is taken to be alive.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

pub fn identity() -> String {
    let system = rustix::system::uname();
    let (host, table) = (system.nodename().to_string_lossy(), process_table().unwrap_or_default());
    format!("{host}_{table}_{}_{:08x}", std::process::id(), fastrand::u32(..))
}

pub fn has_exited(holder: &str) -> bool {
    let mut parts = holder.rsplit('_').skip(1);
    let (Some(pid), Some(table)) =
        (parts.next().and_then(|pid| Pid::from_raw(pid.parse::<u32>().ok()?.try_into().ok()?)), parts.next())
    else {
        return false;
    };
    process_table().as_deref() == Some(table)
        && (test_kill_process(pid) == Err(Errno::SRCH) || is_zombie(pid))
}

fn process_table() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{}.{}", boot.trim(), fs::metadata("/proc/self/ns/pid").ok()?.ino()))
}

fn is_zombie(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap_or_default();
    status.lines().any(|line| line.starts_with("State:\tZ"))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_an_ended_process_of_this_machine_counts_as_exited() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let table = process_table().unwrap();
        assert!(has_exited(&format!("my_host_{table}_{}_0", child.id())));
        for alive in
            [identity(), format!("host_elsewhere.1_{}_0", child.id()), "go-agent_5f3c".into(), String::new()]
        {
            assert!(!has_exited(&alive), "{alive}");
        }
    }
}
