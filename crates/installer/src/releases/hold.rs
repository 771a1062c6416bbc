//! Something that a release waits for, or that is wrong with it.

use std::time::Duration;

use muster_catalog::release::gate::Effect;
use muster_catalog::release::plan::Mode;
use muster_diagnose::Cause;

/// How long something that nobody has found fault with may take to come up.
const PATIENCE: Duration = Duration::from_secs(600);
/// A pod that is merely replaced is back within this.
const BLIP: Duration = Duration::from_secs(10);

/// A cause in CamelCase, and what to tell.
pub type Diagnosis = (String, String);

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    /// Such as `ClusterOperator dns`.
    pub subject: String,
    /// Follows the subject.
    pub what: String,
    /// OpenShift's word for it.
    pub reason: &'static str,
    pub effect: Effect,
    /// What the diagnoser blames. Waiting will not cure that.
    pub cause: Option<Diagnosis>,
    /// It has gone on for too long to be a moment on the way.
    pub lasting: bool,
    /// The cause to give if the diagnoser has none.
    pub fallback: String,
}

impl Hold {
    pub fn new(
        subject: impl ToString,
        what: impl Into<String>,
        reason: &'static str,
        effect: Effect,
    ) -> Self {
        let (subject, fallback) = (subject.to_string(), Cause::OperatorNotReady.reason().into());
        Self { subject, what: what.into(), reason, effect, cause: None, lasting: false, fallback }
    }

    pub fn blocks(&self) -> bool {
        self.effect > Effect::Reported
    }

    pub fn is_failing(&self) -> bool {
        self.effect == Effect::Fails || self.cause.is_some()
    }

    /// The reason of `Healthy`, if this makes it false and so stops a fleet's rollout.
    pub fn verdict(&self) -> Option<&str> {
        let overdue = (self.lasting && self.effect >= Effect::Slow).then_some(&self.fallback);
        self.cause.as_ref().map(|(reason, _)| reason).or(overdue).map(String::as_str)
    }

    pub fn text(&self) -> String {
        let cause = self.cause.as_ref().map(|(_, message)| format!(" {message}")).unwrap_or_default();
        format!("{} {}.{cause}", self.subject, self.what.trim_end_matches('.'))
    }
}

/// How long a failure without a known cause may go on. `admitted` says that it is not mere silence.
pub fn grace(mode: Mode, admitted: bool, upgrade_grace: Duration) -> Duration {
    match mode {
        Mode::Steady => BLIP.min(upgrade_grace),
        Mode::Updating if admitted => upgrade_grace,
        _ => PATIENCE.max(upgrade_grace),
    }
}
