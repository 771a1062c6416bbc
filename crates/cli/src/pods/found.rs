//! Which of a role's Deployments a cluster has.

use muster_api::Key;
use muster_api::builtin::DEPLOYMENT;
use muster_api::names::place;
use muster_fleet::deploy::workload::{Workload, is_ours};
use muster_fleet::deploy::{Side, deployer};
use muster_runtime::{Client, Result, apply};
use serde_json::Value;

#[derive(Default)]
pub struct Found {
    /// The role's Deployment, under the name that it has without a deployer.
    pub role: Option<Value>,
    /// That of a deployer, or of upstream's operator.
    pub deployer: Option<Value>,
    pub installer: Option<Value>,
    /// The ClusterManager or the Klusterlet.
    pub request: Option<Value>,
}

impl Found {
    pub async fn on(client: &Client, side: Side) -> Result<Self> {
        let get = async |workload: Workload| client.get::<Value>(DEPLOYMENT, &workload.key).await;
        let beside_agent = async {
            match side {
                Side::Agent => get(Workload::deployer(side, place::AGENT_NAMESPACE)).await,
                Side::Hub => Ok(None),
            }
        };
        let name = Key::global(side.name());
        let (role, at_home, beside_agent, installer, request) = tokio::try_join!(
            get(side.workload()),
            get(Workload::deployer(side, deployer::HOME)),
            beside_agent,
            get(Workload::installer()),
            client.get::<Value>(side.resource(), &name),
        )?;
        Ok(Self { role, deployer: beside_agent.or(at_home), installer, request })
    }

    /// The namespace that the deployer has, or would have.
    pub fn home(&self) -> String {
        self.deployer.as_ref().map_or(deployer::HOME.into(), |found| apply::key_of(found).namespace)
    }

    /// Whether muster runs the role in pods here.
    pub fn is_running(&self) -> bool {
        self.role.as_ref().is_some_and(is_ours)
            || self.request.is_some() && self.deployer.as_ref().is_some_and(is_ours)
    }
}
