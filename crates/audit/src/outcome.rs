//! What an audit comes to. These types are the JSON of `muster audit`, which programs rely on.

use std::time::Duration;

use muster_diagnose::{Cause, Finding, Subject, health};
use muster_runtime::apply::{Failure, Lack, Place};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub package: String,
    pub channel: String,
    pub install_mode: String,
    pub result: Outcome,
    /// From its turn to the end of its cleanup.
    pub seconds: f64,
    pub findings: Vec<Finding>,
    pub left_behind: Vec<Leftover>,
    pub bundle: String,
    pub namespace: String,
    pub steps: Vec<Step>,
    pub operands: Vec<Operand>,
    /// What was skipped, forced or not seen.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    #[default]
    Failed,
    /// It could not be tried here.
    Refused,
}

/// The names of the first two are opcap's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Stage {
    OperatorInstall,
    OperandInstall,
    OperatorUpgrade,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Step {
    pub name: Stage,
    pub result: Ending,
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Passed,
    Failed,
    Refused,
    Timeout,
    Interrupted,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Details {
    /// Each as `Kind name: Reason: message`.
    pub events: Vec<String>,
    /// By `pod/container`.
    pub logs: std::collections::BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Operand {
    pub kind: String,
    pub name: String,
    pub result: OperandResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OperandResult {
    Ready,
    /// It was stored, and was not seen to be ready.
    Created,
    Failed,
    /// One of its name was there already.
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Leftover {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub why: String,
    /// Whether it is known to be the audit's. Only then does it fail the audit.
    pub certain: bool,
}

impl Leftover {
    pub fn subject(&self) -> Subject {
        Subject::new(&self.kind, &self.namespace, &self.name)
    }
}

impl Audit {
    pub fn is_interrupted(&self) -> bool {
        self.findings.iter().any(|finding| finding.cause == Cause::Interrupted)
    }
}

pub fn seconds(elapsed: Duration) -> f64 {
    (elapsed.as_secs_f64() * 10.0).round() / 10.0
}

pub fn subject(place: &Place) -> Subject {
    Subject::new(&place.resource.kind, &place.key.namespace, &place.key.name)
}

/// Why an audit ends before its plan does.
#[derive(Clone, Debug)]
pub struct Stop {
    pub ending: Ending,
    pub findings: Vec<Finding>,
}

impl Stop {
    pub fn failed(finding: Finding) -> Self {
        Self { ending: Ending::Failed, findings: vec![finding] }
    }

    pub fn refused(finding: Finding) -> Self {
        Self { ending: Ending::Refused, findings: vec![finding] }
    }

    pub fn interrupted(package: &str) -> Self {
        let summary = format!("The audit of {package} was interrupted.");
        let remedy = "Run it again; --resume keeps the results that are complete.";
        let finding = Finding::new(Cause::Interrupted, Subject::new("Package", "", package), summary, remedy);
        Self { ending: Ending::Interrupted, findings: vec![finding] }
    }

    pub fn unsupported(bundle: &str, why: impl std::fmt::Display) -> Self {
        let (subject, remedy) =
            (Subject::new("Bundle", "", bundle), "Correct the bundle, or choose another version or mode.");
        Self::refused(Finding::new(
            Cause::BundleUnsupported,
            subject,
            format!("{bundle} cannot be installed: {why}."),
            remedy,
        ))
    }
}

pub fn unapplied(subject: Subject, failure: &Failure) -> Finding {
    let (cause, remedy) = match failure {
        Failure::Lacks { lack: Lack::Kind, .. } => {
            (Cause::ApiNotServed, "Install the CRD that defines it first")
        }
        Failure::NotAllowed(_) => {
            (Cause::RbacForbidden, "Audit with the credentials of a cluster administrator")
        }
        Failure::Passing(error) => (Cause::Unexplained, error.next_step().unwrap_or("Run the audit again")),
        other => match health::refusal(&other.to_string()) {
            Some(known) => (Cause::from_reason(known.code).unwrap_or(Cause::ManifestInvalid), known.remedy),
            None => (Cause::Unexplained, "Look at the API server's log, and run the audit again"),
        },
    };
    let summary = format!("{subject} cannot be applied: {failure}.");
    Finding::new(cause, subject, summary, format!("{}.", remedy.trim_end_matches('.')))
}

impl From<muster_runtime::Error> for Stop {
    fn from(error: muster_runtime::Error) -> Self {
        let cause = if error.is_denied() { Cause::RbacForbidden } else { Cause::Unexplained };
        let remedy = error.next_step().unwrap_or("Run the audit again.");
        Self::failed(Finding::new(
            cause,
            Subject::default(),
            format!("The audit cannot go on: {error}."),
            remedy,
        ))
    }
}
