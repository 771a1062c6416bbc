//! Installs, maintains, upgrades and removes ClusterExtensions.

mod adoption;
mod choice;
mod dependencies;
mod maintain;
mod preflight;
mod prepare;
mod progress;
mod record;
mod removal;
mod rights;
mod status;
mod wishes;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::operator::extension::ClusterExtension;
use muster_api::operator::names::EXTENSION_FINALIZER;
use muster_api::{Key, Kind, OwnerReference};
use muster_fleet::apply::Memo;
use muster_runtime::apply::{Arrivals, Engine, Place, Tracker};
use muster_runtime::collect::Inquiry;
use muster_runtime::health::Health;
use muster_runtime::{Backoff, Cache, Client, Error, Queue, Request, Result, Scope};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::dependencies::served as served_apis;
use self::record::{Bundle, Record};
use self::status::Report;
use crate::catalogs::Catalogs;
use crate::images::Images;
use crate::trouble::{INVALID_CONFIGURATION, Stage, Trouble};
use crate::vault::Vault;
use crate::{MANAGER, News, Options};

pub struct Extensions<'a> {
    client: &'a Client,
    options: &'a Options,
    images: &'a Images<'a>,
    catalogs: &'a Catalogs<'a>,
    news: &'a News,
    queue: Queue<String>,
    cache: Cache<ClusterExtension>,
    engine: Engine,
    tracker: Tracker,
    arrivals: Arrivals,
    inquiry: Inquiry,
    memories: Mutex<HashMap<String, Memory>>,
}

/// What is remembered of one extension between rounds. All of it can be read or worked out again.
#[derive(Default)]
struct Memory {
    uid: String,
    record: Record,
    /// What somebody else installed, until it has been taken over.
    inherited: Option<Bundle>,
    /// The objects of the current release, with the chunks that they came from.
    objects: (Vec<String>, Vec<Value>),
    memos: HashMap<Place, Memo>,
    pruned: bool,
    setback: Option<progress::Setback>,
    apply_retry: Option<Backoff>,
    failing_since: Option<Instant>,
    ready_since: Option<Instant>,
    /// This process has changed the release, so the published health may be that of another.
    changed: bool,
}

/// Whose rights an extension's objects are written with.
struct Actor {
    account: Option<Key>,
    client: Client,
    engine: Engine,
}

impl Actor {
    fn new(client: &Client, account: Option<Key>) -> Self {
        let user = |key: &Key| client.acting_as(&key.user());
        let client = account.as_ref().map_or_else(|| client.clone(), user);
        Self { account, engine: Engine::new(&client), client }
    }
}

/// One look at one extension.
struct Round<'a> {
    all: &'a Extensions<'a>,
    extension: Arc<ClusterExtension>,
    owner: OwnerReference,
    actor: Actor,
}

impl<'a> Extensions<'a> {
    pub fn new(
        client: &'a Client,
        options: &'a Options,
        images: &'a Images,
        catalogs: &'a Catalogs,
        news: &'a News,
    ) -> Self {
        let queue = Queue::new("extension");
        let waker = || {
            let queue = queue.clone();
            move |name: &str| queue.add(name.to_owned())
        };
        let cache = Cache::new(client, Scope::all(ClusterExtension::RESOURCE)).on_change({
            let queue = queue.clone();
            move |change| {
                if !change.own {
                    queue.add_as(change.key.name.clone(), change.listed);
                }
            }
        });
        let (engine, tracker, arrivals) =
            (Engine::new(client), Tracker::new(client, waker()), Arrivals::new(client, waker()));
        let inquiry = Inquiry::new(client, waker());
        Self {
            client,
            options,
            images,
            catalogs,
            news,
            queue,
            cache,
            engine,
            tracker,
            arrivals,
            inquiry,
            memories: Mutex::default(),
        }
    }

    pub async fn run(&self, health: &Health, stop: &CancellationToken) {
        health.waiting("extensions", "listing ClusterExtensions");
        let work = async {
            let listed = async { tokio::join!(self.cache.ready(), self.catalogs.listed()) };
            if stop.run_until_cancelled(listed).await.is_some() {
                health.ready("extensions");
                self.queue.run(4, stop, |name| Box::pin(self.reconcile(name))).await;
            }
        };
        let pass_on_news = async {
            let mut news = self.news.subscribe();
            while news.changed().await.is_ok() {
                self.cache
                    .all()
                    .iter()
                    .for_each(|extension| self.queue.add_as(extension.metadata.name.clone(), true));
            }
        };
        tokio::select! {
            () = self.cache.during(work) => {}
            () = pass_on_news => {}
            () = self.inquiry.run(stop) => {}
            never = self.tracker.run() => match never {},
        }
    }

