//! The hub's next writes for a cluster that is not leaving.
//!
//! Finalizers are written before anything that they would have to clean up, and acceptance is
//! reported only after everything that it promises exists.

use std::time::Instant;

use jiff::Timestamp;
use muster_api::cluster::ManagedCluster;
use muster_api::names::cluster::{ACCEPTED, AVAILABLE};
use muster_api::names::{finalizer, label, place};
use muster_api::{Condition, Conditions, Truth};
use serde_json::{Value, json};

use super::grants::{Held, Part, Standing};
use super::liveness::{self, Pulse};
use super::name_problem;

pub struct Observed<'a> {
    pub cluster: &'a ManagedCluster,
    /// Indexed by [`Part`].
    pub parts: &'a [Option<Held>; Part::ALL.len()],
    /// `None` while the hub cannot see leases.
    pub pulse: Option<Pulse>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// A merge patch of the cluster's metadata and spec.
    pub patch: Option<Value>,
    pub ensure: Vec<(Part, Value)>,
    pub remove: Vec<Part>,
    /// When to lift the finalizer of a work RoleBinding that is being deleted.
    pub release: Option<Release>,
    pub conditions: Conditions,
    /// The heartbeat is overdue, and this plan is the one that says so.
    pub falls_silent: bool,
    pub recheck: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// It is about to be made again.
    Now,
    /// The agent needs it to finish removing its works.
    WhenNoWorks,
}

pub fn plan(observed: &Observed, now: Timestamp, instant: Instant) -> Plan {
    let cluster = observed.cluster;
    let mut plan = Plan { conditions: cluster.status.conditions.clone(), ..Plan::default() };
    let ever_accepted = plan.conditions.get(ACCEPTED).is_some();

    match (cluster.spec.hub_accepts_client, name_problem(&cluster.metadata.name)) {
        (true, Some(problem)) => {
            plan.conditions.set(not_granted(&format!("Choose another name for it: {problem}")), now)
        }
        (true, None) => grant(observed, &mut plan, now),
        (false, None) if ever_accepted || observed.parts[Part::Role as usize].is_some() => {
            revoke(observed, &mut plan, now)
        }
        (false, _) => {}
    }
    if let Some(pulse) = observed.pulse.filter(|_| plan.conditions.get(ACCEPTED).is_some()) {
        judge_pulse(cluster, &pulse, &mut plan, now, instant);
    }

    let mut patch = json!({});
    let mut meta = cluster.metadata.clone();
    for finalizer in [finalizer::CLUSTER_RESOURCES, finalizer::CLUSTER_RBAC] {
        meta.finalizers = meta.finalizers_with(finalizer);
    }
    if meta.finalizers != cluster.metadata.finalizers {
        patch["metadata"]["finalizers"] = json!(meta.finalizers);
    }
    if cluster.metadata.label(label::CLUSTER_SET).unwrap_or_default().is_empty() {
        patch["metadata"]["labels"][label::CLUSTER_SET] = place::DEFAULT_SET.into();
    }
    let taints = liveness::taints(&cluster.spec.taints, plan.conditions.status(AVAILABLE), now);
    if taints != cluster.spec.taints {
        patch["spec"]["taints"] = json!(taints);
    }
    plan.patch = (patch != json!({})).then_some(patch);
    plan
}

/// The cluster is accepted, but the hub could not give it what that takes.
pub fn not_granted(why: &str) -> Condition {
    Condition::new(ACCEPTED, false, "Error", format!("The hub cannot set this cluster up. {why}"))
}

fn grant(observed: &Observed, plan: &mut Plan, now: Timestamp) {
    let standing = Standing::of(observed.cluster);
    let is_deleting = |part: Part| observed.parts[part as usize].as_ref().is_some_and(|held| held.deleting);
    if is_deleting(Part::Namespace) {
        plan.release = is_deleting(Part::WorkBinding).then_some(Release::WhenNoWorks);
        let why = format!("Namespace {} is being deleted; it is made anew once it is gone", standing.name);
        return plan.conditions.set(not_granted(&why), now);
    }
    let (wanted, unwanted): (Vec<_>, Vec<_>) =
        Part::ALL.into_iter().partition(|part| standing.by_token || !Part::FOR_TOKENS.contains(part));
    ensure(observed, plan, &wanted);
    remove(observed, plan, &unwanted);
    plan.release = is_deleting(Part::WorkBinding).then_some(Release::Now);
    plan.conditions
        .set(Condition::new(ACCEPTED, true, "HubClusterAdminAccepted", "The hub accepts this cluster"), now);
}

fn revoke(observed: &Observed, plan: &mut Plan, now: Timestamp) {
    ensure(observed, plan, &[Part::Role, Part::RoleBinding]);
    remove(observed, plan, &[Part::RegistrationBinding, Part::WorkBinding, Part::TokenBinding]);
    plan.release = observed.parts[Part::WorkBinding as usize].is_some().then_some(Release::WhenNoWorks);
    let message = "The hub no longer accepts this cluster; `muster accept` lets it back in";
    plan.conditions.set(Condition::new(ACCEPTED, false, "HubClusterAdminDenied", message), now);
}

fn remove(observed: &Observed, plan: &mut Plan, parts: &[Part]) {
    let present = |part: &&Part| observed.parts[**part as usize].as_ref().is_some_and(|held| !held.deleting);
    plan.remove.extend(parts.iter().filter(|part| !Part::SHARED.contains(part)).filter(present));
}

