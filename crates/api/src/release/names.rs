//! Well-known names of releases.

/// The one ClusterVersion that counts.
pub const SINGLETON: &str = "version";
/// The entry of `status.versions` that stands for the whole component.
pub const OPERATOR_VERSION: &str = "operator";
/// The ServiceAccount, in the installer's namespace, whose rights a release is applied with.
pub const ACCOUNT: &str = "muster-release";
/// The work that takes a release to a managed cluster.
pub const WORK: &str = "release";

pub mod annotation {
    pub const CREATE_ONLY: &str = "release.openshift.io/create-only";
    pub const DELETE: &str = "release.openshift.io/delete";
    /// Names with `+` in between, all of which must be enabled.
    pub const CAPABILITY: &str = "capability.openshift.io/name";
    /// On a ClusterOperator's manifest: the installer writes its status, from its component's workloads.
    pub const KEEP_STATUS: &str = "muster.dev/keep-status";
}

pub mod condition {
    pub const AVAILABLE: &str = "Available";
    pub const PROGRESSING: &str = "Progressing";
    pub const DEGRADED: &str = "Degraded";
    pub const UPGRADEABLE: &str = "Upgradeable";
    pub const FAILING: &str = "Failing";
    pub const ACCEPTED: &str = "ReleaseAccepted";
    pub const RETRIEVED: &str = "RetrievedUpdates";
    pub const IMPLICIT: &str = "ImplicitlyEnabledCapabilities";
    pub const INVALID: &str = "Invalid";
    /// Only muster writes these two. The second is followed by the level.
    pub const HEALTHY: &str = "Healthy";
    pub const RUN_LEVEL: &str = "RunLevel";
    /// On a ManagedCluster.
    pub const RELEASE_HEALTHY: &str = "ReleaseHealthy";
}

/// What an agent tells the hub.
pub mod claim {
    /// The last release that was completed.
    pub const VERSION: &str = "version.release.muster.dev";
    /// The release that is under way.
    pub const TARGET: &str = "target.release.muster.dev";
    /// The unhealthy operators, with commas in between.
    pub const UNHEALTHY: &str = "unhealthy.release.muster.dev";
}
