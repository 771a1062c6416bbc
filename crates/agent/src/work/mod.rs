//! The work controller: one queue of work names, woken by the hub's works, by their records on this
//! cluster, by the objects that they applied, and by the arrival of what they lacked.

mod deliver;
mod memory;
mod withdraw;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use muster_api::names::finalizer;
use muster_api::work::{AppliedManifestWork, AppliedResource, ManifestWork, ManifestWorkStatus};
use muster_api::{Key, Kind};
use muster_fleet::apply::Known;
use muster_fleet::work::inventory::holdings;
use muster_fleet::work::record::Author;
use muster_runtime::apply::{Arrivals, Engine, Place, Tracker};
use muster_runtime::{Cache, Change, Queue, Request, Result, Scope};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::memory::Memory;
use crate::session::Link;

const WORKERS: usize = 12;
/// How often objects are read when they cannot be watched.
const POLL: Duration = Duration::from_secs(30);

struct Works<'a> {
    /// The cluster's namespace on the hub.
    namespace: &'a str,
    author: &'a Author,
    works: Cache<ManifestWork>,
    records: Cache<AppliedManifestWork>,
    engine: Engine,
    tracker: Tracker,
    arrivals: Arrivals,
    /// Works that were deleted in spite of our finalizer, as they were last. An API server lets that happen
    /// when the finalizer is added while it is carrying out the deletion.
    slipped: Arc<Mutex<HashMap<String, Arc<ManifestWork>>>>,
    memories: RefCell<HashMap<String, Memory>>,
}

pub async fn run(Link { cluster, hub, settings, author, health }: Link<'_>, stop: &CancellationToken) {
    let queue = Queue::<String>::new("work");
    let waker = || {
        let queue = queue.clone();
        move |name: &str| queue.add(name.into())
    };
    let slipped = Arc::<Mutex<HashMap<_, _>>>::default();
    let works =
        Cache::new(hub, Scope::all(ManifestWork::RESOURCE).within(&settings.cluster_name)).on_change({
            let (queue, slipped) = (queue.clone(), slipped.clone());
            move |change: Change<ManifestWork>| {
                // Only a deletion seen as it happened counts. Absence from a list may be a restored hub.
                let deleted = change.old.filter(|_| change.new.is_none() && !change.listed && !change.own);
                match deleted.filter(|work| {
                    work.metadata.has_finalizer(finalizer::WORK) && !work.metadata.is_deleting()
                }) {
                    Some(work) => slipped.lock().insert(change.key.name.clone(), Arc::new(work.clone())),
                    None => slipped.lock().remove(&change.key.name),
                };
                if !change.own {
                    let settled =
                        change.new.is_some_and(|work| muster_fleet::work::status::reported_applied(work, 0));
                    queue.add_as(change.key.name.clone(), change.listed && settled);
                }
            }
        });
    let records = Cache::new(cluster, Scope::all(AppliedManifestWork::RESOURCE)).on_change({
        let (queue, author) = (queue.clone(), author.clone());
        move |change| {
            if let Some(name) = author.work_of(&change.key.name).filter(|_| !change.own) {
                queue.add_as(name.into(), change.listed);
            }
        }
    });
    let this = Works {
        namespace: &settings.cluster_name,
        author,
        works,
        records,
        engine: Engine::new(cluster),
        tracker: Tracker::new(cluster, waker()),
        arrivals: Arrivals::new(cluster, waker()),
        slipped,
        memories: RefCell::default(),
    };
    let work = async {
        health.waiting("works", "listing works");
        if stop.run_until_cancelled(this.prepare()).await.is_some() {
            health.ready("works");
            queue.run(WORKERS, stop, |name| Box::pin(this.reconcile(name))).await;
        }
    };
    tokio::select! {
        never = this.tracker.run() => match never {},
        () = this.works.during(this.records.during(work)) => {}
    }
}

impl Works<'_> {
    /// Tracks everything on record before any watch starts, so that one list of each kind tells how
    /// all of it stands, and a restart costs no request for each object.
    async fn prepare(&self) {
        tokio::join!(self.works.ready(), self.records.ready());
        let mut tracked = Vec::new();
        for record in self.records.all() {
            let Some(name) = self.author.work_of(&record.metadata.name) else { continue };
            let mut places = Vec::new();
            for entry in holdings(&record) {
                // What cannot be looked up now is looked up again by its work.
                places.extend(self.place(&entry).await.ok().flatten());
            }
            tracked.push((name.to_owned(), places));
        }
        tracked.into_iter().for_each(|(name, places)| self.tracker.track(&name, places));
    }

    async fn reconcile(&self, name: String) -> Result<Option<Duration>> {
        let work = self.works.get(&Key::new(self.namespace, &name))?;
        let record = self.records.get(&self.author.record_key(&name))?;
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
        // A work that vanished without being deleted, as from a hub that was restored, takes nothing with it.
        let Some(work) = work else {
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
        self.arrivals.wait_for(name, Vec::new());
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
        self.works.write(&Request::amend(&*work, json!({"status": status})).status()).await
    }
}
