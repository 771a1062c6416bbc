//! Which clusters have an add-on, with which configuration, and whose turn it is to change.
//!
//! A cluster follows the last placement that chooses it. While a placement cannot be read, no member is
//! removed, and those that no later placement chooses keep their configuration.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use muster_api::addon::names::condition::{AVAILABLE, CONFIGURED, HEALTHY, PROGRESSING};
use muster_api::addon::v1alpha1::ClusterManagementAddOnStatus;
use muster_api::addon::{
    DefaultConfigReference, InstallConfigReference, InstallPlacement, InstallProgression, InstallType,
};
use muster_api::names::annotation::AFTER;
use muster_api::{Condition, Key, Truth};

use super::config::{self, Setting, TEMPLATE};
use super::{Member, Offer, is_managed};
use crate::rollout::choice::{Group, Unusable};
use crate::rollout::pace::{self, Pace, State, Step};
use crate::rollout::some_of;

const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(30);
pub const UNSUPPORTED: &str = "ConfigurationUnsupported";

/// By cluster.
pub type Orders = BTreeMap<String, Order>;

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// The member with this UID is not wanted.
    Remove(String),
    Keep {
        /// It is made if it does not exist.
        chosen: bool,
        wanted: Vec<Setting>,
        /// Why it may not have that yet.
        hold: Option<Hold>,
        /// When it was first given in this form.
        since: Timestamp,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// Others go first.
    Turn(String),
    /// Another add-on is not healthy yet.
    Dependency(String),
    /// A person has to act. With a cause in CamelCase.
    Fault(&'static str, String),
}

/// The strategy and the clusters of one of the offer's placements.
pub type Route = Result<(Pace, Vec<Group>), Unusable>;

pub struct Observed<'a> {
    pub offer: &'a Offer,
    /// One for each of [`placements`].
    pub routes: &'a [Route],
    pub members: &'a BTreeMap<&'a str, &'a Member>,
    pub previous: &'a Orders,
    /// The hash of a template or deployment configuration, if it exists.
    pub hash_of: &'a dyn Fn(&Setting) -> Option<String>,
    /// The dependency that keeps a cluster from a change.
    pub obstacle: &'a dyn Fn(&str) -> Option<Hold>,
    pub cycle: Option<Hold>,
    /// Whether a cluster has not joined this hub, or so lately that placements may not know it yet.
    pub is_arriving: &'a dyn Fn(&str) -> bool,
}

pub struct Plan {
    pub orders: Orders,
    pub status: ClusterManagementAddOnStatus,
    pub wake: Option<Timestamp>,
}

pub fn placements(offer: &Offer) -> &[InstallPlacement] {
    let strategy = &offer.spec.install_strategy;
    if is_managed(offer) && strategy.type_ == InstallType::Placements { &strategy.placements } else { &[] }
}

