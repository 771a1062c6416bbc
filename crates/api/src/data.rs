//! Secrets and ConfigMaps.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::Meta;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct ConfigMap {
    pub metadata: Meta,
    #[serde(default)]
    pub data: BTreeMap<String, String>,
}

/// Not `Debug`, so that it cannot end up in a log.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub struct Secret {
    pub metadata: Meta,
    /// In base64.
    #[serde(default)]
    pub data: BTreeMap<String, String>,
}

impl Secret {
    /// A value that is present, not empty, and text.
    pub fn text(&self, key: &str) -> Option<String> {
        String::from_utf8(BASE64_STANDARD.decode(self.data.get(key)?).ok()?)
            .ok()
            .filter(|text| !text.is_empty())
    }
}
