//! Audits as one page, which loads nothing and has no script.

use std::fmt::Write;

use muster_audit::{Audit, Outcome};

use super::journal::Heading;
use super::text::{COLUMNS, account, escaped, result, row, tally, title};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Operator audit</title>
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { text-align: left; padding: .3rem 1.2rem .3rem 0; border-bottom: 1px solid #8884 }
th { font-size: .8rem }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #8882; padding: .8rem; border-radius: 4px }
summary { cursor: pointer }
h2 { font-size: 1.1rem; margin: 2rem 0 .3rem }
.passed { color: light-dark(#116329, #56d364) }
.failed { color: light-dark(#b3261e, #ff7b72); font-weight: 600 }
.refused { color: light-dark(#7d4e00, #e3b341); font-weight: 600 }
</style>
<h1>Operator audit</h1>
"#;

/// What did not pass comes first.
pub fn report(heading: &Heading, audits: &[Audit]) -> String {
    let [catalog, version, engine] =
        [&heading.catalog, &heading.os_version, &heading.engine].map(|it| escaped(it));
    let now = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M UTC");
    let mut out = format!(
        "{HEAD}<p><strong>{}</strong><br>{catalog}, installed by {engine} on {version}. {now}.</p>\n",
        tally(audits)
    );
    let mut audits: Vec<_> = audits.iter().collect();
    audits.sort_by_key(|audit| audit.result == Outcome::Passed);
    let _ = writeln!(
        out,
        "<table>\n<tr>{}</tr>",
        COLUMNS.map(|name| format!("<th scope=\"col\">{name}</th>")).concat()
    );
    for (at, audit) in audits.iter().enumerate() {
        let [package, channel, bundle, mode, result, seconds, cause] = row(audit).map(|cell| escaped(&cell));
        let _ = writeln!(
            out,
            "<tr><td><a href=\"#audit-{at}\">{package}</a></td><td>{channel}</td><td>{bundle}</td><td>{mode}</td>\
             <td class=\"{result}\">{result}</td><td>{seconds}</td><td>{cause}</td></tr>"
        );
    }
    out.push_str("</table>\n");
    audits.iter().enumerate().for_each(|(at, audit)| section(&mut out, at, audit));
    out + "</html>\n"
}

fn section(out: &mut String, at: usize, audit: &Audit) {
    let (title, result) = (escaped(&title(audit)), result(audit));
    let _ =
        writeln!(out, "<h2 id=\"audit-{at}\">{title}: <span class=\"{result}\">{result}</span></h2>\n<ul>");
    let word = |it: &dyn std::fmt::Debug| format!("{it:?}").to_lowercase();
    let steps =
        audit.steps.iter().map(|it| format!("{:?}: {}, {:.1} s", it.name, word(&it.result), it.seconds));
    let operands = audit.operands.iter().map(|it| format!("{} {}: {}", it.kind, it.name, word(&it.result)));
    out.extend(steps.chain(operands).map(|line| format!("<li>{}</li>\n", escaped(&line))));
    out.push_str("</ul>\n");
    out.extend(
        Some(account(audit))
            .filter(|text| !text.is_empty())
            .map(|text| format!("<pre>{}</pre>\n", escaped(&text))),
    );
    // Each step's include those of the steps before.
    for details in audit.steps.iter().rev().filter_map(|step| step.details.as_ref()).take(1) {
        let logs = details.logs.iter().map(|(name, log)| (format!("Log of {name}"), log.clone()));
        for (name, text) in [("Events".into(), details.events.join("\n"))].into_iter().chain(logs) {
            let _ = writeln!(
                out,
                "<details><summary>{}</summary><pre>{}</pre></details>",
                escaped(&name),
                escaped(&text)
            );
        }
    }
}
