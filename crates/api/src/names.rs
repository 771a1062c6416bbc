//! Well-known names. Those outside `muster.dev` are Open Cluster Management's, and its clients rely on them.

/// Where things live.
pub mod place {
    pub const HUB_NAMESPACE: &str = "open-cluster-management-hub";
    pub const HUB_ACCOUNT: &str = "muster-hub";
    pub const HUB_LOCK: &str = "muster-hub-lock";
    /// The ClusterRole to bind to whoever scrapes the hub's metrics.
    pub const METRICS_ROLE: &str = "muster:metrics-reader";
    pub const BOOTSTRAP_NAMESPACE: &str = "open-cluster-management";
    pub const BOOTSTRAP_ACCOUNT: &str = "agent-registration-bootstrap";
    pub const BOOTSTRAP_ROLE: &str = "open-cluster-management:bootstrap";
    pub const BOOTSTRAP_GROUP: &str = "system:bootstrappers:managedcluster";
    /// A user for whom there are no credentials. Admission is tried out as it.
    pub const ADMISSION_STAND_IN: &str = "muster:admission-proof";

    pub const AGENT_NAMESPACE: &str = "open-cluster-management-agent";
    pub const AGENT_ACCOUNT: &str = "klusterlet-work-sa";
    /// Shared with upstream's single-process agent, so that the two never run at once.
    pub const AGENT_LOCK: &str = "klusterlet-agent-lock";
    pub const AGENT_SETTINGS: &str = "muster-agent";
    pub const BOOTSTRAP_SECRET: &str = "bootstrap-hub-kubeconfig";
    pub const IDENTITY_SECRET: &str = "hub-kubeconfig-secret";

    /// Holds the private key that values are sealed to.
    pub const AGENT_KEY_SECRET: &str = "muster-agent-key";

    /// In a cluster's namespace on the hub: its identity, if it joined without a certificate.
    pub const CLUSTER_ACCOUNT: &str = "muster-agent";
    /// The ConfigMap of certificate authorities that agents should trust the hub by.
    pub const TRUST_NAMESPACE: &str = "kube-public";
    pub const TRUST_BUNDLE: &str = "muster-hub-trust";
    pub const DEFAULT_SET: &str = "default";
    pub const GLOBAL_SET: &str = "global";
    pub const CLUSTER_LEASE: &str = "managed-cluster-lease";
}

pub mod label {
    /// On everything that the hub makes for a cluster, and on its signing requests.
    pub const CLUSTER_NAME: &str = "open-cluster-management.io/cluster-name";
    pub const ADDON_NAME: &str = "open-cluster-management.io/addon-name";
    pub const CLUSTER_SET: &str = "cluster.open-cluster-management.io/clusterset";
    /// On a ClusterRole of a managed cluster, gives its rules to the agent.
    pub const AGGREGATE_TO_WORK: &str = "open-cluster-management.io/aggregate-to-work";
    /// On a ClusterRole of the hub cluster, gives its rules to the hub.
    pub const AGGREGATE_TO_HUB: &str = "muster.dev/aggregate-to-hub";
    /// On a ClusterProfile: who keeps it, and the exclusive set of its cluster.
    pub const PROFILE_MANAGER: &str = "x-k8s.io/cluster-manager";
    pub const PROFILE_SET: &str = "multicluster.x-k8s.io/clusterset";
    /// On a work that a ManifestWorkReplicaSet made: that set's `namespace.name`.
    pub const REPLICA_SET: &str = "work.open-cluster-management.io/manifestworkreplicaset";
    /// On such a work: the placement that chose its cluster.
    pub const WORK_PLACEMENT: &str = "work.open-cluster-management.io/placementname";
    /// On a PlacementDecision.
    pub const PLACEMENT: &str = "cluster.open-cluster-management.io/placement";
    pub const DECISION_GROUP_INDEX: &str = "cluster.open-cluster-management.io/decision-group-index";
    pub const DECISION_GROUP_NAME: &str = "cluster.open-cluster-management.io/decision-group-name";
    pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
    /// On the second and later works of a delivery that is too large for one: the delivery.
    pub const PART_OF: &str = "muster.dev/part-of";
}

pub mod annotation {
    /// Where kubectl keeps a copy of the whole manifest.
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    /// On an AppliedManifestWork: the objects that may have been applied before its status lists them.
    pub const INTENT: &str = "muster.dev/intent";
    /// On a built-in cluster set: `false` keeps the hub from putting its selector back.
    pub const AUTO_UPDATE: &str = "cluster.open-cluster-management.io/autoupdate";

    /// On an AppliedManifestWork: `held` while its eviction waits for a person, who sets `released`.
    pub const EVICTION: &str = "muster.dev/eviction";

    // These are on a ManifestWork.

    /// What may be done with an object that exists already: `always`, `if-same` or `never` adopt it.
    pub const ADOPT: &str = "muster.dev/adopt";
    /// `true` has the agent check each change of the work, and apply none of it while it would fail.
    pub const CHECK: &str = "muster.dev/check";
    /// `repair`, or only `report`.
    pub const DRIFT: &str = "muster.dev/drift";
    /// The works of the same cluster, or the replica sets that made them, that must be healthy first. On a
    /// ClusterManagementAddOn, the add-ons that must be.
    pub const AFTER: &str = "muster.dev/after";
    /// On a Placement: `true` leaves it and its decisions to another scheduler.
    pub const SCHEDULING_DISABLE: &str = "cluster.open-cluster-management.io/experimental-scheduling-disable";

    // These are on a ManifestWorkReplicaSet, which also hands the three above to its works.

