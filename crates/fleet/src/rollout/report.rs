//! A set's status, and reading it back.
//!
//! `Progressing` is the whole story in one line. Its message starts with the revision that it is about,
//! because a change of annotations makes a new revision without a new generation.

use jiff::Timestamp;
use muster_api::names::replica_set::{
    APPLIED, APPROVED, COMPLETED, PROGRESSING, ROLLED_BACK, ROLLED_OUT, VERIFIED,
};
use muster_api::replica_set::{ManifestWorkReplicaSet, PlacementSummary, ReplicaSetStatus, Summary};
use muster_api::{Condition, Truth};
use serde::{Deserialize, Serialize};

use super::choice::Unusable;
use super::pace::{Hold, State};
use super::plan::{Course, Lane, Standing};
use super::revision::Rollback;
use super::work::Sign;
use super::{approval, some_of};

/// The reasons of `Progressing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    RollingOut,
    AwaitingApproval,
    /// For a placement, or for a Secret.
    Waiting,
    Complete,
    /// Every cluster has had its turn, and the failures are within the budget.
    CompleteWithFailures,
    /// Every cluster that can have the work has had its turn.
    ClustersRefused,
    Stalled,
    /// A failure budget is exceeded.
    Halted,
    Invalid,
}

/// A revision, as conditions name it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark<'a> {
    pub number: i64,
    pub hash: &'a str,
}

impl<'a> Mark<'a> {
    fn with(self, text: &str) -> String {
        format!("revision {} ({}): {text}", self.number, self.hash)
    }

    /// The revision that a message starts with, and the rest of it.
    pub fn read(message: &'a str) -> Option<(Self, &'a str)> {
        let (number, rest) = message.strip_prefix("revision ")?.split_once(" (")?;
        let (hash, text) = rest.split_once("): ")?;
        Some((Self { number: number.parse().ok()?, hash }, text))
    }
}

impl Phase {
    pub fn of(status: &ReplicaSetStatus) -> Option<Self> {
        serde_json::from_value(status.conditions.get(PROGRESSING)?.reason.as_str().into()).ok()
    }

    /// Whether it needs a person, for more than an approval.
    pub fn is_failing(self) -> bool {
        matches!(
            self,
            Self::CompleteWithFailures | Self::ClustersRefused | Self::Stalled | Self::Halted | Self::Invalid
        )
    }

    pub fn is_complete(self) -> bool {
        matches!(self, Self::Complete | Self::CompleteWithFailures)
    }
}

/// The last revision that completed. It is in the status because only the hub writes there.
pub fn last_complete(status: &ReplicaSetStatus) -> Option<Mark<'_>> {
    Mark::read(&status.conditions.get(COMPLETED)?.message).map(|(mark, _)| mark)
}

/// The gates that wait for approval.
pub fn closed_gates(status: &ReplicaSetStatus) -> Vec<&str> {
    let waiting = status.conditions.get(APPROVED).and_then(|condition| Mark::read(&condition.message));
    waiting.into_iter().flat_map(|(_, gates)| gates.split(", ")).collect()
}

/// A status in the making.
pub struct Report<'a> {
    pub status: ReplicaSetStatus,
    set: &'a ManifestWorkReplicaSet,
    mark: Mark<'a>,
    now: Timestamp,
}

impl<'a> Report<'a> {
    pub fn new(set: &'a ManifestWorkReplicaSet, mark: Mark<'a>, now: Timestamp) -> Self {
        let mut report = Self { status: set.status.clone(), set, mark, now };
        report.status.conditions.remove(APPROVED);
        match Rollback::of(&set.metadata, mark.hash) {
            Some(note) => report.say(ROLLED_BACK, true, "Halted", note.message),
            None => report.status.conditions.remove(ROLLED_BACK),
        }
        report
    }

    fn say(&mut self, type_: &str, status: bool, reason: &str, message: String) {
        let condition = Condition::new(type_, status, reason, message);
        self.status.conditions.set(condition.at_generation(self.set.metadata.generation), self.now);
    }

    pub fn conclude(&mut self, phase: Phase, text: &str) {
        self.say(PROGRESSING, phase == Phase::RollingOut, &format!("{phase:?}"), self.mark.with(text));
        if phase.is_complete() {
            self.say(COMPLETED, true, "Complete", self.mark.with("the last to complete its rollout"));
        }
    }

    /// For a set whose works cannot be looked after at all. `reason` is that of `ManifestworkApplied`.
    pub fn stop(&mut self, phase: Phase, reason: &str, why: &str) {
        self.say(APPLIED, false, reason, why.into());
        self.say(ROLLED_OUT, false, "Progressing", why.into());
        self.conclude(phase, why);
    }

