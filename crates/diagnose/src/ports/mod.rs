//! Host ports: who takes which on each node, who would clash, and what a registry has to say of them.

pub(crate) mod judge;
pub(crate) mod listeners;
mod registry;
pub(crate) mod tenants;
#[cfg(test)]
mod tests;

use serde::Serialize;

use self::judge::Judge;
pub use self::listeners::{HostPort, Source};
pub use self::registry::{Registry, RegistryError};
use self::tenants::Tenant;
use crate::forecast::Forecast;
use crate::snapshot::Fields;
use crate::snapshot::kinds::WORKLOADS;
use crate::text::some_of;
use crate::{Cause, Finding, Focus, Report, Snapshot, Subject, Want};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    /// By node, then by port.
    pub ports: Vec<Use>,
    /// A port for a new listener that other nodes reach, and one for loopback.
    pub free: Option<u16>,
    pub free_loopback: Option<u16>,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Use {
    /// Empty for a workload that is on no node yet.
    pub node: String,
    #[serde(flatten)]
    pub port: HostPort,
    pub workload: Subject,
}

/// What [`survey`] reads. The snapshot must keep specs.
pub fn wants() -> Vec<Want> {
    let kinds = WORKLOADS.iter().filter(|kind| **kind != "ReplicaSet").chain(&["Node", "Pod"]);
    kinds.map(|kind| Want::all(kind, "")).collect()
}

/// The pods whose logs may tell of a clash that no spec shows.
pub fn suspects(snapshot: &Snapshot) -> Focus {
    let pods = snapshot.objects.values().filter(|it| it.is("Pod") && *it.at("spec.hostNetwork") == true);
    Focus::Objects(pods.filter(|pod| pod.holds("Ready") == Some(false)).map(|pod| pod.id.clone()).collect())
}

/// `observed` is what the diagnoser found, of which the clashes that have happened already are taken over.
/// A `namespace` narrows what is reported, but not whom it may clash with.
pub fn survey(
    snapshot: &Snapshot,
    registry: Option<&Registry>,
    namespace: &str,
    observed: Vec<Finding>,
) -> Survey {
    let tenants = Tenant::all(snapshot);
    let asked = |id: &Subject| namespace.is_empty() || id.namespace == namespace;
    let (mut judge, mut forecast) = (Judge::new(&tenants, registry), Forecast::default());
    let (free, free_loopback) = (judge.free(false), judge.free(true));
    let own = || tenants.iter().enumerate().filter(|(_, tenant)| asked(&tenant.id));
    for (at, tenant) in own() {
        for (_, other) in tenants.iter().enumerate().filter(|(place, other)| *place < at || !asked(&other.id))
        {
            judge.between(tenant, other, false, &mut forecast);
        }
        judge.within(tenant, &mut forecast);
    }
    own().for_each(|(_, tenant)| judge.against_registry(tenant, &mut forecast));
    note_silent(own().map(|(_, tenant)| tenant), &mut forecast);
    for (want, why) in &snapshot.refused {
        forecast.skip(want.gap(why).what, why);
    }

    let mut report = forecast.into_report();
    report.not_seen.extend(snapshot.skipped().cloned());
    let foreseen = |seen: &Finding| {
        let same = |it: &Finding| it.cause == seen.cause && it.fault.split('/').next() == Some(&seen.fault);
        report.findings.iter().any(same)
    };
    let mut observed: Vec<_> = observed
        .into_iter()
        .filter(|it| it.cause == Cause::PortInUse && asked(&it.subject) && !foreseen(it))
        .collect();
    for finding in &mut observed {
        finding.remedy +=
            &free.map(|port| format!(" Port {port} is free, as far as can be seen.")).unwrap_or_default();
    }
    report.findings.splice(..0, observed);
    let mut ports: Vec<_> = own().flat_map(|(_, tenant)| uses(tenant)).collect();
    ports.sort();
    Survey { ports, free, free_loopback, report }
}

fn uses(tenant: &Tenant) -> Vec<Use> {
    let nodes = tenant.placed.iter().copied().chain(tenant.placed.is_empty().then_some(""));
    let on = |node: &str, port: &HostPort| Use {
        node: node.into(),
        port: port.clone(),
        workload: tenant.id.clone(),
    };
    nodes.flat_map(|node| tenant.ports.iter().map(move |port| on(node, port))).collect()
}

pub(crate) fn note_silent<'a>(tenants: impl Iterator<Item = &'a Tenant<'a>>, forecast: &mut Forecast) {
    let silent = some_of(tenants.filter(|it| it.ports.is_empty()).map(|it| it.id.to_string()), 5);
    if !silent.is_empty() {
        let why = "on the host's network, with no port in the spec. A framework's default, such as 8080 for metrics, would clash unseen";
        forecast.skip(format!("the listeners of {silent}"), why);
    }
}
