//! What an agent reports about a ManifestWork.

use crate::Conditions;
use crate::model::{choice, model};
use crate::schema::keyed;

model! {
    /// What the cluster's agent reports.
    pub struct ManifestWorkStatus {
        /// The work as a whole. `Applied`: every object was written. `Available`: every object exists.
        /// `Healthy`: every object is ready, or else why not.
        optional conditions: Conditions,
        /// The same for each object.
        optional resource_status: ResourceStatus,
    }

    /// The state of each object of a work.
    pub struct ResourceStatus {
        /// One entry per manifest.
        optional manifests: Vec<ManifestStatus>,
    }

    /// The state of one manifest's object.
    pub struct ManifestStatus {
        /// Which object this is.
        required resource_meta: ResourceMeta,
        /// The fields that `feedbackRules` asked for.
        optional status_feedback: StatusFeedback,
        /// Whether the object was written and exists, and the results of `conditionRules`.
        required conditions: Conditions,
    }

    /// Ties a manifest to its object.
    #[derive(Eq)]
    pub struct ResourceMeta {
        /// The manifest's position in `spec.workload.manifests`, from 0.
        required ordinal: i32,
        /// The API group. Empty for the core group.
        optional group: String,
        /// The API version, without the group.
        optional version: String,
        /// The object's kind.
        optional kind: String,
        /// The resource in lowercase plural. Empty if the cluster does not serve the kind.
        optional resource: String,
        /// The object's namespace. Empty if it is cluster-scoped.
        optional namespace: String,
        /// The object's name.
        optional name: String,
    }

    /// Fields copied from an object.
    pub struct StatusFeedback {
        /// One entry per field that was found.
        #[schemars(transform = keyed("name"))]
        optional values: Vec<FeedbackValue>,
    }

    /// One field copied from an object.
    pub struct FeedbackValue {
        /// The name that the feedback rule gave it.
        required name: String,
        /// What it holds.
        required field_value: FieldValue,
    }

    // Each value is an `Option`, because false, 0 and "" are answers that must be written.
    /// A value and its type.
    pub struct FieldValue {
        /// Which of the other fields is set.
        required type_: ValueType,
        /// The value of an `Integer`.
        optional integer: Option<i64>,
        /// The value of a `String`.
        optional string: Option<String>,
        /// The value of a `Boolean`.
        optional boolean: Option<bool>,
        /// The value of a `JsonRaw`: a list, map or fraction as JSON text.
        #[schemars(length(max = 1024))]
        optional json_raw: Option<String>,
    }
}

choice! {
    pub enum ValueType { Integer, String, Boolean, JsonRaw }
}
