//! Whether one object needs a write.

use std::time::{Duration, Instant};

use muster_api::OwnerReference;

use super::drift::{covers, fingerprint};
use super::{Desired, Ignored, Live};
use crate::digest;

/// Repairs in a row that are made at once. Past that it is a fight with another controller.
const PROMPT_REPAIRS: u32 = 5;
const LONGEST_HOLD: Duration = Duration::from_secs(300);
/// An object that stays as it should be for this long has been left in peace.
const CALM: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Mode {
    /// Keep the manifest's fields as they are written, by server-side apply.
    Enforce {
        manager: String,
        /// Take over fields that another manager set.
        force: bool,
        /// No other owner applies under this manager's name, so an apply cannot remove another's reference.
        exclusive: bool,
    },
    CreateOnly,
    Observe,
}

#[derive(Debug)]
pub struct Policy {
    pub mode: Mode,
    pub owner: OwnerReference,
    /// Whether the object should name the owner, and so be removed with it.
    pub owned: bool,
    pub ignored: Ignored,
    /// Whether drift is put right, or only described.
    pub repair: bool,
}

impl Policy {
    /// For an object without an owner.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            owner: OwnerReference::default(),
            owned: false,
            ignored: Ignored::default(),
            repair: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Keep,
    Apply,
    /// Apply again what someone changed or deleted.
    Repair,
    /// A repair is due, but not before then.
    Hold(Instant),
}

/// What is remembered about one object between rounds. Losing it costs one apply at most.
#[derive(Clone, Debug, Default)]
pub struct Memo {
    last: Last,
    repairs: u32,
    repaired_at: Option<Instant>,
    drifted_at: Option<Instant>,
    /// What was last said about drift that stays, with the fingerprint that it was said of.
    noted: Option<(u64, String)>,
    /// This process has applied the object, so its fields are filed under our name.
    pub written: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Last {
    #[default]
    Nothing,
    /// An earlier process reported this very manifest as applied.
    Reported,
    Applied {
        manifest: u64,
        stored: u64,
    },
}

impl Memo {
    pub fn reported() -> Self {
        Self { last: Last::Reported, ..Self::default() }
    }

    /// Whether it is worth reading the object first. A first apply under a name of its own is right
    /// whatever is there.
    pub fn needs_read(&self, mode: &Mode) -> bool {
        self.last != Last::Nothing || !matches!(mode, Mode::Enforce { exclusive: true, .. })
    }

    pub fn step(&mut self, desired: &Desired, mode: &Mode, live: Option<&Live>, now: Instant) -> Step {
        let current = |manifest| manifest == digest(&(&desired.body, mode));
        match (mode, live, self.last) {
            (Mode::Observe, ..) | (Mode::CreateOnly, Some(_), _) => Step::Keep,
            (_, Some(live), Last::Reported) if covers(&desired.body, &live.value()) => {
                self.settle(desired, mode, live);
                Step::Keep
            }
            (_, live, Last::Applied { manifest, stored }) if current(manifest) => {
                if live
                    .is_some_and(|live| live.deleting || fingerprint(&desired.body, &live.value()) == stored)
                {
                    self.drifted_at = None;
                    Step::Keep
                } else {
                    self.pace(now)
                }
            }
            (.., Last::Reported) => Step::Repair,
            _ => Step::Apply,
        }
    }

    /// Records how the server stored the manifest.
    pub fn settle(&mut self, desired: &Desired, mode: &Mode, live: &Live) {
        self.expect(desired, mode, live);
        self.drifted_at = None;
    }

    /// Records how the server would store the manifest, which ends no drift.
    pub fn expect(&mut self, desired: &Desired, mode: &Mode, live: &Live) {
        let stored = fingerprint(&desired.body, &live.value());
        self.last = Last::Applied { manifest: digest(&(&desired.body, mode)), stored };
    }

    /// Records a repair that did change the object.
    pub fn repaired(&mut self, now: Instant) {
        self.repairs += 1;
        self.repaired_at = Some(now);
    }

