//! Whether the pods would find nodes. They are placed one workload after another, beside the pods that
//! stay, so that the input also competes with itself.

use std::collections::BTreeSet;

use super::proposal::is_whole;
use super::{Outlook, quota};
use crate::Cause::*;
use crate::clue::Scene;
use crate::fit::{self, Amounts};
use crate::ports::judge::Judge;
use crate::ports::listeners::{HostPort, host_ports};
use crate::ports::note_silent;
use crate::ports::tenants::{Tenant, touches_host, workload_of};
use crate::rules::{tainted, unselected, without_nodes};
use crate::snapshot::{Fields, Object};
use crate::text::{around, some_of};
use crate::verdict::Verdict;
use crate::{Subject, Want};

/// What a node has left.
struct Room<'a> {
    node: &'a Object,
    free: Amounts,
    ports: Vec<(HostPort, Subject)>,
}

/// What one pod takes.
struct Need {
    amounts: Amounts,
    ports: Vec<HostPort>,
}

pub(super) fn check(outlook: &mut Outlook) {
    let mut workloads: Vec<_> = outlook.proposal.workloads().filter(|it| is_whole(it)).collect();
    let sees_nodes = !workloads.is_empty() && outlook.graph.want(Want::all("Node", ""));
    let nodes: Vec<_> = outlook.graph.held("Node", "").collect();
    if sees_nodes {
        // Their pods have no choice of node.
        workloads.sort_by_key(|it| !it.is("DaemonSet") && !it.pod_spec().has("nodeName"));
        let needs: Vec<_> = workloads
            .iter()
            .map(|it| Need::of(it, &quota::defaults(outlook, &it.id.namespace, "requests")))
            .collect();
        if needs.iter().any(|need| !need.amounts.is_empty() || !need.ports.is_empty()) {
            outlook.graph.want(Want::all("Pod", ""));
        }
        let mut rooms: Vec<_> = nodes.iter().map(|node| Room::of(outlook, node)).collect();
        for (workload, need) in workloads.iter().zip(&needs) {
            let verdict = nowhere(outlook, workload, &nodes).or_else(|| place(workload, need, &mut rooms));
            verdict.into_iter().for_each(|verdict| outlook.warn(workload, verdict));
        }
    }
    ports(outlook, &workloads, &nodes);
}

/// The scheduler's first two filters.
fn nowhere(outlook: &Outlook, workload: &Object, nodes: &[&Object]) -> Option<Verdict> {
    let selected: Vec<_> = nodes.iter().filter(|node| fit::is_selected(workload.pod_spec(), node)).collect();
    let mut taints: Vec<_> =
        selected.iter().map(|node| fit::obstacle(workload, node)).collect::<Option<_>>()?;
    taints.sort_by_key(|taint| taint.starts_with("node-role.kubernetes.io/"));
    let passing = taints.iter().any(|taint| taint.starts_with("node.kubernetes.io/"));
    let verdict = match &selected[..] {
        // Nodes may be on their way.
        _ if nodes.is_empty() => without_nodes().possible(),
        [] => unselected(&Scene { graph: &outlook.graph, object: Some(workload), container: "" }),
        [first, ..] => {
            tainted(&taints).because(&first.id, format!("taint {}", fit::obstacle(workload, first)?))
        }
    };
    // A DaemonSet for nodes that a cluster does not have does no harm.
    Some(verdict.when(passing || workload.is("DaemonSet"), Verdict::possible))
}

impl Need {
    fn of(pod: &Object, defaults: &Amounts) -> Self {
        let mut amounts = fit::amounts(pod.pod_spec(), "requests", defaults);
        amounts.retain(|_, amount| amount.nanos() > 0);
        Self { amounts, ports: host_ports(pod.pod_spec()) }
    }
}

impl<'a> Room<'a> {
    fn of(outlook: &Outlook, node: &'a Object) -> Self {
        let mut room = Self { node, free: fit::read(node.at("status.allocatable")), ports: Vec::new() };
        for pod in outlook.graph.on_node(&node.id.name).filter(|pod| outlook.stays(pod)) {
            room.take(&Need::of(pod, &Amounts::new()), 1, &workload_of(outlook.graph.snapshot, pod));
        }
        room
    }

    fn take(&mut self, need: &Need, count: i64, taker: &Subject) {
        fit::add(&mut self.free, &need.amounts, -count);
        self.ports.extend(need.ports.iter().filter(|_| count > 0).map(|port| (port.clone(), taker.clone())));
    }

    /// How many such pods there is enough of this resource for. A node that reports nothing sets no limit.
    fn times(&self, resource: &str, need: &Need) -> i64 {
        let free = self.free.get(resource).map_or(0, |free| free.nanos().max(0));
        match self.node.has("status.allocatable") {
            true => i64::try_from(free / need.amounts[resource].nanos()).unwrap_or(i64::MAX),
            false => i64::MAX,
        }
    }

