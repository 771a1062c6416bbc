//! Audits as JUnit XML: a test case for each. One that was refused is an error, since it did not run.

use std::fmt::Write;

use muster_audit::{Audit, Outcome};

use super::journal::Heading;
use super::text::{account, cause, escaped, how_many, title};

pub fn report(heading: &Heading, audits: &[Audit]) -> String {
    let counts = format!(
        r#"tests="{}" failures="{}" errors="{}" time="{:.1}""#,
        audits.len(),
        how_many(audits, Outcome::Failed),
        how_many(audits, Outcome::Refused),
        audits.iter().fold(0.0, |sum, audit| sum + audit.seconds)
    );
    let mut out = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"muster audit\" {counts}>\n  <testsuite name=\"{}\" {counts}>\n",
        escaped(&heading.catalog)
    );
    for audit in audits {
        let [class, name, text] = [&audit.package, &title(audit), &account(audit)].map(|it| escaped(it));
        let message = escaped(audit.findings.first().map_or("", |finding| &finding.summary));
        let inner = match audit.result {
            Outcome::Passed => format!("<system-out>{text}</system-out>"),
            Outcome::Failed => {
                format!(r#"<failure type="{}" message="{message}">{text}</failure>"#, cause(audit))
            }
            Outcome::Refused => {
                format!(r#"<error type="{}" message="{message}">{text}</error>"#, cause(audit))
            }
        };
        let _ = writeln!(
            out,
            r#"    <testcase classname="{class}" name="{name}" time="{:.1}">{inner}</testcase>"#,
            audit.seconds
        );
    }
    out + "  </testsuite>\n</testsuites>\n"
}
