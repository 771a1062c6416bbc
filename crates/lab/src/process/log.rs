//! Picks the lines of a log that say why its program stopped.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

/// Begins the line that separates the runs in a log.
pub(crate) const START_MARK: &str = "=== starting ";

/// Large enough to see past a Go program's usage text or stack dump.
const WINDOW: u64 = 256 * 1024;
const LINES: usize = 6;
const WIDTH: usize = 400;

/// The last few meaningful lines of the latest run, indented for use in a message.
pub fn log_tail(log: &Path) -> String {
    let read = || -> io::Result<Vec<u8>> {
        let mut file = File::open(log)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(WINDOW)))?;
        let mut bytes = Vec::new();
        file.take(WINDOW).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    match read() {
        Ok(bytes) => tail(&String::from_utf8_lossy(&bytes)),
        Err(cause) => format!("  (the log cannot be read: {cause})"),
    }
}

fn tail(text: &str) -> String {
    let newest_first = text.lines().rev().take_while(|line| !line.starts_with(START_MARK));
    let run: Vec<_> = newest_first.filter(|line| !line.trim().is_empty()).collect();
    let mut chosen: Vec<_> = run.iter().copied().filter(|line| !is_noise(line)).collect();
    if chosen.is_empty() {
        chosen = run;
    }
    if chosen.is_empty() {
        return "  (it wrote nothing)".into();
    }
    let lines =
        chosen.iter().take(LINES).rev().map(|line| format!("  {}", &line[..line.floor_char_boundary(WIDTH)]));
    lines.collect::<Vec<_>>().join("\n")
}

fn is_noise(line: &str) -> bool {
    let klog_chatter = line.strip_prefix(['I', 'W']).is_some_and(|rest| rest.starts_with(['0', '1']));
    let etcd_chatter = [" I | ", " INFO: ", r#""level":"info""#].iter().any(|mark| line.contains(mark));
    let usage = line.starts_with("  ") || line == "Usage:" || line.ends_with(" flags:");
    let call = line.ends_with(')') && line.split_once('(').is_some_and(|(name, _)| !name.contains(' '));
    let stack = call || ["\t", "goroutine ", "created by "].iter().any(|start| line.starts_with(start));
    klog_chatter || etcd_chatter || usage || stack
}

#[cfg(test)]
mod tests {
    use super::tail;

    #[test]
    fn keeps_what_explains_the_latest_exit() {
        for (log, expected) in [
            ("Error: old\n=== starting a\nI0102 10:00 fine\nError: new\n\n", "  Error: new"),
            (
                "Error: unknown flag\nUsage:\n  x [flags]\n\nMisc flags:\n      --a int\n",
                "  Error: unknown flag",
            ),
            (
                "panic: no (really)\n\ngoroutine 1 [running]:\nmain.run(0x1, 0x2)\n\t/a.go:3\n",
                "  panic: no (really)",
            ),
            ("I0102 one\nI0102 two\n", "  I0102 one\n  I0102 two"),
            ("Error: old\n=== starting a\n", "  (it wrote nothing)"),
        ] {
            assert_eq!(tail(log), expected);
        }
        assert!(tail(&"€".repeat(1000)).len() < 410);
    }
}
