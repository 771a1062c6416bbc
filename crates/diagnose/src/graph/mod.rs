//! A snapshot with its indexes. Every lookup that the snapshot cannot answer is noted as a [`Want`].

mod links;
mod services;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use muster_api::LabelSelector;
use serde_json::Value;

pub use self::services::Backends;
use crate::snapshot::{Event, Fields, Log, Object};
use crate::text::{redact_with, sentence};
use crate::{Snapshot, Subject, Want};

pub struct Graph<'a> {
    pub snapshot: &'a Snapshot,
    /// By the owner's kind and name.
    owned: HashMap<(&'a str, &'a str), Vec<&'a Object>>,
    by_namespace: HashMap<&'a str, Vec<&'a Object>>,
    by_node: HashMap<&'a str, Vec<&'a Object>>,
    /// By the kind and name of what they are about, oldest first.
    events: HashMap<(&'a str, &'a str), Vec<&'a Event>>,
    logs: HashMap<&'a str, Vec<&'a Log>>,
    /// A value that is also an object's name is no secret, and masking it would hide that name.
    masks: BTreeSet<String>,
    wants: RefCell<BTreeSet<Want>>,
    all_well: Cell<Option<bool>>,
}

#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    Found(&'a Object),
    Absent,
    NotCollected,
}

impl<'a> Lookup<'a> {
    pub fn found(self) -> Option<&'a Object> {
        if let Self::Found(object) = self { Some(object) } else { None }
    }

    pub fn is_absent(self) -> bool {
        matches!(self, Self::Absent)
    }
}

