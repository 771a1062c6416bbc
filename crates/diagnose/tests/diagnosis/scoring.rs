//! Scores a report against a case's truth, and rewrites a case as it might have arrived.

use muster_diagnose::{Focus, Report, Snapshot, diagnose, dump};

#[derive(Clone, serde::Deserialize)]
pub struct Truth {
    pub cause: String,
    pub must_mention: Vec<String>,
}

pub fn explain(snapshot: &Snapshot) -> Report {
    diagnose(snapshot, &Focus::Everything).report
}

pub fn explain_text(text: &str) -> Report {
    explain(&dump::read(&["-".into()], text.as_bytes()).unwrap())
}

impl Truth {
    /// What is wrong with the report, if anything.
    pub fn fault(&self, report: &Report) -> Option<String> {
        let Some(first) = report.findings.first() else {
            return (self.cause != "none").then(|| format!("wanted {}, found nothing", self.cause));
        };
        let said = format!("{} {}", first.summary, first.remedy);
        let unsaid: Vec<_> = self
            .must_mention
            .iter()
            .filter(|word| !said.to_lowercase().contains(&word.to_lowercase()))
            .collect();
        let short = first.summary.chars().count() <= 600 && first.remedy.chars().count() <= 600;
        (first.cause.code() != self.cause || !unsaid.is_empty() || !short)
            .then(|| format!("wanted {} with {unsaid:?}, found {}: {said}", self.cause, first.cause.code()))
    }

    /// The faults in each form of a pasted text.
    pub fn faults_in_forms(&self, name: &str, text: &str) -> Vec<String> {
        let each_line = |change: &dyn Fn(&str) -> String| {
            text.lines().map(|line| change(line) + "\n").collect::<String>()
        };
        let forms = [
            ("as it is", text.to_owned()),
            ("CRLF", text.replace('\n', "\r\n")),
            ("fenced", format!("It does not work:\n\n```console\n{text}\n```\nAny idea?\n")),
            ("quoted", each_line(&|line| format!("> {line}"))),
            ("indented", each_line(&|line| format!("    {line}"))),
            ("coloured", each_line(&|line| format!("\x1b[31m{line}\x1b[0m"))),
            ("unindented", each_line(&|line| line.trim_start().into())),
            ("flattened", text.split_whitespace().collect::<Vec<_>>().join(" ")),
            ("joined", text.replace('\n', " ")),
        ];
        forms
            .iter()
            .filter_map(|(form, text)| {
                let fault = match dump::read(&["-".into()], text.as_bytes()) {
                    Ok(snapshot) => self.fault(&explain(&snapshot))?,
                    Err(error) => error.to_string(),
                };
                Some(format!("{name}, {form}: {fault}"))
            })
            .collect()
    }
}