pub fn plan(observed: &Observed, now: Timestamp) -> Plan {
    let Observed { offer, routes, members, .. } = *observed;
    let stated = offer.status.default_config_references.iter();
    let stated: Vec<_> =
        stated.map(|it| Setting::stated(&it.group, &it.resource, it.desired_config.as_ref())).collect();
    let defaults = observed.hashed(config::defaults(offer), &stated);
    let reference = |it: &Setting| DefaultConfigReference {
        group: it.group.clone(),
        resource: it.resource.clone(),
        desired_config: Some(it.revision()),
    };
    let default_config_references = defaults.iter().map(reference).collect();
    let mut plan = Plan {
        orders: Orders::new(),
        status: ClusterManagementAddOnStatus { default_config_references, ..offer.status.clone() },
        wake: None,
    };
    if !is_managed(offer) || offer.metadata.is_deleting() {
        return plan;
    }
    // Its decisions are being written, and would look like clusters that are no longer chosen.
    if routes.iter().any(|route| matches!(route, Err(Unusable::Incomplete))) {
        let kept = observed.previous.iter().filter(|(_, order)| !matches!(order, Order::Remove(_)));
        return Plan {
            orders: kept.map(|(cluster, order)| (cluster.clone(), order.clone())).collect(),
            ..plan
        };
    }

    plan.status.install_progressions.clear();
    let mut unusable = None;
    for (placement, route) in placements(offer).iter().zip(routes).rev() {
        let (mut progression, settings) = observed.progression(placement, &defaults);
        let condition = match route {
            Ok((pace, groups)) => {
                let mut references = progression.config_references.iter();
                let has_completed = references.all(|it| it.last_applied_config == it.desired_config);
                let lane = Lane { settings: &settings, has_completed, doubt: unusable.as_ref() };
                observed.roll(&mut plan, placement, (pace, groups), &lane, now)
            }
            Err(why) => {
                let key = Key::new(&placement.namespace, &placement.name);
                let message = match why {
                    Unusable::Invalid(why) => format!("Placement {key} cannot be followed: {why}"),
                    _ => format!(
                        "There is no Placement {key}. Create it, or take it out of the install strategy"
                    ),
                };
                unusable = Some(Hold::Fault("PlacementUnsatisfied", message.clone()));
                Condition::new(PROGRESSING, false, "Failed", message)
            }
        };
        for reference in progression.config_references.iter_mut().filter(|_| condition.reason == "Completed")
        {
            reference.last_applied_config.clone_from(&reference.desired_config);
            reference.last_known_good_config.clone_from(&reference.desired_config);
        }
        progression.conditions.set(condition, now);
        plan.status.install_progressions.insert(0, progression);
    }

    let by_placement = offer.spec.install_strategy.type_ == InstallType::Placements;
    let lane = Lane { settings: &defaults, has_completed: false, doubt: None };
    for (&cluster, member) in members {
        // It has come from a backup, and its cluster has nothing yet that a placement could choose it by.
        let is_restored = !member.metadata.owner_references.is_empty()
            && member.status.conditions.get(CONFIGURED).is_none();
        let order = match &unusable {
            _ if plan.orders.contains_key(cluster) => continue,
            _ if by_placement && is_restored && (observed.is_arriving)(cluster) => {
                plan.wake = plan.wake.into_iter().chain(now.checked_add(LOOK_AGAIN)).min();
                continue;
            }
            None if by_placement => Order::Remove(member.metadata.uid.clone()),
            unusable => {
                let (wanted, _, hold) = observed.stand(cluster, &lane, now);
                observed.order(cluster, false, wanted, unusable.clone().or(hold), now)
            }
        };
        plan.orders.insert(cluster.into(), order);
    }
    plan
}

/// What the clusters of one placement have in common.
struct Lane<'a> {
    settings: &'a [Setting],
    /// These settings have reached all its clusters before.
    has_completed: bool,
    /// A later placement cannot be read, so any of these clusters may really be its.
    doubt: Option<&'a Hold>,
}

