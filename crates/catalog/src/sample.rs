//! Small catalogs for tests.

use serde_json::{Value, json};

use crate::Catalog;
use crate::read::Origin;

/// Each blob is on the line of its position.
pub fn catalog(blobs: impl IntoIterator<Item = Value>) -> Catalog {
    let mut catalog = Catalog::default();
    for (blob, line) in blobs.into_iter().zip(1..) {
        catalog.add(&Origin { file: "index".into(), line }, &blob).unwrap();
    }
    catalog
}

pub fn package(name: &str) -> Value {
    json!({"schema": "olm.package", "name": name, "defaultChannel": "stable"})
}

pub fn bundle(package: &str, version: &str, more: &[(&str, Value)]) -> Value {
    let mut properties =
        vec![json!({"type": "olm.package", "value": {"packageName": package, "version": version}})];
    properties.extend(more.iter().map(|(kind, value)| json!({"type": kind, "value": value})));
    json!({"schema": "olm.bundle", "package": package, "name": format!("{package}.v{version}"),
           "image": format!("example.com/{package}:{version}"), "properties": properties})
}

/// A channel in which each version replaces the one before.
pub fn chain(package: &str, name: &str, versions: &[&str]) -> Value {
    let named = |version: &&str| format!("{package}.v{version}");
    let before = std::iter::once(None).chain(versions.iter().map(Some));
    let entries = versions
        .iter()
        .zip(before)
        .map(|(own, before)| json!({"name": named(own), "replaces": before.map(named)}));
    json!({"schema": "olm.channel", "package": package, "name": name, "entries": entries.collect::<Vec<_>>()})
}

/// A package, its channel `stable`, and its bundles, in that order.
pub fn line(name: &str, versions: &[&str]) -> Vec<Value> {
    let bundles = versions.iter().map(|version| bundle(name, version, &[]));
    [package(name), chain(name, "stable", versions)].into_iter().chain(bundles).collect()
}

pub fn deprecate(package: &str, bundle: &str) -> Value {
    json!({"schema": "olm.deprecations", "package": package,
           "entries": [{"reference": {"schema": "olm.bundle", "name": bundle}, "message": "old"}]})
}
