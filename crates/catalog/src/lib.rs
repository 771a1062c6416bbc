//! Operator catalogs, bundles and releases, and every decision about them.
//!
//! Files are read by [`read`] and [`bundle::Contents::read`]. Everything else is a function of what
//! they returned. Answers are those of Operator Lifecycle Manager v1 wherever it gives one.

pub mod bundle;
pub mod crd;
pub mod graph;
mod index;
pub mod range;
pub mod read;
pub mod release;
pub mod requirement;
pub mod resolve;
pub mod solve;
pub mod validate;
mod version;

#[cfg(test)]
mod sample;

pub use index::{Bundle, Catalog, Channel, Deprecation, Entry, Package, Subject};
pub use muster_api::json::{items, text};
pub use version::Version;

/// Up to eight names, and how many more there are.
pub fn listed(names: impl IntoIterator<Item = impl ToString>) -> String {
    muster_api::words::some_of(names, 8)
}