    fn stop_watching(&self, name: &str) {
        self.tracker.track(name, Vec::new());
        self.arrivals.wait_for(name, Vec::new());
        self.inquiry.keep_only(name, &[]);
    }

    async fn reconcile(&self, name: String) -> Result<Option<Duration>> {
        let memory = self.memories.lock().remove(&name);
        let Some(mut extension) = self.cache.get(&Key::global(&name))? else {
            self.stop_watching(&name);
            return Ok(None);
        };
        let meta = &extension.metadata;
        if !meta.is_deleting() && !meta.has_finalizer(EXTENSION_FINALIZER) {
            let patch = json!({"metadata": {"finalizers": meta.finalizers_with(EXTENSION_FINALIZER)}});
            extension = self.cache.write(&Request::amend(&extension, patch)).await?;
        }
        let (resource, uid) = (ClusterExtension::RESOURCE, extension.metadata.uid.clone());
        let memory = memory.filter(|memory| memory.uid == uid);
        let round = Round {
            all: self,
            owner: OwnerReference {
                api_version: resource.api_version(),
                kind: resource.kind.to_string(),
                name: name.clone(),
                uid,
                controller: Some(true),
                block_owner_deletion: None,
            },
            actor: Actor::new(
                self.client,
                extension.spec.account().map(|account| Key::new(&extension.spec.namespace, account)),
            ),
            extension,
        };
        if round.extension.metadata.is_deleting() {
            return round.uninstall().await;
        }
        // After an error the memory is dropped, since a write may have happened without its answer arriving.
        match round.run(memory).await {
            Ok((memory, report, pause)) => {
                self.memories.lock().insert(name, memory);
                round.publish(&report).await.map(|()| pause)
            }
            Err(error) if error.is_conflict() || error.is_outage() => Err(error),
            Err(error) => {
                let cause = if matches!(error, Error::Undecodable { .. }) {
                    "RecordUnreadable"
                } else {
                    "ApiServerError"
                };
                let trouble = if name.len() > 63 {
                    Trouble::new(INVALID_CONFIGURATION, "the name must have at most 63 characters")
                } else {
                    Trouble::new(cause, &error)
                };
                round
                    .publish(&Report {
                        unreadable: true,
                        trouble: Some(trouble.at(Stage::Resolving)),
                        ..Report::default()
                    })
                    .await?;
                Err(error)
            }
        }
    }
}

impl Round<'_> {
    fn vault(&self) -> Vault<'_> {
        Vault { client: self.all.client, owner: &self.owner, kind: "extension" }
    }

    async fn run(&self, memory: Option<Memory>) -> Result<(Memory, Report, Option<Duration>)> {
        let mut memory = match memory {
            Some(memory) => memory,
            None => {
                let record = self.vault().load().await?;
                let inherited = if record.installed.is_some() {
                    None
                } else {
                    adoption::inherited(self.all.client, &self.extension).await?
                };
                Memory { uid: self.owner.uid.clone(), record, inherited, ..Memory::default() }
            }
        };
        let (report, pause) = self.advance(&mut memory).await?;
        Ok((memory, report, pause))
    }

    async fn publish(&self, report: &Report) -> Result<()> {
        let meta = &self.extension.metadata;
        // If the spec has changed meanwhile, another round is due, and will report on that.
        let same = |latest: &Arc<ClusterExtension>| {
            (&latest.metadata.uid, latest.metadata.generation) == (&meta.uid, meta.generation)
        };
        let Some(latest) = self.all.cache.get(&meta.key())?.filter(same) else { return Ok(()) };
        let status = status::of(&latest, report, Timestamp::now());
        if status != latest.status {
            let patch = json!({"status": {"conditions": status.conditions, "install": status.install}});
            self.all.cache.write(&Request::amend(&latest, patch).status()).await?;
        }
        Ok(())
    }
}
