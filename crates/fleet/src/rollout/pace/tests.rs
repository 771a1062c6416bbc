use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::State::*;
use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn pace(type_: &str, settings: Value) -> Result<Pace, String> {
    let strategy =
        json!({"type": type_, "all": settings, "progressive": settings, "progressivePerGroup": settings});
    Pace::parse(&serde_json::from_value(strategy).unwrap())
}

/// Group `gN` of clusters named by the letters of the Nth word.
fn groups(words: &str) -> Vec<Group> {
    let group = |(word, index): (&str, i32)| Group {
        index,
        name: format!("g{index}"),
        clusters: word.chars().map(String::from).collect(),
    };
    words.split(' ').zip(0..).map(group).collect()
}

/// The step at second 100, when the first of the clusters `a` to `e` have these states.
fn step(type_: &str, settings: Value, states: &[State]) -> String {
    let state = |name: &str| *states.get(usize::from(name.as_bytes()[0] - b'a')).unwrap_or(&Pending);
    let groups = groups("ab cd e");
    let step = pace(type_, settings).unwrap().step(&groups, state, None, at(100));
    let hold = match step.hold {
        Some(Hold::OverBudget { failures, .. }) => format!(" halted by {}", failures.concat()),
        Some(other) => format!(" {other:?}"),
        None => if step.ended { " ended" } else { "" }.into(),
    };
    let wake = step.wake.map(|wake| format!(" wake {}", wake.as_second()));
    format!("{}{hold}{}", step.start.concat(), wake.unwrap_or_default()).trim().into()
}

#[test]
fn each_strategy_keeps_its_pace() {
    let (good, bad, slow) = (Succeeded(at(90)), Failed(at(90)), Progressing(at(90)));
    let (few, grouped) = ("Progressive", "ProgressivePerGroup");
    let canary = json!({"mandatoryDecisionGroups": [{"groupName": "g1"}], "maxFailures": 5});
    let one = |mut settings: Value| {
        settings["maxConcurrency"] = 1.into();
        settings
    };
    for (type_, settings, states, expected) in [
        ("All", json!({}), &[][..], "abcde"),
        ("All", json!({}), &[bad], "bcde halted by a"),
        ("All", json!({"maxFailures": 1}), &[bad, good, good, good, good], "ended"),
        (few, json!({}), &[], "abcde"),
        (few, json!({"maxConcurrency": "25%"}), &[], "ab"),
        (few, json!({"maxConcurrency": 2}), &[slow, good], "c"),
        (few, json!({"maxConcurrency": 2}), &[bad, good], "halted by a"),
        (few, json!({"maxFailures": 99}), &[bad, bad], "cde"),
        (few, one(json!({})), &[Blocked, Deferred], "c"),
        (few, one(json!({"minSuccessTime": "11s"})), &[good], "wake 101"),
        (few, one(json!({"minSuccessTime": "10s"})), &[good], "b"),
        (few, one(json!({"progressDeadline": "1m"})), &[slow], "wake 150"),
        (few, one(json!({"progressDeadline": "10s"})), &[slow], "halted by a"),
        (few, one(json!({"progressDeadline": "10s", "maxFailures": 1})), &[bad], "b"),
        (few, one(json!({"maxFailures": 1})), &[bad], "Stalled"),
        (few, canary.clone(), &[], "cd"),
        (few, canary.clone(), &[Pending, Pending, good, good], "abe"),
        (few, canary.clone(), &[Pending, Pending, good, bad], "halted by d"),
        (grouped, canary, &[Pending, Pending, good, Blocked], "halted by d"),
        (grouped, json!({}), &[good, slow], ""),
        (grouped, json!({}), &[good, good], "cd"),
        (grouped, json!({"maxFailures": "50%", "progressDeadline": "5s"}), &[good, slow, bad, good], "e"),
        (grouped, json!({}), &[good; 5], "ended"),
    ] {
        assert_eq!(step(type_, settings.clone(), states), expected, "{type_} {settings} {states:?}");
    }
}

