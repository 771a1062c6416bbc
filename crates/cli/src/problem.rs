//! Why a command ended badly: a cause, what to do next, and an exit status.

use std::fmt;
use std::process::ExitCode;

use muster_runtime::Error;

use crate::output;

const FAILED: u8 = 1;
const USAGE: u8 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    status: u8,
    cause: String,
    next: Option<String>,
    absence: bool,
}

impl Problem {
    /// Findings or a failed outcome: exit status 1.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self { status: FAILED, cause: cause.to_string(), next: None, absence: false }
    }

    /// Wrong usage or unreadable input: exit status 2.
    pub fn usage(cause: impl fmt::Display) -> Self {
        Self { status: USAGE, ..Self::failed(cause) }
    }

    /// Exit status 1, for findings that the result has told in full.
    pub fn silent() -> Self {
        Self::failed("")
    }

    /// The same with exit status 2, for a command whose status 1 means something else.
    pub fn into_usage(self) -> Self {
        Self { status: USAGE, ..self }
    }

    /// Sets what to do next, in place of any earlier advice.
    pub fn next(self, step: impl fmt::Display) -> Self {
        Self { next: Some(step.to_string()), ..self }
    }

    /// Marks that the server answered, and does not have what was asked about.
    pub fn absence(self) -> Self {
        Self { absence: true, ..self }
    }

    pub fn is_absence(&self) -> bool {
        self.absence
    }

    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub fn step(&self) -> Option<&str> {
        self.next.as_deref()
    }

    /// Names the kubeconfig context in which it arose.
    pub fn within(self, context: &str) -> Self {
        Self { cause: format!("context {context}: {}", self.cause), ..self }
    }

    /// Prints the problem to standard error.
    pub fn report(&self) -> ExitCode {
        if !self.cause.is_empty() {
            output::progress(self);
        }
        ExitCode::from(self.status)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Further lines are indented, so that quoted text cannot pass for a line of ours.
        let indented = |text: &str| text.trim_end().replace('\n', "\n  ");
        write!(f, "error: {}", indented(&self.cause))?;
        self.next.iter().try_for_each(|step| write!(f, "\nnext: {}", indented(step)))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = if matches!(error, Error::Config { .. } | Error::BadName(_)) { USAGE } else { FAILED };
        Self { status, next: error.next_step().map(str::to_owned), ..Self::failed(&error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_shows_its_cause_and_next_step() {
        assert_eq!(Problem::failed("it broke").to_string(), "error: it broke");
        assert_eq!(
            Problem::usage("a\nnext: b").next("Fix it.").to_string(),
            "error: a\n  next: b\nnext: Fix it."
        );
    }

    #[test]
    fn an_unreadable_kubeconfig_is_wrong_usage_and_an_outage_is_a_failure() {
        let config = Problem::from(Error::Config { what: "kubeconfig x".into(), cause: "missing".into() });
        let outage = Problem::from(Error::Unreachable { server: "the hub".into(), cause: "refused".into() });
        assert_eq!((config.status, outage.status), (USAGE, FAILED));
        assert!(config.next.is_some() && outage.next.is_some());
    }
}
