//! ClusterClaim and ClusterProperty: facts that a managed cluster states about itself.

use crate::cluster::GROUP;
use crate::model::model;
use crate::{Kind, Object, Resource};

pub type ClusterClaim = Object<ClusterClaimSpec>;
pub type ClusterProperty = Object<ClusterPropertySpec, ClusterPropertyStatus>;

impl Kind for ClusterClaim {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1alpha1", "ClusterClaim", "clusterclaims");
}

impl Kind for ClusterProperty {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped("about.k8s.io", "v1alpha1", "ClusterProperty", "clusterproperties");
}

model! {
    /// What is claimed.
    pub struct ClusterClaimSpec {
        /// The value to report under this object's name.
        #[schemars(length(min = 1, max = 1024))]
        optional value: String,
    }

    /// What is stated.
    pub struct ClusterPropertySpec {
        /// The value to report under this object's name.
        #[schemars(length(min = 1))]
        required value: String,
    }

    /// Holds nothing in this version.
    pub struct ClusterPropertyStatus {}
}