impl Observed<'_> {
    /// Of other sorts than the built-in ones, the add-on's own manager has put the hashes into the status.
    fn hashed(&self, mut settings: Vec<Setting>, stated: &[Setting]) -> Vec<Setting> {
        for setting in &mut settings {
            let hash = match setting.is_built_in() {
                true => (self.hash_of)(setting),
                false => stated.iter().find(|it| it.is_same_object(setting)).map(|it| it.hash.clone()),
            };
            setting.hash = hash.unwrap_or_default();
        }
        settings
    }

    fn progression(
        &self,
        placement: &InstallPlacement,
        defaults: &[Setting],
    ) -> (InstallProgression, Vec<Setting>) {
        let (namespace, name) = (placement.namespace.clone(), placement.name.clone());
        let mut all = self.offer.status.install_progressions.iter();
        let old = all.find(|it| it.namespace == namespace && it.name == name).cloned().unwrap_or_default();
        let stated = old.config_references.iter();
        let stated: Vec<_> =
            stated.map(|it| Setting::stated(&it.group, &it.resource, it.desired_config.as_ref())).collect();
        let settings =
            self.hashed(config::overridden(defaults, placement.configs.iter().map(Setting::named)), &stated);
        let reference = |setting: &Setting| {
            let before =
                stated.iter().position(|it| it.is_same_object(setting)).map(|at| &old.config_references[at]);
            InstallConfigReference {
                group: setting.group.clone(),
                resource: setting.resource.clone(),
                desired_config: Some(setting.revision()),
                ..before.cloned().unwrap_or_default()
            }
        };
        let config_references = settings.iter().map(reference).collect();
        (InstallProgression { namespace, name, config_references, conditions: old.conditions }, settings)
    }

    /// Gives orders to the placement's clusters that have none yet, and says how far they are.
    fn roll(
        &self,
        plan: &mut Plan,
        placement: &InstallPlacement,
        (pace, groups): (&Pace, &[Group]),
        lane: &Lane,
        now: Timestamp,
    ) -> Condition {
        let mut groups = groups.to_vec();
        groups.iter_mut().for_each(|group| group.clusters.retain(|it| !plan.orders.contains_key(it)));
        let clusters = groups.iter().flat_map(|group| &group.clusters);
        let standings: BTreeMap<_, _> = clusters.map(|it| (it.as_str(), self.stand(it, lane, now))).collect();
        let step = pace.step(&groups, |cluster| standings[cluster].1, None, now);
        plan.wake = plan.wake.into_iter().chain(step.wake).min();

        let count = |test: fn(&State) -> bool| standings.values().filter(|it| test(&it.1)).count();
        let (done, total) = (count(|it| matches!(it, State::Succeeded(_))), standings.len());
        let fault = standings.values().find_map(|(_, _, hold)| match hold {
            Some(Hold::Fault(_, message)) => Some(message.as_str()),
            _ => None,
        });
        let condition = progress(&step, done, total, fault);
        let starting: BTreeSet<_> = step.start.iter().collect();
        for (cluster, (wanted, state, hold)) in standings {
            let turn = (state == State::Pending && !starting.contains(&cluster)).then(|| {
                let key = Key::new(&placement.namespace, &placement.name);
                Hold::Turn(format!("It is not yet this cluster's turn in the rollout of Placement {key}"))
            });
            plan.orders.insert(cluster.into(), self.order(cluster, true, wanted, hold.or(turn), now));
        }
        condition
    }

    fn order(
        &self,
        cluster: &str,
        chosen: bool,
        wanted: Vec<Setting>,
        hold: Option<Hold>,
        now: Timestamp,
    ) -> Order {
        let since = match self.previous.get(cluster) {
            Some(Order::Keep { wanted: same, hold: held, since, .. }) if (same, held) == (&wanted, &hold) => {
                *since
            }
            _ => now,
        };
        Order::Keep { chosen, wanted, hold, since }
    }

    /// What a cluster should have, how far it is with that, and what keeps it from it whatever the pace.
    fn stand(&self, cluster: &str, lane: &Lane, now: Timestamp) -> (Vec<Setting>, State, Option<Hold>) {
        let member = self.members.get(cluster);
        let given = member.map(|it| config::given(&it.status)).unwrap_or_default();
        let own = member.iter().flat_map(|it| &it.spec.configs).map(Setting::named).collect();
        let wanted = config::overridden(lane.settings, self.hashed(own, &given));
        let doubt = lane.doubt.filter(|_| !given.is_empty() && given != wanted).cloned();
        let going =
            member.filter(|it| it.metadata.is_deleting()).map(|_| Hold::Turn("It is being removed".into()));
        if let Some(fault) = going.or(doubt).or_else(|| self.fault(&wanted)).or_else(|| self.cycle.clone()) {
            return (wanted, State::Blocked, Some(fault));
        }
        let has_it = |it: &&&Member| {
            wanted == given && (!given.is_empty() || it.status.conditions.is_true(CONFIGURED))
        };
        let (state, hold) =
            match (member.filter(has_it), (self.obstacle)(cluster), self.previous.get(cluster)) {
                (Some(member), ..) => (state(member, lane.has_completed, now), None),
                (None, Some(hold), _) => (State::Blocked, Some(hold)),
                // An order that has been given holds its slot, though the member may not show it yet.
                (.., Some(Order::Keep { wanted: told, hold: None, since, .. })) if *told == wanted => {
                    (State::Progressing(*since), None)
                }
                _ => (State::Pending, None),
            };
        (wanted, state, hold)
    }

    fn fault(&self, wanted: &[Setting]) -> Option<Hold> {
        if let Some(missing) = wanted.iter().find(|it| it.is_built_in() && it.hash.is_empty()) {
            let message = format!("There is no {missing}. Create it, or correct the reference to it");
            return Some(Hold::Fault("ConfigMissing", message));
        }
        if !config::is_templated(self.offer) {
            return None;
        }
        if let Some(other) = wanted.iter().find(|it| !it.is_built_in()) {
            let message =
                format!("An add-on made from a template cannot take {other}. Take that reference out");
            return Some(Hold::Fault(UNSUPPORTED, message));
        }
        let message =
            "No AddOnTemplate is named for this cluster. Give the ClusterManagementAddOn a default one";
        (!wanted.iter().any(|it| it.is(TEMPLATE))).then(|| Hold::Fault("ConfigMissing", message.into()))
    }
}

