//! ManagedClusterSet, a named group of clusters, and the binding that lets a namespace use one.

use crate::cluster::GROUP;
use crate::model::{choice, model};
use crate::schema::{DNS_LABEL, keyed, unkeyed};
use crate::{Conditions, Kind, LabelSelector, Object, Resource};

pub type ManagedClusterSet = Object<ManagedClusterSetSpec, ManagedClusterSetStatus>;
pub type ManagedClusterSetBinding = Object<ManagedClusterSetBindingSpec, ManagedClusterSetBindingStatus>;

impl Kind for ManagedClusterSet {
    const RESOURCE: &'static Resource =
        &Resource::cluster_scoped(GROUP, "v1beta2", "ManagedClusterSet", "managedclustersets");
}

impl Kind for ManagedClusterSetBinding {
    const RESOURCE: &'static Resource =
        &Resource::namespaced(GROUP, "v1beta2", "ManagedClusterSetBinding", "managedclustersetbindings");
}

model! {
    /// Which clusters belong to the set, and what they get for it.
    pub struct ManagedClusterSetSpec {
        /// How members are found.
        defaulted cluster_selector: SetSelector = SetSelector::default(),
        /// Namespaces to create on every member. Removing one from this list does not delete it.
        #[schemars(transform = keyed("name"))]
        optional managed_namespaces: Vec<SetNamespace>,
    }

    /// How a set finds its members.
    pub struct SetSelector {
        /// `ExclusiveClusterSetLabel` takes the clusters whose label
        /// `cluster.open-cluster-management.io/clusterset` names this set. `LabelSelector` takes those
        /// that match `labelSelector`, and may overlap other sets.
        required selector_type: SelectorType = SelectorType::ExclusiveClusterSetLabel,
        /// The members under `LabelSelector`. Empty means every cluster, and absent means none.
        optional label_selector: Option<LabelSelector>,
    }

    /// A namespace for every member of a set.
    pub struct SetNamespace {
        /// The namespace's name.
        #[schemars(length(max = 63), pattern(DNS_LABEL))]
        required name: String,
    }

    /// What the hub found.
    pub struct ManagedClusterSetStatus {
        /// `ClusterSetEmpty` says whether the set has members, and how many.
        #[schemars(transform = unkeyed)]
        optional conditions: Conditions,
    }

    /// The set that is bound.
    pub struct ManagedClusterSetBindingSpec {
        /// The ManagedClusterSet's name, which must also be the binding's. Binding it needs `create`
        /// on `managedclustersets/bind`.
        #[schemars(length(min = 1))]
        optional cluster_set: String,
    }

    /// What the hub found.
    pub struct ManagedClusterSetBindingStatus {
        /// `Bound` says whether the set exists.
        #[schemars(transform = unkeyed)]
        optional conditions: Conditions,
    }
}

choice! {
    pub enum SelectorType { ExclusiveClusterSetLabel, LabelSelector }
}
