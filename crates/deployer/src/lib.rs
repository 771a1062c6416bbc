//! The deployer: keeps a hub running for each ClusterManager, or an agent for each Klusterlet.
//!
//! It installs what `muster init` and `muster join` do, with the same code, and says in the request's
//! conditions how the pods are doing. It also takes over from upstream's operator: the Deployments of
//! that are replaced, and the identity and everything that was delivered stay.

mod deploy;
mod hosted;
pub mod removal;
mod retire;

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::builtin::DEPLOYMENT;
use muster_api::deploy::{DeployStatus, Generation, Related};
use muster_api::names::label;
use muster_api::{Condition, Key, Object, Resource, crd};
use muster_fleet::deploy::Side;
use muster_fleet::deploy::rivalry::Claim;
use muster_fleet::deploy::status::{self, Rollout};
use muster_fleet::deploy::wish::{self, Refusal, Wish};
use muster_runtime::collect::Collector;
use muster_runtime::health::Health;
use muster_runtime::leader::Election;
use muster_runtime::{Cache, Client, Error, Queue, Request, Result, Scope};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

/// How often everything is applied again, which repairs it and renews a hosted role's token.
const REAPPLY: Duration = Duration::from_secs(300);
const WHILE_UNREADY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Options {
    pub side: Side,
    /// For requests that name no image of muster.
    pub image: String,
    /// The deployer's own namespace.
    pub home: String,
    pub lease_duration: Duration,
}

/// A ClusterManager or a Klusterlet.
type Order = Object<Value, DeployStatus>;

struct Deployer<'a> {
    client: &'a Client,
    options: &'a Options,
    orders: Cache<Order>,
    deployments: Cache<Object>,
    collector: Collector,
    /// For each order: its UID and generation and those of its Deployment when it was last applied, and when.
    applied: RefCell<HashMap<String, (u64, Instant)>>,
}

/// Runs the deployer until `stop`.
pub async fn run(client: &Client, options: &Options, health: &Health, stop: &CancellationToken) {
    let lock = Key::new(&options.home, format!("muster-{}-deployer-lock", options.side.word()));
    let election = Election::new(client, lock, options.lease_duration);
    let fenced = client.fenced(election.fence());
    let lead = async || {
        Box::pin(lead(&fenced, options, health, stop)).await;
        Ok::<_, Infallible>(())
    };
    let Ok(()) = election.run(stop, health, lead).await;
}

async fn lead(client: &Client, options: &Options, health: &Health, stop: &CancellationToken) {
    // The empty key stands for all orders.
    let queue = Queue::<String>::new(options.side.name());
    let (on_order, on_deployment) = (queue.clone(), queue.clone());
    let ours = Scope::all(DEPLOYMENT).labelled(format!("{}=muster", label::MANAGED_BY)).metadata_only();
    let this = Deployer {
        client,
        options,
        orders: Cache::new(client, Scope::all(options.side.resource())).on_change(move |change| {
            if !change.own {
                on_order.add(String::new());
            }
        }),
        deployments: Cache::new(client, ours).on_change(move |_| on_deployment.add(String::new())),
        collector: Collector::new(client),
        applied: RefCell::default(),
    };
    let reconcile = async |name: String| {
        if name.is_empty() {
            this.orders.all().iter().for_each(|order| queue.add(order.metadata.name.clone()));
        }
        match this.orders.get(&Key::global(&name))? {
            Some(order) => Box::pin(this.reconcile(order)).await,
            None => Ok(None),
        }
    };
    let work = async {
        health.waiting("requests", format!("listing {}", options.side.resource()));
        let listed = async {
            this.orders.ready().await;
            this.deployments.ready().await;
        };
        if stop.run_until_cancelled(listed).await.is_some() {
            health.ready("requests");
            queue.run(4, stop, reconcile).await;
        }
    };
    this.orders.during(this.deployments.during(work)).await;
}

fn unreadable(order: &Order, error: &serde_json::Error) -> Error {
    Error::Undecodable { what: format!("the spec of {}", order.metadata.name), cause: error.to_string() }
}

