//! Where a cluster stands, and what keeps it from being in order.

use muster_api::cluster::{ClaimValue, ClusterVersion, ManagedCluster};
use muster_api::names::cluster::{
    ACCEPTED, AVAILABLE, CERTIFICATE_ROTATED, CLOCK_SYNCED, DELETING, EVICTION_HELD, IMPORTED, JOINED,
};
use muster_api::outline::ClusterRow;
use muster_api::release::names::claim;
use muster_api::release::names::condition::RELEASE_HEALTHY;
use muster_api::{Conditions, Kind, Resource, Truth};
use muster_diagnose::Cause;
use muster_fleet::import::UP_TO_DATE;
use muster_fleet::registration::claims::PRODUCT;
use serde::{Deserialize, Serialize};

use super::{Head, Trouble, met};

pub const RESOURCE: &Resource = ManagedCluster::RESOURCE;
pub const CHECK_HUB: &str = "Check that `muster hub` is running, and read its log.";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cluster {
    pub metadata: Head,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    hub_accepts_client: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Conditions,
    version: ClusterVersion,
    cluster_claims: Vec<ClaimValue>,
}

/// As the cluster's agent reports it. This is part of the JSON of `muster status`.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    /// The last one that was completed.
    pub version: Option<String>,
    /// The one that is under way.
    pub target: Option<String>,
    pub unhealthy_operators: Vec<String>,
}

pub fn check_agent(cluster: &str) -> String {
    format!("Check that `muster agent` is running on {cluster} and can reach the hub, and read its log.")
}

impl From<ClusterRow> for Cluster {
    fn from(ClusterRow { name, version, release, created }: ClusterRow) -> Self {
        let claim = release.map(|value| ClaimValue { name: claim::VERSION.into(), value });
        let status = Status {
            conditions: met(&[ACCEPTED, JOINED, AVAILABLE]),
            version: ClusterVersion { kubernetes: version.unwrap_or_default() },
            cluster_claims: claim.into_iter().collect(),
        };
        let metadata = Head { name, creation_timestamp: created, ..Head::default() };
        Self { metadata, spec: Spec { hub_accepts_client: true }, status }
    }
}

impl Cluster {
    pub fn accepted(&self) -> bool {
        self.spec.hub_accepts_client
    }

    pub fn joined(&self) -> bool {
        self.status.conditions.is_true(JOINED)
    }

    pub fn available(&self) -> Truth {
        self.status.conditions.status(AVAILABLE).unwrap_or(Truth::Unknown)
    }

    pub fn version(&self) -> Option<&str> {
        Some(self.status.version.kubernetes.as_str()).filter(|version| !version.is_empty())
    }

    fn claim(&self, name: &str) -> Option<&str> {
        self.status.cluster_claims.iter().find(|it| it.name == name).map(|it| it.value.as_str())
    }

    pub fn is_openshift(&self) -> bool {
        self.claim(PRODUCT) == Some("OpenShift")
    }

    pub fn release(&self) -> Option<Release> {
        let [version, target] =
            [claim::VERSION, claim::TARGET].map(|name| self.claim(name).map(str::to_owned));
        let unhealthy = self.claim(claim::UNHEALTHY).into_iter().flat_map(|names| names.split(','));
        let release =
            Release { version, target, unhealthy_operators: unhealthy.map(str::to_owned).collect() };
        Some(release).filter(|it| *it != Release::default())
    }

    /// It does not keep the cluster from taking works.
    pub fn failing_release(&self) -> Option<Trouble> {
        let health = self.status.conditions.get(RELEASE_HEALTHY).filter(|it| it.status == Truth::False)?;
        let cause = Cause::from_reason(&health.reason).unwrap_or(Cause::OperatorNotReady).code();
        Some(Trouble::new(cause, &health.message, format!("muster why --cluster {}", self.metadata.name)))
    }

    /// The first thing that is wrong, in the order in which things must come right.
    pub fn trouble(&self) -> Option<Trouble> {
        self.closed().or_else(|| self.away()).or_else(|| self.held_eviction()).or_else(|| self.ailing())
    }

    /// Why no work can be given to it.
    pub fn closed(&self) -> Option<Trouble> {
        let name = &self.metadata.name;
        let acceptance = self.status.conditions.get(ACCEPTED);
        let accept = format!("muster accept {name}");
        Some(match acceptance {
            _ if self.metadata.deletion_timestamp.is_some() => match self.status.conditions.get(DELETING) {
                Some(deleting) => Trouble::new(
                    "cluster-leaving",
                    format!("it is being removed. {}", deleting.message),
                    format!("Wait, or see what holds it with `muster get works --cluster {name}`."),
                ),
                None => Trouble::new("cluster-leaving", "it is being removed", CHECK_HUB),
            },
            None if !self.accepted() => {
                Trouble::new("cluster-not-accepted", "it is waiting to be accepted", accept)
            }
            Some(_) if !self.accepted() => {
                Trouble::new("cluster-not-accepted", "the hub no longer accepts it", accept)
            }
            Some(acceptance) if acceptance.status == Truth::True => return None,
            Some(acceptance) if acceptance.reason != "HubClusterAdminDenied" => {
                Trouble::new("cluster-not-set-up", &acceptance.message, CHECK_HUB)
            }
            _ => {
                Trouble::new("cluster-not-set-up", "it is accepted, but the hub has not set it up", CHECK_HUB)
            }
        })
    }

