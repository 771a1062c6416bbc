//! What is kept of a catalog: enough to browse, validate and resolve.
//!
//! Like a cluster, the index takes whatever parses. Repeated names and dangling references are kept for
//! [`validate`](crate::validate) to find.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::range::Published;
use crate::read::{Origin, field};
use crate::{Version, items};

pub(crate) const MANIFEST: &str = "olm.bundle.object";
pub(crate) const DISPLAY: &str = "olm.csv.metadata";
pub(crate) const IDENTITY: &str = "olm.package";

#[derive(Debug, Default)]
pub struct Catalog {
    pub packages: BTreeMap<String, Package>,
}

#[derive(Debug, Default)]
pub struct Package {
    pub name: String,
    /// Where each `olm.package` blob of this name is. There should be one.
    pub declared: Vec<Origin>,
    pub default_channel: String,
    pub channels: Vec<Channel>,
    pub bundles: Vec<Bundle>,
    /// One list for each `olm.deprecations` blob. Only the first counts.
    pub notices: Vec<(Origin, Vec<Deprecation>)>,
}

#[derive(Debug)]
pub struct Channel {
    pub origin: Origin,
    pub name: String,
    pub entries: Vec<Entry>,
}

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub replaces: String,
    pub skips: Vec<String>,
    /// One that does not parse matches nothing.
    pub skip_range: Option<Result<Published, crate::range::InvalidRange>>,
}

#[derive(Clone, Debug)]
pub struct Bundle {
    pub origin: Origin,
    pub package: String,
    pub name: String,
    pub image: String,
    pub version: Result<Version, String>,
    pub display_name: String,
    pub install_modes: Vec<String>,
    /// Whether the catalog holds its manifests.
    pub embedded: bool,
    /// The type of each property and its value as JSON, without manifests and display data.
    properties: Vec<(Box<str>, Box<str>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Deprecation {
    pub subject: Subject,
    pub name: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Package,
    Channel,
    Bundle,
    Unknown,
}

impl Catalog {
    /// Takes in one blob. One of an unknown schema is passed over.
    pub fn add(&mut self, origin: &Origin, blob: &Value) -> Result<(), String> {
        let (schema, name, owner) = (word(blob, "schema")?, word(blob, "name")?, word(blob, "package")?);
        let origin = origin.clone();
        match schema.as_str() {
            "" => return Err("the blob has no schema; add one, or name this file in .indexignore".into()),
            "olm.package" => {
                let package = self.package(name);
                package.declared.push(origin);
                package.default_channel = word(blob, "defaultChannel")?;
            }
            "olm.channel" => {
                let entries = list(blob, "entries")?.iter().map(entry).collect::<Result<_, _>>()?;
                self.package(owner).channels.push(Channel { origin, name, entries });
            }
            "olm.bundle" => self.package(owner).bundles.push(bundle(origin, blob)?),
            "olm.deprecations" => {
                let entries = list(blob, "entries")?.iter().map(deprecation).collect::<Result<_, _>>()?;
                self.package(owner).notices.push((origin, entries));
            }
            _ => {}
        }
        Ok(())
    }

    fn package(&mut self, name: String) -> &mut Package {
        self.packages
            .entry(name)
            .or_insert_with_key(|name| Package { name: name.clone(), ..Package::default() })
    }
}

impl Package {
    pub fn bundle(&self, name: &str) -> Option<&Bundle> {
        self.bundles.iter().find(|bundle| bundle.name == name)
    }

    /// The channels with these names, or all of them if none is named.
    pub fn channels_among<'a>(&'a self, names: &[String]) -> Vec<&'a Channel> {
        self.channels.iter().filter(|channel| names.is_empty() || names.contains(&channel.name)).collect()
    }

    pub fn deprecations(&self) -> &[Deprecation] {
        self.notices.first().map_or(&[], |(_, entries)| entries)
    }

    /// The catalog's message, if this is deprecated. The package itself has no name.
    pub fn deprecation(&self, subject: Subject, name: &str) -> Option<&str> {
        let about = |entry: &&Deprecation| {
            entry.subject == subject && (subject == Subject::Package || entry.name == name)
        };
        self.deprecations().iter().find(about).map(|entry| entry.message.as_str())
    }

    pub fn is_deprecated(&self, bundle: &Bundle) -> bool {
        self.deprecation(Subject::Bundle, &bundle.name).is_some()
    }

