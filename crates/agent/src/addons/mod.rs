//! Looks after the cluster's add-ons. Each [`Duty`] runs by itself for as long as an add-on asks for it, and
//! one writer tells the hub what they find.

mod credentials;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use jiff::Timestamp;
use muster_api::addon::names::condition::REGISTERED;
use muster_api::addon::names::label;
use muster_api::builtin::{LEASE, NAMESPACE, SECRET};
use muster_api::lease::Lease;
use muster_api::{Condition, Key, Kind, Object, Truth};
use muster_fleet::addon::duty::{self, Duty, Task};
use muster_fleet::addon::{Member, member};
use muster_runtime::{Cache, Client, Queue, Request, Result, Scope, account, apply, persist};
use serde_json::json;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::identity::Keeper;
use crate::session::Link;

/// The key under which Secrets that no add-on asks for are deleted. No add-on can have this name.
const SWEEP: &str = "(credentials)";

struct AddOns<'a> {
    link: Link<'a>,
    keeper: &'a Keeper<'a>,
    hosting: Option<&'a Client>,
    members: Cache<Member>,
    queue: Queue<String>,
    running: RefCell<BTreeMap<Duty, Running>>,
    /// The Secrets that this hub has asked for, and then stopped asking for.
    ended: RefCell<BTreeSet<Key>>,
    starts: mpsc::UnboundedSender<(Duty, CancellationToken)>,
}

struct Running {
    news: Option<Condition>,
    _stop: DropGuard,
}

pub async fn run(link: Link<'_>, keeper: &Keeper<'_>, hosting: Option<&Client>) {
    let (queue, (starts, started)) = (Queue::new("add-on"), mpsc::unbounded());
    let members = Cache::new(link.hub, Scope::all(Member::RESOURCE).within(&link.settings.cluster_name))
        .on_change({
            let queue = queue.clone();
            move |change| queue.add(change.key.name.clone())
        });
    let this = AddOns {
        link,
        keeper,
        hosting,
        members,
        queue,
        running: RefCell::default(),
        ended: RefCell::default(),
        starts,
    };
    let perform = started.for_each_concurrent(None, async |(duty, stop): (Duty, CancellationToken)| {
        stop.run_until_cancelled(Box::pin(this.perform(&duty))).await;
    });
    let reconcile = async {
        this.members.ready().await;
        this.queue.add(SWEEP.into());
        this.queue
            .run(2, &CancellationToken::new(), async |name: String| {
                this.reconcile(&name).await.map(|()| None)
            })
            .await;
    };
    let resume = async {
        let mut in_touch = link.notices.in_touch.subscribe();
        while in_touch.changed().await.is_ok() {
            this.members.all().iter().for_each(|it| this.queue.add(it.metadata.name.clone()));
        }
    };
    this.members.during(async { tokio::join!(perform, reconcile, resume) }).await;
}

