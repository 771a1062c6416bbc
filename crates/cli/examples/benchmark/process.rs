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
    let stat = read(pid, "stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Ok(fields.map(str::parse::<f64>).sum::<std::result::Result<f64, _>>()?
        / rustix::param::clock_ticks_per_second() as f64)
}

fn read(pid: u32, file: &str) -> Result<String> {
    Ok(std::fs::read_to_string(format!("/proc/{pid}/{file}"))
        .map_err(|error| format!("process {pid}: {error}"))?)
}
