//! The cache's contents, and the rules for merging what a watch reports with what a write returned.
//!
//! Invariant: an entry never goes back to an older version, except that a complete list overrules
//! whatever was known before it began.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_api::Key;
use serde::de::DeserializeOwned;

use crate::watch::{Event, Seen, Version};

pub(super) struct Store<T> {
    entries: BTreeMap<Key, Entry<T>>,
    index: BTreeSet<(String, Key)>,
    index_of: fn(&T) -> Option<&str>,
    /// The watch has reported everything up to here.
    watched: Version,
}

struct Entry<T> {
    uid: Box<str>,
    version: Version,
    content: Content<T>,
    source: Source,
}

enum Content<T> {
    Object(Arc<T>),
    Undecodable(Box<str>),
    /// We deleted it, and the watch has not caught up yet.
    Buried,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// Known from before the list that is under way.
    Outdated,
    Watch,
    Write,
}

pub(super) struct Delta<T> {
    pub key: Key,
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
}

impl<T> Entry<T> {
    fn object(&self) -> Option<Arc<T>> {
        match &self.content {
            Content::Object(object) => Some(object.clone()),
            _ => None,
        }
    }
}

impl<T: DeserializeOwned> Store<T> {
    pub fn new(index_of: fn(&T) -> Option<&str>) -> Self {
        Self { entries: BTreeMap::new(), index: BTreeSet::new(), index_of, watched: Version::default() }
    }

    pub fn observe(&mut self, event: Event) -> Vec<Delta<T>> {
        match event {
            Event::ListStarted => {
                self.entries.values_mut().for_each(|entry| entry.source = Source::Outdated);
                self.watched = Version::default();
                Vec::new()
            }
            Event::Listed(seen) => self.update(seen).into_iter().collect(),
            Event::ListDone(version) => {
                self.watched = version;
                let gone = |entry: &Entry<T>| match entry.source {
                    Source::Outdated => true,
                    Source::Write => entry.version <= version,
                    Source::Watch => false,
                };
                let keys: Vec<_> =
                    self.entries.iter().filter(|(_, e)| gone(e)).map(|(key, _)| key.clone()).collect();
                keys.into_iter().filter_map(|key| self.put(key, None)).collect()
            }
            Event::Changed(seen) => {
                self.watched = seen.version;
                self.update(seen).into_iter().collect()
            }
            Event::Deleted(seen) => {
                self.watched = seen.version;
                let superseded =
                    self.entries.get(&seen.key).is_some_and(|entry| entry.version > seen.version);
                if superseded { Vec::new() } else { self.put(seen.key, None).into_iter().collect() }
            }
            Event::Failed(_) => Vec::new(),
        }
    }

    /// Keeps the answer to a write, unless the watch has already told of it or of something later.
    pub fn record(&mut self, seen: Seen, object: Arc<T>) -> Option<Delta<T>> {
        let known = self.entries.get(&seen.key).map_or(self.watched, |entry| entry.version.max(self.watched));
        if !seen.version.is_after(known) {
            return None;
        }
        let (uid, content) = (seen.uid.into(), Content::Object(object));
        self.put(seen.key, Some(Entry { uid, version: seen.version, content, source: Source::Write }))
    }

    pub fn bury(&mut self, key: &Key, uid: &str) -> Option<Delta<T>> {
        let entry = self.entries.get(key).filter(|entry| &*entry.uid == uid)?;
        let buried =
            Entry { uid: uid.into(), version: entry.version, content: Content::Buried, source: entry.source };
        self.put(key.clone(), Some(buried))
    }

    fn update(&mut self, seen: Seen) -> Option<Delta<T>> {
        if let Some(entry) = self.entries.get_mut(&seen.key) {
            let same_object = *entry.uid == seen.uid;
            let buried = matches!(entry.content, Content::Buried);
            let nothing_new = match entry.source {
                Source::Outdated => {
                    same_object && !buried && seen.version == entry.version && seen.version.0 != 0
                }
                _ => (same_object && buried) || !seen.version.is_after(entry.version),
            };
            if nothing_new {
                entry.source = Source::Watch;
                return None;
            }
        }
        let content = match serde_json::from_str::<T>(seen.json) {
            Ok(object) => Content::Object(Arc::new(object)),
            Err(error) => Content::Undecodable(error.to_string().into()),
        };
        self.put(
            seen.key,
            Some(Entry { uid: seen.uid.into(), version: seen.version, content, source: Source::Watch }),
        )
    }

    fn put(&mut self, key: Key, entry: Option<Entry<T>>) -> Option<Delta<T>> {
        let exists = |entry: &Entry<T>| !matches!(entry.content, Content::Buried);
        let (new, exists_now) = (entry.as_ref().and_then(Entry::object), entry.as_ref().is_some_and(exists));
        let replaced = match entry {
            Some(entry) => self.entries.insert(key.clone(), entry),
            None => self.entries.remove(&key),
        };
        let old = replaced.as_ref().and_then(Entry::object);
        if let Some(value) = old.as_deref().and_then(self.index_of) {
            self.index.remove(&(value.to_owned(), key.clone()));
        }
        if let Some(value) = new.as_deref().and_then(self.index_of) {
            self.index.insert((value.to_owned(), key.clone()));
        }
        (exists_now || replaced.as_ref().is_some_and(exists)).then_some(Delta { key, old, new })
    }

