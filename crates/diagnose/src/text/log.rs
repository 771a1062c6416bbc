//! The shapes of log lines: klog, zap, logrus, JSON and plain ones with a time in front.

use serde_json::Value;

use super::{clip, has_any};

/// Far longer than any error message. The rest of such a line is a dumped object or a stack.
pub const LINE_BYTES: usize = 8192;

/// Whether the line starts as a logger starts one.
pub fn is_record(line: &str) -> bool {
    let start = re!(
        r#"^\s*(?:[IWEF]\d{4} \d\d:|\[?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:|\[?\d\d:\d\d:\d\d|1\.\d+e\+09\s|[A-Z][a-z]{2} [ \d]?\d \d\d:\d\d:|(?:time|ts|level)=|\{"\w+":.*"(?:msg|message|error|err|log)":|\{"(?:level|msg)":|\[?(?:DEBUG|INFO|WARN|WARNING|ERROR|FATAL|ERRO|FATA)\b)"#
    );
    start.is_match(line)
}

/// Without the time that `kubectl logs --timestamps` and must-gather put before each line.
pub fn unstamped(line: &str) -> &str {
    let is_stamp = |first: &str| first.len() >= 20 && first.ends_with('Z') && first.as_bytes()[10] == b'T';
    line.split_once(' ').filter(|(first, _)| is_stamp(first)).map_or(line, |(_, rest)| rest)
}

/// A frame of a stack trace, which says where and never why.
pub fn is_frame(line: &str) -> bool {
    let frame = re!(
        r#"^\s*(?:at \S+.*[)\d](?: \{)?$|\.\.\. \d+ (?:more|common)|File ".*", line \d+|goroutine \d+ |created by |\[signal |exit status \d+$|Node\.js v\d|\S+\.(?:go|s):\d+(?: .*0x[0-9a-f]+)?$|[\w./@-]+\.(?:\(\*?[\w\[\].]+\)\.)?[\w.\[\]]+\((?:[{0.].*)?\)$|[\w.@-]+/[\w./@-]+\.\(\*?[\w\[\].]+\)\.[\w.]+$|[\^~{}\])\s]*$)"#
    );
    frame.is_match(line)
}

/// Whether a line may be worth a rule's attention. It is a sieve, so it errs towards yes.
pub fn is_alarming(line: &str) -> bool {
    let words = re!(
        r"(?i)err|fail|fatal|panic|exception|warn|forbid|denied|unable|cannot|can't|could ?n|not |no |refused|invalid|unauthor|expired|timeout|timed out|x509|in use|kill|memory|unknown|missing|exceed|conflict|modified|throttl|exists|lease|unavailable|unreachable|violat|^[EFW]\d{4}"
    );
    words.is_match(line)
}

