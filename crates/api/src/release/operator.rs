//! ClusterOperator: what one component of a release says of itself.

use schemars::Schema;
use serde_json::{Value, json};

use super::names::OPERATOR_VERSION;
use super::names::condition::{AVAILABLE, DEGRADED};
use super::{GROUP, StatusCondition, find};
use crate::model::model;
use crate::schema::keyed;
use crate::{Kind, Object, Resource, Unread};

pub type ClusterOperator = Object<Unread, ClusterOperatorStatus>;

impl Kind for ClusterOperator {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1", "ClusterOperator", "clusteroperators");
}

model! {
    /// What the component reports.
    pub struct ClusterOperatorStatus {
        /// `Available`, `Progressing`, `Degraded` and `Upgradeable`.
        #[schemars(transform = keyed("type"))]
        optional conditions: Vec<StatusCondition>,
        /// What runs. The one called `operator` keeps its old value until nothing old remains.
        optional versions: Vec<OperandVersion>,
        /// Where to look when the component is unwell.
        optional related_objects: Vec<RelatedObject>,
        /// Whatever else the component wants to say.
        #[schemars(transform = anything)]
        optional extension: Option<Value>,
    }

    pub struct OperandVersion {
        /// `operator`, or the name of something that it runs.
        required name: String,
        /// Its version.
        required version: String,
    }

    pub struct RelatedObject {
        /// Its API group, empty for the core one.
        required group: String,
        /// Its kind's plural, in lower case.
        required resource: String,
        /// Its namespace, if it has one.
        optional namespace: String,
        /// Its name.
        required name: String,
    }
}

fn anything(field: &mut Schema) {
    field.insert("type".into(), json!("object"));
    for flag in ["nullable", "x-kubernetes-preserve-unknown-fields"] {
        field.insert(flag.into(), true.into());
    }
}

impl ClusterOperatorStatus {
    pub fn condition(&self, kind: &str) -> Option<&StatusCondition> {
        find(&self.conditions, kind)
    }

    pub fn version_of(&self, name: &str) -> Option<&str> {
        self.versions
            .iter()
            .find(|it| it.name == name && !it.version.is_empty())
            .map(|it| it.version.as_str())
    }

    /// The condition in which it says that it is unwell.
    pub fn complaint(&self) -> Option<&StatusCondition> {
        self.condition(AVAILABLE)
            .filter(|it| !it.is(true))
            .or(self.condition(DEGRADED).filter(|it| it.is(true)))
    }

    /// Why it is unhealthy, whichever release it belongs to. This follows its name.
    pub fn ailment(&self) -> Option<&'static str> {
        if !self.condition(AVAILABLE).is_some_and(|it| it.is(true)) {
            Some("is not available")
        } else if self.condition(DEGRADED).is_some_and(|it| it.is(true)) {
            Some("is degraded")
        } else {
            self.version_of(OPERATOR_VERSION).is_none().then_some("reports no version")
        }
    }
}