/// Of a member that has been given the wanted configuration.
fn state(member: &Member, has_completed: bool, now: Timestamp) -> State {
    let status = &member.status;
    let since = |kind| status.conditions.get(kind).map_or(now, |it| it.last_transition_time);
    let applied = status.config_references.iter().all(|it| it.last_applied_config == it.desired_config);
    match status.conditions.status(HEALTHY) {
        Some(Truth::False) => State::Failed(since(HEALTHY)),
        Some(Truth::True) if applied => State::Succeeded(since(HEALTHY)),
        // During a rollout, the change may be why its cluster has fallen silent.
        Some(Truth::Unknown) if applied && has_completed => State::Succeeded(Timestamp::UNIX_EPOCH),
        // With nothing to configure and no work, there may never be a sign.
        _ if status.config_references.is_empty() => State::Succeeded(since(CONFIGURED)),
        _ => State::Progressing(since(CONFIGURED)),
    }
}

fn progress(step: &Step, done: usize, total: usize, fault: Option<&str>) -> Condition {
    let tally = format!("{done} of {total} clusters are up to date");
    let failing = some_of(step.failures.iter().map(|it| (*it).to_owned()));
    let (going, reason, message) = match (&step.hold, fault) {
        _ if done == total => (false, "Completed", tally),
        (Some(pace::Hold::OverBudget { .. } | pace::Hold::Stalled), _) => {
            (false, "Failed", format!("{tally}. The rollout has stopped, because it fails on {failing}"))
        }
        (_, Some(fault)) if step.ended => (false, "Failed", format!("{tally}. {fault}")),
        _ if failing.is_empty() => (true, "Progressing", tally),
        _ => (true, "Progressing", format!("{tally}. It fails on {failing}")),
    };
    Condition::new(PROGRESSING, going, reason, message)
}

/// The add-ons that must be healthy on a cluster before this one is installed or changed there.
pub fn dependencies(offer: &Offer) -> Vec<String> {
    let names = offer.metadata.annotation(AFTER).unwrap_or_default().split(',').map(str::trim);
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

/// The shortest way from an add-on back to itself.
pub fn cycle(name: &str, dependencies: impl Fn(&str) -> Vec<String>) -> Option<Hold> {
    let mut ways = vec![(name.to_owned(), name.to_owned())];
    let mut index = 0;
    while let Some((from, way)) = ways.get(index).cloned() {
        for next in dependencies(&from) {
            let way = format!("{way} > {next}");
            if next == name {
                let message = format!(
                    "These add-ons wait for each other: {way}. Change annotation {AFTER} on one of them"
                );
                return Some(Hold::Fault("DependencyCycle", message));
            }
            if ways.iter().all(|(seen, _)| *seen != next) {
                ways.push((next, way));
            }
        }
        index += 1;
    }
    None
}

/// Why a dependency, whose member on the cluster is given, holds another add-on back.
pub fn awaited(name: &str, member: Option<&Member>) -> Option<Hold> {
    let Some(member) = member.filter(|it| !it.metadata.is_deleting()) else {
        let message = format!(
            "It needs add-on {name}, which this cluster does not have. Run `muster addon enable {name}` for it"
        );
        return Some(Hold::Fault("DependencyMissing", message));
    };
    let conditions = &member.status.conditions;
    let ready = conditions.status(HEALTHY).or(conditions.status(AVAILABLE)) == Some(Truth::True);
    (!ready).then(|| Hold::Dependency(format!("Waiting for add-on {name} to be healthy")))
}
