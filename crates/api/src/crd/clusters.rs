//! The CRDs that describe clusters, group them and choose among them.

use serde_json::{Value, json};

use super::definition::{Version, condition_path, define};
use crate::claim::{
    ClusterClaim, ClusterClaimSpec, ClusterProperty, ClusterPropertySpec, ClusterPropertyStatus,
};
use crate::cluster::{ManagedCluster, ManagedClusterSpec, ManagedClusterStatus};
use crate::cluster_set::{
    ManagedClusterSet, ManagedClusterSetBinding, ManagedClusterSetBindingSpec,
    ManagedClusterSetBindingStatus, ManagedClusterSetSpec, ManagedClusterSetStatus,
};
use crate::names::cluster::EVICTION_HELD;
use crate::placement::{
    Placement, PlacementDecision, PlacementDecisionStatus, PlacementSpec, PlacementStatus,
};
use crate::profile::{ClusterProfile, ClusterProfileSpec, ClusterProfileStatus};
use crate::release::names::claim;
use crate::score::{AddOnPlacementScore, ScoreStatus};

pub fn managed_cluster() -> Value {
    let claimed = |name| format!(r#".status.clusterClaims[?(@.name=="{name}")].value"#);
    let v1 = Version::of::<ManagedCluster>(
        "A member of the fleet. Its agent asks to join, someone accepts it, and from then on the hub \
         namespace of the same name holds the work meant for it.",
    )
    .spec::<ManagedClusterSpec>()
    .status::<ManagedClusterStatus>()
    .column("Hub Accepted", "boolean", ".spec.hubAcceptsClient")
    .condition_column("Joined", "ManagedClusterJoined", "status")
    .condition_column("Available", "ManagedClusterConditionAvailable", "status")
    .column("Version", "string", ".status.version.kubernetes")
    .wide_column("Set", "string", r".metadata.labels.cluster\.open-cluster-management\.io/clusterset")
    .wide_column("URL", "string", ".spec.managedClusterClientConfigs[*].url")
    // With these, an outline can tell that a cluster is in order.
    .wide_column("Release", "string", &claimed(claim::VERSION))
    .wide_column("Moving To", "string", &claimed(claim::TARGET))
    .wide_column("Unmet", "string", r#".status.conditions[?(@.status!="True")].type"#)
    .wide_column("Held", "string", &condition_path(EVICTION_HELD, "reason"))
    .wide_column("Deleted", "date", ".metadata.deletionTimestamp")
    .wide_column("Created", "string", ".metadata.creationTimestamp");
    define(&["mcl", "mcls"], [v1])
}

pub fn managed_cluster_set() -> Value {
    let v1beta2 = Version::of::<ManagedClusterSet>(
        "A named group of clusters. Placements can choose from it in the namespaces that it is bound to.",
    )
    .spec::<ManagedClusterSetSpec>()
    .default_spec(json!(ManagedClusterSetSpec::default()))
    .status::<ManagedClusterSetStatus>()
    .condition_column("Empty", "ClusterSetEmpty", "status")
    .condition_column("Members", "ClusterSetEmpty", "message");
    define(&["mclset", "mclsets"], [v1beta2])
}

pub fn managed_cluster_set_binding() -> Value {
    let v1beta2 = Version::of::<ManagedClusterSetBinding>(
        "Lets the placements in this namespace choose from the ManagedClusterSet of the same name.",
    )
    .spec::<ManagedClusterSetBindingSpec>()
    .status::<ManagedClusterSetBindingStatus>()
    .condition_column("Bound", "Bound", "status");
    define(&["mclsetbinding", "mclsetbindings"], [v1beta2])
}

pub fn cluster_profile() -> Value {
    let v1alpha1 = Version::of::<ClusterProfile>(
        "A cluster as tools that work with any fleet manager see it. The hub keeps one for each member \
         of the sets that are bound to this namespace.",
    )
    .spec::<ClusterProfileSpec>()
    .require_spec()
    .status::<ClusterProfileStatus>()
    .column("Manager", "string", ".spec.clusterManager.name")
    .condition_column("Healthy", "ControlPlaneHealthy", "status")
    .column("Version", "string", ".status.version.kubernetes");
    define(&[], [v1alpha1])
}

pub fn placement() -> Value {
    let v1beta1 = Version::of::<Placement>(
        "A rule for choosing clusters from the sets that are bound to this namespace. The result is \
         kept up to date in PlacementDecisions.",
    )
    .spec::<PlacementSpec>()
    .require_spec()
    .status::<PlacementStatus>()
    .condition_column("Satisfied", "PlacementSatisfied", "status")
    .condition_column("Reason", "PlacementSatisfied", "reason")
    .column("Clusters", "integer", ".status.numberOfSelectedClusters");
    define(&[], [v1beta1])
}

pub fn placement_decision() -> Value {
    let label = |name: &str| format!(r".metadata.labels.cluster\.open-cluster-management\.io/{name}");
    let v1beta1 = Version::of::<PlacementDecision>(
        "Some of the clusters that a Placement chose. The whole result is in all the decisions whose \
         label `cluster.open-cluster-management.io/placement` names it.",
    )
    .status::<PlacementDecisionStatus>()
    .column("Placement", "string", &label("placement"))
    .column("Group", "string", &label("decision-group-index"))
    .column("Group Name", "string", &label("decision-group-name"));
    define(&[], [v1beta1])
}

pub fn add_on_placement_score() -> Value {
    let v1alpha1 = Version::of::<AddOnPlacementScore>(
        "Scores of the cluster that this namespace is named after. Placements rank and filter by them.",
    )
    .status::<ScoreStatus>()
    .column("Valid Until", "string", ".status.validUntil");
    define(&[], [v1alpha1])
}

pub fn cluster_claim() -> Value {
    let v1alpha1 = Version::of::<ClusterClaim>(
        "A fact about this cluster. The agent reports it to the hub, where placements can select by it.",
    )
    .spec::<ClusterClaimSpec>()
    .column("Value", "string", ".spec.value");
    define(&[], [v1alpha1])
}

pub fn cluster_property() -> Value {
    let v1alpha1 = Version::of::<ClusterProperty>(
        "A fact about this cluster, in the vendor-neutral API. It is reported like a ClusterClaim, and \
         wins over one of the same name.",
    )
    .spec::<ClusterPropertySpec>()
    .status::<ClusterPropertyStatus>()
    .column("Value", "string", ".spec.value");
    let mut crd = define(&[], [v1alpha1]);
    // An API server accepts a group under k8s.io only with a link to its approval.
    crd["metadata"]["annotations"] =
        json!({"api-approved.kubernetes.io": "https://github.com/kubernetes/enhancements/pull/3084"});
    crd
}
