//! Clashes between host ports, breaches of a registry, and the free port that would settle each.

use std::collections::BTreeSet;

use super::listeners::{HostPort, Source};
use super::registry::{GENERAL_USE, Registry, Table};
use super::tenants::Tenant;
use crate::Cause::*;
use crate::fit;
use crate::forecast::Forecast;
use crate::text::{around, some_of};
use crate::verdict::Verdict;

/// Between the well-known ports and those of NodePort Services.
const FOR_LOOPBACK: std::ops::RangeInclusive<u16> = 29000..=29999;

pub struct Judge<'a> {
    registry: Option<&'a Registry>,
    /// Each suggestion is added, so that following them all makes no new clash.
    taken: BTreeSet<u16>,
}

impl<'a> Judge<'a> {
    pub fn new<'t>(
        tenants: impl IntoIterator<Item = &'t Tenant<'t>>,
        registry: Option<&'a Registry>,
    ) -> Self {
        let taken = tenants.into_iter().flat_map(|tenant| &tenant.ports).map(|it| it.port).collect();
        Self { registry, taken }
    }

    /// One that nothing uses, and that the registry has never given out.
    pub fn free(&self, loopback: bool) -> Option<u16> {
        let ranges = match self.registry {
            _ if loopback => vec![FOR_LOOPBACK],
            Some(registry) => registry.open.clone(),
            None => vec![GENERAL_USE],
        };
        let unlisted = |port: u16| self.registry.is_none_or(|it| it.at(port).next().is_none());
        // The start of a range is many a program's default.
        ranges
            .into_iter()
            .flatten()
            .rev()
            .find(|port| port % 100 < 90 && !self.taken.contains(port) && unlisted(*port))
    }

    fn suggest(&mut self, port: &HostPort) -> String {
        let free = self.free(port.is_loopback());
        self.taken.extend(free);
        free.map_or("another port".into(), |free| format!("a free port such as {free}"))
    }

    /// Between the containers of its pod, and between its replicas.
    pub fn within(&mut self, tenant: &Tenant, forecast: &mut Forecast) {
        for (at, port) in tenant.ports.iter().enumerate() {
            let rival = tenant.ports[..at]
                .iter()
                .find(|other| other.container != port.container && other.clashes(port));
            if let Some(rival) = rival {
                let what = format!(
                    "wants host port {} twice, in containers {} and {}",
                    shown(port),
                    rival.container,
                    port.container
                );
                let verdict =
                    Verdict::new(PortInUse, what, format!("Move one of them to {}.", self.suggest(port)));
                let verdict = cite(cite(verdict, tenant, rival), tenant, port).likely();
                // An argument may only tell a sidecar where its neighbour listens.
                forecast.warn(&tenant.id, verdict.when(rival.source != port.source, Verdict::possible));
            }
        }
        let spread = tenant.ports.iter().any(|port| port.source == Source::Declared);
        if let Some(port) = tenant.ports.first().filter(|_| !spread && fit::replicas(tenant.object) > 1)
            && tenant.meets(tenant).is_some()
        {
            let what = format!(
                "can have two replicas on one node, which both want host port {}: the scheduler does not know of it",
                shown(port)
            );
            let verdict = Verdict::new(
                PortInUse,
                what,
                "Declare it under the container's ports, so that they are kept apart.",
            );
            forecast.warn(&tenant.id, cite(verdict, tenant, port).likely());
        }
    }

    /// `placed` says that the caller has worked out for itself whether the scheduler finds room for both.
    pub fn between(&mut self, tenant: &Tenant, other: &Tenant, placed: bool, forecast: &mut Forecast) {
        let pairs = tenant.ports.iter().flat_map(|port| other.ports.iter().map(move |held| (port, held)));
        let mut pairs: Vec<_> = pairs.filter(|(port, held)| port.clashes(held)).collect();
        let apart = pairs.iter().any(|(port, held)| port.is_kept_from(held));
        let Some(nodes) = (!(pairs.is_empty() || apart && placed)).then(|| tenant.meets(other)).flatten()
        else {
            return;
        };
        pairs.dedup_by_key(|(port, _)| (port.port, &port.protocol));
        let inevitable =
            tenant.is_everywhere() && other.is_everywhere() || !tenant.placed.is_disjoint(&other.placed);
        let crowded = inevitable || tenant.is_everywhere() || other.is_everywhere() || nodes.len() == 1;
        let unrelated = nodes.is_empty() && !tenant.encloses(other) && !other.encloses(tenant);
        let place = if nodes.is_empty() {
            "any node that they share".into()
        } else {
            format!("node {}", some_of(&nodes, 3))
        };
        let outcome = match apart {
            true => "Whichever comes second cannot be scheduled there",
            false => {
                "The scheduler sees only declared ports, so whichever starts second there will fail to listen"
            }
        };
        for (port, held) in pairs {
            let what = format!("and {} both want host port {} on {place}. {outcome}", other.id, shown(port));
            let remedy = format!(
                "Move one of them to {}, or switch that listener off, or keep the two on different nodes.{}",
                self.suggest(port),
                if apart { "" } else { " Declare every host port under the container's ports." }
            );
            let verdict =
                Verdict::new(PortInUse, what, remedy).fault(format!("{} {}", shown(port), other.id));
            let verdict = cite(cite(verdict, tenant, port), other, held);
            forecast.warn(
                &tenant.id,
                verdict
                    .when(!inevitable, Verdict::likely)
                    .when(unrelated || apart && !crowded, Verdict::possible),
            );
        }
    }

    pub fn against_registry(&mut self, tenant: &Tenant, forecast: &mut Forecast) {
        let Some(registry) = self.registry else { return };
        let names = tenant.names();
        let open = some_of(registry.open.iter().map(|range| format!("{}-{}", range.start(), range.end())), 4);
        for port in &tenant.ports {
            let holders: Vec<_> =
                registry.at(port.port).filter(|entry| entry.holds(&port.protocol)).collect();
            let mut warn = |verdict| forecast.warn(&tenant.id, cite(verdict, tenant, port));
            let uses = format!("uses host port {}", shown(port));
            if let Some(holder) = holders.first() {
                if !holders.iter().any(|entry| entry.describes(&names)) {
                    let what = format!(
                        "{uses}, which the registry gives to {}{}",
                        holder.process,
                        around(" of team ", &holder.team, "")
                    );
                    let remedy = format!(
                        "Move it to {}, and register that. If it is that process, give the entry its name.",
                        self.suggest(port)
                    );
                    let row = format!("{}: {}", port.port, holder.process);
                    warn(
                        Verdict::new(PortOwnedByAnother, what, remedy)
                            .likely()
                            .because(format!("line {} of the registry", holder.line), row),
                    );
                }
                continue;
            }
            let retired = registry.at(port.port).find(|entry| entry.table == Table::Retired);
            let past = around(" (it was once that of ", retired.map_or("", |entry| &entry.process), ")");
            let remedy = "Add it to the registry, with its process and owning team.";
            warn(Verdict::new(
                PortUnregistered,
                format!("{uses}, which is not in the registry{past}"),
                remedy,
            ));
            if port.is_loopback() == registry.is_open(port.port) {
                let side = if port.is_loopback() { "inside" } else { "outside" };
                let what =
                    format!("{uses}, {side} the range {open} that is for ports which other nodes reach");
                let remedy = format!("Move it to {}, and register that.", self.suggest(port));
                warn(Verdict::new(PortOutOfRange, what, remedy).when(port.is_loopback(), Verdict::possible));
            }
        }
    }
}

fn shown(port: &HostPort) -> String {
    format!("{}/{}{}", port.port, port.protocol, if port.is_loopback() { " (loopback)" } else { "" })
}

fn cite(verdict: Verdict, tenant: &Tenant, port: &HostPort) -> Verdict {
    verdict.because(format!("container {} of {}", port.container, tenant.id), &port.evidence)
}
