//! Which configuration objects apply to a cluster, and their hashes.

use std::collections::BTreeMap;
use std::fmt;

use muster_api::addon::template::{AddOnDeploymentConfig, AddOnTemplate};
use muster_api::addon::{AddOnConfig, ConfigRevision, NO_DEFAULT_CONFIG};
use muster_api::{Key, Kind, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{MemberStatus, Offer};

pub const TEMPLATE: &Resource = AddOnTemplate::RESOURCE;
pub const DEPLOYMENT_CONFIG: &Resource = AddOnDeploymentConfig::RESOURCE;

/// A configuration object at one moment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Setting {
    pub group: String,
    pub resource: String,
    pub key: Key,
    /// Empty while it is not known.
    pub hash: String,
}

impl Setting {
    pub fn named(config: &AddOnConfig) -> Self {
        let AddOnConfig { group, resource, namespace, name } = config.clone();
        Self { group, resource, key: Key::new(namespace, name), hash: String::new() }
    }

    /// As a status has it.
    pub fn stated(group: &str, resource: &str, revision: Option<&ConfigRevision>) -> Self {
        let ConfigRevision { namespace, name, spec_hash } = revision.cloned().unwrap_or_default();
        Self {
            group: group.into(),
            resource: resource.into(),
            key: Key::new(namespace, name),
            hash: spec_hash,
        }
    }

    pub fn revision(&self) -> ConfigRevision {
        let Key { namespace, name } = self.key.clone();
        ConfigRevision { namespace, name, spec_hash: self.hash.clone() }
    }

    pub fn is(&self, kind: &Resource) -> bool {
        self.group == kind.group && self.resource == kind.plural
    }

    pub fn is_built_in(&self) -> bool {
        self.is(TEMPLATE) || self.is(DEPLOYMENT_CONFIG)
    }

    pub fn is_same_object(&self, other: &Self) -> bool {
        (self.sort(), &self.key) == (other.sort(), &other.key)
    }

    fn sort(&self) -> (&str, &str) {
        (&self.group, &self.resource)
    }

    fn qualified(&self) -> String {
        format!("{}{}{}", self.resource, if self.group.is_empty() { "" } else { "." }, self.group)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [TEMPLATE, DEPLOYMENT_CONFIG].into_iter().find(|kind| self.is(kind)) {
            Some(kind) => write!(f, "{} {}", kind.kind, self.key),
            None => write!(f, "{} {}", self.qualified(), self.key),
        }
    }
}

pub fn defaults(offer: &Offer) -> Vec<Setting> {
    let named = offer.spec.supported_configs.iter().filter_map(|sort| {
        let default = sort.default_config.as_ref().filter(|it| it.name != NO_DEFAULT_CONFIG)?;
        let (group, resource) = (sort.group.clone(), sort.resource.clone());
        Some(Setting {
            group,
            resource,
            key: Key::new(&default.namespace, &default.name),
            hash: String::new(),
        })
    });
    overridden(&[], named)
}

/// `over` replaces all of `base` that is of the same sorts. Within a sort, the order is the one given.
pub fn overridden(base: &[Setting], over: impl IntoIterator<Item = Setting>) -> Vec<Setting> {
    let mut all: Vec<Setting> = Vec::new();
    for setting in over {
        if !all.iter().any(|it| it.is_same_object(&setting)) {
            all.push(setting);
        }
    }
    let kept: Vec<_> =
        base.iter().filter(|old| all.iter().all(|new| new.sort() != old.sort())).cloned().collect();
    all.extend(kept);
    all.sort_by(|one, other| one.sort().cmp(&other.sort()));
    all
}

/// What a member has been given.
pub fn given(status: &MemberStatus) -> Vec<Setting> {
    let references = status.config_references.iter();
    references.map(|it| Setting::stated(&it.group, &it.resource, it.desired_config.as_ref())).collect()
}

/// Whether the hub renders this add-on itself.
pub fn is_templated(offer: &Offer) -> bool {
    let supported = offer.spec.supported_configs.iter().map(|it| (&it.group, &it.resource));
    let placed = offer.spec.install_strategy.placements.iter().flat_map(|it| &it.configs);
    let mut sorts = supported.chain(placed.map(|it| (&it.group, &it.resource)));
    sorts.any(|(group, resource)| *group == TEMPLATE.group && *resource == TEMPLATE.plural)
}

/// What a work made from these settings is annotated with.
pub fn hashes(settings: &[Setting]) -> BTreeMap<String, String> {
    let entry =
        |it: &Setting| (format!("{}/{}/{}", it.qualified(), it.key.namespace, it.key.name), it.hash.clone());
    settings.iter().map(entry).collect()
}

/// The hash that add-on managers written in Go compute too, and so of the JSON that Go writes.
pub fn spec_hash(object: &Value) -> String {
    let fields = object.as_object().into_iter().flatten();
    let content =
        fields.filter(|(name, _)| !["apiVersion", "kind", "metadata", "status"].contains(&name.as_str()));
    let mut text = String::new();
    for character in serde_json::json!(content.collect::<BTreeMap<_, _>>()).to_string().chars() {
        match character {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => text += &format!("\\u{:04x}", u32::from(character)),
            other => text.push(other),
        }
    }
    crate::sha256_hex(text.as_bytes())
}

/// A configuration object, with the hash of all that it holds.
#[derive(Debug)]
pub struct Hashed<T> {
    pub object: T,
    pub hash: String,
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Hashed<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let whole = Value::deserialize(deserializer)?;
        Ok(Self {
            hash: spec_hash(&whole),
            object: serde_json::from_value(whole).map_err(serde::de::Error::custom)?,
        })
    }
}
