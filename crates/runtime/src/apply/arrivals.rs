//! Wakes a failed apply when what it lacked appears. Namespaces and CRDs are watched only while
//! someone waits for one, and nothing of them is kept.

use std::collections::HashMap;
use std::sync::Arc;

use muster_api::builtin::{CRD, NAMESPACE};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::Lack;
use crate::watch::{Event, follow};
use crate::{Client, Scope};

pub struct Arrivals {
    client: Client,
    waiters: Arc<Mutex<HashMap<String, Waiter>>>,
    wake: Arc<dyn Fn(&str) + Send + Sync>,
    /// Of namespaces, and of CRDs.
    watches: Mutex<[Option<AbortOnDropHandle<()>>; 2]>,
}

#[derive(Default)]
struct Waiter {
    lacks: Vec<Lack>,
    arrived: bool,
}

impl Arrivals {
    pub fn new(client: &Client, wake: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self {
            client: client.clone(),
            waiters: Arc::default(),
            wake: Arc::new(wake),
            watches: Mutex::default(),
        }
    }

    /// Replaces what `owner` waits for. An arrival just before this call is missed, so the owner
    /// must retry once more by itself.
    pub fn wait_for(&self, owner: &str, lacks: Vec<Lack>) {
        let mut waiters = self.waiters.lock();
        if !lacks.is_empty() {
            waiters.entry(owner.into()).or_default().lacks = lacks;
        } else if waiters.remove(owner).is_none() {
            return;
        }
        for (watch, of_kinds) in self.watches.lock().iter_mut().zip([false, true]) {
            let needed = waiters
                .values()
                .flat_map(|waiter| &waiter.lacks)
                .any(|lack| (*lack == Lack::Kind) == of_kinds);
            *watch = needed.then(|| watch.take().unwrap_or_else(|| self.watch(of_kinds)));
        }
    }

    /// Whether something that `owner` waits for has appeared since it last asked.
    pub fn take_arrived(&self, owner: &str) -> bool {
        self.waiters.lock().get_mut(owner).is_some_and(|waiter| std::mem::take(&mut waiter.arrived))
    }

    fn watch(&self, of_kinds: bool) -> AbortOnDropHandle<()> {
        let (client, waiters, wake) = (self.client.clone(), self.waiters.clone(), self.wake.clone());
        let scope = Scope::all(if of_kinds { CRD } else { NAMESPACE }).metadata_only();
        let notice = move |event: Event| {
            let arrival = match event {
                // A CRD's name does not say which kind it defines, so any change to one is worth a try.
                Event::ListDone(_) | Event::Changed(_) if of_kinds => Lack::Kind,
                Event::Listed(seen) | Event::Changed(seen) if !of_kinds => Lack::Namespace(seen.key.name),
                _ => return,
            };
            for (owner, waiter) in
                waiters.lock().iter_mut().filter(|(_, waiter)| waiter.lacks.contains(&arrival))
            {
                waiter.arrived = true;
                wake(owner);
            }
        };
        AbortOnDropHandle::new(tokio::spawn(async move { match follow(&client, &scope, notice).await {} }))
    }
}
