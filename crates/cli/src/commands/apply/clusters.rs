//! Writes the works of a delivery to clusters, and waits for their agents.

use std::time::Duration;

use futures::future::join_all;
use muster_api::Key;
use muster_api::names::annotation::{ADOPT, AFTER};
use muster_api::names::work::APPLIED;
use muster_fleet::work::parts::name as part_name;
use muster_runtime::{Client, Request};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::report::{self, Change, Deliveries, Delivery, Written};
use super::{ATTEMPTS, Goal};
use crate::delivery::board::Board;
use crate::delivery::destination::Clusters;
use crate::delivery::direct::{self, Plan};
use crate::delivery::manifest::{manifests_of, text};
use crate::delivery::order::Order;
use crate::delivery::parcel::Parcel;
use crate::delivery::parts::{self, Handover, Held};
use crate::delivery::wait::{self, End, Patience};
use crate::delivery::{self, AT_ONCE, change};
use crate::global::Global;
use crate::output;
use crate::problem::Problem;
use crate::view::Trouble;
use crate::view::work::{Detailed, RESOURCE};

pub async fn apply(
    order: &Order,
    to: &Clusters,
    goal: Option<Goal>,
    patience: &Patience,
    global: &Global,
) -> Result<(), Problem> {
    let client = global.client().await?;
    let mut plans = direct::plan(&client, order, to, true).await?;
    for plan in &mut plans {
        plan.objection = plan.objection.take().or_else(|| hindrance(plan, goal));
    }
    delivery::conclude(direct::objections(&plans))
        .inspect_err(|_| output::progress("Nothing was applied."))?;

    let board = Board::new(plans.iter().map(|plan| plan.key.namespace.as_str()));
    let courier =
        Courier { client, board, goal, patience, started: Instant::now(), turns: Semaphore::new(AT_ONCE) };
    let visits = plans.chunk_by(|a, b| a.key.namespace == b.key.namespace).map(|plans| courier.visit(plans));
    let result = Deliveries { deliveries: join_all(visits).await.into_iter().flatten().collect() };
    global.print(&result, || result.table())?;
    delivery::conclude(result.troubles())
}

/// Why a sound plan cannot be carried out now.
fn hindrance(plan: &Plan, goal: Option<Goal>) -> Option<Trouble> {
    if goal == Some(Goal::Healthy) && plan.reports_health == Some(false) {
        let remedy = "Run muster's agent there, or use --wait applied.";
        return Some(Trouble::new("agent-lacks-feature", "its agent does not report health", remedy));
    }
    let away = plan.away.clone().filter(|_| !plan.layout.handovers.is_empty())?;
    Some(Trouble {
        summary: format!("objects must move between works, which takes the agent, but {}", away.summary),
        ..away
    })
}

struct Courier<'a> {
    client: Client,
    board: Board,
    goal: Option<Goal>,
    patience: &'a Patience,
    started: Instant,
    turns: Semaphore,
}

