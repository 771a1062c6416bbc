//! Whether a ClusterOperator lets a release go on.

use std::time::Duration;

use muster_api::release::StatusCondition;
use muster_api::release::names::condition::{AVAILABLE, DEGRADED};
use muster_api::release::operator::{ClusterOperatorStatus, OperandVersion};

use super::plan::Mode;

pub const NO_VERSIONS: &str = "ClusterOperatorNoVersions";
pub const NOT_AVAILABLE: &str = "ClusterOperatorNotAvailable";
pub const IS_DEGRADED: &str = "ClusterOperatorDegraded";
pub const UPDATING: &str = "ClusterOperatorUpdating";

/// From the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It is told, and the release goes on.
    Reported,
    Waits,
    /// It has been waited for so long that something may be wrong.
    Slow,
    Fails,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    pub reason: &'static str,
    pub effect: Effect,
    /// Follows the operator's name.
    pub what: String,
    /// The operator itself says that it is unwell.
    pub admitted: bool,
    /// After how much waiting the effect gets worse.
    pub worsens: Option<Duration>,
}

/// Compares what the release `expected` with what is `reported`. The first finding counts.
pub fn judge(
    name: &str,
    expected: &[OperandVersion],
    reported: &ClusterOperatorStatus,
    mode: Mode,
    waited: Duration,
) -> Option<Shortfall> {
    let fails =
        |reason, what, admitted| Shortfall { reason, effect: Effect::Fails, what, admitted, worsens: None };
    let patiently = |found: Shortfall, minutes: u64, overdue| {
        let limit = Duration::from_secs(60 * minutes);
        match mode {
            Mode::Installing => Shortfall { effect: Effect::Reported, ..found },
            Mode::Updating if waited < limit => {
                Shortfall { effect: Effect::Waits, worsens: Some(limit), ..found }
            }
            Mode::Updating => Shortfall { effect: overdue, ..found },
            Mode::Steady => found,
        }
    };
    let quoting = |what: &str, condition: &StatusCondition| match condition.words() {
        words if words.is_empty() => what.to_owned(),
        words => format!("{what} ({:.300})", muster_diagnose::redact(&words)),
    };
    if expected.is_empty() {
        let what = "has no status.versions in its manifest, so nothing can tell when it is done";
        return Some(fails(NO_VERSIONS, what.into(), true));
    }
    match reported.condition(AVAILABLE) {
        None => return Some(fails(NOT_AVAILABLE, "has not reported that it is available".into(), false)),
        Some(it) if !it.is(true) => {
            return Some(fails(NOT_AVAILABLE, quoting("is not available", it), it.is(false)));
        }
        Some(_) => {}
    }
    let degraded = match reported.condition(DEGRADED) {
        Some(it) if it.is(false) => None,
        Some(it) if it.is(true) => Some(fails(IS_DEGRADED, quoting("is degraded", it), true)),
        _ => Some(fails(IS_DEGRADED, "has not reported Degraded=False".into(), false)),
    };
    if let Some(found) = degraded {
        return Some(patiently(found, 40, Effect::Fails));
    }
    let wanted = expected.iter().find(|it| reported.version_of(&it.name) != Some(&it.version))?;
    let part = if wanted.name == "operator" { String::new() } else { format!(" of {}", wanted.name) };
    let what = match reported.version_of(&wanted.name) {
        None => format!("reports no version{part}, and should be at {}", wanted.version),
        Some(old) => format!("reports version {old:.100}{part}, and should be at {}", wanted.version),
    };
    Some(patiently(
        fails(UPDATING, what, false),
        if name == "machine-config" { 90 } else { 30 },
        Effect::Slow,
    ))
}
