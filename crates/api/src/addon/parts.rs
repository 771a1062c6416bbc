//! The parts of the add-on kinds that are the same in both versions.

use crate::Conditions;
use crate::model::{choice, model};
use crate::rollout::RolloutStrategy;
use crate::schema::keyed;

model! {
    /// How an add-on is shown to people.
    pub struct AddOnMeta {
        /// Its name in lists and consoles.
        optional display_name: String,
        /// What it does.
        optional description: String,
    }

    /// A sort of configuration object.
    pub struct ConfigType {
        /// Its API group. Empty for the core group.
        defaulted group: String = String::new(),
        /// Its resource in lowercase plural.
        #[schemars(length(min = 1))]
        required resource: String,
    }

    /// A configuration object on the hub.
    pub struct AddOnConfig {
        /// Its API group. Empty for the core group.
        defaulted group: String = String::new(),
        /// Its resource in lowercase plural.
        #[schemars(length(min = 1))]
        required resource: String,
        /// Its namespace. Empty if it is cluster-scoped.
        optional namespace: String,
        /// Its name.
        #[schemars(length(min = 1))]
        required name: String,
    }

    /// A configuration object at one moment.
    pub struct ConfigRevision {
        /// Its namespace. Empty if it is cluster-scoped.
        optional namespace: String,
        /// Its name.
        #[schemars(length(min = 1))]
        required name: String,
        /// The SHA-256 of its content, in hex.
        optional spec_hash: String,
    }

    /// Which clusters get an add-on.
    pub struct InstallStrategy {
        /// `Manual` leaves it to you to create ManagedClusterAddOns. `Placements` installs the add-on
        /// on the clusters that `placements` choose and removes it from all others.
        defaulted type_: InstallType = InstallType::Manual,
        /// The placements to follow. Where several choose a cluster, the last one's configuration applies.
        #[schemars(transform = keyed("namespace name"))]
        optional placements: Vec<InstallPlacement>,
    }

    /// A placement whose clusters get an add-on.
    pub struct InstallPlacement {
        /// The Placement's namespace.
        #[schemars(length(min = 1))]
        required namespace: String,
        /// The Placement's name.
        #[schemars(length(min = 1))]
        required name: String,
        /// Configuration for these clusters, in place of the add-on's defaults.
        optional configs: Vec<AddOnConfig>,
        /// The pace at which a change of configuration reaches them.
        defaulted rollout_strategy: RolloutStrategy = RolloutStrategy::default(),
    }

    /// The default configuration of one sort.
    pub struct DefaultConfigReference {
        /// Its API group. Empty for the core group.
        defaulted group: String = String::new(),
        /// Its resource in lowercase plural.
        #[schemars(length(min = 1))]
        required resource: String,
        /// The object and its present content.
        optional desired_config: Option<ConfigRevision>,
    }

    /// How far the configuration has got on one placement's clusters.
    pub struct InstallProgression {
        /// The Placement's namespace.
        #[schemars(length(min = 1))]
        required namespace: String,
        /// The Placement's name.
        #[schemars(length(min = 1))]
        required name: String,
        /// The progress of each configuration object.
        optional config_references: Vec<InstallConfigReference>,
        /// Whether the rollout is under way, complete or stopped.
        optional conditions: Conditions,
    }

    /// The progress of one configuration object.
    pub struct InstallConfigReference {
        /// Its API group. Empty for the core group.
        defaulted group: String = String::new(),
        /// Its resource in lowercase plural.
        #[schemars(length(min = 1))]
        required resource: String,
        /// What the clusters should have.
        optional desired_config: Option<ConfigRevision>,
        /// The latest that is known to work.
        optional last_known_good_config: Option<ConfigRevision>,
        /// The latest that reached every cluster.
        optional last_applied_config: Option<ConfigRevision>,
    }

    /// An object that belongs with an add-on.
    pub struct RelatedObject {
        /// Its API group. Empty for the core group.
        required group: String,
        /// Its resource in lowercase plural.
        required resource: String,
        /// Its namespace. Empty if it is cluster-scoped.
        optional namespace: String,
        /// Its name.
        required name: String,
    }

    /// How an add-on's availability is judged.
    pub struct HealthCheck {
        /// `Lease`: the cluster's agent watches a Lease that the add-on renews. `Customized`: the
        /// add-on's manager sets the condition `Available` itself.
        defaulted mode: HealthCheckMode = HealthCheckMode::Lease,
    }
}

choice! {
    pub enum InstallType { Manual, Placements }
    pub enum HealthCheckMode { Lease, Customized }
    #[serde(rename_all = "lowercase")]
    pub enum KubeClientDriver { Csr, Token }
}
