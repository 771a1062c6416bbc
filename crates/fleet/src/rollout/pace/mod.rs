//! The pace of a rollout over one placement's clusters.
//!
//! Clusters are cut into stages, and a stage begins only when those before it have ended. No cluster
//! starts if that would exceed the concurrency, or once its stage or an earlier one is over its failure
//! budget. A cluster holds its slot until its soak time after success has passed, or until its deadline.

#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
use muster_api::IntOrString;
use muster_api::rollout::{MandatoryGroup, RolloutStrategy, RolloutType};

use super::choice::Group;

/// A strategy whose limits have been read.
#[derive(Clone, Debug)]
pub struct Pace {
    type_: RolloutType,
    mandatory: Vec<MandatoryGroup>,
    concurrency: Share,
    budget: Share,
    soak: SignedDuration,
    deadline: Option<SignedDuration>,
}

#[derive(Clone, Copy, Debug)]
enum Share {
    Count(usize),
    Percent(usize),
}

/// Where a cluster stands with the change that is being rolled out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Pending,
    /// Pending, and not to be started just now.
    Deferred,
    /// It cannot be given the change. That spends no budget, except in a mandatory group.
    Blocked,
    /// Each of these has the time from which its deadline or its soak counts.
    Progressing(Timestamp),
    Failed(Timestamp),
    Succeeded(Timestamp),
}

/// What to do now, and what stands in the way of more.
#[derive(Debug, Default, PartialEq)]
pub struct Step<'a> {
    pub start: Vec<&'a str>,
    /// Clusters that failed or timed out.
    pub failures: Vec<&'a str>,
    pub hold: Option<Hold<'a>>,
    /// Whether every cluster has had its turn.
    pub ended: bool,
    /// When the next soak or deadline ends.
    pub wake: Option<Timestamp>,
}

/// Why a rollout will not go on by itself.
#[derive(Debug, PartialEq)]
pub enum Hold<'a> {
    OverBudget {
        allowed: usize,
        failures: Vec<&'a str>,
    },
    /// Failures within the budget hold every slot, and no deadline frees them.
    Stalled,
    Approval(&'a Group),
}

struct Stage<'a> {
    /// `None` for the clusters of several groups together.
    group: Option<&'a Group>,
    clusters: Vec<&'a str>,
    mandatory: bool,
}

#[derive(Default)]
struct Tally<'a> {
    pending: Vec<&'a str>,
    deferred: usize,
    failures: Vec<&'a str>,
    /// Slots in use, and how many of them are held by failures for ever.
    busy: usize,
    stuck: usize,
    wake: Option<Timestamp>,
}

impl Pace {
    pub fn parse(strategy: &RolloutStrategy) -> Result<Self, String> {
        macro_rules! limits {
            ($settings:expr) => {
                (&$settings.min_success_time, &$settings.progress_deadline, &$settings.max_failures)
            };
        }
        let all = strategy.all.clone().unwrap_or_default();
        let few = strategy.progressive.clone().unwrap_or_default();
        let grouped = strategy.progressive_per_group.clone().unwrap_or_default();
        let ((soak, deadline, budget), mandatory, concurrency) = match strategy.type_ {
            RolloutType::All => (limits!(all), Vec::new(), None),
            RolloutType::Progressive => (limits!(few), few.mandatory_decision_groups, few.max_concurrency),
            RolloutType::ProgressivePerGroup => (limits!(grouped), grouped.mandatory_decision_groups, None),
        };
        Ok(Self {
            type_: strategy.type_,
            mandatory,
            concurrency: Share::parse("maxConcurrency", &concurrency.unwrap_or_default())?,
            budget: Share::parse("maxFailures", budget)?,
            soak: duration("minSuccessTime", soak)?,
            deadline: match deadline.as_str() {
                "" | "None" => None,
                text => Some(duration("progressDeadline", text)?),
            },
        })
    }

    /// The mandatory groups that are not among these.
    pub fn absent<'a>(&'a self, groups: &'a [Group]) -> impl Iterator<Item = &'a MandatoryGroup> {
        self.mandatory.iter().filter(|wanted| !groups.iter().any(|group| is(group, wanted)))
    }