impl AddOns<'_> {
    async fn reconcile(&self, name: &str) -> Result<()> {
        if name == SWEEP {
            return self.sweep().await;
        }
        let (member, driver) = (self.members.get(&self.member_key(name))?, self.link.settings.addon_driver());
        self.assign(name, member.iter().flat_map(|it| duty::duties(it, driver)).collect());
        // Until then the hub would put its own verdict straight back.
        let Some(member) = member.filter(|_| *self.link.notices.in_touch.borrow()) else { return Ok(()) };
        let status = {
            let running = self.running.borrow();
            let own = running.iter().filter(|(duty, _)| duty.addon == name);
            let news: Vec<_> = own.map(|(duty, running)| (&duty.task, running.news.as_ref())).collect();
            duty::report(&member, driver, &news, Timestamp::now())
        };
        if status != member.status {
            let patch = json!({"status": member::status_patch(&json!(member.status), &json!(status))});
            self.members.write(&Request::amend(&*member, patch).status()).await?;
        }
        Ok(())
    }

    fn member_key(&self, addon: &str) -> Key {
        Key::new(&self.link.settings.cluster_name, addon)
    }

    fn assign(&self, addon: &str, duties: BTreeSet<Duty>) {
        let mut running = self.running.borrow_mut();
        let ended = running.extract_if(.., |duty, _| duty.addon == addon && !duties.contains(duty));
        for (duty, _) in ended.filter(|(duty, _)| duty.task != Task::Lease) {
            self.ended.borrow_mut().insert(duty.place);
            self.queue.add(SWEEP.into());
        }
        for duty in duties {
            running.entry(duty).or_insert_with_key(|duty| {
                let stop = CancellationToken::new();
                // The receiver lives as long as this.
                let _ = self.starts.unbounded_send((duty.clone(), stop.clone()));
                Running { news: None, _stop: stop.drop_guard() }
            });
        }
    }

    fn tell(&self, duty: &Duty, news: Condition) {
        if let Some(running) =
            self.running.borrow_mut().get_mut(duty).filter(|it| it.news.as_ref() != Some(&news))
        {
            running.news = Some(news);
            self.queue.add(duty.addon.clone());
        }
    }

    async fn perform(&self, duty: &Duty) {
        let Some(client) = (if duty.hosted { self.hosting } else { Some(self.link.cluster) }) else {
            let message = "It is hosted on another cluster, which this agent has no way to. Run the agent with --hosting-kubeconfig";
            let status = if duty.task == Task::Lease { Truth::Unknown } else { Truth::False };
            let kind = duty.task.condition().unwrap_or_default();
            return self.tell(duty, Condition::new(kind, status, "HostingClusterUnknown", message));
        };
        match &duty.task {
            Task::Namespace => {
                persist("make the namespace of add-ons", async || make(client, &duty.place).await).await
            }
            Task::Lease => self.watch_lease(client, duty).await,
            Task::Token(None) => {}
            Task::Token(Some(_)) | Task::Certificate { .. } => self.keep_credential(client, duty).await,
        }
    }

    async fn watch_lease(&self, client: &Client, duty: &Duty) {
        let leases = Cache::<Lease>::new(client, Scope::one(LEASE, &duty.place));
        let read = |leases: &Cache<Lease>| leases.get(&duty.place).ok().flatten().map(|it| it.spec.clone());
        let judge = async {
            leases.ready().await;
            loop {
                let lease = read(&leases);
                let (verdict, lasts) = duty::by_lease(&duty.place, lease.as_ref(), Timestamp::now());
                // What cannot be seen may well be renewed.
                if leases.failure().is_none() {
                    self.tell(duty, verdict);
                }
                let renewed = leases.until(|it| (read(it) != lease).then_some(()));
                let _ = tokio::time::timeout(lasts.unwrap_or(Duration::from_secs(30)), renewed).await;
            }
        };
        leases.during(judge).await
    }

    /// It lists them, so that it also finds those whose add-on went while the agent was down.
    async fn sweep(&self) -> Result<()> {
        let cluster = &self.link.settings.cluster_name;
        let selector = format!("{},{}={cluster}", label::MADE, muster_api::names::label::CLUSTER_NAME);
        for client in [self.link.cluster].into_iter().chain(self.hosting) {
            for Object { metadata, .. } in
                client.list::<Object>(&Scope::all(SECRET).labelled(&selector).metadata_only()).await?
            {
                self.members.failure().map_or(Ok(()), Err)?;
                let member =
                    self.members.get(&self.member_key(metadata.label(label::NAME).unwrap_or_default()))?;
                let duties = member.iter().flat_map(|it| duty::duties(it, self.link.settings.addon_driver()));
                let is_wanted =
                    duties.into_iter().any(|it| it.task != Task::Lease && it.place == metadata.key());
                // A new or restored hub has not said yet what it wants, and the add-on's pods still run.
                let is_decided = match &member {
                    _ if self.ended.borrow().contains(&metadata.key()) => true,
                    Some(member) => member.status.conditions.is_true(REGISTERED),
                    None => credentials::hub_of(&metadata).as_ref() == Some(&self.link.author.hub_hash),
                };
                if is_decided && !is_wanted {
                    apply::delete(client, SECRET, &metadata.key()).await?;
                }
            }
        }
        Ok(())
    }
}

async fn make(client: &Client, namespace: &Key) -> Result<()> {
    if client.get::<Object>(NAMESPACE, namespace).await?.is_none() {
        client.send(&Request::create(NAMESPACE, "", &account::namespace(&namespace.name))).await?;
    }
    Ok(())
}
