//! Patches that make one list of manifests differ between clusters.
//!
//! A cluster's name, labels and claims enter as JSON values and are never parsed or searched for
//! references, so a cluster cannot change the structure of what it is sent. Nothing is skipped in
//! silence: a value that is missing or a target that matches nothing is an error for that cluster.

mod patch;
#[cfg(test)]
mod tests;
mod value;

use muster_api::cluster::ManagedCluster;
use muster_api::names::annotation::SECRET_FROM;
use muster_api::{LabelSelector, Resource};
use serde::Deserialize;
use serde_json::{Map, Value};

use patch::Operation;
pub use patch::merge;
use value::{Facts, Template};

const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the variations cannot be read: {0}")]
    Format(String),
    #[error("variations[{index}]: {problem}")]
    Entry { index: usize, problem: String },
}

#[derive(Clone, Debug, Default)]
pub struct Variations(Vec<Variation>);

#[derive(Clone, Debug)]
struct Variation {
    clusters: LabelSelector,
    claims: LabelSelector,
    target: Target,
    change: Change,
}

#[derive(Clone, Debug)]
enum Change {
    Merge(Template),
    Patch(Vec<Operation>),
}

/// The manifests to change. What is left out matches anything.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
}

impl Variations {
    pub fn parse(text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Document {
            #[serde(rename = "version")]
            _version: u64,
            variations: Vec<Value>,
        }
        let unreadable = |error: serde_json::Error| Error::Format(error.to_string());
        let document: Value = serde_json::from_str(text).map_err(unreadable)?;
        // First, since a later format may have fields that this one would stumble on.
        if document["version"] != VERSION {
            let found = &document["version"];
            return Err(Error::Format(format!("their version is {found}, and this muster reads {VERSION}")));
        }
        let entries = Document::deserialize(document).map_err(unreadable)?.variations.into_iter().enumerate();
        entries
            .map(|(index, entry)| Variation::parse(entry).map_err(|problem| Error::Entry { index, problem }))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Applies, in order, the entries that select the cluster. On an error `manifests` is untouched.
    pub fn apply(&self, cluster: &ManagedCluster, manifests: &mut Vec<Value>) -> Result<(), Error> {
        let facts = Facts::of(cluster);
        let mut varied = None;
        for (index, variation) in self.0.iter().enumerate().filter(|(_, entry)| entry.selects(&facts)) {
            let varied = varied.get_or_insert_with(|| manifests.clone());
            variation.apply(&facts, varied).map_err(|problem| Error::Entry { index, problem })?;
        }
        if let Some(varied) = varied {
            *manifests = varied;
        }
        Ok(())
    }
}

impl Variation {
    fn parse(entry: Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Entry {
            #[serde(default)]
            clusters: Map<String, Value>,
            #[serde(default)]
            claims: Map<String, Value>,
            target: Target,
            merge: Option<Map<String, Value>>,
            patch: Option<Vec<Map<String, Value>>>,
        }
        let entry = Entry::deserialize(entry).map_err(|error| error.to_string())?;
        let change = match (entry.merge, entry.patch) {
            (Some(merge), None) => Change::Merge(Template::parse(merge.into())?),
            (None, Some(patch)) => {
                let parse = |(i, step)| Operation::parse(step).map_err(|why| format!("patch[{i}]: {why}"));
                Change::Patch(patch.into_iter().enumerate().map(parse).collect::<Result<_, _>>()?)
            }
            _ => return Err("give either merge or patch".into()),
        };
        Ok(Self {
            clusters: selector(entry.clusters).map_err(|why| format!("clusters: {why}"))?,
            claims: selector(entry.claims).map_err(|why| format!("claims: {why}"))?,
            target: entry.target,
            change,
        })
    }

    fn selects(&self, facts: &Facts) -> bool {
        self.clusters.matches(facts.labels) == Ok(true) && self.claims.matches(&facts.claims) == Ok(true)
    }

    fn apply(&self, facts: &Facts, manifests: &mut [Value]) -> Result<(), String> {
        let mut matched = false;
        for manifest in manifests.iter_mut().filter(|manifest| self.target.matches(manifest)) {
            matched = true;
            let before = fixed(manifest);
            match &self.change {
                Change::Merge(template) => patch::merge(manifest, template.fill(facts)?),
                Change::Patch(operations) => {
                    for (i, operation) in operations.iter().enumerate() {
                        operation.apply(facts, manifest).map_err(|why| format!("patch[{i}]: {why}"))?;
                    }
                }
            }
            if fixed(manifest) != before {
                return Err(format!("it may not change a manifest's apiVersion, kind or {SECRET_FROM}"));
            }
        }
        if !matched {
            return Err(format!("no manifest matches the target ({})", self.target.describe()));
        }
        patch::check_bounds(manifests)
    }
}

/// What admission judged a manifest by.
fn fixed(manifest: &Value) -> [Value; 3] {
    [&manifest["apiVersion"], &manifest["kind"], &manifest["metadata"]["annotations"][SECRET_FROM]]
        .map(Value::clone)
}

/// Strictly, because a selector whose fields were all misspelt would select every cluster.
fn selector(fields: Map<String, Value>) -> Result<LabelSelector, String> {
    if let Some(name) =
        fields.keys().find(|name| !["matchLabels", "matchExpressions"].contains(&name.as_str()))
    {
        return Err(format!("unknown field `{name}`, expected `matchLabels` or `matchExpressions`"));
    }
    let selector = LabelSelector::deserialize(Value::from(fields)).map_err(|error| error.to_string())?;
    selector.matches(&Default::default()).map_err(|error| error.to_string())?;
    Ok(selector)
}

impl Target {
    fn fields(&self) -> [(&str, Option<&str>); 4] {
        [("group", &self.group), ("kind", &self.kind), ("namespace", &self.namespace), ("name", &self.name)]
            .map(|(field, value)| (field, value.as_deref()))
    }

    fn matches(&self, manifest: &Value) -> bool {
        let metadata = &manifest["metadata"];
        let mut actual =
            [&manifest["apiVersion"], &manifest["kind"], &metadata["namespace"], &metadata["name"]]
                .map(|value| value.as_str().unwrap_or_default());
        actual[0] = Resource::split_api_version(actual[0]).0;
        self.fields().iter().zip(actual).all(|((_, wanted), actual)| wanted.is_none_or(|text| text == actual))
    }

    fn describe(&self) -> String {
        let given =
            self.fields().into_iter().filter_map(|(field, value)| Some(format!("{field} {:?}", value?)));
        given.collect::<Vec<_>>().join(", ")
    }
}