    /// For a deleted set that waits for its works.
    pub fn leaving(&mut self, why: &str) {
        self.say(PROGRESSING, false, "Deleting", why.into());
    }

    /// Counts the works, and returns the phase with its explanation, for [`Self::conclude`].
    pub fn survey(&mut self, lanes: &[Lane], courses: &[Course]) -> (Phase, String) {
        let all = || courses.iter().flat_map(|course| &course.clusters);
        self.count(lanes, courses);
        let obstacle = self.verify(lanes);
        let (total, done) =
            (all().count(), all().filter(|(_, s)| matches!(s.state, State::Succeeded(_))).count());
        let tally = format!("{done} of {total} clusters have succeeded");
        let (phase, why) = match (explain(courses), obstacle.clone()) {
            (halted @ (Phase::Halted, _), _) => halted,
            (_, Some(obstacle)) => obstacle,
            (explained, None) => explained,
        };
        let text = if why.is_empty() { tally } else { format!("{tally}; {why}") };

        let rolled_out = done == total && obstacle.is_none();
        self.say(ROLLED_OUT, rolled_out, if rolled_out { "Complete" } else { "Progressing" }, text.clone());
        let Summary { updated, available, applied, progressing, degraded, .. } = self.status.summary;
        let refused = all().any(|(_, standing)| standing.state == State::Blocked);
        let reason = match (degraded > Some(0) || refused, progressing > Some(0)) {
            _ if total == 0 && lanes.iter().all(|lane| lane.route.is_ok()) => "PlacementDecisionEmpty",
            (false, true) => "Processing",
            (false, false)
                if obstacle.is_none() && updated > Some(0) && [available, applied] == [updated; 2] =>
            {
                "AsExpected"
            }
            _ => "NotAsExpected",
        };
        self.say(APPLIED, reason == "AsExpected", reason, text.clone());

        let gate = |course: &Course| match course.step.hold {
            Some(Hold::Approval(group)) => Some(approval::gate(course.placement, group)),
            _ => None,
        };
        let gates: Vec<_> = courses.iter().filter_map(gate).collect();
        if !gates.is_empty() {
            self.say(APPROVED, false, "AwaitingApproval", self.mark.with(&gates.join(", ")));
        }
        (phase, text)
    }

    fn count(&mut self, lanes: &[Lane], courses: &[Course]) {
        self.status.summary = summarise(courses.iter().flat_map(|course| course.clusters.values()));
        let summaries = courses.iter().map(|course| {
            let summary = summarise(course.clusters.values());
            let (updated, chosen) = (summary.updated.unwrap_or(0), course.clusters.len());
            let available_decision_groups =
                format!("{} ({updated} / {chosen} clusters applied)", course.groups);
            PlacementSummary { name: course.placement.into(), available_decision_groups, summary }
        });
        self.status.placement_summary = summaries.collect();
        // The works of an unusable placement are still there, so the last counts are nearer the truth.
        if courses.len() < lanes.len() && !self.set.status.placement_summary.is_empty() {
            self.status.summary.clone_from(&self.set.status.summary);
            self.status.placement_summary.clone_from(&self.set.status.placement_summary);
        }
    }

    /// Sets `PlacementVerified`, and returns what it means for the rollout if it is False.
    fn verify(&mut self, lanes: &[Lane]) -> Option<(Phase, String)> {
        let unusable = lanes.iter().find_map(|lane| Some((&lane.placement, lane.route.as_ref().err()?)));
        let (phase, reason, why) = match unusable {
            Some((name, Unusable::Missing)) => {
                let why = format!("there is no Placement {}/{name}", self.set.metadata.namespace);
                (Phase::Waiting, "PlacementDecisionNotFound", why)
            }
            Some((name, Unusable::Incomplete)) => {
                let why = format!("the decisions of Placement {name} do not add up to its status yet");
                (Phase::Waiting, "PlacementDecisionNotFound", why)
            }
            Some((name, Unusable::Invalid(why))) => {
                (Phase::Invalid, "NotAsExpected", format!("Placement {name}: {why}"))
            }
            None if lanes.iter().flat_map(Lane::clusters).next().is_none() => {
                let why = "no cluster is chosen; `muster get placement NAME --explain` says why";
                (Phase::Waiting, "PlacementDecisionEmpty", why.into())
            }
            None => {
                let routes =
                    lanes.iter().filter_map(|lane| Some((&lane.placement, lane.route.as_ref().ok()?)));
                let notes = routes.flat_map(|(placement, (pace, groups))| {
                    pace.absent(groups).map(move |group| {
                        let index = || group.group_index.unwrap_or(0).to_string();
                        let name =
                            if group.group_name.is_empty() { index() } else { group.group_name.clone() };
                        format!("Placement {placement} has no clusters in the mandatory group {name}")
                    })
                });
                self.say(VERIFIED, true, "AsExpected", some_of(notes));
                return None;
            }
        };
        self.say(VERIFIED, false, reason, why.clone());
        Some((phase, why))
    }
}

