//! Writes the replica sets of a delivery to a placement, and follows their rollouts.
//!
//! Each set rolls out by itself, so an object that moves between two takes three steps, each complete on
//! every cluster before the next: the new set takes it over unchanged, the old one lets go, and the new
//! one changes it.

use std::time::Duration;

use muster_api::Key;
use muster_api::names::annotation::{ADOPT, AFTER};
use muster_api::names::replica_set::APPLIED;
use muster_api::replica_set::ManifestWorkReplicaSet;
use muster_runtime::{Cache, Client, Request, Scope};
use serde::Serialize;
use serde_json::{Value, json};

use super::report::Change;
use super::{ATTEMPTS, Goal};
use crate::commands::rollout;
use crate::delivery::manifest::{manifests_of, text};
use crate::delivery::order::Order;
use crate::delivery::pace::Pace;
use crate::delivery::parcel::Parcel;
use crate::delivery::parts::Held;
use crate::delivery::placed::{self, Plan, RESOURCE};
use crate::delivery::wait::Patience;
use crate::delivery::{change, parts, sources};
use crate::global::Global;
use crate::output;
use crate::problem::Problem;

#[derive(Serialize)]
struct Written {
    namespace: String,
    name: String,
    change: Change,
}

pub async fn apply(
    order: &Order,
    to: &Key,
    goal: Option<Goal>,
    patience: &Patience,
    global: &Global,
) -> Result<(), Problem> {
    let client = global.client().await?;
    let plans =
        placed::plan(&client, order, to).await.inspect_err(|_| output::progress("Nothing was applied."))?;
    let mut written = Vec::new();
    let mut note = |name: &str, change| {
        output::progress(format!("{}: replica set {name} {change}", placed::label(to)));
        written.push(Written { namespace: to.namespace.clone(), name: name.into(), change });
    };
    for plan in &plans {
        let mut writer = Writer { client: &client, order, to, plan, sets: plan.sets.clone() };
        writer.take_over(patience.timeout).await?;
        let (takers, others): (Vec<_>, Vec<_>) =
            plan.parts.iter().partition(|(number, _)| plan.handovers.contains_key(number));
        for (number, part) in &others {
            note(&part.name, writer.write(*number, part, true).await?);
        }
        let unwanted =
            plan.sets.iter().rev().filter(|(number, _)| plan.parts.iter().all(|(kept, _)| kept != *number));
        for (_, set) in unwanted {
            let key = Key::new(&to.namespace, text(set, "/metadata/name"));
            client.send(&Request::delete(RESOURCE, &key, text(set, "/metadata/uid"))).await?;
            note(&key.name, Change::Removed);
        }
        for (_, part) in others.iter().filter(|_| !takers.is_empty()) {
            writer
                .await_step(&part.name, "to roll out without the objects that moved", patience.timeout)
                .await?;
        }
        for (number, part) in takers {
            note(&part.name, writer.write(*number, part, true).await?);
        }
        for report in
            parts::whole(&plan.held).iter().flat_map(|whole| change::dropped(whole, plan.parcel.manifests()))
        {
            output::progress(output::one_line(&format!(
                "{} is {} as the rollout goes",
                report.object, report.outcome
            )));
        }
    }

    for set in written.iter().filter(|set| !patience.no_wait && set.change != Change::Removed) {
        let key = Key::new(&set.namespace, &set.name);
        match goal {
            Some(Goal::Applied) => until_applied(&client, &key, patience.timeout).await?,
            _ => rollout::follow(&client, &key, patience.timeout, global).await?,
        }
    }
    if !patience.no_wait && goal != Some(Goal::Applied) {
        return Ok(());
    }
    global.print(&json!({"replicaSets": written}), String::new)
}

struct Writer<'a> {
    client: &'a Client,
    order: &'a Order,
    to: &'a Key,
    plan: &'a Plan<'a>,
    /// As the hub has them now.
    sets: Held,
}