    pub fn get(&self, key: &Key) -> Option<Result<Arc<T>, String>> {
        match &self.entries.get(key)?.content {
            Content::Object(object) => Some(Ok(object.clone())),
            Content::Undecodable(cause) => Some(Err(cause.to_string())),
            Content::Buried => None,
        }
    }

    pub fn uid(&self, key: &Key) -> Option<String> {
        self.entries
            .get(key)
            .filter(|entry| !matches!(entry.content, Content::Buried))
            .map(|entry| entry.uid.to_string())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.values().all(|entry| matches!(entry.content, Content::Buried))
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.entries.values().filter_map(Entry::object).collect()
    }

    pub fn within(&self, namespace: &str) -> Vec<Arc<T>> {
        let range =
            self.entries.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        range.filter_map(|(_, entry)| entry.object()).collect()
    }

    pub fn indexed(&self, value: &str) -> Vec<Arc<T>> {
        let range = self
            .index
            .range((value.to_owned(), Key::default())..)
            .take_while(|(indexed, _)| indexed == value);
        range.filter_map(|(_, key)| self.entries.get(key)?.object()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::{RawValue, to_raw_value};

    use super::*;

    #[derive(serde::Deserialize)]
    struct Item {
        colour: String,
    }

    fn raw(name: &str, version: u64, colour: impl serde::Serialize) -> Box<RawValue> {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": version.to_string()});
        to_raw_value(&json!({"metadata": metadata, "colour": colour})).unwrap()
    }

    struct Subject(Store<Item>);

    impl Subject {
        fn listed(items: &[(&str, u64, &str)], version: u64) -> Self {
            let mut subject = Self(Store::new(|item: &Item| Some(&item.colour)));
            subject.0.observe(Event::ListStarted);
            subject.finish_list(items, version);
            subject
        }

        fn finish_list(&mut self, items: &[(&str, u64, &str)], version: u64) -> usize {
            let listed = items.iter().map(|(name, version, colour)| {
                self.0.observe(Event::Listed(Seen::new(&raw(name, *version, colour)).unwrap())).len()
            });
            listed.sum::<usize>() + self.0.observe(Event::ListDone(Version(version))).len()
        }

        fn changed(&mut self, name: &str, version: u64, colour: impl serde::Serialize) -> usize {
            self.0.observe(Event::Changed(Seen::new(&raw(name, version, colour)).unwrap())).len()
        }

        fn deleted(&mut self, name: &str, version: u64) -> usize {
            self.0.observe(Event::Deleted(Seen::new(&raw(name, version, "")).unwrap())).len()
        }

        fn wrote(&mut self, name: &str, version: u64, colour: &str) {
            self.0.record(
                Seen::new(&raw(name, version, colour)).unwrap(),
                Arc::new(Item { colour: colour.into() }),
            );
        }

        fn colour(&self, name: &str) -> Option<String> {
            self.0.get(&Key::global(name)).map(|item| item.unwrap().colour.clone())
        }
    }

    #[test]
    fn a_write_is_seen_at_once_and_its_echo_is_no_change() {
        let mut store = Subject::listed(&[("a", 1, "red")], 5);
        store.wrote("a", 7, "blue");
        assert_eq!((store.changed("a", 6, "green"), store.changed("a", 7, "blue")), (0, 0));
        assert_eq!(store.colour("a").unwrap(), "blue");
        assert_eq!((store.0.indexed("blue").len(), store.0.indexed("red").len()), (1, 0));
    }

    #[test]
    fn a_slow_answer_does_not_bring_back_a_deleted_object() {
        let mut store = Subject::listed(&[], 5);
        store.changed("a", 6, "red");
        store.deleted("a", 7);
        store.wrote("a", 6, "red");
        assert_eq!(store.colour("a"), None);
    }

    #[test]
    fn a_slow_watch_neither_revives_what_we_deleted_nor_deletes_what_we_made_again() {
        let mut store = Subject::listed(&[("a", 1, "red"), ("b", 2, "red")], 5);
        store.0.bury(&Key::global("a"), "a");
        store.wrote("b", 9, "blue");
        assert_eq!(store.changed("a", 6, "green") + store.deleted("a", 7) + store.deleted("b", 8), 0);
        assert_eq!((store.colour("a"), store.colour("b")), (None, Some("blue".into())));
    }

    #[test]
    fn only_a_complete_list_removes_and_it_spares_later_writes() {
        let mut store = Subject::listed(&[("gone", 1, "red"), ("same", 2, "red")], 5);
        store.0.observe(Event::ListStarted);
        store.wrote("later", 11, "blue");
        assert!(store.colour("gone").is_some());
        assert_eq!(store.finish_list(&[("same", 2, "red")], 10), 1);
        assert!(store.colour("gone").is_none() && store.colour("later").is_some());
    }

    #[test]
    fn a_list_from_a_restored_server_overrules_higher_versions() {
        let mut store = Subject::listed(&[("a", 90, "new")], 100);
        store.0.observe(Event::ListStarted);
        store.finish_list(&[("a", 10, "old")], 20);
        assert_eq!(store.colour("a").unwrap(), "old");
        store.wrote("a", 21, "newer");
        assert_eq!(store.colour("a").unwrap(), "newer");
    }

    #[test]
    fn an_undecodable_object_is_not_absent_and_hides_no_other() {
        let mut store = Subject::listed(&[("a", 1, "red"), ("b", 2, "red")], 5);
        assert_eq!(store.changed("a", 6, 42), 1);
        assert!(store.0.get(&Key::global("a")).unwrap().is_err());
        assert_eq!(store.0.all().len(), 1);
    }
}