    fn holder(&self, need: &Need) -> Option<&(HostPort, Subject)> {
        self.ports.iter().find(|(held, _)| need.ports.iter().any(|port| port.is_kept_from(held)))
    }
}

/// Takes room for the workload's pods, and says what keeps some of them out.
fn place(workload: &Object, need: &Need, rooms: &mut [Room]) -> Option<Verdict> {
    let mut open: Vec<_> = rooms.iter_mut().filter(|room| fit::may_land(workload, room.node)).collect();
    let everywhere = workload.is("DaemonSet");
    let wanted = if everywhere { open.len() as i64 } else { fit::replicas(workload) };
    let (solitary, declares) =
        (fit::shuns(workload, workload), need.ports.iter().any(|it| it.is_kept_from(it)));
    let most = if everywhere || solitary || declares { 1 } else { wanted };
    let (mut left, mut short, mut holders) = (wanted, BTreeSet::new(), Vec::new());
    let passing = workload.is("Job") || workload.is("CronJob");
    for room in &mut open {
        if let Some(holder) = room.holder(need) {
            holders.push(holder.clone());
            continue;
        }
        let aim = most.min(left);
        short.extend(need.amounts.keys().filter(|resource| room.times(resource, need) < aim));
        let count = need.amounts.keys().map(|resource| room.times(resource, need)).fold(aim, i64::min);
        left -= count;
        room.take(need, if passing { 0 } else { count }, &workload.id);
    }
    // A Job gets through its work as long as one pod fits.
    if left == 0 || passing && left < wanted {
        return None;
    }
    let unplaced = if left < wanted {
        format!("cannot have {left} of its {wanted} pods scheduled")
    } else {
        "cannot be scheduled".into()
    };
    Some(if let Some((port, _)) = holders.first() {
        let what = format!(
            "{unplaced}: its host port {} is taken by {}",
            port.port,
            some_of(holders.iter().map(|(_, id)| id.to_string()), 3)
        );
        Verdict::new(
            PortInUse,
            what,
            "Change or drop the host port of one of them, or add a node. `muster ports` names a free one.",
        )
    } else if !short.is_empty() {
        short_of(&unplaced, &short, need, &open)
    } else {
        let (cause, why) = match need.ports.first().filter(|_| declares) {
            Some(port) => (PortInUse, format!("its host port {}", port.port)),
            None => (NodeSelectorMismatch, "its anti-affinity".into()),
        };
        Verdict::new(
            cause,
            format!("{unplaced}: {why} allows one pod on a node, and it may use {}", open.len()),
            "Run fewer replicas, or add nodes.",
        )
    })
}

fn short_of(unplaced: &str, short: &BTreeSet<&String>, need: &Need, rooms: &[&mut Room]) -> Verdict {
    let largest = |resource: &str| {
        let offers =
            rooms.iter().filter_map(|room| fit::read(room.node.at("status.allocatable")).remove(resource));
        offers.max_by_key(|offer| offer.nanos()).unwrap_or_default()
    };
    let figures = short.iter().map(|name| {
        format!("{name} {}, where the largest node has {} in all", need.amounts[*name], largest(name))
    });
    let names = some_of(short, 4);
    let what = format!(
        "{unplaced}: no node has enough free {names}{}",
        around(". Each pod requests ", &some_of(figures, 4), "")
    );
    let never = short.iter().any(|name| largest(name).nanos() < need.amounts[*name].nanos());
    Verdict::new(
        InsufficientResources,
        what,
        format!("Lower its requests, free {names} on a node, or add a node that is large enough."),
    )
    .when(!never, Verdict::likely)
}

/// Clashes that the scheduler would not prevent, and breaches of the registry.
fn ports<'a>(outlook: &mut Outlook<'a>, workloads: &[&'a Object], nodes: &[&'a Object]) {
    let on_host = workloads.iter().filter(|it| touches_host(it.pod_spec()));
    let new: Vec<_> = on_host.map(|it| Tenant::new(it.id.clone(), it, nodes)).collect();
    if new.is_empty() {
        return;
    }
    outlook.graph.want(Want::all("Pod", ""));
    let mut old = Tenant::all(outlook.graph.snapshot);
    old.retain(|tenant| outlook.proposal.get(&tenant.id).is_none());
    let mut judge = Judge::new(new.iter().chain(&old), outlook.answers.port_registry.as_ref());
    for (at, tenant) in new.iter().enumerate() {
        for other in new[..at].iter().chain(&old) {
            judge.between(tenant, other, !nodes.is_empty(), &mut outlook.forecast);
        }
        judge.within(tenant, &mut outlook.forecast);
        judge.against_registry(tenant, &mut outlook.forecast);
    }
    note_silent(new.iter(), &mut outlook.forecast);
}
