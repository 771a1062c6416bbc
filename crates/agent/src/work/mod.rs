//! The work controller: one queue of work names, woken by the hub's works, by their records on this
//! cluster, by the objects that they applied, and by the arrival of what they lacked.

mod assess;
mod deliver;
mod evict;
mod item;
mod memory;
mod object;
mod operator;
mod patience;
mod preflight;
mod sharing;
mod withdraw;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use muster_api::names::finalizer;
use muster_api::work::{AppliedManifestWork, AppliedResource, ManifestWork, ManifestWorkStatus};
use muster_api::{Key, Kind};
use muster_fleet::apply::Known;
use muster_fleet::work::inventory::holdings;
use muster_fleet::work::record::Author;
use muster_fleet::work::status::reported_applied;
use muster_runtime::apply::{Arrivals, Engine, Place, Schemas, Tracker};
use muster_runtime::collect::Inquiry;
use muster_runtime::seal::PrivateKey;
use muster_runtime::waking::apart;
use muster_runtime::{Cache, Change, Client, Error, Queue, Request, Result, Scope};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, OnceCell};
use tokio_util::sync::CancellationToken;

use self::memory::Memory;
use self::patience::Patience;
use self::sharing::Claims;
use crate::session::Link;

/// Just under the client's limit on requests in flight, which leaves room for heartbeats.
const WORKERS: usize = 30;
/// How often objects are read when they cannot be watched.
const POLL: Duration = Duration::from_secs(30);

struct Works<'a> {
    cluster: &'a Client,
    hub: &'a Client,
    /// The cluster's namespace on the hub.
    namespace: &'a str,
    author: &'a Author,
    queue: Queue<String>,
    works: Cache<ManifestWork>,
    records: Cache<AppliedManifestWork>,
    engine: Engine,
    schemas: Schemas,
    tracker: Tracker,
    arrivals: Arrivals,
    inquiry: Inquiry,
    /// Read when the first sealed value needs it.
    key: OnceCell<PrivateKey>,
    claims: RefCell<Claims>,
    /// Works that wait for the health of others.
    waiting: Arc<Mutex<HashSet<String>>>,
    /// Works that were deleted in spite of our finalizer, as they were last. An API server lets that happen
    /// when the finalizer is added while it is carrying out the deletion.
    slipped: Arc<Mutex<HashMap<String, Arc<ManifestWork>>>>,
    /// A work or a record has come or gone, or someone else has changed a record.
    membership: Arc<Notify>,
    memories: RefCell<HashMap<String, Memory>>,
    patience: Patience,
}

pub async fn run(link: Link<'_>, eviction_grace: Duration, stop: &CancellationToken) {
    let this = Works::new(link);
    let work = async {
        link.health.waiting("works", "listing works");
        if stop.run_until_cancelled(Box::pin(this.prepare())).await.is_some() {
            link.health.ready("works");
            tokio::select! {
                () = this.queue.run(WORKERS, stop, |name| Box::pin(this.reconcile(name))) => {}
                () = apart(this.inquiry.run(stop)) => {}
                () = apart(this.keep_evicting(link.notices, eviction_grace)) => {}
            }
        }
    };
    tokio::select! {
        never = this.tracker.run() => match never {},
        () = this.works.during(this.records.during(work)) => {}
    }
}

/// The queue's key for a record: its work's name, or for another hub's record a slash and its own name.
fn subject(author: &Author, record: &str) -> String {
    author.work_of(record).map_or_else(|| format!("/{record}"), str::to_owned)
}

fn record_of(author: &Author, subject: &str) -> Key {
    subject.strip_prefix('/').map_or_else(|| author.record_key(subject), Key::global)
}

impl<'a> Works<'a> {
    fn new(Link { cluster, hub, settings, author, .. }: Link<'a>) -> Self {
        let queue = Queue::<String>::new("work");
        let waker = || {
            let queue = queue.clone();
            move |name: &str| queue.add(name.into())
        };
        let waiting = Arc::<Mutex<HashSet<String>>>::default();
        let (slipped, membership) = (Arc::<Mutex<HashMap<_, _>>>::default(), Arc::new(Notify::new()));
        let works = Cache::new(hub, Scope::all(ManifestWork::RESOURCE).within(&settings.cluster_name))
            .on_change({
                let (queue, waiting, slipped, membership) =
                    (queue.clone(), waiting.clone(), slipped.clone(), membership.clone());
                move |change: Change<ManifestWork>| {
                    let name = &change.key.name;
                    // Only a deletion seen as it happened counts. Absence from a list may be a restored hub.
                    let deleted =
                        change.old.filter(|_| change.new.is_none() && !change.listed && !change.own);
                    match deleted.filter(|work| {
                        work.metadata.has_finalizer(finalizer::WORK) && !work.metadata.is_deleting()
                    }) {
                        Some(work) => slipped.lock().insert(name.clone(), Arc::new(work.clone())),
                        None => slipped.lock().remove(name),
                    };
                    waiting
                        .lock()
                        .iter()
                        .filter(|other| *other != name)
                        .for_each(|other| queue.add(other.clone()));
                    if change.old.is_some() != change.new.is_some() {
                        membership.notify_one();
                    }
                    if !change.own {
                        queue.add_as(
                            name.clone(),
                            change.listed && change.new.is_some_and(|work| reported_applied(work, 0)),
                        );
                    }
                }
            });
        let records = Cache::new(cluster, Scope::all(AppliedManifestWork::RESOURCE)).on_change({
            let (queue, author, membership) = (queue.clone(), author.clone(), membership.clone());
            move |change: Change<AppliedManifestWork>| {
                let record = change.new.or(change.old);
                // Another agent on this cluster answers to another hub, and its records are its own affair.
                if !change.own
                    && record.is_some_and(|r| {
                        r.spec.hub_hash == author.hub_hash || r.spec.agent_id == author.agent_id
                    })
                {
                    queue.add_as(subject(&author, &change.key.name), change.listed);
                    membership.notify_one();
                }
            }
        });
        let (engine, schemas) = (Engine::new(cluster), Schemas::new(cluster));
        let (tracker, arrivals) = (Tracker::new(cluster, waker()), Arrivals::new(cluster, waker()));
        let inquiry = Inquiry::new(cluster, waker());
        let (namespace, (key, claims, memories)) = (&settings.cluster_name, Default::default());
        Self {
            cluster,
            hub,
            namespace,
            author,
            queue,
            works,
            records,
            engine,
            schemas,
            tracker,
            arrivals,
            inquiry,
            key,
            claims,
            waiting,
            slipped,
            membership,
            memories,
            patience: Patience::default(),
        }
    }

