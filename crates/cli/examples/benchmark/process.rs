//! What a process has used, as Linux reports it.

use std::process::Command;

use crate::Result;

/// Anonymous resident memory in MiB, which leaves out the mapped binary.
pub fn memory(pid: u32) -> Result<f64> {
    mebibytes(pid, "RssAnon:")
}

/// The most that has been resident so far, in MiB, with the mapped binary.
pub fn peak_memory(pid: u32) -> Result<f64> {
    mebibytes(pid, "VmHWM:")
}

fn mebibytes(pid: u32, field: &str) -> Result<f64> {
    let status = read(pid, "status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(kib.ok_or(format!("this kernel does not report {field}"))?.parse::<f64>()? / 1024.0)
}

pub fn descriptors(pid: u32) -> Result<usize> {
    Ok(std::fs::read_dir(format!("/proc/{pid}/fd"))?.count())
}

/// User and system time of all threads, in seconds.
pub fn cpu(pid: u32) -> Result<f64> {
    seconds(pid, 11)
}

/// The same for the first thread alone, which is all of a muster role, and to the nanosecond.
pub fn exact_cpu(pid: u32) -> Result<f64> {
    Ok(read(pid, "schedstat")?.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9)
}

/// User and system time of all the children that this process has waited for.
pub fn cpu_of_children() -> Result<f64> {
    seconds(std::process::id(), 13)
}

/// The binary that was built with this program.
pub fn muster() -> Result<std::path::PathBuf> {
    let found = std::env::current_exe()?.ancestors().nth(2).map(|folder| folder.join("muster"));
    Ok(found
        .filter(|path| path.exists())
        .ok_or("the muster binary is missing; build with --bins --examples")?)
}

/// Runs a command that must succeed, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        let program = command.get_program().display();
        return Err(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// The sum of two fields of `stat`, counted from the one after the name.
fn seconds(pid: u32, first: usize) -> Result<f64> {
    let stat = read(pid, "stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(first).take(2);
    Ok(fields.map(str::parse::<f64>).sum::<std::result::Result<f64, _>>()?
        / rustix::param::clock_ticks_per_second() as f64)
}

fn read(pid: u32, file: &str) -> Result<String> {
    Ok(std::fs::read_to_string(format!("/proc/{pid}/{file}"))
        .map_err(|error| format!("process {pid}: {error}"))?)
}
