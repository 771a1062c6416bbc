//! ClusterVersion: the release that a cluster is to run, and how far it has got.

use jiff::Timestamp;
use serde_json::json;

use super::names::condition::{ACCEPTED, HEALTHY};
use super::{GROUP, StatusCondition, capability, find};
use crate::model::model;
use crate::names::annotation::CHECK;
use crate::names::label::MANAGED_BY;
use crate::operator::names::annotation::CHECK_IMAGES;
use crate::schema::keyed;
use crate::{Conditions, Kind, Object, Resource};

pub type ClusterVersion = Object<ClusterVersionSpec, ClusterVersionStatus>;

impl Kind for ClusterVersion {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1", "ClusterVersion", "clusterversions");
}

pub const PARTIAL: &str = "Partial";
pub const COMPLETED: &str = "Completed";
/// The reason of `ReleaseAccepted` when an objection or a finding refuses a release.
pub const PRECONDITIONS: &str = "PreconditionChecks";

model! {
    /// The release that is asked for.
    pub struct ClusterVersionSpec {
        /// Identifies the cluster to the update service. If it is empty, the installer fills it in.
        #[serde(rename = "clusterID")]
        required cluster_id: String,
        /// The release to move to.
        optional desired_update: Option<Update>,
        /// The URL of an update graph in Cincinnati's format.
        optional upstream: String,
        /// The part of that graph to follow.
        optional channel: String,
        /// Which optional parts of a release to install. One that is installed cannot be switched off.
        optional capabilities: Option<Capabilities>,
        /// Objects of the release to leave alone. Any such blocks an update to another minor version.
        #[schemars(transform = keyed("kind group namespace name"))]
        optional overrides: Vec<Override>,
    }

    #[schemars(extend("x-kubernetes-validations" = json!([
        {
            "rule": r#"has(self.architecture) && has(self.image) ? (self.architecture == "" || self.image == "") : true"#,
            "message": "give architecture or image, not both",
        },
        {
            "rule": r#"has(self.architecture) && self.architecture != "" ? self.version != "" : true"#,
            "message": "architecture needs a version",
        },
    ])))]
    pub struct Update {
        /// `Multi` looks the version up among the releases for several architectures.
        #[schemars(extend("enum" = ["Multi", ""]))]
        optional architecture: String,
        /// Without an image, it is looked up in the update graph. With one, the two must agree.
        optional version: String,
        /// The release's image.
        optional image: String,
        /// Goes ahead in spite of a missing signature, a failed check or any other objection.
        optional force: bool,
    }

    pub struct Capabilities {
        /// The set to start from. Without it, all.
        #[schemars(transform = capability::sets)]
        optional baseline_capability_set: String,
        /// What to add to that set.
        #[schemars(transform = capability::names, extend("x-kubernetes-list-type" = "atomic"))]
        optional additional_enabled_capabilities: Vec<String>,
    }

    pub struct Override {
        /// The object's kind.
        required kind: String,
        /// Its API group, empty for the core one.
        required group: String,
        /// Its namespace, empty if it has none.
        required namespace: String,
        /// Its name.
        required name: String,
        /// Whether to leave it alone.
        required unmanaged: bool,
    }

    /// How far the cluster has got.
    pub struct ClusterVersionStatus {
        /// The release that was accepted last.
        required desired: Release,
        /// The last 100 releases, newest first.
        #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
        optional history: Vec<HistoryEntry>,
        /// The generation that this status is about.
        required observed_generation: i64,
        /// A digest of the accepted release's manifests.
        required version_hash: String,
        /// Which optional parts are installed.
        optional capabilities: CapabilityStatus,
        /// `Failing` and `Progressing` say what holds a release up, and `Healthy` gives its cause as the reason.
        #[schemars(transform = keyed("type"))]
        optional conditions: Vec<StatusCondition>,
        /// Where the update graph leads from here, newest first.
        #[schemars(extend("nullable" = true, "x-kubernetes-list-type" = "atomic"))]
        required available_updates: Option<Vec<Release>>,
        /// Updates that carry known risks. Only OpenShift writes them.
        #[schemars(length(max = 500), extend("x-kubernetes-list-type" = "atomic"))]
        optional conditional_updates: Vec<ConditionalUpdate>,
    }

    pub struct Release {
        /// `Multi` if it is for several architectures.
        #[schemars(extend("enum" = ["Multi", ""]))]
        optional architecture: String,
        /// Its version.
        required version: String,
        /// Its image.
        required image: String,
        /// Where to read about it.
        optional url: String,
        /// The channels that have it.
        #[schemars(extend("x-kubernetes-list-type" = "set"))]
        optional channels: Vec<String>,
    }

    pub struct HistoryEntry {
        /// `Completed`, or `Partial` if it is under way or was given up.
        required state: String,
        /// When it was accepted.
        required started_time: Timestamp,
        /// When it was completed, or another release took its place.
        #[schemars(extend("nullable" = true))]
        required completion_time: Option<Timestamp>,
        /// Its version.
        optional version: String,
        /// Its image.
        required image: String,
        /// Whether a trusted key has signed it.
        required verified: bool,
        /// The objections that were overruled by force.
        optional accepted_risks: String,
    }

    pub struct CapabilityStatus {
        /// Those that are installed.
        #[schemars(transform = capability::names, extend("x-kubernetes-list-type" = "atomic"))]
        optional enabled_capabilities: Vec<String>,
        /// All that there are.
        #[schemars(transform = capability::names, extend("x-kubernetes-list-type" = "atomic"))]
        optional known_capabilities: Vec<String>,
    }

    pub struct ConditionalUpdate {
        /// Where the update leads.
        required release: Release,
        /// What may go wrong.
        #[schemars(length(min = 1, max = 200), transform = keyed("name"))]
        required risks: Vec<Risk>,
        /// `Recommended` says whether this cluster is spared.
        optional conditions: Conditions,
    }

    pub struct Risk {
        /// Where to read about it.
        #[schemars(length(min = 1), extend("format" = "uri"))]
        required url: String,
        /// A short name in CamelCase.
        #[schemars(length(min = 1))]
        required name: String,
        /// What may go wrong.
        #[schemars(length(min = 1))]
        required message: String,
        /// Which clusters it concerns.
        #[schemars(length(min = 1), extend("x-kubernetes-list-type" = "atomic"))]
        required matching_rules: Vec<MatchingRule>,
    }

    pub struct MatchingRule {
        /// `Always`, or `PromQL` for the clusters where a query gives 1.
        #[schemars(extend("enum" = ["Always", "PromQL"]))]
        required r#type: String,
        /// The query's settings.
        optional promql: Query,
    }

    pub struct Query {
        /// The query.
        required promql: String,
    }
}

