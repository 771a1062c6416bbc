//! What happens to a record whose work has vanished without being deleted.
//!
//! After a grace period it is evicted, and what it applied is removed. But when most works vanish, or
//! the hub has changed, the likelier story is an accident at the hub, so eviction is held until a
//! person releases it. A hold stays even if new works later make the old ones a minority.
//! No eviction removes the agent itself.

use std::time::Duration;

use jiff::Timestamp;
use muster_api::Condition;
use muster_api::condition::whole_seconds;
use muster_api::names::annotation::{EVICTION, RELEASE_EVICTION};
use muster_api::names::cluster::EVICTION_HELD;
use muster_api::work::{AppliedManifestWork, AppliedResource};

use super::record::Author;
use crate::deploy::Side;
use crate::import::bundle;
use crate::sha256_hex;

const HELD: &str = "held";
const RELEASED: &str = "released";
/// Upstream's way of saying never.
const FOREVER: Duration = Duration::from_secs(876_000 * 3600);

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Set or remove the annotation.
    Mark(Option<&'static str>),
    /// Set or clear the eviction's start.
    Start(Option<Timestamp>),
    Evict,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// At most one for each record, given by its index.
    pub actions: Vec<(usize, Action)>,
    pub held: Option<Condition>,
    pub recheck: Option<Duration>,
}

pub struct Observed<'a> {
    pub cluster: &'a str,
    pub author: &'a Author,
    /// Each record, and whether this hub has a work of its name.
    pub records: &'a [(&'a AppliedManifestWork, bool)],
    /// The ID that the hub's administrator has released.
    pub released: Option<&'a str>,
    pub grace: Duration,
}

/// Whether an object stays when its record goes without its work. Deleting the Klusterlet's CRD
/// uninstalls the agent, which only a hub that deletes that work may ask for.
pub fn spares(record: &AppliedManifestWork, entry: &AppliedResource) -> bool {
    bundle::is_record(record)
        || entry.resource == muster_api::builtin::CRD.plural
            && entry.name == Side::Agent.resource().to_string()
}