impl<'a> Graph<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (owned, by_namespace, by_node, events, logs, wants, all_well) = Default::default();
        let masks = snapshot.secrets.clone();
        let mut graph = Self { snapshot, owned, by_namespace, by_node, events, logs, masks, wants, all_well };
        for object in snapshot.objects.values() {
            for owner in object.items("metadata.ownerReferences") {
                graph.owned.entry((owner.text("kind"), owner.text("name"))).or_default().push(object);
            }
            graph.by_namespace.entry(&object.id.namespace).or_default().push(object);
            if object.is("Pod") {
                graph.by_node.entry(object.text("spec.nodeName")).or_default().push(object);
            }
            graph.masks.remove(&object.id.name);
            graph.masks.remove(&object.id.namespace);
        }
        for event in &snapshot.events {
            graph.events.entry((&event.about.kind, &event.about.name)).or_default().push(event);
        }
        for events in graph.events.values_mut() {
            events.sort_by_key(|event| (event.last, (snapshot.pasted.is_empty()).then_some(&event.message)));
        }
        for log in &snapshot.logs {
            graph.logs.entry(&log.about.name).or_default().push(log);
        }
        graph.logs.values_mut().for_each(|logs| logs.sort_by_key(|log| (log.previous, &log.source)));
        graph
    }

    pub fn into_wants(self) -> BTreeSet<Want> {
        self.wants.into_inner()
    }

    /// Whether the snapshot has all of it.
    pub fn want(&self, want: Want) -> bool {
        let covered = self.snapshot.covers(&want);
        if !covered {
            self.wants.borrow_mut().insert(want);
        }
        covered
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Lookup<'a> {
        let objects = &self.snapshot.objects;
        let exact = objects.get(&Subject::new(kind, namespace, name));
        // A paste often leaves namespaces out.
        let loosely = || {
            let mut named = self.held(kind, "").filter(|object| object.id.name == name);
            named.find(|object| namespace.is_empty() || object.id.namespace.is_empty())
        };
        match exact.or_else(|| self.is_paste().then(loosely).flatten()) {
            Some(object) => Lookup::Found(object),
            None if name.is_empty() => Lookup::NotCollected,
            None if self.want(Want::some(kind, namespace, name, "")) => Lookup::Absent,
            None => Lookup::NotCollected,
        }
    }

    /// What the snapshot has of a kind, without asking for more. An empty namespace means all.
    pub fn held(&self, kind: &str, namespace: &str) -> impl Iterator<Item = &'a Object> + use<'a> {
        let narrow = !namespace.is_empty() && !self.is_paste();
        let (start, namespace) =
            (Subject::new(kind, if narrow { namespace } else { "" }, ""), namespace.to_owned());
        let from = self.snapshot.objects.range(&start..).map(|(_, object)| object);
        from.take_while(move |object| {
            object.id.kind == start.kind && (!narrow || object.id.namespace == start.namespace)
        })
        .filter(move |object| same_namespace(&object.id.namespace, &namespace))
    }

    pub fn list(&self, kind: &str, namespace: &str) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.want(Want::all(kind, namespace));
        self.held(kind, namespace)
    }

    pub fn labelled(&self, kind: &str, namespace: &str, key: &str, value: &str) -> Vec<&'a Object> {
        self.want(Want::some(kind, namespace, "", &format!("{key}={value}")));
        self.held(kind, namespace).filter(|object| object.label(key) == value).collect()
    }

    /// The objects that a selector matches, and whether those are known to be all.
    pub fn selected(&self, kind: &str, namespace: &str, selector: &Value) -> (Vec<&'a Object>, bool) {
        if selector.entries("").next().is_none() {
            return (Vec::new(), false);
        }
        let complete = self.want(Want::some(kind, namespace, "", &query(selector)));
        (self.held(kind, namespace).filter(|object| selects(selector, object)).collect(), complete)
    }

    pub fn owned_by(&self, owner: &Object) -> impl Iterator<Item = &'a Object> + use<'a> {
        let kind = owner.id.kind.split('.').next().unwrap_or_default();
        let owned: &HashMap<(&str, &str), Vec<&'a Object>> = &self.owned;
        let children = owned.get(&(kind, owner.id.name.as_str())).into_iter().flatten().copied();
        children
            .filter(|child| same_namespace(&child.id.namespace, &owner.id.namespace))
            .collect::<Vec<_>>()
            .into_iter()
    }

    /// Its owner, if the snapshot has that.
    pub fn owner_of(&self, object: &Object) -> Option<&'a Object> {
        let (kind, name) = object.owner()?;
        [&object.id.namespace, ""]
            .iter()
            .find_map(|namespace| self.snapshot.objects.get(&Subject::new(kind, namespace, name)))
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &'a Object> {
        self.by_namespace.get(namespace).into_iter().flatten().copied()
    }

    /// The pods that hold a place on a node.
    pub fn on_node(&self, node: &str) -> impl Iterator<Item = &'a Object> {
        let pods = self.by_node.get(node).filter(|_| !node.is_empty()).into_iter().flatten().copied();
        pods.filter(|pod| !matches!(pod.text("status.phase"), "Succeeded" | "Failed"))
    }

    /// Oldest first, without those of an earlier object of the same name.
    pub fn events(&self, object: &Object) -> Vec<&'a Event> {
        self.want(Want::Events(object.id.clone()));
        self.held_events(object)
    }

    pub fn held_events(&self, object: &Object) -> Vec<&'a Event> {
        let (id, uid) = (&object.id, object.text("metadata.uid"));
        let events: &HashMap<(&str, &str), Vec<&'a Event>> = &self.events;
        let about = events.get(&(id.kind.as_str(), id.name.as_str())).into_iter().flatten().copied();
        about
            .filter(|event| same_namespace(&event.about.namespace, &id.namespace))
            .filter(|event| {
                uid.is_empty() || event.uid.is_empty() || event.uid == uid || event.uid == id.name
            })
            .collect()
    }

    /// The current log first. An empty container means all of them.
    pub fn logs(&self, pod: &Object, container: &str) -> Vec<&'a Log> {
        let logs = self
            .logs
            .get(pod.id.name.as_str())
            .filter(|_| !pod.id.name.is_empty())
            .into_iter()
            .flatten()
            .copied();
        logs.filter(|log| {
            log.about.kind == pod.id.kind && same_namespace(&log.about.namespace, &pod.id.namespace)
        })
        .filter(|log| container.is_empty() || log.container.is_empty() || log.container == container)
        .collect()
    }

    /// Asks `judge` once. While that runs the answer is no, since judging one object may ask again.
    pub fn is_all_well(&self, judge: impl FnOnce() -> bool) -> bool {
        if self.all_well.get().is_none() {
            self.all_well.set(Some(false));
            self.all_well.set(Some(judge()));
        }
        self.all_well.get() == Some(true)
    }

    pub fn is_paste(&self) -> bool {
        !self.snapshot.pasted.is_empty()
    }

    /// Whether something that began at `since` is less than `seconds` old. In a paste nothing is: the
    /// time is not known there, and nobody pastes what they have not waited for.
    pub fn is_recent(&self, since: Option<Timestamp>, seconds: i64) -> bool {
        self.age(since).is_some_and(|age| age < seconds)
    }

    /// In seconds. The newest time in a few saved objects says little of when they were saved, so it counts
    /// only where events or nodes keep it current.
    pub fn age(&self, since: Option<Timestamp>) -> Option<i64> {
        let current = !self.snapshot.events.is_empty() || self.held("Node", "").next().is_some();
        let now = self.snapshot.now.filter(|_| self.snapshot.live || current && !self.is_paste())?;
        Some(now.as_second() - since?.as_second())
    }

    /// Text from the cluster, made fit to be shown.
    pub fn clean(&self, text: &str) -> String {
        sentence(&redact_with(&crate::text::plain(text), &self.masks))
    }
}

fn same_namespace(a: &str, b: &str) -> bool {
    a == b || a.is_empty() || b.is_empty()
}

/// A label selector, or the plain map that Services have.
pub fn selects(selector: &Value, object: &Object) -> bool {
    let equal =
        |labels: &Value| labels.entries("").all(|(key, value)| object.at("metadata.labels")[key] == *value);
    if selector.has("matchExpressions") {
        let parsed = serde_json::from_value::<LabelSelector>(selector.clone());
        parsed.is_ok_and(|selector| selector.matches(&object.labels()) == Ok(true))
    } else {
        equal(selector.get("matchLabels").unwrap_or(selector))
    }
}

/// The part of a selector that narrows a list, as `a=b,c=d`.
pub fn query(selector: &Value) -> String {
    let labels = selector.get("matchLabels").unwrap_or(selector).entries("");
    labels.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?))).collect::<Vec<_>>().join(",")
}