    /// With `approved`, each group is a stage, and those after the first wait until it holds for them.
    pub fn step<'a>(
        &self,
        groups: &'a [Group],
        state: impl Fn(&str) -> State,
        approved: Option<&dyn Fn(&Group) -> bool>,
        now: Timestamp,
    ) -> Step<'a> {
        let stages = self.stages(groups, approved.is_some());
        let tallies: Vec<_> = stages.iter().map(|stage| self.tally(stage, &state, now)).collect();
        let mut step = Step {
            failures: tallies.iter().flat_map(|tally| tally.failures.iter().copied()).collect(),
            wake: tallies.iter().filter_map(|tally| tally.wake).min(),
            ..Step::default()
        };
        let size = |mandatory| -> usize {
            stages.iter().filter(|stage| stage.mandatory == mandatory).map(|s| s.clusters.len()).sum()
        };
        let (ordinary, total) = (size(false), size(false) + size(true));
        let slots = Some(self.concurrency.of(total)).filter(|slots| *slots > 0).unwrap_or(total);
        let busy: usize = tallies.iter().map(|tally| tally.busy).sum();
        let stuck: usize = tallies.iter().map(|tally| tally.stuck).sum();
        let pooled = stages.iter().zip(&tallies).filter(|(stage, _)| !stage.mandatory);
        let pooled: Vec<_> = pooled.flat_map(|(_, tally)| tally.failures.iter().copied()).collect();

        for (position, (stage, tally)) in stages.iter().zip(&tallies).enumerate() {
            let (allowed, failures) = match self.type_ {
                _ if stage.mandatory => (0, &tally.failures),
                RolloutType::ProgressivePerGroup => (self.budget.of(stage.clusters.len()), &tally.failures),
                _ => (self.budget.of(ordinary), &pooled),
            };
            if failures.len() > allowed {
                step.hold = Some(Hold::OverBudget { allowed, failures: failures.clone() });
                // Unstaged, there is nothing to protect: a cluster that joins late gets what the others got.
                if self.type_ == RolloutType::All && approved.is_none() {
                    step.start.clone_from(&tally.pending);
                }
                return step;
            }
            let waiting = tally.pending.len() + tally.deferred;
            let last = position + 1 == stages.len();
            if waiting == 0 && (tally.busy == 0 || (last && tally.busy == tally.stuck)) {
                continue;
            }
            let gate = stage.group.zip(approved).filter(|(group, approved)| position > 0 && !approved(group));
            match gate {
                Some((group, _)) if waiting > 0 => step.hold = Some(Hold::Approval(group)),
                _ => step.start.extend(tally.pending.iter().take(slots.saturating_sub(busy))),
            }
            if step.hold.is_none() && step.start.is_empty() && tally.deferred == 0 && busy == stuck {
                step.hold = Some(Hold::Stalled);
            }
            return step;
        }
        Step { ended: true, ..step }
    }

    fn stages<'a>(&self, groups: &'a [Group], by_group: bool) -> Vec<Stage<'a>> {
        let mut stages: Vec<_> = groups
            .iter()
            .filter(|group| !group.clusters.is_empty())
            .map(|group| Stage {
                group: Some(group),
                clusters: group.clusters.iter().map(String::as_str).collect(),
                mandatory: self.mandatory.iter().any(|wanted| is(group, wanted)),
            })
            .collect();
        stages.sort_by_key(|stage| (!stage.mandatory, stage.group.map(|group| group.index)));
        if !by_group && self.type_ != RolloutType::ProgressivePerGroup {
            let rest = stages.split_off(stages.partition_point(|stage| stage.mandatory));
            let clusters: Vec<_> = rest.into_iter().flat_map(|stage| stage.clusters).collect();
            stages.extend((!clusters.is_empty()).then_some(Stage {
                group: None,
                clusters,
                mandatory: false,
            }));
        }
        stages.iter_mut().for_each(|stage| stage.clusters.sort_unstable());
        stages
    }

    fn tally<'a>(&self, stage: &Stage<'a>, state: impl Fn(&str) -> State, now: Timestamp) -> Tally<'a> {
        let after = |since: Timestamp, pause| since.checked_add(pause).unwrap_or(Timestamp::MAX);
        let mut tally = Tally::default();
        for &cluster in &stage.clusters {
            let deadline = |since| self.deadline.map(|deadline| after(since, deadline));
            let (failed, end) = match state(cluster) {
                State::Pending => {
                    tally.pending.push(cluster);
                    continue;
                }
                State::Deferred => {
                    tally.deferred += 1;
                    continue;
                }
                State::Blocked => (stage.mandatory, Some(now)),
                State::Succeeded(since) => (false, Some(after(since, self.soak))),
                State::Failed(since) => (true, deadline(since)),
                State::Progressing(since) => (deadline(since).is_some_and(|end| end <= now), deadline(since)),
            };
            tally.failures.extend(failed.then_some(cluster));
            if end.is_none_or(|end| end > now) {
                tally.busy += 1;
                tally.stuck += usize::from(failed && end.is_none());
                tally.wake = tally.wake.into_iter().chain(end).min();
            }
        }
        tally
    }
}

fn is(group: &Group, wanted: &MandatoryGroup) -> bool {
    match wanted.group_name.as_str() {
        "" => wanted.group_index.unwrap_or(0) == group.index,
        name => name == group.name,
    }
}

impl Share {
    fn parse(field: &str, value: &IntOrString) -> Result<Self, String> {
        let parsed = match value {
            IntOrString::Int(count) => usize::try_from(*count).ok().map(Self::Count),
            IntOrString::String(text) => match text.strip_suffix('%') {
                Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
                None => text.parse().ok().map(Self::Count),
            },
        };
        parsed.ok_or_else(|| format!("{field} must be a number from 0 up, or a percentage"))
    }

    fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (total * percent).div_ceil(100),
        }
    }
}

fn duration(field: &str, text: &str) -> Result<SignedDuration, String> {
    let parsed = if matches!(text, "" | "0") { Ok(SignedDuration::ZERO) } else { text.parse() };
    let usable = parsed.ok().filter(|duration| !duration.is_negative());
    usable.ok_or_else(|| format!("{field} is {text:?}; write a time such as 90s, 5m or 1h30m"))
}
