//! Converts add-on objects between v1alpha1 and v1beta1, for the conversion webhook.
//!
//! It works on JSON and touches only the [sections](sections) in which the versions differ, so
//! metadata and unknown fields pass through. A section that would not convert back to what it was
//! is carried in an annotation. It is restored only while it still converts to what the object
//! says, so an edit made in the other version always wins.
//!
//! One thing is lost on purpose: a status entry that names [`NO_DEFAULT_CONFIG`].

mod sections;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use sections::{ANNOTATIONS, Fields, Place, Section};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{GROUP, v1alpha1, v1beta1};
use crate::Resource;

/// Holds what the object's present version has no field for.
pub const CARRIED_ANNOTATION: &str = "muster.dev/conversion-data";
/// Where v1beta1 keeps v1alpha1's `spec.installNamespace`.
pub const INSTALL_NAMESPACE_ANNOTATION: &str = "addon.open-cluster-management.io/v1alpha1-install-namespace";
/// The name in v1beta1's `defaultConfigs` for a sort of configuration that has no default.
pub const NO_DEFAULT_CONFIG: &str = "__reserved_no_default__";

const CARRIED_FORMAT: u32 = 1;
/// An API server rejects a converted object with more, which would make it unreadable.
const ANNOTATION_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot convert from or to {0:?}: add-ons have the versions v1alpha1 and v1beta1 of {GROUP}")]
    UnknownVersion(String),
    #[error(
        "cannot convert the kind {0:?}: only ClusterManagementAddOn and ManagedClusterAddOn are converted"
    )]
    UnknownKind(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Version {
    #[serde(rename = "v1alpha1")]
    Alpha,
    #[serde(rename = "v1beta1")]
    Beta,
}

impl Version {
    fn parse(api_version: &str) -> Result<Self, Error> {
        match Resource::split_api_version(api_version) {
            (GROUP, "v1alpha1") => Ok(Self::Alpha),
            (GROUP, "v1beta1") => Ok(Self::Beta),
            _ => Err(Error::UnknownVersion(api_version.to_owned())),
        }
    }
}

/// The value of [`CARRIED_ANNOTATION`].
#[derive(Serialize, Deserialize)]
struct Carried {
    format: u32,
    /// The version that the sections are written in.
    version: Version,
    sections: BTreeMap<String, Fields>,
}

/// Converts a ClusterManagementAddOn or ManagedClusterAddOn to an `apiVersion` of their group.
pub fn convert(mut object: Value, to_api_version: &str) -> Result<Value, Error> {
    let from = Version::parse(object["apiVersion"].as_str().unwrap_or_default())?;
    let to = Version::parse(to_api_version)?;
    let (sections, decodes): (_, fn(&Value) -> bool) = match (object["kind"].as_str().unwrap_or_default(), to)
    {
        ("ClusterManagementAddOn", Version::Alpha) => {
            (sections::OFFER, decodes::<v1alpha1::ClusterManagementAddOn>)
        }
        ("ClusterManagementAddOn", Version::Beta) => {
            (sections::OFFER, decodes::<v1beta1::ClusterManagementAddOn>)
        }
        ("ManagedClusterAddOn", Version::Alpha) => {
            (sections::INSTALLATION, decodes::<v1alpha1::ManagedClusterAddOn>)
        }
        ("ManagedClusterAddOn", Version::Beta) => {
            (sections::INSTALLATION, decodes::<v1beta1::ManagedClusterAddOn>)
        }
        (other, _) => return Err(Error::UnknownKind(other.to_owned())),
    };
    if from == to {
        return Ok(object);
    }
    object["apiVersion"] = to_api_version.into();
    object.get_mut("status").map(drop_placeholders);

    if let Some(carried) = take_carried(&mut object).filter(|carried| carried.version == to) {
        // Anyone who may edit the object may edit the annotation, and what a webhook returns is stored
        // without validation. One malformed object would stop typed clients from listing any.
        let restored = convert_sections(object.clone(), sections, from, to, carried.sections);
        if decodes(&restored) {
            return Ok(restored);
        }
    }
    Ok(convert_sections(object, sections, from, to, BTreeMap::new()))
}

fn decodes<T: for<'de> Deserialize<'de>>(object: &Value) -> bool {
    T::deserialize(object).is_ok()
}

fn convert_sections(
    mut object: Value,
    sections: &[Section],
    from: Version,
    to: Version,
    mut carried: BTreeMap<String, Fields>,
) -> Value {
    let mut lost = BTreeMap::new();
    for section in sections {
        let (source, target) = (section.side(from), section.side(to));
        let original = take(&mut object, source.places);
        let restored = carried.remove(section.name).filter(|old| (target.to_other)(old.clone()) == original);
        let converted = restored.unwrap_or_else(|| (source.to_other)(original.clone()));
        if (target.to_other)(converted.clone()) != original {
            lost.insert(section.name.to_owned(), original);
        }
        put(&mut object, target.places, converted);
    }
    if !lost.is_empty() {
        carry(&mut object, &Carried { format: CARRIED_FORMAT, version: from, sections: lost });
    }
    if let Some(Value::Object(metadata)) = object.get_mut("metadata")
        && metadata.get("annotations").and_then(Value::as_object).is_some_and(Fields::is_empty)
    {
        metadata.remove("annotations");
    }
    object
}

/// An annotation in a format that this build does not know is left for one that does.
fn take_carried(object: &mut Value) -> Option<Carried> {
    let annotations = existing(object, ANNOTATIONS)?;
    let carried = serde_json::from_str::<Carried>(annotations.get(CARRIED_ANNOTATION)?.as_str()?).ok();
    carried.filter(|carried| carried.format == CARRIED_FORMAT).inspect(|_| {
        annotations.remove(CARRIED_ANNOTATION);
    })
}

fn carry(object: &mut Value, carried: &Carried) {
    let text = serde_json::json!(carried).to_string();
    let Some(annotations) = created(object, ANNOTATIONS) else { return };
    let used: usize =
        annotations.iter().map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
    if used + CARRIED_ANNOTATION.len() + text.len() <= ANNOTATION_BYTES {
        annotations.insert(CARRIED_ANNOTATION.into(), text.into());
    }
}

fn take(object: &mut Value, places: &[Place]) -> Fields {
    places.iter().filter_map(|(parent, name)| existing(object, parent)?.remove_entry(*name)).collect()
}

fn put(object: &mut Value, places: &[Place], mut fields: Fields) {
    for (parent, name) in places {
        if let Some((name, value)) = fields.remove_entry(*name)
            && let Some(parent) = created(object, parent)
        {
            parent.insert(name, value);
        }
    }
}

fn existing<'v>(object: &'v mut Value, path: &[&str]) -> Option<&'v mut Fields> {
    path.iter().try_fold(object, |value, key| value.get_mut(key))?.as_object_mut()
}

fn created<'v>(object: &'v mut Value, path: &[&str]) -> Option<&'v mut Fields> {
    path.iter().try_fold(object.as_object_mut()?, |fields, key| {
        let child = fields.entry(*key).or_insert(Value::Null);
        if child.is_null() {
            *child = Fields::new().into();
        }
        child.as_object_mut()
    })
}

/// A manager that copies `defaultConfigs` into a status unchecked would send others looking for an
/// object with the placeholder's name.
fn drop_placeholders(status: &mut Value) {
    let is_placeholder = |reference: &Value| reference["name"] == NO_DEFAULT_CONFIG;
    match status {
        Value::Array(entries) => {
            entries.retain(|entry| !is_placeholder(entry) && !is_placeholder(&entry["desiredConfig"]));
            entries.iter_mut().for_each(drop_placeholders);
        }
        Value::Object(fields) => {
            fields.retain(|_, value| !is_placeholder(value));
            fields.values_mut().for_each(drop_placeholders);
        }
        _ => {}
    }
}