    /// Tracks everything on record before any watch starts, so that one list of each kind tells how
    /// all of it stands, and a restart costs no request for each object. Works' claims are noted too,
    /// or the loser of a conflict might be handled first and write.
    async fn prepare(&self) {
        tokio::join!(self.works.ready(), self.records.ready());
        let mut tracked = Vec::new();
        for record in self.records.all() {
            let Some(name) = self.author.work_of(&record.metadata.name) else { continue };
            // What cannot be looked up now is looked up again by its work.
            if let Ok(Some(work)) = self.works.get(&Key::new(self.namespace, name))
                && let Ok(items) = self.resolve(&work, &mut Memory::default()).await
            {
                self.claim(name, Some((&work, &items)));
            }
            tracked.push((name.to_owned(), self.locate(holdings(&record)).await.places().collect()));
        }
        tracked.into_iter().for_each(|(name, places)| self.tracker.track(&name, places));
    }

    async fn reconcile(&self, name: String) -> Result<Option<Duration>> {
        let work = self.works.get(&Key::new(self.namespace, &name))?;
        let record = self.records.get(&record_of(self.author, &name))?;
        let leaving = work.as_ref().is_some_and(|work| work.metadata.is_deleting());
        if leaving || record.as_ref().is_some_and(|record| record.metadata.is_deleting()) {
            self.forget(&name);
            return self.withdraw(&name, work, record).await;
        }
        let slipped = self.slipped.lock().get(&name).cloned();
        if let Some(last) = slipped.filter(|_| work.is_none()) {
            self.forget(&name);
            let outcome = self.withdraw(&name, Some(last), record).await;
            if self.records.get(&self.author.record_key(&name))?.is_none() {
                self.slipped.lock().remove(&name);
            }
            return outcome;
        }
        // A work that vanished without being deleted, as from a hub that was restored, is left to eviction.
        let Some(work) = work else {
            if self.memories.borrow().get(&name).is_some_and(|memory| memory.record_is_unused) {
                self.withdraw(&name, None, record).await?;
            }
            self.forget(&name);
            self.tracker.track(&name, Vec::new());
            return Ok(None);
        };
        let mut memory = self.memories.borrow_mut().remove(&name).unwrap_or_default();
        let outcome = self.deliver(work, record, &mut memory).await;
        self.memories.borrow_mut().insert(name, memory);
        outcome
    }

    fn forget(&self, name: &str) {
        self.memories.borrow_mut().remove(name);
        self.waiting.lock().remove(name);
        self.claim(name, None);
        self.arrivals.wait_for(name, Vec::new());
        self.inquiry.keep_only(name, &[]);
    }

    /// `None` if the cluster no longer has the kind, and so none of its objects.
    async fn place(&self, entry: &AppliedResource) -> Result<Option<Place>> {
        let resource = self.engine.discovery.by_plural(&entry.group, &entry.version, &entry.resource).await?;
        Ok(resource.map(|resource| Place { resource, key: Key::new(&entry.namespace, &entry.name) }))
    }

    /// What the watch knows of an object, or failing that the server.
    async fn observe(&self, name: &str, place: &Place) -> Result<Known> {
        self.tracker.listed(place).await;
        let (known, _) = self.tracker.known(place);
        if known != Known::Unknown {
            return Ok(known);
        }
        let known = self.engine.fetch(place).await?.into();
        self.tracker.record(name, place, &known);
        Ok(known)
    }

    async fn report(&self, work: Arc<ManifestWork>, status: ManifestWorkStatus) -> Result<Arc<ManifestWork>> {
        if status == work.status {
            return Ok(work);
        }
        let status = json!({"conditions": status.conditions, "resourceStatus": {"manifests": status.resource_status.manifests}});
        let request = Request::amend(&*work, json!({"status": status})).status();
        let is_away = || matches!(self.works.failure(), Some(Error::Unreachable { .. }));
        let is_due = || self.queue.is_wanted(&work.metadata.name);
        let answer = self.patience.wait(self.works.write(&request), is_away, is_due).await;
        answer.unwrap_or_else(|| {
            Err(Error::Unreachable { server: self.hub.server(), cause: "it has not taken the status".into() })
        })
    }
}
