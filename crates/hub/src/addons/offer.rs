//! Plans one offer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::Key;
use muster_api::addon::InstallPlacement;
use muster_api::names::annotation::SCHEDULING_DISABLE;
use muster_api::names::cluster::JOINED;
use muster_api::rollout::RolloutType;
use muster_fleet::addon::config::{Setting, TEMPLATE};
use muster_fleet::addon::member::status_patch;
use muster_fleet::addon::plan::{self, Observed, Order, Route};
use muster_fleet::addon::{Offer, is_managed};
use muster_fleet::rollout::choice::{self, Unusable};
use muster_fleet::rollout::pace::Pace;
use muster_runtime::{Request, Result};
use serde_json::json;

use super::{Controller, Task};

impl Controller<'_> {
    pub(super) async fn plan(&self, name: &str) -> Result<Option<Duration>> {
        let Some(offer) = self.offers.get(&Key::global(name))? else {
            self.orders.lock().remove(name);
            return Ok(None);
        };
        // A placement that is not being watched may have gained clusters.
        self.shared.placements.failure().or(self.shared.decisions.failure()).map_or(Ok(()), Err)?;
        let routes = plan::placements(&offer).iter().map(|it| self.route(it)).collect::<Result<Vec<_>>>()?;
        let (members, earlier) = (self.members.indexed(name), self.orders.lock().get(name).cloned());
        let is_same = |old: &Offer| (&old.metadata.uid, &old.spec) == (&offer.metadata.uid, &offer.spec);
        let is_new = earlier.as_ref().is_none_or(|(old, _)| !is_same(old));
        let previous = earlier
            .filter(|(old, _)| old.metadata.uid == offer.metadata.uid)
            .map(|it| it.1)
            .unwrap_or_default();

        let dependencies =
            |name: &str| self.offers.get(&Key::global(name)).ok().flatten().map(|it| plan::dependencies(&it));
        let (cycle, needed) =
            (plan::cycle(name, |it| dependencies(it).unwrap_or_default()), plan::dependencies(&offer));
        let awaited = |cluster: &str| {
            let member = |name| self.members.get(&Key::new(cluster, name)).ok().flatten();
            needed.iter().find_map(|name| plan::awaited(name, member(name).as_deref()))
        };
        let now = Timestamp::now();
        let is_arriving = |name: &str| {
            let cluster = self.shared.clusters.get(&Key::global(name)).ok().flatten();
            let joined = cluster.as_ref().and_then(|it| it.status.conditions.get(JOINED));
            joined.is_none_or(|it| now.duration_since(it.last_transition_time).as_mins() < 1)
        };
        let observed = Observed {
            offer: &offer,
            routes: &routes,
            members: &members
                .iter()
                .map(|it| (it.metadata.namespace.as_str(), &**it))
                .collect::<BTreeMap<_, _>>(),
            previous: &previous,
            hash_of: &|setting| self.hash_of(setting),
            obstacle: &awaited,
            cycle,
            is_arriving: &is_arriving,
        };
        let plan = plan::plan(&observed, now);

        let changed =
            plan.orders.iter().filter(|(cluster, order)| is_new || previous.get(*cluster) != Some(order));
        changed.for_each(|(cluster, _)| self.wake(Task::Member(Key::new(cluster, name))));
        self.orders.lock().insert(name.into(), (offer.clone(), plan.orders.into()));
        if plan.status != offer.status && !offer.metadata.is_deleting() {
            let patch = json!({"status": status_patch(&json!(offer.status), &json!(plan.status))});
            self.offers.write(&Request::amend(&*offer, patch).status()).await?;
        }
        Ok(plan.wake.map(|at| at.duration_since(now).unsigned_abs()))
    }

    /// A member's offer if the hub manages that, and its order if the offer has been planned as it is now.
    pub(super) fn order(&self, member: &Key) -> Result<Option<(Arc<Offer>, Option<Order>)>> {
        let offer = self.offers.get(&Key::global(&member.name))?;
        Ok(offer.filter(|it| is_managed(it) && !it.metadata.is_deleting()).map(|offer| {
            let orders = self.orders.lock();
            let planned = orders
                .get(&member.name)
                .filter(|(old, _)| (&old.metadata.uid, &old.spec) == (&offer.metadata.uid, &offer.spec));
            let order = planned.and_then(|(_, orders)| orders.get(&member.namespace).cloned());
            (offer, order)
        }))
    }

    fn hash_of(&self, setting: &Setting) -> Option<String> {
        Some(match setting.is(TEMPLATE) {
            true => self.templates.get(&Key::global(&setting.key.name)).ok()??.hash.clone(),
            false => self.configs.get(&setting.key).ok()??.hash.clone(),
        })
    }

    fn route(&self, entry: &InstallPlacement) -> Result<Route> {
        let (placements, decisions) = (self.shared.placements, self.shared.decisions);
        let placement = placements.get(&Key::new(&entry.namespace, &entry.name))?;
        let groups = match &placement {
            Some(it) if it.metadata.annotation(SCHEDULING_DISABLE) == Some("true") => {
                Ok(choice::read_labelled(&entry.name, &decisions.within(&entry.namespace)))
            }
            _ => choice::read(placement.as_deref(), |name| {
                decisions.get(&Key::new(&entry.namespace, name)).ok()?
            }),
        };
        let mut strategy = entry.rollout_strategy.clone();
        let grouping = placement.and_then(|it| it.spec.decision_strategy.clone()?.group_strategy);
        if let Some(grouping) = grouping.filter(|_| strategy.type_ == RolloutType::Progressive) {
            strategy
                .progressive
                .get_or_insert_default()
                .max_concurrency
                .get_or_insert(grouping.clusters_per_decision_group);
        }
        Ok(Pace::parse(&strategy).map_err(Unusable::Invalid).and_then(|pace| Ok((pace, groups?))))
    }
}