impl Courier<'_> {
    /// The plans of one cluster.
    async fn visit(&self, plans: &[Plan<'_>]) -> Vec<Delivery> {
        let deliveries = join_all(plans.iter().map(|plan| self.deliver(plan))).await;
        plans.iter().for_each(|plan| self.board.done(&plan.key.namespace));
        deliveries.into_iter().flatten().collect()
    }

    async fn deliver(&self, plan: &Plan<'_>) -> Vec<Delivery> {
        let (cluster, mut held) = (&plan.key.namespace, plan.held.clone());
        let key_of = |number| Key::new(cluster, part_name(&plan.key.name, number));
        for (number, handover) in &plan.layout.handovers {
            if let Err(trouble) = self.hand_over(&key_of(*number), plan, *number, handover, &mut held).await {
                return vec![Delivery::refused(&key_of(*number), trouble)];
            }
        }

        let all: Vec<_> = plan.layout.parts.values().flat_map(Parcel::manifests).cloned().collect();
        let mut dropped =
            parts::whole(&plan.held).map(|whole| change::dropped(&whole, &all)).unwrap_or_default();
        let mut sent = Vec::new();
        for (number, part) in &plan.layout.parts {
            let key = key_of(*number);
            match self.write(&key, part, held.remove(number)).await {
                Ok((change, work)) => {
                    self.board.event(cluster, &format!("work {} {change}", key.name));
                    sent.push((
                        key,
                        &part.objects[..],
                        Written::new(change, &work, std::mem::take(&mut dropped)),
                    ));
                }
                Err(trouble) => {
                    let earlier =
                        sent.iter().map(|(key, objects, written)| Delivery::submitted(key, objects, written));
                    return earlier.chain([Delivery::refused(&key, trouble)]).collect();
                }
            }
        }
        let mut refused = Vec::new();
        for (number, work) in held.iter().rev() {
            let key = key_of(*number);
            match self.client.send(&Request::delete(RESOURCE, &key, text(work, "/metadata/uid"))).await {
                Err(error) if !error.is_not_found() => {
                    refused.push(Delivery::refused(&key, delivery::refusal("delete", &key.name, &error)));
                }
                _ => {
                    self.board.event(cluster, &format!("work {} removed", key.name));
                    sent.push((key, &[], Written::new(Change::Removed, work, Vec::new())));
                }
            }
        }

        // One after the other, since a later part fails for as long as an earlier has not brought its CRD.
        let mut deliveries = Vec::new();
        for (key, objects, written) in &sent {
            let delivery = self.finish(plan, key, written, Delivery::submitted(key, objects, written)).await;
            deliveries.push(delivery);
        }
        deliveries.extend(refused);
        deliveries
    }

    /// Has the part own the objects that others are about to lose.
    async fn hand_over(
        &self,
        key: &Key,
        plan: &Plan<'_>,
        number: usize,
        handover: &Handover,
        held: &mut Held,
    ) -> Result<(), Trouble> {
        if let Some(part) = plan.layout.parts.get(&number).filter(|_| !handover.arrivals.is_empty()) {
            // The objects are on the cluster and ours already: there is nothing to wait for or to protect.
            let mut interim = part.holding(handover.arrivals.clone());
            interim.annotate(AFTER, None);
            if !handover.doubtful {
                interim.annotate(ADOPT, None);
            }
            held.insert(number, self.write(key, &interim, None).await?.1);
        }
        self.board.event(&key.namespace, &format!("moving objects to work {}", key.name));
        let work = held.get(&number).unwrap_or(&Value::Null);
        let owns = |now: &Detailed| {
            now.metadata.generation == work["metadata"]["generation"]
                && now.current(APPLIED).is_some()
                && handover.positions.is_subset(&parts::applied(&now.status.resource_status))
        };
        let why = match self.follow(key, text(work, "/metadata/uid"), owns).await {
            End::Settled(Some(now)) if owns(&now) => return Ok(()),
            End::Blind(error) => return Err(delivery::refusal("follow", &key.name, &error)),
            End::Settled(Some(now)) | End::TimedOut(now) => now.obstacle().map(|found| found.summary),
            End::Settled(None) => None,
        };
        let why = why.unwrap_or_else(|| "someone else changed it".into());
        let summary =
            format!("objects could not move to work {}, so nothing else was changed: {why}", key.name);
        Err(Trouble::new(
            "work-not-moved",
            summary,
            "Remove the cause and apply again, which resumes the move.",
        ))
    }

    async fn write(
        &self,
        key: &Key,
        part: &Parcel,
        mut existing: Option<Value>,
    ) -> Result<(Change, Value), Trouble> {
        let _turn = self.turns.acquire().await;
        let failed = |error| delivery::refusal("write", &key.name, &error);
        let planned = existing.as_ref().map(|work| manifests_of(work).to_vec());
        for attempt in 1.. {
            let request = match existing.as_ref().map(|existing| (existing, change::updated(part, existing)))
            {
                None => Request::create(RESOURCE, &key.namespace, &change::created(part, &key.namespace)),
                Some((_, Some(work))) => Request::replace(RESOURCE, key, &work),
                Some((same, None)) => return Ok((Change::Unchanged, same.clone())),
            };
            // The hub would otherwise drop a misspelt field without a word.
            match self.client.ask::<Value>(&request.query("fieldValidation", "Strict")).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {
                    existing = self.client.get(RESOURCE, key).await.map_err(failed)?;
                }
                answer => {
                    return answer
                        .map(|work| (Change::between(existing.as_ref(), &work), work))
                        .map_err(failed);
                }
            }
            // What is pruned and what moves was decided from the manifests as they were.
            let stale = |work: &Value| {
                let same =
                    planned.as_deref() == Some(manifests_of(work)) || manifests_of(work) == part.manifests();
                !same || !work["metadata"]["deletionTimestamp"].is_null()
            };
            if existing.as_ref().is_some_and(stale) {
                break;
            }
        }
        Err(report::overtaken(&key.name, "changed"))
    }

    async fn finish(&self, plan: &Plan<'_>, key: &Key, written: &Written, delivery: Delivery) -> Delivery {
        if let Some(away) = &plan.away {
            self.board.event(&key.namespace, &format!("not available, so work {} stays queued", key.name));
            return if self.patience.no_wait { delivery } else { delivery.queued(away) };
        }
        if self.patience.no_wait {
            return delivery;
        }
        let limit = self.patience.timeout;
        if written.change == Change::Removed {
            return delivery.removed(self.follow(key, &written.uid, |_| false).await, limit);
        }
        let aim = report::Aim {
            goal: self.goal,
            reports_health: plan.reports_health,
            generation: written.generation,
        };
        let end = self.follow(key, &written.uid, |work| aim.is_final(work)).await;
        if let End::Settled(Some(work)) = &end {
            work.drift().inspect(|drift| self.board.event(&key.namespace, &drift.summary));
        }
        let delivery = delivery.ended(end, &aim, limit);
        self.board.event(&key.namespace, &delivery.line());
        delivery
    }

    async fn follow(&self, key: &Key, uid: &str, done: impl Fn(&Detailed) -> bool) -> End {
        let left: Duration = self.patience.timeout.saturating_sub(self.started.elapsed());
        wait::follow(&self.client, key, uid, left, &self.board, done).await
    }
}
