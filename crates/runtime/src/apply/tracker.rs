//! Watches applied objects, so that their state is known without asking and their owners are woken
//! when it changes.
//!
//! There is one watch for each kind and namespace, or one for the whole cluster once a kind has spread
//! over many namespaces. Only tracked objects are kept. Nothing is added to users' objects to find them.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use muster_api::{Key, Resource};
use muster_fleet::apply::{Known, Live};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Place;
use crate::watch::{Event, Seen, Version, follow};
use crate::{Client, Scope};

const NAMESPACES_PER_KIND: usize = 16;
/// An unused watch is closed after one to two of these, so that replacing a work does not reopen it.
const LINGER: Duration = Duration::from_secs(60);

pub struct Tracker(Arc<Shared>);

struct Shared {
    client: Client,
    wake: Box<dyn Fn(&str) + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    kinds: HashMap<Arc<Resource>, Kind>,
    owners: HashMap<Arc<str>, Vec<Place>>,
}

#[derive(Default)]
struct Kind {
    objects: HashMap<Key, Entry>,
    /// By namespace; the empty one covers them all.
    watches: HashMap<String, Watch>,
}

#[derive(Default)]
struct Entry {
    owners: Vec<Arc<str>>,
    known: Known,
    version: Version,
    /// Nothing has been heard of it since the list that is under way began.
    outdated: bool,
    /// The owners that are writing it, and whether each has missed a change meanwhile.
    writers: Vec<(Arc<str>, bool)>,
}

/// One owner's write of one object. The watch may tell of it before its answer does, so the owner is
/// woken only when this is dropped, and only for a change that the answer did not show.
pub struct Writing<'a> {
    tracker: &'a Tracker,
    owner: &'a str,
    place: &'a Place,
    answer: Option<Version>,
}

struct Watch {
    phase: watch::Sender<Phase>,
    unused: bool,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Starting,
    Current,
    Failing,
}

