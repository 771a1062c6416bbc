//! ClusterManager and Klusterlet: requests for a running hub and a running agent.

mod cluster_manager;
mod klusterlet;

use std::collections::BTreeMap;

pub use cluster_manager::*;
pub use klusterlet::*;

use crate::model::{choice, model};
use crate::schema::keyed;
use crate::{Conditions, Quantity};

pub const GROUP: &str = "operator.open-cluster-management.io";

const HOST_NAME: &str = r"^(([a-zA-Z0-9]|[a-zA-Z0-9][a-zA-Z0-9\-]*[a-zA-Z0-9])\.)*([A-Za-z0-9]|[A-Za-z0-9][A-Za-z0-9\-]*[A-Za-z0-9])$";
const EKS_ARN: &str = r"^arn:aws:eks:([a-zA-Z0-9-]+):(\d{12}):cluster/([a-zA-Z0-9-]+)$";

model! {
    /// Which nodes the pods may run on.
    pub struct NodePlacement {
        /// Labels that a node must have.
        optional node_selector: BTreeMap<String, String>,
        /// Taints that the pods put up with.
        optional tolerations: Vec<PodToleration>,
    }

    /// A toleration, as in a pod.
    pub struct PodToleration {
        /// The taint's key. Empty matches all.
        optional key: String,
        /// `Equal` or `Exists`.
        optional operator: String,
        /// The taint's value, for `Equal`.
        optional value: String,
        /// The taint's effect. Empty matches all.
        optional effect: String,
        /// How long a pod stays on a node that has gained the taint.
        optional toleration_seconds: Option<i64>,
    }

    /// What the pods ask of their nodes.
    pub struct ResourceChoice {
        /// `Default` for muster's own requests, `BestEffort` for none, or `ResourceRequirement` for those given here.
        defaulted type_: ResourceClass = ResourceClass::Default,
        /// The requests and limits, as in a container.
        optional resource_requirements: Resources,
    }

    /// Requests and limits.
    pub struct Resources {
        /// The least of each resource.
        optional requests: BTreeMap<String, Quantity>,
        /// The most of each resource.
        optional limits: BTreeMap<String, Quantity>,
        /// The pod's resource claims that it uses. muster's own pods have none.
        #[schemars(transform = keyed("name"))]
        optional claims: Vec<ResourceClaim>,
    }

    /// A resource claim of the pod.
    pub struct ResourceClaim {
        /// Its name in the pod.
        required name: String,
        /// One request within it.
        optional request: String,
    }

    /// One feature, turned on or off.
    pub struct FeatureGate {
        /// The feature's name.
        required feature: String,
        /// `Enable` or `Disable`.
        defaulted mode: GateMode = GateMode::Disable,
    }

    /// What the deployer has done.
    pub struct DeployStatus {
        /// Whether the request was applied and its pods are ready, or why not.
        optional conditions: Conditions,
        /// The generation that the conditions were judged from.
        optional observed_generation: i64,
        /// The generation of the Deployment as it was last seen.
        optional generations: Vec<Generation>,
        /// The objects that the deployer keeps, or keeps absent.
        optional related_resources: Vec<Related>,
    }

    /// An object and its generation.
    pub struct Generation {
        /// Its API group.
        required group: String,
        /// Its API version.
        required version: String,
        /// Its resource, such as `deployments`.
        required resource: String,
        /// Its namespace.
        optional namespace: String,
        /// Its name.
        required name: String,
        /// Its generation.
        required last_generation: i64,
    }

    /// An object.
    pub struct Related {
        /// Its API group.
        required group: String,
        /// Its API version.
        required version: String,
        /// Its resource, such as `deployments`.
        required resource: String,
        /// Its namespace, if it has one.
        optional namespace: String,
        /// Its name.
        required name: String,
    }
}

choice! {
    pub enum ResourceClass { Default, BestEffort, ResourceRequirement }
    pub enum GateMode { Enable, Disable }
    #[serde(rename_all = "lowercase")]
    pub enum Driver { Csr, AwsIrsa, Grpc }
}