    /// Why its agent will not act on works now.
    pub fn away(&self) -> Option<Trouble> {
        let name = &self.metadata.name;
        if let Some(import) = self.status.conditions.get(IMPORTED).filter(|_| !self.joined()) {
            let (cause, remedy) = import.message.rsplit_once(" Next: ").unwrap_or((&import.message, ""));
            let remedy = if remedy.is_empty() {
                format!("`muster why managedcluster/{name}` looks again.")
            } else {
                remedy.into()
            };
            return Some(Trouble::new(
                "cluster-not-imported",
                format!("it is not imported yet. {cause}"),
                remedy,
            ));
        }
        if !self.joined() {
            let remedy = format!(
                "Run `muster accept {name}`, in case its certificate request is still waiting. {}",
                check_agent(name)
            );
            return Some(Trouble::new("cluster-not-joined", "its agent has not finished joining", remedy));
        }
        let message =
            self.status.conditions.get(AVAILABLE).map_or("Its agent has not reported", |c| &c.message);
        let summary = format!("it is not available. {message}");
        match self.available() {
            Truth::True => None,
            Truth::Unknown => Some(Trouble::new("cluster-silent", summary, check_agent(name))),
            Truth::False => {
                let remedy = format!("Check the API server of {name}: its agent runs, but cannot use it.");
                Some(Trouble::new("cluster-unavailable", summary, remedy))
            }
        }
    }

    /// Objects whose works have vanished, and that the agent keeps until someone decides.
    pub fn held_eviction(&self) -> Option<Trouble> {
        let held = self.status.conditions.get(EVICTION_HELD).filter(|held| held.status == Truth::True)?;
        let remedy =
            "Put the works back to keep their objects, or run that command to have the objects deleted.";
        Some(Trouble::new("cluster-eviction-held", format!("an eviction is held. {}", held.message), remedy))
    }

    /// What will cut it off if it is left as it is.
    fn ailing(&self) -> Option<Trouble> {
        let name = &self.metadata.name;
        let failing = |kind| self.status.conditions.get(kind).filter(|found| found.status == Truth::False);
        if let Some(rotation) = failing(CERTIFICATE_ROTATED) {
            let summary = format!("its certificate is not being renewed. {}", rotation.message);
            return Some(Trouble::new("cluster-certificate-not-renewed", summary, CHECK_HUB));
        }
        if let Some(upgrade) = failing(UP_TO_DATE).filter(|found| found.reason == "UpgradeFailed") {
            let cause = upgrade.message.rsplit_once(" Next: ").map_or(&*upgrade.message, |(cause, _)| cause);
            let remedy = "Correct that, or choose another image with `muster upgrade agents`.";
            return Some(Trouble::new(
                "cluster-not-upgraded",
                format!("its agent is not upgraded to {cause}"),
                remedy,
            ));
        }
        let remedy = format!("Set the clocks of {name} and the hub.");
        failing(CLOCK_SYNCED).map(|clock| Trouble::new("cluster-clock-skewed", &clock.message, remedy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::samples::{READY, SILENT, at, cluster};

    #[test]
    fn each_stage_of_joining_has_its_cause_and_remedy() {
        let ready_but = |condition| [&READY[..], &[condition]].concat();
        for (accepted, conditions, cause, remedy) in [
            (false, vec![], "cluster-not-accepted", "muster accept edge"),
            (false, READY.to_vec(), "cluster-not-accepted", "muster accept edge"),
            (true, vec![], "cluster-not-set-up", "muster hub"),
            (true, vec![(ACCEPTED, "False")], "cluster-not-set-up", "muster hub"),
            (true, READY[..1].to_vec(), "cluster-not-joined", "muster agent"),
            (true, READY[..2].to_vec(), "cluster-silent", "muster agent"),
            (true, SILENT.to_vec(), "cluster-silent", "muster agent"),
            (true, vec![READY[0], READY[1], (AVAILABLE, "False")], "cluster-unavailable", "API server"),
            (true, ready_but((EVICTION_HELD, "True")), "cluster-eviction-held", "Put the works back"),
            (true, ready_but((CLOCK_SYNCED, "False")), "cluster-clock-skewed", "clocks"),
            (
                true,
                ready_but((CERTIFICATE_ROTATED, "False")),
                "cluster-certificate-not-renewed",
                "muster hub",
            ),
        ] {
            let trouble = cluster("edge", accepted, &conditions).trouble().unwrap();
            assert_eq!(trouble.cause, cause, "{conditions:?}");
            assert!(trouble.remedy.contains(remedy), "{trouble:?}");
        }
        assert_eq!(cluster("edge", true, &READY).trouble(), None);
    }

    #[test]
    fn a_silent_cluster_takes_works_and_a_leaving_one_does_not() {
        assert_eq!(cluster("edge", true, &SILENT).closed(), None);
        let mut leaving = cluster("edge", true, &[READY[0], (DELETING, "False")]);
        leaving.metadata.deletion_timestamp = Some(at(1));
        assert_eq!(leaving.closed().unwrap().summary, "it is being removed. Deleting is False");
    }
}
