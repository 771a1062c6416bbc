//! Counts the objects for which a condition holds, at a cost that does not grow with their number.

use muster_api::{Conditions, Object, Unread};
use muster_runtime::{Cache, Client, Scope};
use serde::Deserialize;
use tokio::sync::watch;

use crate::Result;
use crate::timing::within_limit;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Conditions,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub holding: usize,
    /// How often the condition has come to hold, and ceased to.
    pub gains: usize,
    pub losses: usize,
}

pub struct Tally {
    cache: Cache<Object<Unread, Status>>,
    counts: watch::Sender<Counts>,
}

impl Tally {
    pub fn new(client: &Client, scope: Scope, condition: &'static str) -> Self {
        let counts = watch::Sender::<Counts>::default();
        let holds = move |object: &Object<Unread, Status>| {
            let is_current = |seen| seen == object.metadata.generation;
            let found = object.status.conditions.get(condition);
            object.status.conditions.is_true(condition)
                && found.and_then(|it| it.observed_generation).is_none_or(is_current)
        };
        let cache = Cache::new(client, scope).on_change({
            let counts = counts.clone();
            move |change| match (change.old.is_some_and(holds), change.new.is_some_and(holds)) {
                (false, true) => {
                    counts.send_modify(|it| (it.holding, it.gains) = (it.holding + 1, it.gains + 1))
                }
                (true, false) => {
                    counts.send_modify(|it| (it.holding, it.losses) = (it.holding - 1, it.losses + 1))
                }
                _ => {}
            }
        });
        Self { cache, counts }
    }

    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        self.cache.during(work).await
    }

    pub fn counts(&self) -> Counts {
        *self.counts.borrow()
    }

    pub async fn until(&self, holding: usize) -> Result {
        self.until_counts(|it| it.holding >= holding).await
    }

    pub async fn until_counts(&self, check: impl FnMut(&Counts) -> bool) -> Result {
        within_limit(self.counts.subscribe().wait_for(check)).await??;
        Ok(())
    }
}