impl Tracker {
    pub fn new(client: &Client, wake: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { client: client.clone(), wake: Box::new(wake), state: Mutex::default() }))
    }

    /// Replaces the set of objects that `owner` cares about. Call it before writing them.
    pub fn track(&self, owner: &str, places: Vec<Place>) {
        let mut state = self.0.state.lock();
        let (owner, before) = state.owners.remove_entry(owner).unwrap_or_else(|| (owner.into(), Vec::new()));
        if before != places {
            let kept: HashSet<_> = places.iter().collect();
            for place in before.iter().filter(|place| !kept.contains(place)) {
                state.release(place, &owner);
            }
            for place in &places {
                let kind = state.kinds.entry(place.resource.clone()).or_default();
                let entry = kind.objects.entry(place.key.clone()).or_default();
                if !entry.owners.contains(&owner) {
                    entry.owners.push(owner.clone());
                }
                self.cover(kind, place);
            }
        }
        if !places.is_empty() {
            state.owners.insert(owner, places);
        }
    }

    /// What the watch knows, and whether it is working. While it fails, it knows nothing.
    pub fn known(&self, place: &Place) -> (Known, bool) {
        let state = self.0.state.lock();
        let Some(kind) = state.kinds.get(&place.resource) else { return (Known::Unknown, false) };
        let working = kind.watch(&place.key).is_some_and(|watch| *watch.phase.borrow() != Phase::Failing);
        let entry = kind.objects.get(&place.key).filter(|_| working);
        (entry.map(|entry| entry.known.clone()).unwrap_or_default(), working)
    }

    /// Waits for the first list that covers the object to succeed or fail.
    pub async fn listed(&self, place: &Place) {
        let phase = self
            .0
            .state
            .lock()
            .kinds
            .get(&place.resource)
            .and_then(|kind| Some(kind.watch(&place.key)?.phase.subscribe()));
        if let Some(mut phase) = phase {
            // An error means that a wider watch took over; the caller then reads the object itself.
            let _ = phase.wait_for(|phase| *phase != Phase::Starting).await;
        }
    }

    /// Keeps what a request returned, unless the watch knows better. Other owners are woken.
    pub fn record(&self, owner: &str, place: &Place, known: &Known) {
        let mut state = self.0.state.lock();
        let Some(entry) = state.entry(place) else { return };
        match known {
            Known::Present(live) => {
                let version = Version::parse(&live.resource_version);
                if version.is_after(entry.version) && entry.known != *known {
                    (entry.known, entry.version, entry.outdated) = (known.clone(), version, false);
                    entry
                        .owners
                        .iter()
                        .filter(|other| &***other != owner)
                        .for_each(|other| (self.0.wake)(other));
                } else if entry.known == Known::Absent {
                    // It was gone again before the answer came.
                    (self.0.wake)(owner);
                }
            }
            // A 404 has no version, so it cannot be weighed against anything the watch has said.
            Known::Absent if entry.known == Known::Unknown => entry.known = Known::Absent,
            _ => {}
        }
    }

    pub fn writing<'a>(&'a self, owner: &'a str, place: &'a Place) -> Writing<'a> {
        if let Some(entry) = self.0.state.lock().entry(place) {
            let owner = entry.owners.iter().find(|other| &***other == owner).cloned();
            entry.writers.extend(owner.map(|owner| (owner, false)));
        }
        Writing { tracker: self, owner, place, answer: None }
    }

    /// Closes watches that nothing needs.
    pub async fn run(&self) -> Infallible {
        loop {
            tokio::time::sleep(LINGER).await;
            self.0.state.lock().kinds.retain(|_, Kind { objects, watches }| {
                watches.retain(|namespace, watch| {
                    let unused = !objects.keys().any(|key| covers(namespace, key));
                    !(std::mem::replace(&mut watch.unused, unused) && unused)
                });
                !watches.is_empty()
            });
        }
    }

    fn cover(&self, kind: &mut Kind, Place { resource, key }: &Place) {
        if kind.watch(key).is_some() {
            return;
        }
        let namespace =
            if kind.watches.len() < NAMESPACES_PER_KIND { key.namespace.clone() } else { String::new() };
        if namespace.is_empty() {
            kind.watches.clear();
        }
        let task = keep_watching(
            Arc::downgrade(&self.0),
            self.0.client.clone(),
            resource.clone(),
            namespace.clone(),
        );
        let watch = Watch {
            phase: watch::Sender::new(Phase::Starting),
            unused: false,
            _task: AbortOnDropHandle::new(tokio::spawn(task)),
        };
        kind.watches.insert(namespace, watch);
    }
}

async fn keep_watching(shared: Weak<Shared>, client: Client, resource: Arc<Resource>, namespace: String) {
    let scope = Scope::all(&resource).within(&namespace);
    let sink = |event: Event| {
        let Some(shared) = shared.upgrade() else { return };
        if let Some(kind) = shared.state.lock().kinds.get_mut(&resource) {
            kind.observe(&namespace, event, &*shared.wake);
        }
    };
    match follow(&client, &scope, sink).await {}
}

fn covers(namespace: &str, key: &Key) -> bool {
    namespace.is_empty() || namespace == key.namespace
}

impl Writing<'_> {
    /// Keeps what the write returned.
    pub fn finish(mut self, known: &Known) {
        self.tracker.record(self.owner, self.place, known);
        self.answer = known.live().map(|live| Version::parse(&live.resource_version));
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        let mut state = self.tracker.0.state.lock();
        if state.entry(self.place).is_some_and(|entry| entry.end_write(self.owner, self.answer)) {
            (self.tracker.0.wake)(self.owner);
        }
    }
}

impl State {
    fn entry(&mut self, place: &Place) -> Option<&mut Entry> {
        self.kinds.get_mut(&place.resource)?.objects.get_mut(&place.key)
    }

    fn release(&mut self, place: &Place, owner: &Arc<str>) {
        let Some(kind) = self.kinds.get_mut(&place.resource) else { return };
        let Some(entry) = kind.objects.get_mut(&place.key) else { return };
        entry.owners.retain(|other| other != owner);
        if entry.owners.is_empty() {
            kind.objects.remove(&place.key);
        }
    }
}