    /// These bundles, best first: those not deprecated, then by version. Equals keep the catalog's order.
    pub fn ranked<'a>(&self, bundles: impl IntoIterator<Item = &'a Bundle>) -> Vec<&'a Bundle> {
        let mut bundles: Vec<_> = bundles.into_iter().collect();
        bundles.sort_by_key(|bundle| {
            (self.is_deprecated(bundle), std::cmp::Reverse(bundle.version.as_ref().ok()))
        });
        bundles
    }
}

impl Channel {
    pub fn lists(&self, bundle: &str) -> bool {
        self.entries.iter().any(|entry| entry.name == bundle)
    }
}

impl Bundle {
    /// The version, or the name if it has none.
    pub fn shown_version(&self) -> String {
        self.version.as_ref().map_or_else(|_| self.name.clone(), Version::to_string)
    }

    /// Each as `{type, value}`.
    pub fn properties(&self) -> Vec<Value> {
        let value = |text| serde_json::from_str::<Value>(text).unwrap_or_default();
        self.properties.iter().map(|(kind, text)| json!({"type": kind, "value": value(text)})).collect()
    }

    pub fn values_of<'a>(&'a self, wanted: &'a str) -> impl Iterator<Item = Value> + 'a {
        let chosen = self.properties.iter().filter(move |(kind, _)| **kind == *wanted);
        chosen.filter_map(|(_, text)| serde_json::from_str(text).ok())
    }
}

fn bundle(origin: Origin, blob: &Value) -> Result<Bundle, String> {
    let mut bundle = Bundle {
        origin,
        package: word(blob, "package")?,
        name: word(blob, "name")?,
        image: word(blob, "image")?,
        version: Err(format!("it has no {IDENTITY} property; add one with packageName and version")),
        display_name: String::new(),
        install_modes: Vec::new(),
        embedded: false,
        properties: Vec::new(),
    };
    for property in list(blob, "properties")? {
        let value = field(property, "value");
        match word(property, "type")?.as_str() {
            MANIFEST => bundle.embedded = true,
            DISPLAY => {
                bundle.display_name = crate::text(&value["displayName"]).into();
                let supported = items(&value["installModes"]).iter().filter(|mode| mode["supported"] == true);
                bundle.install_modes = supported.map(|mode| crate::text(&mode["type"]).into()).collect();
            }
            kind => bundle.properties.push((kind.into(), value.to_string().into())),
        }
    }
    let identity = bundle.values_of(IDENTITY).next();
    if let Some(identity) = identity {
        bundle.version = word(&identity, "version").and_then(|version| version.parse());
    }
    Ok(bundle)
}

fn entry(entry: &Value) -> Result<Entry, String> {
    let skips = list(entry, "skips")?.iter().map(|name| as_word(name, "each of skips"));
    let range = word(entry, "skipRange")?;
    Ok(Entry {
        name: word(entry, "name")?,
        replaces: word(entry, "replaces")?,
        skips: skips.collect::<Result<_, _>>()?,
        skip_range: (!range.is_empty()).then(|| range.parse()),
    })
}

fn deprecation(entry: &Value) -> Result<Deprecation, String> {
    let reference = field(entry, "reference");
    let subject = match word(reference, "schema")?.as_str() {
        "olm.package" => Subject::Package,
        "olm.channel" => Subject::Channel,
        "olm.bundle" => Subject::Bundle,
        _ => Subject::Unknown,
    };
    Ok(Deprecation { subject, name: word(reference, "name")?, message: word(entry, "message")? })
}

pub(crate) fn word(mapping: &Value, key: &str) -> Result<String, String> {
    if !mapping.is_object() && !mapping.is_null() {
        return Err(format!("expected a mapping with the key {key}; write it as `{key}: …`"));
    }
    as_word(field(mapping, key), key)
}

fn as_word(value: &Value, key: &str) -> Result<String, String> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        _ => Err(format!("{key} must be text; put the value in quotes")),
    }
}

pub(crate) fn list<'a>(mapping: &'a Value, key: &str) -> Result<&'a [Value], String> {
    match field(mapping, key) {
        value @ (Value::Null | Value::Array(_)) => Ok(items(value)),
        _ => Err(format!("{key} must be a list; start each entry with a dash")),
    }
}
