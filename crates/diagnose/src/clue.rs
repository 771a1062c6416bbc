//! One message, with what is known of where it was said.

use std::cell::Cell;

use serde_json::Value;

use crate::finding::namespace_flag;
use crate::graph::Graph;
use crate::snapshot::{Fields, Object};
use crate::symptom::pod::ailing;
use crate::text::{Pattern, clip};
use crate::verdict::Verdict;
use crate::{Cause, Subject};

const EVIDENCE_BYTES: usize = 1500;
const QUOTE_BYTES: usize = 440;

/// Whom a rule is looking at.
#[derive(Clone, Copy)]
pub struct Scene<'g, 'a> {
    pub graph: &'g Graph<'a>,
    pub object: Option<&'a Object>,
    /// Empty if it is not known.
    pub container: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// An event, a condition or a container's state: Kubernetes or a controller speaking about an object.
    Status,
    /// A container's log: any program, saying anything.
    Log,
    /// A pasted line, which may be either.
    Paste,
}

pub struct Clue<'g, 'a> {
    pub scene: Scene<'g, 'a>,
    pub origin: Origin,
    pub source: String,
    /// On one line, with credentials masked.
    pub text: String,
    pub reason: String,
    /// The text and then its reason, in lower case.
    pub lower: String,
    /// How often it was said, or 0 if that is not known.
    pub count: i64,
    /// Where in the text the last phrase was found.
    hit: Cell<usize>,
}

impl<'g, 'a> Scene<'g, 'a> {
    pub fn of(graph: &'g Graph<'a>, object: Option<&'a Object>) -> Self {
        let worst =
            object.filter(|object| object.is("Pod")).and_then(|pod| ailing(graph, pod).first().copied());
        Self { graph, object, container: worst.map_or("", |status| status.text("name")) }
    }

    pub fn within(self, container: &'a str) -> Self {
        if container.is_empty() { self } else { Self { container, ..self } }
    }

    pub fn id(&self) -> Subject {
        self.object.map(|object| object.id.clone()).unwrap_or_default()
    }

    pub fn pod(&self) -> Option<&'a Object> {
        self.object.filter(|object| object.is("Pod"))
    }

    pub fn namespace(&self) -> &'a str {
        self.object.map_or("", |object| &object.id.namespace)
    }

    /// ` -n NAMESPACE`, or nothing.
    pub fn flag(&self) -> String {
        namespace_flag(self.namespace())
    }

    /// The container's spec. Null if the input lacks it.
    pub fn spec(&self) -> &'a Value {
        let all: Vec<_> = self.object.into_iter().flat_map(Object::containers).collect();
        let only = all.first().filter(|_| self.container.is_empty() || all.len() == 1);
        all.iter()
            .find(|container| container["name"] == self.container)
            .or(only)
            .copied()
            .unwrap_or(&Value::Null)
    }

    pub fn status(&self) -> &'a Value {
        let mut all = self.object.into_iter().flat_map(Object::container_statuses);
        all.find(|status| status.text("name") == self.container).unwrap_or(&Value::Null)
    }

    pub fn image(&self) -> &'a str {
        Some(self.spec().text("image"))
            .filter(|image| !image.is_empty())
            .unwrap_or(self.status().text("image"))
    }

    /// `container api`, or `its container`.
    pub fn container_name(&self) -> String {
        match Some(self.container).filter(|name| !name.is_empty()).unwrap_or(self.spec().text("name")) {
            "" => "its container".into(),
            name => format!("container {name}"),
        }
    }

    /// A detail from the object's other events and its logs, or from anywhere in the paste.
    pub fn nearby(&self, pattern: &Pattern) -> Option<String> {
        let events = self
            .object
            .into_iter()
            .flat_map(|object| self.graph.held_events(object))
            .rev()
            .map(|event| &event.message);
        let logs = self.object.into_iter().flat_map(|object| self.graph.logs(object, self.container));
        let lines = logs.flat_map(|log| log.lines.iter().rev()).map(|(_, line)| line);
        let mut said =
            events.chain(lines).chain([&self.graph.snapshot.pasted]).filter(|text| pattern.is_match(text));
        // The text is cleaned before a part is taken, since a credential is known by what stands around it.
        said.find_map(|text| pattern.find(&self.graph.clean(text)).map(str::to_owned))
    }

    pub fn clue(
        self,
        origin: Origin,
        source: String,
        reason: &str,
        message: &str,
        count: i64,
    ) -> Clue<'g, 'a> {
        let text = self.graph.clean(if message.trim().is_empty() { reason } else { message });
        let lower = format!("{text} [{reason}]").to_ascii_lowercase();
        Clue { scene: self, origin, source, text, reason: reason.into(), lower, count, hit: Cell::new(0) }
    }
}

