//! The entries of `manifestConfigs`: how single objects of a work are updated and reported on.

use super::ResourceIdentifier;
use crate::model::{choice, model};
use crate::schema::{keyed, rule};

model! {
    /// Settings for the objects that match an identifier.
    pub struct ManifestConfig {
        /// The objects that this entry is for. Name and namespace may contain the wildcard `*`.
        required resource_identifier: ResourceIdentifier,
        /// How they are written. By default they are created or replaced.
        optional update_strategy: Option<UpdateStrategy>,
        /// Fields to copy from them into the work's status.
        optional feedback_rules: Vec<FeedbackRule>,
        /// Whether the agent is asked to `Poll` for those fields or to `Watch` them.
        defaulted feedback_scrape_type: FeedbackScrapeType = FeedbackScrapeType::Poll,
        /// Conditions to work out from them, for each manifest and for the work as a whole.
        #[schemars(transform = keyed("condition"))]
        optional condition_rules: Vec<ConditionRule>,
    }

    /// How an object is written.
    pub struct UpdateStrategy {
        /// `Update` creates or replaces it. `CreateOnly` leaves it alone once it exists.
        /// `ServerSideApply` sets only the manifest's fields. `ReadOnly` reports on it and never writes.
        required type_: StrategyType = StrategyType::Update,
        /// Settings for `ServerSideApply`.
        optional server_side_apply: Option<ServerSideApply>,
    }

    /// Settings for server-side apply.
    pub struct ServerSideApply {
        /// Takes over fields that another manager owns, instead of reporting a conflict.
        optional force: bool,
        /// The manager that owns the applied fields. It must start with `work-agent`.
        #[schemars(pattern("^work-agent"))]
        defaulted field_manager: String = "work-agent".into(),
        /// Fields that may be changed on the managed cluster without being put back.
        #[schemars(transform = keyed("condition"))]
        optional ignore_fields: Vec<IgnoreField>,
    }

    /// Fields that the managed cluster may change.
    pub struct IgnoreField {
        /// `OnSpokePresent` sends the fields only when creating the object. `OnSpokeChange` sends them
        /// again whenever the manifest changes.
        required condition: IgnoreCondition = IgnoreCondition::OnSpokePresent,
        /// The fields as JSONPaths, such as `.spec.replicas`.
        optional json_paths: Vec<String>,
        /// The fields as JSON Pointers, such as `/spec/replicas`.
        optional json_pointers: Vec<String>,
        /// The fields as jq paths, such as `.spec.containers[] | select(.name == "proxy")`.
        optional jq_path_expressions: Vec<String>,
    }

    /// Fields to report to the hub.
    pub struct FeedbackRule {
        /// `WellKnownStatus` reports the usual fields of a Deployment, DaemonSet, Job or Pod.
        /// `JSONPaths` reports those in `jsonPaths`.
        required type_: FeedbackType,
        /// The fields to report under `JSONPaths`.
        #[schemars(transform = keyed("name"))]
        optional json_paths: Vec<JsonPath>,
    }

    /// One field to report.
    pub struct JsonPath {
        /// What the value is called in `statusFeedback`.
        required name: String,
        /// The API version that the path is written for. Empty means the manifest's own.
        optional version: String,
        /// Where the field is, in kubectl's JSONPath, such as `.status.readyReplicas`.
        required path: String,
    }

    /// A condition to work out from an object.
    #[schemars(transform = rule(
        r#"self.type != 'CEL' || self.condition != """#,
        "a CEL rule must name the condition that it sets",
    ))]
    pub struct ConditionRule {
        /// The type of the condition to set. An object whose `Complete` is True is not applied again.
        required condition: String,
        /// `WellKnownConditions` knows `Complete` for Jobs and Pods. `CEL` evaluates `celExpressions`.
        required type_: ConditionRuleType,
        /// Expressions over `object`. The condition is True when all of them are.
        optional cel_expressions: Vec<String>,
        /// The condition's message.
        optional message: String,
        /// An expression over `object` and `result` that gives the message, in preference to `message`.
        optional message_expression: String,
    }
}

choice! {
    pub enum StrategyType { Update, CreateOnly, ServerSideApply, ReadOnly }
    pub enum IgnoreCondition { OnSpokePresent, OnSpokeChange }
    pub enum FeedbackScrapeType { Poll, Watch }
    pub enum FeedbackType { WellKnownStatus, #[serde(rename = "JSONPaths")] JsonPaths }
    pub enum ConditionRuleType { WellKnownConditions, #[serde(rename = "CEL")] Cel }
}
