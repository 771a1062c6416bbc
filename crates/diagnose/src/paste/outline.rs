//! Reads `describe` output, and YAML that no longer parses, by what its keys mean.
//!
//! Indentation is used where it has survived. Where it has not, a section lasts until a key comes that
//! opens another or cannot belong to it.

mod draft;

use serde_json::Value;

use self::draft::Draft;
use super::events;
use super::fields::Field;
use super::lines::Line;
use crate::snapshot::Event;

#[derive(Default)]
pub struct Outline {
    pub object: Value,
    pub events: Vec<Event>,
    /// Lines that were not understood, and may be messages.
    pub stray: Vec<(usize, String)>,
}

/// A field, with the lines that continue its value.
pub struct Entry<'l> {
    field: Field<'l>,
    more: Vec<&'l str>,
    number: usize,
}

pub fn read(block: &[Line]) -> Vec<Outline> {
    let indents: Vec<_> = block
        .iter()
        .filter_map(|line| Field::read(&line.text))
        .map(|field| field.indent - 2 * usize::from(field.dash && field.indent >= 2))
        .collect();
    let indented = indents.iter().min() != indents.iter().max();
    let margin = indents.iter().min().copied().unwrap_or(0);
    let starts = (1..block.len()).filter(|at| starts_another(&block[at - 1..], margin, indented));
    let bounds: Vec<_> = std::iter::once(0).chain(starts).chain([block.len()]).collect();
    bounds.windows(2).map(|pair| one(&block[pair[0]..pair[1]], indented)).collect()
}

/// Whether the second of these lines is the first of another object.
fn starts_another(lines: &[Line], margin: usize, indented: bool) -> bool {
    let field = |at: usize| lines.get(at).and_then(|line| Field::read(&line.text));
    let is = |at, keys: &[&str]| field(at).is_some_and(|field| keys.contains(&field.written));
    let outermost = field(1).is_some_and(|field| field.indent <= margin + 2 * usize::from(field.dash));
    let heads = [
        "Labels",
        "Priority",
        "Node",
        "Selector",
        "CreationTimestamp",
        "StorageClass",
        "Roles",
        "Service Account",
    ];
    lines[1].text.trim() == "---"
        || outermost
            && is(1, &["Name"])
            && (indented || is(2, &heads) || is(2, &["Namespace"]) && is(3, &heads))
        || outermost && is(1, &["apiVersion"]) && is(2, &["kind"]) && is(3, &["metadata"])
}

fn one(lines: &[Line], indented: bool) -> Outline {
    let mut outline = Outline::default();
    let mut entries: Vec<Entry> = Vec::new();
    let mut after_event = false;
    for line in lines.iter().filter(|line| !line.text.trim().is_empty()) {
        let text = line.text.as_str();
        if let Some(event) = events::is_row(text).then(|| events::read(text)).flatten() {
            outline.events.push(event);
            after_event = true;
            continue;
        }
        let field = Field::read(text);
        let in_message = entries.last().filter(|last| last.field.key == "message").is_some_and(|last| {
            field.as_ref().is_none_or(|field| {
                !field.is_known() && (!indented || field.indent >= last.field.indent)
                    || indented && field.indent > last.field.indent
            })
        });
        match (field, outline.events.last_mut(), entries.last_mut()) {
            (field, Some(event), _)
                if after_event
                    && field
                        .as_ref()
                        .is_none_or(|field| !field.is_known() || indented && field.indent > 0) =>
            {
                event.message.extend([" ", text.trim()]);
            }
            (Some(field), ..) if !in_message => {
                entries.push(Entry { field, more: Vec::new(), number: line.number });
                after_event = false;
            }
            (.., Some(last)) => last.more.push(text.trim()),
            _ => outline.stray.push((line.number, text.trim().into())),
        }
    }
    let mut draft = Draft::new(indented);
    for (at, entry) in entries.iter().enumerate() {
        let understood = draft.take(entry, entries.get(at + 1).map(|next| &next.field));
        // Where line breaks are lost, a message can end up behind any key.
        let overlong = !indented
            && !matches!(
                entry.field.key.as_str(),
                "message" | "conditions" | "annotations" | "args" | "command"
            )
            && crate::text::log::is_error(&entry.text());
        if (!understood || overlong) && entry.text().split_whitespace().count() >= 4 {
            outline.stray.push((entry.number, format!("{}: {}", entry.field.written, entry.text())));
        }
    }
    outline.object = draft.finish();
    outline
}

impl Entry<'_> {
    /// The whole value, without YAML's and JSON's quoting.
    fn text(&self) -> String {
        let literal = self.field.value.starts_with('|');
        let first = re!(r"^[|>][+-]?(?:\s+|$)").replace(self.field.value, "");
        let joined = std::iter::once(first.as_str())
            .chain(self.more.iter().copied())
            .collect::<Vec<_>>()
            .join(if literal { "\n" } else { " " });
        let bare = joined.trim().trim_end_matches([',', '}', ']', ' ']);
        match bare.strip_prefix('\'').map(|it| (it, '\'')).or(bare.strip_prefix('"').map(|it| (it, '"'))) {
            Some((inner, quote)) if inner.ends_with(quote) || !inner.contains(quote) => {
                inner.strip_suffix(quote).unwrap_or(inner).replace("''", "'")
            }
            _ => joined.trim().into(),
        }
    }

    /// The first word of the value: in a flattened line, keys that are not known trail behind it.
    fn word(&self) -> &str {
        let word = self
            .field
            .value
            .split_whitespace()
            .next()
            .unwrap_or_default()
            .trim_matches(['"', '\'', ',', '{', '}']);
        if matches!(word, "<none>" | "<unset>" | "<nil>" | "null") || word.ends_with(':') { "" } else { word }
    }

    /// The value and its further lines, as the words of a list.
    fn words(&self) -> impl Iterator<Item = &str> {
        let all = std::iter::once(self.field.value)
            .chain(self.more.iter().copied())
            .flat_map(str::split_whitespace);
        all.map(|word| word.trim_matches(['"', '\'', ',', '[', ']']))
            .take_while(|word| !word.ends_with(':'))
            .filter(|word| !matches!(*word, "" | "-" | "<none>"))
    }
}