pub fn plan(Observed { cluster, author, records, released, grace }: Observed, now: Timestamp) -> Plan {
    let is_local = |record: &AppliedManifestWork| record.spec.hub_hash == author.hub_hash;
    let ours = || {
        records.iter().enumerate().filter(|(_, (r, _))| {
            !r.metadata.is_deleting() && (r.spec.agent_id == author.agent_id || is_local(r))
        })
    };
    let (local, vanished) = ours()
        .filter(|(_, (r, _))| is_local(r))
        .fold((0, 0), |(all, gone), (_, (_, has_work))| (all + 1, gone + usize::from(!has_work)));

    let mut plan = Plan::default();
    let mut held = Vec::new();
    for (index, &(record, has_work)) in ours() {
        let (mark, started) = (record.metadata.annotation(EVICTION), record.status.eviction_start_time);
        let action = match (mark, started) {
            // This deletes nothing, and as a second owner it would keep this hub from ever removing the agent.
            _ if !is_local(record) && bundle::is_record(record) => Action::Evict,
            (Some(_), _) if has_work && is_local(record) => Action::Mark(None),
            (_, started) if (has_work && is_local(record)) || grace >= FOREVER => match started {
                Some(_) => Action::Start(None),
                None => continue,
            },
            (None, _) if !is_local(record) || vanished * 2 > local => Action::Mark(Some(HELD)),
            // With the clock stopped, an upstream agent that takes over does not evict at once either.
            (Some(mark), started) if mark != RELEASED => {
                held.push((index, record));
                match started {
                    Some(_) => Action::Start(None),
                    None => continue,
                }
            }
            (Some(_), _) => Action::Evict,
            (None, None) => Action::Start(Some(whole_seconds(now))),
            (None, Some(started)) => {
                match grace.checked_sub(now.duration_since(started).try_into().unwrap_or_default()) {
                    Some(left) if !left.is_zero() => {
                        plan.recheck = Some(plan.recheck.map_or(left, |other| other.min(left)));
                        continue;
                    }
                    _ => Action::Evict,
                }
            }
        };
        plan.actions.push((index, action));
    }
    // The ID covers the whole set, so it is not judged while that is still changing.
    if held.is_empty() || !plan.actions.iter().all(|(_, action)| *action == Action::Evict) {
        return plan;
    }
    let id = sha256_hex(held.iter().map(|(_, record)| &*record.metadata.uid).collect::<String>().as_bytes())
        [..8]
        .to_owned();
    if released == Some(&id) {
        plan.actions.extend(held.iter().map(|(index, _)| (*index, Action::Mark(Some(RELEASED)))));
    } else {
        let reason =
            if held.iter().all(|(_, record)| is_local(record)) { "WorksVanished" } else { "HubChanged" };
        let names: Vec<_> = held.iter().map(|(_, record)| &*record.spec.manifest_work_name).collect();
        let message = format!(
            "What {} works applied is kept, although this hub does not have them. Restore them, or have it removed with \
             `kubectl annotate --overwrite managedcluster {cluster} {RELEASE_EVICTION}={id}`. They are: {}",
            held.len(),
            names.join(", "),
        );
        plan.held = Some(Condition::new(EVICTION_HELD, true, reason, message));
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records named by letter; upper case is from another hub.
    struct World(Vec<AppliedManifestWork>, Author, Option<Condition>);

    impl World {
        fn new(names: &str) -> Self {
            let mut world = Self(Vec::new(), Author::new("hub", "agent"), None);
            world.add(names);
            world
        }

        fn add(&mut self, names: &str) {
            for name in names.chars() {
                let record = self.0.push_mut(AppliedManifestWork::default());
                (record.metadata.uid, record.spec.manifest_work_name, record.spec.agent_id) =
                    (name.into(), name.into(), "agent".into());
                record.spec.hub_hash =
                    if name.is_uppercase() { "old".into() } else { self.1.hub_hash.clone() };
            }
        }

        /// Settles with these works on the hub, and returns the records that are left.
        fn at(&mut self, minute: i64, works: &str, released: Option<&str>) -> String {
            loop {
                let records: Vec<_> =
                    self.0.iter().map(|r| (r, works.contains(&r.spec.manifest_work_name))).collect();
                let observed = Observed {
                    cluster: "c",
                    author: &self.1,
                    records: &records,
                    released,
                    grace: Duration::from_secs(3600),
                };
                let Plan { actions, held, .. } = plan(observed, Timestamp::from_second(minute * 60).unwrap());
                if actions.is_empty() {
                    self.2 = held;
                    return self.0.iter().map(|record| &*record.metadata.uid).collect();
                }
                for (index, action) in actions.into_iter().rev() {
                    match action {
                        Action::Mark(mark) => {
                            self.0[index].metadata.annotations =
                                mark.map(|m| (EVICTION.into(), m.into())).into_iter().collect()
                        }
                        Action::Start(time) => self.0[index].status.eviction_start_time = time,
                        Action::Evict => drop(self.0.remove(index)),
                    }
                }
            }
        }

        fn id(&self) -> String {
            self.2.as_ref().unwrap().message.split('=').nth(1).unwrap()[..8].into()
        }
    }

    #[test]
    fn a_lone_work_is_evicted_after_the_grace_unless_it_returns() {
        let mut world = World::new("abc");
        for (minute, works, left) in
            [(0, "ab", "abc"), (30, "abc", "abc"), (40, "ab", "abc"), (99, "ab", "abc"), (100, "ab", "ab")]
        {
            assert_eq!(world.at(minute, works, None), left, "minute {minute}");
        }
    }

    #[test]
    fn a_mass_loss_is_held_until_that_very_set_is_released() {
        let mut world = World::new("abc");
        world.at(0, "a", None);
        let first = world.id();
        world.add("defg");
        assert_eq!(world.at(9999, "adefg", Some("other")), "abcdefg");
        assert_eq!(world.at(9999, "abdefg", Some(&first)), "abcdefg");
        let second = world.id();
        assert_eq!((world.at(9999, "abdefg", Some(&second)), world.2), ("abdefg".into(), None));
    }

    #[test]
    fn the_agent_is_spared_and_another_hubs_claim_on_it_is_dropped() {
        let mut world = World::new("aYZ");
        let crd = |name: &str| AppliedResource {
            resource: "customresourcedefinitions".into(),
            name: name.into(),
            ..Default::default()
        };
        assert!(spares(&world.0[0], &crd("klusterlets.operator.open-cluster-management.io")));
        assert!(!spares(&world.0[0], &crd("greetings.example.com")));
        for record in &mut world.0[..2] {
            record.metadata.labels.insert(crate::import::WORKS_LABEL.into(), "true".into());
            assert!(spares(record, &AppliedResource::default()));
        }
        assert_eq!(world.at(0, "a", None), "aZ");
    }

    #[test]
    fn another_hubs_work_is_held_however_few_there_are() {
        let mut world = World::new("abcZ");
        world.at(0, "abcZ", None);
        assert_eq!(world.at(9999, "abcZ", None), "abcZ");
        assert_eq!(world.2.unwrap().reason, "HubChanged");
    }
}
