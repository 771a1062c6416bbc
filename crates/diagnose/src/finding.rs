//! What the diagnoser says. These types are the JSON of `muster why`, which programs rely on.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Cause;
use crate::text::{around, clip, redact, sentence, word};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Most important first.
    pub findings: Vec<Finding>,
    pub noise: Vec<Noise>,
    /// What is not ready yet, with nothing known to block it.
    pub settling: Vec<String>,
    pub not_seen: Vec<Gap>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub summary: String,
    pub subject: Subject,
    /// From what was asked about down to the subject.
    pub chain: Vec<Subject>,
    pub evidence: Vec<Evidence>,
    pub remedy: String,
    pub confidence: Confidence,
    /// Everything that shows this cause, the subject included.
    pub affected: Vec<Subject>,
    /// What the affected clusters have in common that the healthy ones do not.
    pub distinctions: Vec<String>,
    /// Names what is at fault. It stays the same while pods are replaced and messages are repeated.
    #[serde(skip)]
    pub fault: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Possible,
    Likely,
    Certain,
}

/// An object. A part that does not apply, or that the input does not give, is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Subject {
    pub cluster: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Evidence {
    pub source: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Noise {
    pub text: String,
    pub why: String,
}

/// Something that could not be looked at, and so may hide a cause.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Gap {
    pub what: String,
    pub why: String,
    /// The command that would collect it, if there is one.
    pub command: String,
}

impl Subject {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { cluster: String::new(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    /// `kubectl VERB KIND NAME -n NAMESPACE`, with a placeholder for a name that is not known.
    pub(crate) fn kubectl(&self, verb: &str) -> String {
        let kind = if self.kind.is_empty() { "KIND".into() } else { self.kind.to_lowercase() };
        format!("kubectl {verb} {} {}", word(&kind), self.arguments())
    }

    /// `NAME -n NAMESPACE`.
    pub(crate) fn arguments(&self) -> String {
        let name = if self.name.is_empty() { "NAME" } else { &self.name };
        format!("{}{}", word(name), namespace_flag(&self.namespace))
    }
}

pub(crate) fn namespace_flag(namespace: &str) -> String {
    if namespace.is_empty() { String::new() } else { format!(" -n {}", word(namespace)) }
}

/// `Deployment shop/api`.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = around(&around("", &self.namespace, "/"), &self.name, "");
        f.write_str(format!("{} {name}", self.kind).trim())
    }
}

const CONDITION_BYTES: usize = 1024;
const CHAIN: &str = " Chain: ";
const NEXT: &str = ". Next: ";
const STEP: &str = " > ";

impl Finding {
    /// One that is certain, for a caller that knows more than a snapshot shows.
    pub fn new(cause: Cause, subject: Subject, summary: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        let [summary, remedy] =
            [summary.as_ref(), remedy.as_ref()].map(|text| clip(&sentence(&redact(text)), 600));
        Self {
            cause,
            summary,
            chain: vec![subject.clone()],
            affected: vec![subject.clone()],
            fault: subject.to_string(),
            subject,
            evidence: Vec::new(),
            remedy,
            confidence: Confidence::Certain,
            distinctions: Vec::new(),
        }
    }

    /// Whether waiting cannot be expected to cure it. Only such a finding may turn a condition False.
    pub fn is_firm(&self) -> bool {
        self.confidence > Confidence::Possible
    }

    /// Whether its pod looks well for a moment each time that it is restarted.
    pub fn comes_and_goes(&self) -> bool {
        self.subject.kind == "Pod" && self.cause.stage() == crate::cause::Stage::Run
    }

    /// The summary, the chain and the remedy, as the message of a condition: at most 1 KiB.
    pub fn message(&self) -> String {
        let mut steps: Vec<_> = self.chain.iter().map(Subject::to_string).collect();
        while steps.len() > 2 && steps.iter().map(|step| step.len() + STEP.len()).sum::<usize>() > 300 {
            steps.remove(1);
        }
        let chain = clip(&steps.join(STEP), 400);
        let room = CONDITION_BYTES - chain.len() - CHAIN.len() - NEXT.len();
        let summary = clip(&self.summary, (room * 3 / 5).max(room.saturating_sub(self.remedy.len())));
        format!("{summary}{CHAIN}{chain}{NEXT}{}", clip(&self.remedy, room - summary.len()))
    }
}

/// The summary, chain and remedy of a message that [`Finding::message`] wrote.
pub fn read_message(message: &str) -> Option<(&str, Vec<Subject>, &str)> {
    let (summary, rest) = message.rsplit_once(CHAIN)?;
    let (chain, remedy) = rest.split_once(NEXT)?;
    let step = |step: &str| {
        let (kind, key) = step.split_once(' ')?;
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        Some(Subject::new(kind, namespace, name))
    };
    Some((summary, chain.split(STEP).filter_map(step).collect(), remedy))
}

#[test]
fn a_message_fits_a_condition_and_reads_back() {
    for length in [1, 200, 600] {
        let chain =
            vec![Subject::new("Node", "", "a"), Subject::new("Pod", "shop", &"p".repeat(length.min(253)))];
        let finding = Finding {
            cause: Cause::ContainerExits,
            summary: format!("It says \"{CHAIN}x{NEXT}y\" {}", "é".repeat(length)),
            subject: chain[1].clone(),
            chain: chain.clone(),
            evidence: Vec::new(),
            remedy: "r".repeat(length),
            confidence: Confidence::Certain,
            affected: Vec::new(),
            distinctions: Vec::new(),
            fault: String::new(),
        };
        let message = finding.message();
        let (summary, steps, remedy) = read_message(&message).unwrap();
        assert!(
            message.len() <= CONDITION_BYTES && summary.starts_with("It says") && remedy.starts_with('r')
        );
        assert_eq!(steps, chain);
    }
}
