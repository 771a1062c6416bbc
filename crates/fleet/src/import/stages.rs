//! Which clusters get a new agent image next.
//!
//! One goes first. Each success lets one more go at a time, so the stages double, up to a quarter of the
//! fleet. One failure halts the rest. A cluster that is away neither holds others up nor is upgraded.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Healthy,
    Settling,
    Failing,
    Away,
}

#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub name: &'a str,
    /// Whether it has been handed the new image.
    pub handed: bool,
    /// With the image that it has been handed.
    pub state: State,
    /// Whether it was handed the new image while it was being imported or upgraded, and has never run it well.
    pub unproven: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stage {
    pub released: BTreeSet<String>,
    /// A cluster on which the new image fails.
    pub halted_by: Option<String>,
}

/// The same members give the same answer, so a release stands until it has been acted on.
pub fn next(members: &[Member]) -> Stage {
    // One that fell silent right after its upgrade may have been silenced by it.
    let fails =
        |it: &&Member| it.handed && (it.state == State::Failing || it.state == State::Away && it.unproven);
    if let Some(failed) = members.iter().find(fails) {
        return Stage { halted_by: Some(failed.name.into()), ..Stage::default() };
    }
    let count = |state| members.iter().filter(|it| it.handed && it.state == state).count();
    let room = count(State::Healthy)
        .clamp(1, members.len().div_ceil(4).max(1))
        .saturating_sub(count(State::Settling));
    let mut waiting: Vec<_> = members.iter().filter(|it| !it.handed && it.state != State::Away).collect();
    // Those that the image before this one broke have least to lose.
    waiting.sort_by_key(|it| (it.state == State::Healthy, it.name));
    Stage { released: waiting.iter().take(room).map(|it| it.name.to_owned()).collect(), halted_by: None }
}

#[cfg(test)]
mod tests {
    use super::State::*;
    use super::*;

    fn fleet(names: &[String]) -> Vec<Member<'_>> {
        names.iter().map(|name| Member { name, handed: false, state: Healthy, unproven: false }).collect()
    }

    #[test]
    fn stages_double_up_to_a_quarter_and_wait_for_each_other() {
        let names: Vec<_> = (0..20).map(|number| format!("c{number:02}")).collect();
        let (mut members, mut sizes) = (fleet(&names), Vec::new());
        while members.iter().any(|it| !it.handed) {
            let released = next(&members).released;
            sizes.push(released.len());
            for member in members.iter_mut().filter(|it| released.contains(it.name)) {
                (member.handed, member.state) = (true, Settling);
            }
            assert_eq!(next(&members), Stage::default());
            members.iter_mut().for_each(|member| member.state = Healthy);
        }
        assert_eq!(sizes, [1, 1, 2, 4, 5, 5, 2]);
    }

    #[test]
    fn a_failure_halts_the_rest_and_its_cure_goes_there_first() {
        let names = ["a", "b", "c"].map(String::from);
        for (handed, state, unproven, released, halted) in [
            (true, Failing, true, None, true),
            (true, Away, true, None, true),
            (true, Away, false, Some("a"), false),
            (false, Failing, true, Some("c"), false),
            (false, Away, false, Some("a"), false),
        ] {
            let mut members = fleet(&names);
            members[2] = Member { name: "c", handed, state, unproven };
            let stage = next(&members);
            assert_eq!(
                (stage.released.first().map(String::as_str), stage.halted_by.is_some()),
                (released, halted)
            );
        }
    }
}
