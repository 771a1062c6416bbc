//! muster in pods: the manifests of each role, and what a ClusterManager or a Klusterlet asks for.
//!
//! `init`, `join`, the deployer, the import and the Helm charts all take their objects from here.

pub mod deployer;
pub mod rivalry;
pub mod status;
pub mod wish;
pub mod workload;

use muster_api::deploy::{ClusterManager, Klusterlet};
use muster_api::{Kind, Resource, crd};
use serde_json::Value;

/// The Secret with registry logins, in the namespace of the pods that use it.
pub const PULL_SECRET: &str = "open-cluster-management-image-pull-credentials";

/// What a deployer runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Hub,
    Agent,
}

impl Side {
    pub fn word(self) -> &'static str {
        self.pick("hub", "agent")
    }

    /// The usual name of the request, and that of its deployer's Deployment, account and role.
    pub fn name(self) -> &'static str {
        self.pick("cluster-manager", "klusterlet")
    }

    pub fn resource(self) -> &'static Resource {
        self.pick(ClusterManager::RESOURCE, Klusterlet::RESOURCE)
    }

    /// The role's Deployment where no deployer makes it.
    pub fn workload(self) -> workload::Workload {
        self.pick::<fn() -> _>(workload::Workload::hub, workload::Workload::agent)()
    }

    pub fn crd(self) -> Value {
        self.pick::<fn() -> Value>(crd::cluster_manager, crd::klusterlet)()
    }

    /// The field of the request's spec that is read first for the image.
    pub fn image_field(self) -> &'static str {
        self.pick("registrationImagePullSpec", "imagePullSpec")
    }

    /// Ours first. Upstream's operator may have left the others.
    pub fn finalizers(self) -> &'static [&'static str] {
        self.pick(
            &["operator.open-cluster-management.io/cluster-manager-cleanup"][..],
            &[
                "operator.open-cluster-management.io/klusterlet-cleanup",
                "operator.open-cluster-management.io/klusterlet-hosted-cleanup",
            ],
        )
    }

    pub fn pick<T>(self, hub: T, agent: T) -> T {
        if self == Self::Hub { hub } else { agent }
    }
}