impl ClusterVersion {
    /// Whether muster made it or runs it, and not OpenShift.
    pub fn is_musters(&self) -> bool {
        self.metadata.label(MANAGED_BY) == Some("muster") || self.status.condition(HEALTHY).is_some()
    }

    /// Whether the status answers what is asked now. Switching a check off does not move the generation, so a
    /// refusal by a check that is off is the answer to an earlier request.
    pub fn is_answered(&self) -> bool {
        let (status, is_off) = (&self.status, |key| self.metadata.annotation(key) == Some("false"));
        let checked = status.condition(ACCEPTED).is_some_and(|it| it.is(false) && it.reason == PRECONDITIONS);
        let outdated = status.condition(HEALTHY).is_some_and(|health| match health.reason.as_str() {
            "ReleaseRefused" => false,
            "ImageNotFound" | "ImageWrongArchitecture" => is_off(CHECK) || is_off(CHECK_IMAGES),
            _ => is_off(CHECK),
        });
        status.observed_generation >= self.metadata.generation && !(checked && outdated)
    }

    /// Why the release that is asked for is refused, if it is.
    pub fn refusal(&self) -> Option<&StatusCondition> {
        self.status.condition(ACCEPTED).filter(|it| it.is(false) && self.is_answered())
    }

    /// Whether another operator has been at work on it.
    pub fn is_foreign(&self) -> bool {
        !self.status.history.is_empty() && self.status.condition(HEALTHY).is_none()
    }
}

impl ClusterVersionStatus {
    pub fn condition(&self, kind: &str) -> Option<&StatusCondition> {
        find(&self.conditions, kind)
    }

    /// The release that the cluster runs, which during an update is not yet the one that it wants.
    pub fn completed(&self) -> Option<&HistoryEntry> {
        self.history.iter().find(|entry| entry.state == COMPLETED)
    }

    pub fn under_way(&self) -> Option<&HistoryEntry> {
        self.history.first().filter(|entry| entry.state != COMPLETED)
    }
}

#[test]
fn a_refusal_by_a_check_that_is_now_off_answers_nothing() {
    for (off, step, cause, answered) in [
        ("other", PRECONDITIONS, "PortInUse", true),
        (CHECK, PRECONDITIONS, "PortInUse", false),
        (CHECK, PRECONDITIONS, "ReleaseRefused", true),
        (CHECK, "RetrievePayload", "ImageNotFound", true),
        (CHECK_IMAGES, PRECONDITIONS, "PortInUse", true),
        (CHECK_IMAGES, PRECONDITIONS, "ImageNotFound", false),
    ] {
        let mut version = ClusterVersion::default();
        version.metadata.annotations.insert(off.into(), "false".into());
        version.status.conditions = vec![
            StatusCondition::new(ACCEPTED, false, step, ""),
            StatusCondition::new(HEALTHY, false, cause, ""),
        ];
        assert_eq!(version.refusal().is_some(), answered, "{off} {step} {cause}");
    }
}
