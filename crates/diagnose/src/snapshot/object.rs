//! One object, and reading fields that may be missing or of any type.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use muster_expr::Quantity;
use serde_json::Value;

use crate::Subject;

#[derive(Clone, Debug)]
pub struct Object {
    pub id: Subject,
    pub body: Value,
    pub source: Arc<str>,
    /// Pasted, and perhaps cut short: that a field is missing says nothing.
    pub partial: bool,
}

/// Paths are keys joined by dots. Whatever is not there reads as empty.
pub trait Fields {
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    /// A string or a number, as it would be written.
    fn shown(&self, path: &str) -> String {
        match self.at(path) {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            other => other.to_string(),
        }
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self, path: &str) -> impl Iterator<Item = &str> {
        self.items(path).iter().filter_map(Value::as_str)
    }

    fn entries(&self, path: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(path).as_object().into_iter().flatten()
    }

    fn number(&self, path: &str) -> Option<i64> {
        // Within this range no sum or product of a few can overflow.
        let number = self.at(path).as_i64().or_else(|| self.text(path).parse().ok())?;
        Some(number.clamp(-(1 << 24), 1 << 24))
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        self.text(path).parse().ok()
    }

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }
}

impl Fields for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').filter(|key| !key.is_empty()).fold(self, |value, key| &value[key])
    }
}

impl Fields for Object {
    fn at(&self, path: &str) -> &Value {
        self.body.at(path)
    }
}

pub fn quantity(value: &Value) -> Option<Quantity> {
    value.shown("").parse().ok()
}

/// The status of a condition. Unquoted in YAML it is a boolean.
pub fn truth(condition: &Value) -> Option<bool> {
    let status = &condition["status"];
    status.as_bool().or_else(|| status.as_str()?.to_ascii_lowercase().parse().ok())
}

impl Object {
    /// One of which nothing else is known.
    pub fn named(id: Subject) -> Self {
        Self { id, body: Value::Null, source: "".into(), partial: true }
    }

    /// Of a ConfigMap or a Secret.
    pub fn keys(&self) -> Vec<&str> {
        let maps = ["data", "binaryData", "stringData", "sealedData"].into_iter();
        maps.flat_map(|field| self.entries(field)).map(|(key, _)| key.as_str()).collect()
    }

    pub fn is(&self, kind: &str) -> bool {
        self.id.kind == kind
    }

    pub fn is_deleting(&self) -> bool {
        self.has("metadata.deletionTimestamp")
    }

    pub fn label(&self, key: &str) -> &str {
        self.at("metadata.labels")[key].as_str().unwrap_or_default()
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        self.entries("metadata.labels").map(|(key, value)| (key.clone(), value.shown(""))).collect()
    }

    pub fn condition(&self, kind: &str) -> Option<&Value> {
        self.items("status.conditions").iter().rfind(|condition| condition["type"] == kind)
    }

    pub fn holds(&self, kind: &str) -> Option<bool> {
        truth(self.condition(kind)?)
    }

    /// The kind and name of its controller, or of its first owner.
    pub fn owner(&self) -> Option<(&str, &str)> {
        let owners = self.items("metadata.ownerReferences");
        let owner = owners.iter().find(|owner| owner["controller"] == true).or(owners.first())?;
        Some((owner.text("kind"), owner.text("name")))
    }

    /// Its name without what a controller added to make it unique: the same for all pods of a workload.
    pub fn family(&self) -> &str {
        let generated = re!(r"^(.+?)(?:-[b-df-hj-np-tv-z0-9]{6,10})?(?:-[b-df-hj-np-tv-z0-9]{5}|-\d+)?$");
        if self.is("Pod") || self.is("ReplicaSet") || self.is("Job") || self.is("PersistentVolumeClaim") {
            generated.find(&self.id.name).unwrap_or(&self.id.name)
        } else {
            &self.id.name
        }
    }

    /// The spec of the pod that it is, or of those that it makes.
    pub fn pod_spec(&self) -> &Value {
        match self.id.kind.as_str() {
            "Pod" => self.at("spec"),
            "CronJob" => self.at("spec.jobTemplate.spec.template.spec"),
            _ => self.at("spec.template.spec"),
        }
    }

    pub fn containers(&self) -> impl Iterator<Item = &Value> {
        let spec = self.pod_spec();
        spec.items("initContainers").iter().chain(spec.items("containers"))
    }

    pub fn container_statuses(&self) -> impl Iterator<Item = &Value> {
        self.items("status.initContainerStatuses").iter().chain(self.items("status.containerStatuses"))
    }
}
