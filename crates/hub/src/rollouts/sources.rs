//! The Secrets that sets take values from. Each is watched by name for as long as a set names it, with
//! a right that its namespace's owner has granted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc;
use muster_api::Key;
use muster_api::builtin::SECRET;
use muster_api::data::Secret;
use muster_api::names::place::{HUB_ACCOUNT, HUB_NAMESPACE};
use muster_runtime::watch::{Event, follow};
use muster_runtime::{Client, Scope};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Topic, Waker};

/// The ClusterRole to bind to the hub in a namespace whose Secrets it may deliver.
pub const ROLE: &str = "muster:secret-reader";

/// By name.
pub type Secrets = BTreeMap<String, Arc<Secret>>;
/// The Secret or why it cannot be had. `None` until the server has answered.
type Answer = Arc<Mutex<Option<Result<Arc<Secret>, String>>>>;

pub struct Sources {
    watched: Mutex<HashMap<Key, (Answer, DropGuard)>>,
    requests: mpsc::UnboundedSender<(Key, Answer, CancellationToken)>,
}

impl Sources {
    /// The future does the watching.
    pub fn new(client: &Client, waker: &Waker) -> (Self, impl Future<Output = ()>) {
        let (requests, requested) = mpsc::unbounded::<(Key, Answer, CancellationToken)>();
        let watching = requested.for_each_concurrent(None, async |(key, answer, forgotten)| {
            forgotten.run_until_cancelled(Box::pin(watch(client, &key, &answer, waker))).await;
        });
        (Self { watched: Mutex::default(), requests }, watching)
    }

    /// The Secrets, or what is wrong with one of them; `None` while an answer is on its way.
    pub fn read<'a>(
        &self,
        namespace: &str,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Option<Result<Secrets, String>> {
        let mut watched = self.watched.lock();
        let answers = names.into_iter().map(|name| {
            let (answer, _) = watched.entry(Key::new(namespace, name)).or_insert_with_key(|key| {
                let (answer, forgotten) = (Answer::default(), CancellationToken::new());
                // The receiver lives as long as the controller.
                let _ = self.requests.unbounded_send((key.clone(), answer.clone(), forgotten.clone()));
                (answer, forgotten.drop_guard())
            });
            answer.lock().clone().map(|found| Ok((name.to_owned(), found?)))
        });
        // Collected first, so that every watch is started at once.
        answers.collect::<Vec<_>>().into_iter().collect()
    }

    pub fn forget(&self, key: &Key) {
        self.watched.lock().remove(key);
    }
}

async fn watch(client: &Client, key: &Key, answer: &Answer, waker: &Waker) {
    let missing = || Err(format!("there is no Secret {key}"));
    // The decoder's own message could quote a value.
    let decode =
        |json: &str| serde_json::from_str(json).map_err(|_| format!("Secret {key} cannot be decoded"));
    let mut listed = false;
    let sink = |event: Event| {
        let found = match event {
            Event::ListStarted => return listed = false,
            Event::ListDone(_) if listed => return,
            Event::Listed(seen) | Event::Changed(seen) => {
                listed = true;
                decode(seen.json)
            }
            Event::ListDone(_) | Event::Deleted(_) => missing(),
            Event::Failed(error) if error.code() == Some(403) => Err(format!(
                "the hub may not read Secret {key}; allow it with `kubectl create rolebinding muster-secrets -n {} \
                 --clusterrole {ROLE} --serviceaccount {HUB_NAMESPACE}:{HUB_ACCOUNT}`",
                key.namespace
            )),
            Event::Failed(_) if answer.lock().is_some() => return,
            Event::Failed(error) => Err(format!("cannot read Secret {key}: {error}")),
        };
        if answer.lock().replace(found.clone()) != Some(found) {
            waker.wake(&Topic::Secret(key.clone()));
        }
    };
    match follow(client, &Scope::one(SECRET, key), sink).await {}
}
