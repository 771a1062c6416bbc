//! The `muster` binary against real API servers, as one test program so that they can be shared.

mod addons;
mod admission;
mod applying;
mod catalogs;
mod commands;
mod crashes;
mod delivery;
mod describing;
mod dev;
mod drift;
mod faults;
mod guarding;
mod hostile;
mod identity;
mod importing;
mod installing;
mod joining;
mod large;
mod leaving;
mod metrics;
mod placement;
mod reporting;
mod rollouts;
mod sets;
#[allow(dead_code, reason = "the other test targets use the rest")]
mod shop;
mod support;
mod why;