impl Writer<'_> {
    /// Has the objects that move owned by their new sets on every cluster, in the form that they have.
    async fn take_over(&mut self, limit: Duration) -> Result<(), Problem> {
        let plan = self.plan;
        // Only then is what a set holds also what its clusters have, and known to be the delivery's own.
        for set in plan.sets.values().filter(|_| !plan.handovers.is_empty()) {
            self.await_step(text(set, "/metadata/name"), "to be applied as it is", limit).await?;
        }
        for (number, part) in &plan.parts {
            let Some(handover) = plan.handovers.get(number).filter(|h| !h.arrivals.is_empty()) else {
                continue;
            };
            let mut interim =
                part.holding(sources::resolved(self.client, &self.to.namespace, &handover.arrivals).await?);
            interim.annotate(AFTER, None);
            interim.annotate(ADOPT, None);
            self.write(*number, &interim, false).await?;
            self.await_step(&part.name, "to take them over", limit).await?;
        }
        Ok(())
    }

    async fn await_step(&self, set: &str, step: &str, limit: Duration) -> Result<(), Problem> {
        let place = placed::label(self.to);
        output::progress(format!("{place}: moving objects; waiting for replica set {set} {step}"));
        until_applied(self.client, &Key::new(&self.to.namespace, set), limit).await.inspect_err(|_| {
            output::progress("The move is not finished. Apply again once that set has reached every cluster.")
        })
    }

    /// Unless it is `paced`, a new set goes to all clusters at once.
    async fn write(&mut self, number: usize, part: &Parcel, paced: bool) -> Result<Change, Problem> {
        let Self { client, order, to, plan, .. } = *self;
        let (key, held) = (Key::new(&to.namespace, &part.name), self.sets.get(&number).map(placed::as_work));
        let (held, unset) = (held.as_ref(), Pace::default());
        let pace = if paced { &order.pace } else { &unset };
        let lead =
            plan.sets.first_key_value().filter(|(first, _)| paced && *pace == unset && **first != number);
        let part = match order.plain_secrets {
            true => part.clone(),
            false => {
                part.holding(sources::store(client, &key, part.manifests(), held).await.map_err(|error| {
                    Problem::failed(format!(
                        "cannot keep the values of Secrets in the namespace {}: {error}",
                        to.namespace
                    ))
                    .next("Use credentials that may manage Secrets there, or add --plain-secrets.")
                })?)
            }
        };
        let mut existing = self.sets.get(&number).cloned();
        let mut attempts = 0;
        let set = loop {
            let mut wanted = placed::wanted(&part, to, pace, existing.as_ref());
            if let Some((_, lead)) = lead {
                placed::keep_pace_with(lead, &mut wanted);
            }
            let request = match &existing {
                None => Request::create(RESOURCE, &key.namespace, &wanted),
                Some(same) if *same == wanted => break wanted,
                Some(_) => Request::replace(RESOURCE, &key, &wanted),
            };
            attempts += 1;
            match client.ask::<Value>(&request.query("fieldValidation", "Strict")).await {
                Err(error) if error.is_conflict() && attempts < ATTEMPTS => {
                    existing = client.get(RESOURCE, &key).await?;
                    if let Some(trouble) = existing.as_ref().and_then(|set| placed::objection(set, to)) {
                        return Err(Problem::failed(trouble.summary).next(trouble.remedy));
                    }
                }
                answer => break answer?,
            }
        };
        if sources::are_used(part.manifests())
            || sources::are_used(held.map(manifests_of).unwrap_or_default())
        {
            sources::settle(client, &set, existing.as_ref()).await?;
        }
        let change = Change::between(existing.as_ref(), &set);
        self.sets.insert(number, set);
        Ok(change)
    }
}

/// Waits until every cluster has applied the present template.
async fn until_applied(client: &Client, key: &Key, limit: Duration) -> Result<(), Problem> {
    let cache = Cache::<ManifestWorkReplicaSet>::new(client, Scope::one(RESOURCE, key));
    let met = |set: &ManifestWorkReplicaSet| {
        let (status, summary) = (&set.status, &set.status.summary);
        let current = status
            .conditions
            .get(APPLIED)
            .is_some_and(|c| c.observed_generation == Some(set.metadata.generation));
        // The condition itself stays False for as long as anything is not ready.
        let all = summary.desired_total.filter(|total| *total > 0);
        current
            && all.is_some()
            && [summary.applied, summary.available] == [all; 2]
            && summary.degraded == Some(0)
    };
    let wait = async {
        cache.first_answer().await?;
        let change = cache.until(|cache| cache.get(key).ok()?.is_none_or(|set| met(&set)).then_some(()));
        let _ = tokio::time::timeout(limit, change).await;
        cache.get(key)
    };
    let why = match cache.during(wait).await? {
        Some(set) if met(&set) => return Ok(()),
        Some(set) => set
            .status
            .conditions
            .get(APPLIED)
            .map_or("the hub has not looked at it".into(), |c| c.message.clone()),
        None => "someone deleted it".into(),
    };
    Err(Problem::failed(format!(
        "replica set {key} did not reach every cluster in time: {}",
        output::one_line(&why)
    ))
    .next(format!("muster rollout status {} -n {}", key.name, key.namespace)))
}