    /// The patches that make its template differ between clusters, as JSON.
    pub const VARIATIONS: &str = "muster.dev/variations";
    /// `manual` holds each decision group after the first until it is approved.
    pub const APPROVAL: &str = "muster.dev/approval";
    /// The revision that has approvals, and the groups that have them.
    pub const APPROVED: &str = "muster.dev/approved";
    /// `auto` returns to the last complete revision when a rollout halts.
    pub const ROLLBACK: &str = "muster.dev/rollback";
    /// What the hub last rolled back, and why.
    pub const ROLLED_BACK: &str = "muster.dev/rolled-back";
    /// On a Secret in its template: the Secret in the set's namespace that has the values.
    pub const SECRET_FROM: &str = "muster.dev/secret-from";
    /// On a work that it made: what the hub wrote there, and when.
    pub const STAMP: &str = "muster.dev/stamp";
    /// On one of its revisions: how that revision's rollout ended.
    pub const OUTCOME: &str = "muster.dev/outcome";

    // The rest are on a ManagedCluster.

    /// The ID of the held evictions that may go ahead.
    pub const RELEASE_EVICTION: &str = "muster.dev/release-eviction";

    /// The agent's public key. Once set, it cannot be changed.
    pub const AGENT_KEY: &str = "muster.dev/agent-key";
    /// How the agent proves who it is: `token` or `kubeconfig`. Absent for a certificate.
    pub const AUTH: &str = "muster.dev/auth";
    /// A short-lived token, sealed to the agent's key, while the cluster is not available.
    pub const SEALED_TOKEN: &str = "muster.dev/sealed-token";
    /// `true` lets a deleted cluster go without waiting for its agent.
    pub const FORCE_DETACH: &str = "muster.dev/force-detach";
    pub const AUTO_ACCEPTED: &str = "open-cluster-management.io/automatically-accepted-on";
}

pub mod finalizer {
    /// On a ManagedCluster, until its RBAC is gone.
    pub const CLUSTER_RBAC: &str = "cluster.open-cluster-management.io/api-resource-cleanup";
    /// On a ManagedCluster, until its add-ons and works are gone.
    pub const CLUSTER_RESOURCES: &str = "cluster.open-cluster-management.io/resource-cleanup";
    /// On a ManifestWork until its objects are gone, and on the work RoleBinding until the works are.
    pub const WORK: &str = "cluster.open-cluster-management.io/manifest-work-cleanup";
    /// On a ManifestWorkReplicaSet, until its works are deleted.
    pub const REPLICA_SET: &str = "work.open-cluster-management.io/manifest-work-cleanup";
    pub const APPLIED_WORK: &str = "cluster.open-cluster-management.io/applied-manifest-work-cleanup";
}

pub mod taint {
    pub const UNREACHABLE: &str = "cluster.open-cluster-management.io/unreachable";
    pub const UNAVAILABLE: &str = "cluster.open-cluster-management.io/unavailable";
}

/// Condition types of a ManagedCluster.
pub mod cluster {
    pub const ACCEPTED: &str = "HubAcceptedManagedCluster";
    pub const JOINED: &str = "ManagedClusterJoined";
    pub const AVAILABLE: &str = "ManagedClusterConditionAvailable";
    pub const CLOCK_SYNCED: &str = "ManagedClusterConditionClockSynced";
    /// Its message ends with the revision of the hub's trust bundle that the agent has stored.
    pub const TRUST_LEARNED: &str = "HubTrustLearned";
    /// Its message lists what the agent can do beyond upstream's.
    pub const FEATURES: &str = "AgentFeatures";
    pub const IMPORTED: &str = "ManagedClusterImportSucceeded";
    pub const EVICTION_HELD: &str = "EvictionHeld";
    pub const CERTIFICATE_ROTATED: &str = "ClusterCertificateRotated";
    pub const DELETING: &str = "Deleting";
}

/// Condition types of a ManagedClusterSet and of a binding.
pub mod set {
    pub const EMPTY: &str = "ClusterSetEmpty";
    pub const BOUND: &str = "Bound";
}

/// Condition types of a ManifestWorkReplicaSet.
pub mod replica_set {
    pub const VERIFIED: &str = "PlacementVerified";
    pub const ROLLED_OUT: &str = "PlacementRolledOut";
    pub const APPLIED: &str = "ManifestworkApplied";
    /// Whether the rollout is moving. Its reason says why not.
    pub const PROGRESSING: &str = "Progressing";
    /// Present while the template is one that the hub went back to by itself.
    pub const ROLLED_BACK: &str = "RolledBack";
    /// Present, and False, while groups wait for approval. Its message lists them.
    pub const APPROVED: &str = "Approved";
    /// Its message names the last revision that completed.
    pub const COMPLETED: &str = "RevisionCompleted";
}

/// Condition types of a Placement.
pub mod placement {
    pub const SATISFIED: &str = "PlacementSatisfied";
    pub const MISCONFIGURED: &str = "PlacementMisconfigured";
    /// Ours. Present, and False, only while a CEL expression fails on some cluster.
    pub const EVALUATED: &str = "ExpressionsEvaluated";
}

/// Condition types of a ManifestWork and of its manifests.
pub mod work {
    pub const APPLIED: &str = "Applied";
    pub const AVAILABLE: &str = "Available";
    pub const HEALTHY: &str = "Healthy";
    pub const ADOPTED: &str = "Adopted";
    pub const DRIFTED: &str = "Drifted";
    pub const FEEDBACK_SYNCED: &str = "StatusFeedbackSynced";
    pub const COMPLETE: &str = "Complete";
    pub const PROGRESSING: &str = "Progressing";
    pub const DEGRADED: &str = "Degraded";
    pub const DELETING: &str = "Deleting";
}