impl Clue<'_, '_> {
    /// The gate of a rule: one of these lower-case phrases must be there.
    pub fn any(&self, phrases: &[&str]) -> Option<()> {
        self.place_of(phrases).map(|at| self.hit.set(at))
    }

    pub fn has(&self, phrases: &[&str]) -> bool {
        self.place_of(phrases).is_some()
    }

    /// A phrase counts where a word starts, in CamelCase too: `ModuleNotFound` does not say `ENOTFOUND`.
    fn place_of(&self, phrases: &[&str]) -> Option<usize> {
        let written = |at: usize| match at.checked_sub(self.text.len() + " [".len()) {
            Some(at) => self.reason.as_bytes().get(at),
            None => self.text.as_bytes().get(at),
        };
        let starts_word = |at: &usize| match (at.checked_sub(1).and_then(written), written(*at)) {
            (Some(before), Some(first)) => !before.is_ascii_alphabetic() || !first.is_ascii_lowercase(),
            _ => true,
        };
        let places = |phrase: &&str| self.lower.match_indices(*phrase).map(|(at, _)| at).find(starts_word);
        // Asking whether it is there at all is several times quicker than asking where.
        phrases.iter().filter(|phrase| self.lower.contains(**phrase)).find_map(places)
    }

    pub fn lacks(&self, phrases: &[&str]) -> Option<()> {
        (!self.has(phrases)).then_some(())
    }

    /// The pattern's first group, or nothing.
    pub fn find(&self, pattern: &Pattern) -> &str {
        pattern.find(&self.text).unwrap_or_default()
    }

    /// A pod that the message itself names, as those of controllers and installers do.
    pub fn named_pod(&self) -> Option<Subject> {
        let key = re!(
            r#"(?i)\bpods?(?: |=|/)"(?:([a-z0-9-]+)/)?([a-z0-9][a-z0-9.-]*)(?:_([a-z0-9-]+)\([^"]*)?"(?: -n "([a-z0-9-]+)")?"#
        );
        let [before, name, after, flag] = self.has(&["pod"]).then(|| key.groups(&self.text)).flatten()?;
        let namespace = [before, after, flag].into_iter().find(|namespace| !namespace.is_empty());
        self.scene
            .pod()
            .is_none_or(|pod| pod.id.name != name)
            .then(|| Subject::new("Pod", namespace.unwrap_or_default(), name))
    }

    pub fn verdict(&self, cause: Cause, what: impl Into<String>, remedy: impl Into<String>) -> Verdict {
        Verdict::new(cause, what, remedy)
            .quoting(&self.excerpt(QUOTE_BYTES))
            .because(&self.source, self.excerpt(EVIDENCE_BYTES))
    }

    /// The text, or if that is too long the part around the phrase that the rule found.
    pub fn excerpt(&self, limit: usize) -> String {
        let (text, hit) = (&self.text, self.hit.get());
        if text.len() <= limit || hit >= text.len() {
            return clip(text, limit);
        }
        let start = text.floor_char_boundary(hit.saturating_sub(limit * 2 / 5).min(text.len() - limit));
        let end = text.floor_char_boundary(start + limit);
        // Whole words only.
        let start = if start == 0 {
            0
        } else {
            text[start..hit.max(start)].find(' ').map_or(start, |at| start + at + 1)
        };
        let end =
            if end == text.len() { end } else { text[start..end].rfind(' ').map_or(end, |at| start + at) };
        format!(
            "{}{}{}",
            if start > 0 { "… " } else { "" },
            &text[start..end],
            if end < text.len() { " …" } else { "" }
        )
    }
}