    /// Until when the object counts as being fought over, if it does.
    pub fn contested_until(&self, now: Instant) -> Option<Instant> {
        let latest = self.drifted_at.map_or(self.repaired_at?, |_| now);
        Some(latest + CALM).filter(|until| self.repairs >= PROMPT_REPAIRS && now < *until)
    }

    /// What was noted about the drift, if the object has not changed since.
    pub fn note(&self, desired: &Desired, live: &Live) -> Option<String> {
        self.noted
            .clone()
            .filter(|(of, _)| *of == fingerprint(&desired.body, &live.value()))
            .map(|(_, note)| note)
    }

    pub fn set_note(&mut self, desired: &Desired, live: &Live, note: String) {
        self.noted = Some((fingerprint(&desired.body, &live.value()), note));
    }

    fn pace(&mut self, now: Instant) -> Step {
        let drifted_at = *self.drifted_at.get_or_insert(now);
        let Some(repaired_at) = self.repaired_at.filter(|at| drifted_at.duration_since(*at) < CALM) else {
            self.repairs = 0;
            return Step::Repair;
        };
        let hold =
            self.repairs.checked_sub(PROMPT_REPAIRS).map(|extra| Duration::from_secs(2 << extra.min(8)));
        let due = repaired_at + hold.unwrap_or_default().min(LONGEST_HOLD);
        if now < due { Step::Hold(due) } else { Step::Repair }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::live::live;
    use super::*;

    fn map(value: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": value}})
    }

    fn enforce() -> Mode {
        Mode::Enforce { manager: "m".into(), force: true, exclusive: true }
    }

    /// A memo of a server that stores "1000m" as "1".
    fn settled() -> Memo {
        let mut memo = Memo::default();
        memo.settle(&Desired::parse(map("1000m")).unwrap(), &enforce(), &live(map("1")));
        memo
    }

    #[test]
    fn steps() {
        let cases = [
            (Memo::default(), enforce(), "x", Some("x"), Step::Apply),
            (Memo::reported(), enforce(), "x", Some("x"), Step::Keep),
            (Memo::reported(), enforce(), "x", Some("edited"), Step::Repair),
            (Memo::reported(), enforce(), "x", None, Step::Repair),
            (settled(), enforce(), "1000m", Some("1"), Step::Keep),
            (settled(), enforce(), "1000m", Some("2"), Step::Repair),
            (settled(), enforce(), "1000m", None, Step::Repair),
            (settled(), enforce(), "2", Some("1"), Step::Apply),
            (Memo::default(), Mode::CreateOnly, "x", None, Step::Apply),
            (Memo::default(), Mode::CreateOnly, "x", Some("edited"), Step::Keep),
            (Memo::default(), Mode::Observe, "x", None, Step::Keep),
        ];
        for (row, (mut memo, mode, wanted, found, step)) in cases.into_iter().enumerate() {
            let (desired, found) =
                (Desired::parse(map(wanted)).unwrap(), found.map(|value| live(map(value))));
            assert_eq!(memo.step(&desired, &mode, found.as_deref(), Instant::now()), step, "row {row}");
        }
    }

    #[test]
    fn a_fight_slows_down_and_calm_ends_it() {
        let (mut memo, desired) = (settled(), Desired::parse(map("1000m")).unwrap());
        let (mut now, mut holds) = (Instant::now(), Vec::new());
        for _ in 0..15 {
            if let Step::Hold(until) = memo.step(&desired, &enforce(), None, now) {
                holds.push((until - now).as_secs());
                now = until;
            }
            assert_eq!(memo.step(&desired, &enforce(), None, now), Step::Repair);
            memo.settle(&desired, &enforce(), &live(map("1")));
            memo.repaired(now);
        }
        assert_eq!(holds, [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
        assert_eq!([now, now + CALM].map(|at| memo.contested_until(at)), [Some(now + CALM), None]);
        assert_eq!(memo.step(&desired, &enforce(), None, now + CALM), Step::Repair);
    }
}
