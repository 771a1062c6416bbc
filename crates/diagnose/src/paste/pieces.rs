//! Joins the pieces of a paste that are about the same object: its row, its description, its events.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::fields::Field;
use super::fragment::{self, kind_by_shape};
use super::lines::Line;
use super::outline::{self, Outline};
use crate::snapshot::{Event, Fields, Object};
use crate::{Snapshot, Subject, kinds};

#[derive(Default)]
pub struct Pieces {
    blocks: Vec<(Value, Vec<Event>)>,
    rows: Vec<Value>,
}

fn id_of(object: &Value) -> Subject {
    Subject::new(
        &kinds::qualified(object.text("kind"), object.text("apiVersion")),
        object.text("metadata.namespace"),
        object.text("metadata.name"),
    )
}

fn stub(id: &Subject) -> Value {
    json!({"kind": id.kind, "metadata": {"namespace": id.namespace, "name": id.name}})
}

impl Pieces {
    pub fn add_row(&mut self, row: Value) {
        self.rows.push(row);
    }

    pub fn mention(&mut self, id: &Subject) {
        if !id.name.is_empty() {
            self.blocks.push((stub(id), Vec::new()));
        }
    }

    /// `asked` is what the command above the block named. Returns the lines that belong to no object.
    pub fn add_block(&mut self, block: &[Line], asked: &Subject) -> Vec<(usize, String)> {
        let first = &block[0].text;
        let described =
            super::events::is_row(first) || Field::read(first).is_some_and(|field| field.is_described());
        let parsed = (!described).then(|| fragment::parse(block)).flatten();
        let outlines = parsed.map_or_else(
            || outline::read(block),
            |all| all.into_iter().map(|object| Outline { object, ..Outline::default() }).collect(),
        );
        let mut all_stray = Vec::new();
        for Outline { mut object, events, stray } in outlines {
            all_stray.extend(stray);
            if object.has("involvedObject") || object["kind"] == "Event" {
                let event = Event::of(&object);
                self.blocks.push((stub(&event.about), vec![event]));
                continue;
            } else if object["kind"] == "Status" {
                all_stray.push((
                    block[0].number,
                    format!("{}{}", object.text("message"), object.text("status.message")),
                ));
                continue;
            }
            let (named, own): (Vec<_>, Vec<_>) =
                events.into_iter().partition(|event| !event.about.name.is_empty());
            for mut event in named {
                if event.about.namespace.is_empty()
                    && kinds::named(&event.about.kind).is_none_or(|kind| kind.namespaced)
                {
                    event.about.namespace = asked.namespace.clone();
                }
                self.blocks.push((stub(&event.about), vec![event]));
            }
            let placed = own
                .iter()
                .find_map(|event| re!(r"^Successfully assigned (?:(\S+)/)?(\S+) to").groups(&event.message));
            let reported = own.iter().map(|event| event.about.kind.as_str()).find(|kind| !kind.is_empty());
            let shaped = Some(kind_by_shape(&object)).filter(|kind| !kind.is_empty());
            let asked_kind = Some(asked.kind.as_str())
                .filter(|kind| kinds::named(kind).is_some() || !kind.is_empty() && shaped.is_none());
            let [namespace, name] = placed.unwrap_or([&asked.namespace, &asked.name]);
            let kind = placed.map(|_| "Pod").or(asked_kind).or(shaped).or(reported).unwrap_or_default();
            let id = Subject::new(kind, namespace, name);
            if !own.is_empty() || object.entries("").next().is_some() {
                fill(&mut object, stub(&id));
                self.blocks.push((object, own));
            }
        }
        all_stray
    }

