//! The ClusterVersion's status, from what one round found.

use jiff::Timestamp;
use muster_api::Truth::{False, True, Unknown};
use muster_api::condition::whole_seconds;
use muster_api::release::names::condition::{
    ACCEPTED, AVAILABLE, FAILING, HEALTHY, IMPLICIT, INVALID, PROGRESSING, RUN_LEVEL,
};
use muster_api::release::version::{
    COMPLETED, ClusterVersion, ClusterVersionStatus, HistoryEntry, PARTIAL, Release,
};
use muster_api::release::{self, StatusCondition, capability};
use muster_catalog::listed;
use muster_catalog::release::gate::Effect;
use muster_catalog::release::plan::{self, Mode};

use super::accept::{Refusal, invalid};
use super::hold::Hold;
use super::record::Accepted;
use super::updates::Updates;
use super::walk::{LevelProgress, Progress};
use crate::trouble::Trouble;

const FINE: &str = "AsExpected";
const HISTORY: usize = 100;
/// Of the things that are in the way, this many are told in full.
const TOLD: usize = 5;

pub struct Report<'a> {
    pub accepted: Option<&'a Accepted>,
    pub refusal: Option<&'a Refusal>,
    /// `None` before the first pass over a release.
    pub progress: Option<&'a Progress>,
    pub upgradeable: StatusCondition,
    pub updates: Option<&'a Updates>,
}

