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
pub use version::Version;

/// Up to eight names, and how many more there are.
pub fn listed(names: impl IntoIterator<Item = impl ToString>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(8).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The entries of a JSON list. Anything else has none.
pub fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a JSON string. Anything else is empty.
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