    pub fn assemble(self, snapshot: &mut Snapshot, source: &Arc<str>) {
        // By name first, since pieces agree on little else.
        let mut named: BTreeMap<String, Vec<(Value, Vec<Event>)>> = BTreeMap::new();
        // The last piece is the latest, and a description says more than a row.
        let rows = self.rows.into_iter().rev().map(|row| (row, Vec::new()));
        for (object, events) in self.blocks.into_iter().rev().chain(rows) {
            let id = id_of(&object);
            let agree = |a: &str, b: &str| a == b || !id.name.is_empty() && (a.is_empty() || b.is_empty());
            let namesakes = named.entry(id.name.clone()).or_default();
            match namesakes.iter_mut().find(|(held, _)| {
                agree(&id_of(held).kind, &id.kind) && agree(held.text("metadata.namespace"), &id.namespace)
            }) {
                Some(held) => join(held, (object, events), id.name.is_empty()),
                None => namesakes.push((object, events)),
            }
        }
        let nameless = named.remove("").unwrap_or_default();
        let mut all: Vec<_> = named.into_values().flatten().collect();
        for piece in nameless {
            match owner_of(&piece, &all) {
                Some(at) => {
                    let row = std::mem::replace(&mut all[at], piece);
                    join(&mut all[at], row, false);
                }
                None => all.push(piece),
            }
        }

        let templates: BTreeMap<_, _> = all
            .iter()
            .map(|(it, _)| (it.text("metadata.name").to_owned(), it.at("spec.template.spec").clone()))
            .collect();
        let serving: Vec<_> = all
            .iter()
            .map(|(it, _)| as_object(it))
            .filter(|it| it.holds("Ready") == Some(true))
            .map(|it| it.family().to_owned())
            .collect();
        for (mut object, events) in all {
            let (id, family) = (id_of(&object), as_object(&object).family().to_owned());
            if id.kind == "Pod" {
                // The old pods of a rollout.
                if object.text("metadata.deletionTimestamp") == "unknown"
                    && !object.has("metadata.finalizers")
                    && serving.contains(&family)
                {
                    continue;
                }
                fill(&mut object, json!({"spec": templates.get(&family)}));
            }
            snapshot.events.extend(events.into_iter().map(|event| Event {
                about: id.clone(),
                uid: String::new(),
                ..event
            }));
            snapshot.insert(object, source, true);
        }
    }
}

fn as_object(body: &Value) -> Object {
    let status = json!({"status": {"conditions": body.at("status.conditions")}});
    Object { id: id_of(body), body: status, source: "".into(), partial: true }
}

/// The one named object that a nameless piece can be about.
fn owner_of((piece, events): &(Value, Vec<Event>), all: &[(Value, Vec<Event>)]) -> Option<usize> {
    let kind = piece.text("kind");
    let of_kind: Vec<_> = all
        .iter()
        .map(|(it, _)| it)
        .enumerate()
        .filter(|(_, it)| !kind.is_empty() && it["kind"] == kind)
        .collect();
    let well =
        |pod: &Value| pod.text("status.phase") == "Succeeded" || as_object(pod).holds("Ready") == Some(true);
    let unwell: Vec<_> = of_kind.iter().copied().filter(|(_, it)| !well(it)).collect();
    // A pod that is well can have such events. Any other belongs to a pod that was not pasted.
    let mild = !piece.has("status")
        && events
            .iter()
            .all(|event| !event.warning || matches!(event.reason.as_str(), "Unhealthy" | "BackOff"));
    let candidates = if unwell.is_empty() && (mild || kind != "Pod") { of_kind } else { unwell };
    let (first, object) = candidates.first()?;
    let family = as_object(object).family().to_owned();
    candidates.iter().all(|(_, other)| as_object(other).family() == family).then_some(*first)
}

fn join(held: &mut (Value, Vec<Event>), (object, mut events): (Value, Vec<Event>), unrelated: bool) {
    let known = |condition: &&Value| {
        !unrelated && held.0.items("status.conditions").iter().any(|it| it["type"] == condition["type"])
    };
    let mut more: Vec<_> =
        object.items("status.conditions").iter().filter(|condition| !known(condition)).cloned().collect();
    if unrelated && held.0.has("status.message") && object.has("status.message") {
        more.push(json!({"message": object.at("status.message"), "reason": object.at("status.reason")}));
    }
    if let Some(Value::Array(conditions)) = held.0.pointer_mut("/status/conditions") {
        conditions.extend(more);
    } else if !more.is_empty() {
        fill(&mut held.0, json!({"status": {"conditions": more}}));
    }
    fill(&mut held.0, object);
    events.append(&mut held.1);
    held.1 = events;
}

/// Adds what `into` lacks.
fn fill(into: &mut Value, from: Value) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            from.into_iter().for_each(|(key, value)| fill(into.entry(key).or_insert(Value::Null), value))
        }
        (into, from) if into.is_null() || *into == "" => *into = from,
        _ => {}
    }
}
