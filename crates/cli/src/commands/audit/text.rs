//! Audits for a terminal, and the wording that the other reports share.

use std::fmt::Write;

use muster_audit::{Audit, Leftover, Outcome, Recovery};
use muster_diagnose::Report;

use crate::output::{self, one_line};
use crate::view::findings;

pub fn title(audit: &Audit) -> String {
    if audit.install_mode.is_empty() {
        audit.package.clone()
    } else {
        format!("{} ({})", audit.package, audit.install_mode)
    }
}

pub fn result(audit: &Audit) -> &'static str {
    match audit.result {
        Outcome::Passed => "passed",
        Outcome::Failed => "failed",
        Outcome::Refused => "refused",
    }
}

pub fn cause(audit: &Audit) -> &'static str {
    audit.findings.first().map_or("", |finding| finding.cause.code())
}

pub fn how_many(audits: &[Audit], result: Outcome) -> usize {
    audits.iter().filter(|audit| audit.result == result).count()
}

pub fn tally(audits: &[Audit]) -> String {
    let [passed, failed, refused] =
        [Outcome::Passed, Outcome::Failed, Outcome::Refused].map(|it| how_many(audits, it));
    format!("{passed} passed, {failed} failed, {refused} refused.")
}

pub const COLUMNS: [&str; 7] = ["PACKAGE", "CHANNEL", "BUNDLE", "MODE", "RESULT", "SECONDS", "CAUSE"];

pub fn row(audit: &Audit) -> [String; 7] {
    let Audit { package, channel, bundle, install_mode, seconds, .. } = audit;
    [package, channel, bundle, install_mode, result(audit), &format!("{seconds:.1}"), cause(audit)]
        .map(Into::into)
}

fn remarks(left: &[Leftover], notes: &[String]) -> String {
    let left = left.iter().map(|it| {
        format!(
            "{}: {}: {}",
            if it.certain { "Left behind" } else { "Perhaps left behind" },
            it.subject(),
            it.why
        )
    });
    left.chain(notes.iter().map(|note| format!("Note: {note}"))).map(|line| one_line(&line) + "\n").collect()
}

/// Its findings, what it left, and its notes.
pub fn account(audit: &Audit) -> String {
    let report = Report { findings: audit.findings.clone(), ..Report::default() };
    let findings = if report.findings.is_empty() { String::new() } else { findings::text(&report) + "\n" };
    findings + &remarks(&audit.left_behind, &audit.notes)
}

pub fn audits(audits: &[Audit]) -> String {
    let mut out = output::table(&COLUMNS, audits.iter().map(row));
    for (audit, account) in
        audits.iter().map(|audit| (audit, account(audit))).filter(|(_, text)| !text.is_empty())
    {
        let _ = write!(out, "\n== {} ==\n{account}", one_line(&title(audit)));
    }
    format!("{out}\n{}", tally(audits))
}

pub fn cleanups(cleanups: &[Recovery]) -> String {
    if cleanups.is_empty() {
        return "No audit has left a record in this cluster.".into();
    }
    let rows =
        cleanups.iter().map(|it| [&it.record, &it.package, &it.namespace, it.result].map(String::from));
    let remarks: String = cleanups.iter().map(|it| remarks(&it.left_behind, &it.notes)).collect();
    output::table(&["RECORD", "PACKAGE", "NAMESPACE", "RESULT"], rows) + &remarks
}

/// For XML and HTML. XML cannot hold most control characters at all.
pub fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '<' | '>' | '&' | '"' | '\'' => out.push_str(&format!("&#{};", u32::from(c))),
            '\n' | '\t' => out.push(c),
            _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => {
                out.push(char::REPLACEMENT_CHARACTER)
            }
            _ => out.push(c),
        }
    }
    out
}

#[test]
fn what_an_operator_says_stays_text_in_every_report() {
    use muster_audit::{Details, Ending, Stage, Step};
    use muster_diagnose::{Cause, Finding, Subject};
    let words = "\"]]></pre><script>\u{0}\u{1b}[2J&";
    let details = Details { events: vec![words.into()], logs: [(words.into(), words.into())].into() };
    let audit = Audit {
        package: words.into(),
        channel: words.into(),
        notes: vec![words.into()],
        findings: vec![Finding::new(Cause::ContainerExits, Subject::new("Pod", "", words), words, words)],
        steps: vec![Step {
            name: Stage::OperatorInstall,
            result: Ending::Failed,
            seconds: 1.0,
            details: Some(details),
        }],
        ..Audit::default()
    };
    let heading = super::journal::Heading { catalog: words.into(), ..Default::default() };
    for report in [super::junit::report, super::html::report]
        .map(|render| render(&heading, std::slice::from_ref(&audit)))
    {
        assert!(report.contains("&#60;script&#62;") && report.contains("container-exits"), "{report}");
        assert!(["<script", "]]>", "\u{0}", "\u{1b}"].iter().all(|raw| !report.contains(raw)), "{report}");
    }
}