/// A release that is given up stays `Partial`. The last completed one is never dropped, as the mode depends on it.
pub fn begin(
    old: &ClusterVersionStatus,
    Accepted { record, payload }: &Accepted,
    now: Timestamp,
) -> ClusterVersionStatus {
    let (mut status, now) = (old.clone(), whole_seconds(now));
    status
        .history
        .iter_mut()
        .take(1)
        .for_each(|last| last.completion_time = last.completion_time.or(Some(now)));
    let entry = HistoryEntry {
        state: PARTIAL.into(),
        started_time: now,
        completion_time: None,
        version: payload.version.clone(),
        image: record.image.clone(),
        verified: record.verified,
        accepted_risks: record.risks.clone(),
    };
    status.history.insert(0, entry);
    while status.history.len() > HISTORY {
        let (last, completed) =
            (status.history.len() - 1, status.history.iter().position(|it| it.state == COMPLETED));
        status.history.remove(last - usize::from(completed == Some(last)));
    }
    status.available_updates = None;
    status.conditions.retain(|it| !it.r#type.starts_with(RUN_LEVEL));
    status
}

pub fn complete(status: &mut ClusterVersionStatus, now: Timestamp) {
    if let Some(entry) = status.history.first_mut() {
        (entry.state, entry.completion_time) = (COMPLETED.into(), Some(whole_seconds(now)));
    }
}

/// The installer itself cannot go on.
pub fn stuck(
    version: &ClusterVersion,
    Trouble { cause, message, .. }: &Trouble,
    now: Timestamp,
) -> ClusterVersionStatus {
    let mut status =
        ClusterVersionStatus { observed_generation: version.metadata.generation, ..version.status.clone() };
    let message =
        format!("The installer cannot go on: {message}. If it lacks a right, run `muster installer init`");
    for (kind, truth, reason) in [(FAILING, True, "UpdatePayloadFailed"), (HEALTHY, False, cause)] {
        release::set(&mut status.conditions, StatusCondition::new(kind, truth, reason, &message), now);
    }
    status
}

/// `status` has the history as it is now.
pub fn of(
    version: &ClusterVersion,
    mut status: ClusterVersionStatus,
    report: Report,
    now: Timestamp,
) -> ClusterVersionStatus {
    status.observed_generation = version.metadata.generation;
    status.available_updates =
        report.updates.map(|it| it.releases.clone()).or(status.available_updates).or(Some(vec![]));
    status.capabilities.known_capabilities = capability::in_set("").map(str::to_owned).collect();
    if let Some(accepted @ Accepted { record, payload }) = report.accepted {
        let (number, image, url) = (payload.version.clone(), record.image.clone(), payload.url.clone());
        status.desired = Release { version: number, image, url, ..Release::default() };
        status.version_hash.clone_from(&record.hash);
        status.capabilities.enabled_capabilities = accepted.enabled(version).into_iter().collect();
    }
    let levels = report.progress.map_or(&[][..], |progress| &progress.levels);
    let mut holds: Vec<_> = levels.iter().flat_map(|level| &level.holds).collect();
    holds.sort_by_key(|it| std::cmp::Reverse((it.cause.is_some(), it.verdict().is_some(), it.effect)));
    let asked = plan::requested(&version.spec);
    let implicit = listed(status.capabilities.enabled_capabilities.iter().filter(|it| !asked.contains(*it)));

    let mut conditions = vec![
        match status.completed() {
            Some(done) => {
                StatusCondition::new(AVAILABLE, True, FINE, format!("Done applying {}", done.version))
            }
            None => {
                StatusCondition::new(AVAILABLE, False, "NotInstalled", "No release has been completed yet")
            }
        },
        failing(&holds),
        progressing(&status, levels, &holds),
        acceptance(version, &report),
        health(version, &status, &report, &holds),
        match invalid(&version.spec) {
            Some(why) => StatusCondition::new(INVALID, True, "InvalidClusterVersion", why),
            None => StatusCondition::new(INVALID, False, FINE, "The spec is valid"),
        },
        match implicit.is_empty() {
            true => StatusCondition::new(IMPLICIT, False, FINE, "The capabilities are those of the spec"),
            false => {
                let message = format!("These are installed, and so cannot be switched off: {implicit}");
                StatusCondition::new(IMPLICIT, True, "CapabilitiesImplicitlyEnabled", message)
            }
        },
        report.upgradeable,
    ];
    conditions.extend(report.updates.map(|updates| updates.condition.clone()));
    conditions.extend(levels.iter().map(level));
    if report.progress.is_some() {
        let is_current = |old: &StatusCondition| conditions.iter().any(|new| new.r#type == old.r#type);
        status.conditions.retain(|old| !old.r#type.starts_with(RUN_LEVEL) || is_current(old));
    }
    conditions.into_iter().for_each(|condition| release::set(&mut status.conditions, condition, now));
    status
}

/// Longer than a condition's message usually may be.
fn in_full(condition: StatusCondition, lead: &str, holds: &[&Hold]) -> StatusCondition {
    let mut lines: Vec<_> = holds.iter().take(TOLD).map(|hold| hold.text()).collect();
    if holds.len() > TOLD {
        lines.push(format!("Also: {}.", listed(holds[TOLD..].iter().map(|hold| &hold.subject))));
    }
    StatusCondition { message: format!("{lead}{}", lines.join("\n")), ..condition }
}

fn failing(holds: &[&Hold]) -> StatusCondition {
    let (status, reason) = match (holds.iter().find(|it| it.is_failing()), holds.first()) {
        (Some(hold), _) => (True, hold.reason),
        _ if holds.iter().any(|it| it.effect == Effect::Slow) => (Unknown, "SlowClusterOperator"),
        (_, Some(hold)) => (False, hold.reason),
        _ => return StatusCondition::new(FAILING, False, FINE, "Nothing is failing"),
    };
    in_full(StatusCondition::new(FAILING, status, reason, ""), "", holds)
}

fn progressing(status: &ClusterVersionStatus, levels: &[LevelProgress], holds: &[&Hold]) -> StatusCondition {
    let (target, failing) = (&status.desired.version, holds.iter().any(|it| it.is_failing()));
    let reason = holds.first().map_or(FINE, |hold| hold.reason);
    if status.history.is_empty() {
        return StatusCondition::new(PROGRESSING, False, "NoRelease", "No release has been accepted");
    } else if Mode::of(status) == Mode::Steady && !failing {
        return StatusCondition::new(PROGRESSING, False, FINE, format!("Cluster version is {target}"));
    } else if Mode::of(status) == Mode::Steady {
        let lead = format!("Error while reconciling {target}: ");
        return in_full(StatusCondition::new(PROGRESSING, False, reason, ""), &lead, holds);
    } else if holds.is_empty() {
        return StatusCondition::new(PROGRESSING, True, "Starting", format!("Working towards {target}"));
    }
    let sum = |part: fn(&LevelProgress) -> usize| levels.iter().map(part).sum::<usize>();
    let busy = listed(levels.iter().filter(|it| it.reached && !it.is_done()).map(|it| &it.name));
    let verb = if failing { "Unable to apply" } else { "Working towards" };
    let lead =
        format!("{verb} {target}: {} of {} done, at level {busy}. ", sum(|it| it.done), sum(|it| it.total));
    in_full(StatusCondition::new(PROGRESSING, True, reason, ""), &lead, holds)
}

fn refused(version: &ClusterVersion) -> String {
    let asked =
        version.spec.desired_update.iter().flat_map(|it| [&it.version, &it.image]).find(|it| !it.is_empty());
    format!(
        "The release {:.300}is refused, and nothing of it was applied: ",
        asked.map_or(String::new(), |it| format!("{it} "))
    )
}

fn acceptance(version: &ClusterVersion, report: &Report) -> StatusCondition {
    match (report.refusal, report.accepted) {
        (Some(refusal), _) => StatusCondition {
            message: refused(version) + &refusal.reasons.join("\n"),
            ..StatusCondition::new(ACCEPTED, False, refusal.step, "")
        },
        (None, Some(Accepted { record, payload })) => {
            let forced = if record.risks.is_empty() { "" } else { ", by force, in spite of this: " };
            let message =
                format!("Accepted {} from {}{forced}{}", payload.version, record.image, record.risks);
            StatusCondition::new(ACCEPTED, True, "PayloadLoaded", message)
        }
        (None, None) => StatusCondition::new(ACCEPTED, Unknown, "NoRelease", "No release is asked for"),
    }
}

/// True only once the release that is asked for is complete and well.
fn health(
    version: &ClusterVersion,
    status: &ClusterVersionStatus,
    report: &Report,
    holds: &[&Hold],
) -> StatusCondition {
    let target = &status.desired.version;
    let (truth, reason, message) = match (report.refusal, holds.first()) {
        (Some(Refusal { cause, reasons, .. }), _) => {
            (False, cause.as_str(), refused(version) + reasons.first().map_or("", String::as_str))
        }
        (_, Some(hold)) => match hold.verdict() {
            Some(cause) => (False, cause, hold.text()),
            None => (Unknown, "Settling", hold.text()),
        },
        _ if report.accepted.is_none() => (Unknown, "Settling", "No release is asked for".into()),
        _ if Mode::of(status) == Mode::Steady => {
            (True, "Ready", format!("Release {target} is applied and well"))
        }
        _ => (Unknown, "Settling", format!("Working towards {target}")),
    };
    StatusCondition::new(HEALTHY, truth, reason, message)
}

fn level(level: &LevelProgress) -> StatusCondition {
    let (status, reason) = match level.reached {
        false => (Unknown, "Pending"),
        true if level.holds.iter().any(Hold::is_failing) => (False, "Held"),
        true if level.is_done() => (True, "Done"),
        true => (Unknown, "Working"),
    };
    let message = format!("{} of {} done: {}", level.done, level.total, listed(&level.components));
    StatusCondition::new(&format!("{RUN_LEVEL}{}", level.name), status, reason, message)
}

#[cfg(test)]
mod tests {
    use muster_catalog::release::gate::UPDATING;

    use super::*;

    fn release(number: usize) -> Accepted {
        let mut accepted = Accepted::default();
        accepted.payload.version = format!("1.0.{number}");
        accepted
    }

    fn installed() -> ClusterVersionStatus {
        let mut status = begin(&ClusterVersionStatus::default(), &release(0), Timestamp::UNIX_EPOCH);
        complete(&mut status, Timestamp::UNIX_EPOCH);
        status
    }

    #[test]
    fn the_history_is_bounded_and_keeps_the_last_completed_release() {
        let status =
            (1..150).fold(installed(), |status, it| begin(&status, &release(it), Timestamp::UNIX_EPOCH));
        let open: Vec<_> =
            status.history.iter().filter(|it| it.completion_time.is_none()).map(|it| &it.version).collect();
        assert_eq!((status.history.len(), Mode::of(&status)), (HISTORY, Mode::Updating));
        assert_eq!(
            (open, status.completed().unwrap().version.as_str()),
            (vec![&"1.0.149".to_owned()], "1.0.0")
        );
    }

    #[test]
    fn whatever_is_in_the_way_is_named_and_only_a_cause_or_time_makes_it_unhealthy() {
        let (now, accepted) = (Timestamp::UNIX_EPOCH, release(1));
        let late = |effect| Hold::new("ClusterOperator dns", "reports no version", UPDATING, effect);
        let cause = || Some(("PortInUse".to_owned(), "Port 8080.".to_owned()));
        for (steady, hold, expected) in [
            (false, late(Effect::Waits), "False True Unknown/Settling Working"),
            (false, Hold { cause: cause(), ..late(Effect::Waits) }, "True True False/PortInUse Held"),
            (false, Hold { lasting: true, ..late(Effect::Waits) }, "False True Unknown/Settling Working"),
            (
                false,
                Hold { lasting: true, ..late(Effect::Slow) },
                "Unknown True False/OperatorNotReady Working",
            ),
            (true, late(Effect::Fails), "True False Unknown/Settling Held"),
            (true, Hold { lasting: true, ..late(Effect::Fails) }, "True False False/OperatorNotReady Held"),
        ] {
            let level = LevelProgress {
                name: "10".into(),
                reached: true,
                holds: vec![hold.clone()],
                ..Default::default()
            };
            let progress = Progress { levels: vec![level], ..Progress::default() };
            let (accepted, upgradeable) = (Some(&accepted), StatusCondition::default());
            let report =
                Report { accepted, refusal: None, progress: Some(&progress), upgradeable, updates: None };
            let before = if steady { installed() } else { begin(&installed(), &release(1), now) };
            let status = of(&ClusterVersion::default(), before, report, now);
            let [failing, progressing, health, level] =
                [FAILING, PROGRESSING, HEALTHY, "RunLevel10"].map(|kind| status.condition(kind).unwrap());
            let found = format!(
                "{} {} {}/{} {}",
                failing.status, progressing.status, health.status, health.reason, level.reason
            );
            assert_eq!(found, expected);
            assert!(
                [failing, progressing, health].iter().all(|it| it.message.ends_with(&hold.text())),
                "{status:?}"
            );
        }
    }
}
