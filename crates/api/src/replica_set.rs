//! ManifestWorkReplicaSet: one work for every cluster that some placements choose.

use crate::model::{choice, model};
use crate::rollout::RolloutStrategy;
use crate::work::{GROUP, ManifestWorkSpec};
use crate::{Conditions, Kind, Object, Resource};

pub type ManifestWorkReplicaSet = Object<ReplicaSetSpec, ReplicaSetStatus>;

impl Kind for ManifestWorkReplicaSet {
    const RESOURCE: &'static Resource =
        &Resource::namespaced(GROUP, "v1alpha1", "ManifestWorkReplicaSet", "manifestworkreplicasets");
}

model! {
    /// What to deliver, where, and how fast.
    pub struct ReplicaSetSpec {
        /// The spec of the ManifestWork that each chosen cluster gets.
        optional manifest_work_template: ManifestWorkSpec,
        /// The placements that choose the clusters. A cluster that several choose belongs to the first.
        #[schemars(length(min = 1))]
        required placement_refs: Vec<PlacementRef>,
        /// `Foreground` keeps a deleted set until its works are gone. `Background` lets it go at once.
        required cascade_deletion_policy: CascadePolicy = CascadePolicy::Background,
    }

    /// A placement, and the pace at which its clusters change.
    pub struct PlacementRef {
        /// The name of a Placement in this namespace.
        #[schemars(length(min = 1))]
        required name: String,
        /// The pace. By default every cluster changes at once.
        #[schemars(extend("default" = {"type": "All", "all": {"progressDeadline": "None"}}))]
        optional rollout_strategy: RolloutStrategy,
    }

    /// How far the delivery has come.
    pub struct ReplicaSetStatus {
        /// `PlacementVerified`: the placements chose clusters. `ManifestworkApplied`: every work is
        /// applied. `PlacementRolledOut`: every cluster runs this template and has succeeded.
        /// `Progressing`: whether the rollout is moving, and if not, why.
        optional conditions: Conditions,
        /// The works of all placements, counted.
        optional summary: Summary,
        /// The same for each placement.
        optional placement_summary: Vec<PlacementSummary>,
    }

    /// The works of one placement.
    pub struct PlacementSummary {
        /// The Placement's name.
        optional name: String,
        /// How many decision groups it has, and how many of their clusters have an applied work.
        optional available_decision_groups: String,
        /// Its works, counted.
        optional summary: Summary,
    }

    // Counts are `Option`s so that the schema has no defaults while a zero is still written.
    /// Works, counted by state.
    #[schemars(transform = unformatted)]
    pub struct Summary {
        /// The clusters that are chosen.
        optional desired_total: Option<i64>,
        /// The works that exist.
        optional total: Option<i64>,
        /// The works that hold the present template.
        optional updated: Option<i64>,
        /// The works whose objects were all written.
        optional applied: Option<i64>,
        /// The works whose objects all exist.
        optional available: Option<i64>,
        /// The works that are on their way to being ready.
        optional progressing: Option<i64>,
        /// The works that are degraded or unhealthy.
        optional degraded: Option<i64>,
    }
}

choice! {
    pub enum CascadePolicy { Background, Foreground }
}

/// Upstream declares these counts without a width.
fn unformatted(schema: &mut schemars::Schema) {
    let properties = schema.get_mut("properties").and_then(|properties| properties.as_object_mut());
    for count in properties.into_iter().flat_map(|properties| properties.values_mut()) {
        count.as_object_mut().map(|count| count.remove("format"));
    }
}
