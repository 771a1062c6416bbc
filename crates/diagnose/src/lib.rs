//! The diagnoser, and readers for what people hand to muster.
//!
//! ```text
//! dump, paste, live cluster -> Snapshot -> Graph -> symptoms -> clues -> rules -> traces -> Report
//! ```
//!
//! [`diagnose`] is a pure function of a [`Snapshot`]. Whatever it looked for and could not find there
//! comes back as [`Want`]s, which a collector fetches from a live cluster before asking again.

#[macro_use]
mod text;

mod cause;
mod clue;
pub mod dump;
mod explain;
mod finding;
mod fit;
mod forecast;
mod graph;
pub mod health;
pub mod input;
pub mod paste;
pub mod ports;
pub mod preflight;
mod rules;
mod snapshot;
mod symptom;
mod verdict;

pub use cause::Cause;
pub use explain::{Diagnosis, Focus, diagnose};
pub use finding::{Confidence, Evidence, Finding, Gap, Noise, Report, Subject, read_message};
pub use snapshot::{Snapshot, Want, kinds};
pub use text::redact;
