//! The `muster` binary against real API servers, as one test program so that they can be shared.

mod delivery;
mod sets;
mod support;
