//! A report of the diagnoser, for a terminal and for a bug report.

use std::fmt::Write;

use muster_diagnose::{Confidence, Finding, Gap, Report, Subject};

use super::words;
use crate::output::{one_line, paragraph};

const NOTHING: &str = "Nothing is wrong in what was read.";

pub fn confidence(confidence: Confidence) -> &'static str {
    match confidence {
        Confidence::Certain => "certain",
        Confidence::Likely => "likely",
        Confidence::Possible => "possible",
    }
}

fn label(finding: &Finding) -> String {
    format!("{}, {}", finding.cause.code(), confidence(finding.confidence))
}

/// The cluster is named where the chain first reaches it.
fn tree(chain: &[Subject]) -> Vec<String> {
    let step = |(depth, step): (usize, &Subject)| {
        let arrives = !step.cluster.is_empty()
            && !step.kind.starts_with("Man")
            && chain[..depth].last().is_none_or(|above| above.kind.starts_with("Man"));
        let branch = if depth == 0 { String::new() } else { format!("{}└─ ", "   ".repeat(depth - 1)) };
        one_line(&format!(
            "{branch}{step}{}",
            if arrives { format!("  (on {})", step.cluster) } else { String::new() }
        ))
    };
    chain.iter().enumerate().map(step).collect()
}

pub fn affected(finding: &Finding) -> Option<String> {
    let name = |id: &Subject| {
        if id.cluster.is_empty() || id.kind == "ManagedCluster" {
            id.to_string()
        } else {
            format!("{id} on {}", id.cluster)
        }
    };
    (finding.affected.len() > 1).then(|| words::some_of(finding.affected.iter().map(name)))
}

fn gap(gap: &Gap) -> String {
    let command =
        if gap.command.is_empty() { String::new() } else { format!(". To see it: `{}`", gap.command) };
    one_line(&format!("{}: {}{command}", gap.what, gap.why))
}

pub fn text(report: &Report) -> String {
    laid_out(report, NOTHING, "Not seen")
}

/// For what has yet to happen. `fine` is said if there is no finding.
pub fn forecast(report: &Report, fine: &str) -> String {
    laid_out(report, fine, "Not checked")
}

fn laid_out(report: &Report, fine: &str, gaps: &str) -> String {
    let mut out = String::new();
    for finding in &report.findings {
        let _ = writeln!(out, "{}\n[{}]", paragraph("", &finding.summary), label(finding));
        let mut section = |title: &str, lines: Vec<String>| {
            for (index, line) in lines.iter().enumerate() {
                let lead = format!("  {:10}", if index == 0 { title } else { "" });
                let _ = writeln!(out, "{}", paragraph(&lead, line));
            }
        };
        section("Chain", tree(&finding.chain));
        section("Affected", affected(finding).into_iter().map(|it| one_line(&it)).collect());
        section(
            "Evidence",
            finding
                .evidence
                .iter()
                .flat_map(|it| [format!("{}:", it.source), format!("> {}", it.text)])
                .collect(),
        );
        section("Next", vec![finding.remedy.clone()]);
        out.push('\n');
    }
    if report.findings.is_empty() {
        let _ = writeln!(out, "{fine}\n");
    }
    let noise =
        report.noise.iter().flat_map(|noise| [format!("> {}", noise.text), noise.why.clone()]).collect();
    for (title, lines) in [
        ("Still settling", report.settling.clone()),
        ("Harmless", noise),
        (gaps, report.not_seen.iter().map(gap).collect()),
    ] {
        if !lines.is_empty() {
            let _ = writeln!(out, "{title}:\n  {}\n", lines.join("\n  "));
        }
    }
    out.trim_end().into()
}

pub fn markdown(report: &Report) -> String {
    let mut out = String::new();
    for finding in &report.findings {
        let _ = writeln!(out, "### {}\n\n{}\n", label(finding), escaped(&finding.summary));
        if !finding.chain.is_empty() {
            out += &fenced(&tree(&finding.chain).join("\n"));
        }
        if let Some(affected) = affected(finding) {
            let _ = writeln!(out, "**Affected:** {}\n", escaped(&affected));
        }
        for evidence in &finding.evidence {
            let _ = write!(out, "From {}:\n\n{}", escaped(&evidence.source), fenced(&evidence.text));
        }
        let _ = writeln!(out, "**Next:** {}\n", escaped(&finding.remedy));
    }
    if report.findings.is_empty() {
        let _ = writeln!(out, "{NOTHING}\n");
    }
    let noise = report.noise.iter().map(|noise| format!("\"{}\": {}", noise.text, noise.why)).collect();
    for (title, lines) in [
        ("Still settling", report.settling.clone()),
        ("Harmless", noise),
        ("Not seen", report.not_seen.iter().map(gap).collect()),
    ] {
        if !lines.is_empty() {
            let _ = writeln!(
                out,
                "### {title}\n\n{}",
                lines.iter().map(|line| format!("- {}\n", escaped(line))).collect::<String>()
            );
        }
    }
    out.trim_end().into()
}

/// Spans of code stay, since nothing acts inside them. Outside them nothing is left that could.
fn escaped(text: &str) -> String {
    let parts: Vec<_> = text.split('`').collect();
    let spans = parts.len() % 2 == 1 && parts[1..].iter().rev().skip(1).all(|part| !part.is_empty());
    let part = |(index, part): (usize, &&str)| match spans && index % 2 == 1 {
        true => format!("`{part}`"),
        false => {
            let tick = if spans || index == 0 { "" } else { "\\`" };
            part.chars().fold(tick.to_owned(), |mut text, c| {
                text.extend("\\*_[]<>&#|~!@$".contains(c).then_some('\\'));
                text + c.encode_utf8(&mut [0; 4])
            })
        }
    };
    one_line(&parts.iter().enumerate().map(part).collect::<String>())
}

fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}\n\n")
}

#[test]
fn quoted_text_stays_text_in_markdown() {
    assert_eq!(escaped("<img> [a](b) `x<y` @all"), r"\<img\> \[a\](b) `x<y` \@all");
    assert_eq!(escaped("a ` <b>"), r"a \` \<b\>");
    assert_eq!(escaped("``<b>``"), r"\`\`\<b\>\`\`");
    assert_eq!(fenced("a ``` b"), "````text\na ``` b\n````\n\n");
}
