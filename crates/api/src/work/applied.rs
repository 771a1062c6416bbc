//! A managed cluster's inventory of what one ManifestWork put there.

use jiff::Timestamp;

use crate::model::model;

model! {
    /// The work that this stands for.
    pub struct AppliedManifestWorkSpec {
        /// Identifies the hub: the SHA-256 of its server URL, in hex.
        required hub_hash: String,
        /// Identifies the agent that looks after this record.
        #[serde(rename = "agentID")]
        optional agent_id: String,
        /// The ManifestWork's name on that hub.
        required manifest_work_name: String,
    }

    /// What the work has put on this cluster.
    pub struct AppliedManifestWorkStatus {
        /// The objects to clean up when their manifests, or the work, are removed.
        optional applied_resources: Vec<AppliedResource>,
        /// When the agent found the work missing from its hub. Unless the work returns, this record
        /// and its objects are deleted after a grace period.
        optional eviction_start_time: Option<Timestamp>,
    }

    // The order of the fields is the order in which agents sort the list.
    /// One object that a work applied.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct AppliedResource {
        /// The API group. Empty for the core group.
        optional group: String,
        /// The API version that it was applied in.
        required version: String,
        /// The resource in lowercase plural.
        required resource: String,
        /// The object's namespace. Empty if it is cluster-scoped.
        optional namespace: String,
        /// The object's name.
        required name: String,
        /// The object's UID, so that a later object of the same name is not deleted in its place.
        optional uid: String,
    }
}
