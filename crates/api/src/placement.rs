//! Placement, a rule for choosing clusters, and PlacementDecision, a page of its result.

use jiff::Timestamp;

use crate::cluster::{GROUP, TaintEffect};
use crate::model::{choice, model};
use crate::schema::QUALIFIED_NAME;
use crate::selector::Requirement;
use crate::{Conditions, IntOrString, Kind, LabelSelector, Object, Resource, Unread};

pub type Placement = Object<PlacementSpec, PlacementStatus>;
pub type PlacementDecision = Object<Unread, PlacementDecisionStatus>;

impl Kind for Placement {
    const RESOURCE: &'static Resource = &Resource::namespaced(GROUP, "v1beta1", "Placement", "placements");
}

impl Kind for PlacementDecision {
    const RESOURCE: &'static Resource =
        &Resource::namespaced(GROUP, "v1beta1", "PlacementDecision", "placementdecisions");
}

/// Accepts what [`QUALIFIED_NAME`] does, but upstream's schema spells it differently here.
const TOPOLOGY_KEY: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$";

model! {
    /// Which clusters qualify, how they rank, and how many to take.
    pub struct PlacementSpec {
        /// Narrows the candidates to these sets. Empty means every set that is bound to this namespace.
        optional cluster_sets: Vec<String>,
        /// How many clusters to take, best first. Absent means all that qualify.
        optional number_of_clusters: Option<i32>,
        /// A cluster qualifies if it meets any one of these. Empty means that all do.
        optional predicates: Vec<Predicate>,
        /// Taints that do not disqualify a cluster.
        optional tolerations: Vec<Toleration>,
        /// How qualifying clusters are ranked. Ties go to the name that sorts first.
        optional prioritizer_policy: Option<PrioritizerPolicy>,
        /// How the chosen clusters should spread over regions, zones and the like.
        optional spread_policy: Option<SpreadPolicy>,
        /// How the chosen clusters are split into groups, for rolling out in stages.
        optional decision_strategy: Option<DecisionStrategy>,
        /// The order of clusters in the decisions. `Score` puts the best first, and records each score.
        defaulted sort_by: SortBy = SortBy::ClusterName,
        /// With `sortBy: Score`, the least time between updates of the scores while the same clusters are chosen.
        #[schemars(pattern("^[0-9]+[hms]$"))]
        defaulted score_rate_limit: String = "1m".into(),
    }

    /// One way for a cluster to qualify.
    pub struct Predicate {
        /// What the cluster must match.
        optional required_cluster_selector: Option<ClusterSelector>,
    }

    /// Tests of a cluster, all of which must hold.
    pub struct ClusterSelector {
        /// Tests of its labels.
        optional label_selector: Option<LabelSelector>,
        /// Tests of its claims.
        optional claim_selector: Option<ClaimSelector>,
        /// Tests written in CEL.
        optional cel_selector: Option<CelSelector>,
    }

    /// Selects by the claims in a cluster's status.
    pub struct ClaimSelector {
        /// Tests of the claims, all of which must hold.
        optional match_expressions: Vec<Requirement>,
    }

    /// Selects by CEL expressions.
    pub struct CelSelector {
        /// Expressions over `managedCluster`, all of which must be true.
        optional cel_expressions: Vec<String>,
    }

    /// Lets a placement choose clusters despite a taint.
    pub struct Toleration {
        /// The taint's key. Empty, with the operator `Exists`, means every taint.
        #[schemars(length(max = 316), pattern(QUALIFIED_NAME))]
        optional key: String,
        /// `Equal` also compares the taint's value. `Exists` accepts any.
        defaulted operator: String = "Equal".into(),
        /// The value for `Equal`.
        #[schemars(length(max = 1024))]
        optional value: String,
        /// The taint's effect. Absent means any.
        optional effect: Option<TaintEffect>,
        /// For how many seconds after it was added the taint is tolerated. Absent means for ever.
        optional toleration_seconds: Option<i64>,
    }

    /// How clusters are ranked: by the weighted sum of their scores.
    pub struct PrioritizerPolicy {
        /// `Additive` starts from `Steady` and `Balance` at weight 1. `Exact` uses only `configurations`.
        defaulted mode: String = "Additive".into(),
        /// The scores to use and their weights.
        optional configurations: Vec<Prioritizer>,
    }

    /// One score and how much it counts.
    pub struct Prioritizer {
        /// Which score.
        required score_coordinate: ScoreCoordinate,
        /// What the score is multiplied by. 0 turns it off, and a negative weight prefers low scores.
        #[schemars(range(min = -10, max = 10))]
        defaulted weight: i32 = 1,
    }

    /// Where a score comes from.
    pub struct ScoreCoordinate {
        /// `BuiltIn` for one that the hub works out, `AddOn` for one that is reported to it.
        required type_: ScoreType = ScoreType::BuiltIn,
        /// `Steady` favours clusters already chosen, `Balance` those that other placements chose least,
        /// and `ResourceAllocatableCPU` and `ResourceAllocatableMemory` the largest.
        /// `ResourceAllocatable` takes any other resource too, as in `ResourceAllocatablenvidia.com/gpu`.
        optional built_in: String,
        /// The reported score to use.
        optional add_on: Option<AddOnScore>,
    }

    /// A score reported in each cluster's namespace.
    pub struct AddOnScore {
        /// The AddOnPlacementScore's name.
        required resource_name: String,
        /// The score's name within it.
        required score_name: String,
    }

    /// How chosen clusters should spread.
    pub struct SpreadPolicy {
        /// The constraints, most important first.
        #[schemars(length(max = 8))]
        optional spread_constraints: Vec<SpreadConstraint>,
    }

    /// Asks for an even spread over the values of one label or claim.
    pub struct SpreadConstraint {
        /// The label or claim whose values are the domains to spread over.
        #[schemars(length(max = 316), pattern(TOPOLOGY_KEY))]
        required topology_key: String,
        /// Whether that key is a `Label` or a `Claim`.
        required topology_key_type: TopologyKeyType,
        /// How many more clusters one domain may have than another.
        #[schemars(range(min = 1))]
        defaulted max_skew: i32 = 1,
        /// Whether to exceed that (`ScheduleAnyway`) or to choose fewer clusters (`DoNotSchedule`).
        defaulted when_unsatisfiable: WhenUnsatisfiable = WhenUnsatisfiable::ScheduleAnyway,
    }

    /// How the result is divided.
    pub struct DecisionStrategy {
        /// The groups to form.
        optional group_strategy: Option<GroupStrategy>,
    }

    /// The groups that chosen clusters are put in.
    pub struct GroupStrategy {
        /// Named groups, which take their clusters in this order. The remaining clusters follow unnamed.
        optional decision_groups: Vec<DecisionGroup>,
        /// The size at which a group is split: a number, or a percentage of all chosen clusters.
        #[schemars(extend("pattern" = "^((100|[1-9][0-9]{0,1})%|[1-9][0-9]*)$"))]
        defaulted clusters_per_decision_group: IntOrString = IntOrString::String("100%".into()),
    }

    /// A named group of the chosen clusters.
    pub struct DecisionGroup {
        /// The name, which becomes a label on the group's decisions.
        #[schemars(pattern("^[a-zA-Z0-9][-A-Za-z0-9_.]{0,61}[a-zA-Z0-9]$"))]
        required group_name: String,
        /// Which clusters it takes.
        required group_cluster_selector: GroupSelector,
    }

    /// Tests of a cluster, all of which must hold.
    pub struct GroupSelector {
        /// Tests of its labels.
        optional label_selector: Option<LabelSelector>,
        /// Tests of its claims.
        optional claim_selector: Option<ClaimSelector>,
    }

    // Counts and indices are `Option`s, because 0 is an answer that must be written.
    /// What was chosen.
    pub struct PlacementStatus {
        /// How many clusters were chosen.
        optional number_of_selected_clusters: Option<i32>,
        /// The groups, in the order of their indices.
        optional decision_groups: Vec<DecisionGroupStatus>,
        /// Whether the placement is valid and found as many clusters as it asks for.
        optional conditions: Conditions,
        /// When the scores in the decisions last changed.
        optional last_score_update_time: Option<Timestamp>,
    }

    /// One group of the result.
    pub struct DecisionGroupStatus {
        /// The group's position, from 0.
        optional decision_group_index: Option<i32>,
        /// The group's name, if it has one.
        optional decision_group_name: String,
        /// The PlacementDecisions that list its clusters.
        optional decisions: Vec<String>,
        /// How many clusters it has.
        defaulted cluster_count: i32 = 0,
    }

    /// Part of what a placement chose.
    pub struct PlacementDecisionStatus {
        /// Up to 100 clusters, all of one group.
        required decisions: Vec<ClusterDecision>,
    }

    /// One chosen cluster.
    pub struct ClusterDecision {
        /// The ManagedCluster's name.
        required cluster_name: String,
        /// Left empty. `muster get placement NAME --explain` says why it was chosen.
        required reason: String,
        /// The weighted sum of its scores, if the placement sorts by score.
        optional score: Option<i64>,
    }
}

choice! {
    pub enum SortBy { ClusterName, Score }
    pub enum ScoreType { BuiltIn, AddOn }
    pub enum TopologyKeyType { Label, Claim }
    pub enum WhenUnsatisfiable { DoNotSchedule, ScheduleAnyway }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn zero_is_kept_apart_from_absent() {
        let spec = json!({
            "numberOfClusters": 0,
            "tolerations": [{"key": "a", "operator": "Exists", "tolerationSeconds": 0}],
            "prioritizerPolicy": {"mode": "Exact", "configurations": [
                {"scoreCoordinate": {"type": "BuiltIn", "builtIn": "Steady"}, "weight": 0},
            ]},
            "decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": 5}},
            "sortBy": "ClusterName",
            "scoreRateLimit": "1m",
        });
        let status = json!({"numberOfSelectedClusters": 0, "decisionGroups": [{"decisionGroupIndex": 0, "clusterCount": 0}]});
        let placement: Placement =
            serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap();
        assert_eq!((json!(placement.spec), json!(placement.status)), (spec, status));
        assert_eq!(json!(PlacementDecisionStatus::default()), json!({"decisions": []}));
    }
}