fn ensure(observed: &Observed, plan: &mut Plan, parts: &[Part]) {
    for &part in parts {
        let object = part.object(Standing::of(observed.cluster));
        if !observed.parts[part as usize].as_ref().is_some_and(|held| held.deleting || held.matches(&object))
        {
            plan.ensure.push((part, object));
        }
    }
}

fn judge_pulse(cluster: &ManagedCluster, pulse: &Pulse, plan: &mut Plan, now: Timestamp, instant: Instant) {
    if let Some(skew) = pulse.skew {
        plan.conditions.set(liveness::clock(cluster, skew), now);
    }
    let deadline = liveness::deadline(cluster, pulse);
    if instant < deadline {
        plan.recheck = Some(deadline);
    } else if plan.conditions.status(AVAILABLE) != Some(Truth::Unknown) {
        plan.falls_silent = true;
        plan.conditions.set(liveness::silent(cluster), now);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    /// A hub that carries plans out.
    struct World {
        cluster: ManagedCluster,
        parts: [Option<Held>; Part::ALL.len()],
        start: Instant,
    }

    impl World {
        fn new(name: &str, accepted: bool) -> Self {
            let mut cluster = ManagedCluster::default();
            (cluster.metadata.name, cluster.spec.hub_accepts_client) = (name.into(), accepted);
            Self { cluster, parts: Default::default(), start: Instant::now() }
        }

        /// Returns the plan and the number of writes in it.
        fn round(&mut self, silent_for: u64) -> (Plan, usize) {
            let pulse = Some(Pulse { heard: self.start, skew: None });
            let observed = Observed { cluster: &self.cluster, parts: &self.parts, pulse };
            let plan = plan(&observed, Timestamp::UNIX_EPOCH, self.start + Duration::from_secs(silent_for));
            if let Some(patch) = &plan.patch {
                if let Ok(labels) = serde_json::from_value(patch["metadata"]["labels"].clone()) {
                    self.cluster.metadata.labels = labels;
                }
                if let Ok(finalizers) = serde_json::from_value(patch["metadata"]["finalizers"].clone()) {
                    self.cluster.metadata.finalizers = finalizers;
                }
                if let Ok(taints) = serde_json::from_value(patch["spec"]["taints"].clone()) {
                    self.cluster.spec.taints = taints;
                }
            }
            for (part, object) in &plan.ensure {
                self.parts[*part as usize] = serde_json::from_value(object.clone()).ok();
            }
            plan.remove.iter().for_each(|part| self.parts[*part as usize] = None);
            let status = std::mem::replace(&mut self.cluster.status.conditions, plan.conditions.clone())
                != plan.conditions;
            let writes = usize::from(plan.patch.is_some())
                + plan.ensure.len()
                + plan.remove.len()
                + usize::from(status);
            (plan, writes)
        }

        fn reason(&self, condition: &str) -> Option<&str> {
            self.cluster.status.conditions.get(condition).map(|c| &*c.reason)
        }
    }

    #[test]
    fn a_cluster_gets_nothing_until_it_is_accepted_and_loses_it_when_denied() {
        let mut world = World::new("edge", false);
        assert!(world.round(9999).0.ensure.is_empty() && world.cluster.status.conditions.is_empty());

        world.cluster.spec.hub_accepts_client = true;
        let made = world.round(0).0.ensure.into_iter().map(|(part, _)| part);
        assert!(made.eq(Part::ALL.into_iter().filter(|part| !Part::FOR_TOKENS.contains(part))));
        assert_eq!(world.reason(ACCEPTED), Some("HubClusterAdminAccepted"));

        world.cluster.spec.hub_accepts_client = false;
        let (plan, _) = world.round(0);
        assert_eq!(plan.remove, [Part::RegistrationBinding, Part::WorkBinding]);
        assert_eq!(plan.ensure[0].1["rules"][0]["verbs"], json!(["get", "list", "watch"]));
        assert_eq!(world.reason(ACCEPTED), Some("HubClusterAdminDenied"));
    }

    #[test]
    fn a_name_that_would_take_over_something_else_gets_nothing() {
        let mut world = World::new("kube-system", true);
        assert!(world.round(0).0.ensure.is_empty());
        assert_eq!(world.reason(ACCEPTED), Some("Error"));
        world.cluster.spec.hub_accepts_client = false;
        assert!(world.round(0).0.ensure.is_empty());
    }

    #[test]
    fn five_missed_periods_make_a_cluster_unknown() {
        let mut world = World::new("edge", true);
        assert_eq!(world.round(299).0.recheck, Some(world.start + Duration::from_secs(300)));
        assert_eq!(world.reason(AVAILABLE), None);
        assert!(world.round(300).0.falls_silent);
        assert_eq!(world.reason(AVAILABLE), Some("ManagedClusterLeaseUpdateStopped"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn one_round_converges(changes in prop::collection::vec((any::<bool>(), 0..8usize, 0..600u64), 1..6)) {
            let mut world = World::new("edge", false);
            for (accepted, lost, silent_for) in changes {
                (world.cluster.spec.hub_accepts_client, world.parts[lost]) = (accepted, None);
                world.round(silent_for);
                prop_assert_eq!(world.round(silent_for).1, 0);
                prop_assert_eq!(world.parts[Part::WorkBinding as usize].is_some(), accepted);
            }
        }
    }
}
