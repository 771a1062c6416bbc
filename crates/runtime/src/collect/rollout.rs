//! How the newest pods of a Deployment are doing, for whoever has just applied it and must say so.

use muster_api::builtin::{DEPLOYMENT, POD, REPLICA_SET};
use muster_api::{Key, Object};
use muster_diagnose::health::{Readiness, readiness};
use muster_diagnose::{Cause, Finding, Focus};
use muster_fleet::deploy::status::Rollout;
use serde_json::Value;

use super::Collector;
use crate::{Result, Scope};

const REVISION: &str = "deployment.kubernetes.io/revision";
/// What a role shows while it starts, or waits to be admitted.
const PASSING: [Cause; 3] = [Cause::ProbeFailing, Cause::CsrPending, Cause::Unexplained];

pub struct Look {
    /// Null if there is none.
    pub deployment: Value,
    pub rollout: Rollout,
}

impl Look {
    /// Whether any pod is ready, new or old.
    pub fn is_serving(&self) -> bool {
        self.deployment["status"]["readyReplicas"].as_u64() > Some(0)
    }

    pub fn image(&self) -> &str {
        self.deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
    }
}

/// The label selector of a Deployment's pods.
pub fn selector(deployment: &Value) -> String {
    let labels = deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    labels
        .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()))
        .collect::<Vec<_>>()
        .join(",")
}

impl Collector {
    pub async fn rollout(&self, key: &Key) -> Result<Look> {
        let deployment: Value = self.client.get(DEPLOYMENT, key).await?.unwrap_or_default();
        let underway = |what: &str| Rollout::Underway(format!("Deployment {key} {what}"));
        let own = |resource| {
            Scope::all(resource).within(&key.namespace).labelled(selector(&deployment)).metadata_only()
        };
        let rollout = match readiness("apps", "Deployment", &deployment) {
            _ if deployment.is_null() => underway("has not been made yet"),
            // Until the old pod has gone it is the leader, and the new one has shown little.
            Readiness::Ready => match self.client.list::<Object>(&own(POD)).await? {
                pods if pods.iter().any(|pod| pod.metadata.is_deleting()) => {
                    underway("is stopping an old pod")
                }
                _ => Rollout::Done,
            },
            Readiness::Settling(what) | Readiness::Failed(_, what) => {
                let sets = self.client.list::<Object>(&own(REPLICA_SET)).await?;
                let findings = self.findings(&deployment, &sets).await?;
                match findings.iter().find(|it| it.is_firm() && !PASSING.contains(&it.cause)) {
                    Some(finding) => Rollout::Stalled(finding.cause.reason(), finding.message()),
                    None => underway(&what),
                }
            }
        };
        Ok(Look { deployment, rollout })
    }

    /// The pods of a mistake stay until those of its correction are ready, and are not held against it.
    async fn findings(&self, deployment: &Value, sets: &[Object]) -> Result<Vec<Finding>> {
        if deployment["status"]["observedGeneration"] != deployment["metadata"]["generation"] {
            return Ok(Vec::new());
        }
        let revision = deployment["metadata"]["annotations"][REVISION].as_str();
        let Some(newest) = sets.iter().find(|set| set.metadata.annotation(REVISION) == revision) else {
            return Ok(Vec::new());
        };
        let collection = self.begin();
        let subject = collection.add(DEPLOYMENT, deployment.clone());
        let mut findings = collection.explain(&Focus::Objects(vec![subject])).await?.findings;
        findings.retain(|it| {
            it.chain.iter().all(|step| step.kind != "ReplicaSet" || step.name == newest.metadata.name)
        });
        Ok(findings)
    }
}