#[test]
fn limits_that_cannot_be_read_are_named() {
    for (field, value) in
        [("minSuccessTime", json!("soon")), ("progressDeadline", json!("5|")), ("maxFailures", json!(-1))]
    {
        assert!(pace("All", json!({field: value})).unwrap_err().starts_with(field));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Plays a rollout second by second. Each cluster takes its time, and then succeeds or fails.
    #[test]
    fn concurrency_budgets_order_and_approvals_are_never_exceeded(
        fates in prop::collection::vec((0..4i32, 1..6i64, prop::bool::weighted(0.15)), 1..20),
        (per_group, manual, canary) in (any::<bool>(), any::<bool>(), prop::option::of(0..4i32)),
        (concurrency, budget, soak) in (1..5usize, 0..4usize, 0..3i64),
        deadline in prop::option::of(2..8i64),
    ) {
        let fates: BTreeMap<_, _> = fates.into_iter().enumerate().map(|(i, fate)| (format!("c{i}"), fate)).collect();
        let members = |index| fates.iter().filter(|(_, fate)| fate.0 == index).map(|(name, _)| name.clone()).collect();
        let groups: Vec<_> = (0..4).map(|index| Group { index, name: String::new(), clusters: members(index) }).collect();
        let pace = pace(if per_group { "ProgressivePerGroup" } else { "Progressive" }, json!({
            "maxConcurrency": concurrency, "maxFailures": budget, "minSuccessTime": format!("{soak}s"),
            "progressDeadline": deadline.map_or("None".into(), |seconds| format!("{seconds}s")),
            "mandatoryDecisionGroups": Vec::from_iter(canary.map(|index| json!({"groupIndex": index}))),
        })).unwrap();
        let rank = |name: &str| match fates[name].0 {
            group if Some(group) == canary => -1,
            group if per_group || manual => group,
            _ => 0,
        };
        let first = fates.keys().map(|name| rank(name)).min();
        let (mut started, mut approved) = (BTreeMap::<String, i64>::new(), Vec::new());
        for now in 0..300 {
            let state = |name: &str| match (started.get(name), fates[name]) {
                (None, _) => Pending,
                (Some(&since), (_, takes, _)) if now < since + takes => Progressing(at(since)),
                (Some(&since), (_, _, true)) => Failed(at(since)),
                (Some(&since), (_, takes, false)) => Succeeded(at(since + takes)),
            };
            let overdue = |since: Timestamp| deadline.is_some_and(|seconds| since.as_second() + seconds <= now);
            let busy = |name: &&String| match state(name) {
                Progressing(since) | Failed(since) => !overdue(since),
                Succeeded(since) => since.as_second() + soak > now,
                _ => false,
            };
            let failed = |name: &&String| matches!(state(name), Failed(_)) || matches!(state(name), Progressing(since) if overdue(since));
            let gate = |group: &Group| approved.contains(&group.index);
            let step = pace.step(&groups, state, manual.then_some(&gate), at(now));

            prop_assert!(per_group || step.start.is_empty() || fates.keys().filter(busy).count() + step.start.len() <= concurrency);
            for name in &step.start {
                prop_assert_eq!(state(name), Pending);
                prop_assert!(!manual || Some(rank(name)) == first || approved.contains(&fates[*name].0));
                prop_assert!(fates.keys().filter(|other| rank(other) < rank(name)).all(|other| state(other) != Pending && !busy(&other)));
                let failures: Vec<_> = fates.keys().filter(failed).map(|other| rank(other)).collect();
                prop_assert!(!failures.contains(&-1));
                for group in 0..=rank(name) {
                    prop_assert!(failures.iter().filter(|other| !per_group || **other == group).count() <= budget);
                }
            }
            if now == 299 && !fates.values().any(|fate| fate.2) {
                prop_assert!(step.ended, "{step:?}");
            }
            if let Some(Hold::Approval(group)) = step.hold {
                approved.push(group.index);
            }
            started.extend(step.start.iter().map(|name| (name.to_string(), now)));
        }
    }
}
