//! Approvals, kept in an annotation as `REVISION:GATE,GATE`. They lapse with their revision.
//!
//! A gate is `PLACEMENT/GROUP-INDEX`, or [`EVERY_GATE`].

use std::collections::BTreeSet;

use muster_api::Meta;
use muster_api::names::annotation::APPROVED;

use super::choice::Group;

pub const EVERY_GATE: &str = "*";

pub fn gate(placement: &str, group: &Group) -> String {
    format!("{placement}/{}", group.index)
}

/// The gates that have been opened for this revision of the set.
pub fn given(set: &Meta, revision: i64) -> BTreeSet<&str> {
    let entry = set.annotation(APPROVED).and_then(|text| text.split_once(':'));
    let gates = entry.filter(|(number, _)| number.parse() == Ok(revision));
    gates.into_iter().flat_map(|(_, gates)| gates.split(',')).collect()
}

/// The annotation's value once these gates are open as well.
pub fn giving<'a>(set: &'a Meta, revision: i64, gates: &[&'a str]) -> String {
    let mut all = given(set, revision);
    all.extend(gates);
    format!("{revision}:{}", Vec::from_iter(all).join(","))
}
