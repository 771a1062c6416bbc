//! Keeps each ClusterCatalog, and each v1alpha1 Catalog, unpacked and served.
//!
//! Content is replaced only by content that was read in full, and is kept on disk, so neither a failed
//! refresh nor a restart during a registry's outage takes a catalog away.

pub mod content;
pub mod http;
mod order;
mod status;
pub mod store;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::operator::catalog::ClusterCatalog;
use muster_api::operator::names::{CATALOG_FINALIZER, label};
use muster_api::operator::v1alpha1::Catalog;
use muster_api::{Key, Kind, Meta, Object, condition};
use muster_registry::Reference;
use muster_runtime::health::Health;
use muster_runtime::{Backoff, Cache, Change, Client, Queue, Request, Result, Scope};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::content::Content;
use self::http::Shelf;
use self::order::Order;
use self::status::{Served, Standing};
use self::store::Store;
use crate::images::{Access, Images};
use crate::trouble::Trouble;
use crate::{News, Options, announce};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));

pub struct Catalogs<'a> {
    options: &'a Options,
    images: &'a Images<'a>,
    shelf: &'a Shelf,
    news: &'a News,
    queue: Queue<String>,
    current: Cache<ClusterCatalog>,
    legacy: Cache<Catalog>,
    states: Mutex<HashMap<String, State>>,
}

#[derive(Clone, Default)]
struct State {
    uid: String,
    standing: Standing,
    /// What was last asked of the registry, and when to ask again.
    asked: Option<(Order, Option<Instant>)>,
    retry: Option<Backoff>,
}

/// A catalog as an extension sees it.
pub struct Offer {
    pub name: String,
    pub priority: i32,
    pub labels: BTreeMap<String, String>,
    pub access: Access,
    /// Or why there is none, unless it is just being unpacked.
    pub content: Result<Arc<Content>, Option<String>>,
}

fn watched<Spec, Status>(client: &Client, queue: &Queue<String>, news: &News) -> Cache<Object<Spec, Status>>
where
    Object<Spec, Status>: Kind + DeserializeOwned,
{
    let (queue, news) = (queue.clone(), news.clone());
    Cache::new(client, Scope::all(<Object<Spec, Status>>::RESOURCE)).on_change(
        move |change: Change<Object<Spec, Status>>| {
            if !change.own {
                queue.add_as(change.key.name.clone(), change.listed);
                announce(&news);
            }
        },
    )
}

impl<'a> Catalogs<'a> {
    pub fn new(
        options: &'a Options,
        images: &'a Images,
        shelf: &'a Shelf,
        news: &'a News,
        client: &Client,
    ) -> Self {
        let queue = Queue::new("catalog");
        let (current, legacy) = (watched(client, &queue, news), watched(client, &queue, news));
        Self { options, images, shelf, news, queue, current, legacy, states: Mutex::default() }
    }

    pub async fn listed(&self) {
        tokio::join!(self.current.ready(), self.legacy.ready());
    }

    /// The available catalogs, by name. A ClusterCatalog hides a Catalog of the same name.
    pub fn offers(&self) -> Vec<Offer> {
        let old = self.legacy.all().into_iter().map(|old| (old.metadata.clone(), Order::of_legacy(&old)));
        let new = self.current.all().into_iter().map(|new| (new.metadata.clone(), Order::of(&new)));
        let all: BTreeMap<_, _> =
            old.chain(new).map(|(meta, order)| (meta.name.clone(), (meta, order))).collect();
        let states = self.states.lock();
        let offer = |(name, (mut meta, order)): (String, (Meta, Order))| {
            let state = states.get(&name).filter(|state| state.uid == meta.uid);
            let why = state
                .and_then(|state| state.standing.trouble.as_ref())
                .map(|trouble| trouble.message.clone());
            let content = state.and_then(|_| self.shelf.get(&name)).ok_or(why);
            meta.labels.insert(label::CATALOG_NAME.into(), name.clone());
            (order.available && !meta.is_deleting()).then_some(Offer {
                name,
                priority: order.priority,
                labels: meta.labels,
                access: order.access,
                content,
            })
        };
        all.into_iter().filter_map(offer).collect()
    }

