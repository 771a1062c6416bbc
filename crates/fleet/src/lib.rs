//! Decisions about registration, works, placement, rollouts and add-ons.
//!
//! Everything here is a function from observed state and a given time to what should be written.
//! There is no client, clock or randomness.

pub mod addon;
pub mod admission;
pub mod apply;
pub mod backup;
pub mod deploy;
pub mod import;
pub mod manifests;
pub mod placement;
pub mod registration;
pub mod rollout;
pub mod sets;
pub mod variation;
pub mod work;

use std::hash::{DefaultHasher, Hash, Hasher};

pub fn sha256(data: &[u8]) -> impl AsRef<[u8]> + use<> {
    ring::digest::digest(&ring::digest::SHA256, data)
}

pub fn sha256_hex(data: &[u8]) -> String {
    hex::encode(sha256(data))
}

/// A short stand-in for a value, to compare within one process. It must never be stored.
pub fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
