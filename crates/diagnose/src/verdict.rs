//! What a rule concludes.

use crate::cause::Depth;
use crate::{Cause, Confidence, Evidence, Subject};

#[derive(Clone, Debug)]
pub struct Verdict {
    pub cause: Cause,
    pub depth: Depth,
    pub confidence: Confidence,
    /// Follows the subject's name, and has no full stop.
    pub what: String,
    pub remedy: String,
    /// Verdicts with the same cause and fault are one finding. Empty stands for the subject's workload.
    pub fault: String,
    /// The subject, where the clue names something below the object that it was found on.
    pub named: Vec<Subject>,
    /// Where a deeper cause may lie.
    pub lead: Option<Lead>,
    /// The part of the clue that the summary repeats.
    pub quote: String,
    pub evidence: Vec<Evidence>,
    /// The summary as an agent wrote it, which stands in place of `what`.
    pub relayed: bool,
}

#[derive(Clone, Debug)]
pub enum Lead {
    /// A host name or an IP address.
    Address(String),
    Object(Subject),
    /// Any unwell object of this kind.
    Any(&'static str),
}

impl Verdict {
    pub fn new(cause: Cause, what: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            cause,
            depth: cause.depth(),
            confidence: Confidence::Certain,
            what: what.into(),
            remedy: remedy.into(),
            fault: String::new(),
            named: Vec::new(),
            lead: None,
            quote: String::new(),
            evidence: Vec::new(),
            relayed: false,
        }
    }

    pub fn likely(self) -> Self {
        Self { confidence: self.confidence.min(Confidence::Likely), ..self }
    }

    /// It may be no more than a moment on the way, so it never stops a rollout.
    pub fn possible(self) -> Self {
        Self { confidence: Confidence::Possible, ..self }
    }

    pub fn depth(self, depth: Depth) -> Self {
        Self { depth, ..self }
    }

    pub fn fault(self, fault: impl Into<String>) -> Self {
        Self { fault: fault.into(), ..self }
    }

    pub fn lead(self, lead: impl Into<Option<Lead>>) -> Self {
        Self { lead: lead.into(), ..self }
    }

    pub fn naming(self, subject: Option<Subject>) -> Self {
        Self { named: subject.into_iter().collect(), ..self }
    }

    /// For a summary that says all that the clue does.
    pub fn unquoted(self) -> Self {
        self.quoting("")
    }

    pub fn quoting(self, quote: &str) -> Self {
        Self { quote: quote.into(), ..self }
    }

    pub fn because(mut self, source: impl ToString, text: impl Into<String>) -> Self {
        self.evidence.push(Evidence { source: source.to_string(), text: text.into() });
        self
    }

    /// Takes in another verdict of the same cause. Of two that weigh the same, the one that names more speaks.
    pub fn merge(&mut self, mut other: Self) {
        let equal = (other.depth, other.confidence) == (self.depth, self.confidence);
        let names_more = if other.fault == self.fault {
            other.what.len() > self.what.len()
        } else {
            self.fault.is_empty()
        };
        if equal && names_more {
            std::mem::swap(self, &mut other);
        }
        if self.quote.is_empty() && self.cause == Cause::ContainerExits {
            self.quote = other.quote;
        }
        self.evidence.extend(other.evidence);
    }

    pub fn when(self, holds: bool, change: impl FnOnce(Self) -> Self) -> Self {
        if holds { change(self) } else { self }
    }
}