impl Kind {
    fn watch(&self, key: &Key) -> Option<&Watch> {
        self.watches.get("").or_else(|| self.watches.get(&key.namespace))
    }

    fn observe(&mut self, namespace: &str, event: Event, wake: &dyn Fn(&str)) {
        let covered =
            self.objects.iter_mut().filter(|(key, _)| covers(namespace, key)).map(|(_, entry)| entry);
        let enter = |phase| self.watches.get(namespace).map(|watch| watch.phase.send_replace(phase));
        match event {
            Event::ListStarted => covered.for_each(|entry| entry.outdated = true),
            Event::ListDone(version) => {
                let recovered = enter(Phase::Current) == Some(Phase::Failing);
                for entry in covered {
                    if entry.outdated {
                        entry.learn(Known::Absent, version, wake);
                    }
                    if recovered {
                        entry.wake_owners(wake);
                    }
                }
            }
            Event::Failed(_) => {
                if enter(Phase::Failing) != Some(Phase::Failing) {
                    covered.for_each(|entry| entry.wake_owners(wake));
                }
            }
            Event::Listed(seen) | Event::Changed(seen) => self.update(&seen, true, wake),
            Event::Deleted(seen) => self.update(&seen, false, wake),
        }
    }

    fn update(&mut self, seen: &Seen, exists: bool, wake: &dyn Fn(&str)) {
        let Some(entry) = self.objects.get_mut(&seen.key) else { return };
        let same = seen.version == entry.version && seen.version.0 != 0;
        if exists && same && entry.known.live().is_some() {
            entry.outdated = false;
        } else if entry.outdated || same || seen.version.is_after(entry.version) {
            let present =
                || Live::parse(seen.json).map_or(Known::Unknown, |live| Known::Present(Arc::new(live)));
            entry.learn(if exists { present() } else { Known::Absent }, seen.version, wake);
        }
    }
}

impl Entry {
    fn learn(&mut self, known: Known, version: Version, wake: &dyn Fn(&str)) {
        // An owner that knew nothing is in the middle of finding out, and gets its own answer.
        if self.known != known && !(self.known == Known::Unknown && known == Known::Absent) {
            for owner in &self.owners {
                match self.writers.iter_mut().find(|(writer, _)| writer == owner) {
                    Some((_, missed)) => *missed = true,
                    None => wake(owner),
                }
            }
        }
        (self.known, self.version, self.outdated) = (known, version, false);
    }

    /// Whether the owner has missed something that its answer, if it got one, does not show.
    fn end_write(&mut self, owner: &str, answer: Option<Version>) -> bool {
        let missed = self.writers.iter().any(|(writer, missed)| &**writer == owner && *missed);
        self.writers.retain(|(writer, _)| &**writer != owner);
        self.writers.shrink_to_fit();
        missed && (self.known.live().is_none() || answer.is_none_or(|answer| self.version.is_after(answer)))
    }

    fn wake_owners(&self, wake: &dyn Fn(&str)) {
        self.owners.iter().for_each(|owner| wake(owner));
    }
}

#[test]
fn a_writer_is_woken_only_for_what_its_answer_does_not_show() {
    for (watched, answer, woken) in
        [(7, Some(7), false), (6, Some(7), false), (8, Some(7), true), (7, None, true)]
    {
        let (writer, others) = (Arc::<str>::from("writer"), std::cell::RefCell::new(String::new()));
        let mut entry = Entry {
            owners: vec![writer.clone(), "other".into()],
            writers: vec![(writer, false)],
            ..Entry::default()
        };
        let live = Live::parse(r#"{"metadata": {}}"#).unwrap();
        entry.learn(Known::Present(live.into()), Version(watched), &|owner| {
            others.borrow_mut().push_str(owner)
        });
        assert_eq!((entry.end_write("writer", answer.map(Version)), &*others.take()), (woken, "other"));
    }
}