/// Whether the line itself claims to be an error.
pub fn is_error(line: &str) -> bool {
    let words = re!(
        r"(?i)(?-i:^[EF]\d{4} )|\b(?:error|erro|err|fatal|panic|exception|failed|failure|cannot|can't|unable|denied|refused|invalid|missing|no such|not found|not set|not defined|unknown (?:flag|option|command)|unrecognized|required|emerg|critical|fault)\b|\w(?-i:Error|Exception)\b"
    );
    words.is_match(line)
        && !re!(r#"(?i)^I\d{4} |level"?[=:] ?"?(?:info|debug)|\s(?-i:INFO|DEBUG)\s"#).is_match(line)
}

/// What kubectl prints for each object that it has dealt with.
pub fn is_written(line: &str) -> bool {
    let done = [" created", " configured", " drained"];
    done.iter().find_map(|end| line.strip_suffix(end)).is_some_and(|it| it.contains('/') && !it.contains(' '))
}

/// Whether the line says that something has worked.
pub fn is_success(line: &str) -> bool {
    let lower = line.to_ascii_lowercase();
    let good = [
        "success",
        "succeeded",
        "connected",
        "is ready",
        "now ready",
        "state=ready",
        "became ready",
        "ready to",
        "are synced",
        "starting workers",
        "reconciled",
        "recovered",
        "established",
        "listening on",
        "serving on",
        "is available",
        "complete",
        "finished",
        "200 ok",
        "up to date",
        "updated ",
        "is healthy",
        "resumed",
        "created pod",
    ];
    (is_written(line) || has_any(&lower, &good))
        && !has_any(&lower, &["err", "fail", "not ", "unsucc", "disconn", "incomplete", "lease", "unable"])
}

/// What the line says, without its time, level and place in the source.
pub fn message(line: &str) -> String {
    let line = line.trim();
    let stamp = re!(
        r#"^(?:[A-Z][a-z]{2} [ \d]?\d [\d:.]+ \S+ [\w.-]+\[\d+\]: |\[?\d{4}[-/]\d\d[-/]\d\d[T ][\d:.,]+(?:Z|[+-]\d\d:?\d\d| UTC)?\]?:?\s+(?:std(?:out|err) [FP] )?|1\.\d+e\+09\s+|(?:time|ts)="?[\dTZ:.+-]+"?\s+)*(?:[IWEF]\d{4} [\d:.]+\s+\d+ [\w.-]+:\d+\]\s*|level=\w+\s+(?:msg=)?|(?:DEBUG|INFO|WARN|ERROR|FATAL)\s+)?(?:\S+@v\S+\.go:\d+: )?"#
    );
    let rest = &line[stamp.find(line).map_or(0, str::len)..];
    let json = rest.starts_with('{').then(|| serde_json::from_str(rest).ok()).flatten();
    let text = match json {
        Some(Value::Object(fields)) => from_json(&fields),
        _ if rest.contains("\"stacktrace\"") => re!(r#",? ?"stacktrace": ?"[^"]*"?"#).replace(rest, ""),
        _ => rest.into(),
    };
    clip(&text, LINE_BYTES)
}

fn from_json(fields: &serde_json::Map<String, Value>) -> String {
    const SAID: [&str; 6] = ["msg", "message", "log", "event", "error", "err"];
    const DULL: [&str; 6] = ["time", "stack", "caller", "level", "severity", "verbose"];
    let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let said: Vec<_> = SAID.iter().filter_map(|key| fields.get(*key)).map(show).collect();
    let rest: Vec<_> = fields
        .iter()
        .filter(|(key, _)| {
            !SAID.contains(&key.as_str()) && !matches!(key.as_str(), "ts" | "v" | "reconcileID")
        })
        .filter(|(key, _)| !has_any(&key.to_ascii_lowercase(), &DULL))
        .map(|(key, value)| format!("{key}={}", show(value)))
        .collect();
    format!("{} {}", said.join(": "), rest.join(" ")).trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_message_is_found_in_each_format() {
        for (line, said) in [
            ("E0102 03:04:05.000006       1 main.go:12] it broke", "it broke"),
            ("2030-01-02T03:04:05.1Z E0102 03:04:05.000006 1 main.go:12] it broke", "it broke"),
            ("2030/01/02 03:04:05 it broke", "it broke"),
            ("2030-01-02T03:04:05Z\tERROR\tsetup\tit broke", "setup\tit broke"),
            (r#"time="2030-01-02T03:04:05Z" level=error msg="it broke""#, r#""it broke""#),
            (
                r#"{"level":"error","ts":1.5,"msg":"sync","error":"it broke","name":"a","stacktrace":"x"}"#,
                "sync: it broke name=a",
            ),
        ] {
            assert!(is_record(line), "{line}");
            assert_eq!(message(line), said);
        }
    }

    #[test]
    fn frames_are_told_from_errors() {
        for frame in [
            "\t/src/main.go:17 +0x1d",
            "main.run({0xc0, 0x2})",
            "main.main()",
            "\tat a.b.C.d(C.java:3)",
            "goroutine 1 [running]:",
        ] {
            assert!(is_frame(frame), "{frame}");
        }
        for error in [
            "panic: it broke",
            "Caused by: java.net.BindException: Address already in use",
            "KeyError: 'URL'",
        ] {
            assert!(!is_frame(error) && is_error(error), "{error}");
        }
    }
}
