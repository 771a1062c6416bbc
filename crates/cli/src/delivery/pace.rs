//! The flags that set the pace of a rollout, and the strategy that they stand for.

use std::time::Duration;

use muster_api::IntOrString;
use muster_api::names::annotation::{APPROVAL, ROLLBACK};
use muster_api::rollout::RolloutStrategy;
use serde::Deserialize;
use serde_json::json;

use super::wait::duration;
use crate::problem::Problem;

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Pace {
    /// How many of a placement's clusters change at once [default: all, unless another flag needs more care]
    #[arg(long, value_enum, help_heading = HEADING)]
    strategy: Option<Strategy>,
    /// For progressive: the clusters that may be changing at once, such as 3 or 10% [default: 1]
    #[arg(long, value_name = "N", value_parser = amount, help_heading = HEADING)]
    max_concurrency: Option<IntOrString>,
    /// The clusters that may fail before the rollout stops, such as 1 or 5% [default: 0]
    #[arg(long, value_name = "N", value_parser = amount, help_heading = HEADING)]
    max_failures: Option<IntOrString>,
    /// How long a cluster must stay healthy before the rollout moves on
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = HEADING)]
    soak: Option<Duration>,
    /// How long a cluster may take before it counts as failed
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = HEADING)]
    deadline: Option<Duration>,
    /// Hold each decision group after the first until `muster rollout approve`
    #[arg(long, help_heading = HEADING)]
    approval: bool,
    /// Return to the last complete revision if the rollout stops
    #[arg(long, help_heading = HEADING)]
    auto_rollback: bool,
}

const HEADING: &str = "For a placement";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Strategy {
    All,
    Progressive,
    PerGroup,
}

fn amount(text: &str) -> Result<IntOrString, &'static str> {
    let amount = match text.strip_suffix('%') {
        Some(share) => {
            share.parse::<u8>().ok().filter(|n| *n <= 100).map(|n| IntOrString::String(format!("{n}%")))
        }
        None => text.parse::<u16>().ok().map(|count| IntOrString::Int(count.into())),
    };
    amount.ok_or("give a number of clusters, or a percentage up to 100%")
}

impl Pace {
    fn chosen(&self) -> Strategy {
        self.strategy.unwrap_or(match self {
            Self { max_concurrency: Some(_), .. } => Strategy::Progressive,
            Self { approval: true, .. } => Strategy::PerGroup,
            Self { soak: Some(_), .. } => Strategy::Progressive,
            _ => Strategy::All,
        })
    }

    /// A release goes to one cluster at a time unless told otherwise, and never back.
    pub fn for_release(mut self, to_placement: bool) -> Result<Self, Problem> {
        if self.auto_rollback {
            return Err(Problem::usage("a release is not rolled back, since that would be a downgrade")
                .next("Leave --auto-rollback out, and follow a failed release with a corrected one."));
        } else if !to_placement && self != Self::default() {
            return Err(Problem::usage(
                "only a placement has a pace; other clusters are taken one at a time",
            )
            .next("Use --to placement/NAME, or leave out --strategy and the flags that go with it."));
        } else if to_placement && self.strategy.is_none() && self.chosen() == Strategy::All {
            self.strategy = Some(Strategy::Progressive);
        }
        self.check(to_placement).map(|()| self)
    }

    /// Refuses flags that would have no effect.
    pub fn check(&self, to_placement: bool) -> Result<(), Problem> {
        let none = [IntOrString::Int(0), IntOrString::String("0%".into())];
        let (cause, next) = match (self.chosen(), &self.max_concurrency) {
            _ if !to_placement && *self != Self::default() => (
                "only a delivery to a placement has a pace; clusters that are named or selected change at once",
                "Use --to placement/NAME, or leave out --strategy and the flags that go with it.",
            ),
            (Strategy::All | Strategy::PerGroup, Some(_)) => {
                ("--max-concurrency goes only with --strategy progressive", "Leave one of the two out.")
            }
            (_, Some(amount)) if none.contains(amount) => {
                ("with --max-concurrency 0 no cluster could change", "Give at least 1.")
            }
            (Strategy::All, _) if self.approval || self.soak.is_some() => (
                "--strategy all changes every cluster at once, which leaves nothing to approve or soak for",
                "Use --strategy per-group or progressive.",
            ),
            _ => return Ok(()),
        };
        Err(Problem::usage(cause).next(next))
    }

    pub fn strategy(&self) -> RolloutStrategy {
        let seconds = |time: Duration| format!("{}s", time.as_millis().div_ceil(1000));
        let mut limits = json!({
            "minSuccessTime": self.soak.map_or("0".into(), seconds),
            "progressDeadline": self.deadline.map_or("None".into(), seconds),
            "maxFailures": self.max_failures.clone().unwrap_or(IntOrString::Int(0)),
        });
        let strategy = match self.chosen() {
            Strategy::All => json!({"type": "All", "all": limits}),
            Strategy::PerGroup => json!({"type": "ProgressivePerGroup", "progressivePerGroup": limits}),
            Strategy::Progressive => {
                limits["maxConcurrency"] = json!(self.max_concurrency.clone().unwrap_or(IntOrString::Int(1)));
                json!({"type": "Progressive", "progressive": limits})
            }
        };
        RolloutStrategy::deserialize(strategy).unwrap_or_default()
    }

    pub fn annotations(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let approval = self.approval.then_some((APPROVAL, "manual"));
        approval.into_iter().chain(self.auto_rollback.then_some((ROLLBACK, "auto")))
    }
}

#[cfg(test)]
pub mod tests {
    use clap::Parser;

    use super::*;

    pub fn pace(flags: &str) -> Option<Pace> {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            pace: Pace,
        }
        let line = Line::try_parse_from(format!("apply {flags}").split_whitespace());
        line.ok().map(|line| line.pace).filter(|pace| pace.check(true).is_ok())
    }

    #[test]
    fn flags_give_the_strategy_in_which_they_have_an_effect() {
        for (flags, pointer, expected) in [
            ("", "/type", json!("All")),
            ("--deadline 1m500ms", "/all/progressDeadline", json!("61s")),
            ("--strategy progressive", "/progressive/maxConcurrency", json!(1)),
            ("--max-concurrency 25%", "/progressive/maxConcurrency", json!("25%")),
            ("--soak 2m", "/progressive/minSuccessTime", json!("120s")),
            ("--approval --max-failures 2", "/progressivePerGroup/maxFailures", json!(2)),
        ] {
            assert_eq!(json!(pace(flags).unwrap().strategy()).pointer(pointer), Some(&expected), "{flags}");
        }
        for wrong in [
            "--strategy all --approval",
            "--strategy per-group --max-concurrency 2",
            "--max-concurrency 0",
            "--max-failures 101%",
            "--max-failures some",
        ] {
            assert_eq!(pace(wrong), None, "{wrong}");
        }
        assert!(
            pace("--auto-rollback").unwrap().check(false).is_err() && Pace::default().check(false).is_ok()
        );
    }
}
