//! What a cluster's agent does for each of its add-ons: keep its credentials, and watch its Lease.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use muster_api::addon::names::DEFAULT_NAMESPACE;
use muster_api::addon::names::condition::{APPLIED, AVAILABLE, CERTIFICATE_ROTATED, TOKEN_REFRESHED};
use muster_api::addon::{HealthCheckMode, KubeClientDriver};
use muster_api::csr::CLIENT_SIGNER;
use muster_api::lease::LeaseSpec;
use muster_api::{Condition, Key, Truth};
use serde::Serialize;

use super::{Member, MemberStatus, grants, hosting_cluster, identity};

const LEASE_GRACE: SignedDuration = SignedDuration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duty {
    pub addon: String,
    /// Whether its object is on the cluster that hosts the add-on's pods.
    pub hosted: bool,
    /// The Lease, Secret or Namespace.
    pub place: Key,
    pub task: Task,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Task {
    /// Add-ons expect the default namespace to exist.
    Namespace,
    Lease,
    Certificate {
        signer: String,
        user: String,
        groups: Vec<String>,
        units: Vec<String>,
    },
    /// With the UID of the account, once the hub has made that.
    Token(Option<String>),
}

impl Task {
    /// The type of the condition that it reports in.
    pub fn condition(&self) -> Option<&'static str> {
        match self {
            Self::Namespace => None,
            Self::Lease => Some(AVAILABLE),
            Self::Certificate { .. } => Some(CERTIFICATE_ROTATED),
            Self::Token(_) => Some(TOKEN_REFRESHED),
        }
    }
}

pub fn namespace(member: &Member) -> &str {
    let mut named = [&member.status.namespace, &member.spec.install_namespace].into_iter();
    named.find(|it| !it.is_empty()).map_or(DEFAULT_NAMESPACE, String::as_str)
}

/// A member that is being deleted keeps them, since its hooks may need its credentials.
pub fn duties(member: &Member, driver: KubeClientDriver) -> Vec<Duty> {
    let (key, status, namespace) = (member.metadata.key(), &member.status, namespace(member));
    let hosted = hosting_cluster(&member.metadata).is_some();
    let duty = |place, task| Duty { addon: key.name.clone(), hosted, place, task };
    let mut duties = Vec::new();
    if namespace == DEFAULT_NAMESPACE
        && (!status.registrations.is_empty() || status.conditions.get(APPLIED).is_some())
    {
        duties.push(Duty { hosted: false, ..duty(Key::global(namespace), Task::Namespace) });
    }
    if status.health_check.as_ref().is_none_or(|it| it.mode == HealthCheckMode::Lease) {
        duties.push(duty(Key::new(namespace, &key.name), Task::Lease));
    }
    for registration in &status.registrations {
        let signer = registration.signer_name.clone();
        let place = Key::new(namespace, identity::secret_name(&key.name, &signer));
        let task = match driver {
            KubeClientDriver::Token if signer == CLIENT_SIGNER => {
                Task::Token(grants::account_uid(status).map(Into::into))
            }
            _ => {
                // After a change of driver, this is there until the add-on's manager has put its own back.
                let named = registration.subject.as_ref().filter(|it| **it != identity::of_token(&key));
                let subject = identity::completed(&key, &signer, named);
                Task::Certificate {
                    signer,
                    user: subject.user,
                    groups: subject.groups,
                    units: subject.organization_units,
                }
            }
        };
        if duties.iter().all(|it| it.place != place) {
            duties.push(duty(place, task));
        }
    }
    duties
}

/// Tells the hub how the add-on will prove who it is, and what its duties have found. `None` is a duty that has
/// nothing to say yet. Where several share a condition, the worst news counts.
pub fn report(
    member: &Member,
    driver: KubeClientDriver,
    news: &[(&Task, Option<&Condition>)],
    now: Timestamp,
) -> MemberStatus {
    let mut status = member.status.clone();
    if let Some(client) = status.registrations.iter_mut().find(|it| it.signer_name == CLIENT_SIGNER) {
        status.kube_client_driver = Some(driver);
        if driver == KubeClientDriver::Token {
            client.subject = Some(identity::of_token(&member.metadata.key()));
        }
    }
    for kind in [AVAILABLE, CERTIFICATE_ROTATED, TOKEN_REFRESHED] {
        let said: Vec<_> =
            news.iter().filter(|(task, _)| task.condition() == Some(kind)).map(|it| it.1).collect();
        match said.iter().min_by_key(|it| it.map_or(1, |it| if it.status == Truth::True { 2 } else { 0 })) {
            Some(Some(worst)) => status.conditions.set((*worst).clone(), now),
            None if kind != AVAILABLE => status.conditions.remove(kind),
            _ => {}
        }
    }
    status
}

/// `Available`, and for how long that holds without news.
pub fn by_lease(place: &Key, lease: Option<&LeaseSpec>, now: Timestamp) -> (Condition, Option<Duration>) {
    let Some(lease) = lease else {
        let message = format!("It has not made its Lease {place}");
        return (
            Condition::new(AVAILABLE, Truth::Unknown, "ManagedClusterAddOnLeaseNotFound", message),
            None,
        );
    };
    let left = lease.renew_time.and_then(|at| at.duration_since(now).checked_add(LEASE_GRACE));
    let left = left.filter(SignedDuration::is_positive).map(SignedDuration::unsigned_abs);
    let (reason, message) = match left {
        Some(_) => ("ManagedClusterAddOnLeaseUpdated", format!("It renews its Lease {place}")),
        None => (
            "ManagedClusterAddOnLeaseUpdateStopped",
            format!("It has not renewed its Lease {place} for 5 minutes. Look at its pods in that namespace"),
        ),
    };
    (Condition::new(AVAILABLE, left.is_some(), reason, message), left)
}
