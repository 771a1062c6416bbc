//! What a process has used, as Linux reports it.

use crate::stage::Result;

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

/// User and system time of all threads, in seconds.
pub fn cpu(pid: u32) -> Result<f64> {
    seconds(pid, 11)
}

/// The same for all the children that this process has waited for.
pub fn cpu_of_children() -> Result<f64> {
    seconds(std::process::id(), 13)
}

/// The binary that was built with this program.
pub fn muster() -> Result<std::path::PathBuf> {
    Ok(std::env::current_exe()?
        .ancestors()
        .nth(2)
        .ok_or("the benchmark is not in a target folder")?
        .join("muster"))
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
