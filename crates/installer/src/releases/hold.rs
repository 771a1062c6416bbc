//! Something that a release waits for, or that is wrong with it.

use std::time::Duration;

use muster_catalog::release::gate::Effect;
use muster_catalog::release::plan::Mode;
use muster_diagnose::Cause;

/// How long something that nobody has found fault with may take to come up.
const PATIENCE: Duration = Duration::from_secs(600);
/// A pod that is merely replaced is back within this.
const BLIP: Duration = Duration::from_secs(10);
/// How long anything may be on its way before it is called slow. It is what OpenShift gives an operator.
pub const LATE: Duration = Duration::from_secs(30 * 60);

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

    /// What has neither failed nor been found fault with is late in the end.
    pub fn after(self, waited: Duration) -> Self {
        if waited < LATE || self.is_failing() {
            return self;
        }
        let what = format!(
            "{}. It has been so for more than {} minutes, and no fault was found; read its logs and events",
            self.what.trim_end_matches('.'),
            LATE.as_secs() / 60
        );
        Self { what, effect: Effect::Slow, lasting: true, ..self }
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

#[test]
fn nothing_is_waited_for_in_silence_for_ever() {
    use Effect::{Fails, Reported, Slow, Waits};
    for (effect, minutes, expected, verdict) in [
        (Waits, 29, Waits, None),
        (Waits, 30, Slow, Some("OperatorNotReady")),
        (Reported, 30, Slow, Some("OperatorNotReady")),
        (Fails, 30, Fails, None),
    ] {
        let hold =
            Hold::new("Job a/b", "has not finished", "", effect).after(Duration::from_secs(60 * minutes));
        assert_eq!((hold.effect, hold.verdict()), (expected, verdict));
        assert_eq!(hold.text().starts_with("Job a/b has not finished. It has been so"), expected == Slow);
    }
}
