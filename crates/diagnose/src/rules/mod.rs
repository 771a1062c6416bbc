//! The rules, one file for each area.
//!
//! A rule of wording reads one message, wherever that was found. A rule of state reads an unwell object,
//! and covers for messages that have expired or were never collected. To add a cause, give it a line in
//! `cause.rs` and in `docs/causes.md`, write its rule, and add a case to `tests/diagnosis/cases`.

mod access;
mod admission;
mod apis;
mod change;
mod config;
mod credentials;
mod fleet;
mod images;
mod network;
mod noise;
mod operators;
mod placement;
mod ports;
mod probes;
mod running;
mod scheduling;
mod security;
mod storage;

pub use self::admission::exceeds;
pub use self::apis::{dead_webhook, unanswered};
pub use self::config::references;
pub use self::fleet::relayed;
pub use self::scheduling::{tainted, unselected, without_nodes};
pub use self::security::{breaches, denied};
use crate::cause::Depth;
use crate::clue::{Clue, Scene};
use crate::snapshot::Object;
use crate::verdict::Verdict;

type Wording = fn(&Clue) -> Option<Verdict>;
type State = fn(&Scene, &Object) -> Option<Verdict>;

struct Area {
    wording: &'static [Wording],
    state: &'static [State],
}

/// Of two verdicts that are equally deep and sure, the one from the earlier area stands.
const AREAS: [Area; 17] = [
    images::AREA,
    storage::AREA,
    scheduling::AREA,
    security::AREA,
    ports::AREA,
    probes::AREA,
    running::AREA,
    config::AREA,
    credentials::AREA,
    operators::AREA,
    change::AREA,
    access::AREA,
    admission::AREA,
    apis::AREA,
    network::AREA,
    fleet::AREA,
    placement::AREA,
];

pub enum Reading {
    Verdict(Box<Verdict>),
    /// Why it is harmless.
    Noise(&'static str),
    Nothing,
}

pub fn read(clue: &Clue) -> Reading {
    if let Some(why) = noise::despite_its_words(clue) {
        return Reading::Noise(why);
    }
    // What a registry or a probe's target answered may sound like anything.
    let exclusive =
        images::pull(clue).filter(|verdict| verdict.depth > Depth::Symptom).or_else(|| probes::failed(clue));
    let rules = AREAS.iter().flat_map(|area| area.wording);
    let best = exclusive.or_else(|| {
        rules.filter_map(|rule| rule(clue)).min_by_key(|verdict| std::cmp::Reverse(verdict.depth))
    });
    match (best, noise::harmless(clue)) {
        (Some(verdict), None) => Reading::Verdict(verdict.into()),
        (Some(verdict), _) if verdict.depth > Depth::Symptom => Reading::Verdict(verdict.into()),
        (_, Some(why)) => Reading::Noise(why),
        (None, None) => Reading::Nothing,
    }
}

pub fn inspect(scene: &Scene, object: &Object) -> Vec<Verdict> {
    AREAS.iter().flat_map(|area| area.state).filter_map(|rule| rule(scene, object)).collect()
}