impl Deployer<'_> {
    async fn reconcile(&self, mut order: Arc<Order>) -> Result<Option<Duration>> {
        let (side, wish) = (self.options.side, self.wish(&order)?);
        if order.metadata.is_deleting() {
            let Err(error) = self.retire(&order, &wish).await else { return Ok(None) };
            if !error.is_conflict() && !error.is_outage() {
                let stalled = Condition::new(
                    "Stalled",
                    true,
                    "RemovalFailed",
                    muster_diagnose::redact(&error.to_string()),
                );
                self.report(&order, &wish, vec![stalled], None).await?;
            }
            return Err(error);
        }
        if let Some(refusal) = wish.refusal.clone().or_else(|| self.rival(&order, &wish)) {
            self.report(&order, &wish, status::refused(side, &refusal), None).await?;
            // A rival may be on its way out.
            return Ok(wish.refusal.is_none().then_some(WHILE_UNREADY));
        }
        if !order.metadata.has_finalizer(side.finalizers()[0]) {
            let patch =
                json!({"metadata": {"finalizers": order.metadata.finalizers_with(side.finalizers()[0])}});
            order = self.orders.write(&self.amend(&order, patch)).await?;
        }
        let outcome = self.keep_applied(&order, &wish).await?;
        let prepared = (side == Side::Agent && wish.hosted.is_some())
            .then(|| status::ready_to_apply(outcome.as_ref().err()));
        if let Err(refusal) = outcome {
            let conditions = status::refused(side, &refusal).into_iter().chain(prepared).collect();
            return self.report(&order, &wish, conditions, None).await.map(|()| Some(WHILE_UNREADY));
        }
        let look = self.collector.rollout(&wish.workload.key).await?;
        let conditions =
            status::applied(side, &look.rollout, look.is_serving()).into_iter().chain(prepared).collect();
        self.report(&order, &wish, conditions, look.deployment["metadata"]["generation"].as_i64()).await?;
        Ok(Some(if look.rollout == Rollout::Done { REAPPLY } else { WHILE_UNREADY }))
    }

    fn wish(&self, order: &Order) -> Result<Wish> {
        let Options { side, image, .. } = self.options;
        wish::of(*side, &order.metadata.name, &order.spec, image).map_err(|error| unreadable(order, &error))
    }

    fn claim(&self, order: &Order, wish: &Wish) -> Claim {
        let meta = &order.metadata;
        Claim {
            name: meta.name.clone(),
            created: meta.creation_timestamp,
            hosted: wish.hosted.is_some(),
            refused: wish.refusal.is_some(),
            begun: meta.has_finalizer(self.options.side.finalizers()[0]),
            applied: order.status.conditions.get(status::RECONCILING).is_some(),
        }
    }

    fn claims(&self) -> Vec<Claim> {
        self.orders
            .all()
            .iter()
            .filter_map(|order| Some(self.claim(order, &self.wish(order).ok()?)))
            .collect()
    }

    fn rival(&self, order: &Order, wish: &Wish) -> Option<Refusal> {
        let claims = self.claims();
        let first = self.claim(order, wish).rival(&claims)?;
        let message = format!("{first} already runs this cluster's {}", self.options.side.word());
        Some(Refusal { reason: "AlreadyDeployed", message })
    }

    async fn keep_applied(&self, order: &Order, wish: &Wish) -> Result<Result<(), Refusal>> {
        let version = |meta: &muster_api::Meta| (meta.uid.clone(), meta.generation);
        let deployment = self.deployments.get(&wish.workload.key)?.map(|it| version(&it.metadata));
        let (name, state) =
            (&order.metadata.name, muster_fleet::digest(&(version(&order.metadata), deployment)));
        if self.applied.borrow().get(name).is_some_and(|(then, at)| *then == state && at.elapsed() < REAPPLY)
        {
            return Ok(Ok(()));
        }
        let outcome = self.deploy(order, wish).await;
        if outcome.is_ok() {
            self.applied.borrow_mut().insert(name.clone(), (state, Instant::now()));
        }
        let reason = self.options.side.pick("ClusterManagerApplyFailed", "KlusterletApplyFailed");
        Ok(outcome.map_err(|error| Refusal { reason, message: muster_diagnose::redact(&error.to_string()) }))
    }

    async fn report(
        &self,
        order: &Order,
        wish: &Wish,
        news: Vec<Condition>,
        generation: Option<i64>,
    ) -> Result<()> {
        let (mut status, key) = (order.status.clone(), &wish.workload.key);
        for condition in news.into_iter().chain([wish.gates.clone()]) {
            status.conditions.set(condition.at_generation(order.metadata.generation), Timestamp::now());
        }
        status.observed_generation = order.metadata.generation;
        if let Some(last_generation) = generation {
            let Related { group, version, resource, namespace, name } = related(DEPLOYMENT, key);
            status.generations =
                vec![Generation { group, version, resource, namespace, name, last_generation }];
            // `clusteradm get hub-info` fails unless each of upstream's Deployments is listed, present or not.
            let deployments = [key].into_iter().chain(&wish.superseded).map(|key| related(DEPLOYMENT, key));
            let crds = self.options.side.pick::<fn() -> _>(crd::hub, crd::agent)();
            let crds =
                crds.iter().map(|crd| related(muster_api::builtin::CRD, &muster_runtime::apply::key_of(crd)));
            status.related_resources = deployments.chain(crds).collect();
        }
        if status != order.status {
            self.orders.write(&self.amend(order, json!({"status": status})).status()).await?;
        }
        Ok(())
    }

    fn amend(&self, order: &Order, patch: Value) -> Request {
        Request::merge(self.options.side.resource(), &order.metadata.key(), &order.metadata.guard(patch))
    }
}

fn related(resource: &Resource, key: &Key) -> Related {
    Related {
        group: resource.group.to_string(),
        version: resource.version.to_string(),
        resource: resource.plural.to_string(),
        namespace: key.namespace.clone(),
        name: key.name.clone(),
    }
}
