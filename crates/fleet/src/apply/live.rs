//! An object as it is on a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_api::{Meta, Object};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// Held as text without `managedFields`, which is a fraction of the size of the decoded form.
#[derive(Debug, PartialEq)]
pub struct Live {
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub deleting: bool,
    json: Box<str>,
}

/// What is known about an object. Not having looked is different from having found nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Known {
    #[default]
    Unknown,
    Absent,
    Present(Arc<Live>),
}

impl From<Option<Arc<Live>>> for Known {
    fn from(found: Option<Arc<Live>>) -> Self {
        found.map_or(Self::Absent, Self::Present)
    }
}

impl Known {
    pub fn live(&self) -> Option<&Arc<Live>> {
        match self {
            Self::Present(live) => Some(live),
            _ => None,
        }
    }
}

impl Live {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        let mut object: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
        let mut metadata: BTreeMap<String, &RawValue> =
            serde_json::from_str(object.get("metadata").map_or("null", |raw| raw.get()))?;
        metadata.remove("managedFields");
        let text = |field: &str| {
            metadata.get(field).map_or(Ok(Box::default()), |raw| serde_json::from_str(raw.get()))
        };
        let (uid, resource_version) = (text("uid")?, text("resourceVersion")?);
        let deleting = metadata.get("deletionTimestamp").is_some_and(|raw| raw.get() != "null");
        let slim = to_raw_value(&metadata)?;
        object.insert("metadata".into(), &slim);
        Ok(Self { uid, resource_version, deleting, json: serde_json::to_string(&object)?.as_str().into() })
    }

    /// Null for an object nested too deeply to decode, which then matches no manifest.
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// Empty if it does not decode, which then has no owner and so is never deleted.
    pub fn meta(&self) -> Meta {
        serde_json::from_str::<Object>(&self.json).map(|object| object.metadata).unwrap_or_default()
    }
}

#[cfg(test)]
pub(crate) fn live(object: Value) -> Arc<Live> {
    Arc::new(Live::parse(&object.to_string()).unwrap())
}