    pub async fn run(&self, settings: &News, health: &Health, stop: &CancellationToken) {
        health.waiting("catalogs", "listing catalogs");
        let work = async {
            if stop.run_until_cancelled(self.listed()).await.is_some() {
                let (current, legacy) = (self.current.all(), self.legacy.all());
                let metas: Vec<_> = current
                    .iter()
                    .map(|new| &new.metadata)
                    .chain(legacy.iter().map(|old| &old.metadata))
                    .collect();
                self.shelf.retain(|name| metas.iter().any(|meta| meta.name == name));
                self.store().sweep(|uid| metas.iter().any(|meta| meta.uid == uid));
                health.ready("catalogs");
                self.queue.run(2, stop, |name| Box::pin(self.reconcile(name))).await;
            }
        };
        let retry_with_new_settings = async {
            let mut changes = settings.subscribe();
            while changes.changed().await.is_ok() {
                for (name, state) in self.states.lock().iter() {
                    if state.standing.trouble.is_some() {
                        self.queue.add(name.clone());
                    }
                }
                announce(self.news);
            }
        };
        tokio::select! {
            () = self.current.during(self.legacy.during(work)) => {}
            () = retry_with_new_settings => {}
        }
    }

    fn store(&self) -> Store {
        Store(self.options.store.clone())
    }

    async fn reconcile(&self, name: String) -> Result<Option<Duration>> {
        let key = Key::global(&name);
        let (current, legacy) = (self.current.get(&key)?, self.legacy.get(&key)?);
        let base = format!("{}/catalogs/{name}", self.options.address);
        if let (Some(_), Some(old)) = (&current, &legacy) {
            let hidden = Trouble::new(
                "OwnershipConflict",
                format!("a ClusterCatalog is called {name} too; delete one of them"),
            );
            self.publish_legacy(old, &Standing { trouble: Some(hidden), ..Standing::default() }, &base)
                .await?;
        }
        let (meta, order, last) = match (&current, &legacy) {
            (Some(new), _) if new.metadata.is_deleting() => {
                self.withdraw(&name);
                self.current.release(&new.metadata, CATALOG_FINALIZER).await?;
                return Ok(legacy.map(|_| Duration::from_secs(1)));
            }
            (Some(new), _) => (&new.metadata, Order::of(new), Served::of(new)),
            (_, Some(old)) if !old.metadata.is_deleting() => {
                (&old.metadata, Order::of_legacy(old), Served::of_legacy(old))
            }
            _ => {
                self.withdraw(&name);
                return Ok(None);
            }
        };
        let publish = async |standing: &Standing| match (self.current.get(&key)?, self.legacy.get(&key)?) {
            (Some(new), _)
                if (&new.metadata.uid, new.metadata.generation) == (&meta.uid, meta.generation) =>
            {
                self.publish(new, standing, &base).await
            }
            (None, Some(old))
                if (&old.metadata.uid, old.metadata.generation) == (&meta.uid, meta.generation) =>
            {
                self.publish_legacy(&old, standing, &base).await
            }
            _ => Ok(()),
        };
        if !order.available {
            self.withdraw(&name);
            return publish(&Standing::default()).await.map(|()| None);
        }

        let known = self.states.lock().get(&name).cloned();
        let mut state = match known {
            Some(state) if state.uid == meta.uid => state,
            other => {
                other.iter().for_each(|_| self.withdraw(&name));
                self.restore(meta, last).await
            }
        };
        let same = state.asked.as_ref().filter(|(asked, _)| asked.same_image(&order));
        if same.is_none()
            && state.standing.served.as_ref().is_none_or(|served| !served.is_from(&order.reference))
        {
            state.standing.trouble = None;
            publish(&Standing { unpacking: true, ..state.standing.clone() }).await?;
        }
        let due = same.is_none_or(|(asked, again)| {
            asked.poll != order.poll || again.is_some_and(|again| again <= Instant::now())
        });
        if due || state.standing.trouble.is_some() {
            let before = state.standing.clone();
            state.standing.trouble = self.refresh(meta, &order, &mut state.standing).await.err();
            let pause = match &state.standing.trouble {
                Some(_) => Some(state.retry.get_or_insert(RETRY).pause()),
                None => order.poll,
            };
            state.retry = state.retry.filter(|_| state.standing.trouble.is_some());
            state.asked = Some((order, pause.and_then(|pause| Instant::now().checked_add(pause))));
            self.states.lock().insert(name.clone(), state.clone());
            if (&before.served, &before.trouble) != (&state.standing.served, &state.standing.trouble) {
                state
                    .standing
                    .trouble
                    .iter()
                    .for_each(|trouble| tracing::warn!("catalog {name}: {}", trouble.message));
                announce(self.news);
            }
        }
        publish(&state.standing).await?;
        Ok(state
            .asked
            .and_then(|(_, again)| again)
            .map(|again| again.saturating_duration_since(Instant::now())))
    }