/// The phase, worst first, and the clusters that cause it.
fn explain(courses: &[Course]) -> (Phase, String) {
    let blame = |course: &Course, cluster: &str| match &course.clusters[cluster] {
        Standing { state: State::Progressing(_), cause, .. } => format!("{cluster} timed out: {cause}"),
        Standing { cause, .. } => format!("{cluster}: {cause}"),
    };
    let in_state = |wanted: fn(State) -> bool| {
        let found = courses.iter().flat_map(|course| &course.clusters).filter(|(_, s)| wanted(s.state));
        some_of(found.map(|(cluster, standing)| format!("{cluster}: {}", standing.cause)))
    };
    let holds = || courses.iter().filter_map(|course| Some((course, course.step.hold.as_ref()?)));
    for (course, hold) in holds() {
        if let Hold::OverBudget { allowed, failures } = hold {
            let causes = some_of(failures.iter().map(|cluster| blame(course, cluster)));
            return (Phase::Halted, format!("{} failed where {allowed} may: {causes}", failures.len()));
        }
    }
    let failures = some_of(
        courses.iter().flat_map(|course| course.step.failures.iter().map(|name| blame(course, name))),
    );
    let refused = in_state(|state| state == State::Blocked);
    let gates = some_of(holds().filter_map(|(course, hold)| {
        let Hold::Approval(group) = hold else { return None };
        let name = if group.name.is_empty() { String::new() } else { format!(" ({})", group.name) };
        Some(format!("group {}{name} of {} waits for approval", group.index, course.placement))
    }));
    let (phase, lead) = if courses.iter().any(|course| !course.step.ended && course.step.hold.is_none()) {
        let awaited = in_state(|state| matches!(state, State::Progressing(_) | State::Deferred));
        let wake = courses.iter().filter_map(|course| course.step.wake).min().filter(|_| awaited.is_empty());
        (Phase::RollingOut, wake.map_or(awaited, |wake| format!("holding until {wake:.0}")))
    } else if holds().any(|(_, hold)| *hold == Hold::Stalled) {
        (
            Phase::Stalled,
            "a failed cluster keeps its turn until it recovers, unless progressDeadline is set".into(),
        )
    } else if !gates.is_empty() {
        (Phase::AwaitingApproval, String::new())
    } else if !refused.is_empty() {
        (Phase::ClustersRefused, String::new())
    } else if failures.is_empty() {
        (Phase::Complete, String::new())
    } else if in_state(|state| matches!(state, State::Succeeded(_))).is_empty() {
        (Phase::Halted, "every cluster failed".into())
    } else {
        (Phase::CompleteWithFailures, String::new())
    };
    let parts: Vec<_> =
        [gates, lead, failures, refused].into_iter().filter(|part| !part.is_empty()).collect();
    (phase, parts.join("; "))
}

fn summarise<'a>(clusters: impl Iterator<Item = &'a Standing<'a>>) -> Summary {
    let holds = |sign: &Option<Sign>| sign.as_ref().is_some_and(|sign| sign.status == Truth::True);
    let mut counts = [0; 7];
    for Standing { state, work, .. } in clusters {
        let started = matches!(state, State::Progressing(_) | State::Failed(_) | State::Succeeded(_));
        let updated = work.filter(|_| started);
        let counted = [
            true,
            work.is_some(),
            started,
            updated.is_some_and(|work| holds(&work.applied)),
            updated.is_some_and(|work| holds(&work.available)),
            updated.is_some_and(|work| holds(&work.progressing) || matches!(state, State::Progressing(_))),
            updated.is_some_and(|work| holds(&work.degraded) || matches!(state, State::Failed(_))),
        ];
        counts.iter_mut().zip(counted).for_each(|(count, counted)| *count += i64::from(counted));
    }
    let [desired_total, total, updated, applied, available, progressing, degraded] = counts.map(Some);
    Summary { desired_total, total, updated, applied, available, progressing, degraded }
}
