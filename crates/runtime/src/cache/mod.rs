//! A watched collection, decoded into whatever slim type its reader needs.
//!
//! Writes made through the cache are in it as soon as they return, so a controller never decides
//! from a state older than its own last write, and their echo from the watch is not a change.

mod store;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use muster_api::{Key, Meta};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::watch;

use self::store::{Delta, Store};
use crate::client::DeleteAnswer;
use crate::waking::apart;
use crate::watch::{Event, Seen, follow};
use crate::{Client, Error, Request, Result, Scope};

pub struct Change<'a, T> {
    pub key: &'a Key,
    pub old: Option<&'a T>,
    pub new: Option<&'a T>,
    /// It was written through this cache.
    pub own: bool,
    /// It was found by a list, so it happened at some unknown earlier time.
    pub listed: bool,
}

type Handler<T> = Box<dyn Fn(Change<T>) + Send + Sync>;

pub struct Cache<T> {
    client: Client,
    scope: Scope,
    store: Mutex<Store<T>>,
    handler: Handler<T>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// When the first list ended, or the first one after the latest failure.
    since: Option<Instant>,
    failure: Option<Error>,
}

impl<T: DeserializeOwned> Cache<T> {
    pub fn new(client: &Client, scope: Scope) -> Self {
        let (store, state) = (Mutex::new(Store::new(|_| None)), watch::Sender::default());
        Self { client: client.clone(), scope, store, handler: Box::new(|_| {}), state }
    }

    /// Files each object under the value that [`Self::indexed`] looks up.
    pub fn index_by(self, index: fn(&T) -> Option<&str>) -> Self {
        Self { store: Mutex::new(Store::new(index)), ..self }
    }

    pub fn on_change(self, handler: impl Fn(Change<T>) + Send + Sync + 'static) -> Self {
        Self { handler: Box::new(handler), ..self }
    }

    /// Keeps the cache current for as long as it is polled.
    pub async fn run(&self) -> Infallible {
        let watching = Box::pin(follow(&self.client, &self.scope, |event| {
            let listed = matches!(event, Event::Listed(_) | Event::ListDone(_));
            let done = matches!(event, Event::ListDone(_));
            if let Event::Failed(error) = event {
                self.state.send_modify(|state| state.failure = Some(error.clone()));
            }
            let deltas = self.store.lock().observe(event);
            self.state.send_if_modified(|state| {
                if done && (state.failure.take().is_some() || state.since.is_none()) {
                    state.since = Some(Instant::now());
                }
                done || !deltas.is_empty()
            });
            deltas.into_iter().for_each(|delta| self.announce(delta, false, listed));
        }));
        apart(watching).await
    }

    /// Waits for the first complete list. Before it, absence from the cache means nothing.
    pub async fn ready(&self) {
        self.until(|_| Some(())).await;
    }

    /// Waits, from the first complete list on, until `check` finds what it looks for.
    pub async fn until<R>(&self, mut check: impl FnMut(&Self) -> Option<R>) -> R {
        let mut state = self.state.subscribe();
        loop {
            let listed = state.borrow_and_update().since.is_some();
            if let Some(found) = listed.then(|| check(self)).flatten() {
                return found;
            }
            // The sender is ours, so this cannot fail.
            let _ = state.changed().await;
        }
    }

    /// Why the cache is not being kept current, if it is not.
    pub fn failure(&self) -> Option<Error> {
        self.state.borrow().failure.clone()
    }

    /// Since when the cache has been kept current without a gap, if it is now.
    pub fn current_since(&self) -> Option<Instant> {
        let state = self.state.borrow();
        state.since.filter(|_| state.failure.is_none())
    }

    /// Waits until the first list has succeeded or failed.
    pub async fn first_answer(&self) -> Result<()> {
        let _ =
            self.state.subscribe().wait_for(|state| state.since.is_some() || state.failure.is_some()).await;
        self.failure().map_or(Ok(()), Err)
    }

    /// Waits until listing or watching is failing, and says why.
    pub async fn failed(&self) -> Error {
        let mut state = self.state.subscribe();
        loop {
            if let Some(error) = state.borrow_and_update().failure.clone() {
                return error;
            }
            let _ = state.changed().await;
        }
    }

    /// Keeps the cache current while `work` runs.
    pub async fn during<R>(&self, work: impl Future<Output = R>) -> R {
        tokio::select! {
            never = self.run() => match never {},
            done = work => done,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.store.lock().is_empty()
    }

    /// An object that exists but does not decode is an error, never `None`.
    pub fn get(&self, key: &Key) -> Result<Option<Arc<T>>> {
        let found = self.store.lock().get(key).transpose();
        found.map_err(|cause| Error::Undecodable {
            what: format!("{} {key}", self.scope.resource.kind),
            cause,
        })
    }

    /// Every object that decodes, in key order.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.store.lock().all()
    }

    pub fn within(&self, namespace: &str) -> Vec<Arc<T>> {
        self.store.lock().within(namespace)
    }

    pub fn indexed(&self, value: &str) -> Vec<Arc<T>> {
        self.store.lock().indexed(value)
    }

    /// Sends a request that answers with one of this cache's objects, and keeps the answer.
    pub async fn write(&self, request: &Request) -> Result<Arc<T>> {
        let reply = self.client.send(request).await?;
        let object: Arc<T> = reply.decode::<T>()?.into();
        let seen = Seen::parse(reply.text())?;
        let delta = self.store.lock().record(seen, object.clone());
        if let Some(delta) = delta {
            self.announce(delta, true, false);
        }
        Ok(object)
    }

    /// Deletes the cached object, and returns what is left of it if finalizers hold it.
    pub async fn delete(&self, key: &Key) -> Result<Option<Arc<T>>> {
        let Some(uid) = self.store.lock().uid(key) else { return Ok(None) };
        let delta = match self.client.send(&Request::delete(&self.scope.resource, key, &uid)).await {
            Ok(reply) if reply.decode::<DeleteAnswer>()?.is_pending() => {
                let (seen, object) = (Seen::parse(reply.text())?, reply.decode::<T>()?.into());
                self.store.lock().record(seen, object)
            }
            Err(error) if !error.is_not_found() => return Err(error),
            _ => self.store.lock().bury(key, &uid),
        };
        if let Some(delta) = delta {
            self.announce(delta, true, false);
        }
        self.get(key)
    }

    /// Takes a finalizer off an object that is being deleted. With its last one, the object is gone.
    pub async fn release(&self, meta: &Meta, finalizer: &str) -> Result<()> {
        if !meta.has_finalizer(finalizer) {
            return Ok(());
        }
        let (key, left) = (meta.key(), meta.finalizers_without(finalizer));
        let request = Request::merge(
            &self.scope.resource,
            &key,
            &meta.guard(json!({"metadata": {"finalizers": left}})),
        );
        if !left.is_empty() {
            return self.write(&request).await.map(drop);
        }
        self.client.send(&request).await?;
        let delta = self.store.lock().bury(&key, &meta.uid);
        delta.into_iter().for_each(|delta| self.announce(delta, true, false));
        Ok(())
    }

    fn announce(&self, Delta { key, old, new }: Delta<T>, own: bool, listed: bool) {
        (self.handler)(Change { key: &key, old: old.as_deref(), new: new.as_deref(), own, listed });
    }
}