    /// Serves what an earlier process left on disk.
    async fn restore(&self, meta: &Meta, last: Option<Served>) -> State {
        let content = match &last {
            Some(served) => self.store().recall(&meta.uid, &served.image).await,
            None => None,
        };
        let state = State {
            uid: meta.uid.clone(),
            standing: Standing { served: last.filter(|_| content.is_some()), ..Standing::default() },
            ..State::default()
        };
        self.shelf.set(&meta.name, content.map(Arc::new));
        self.states.lock().insert(meta.name.clone(), state.clone());
        announce(self.news);
        state
    }

    async fn refresh(&self, meta: &Meta, order: &Order, standing: &mut Standing) -> Result<(), Trouble> {
        let (reference, now) =
            (Reference::parse(&order.reference)?, condition::whole_seconds(Timestamp::now()));
        let puller = self.images.puller(&order.access).await?;
        standing.polled = Some(now);
        let pinned = reference.pinned(&puller.resolve(&reference).await?.digest);
        if standing.served.as_ref().is_some_and(|served| served.image == pinned.to_string()) {
            return Ok(());
        }
        // By the name that was given, since a mirror may serve only tags.
        let image = puller.unpack(&reference).await?;
        let pinned = reference.pinned(&image.digest).to_string();
        let content = self.store().keep(&meta.uid, &pinned, image).await?;
        tracing::info!(
            "catalog {}: serving {} packages from {pinned}",
            meta.name,
            content.catalog.packages.len()
        );
        self.shelf.set(&meta.name, Some(Arc::new(content)));
        standing.served = Some(Served { image: pinned, since: now });
        Ok(())
    }

    fn withdraw(&self, name: &str) {
        self.shelf.set(name, None);
        if let Some(state) = self.states.lock().remove(name) {
            self.store().forget(&state.uid);
            announce(self.news);
        }
    }

    async fn publish(&self, mut catalog: Arc<ClusterCatalog>, standing: &Standing, base: &str) -> Result<()> {
        let meta = &catalog.metadata;
        // A name that is too long for a label can still be selected by one.
        let name = Some(meta.name.as_str()).filter(|name| name.len() <= 63);
        if !meta.has_finalizer(CATALOG_FINALIZER) || meta.label(label::CATALOG_NAME) != name {
            let patch = json!({"metadata": {"finalizers": meta.finalizers_with(CATALOG_FINALIZER), "labels": {label::CATALOG_NAME: name}}});
            catalog = self.current.write(&Request::amend(&catalog, patch)).await?;
        }
        let status = status::of(&catalog, standing, base, Timestamp::now());
        if status != catalog.status {
            let whole = json!({"conditions": status.conditions, "resolvedSource": status.resolved_source, "urls": status.urls, "lastUnpacked": status.last_unpacked});
            self.current.write(&Request::amend(&catalog, json!({"status": whole})).status()).await?;
        }
        Ok(())
    }

    async fn publish_legacy(&self, catalog: &Catalog, standing: &Standing, base: &str) -> Result<()> {
        let status = status::of_legacy(catalog, standing, base, Timestamp::now());
        if status != catalog.status {
            let mut whole = json!(status);
            (whole["contentURL"], whole["resolvedSource"]) =
                (whole["contentURL"].take(), json!(status.resolved_source));
            self.legacy.write(&Request::amend(catalog, json!({"status": whole})).status()).await?;
        }
        Ok(())
    }
}
