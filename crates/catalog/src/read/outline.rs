//! A quick reading of a YAML blob that builds only what resolution needs.
//!
//! Nearly all of a catalog is descriptions, icons and embedded manifests. No value is made of them, and the
//! display data is not even parsed. This is only a short cut: at anything unusual it gives up, and the blob is
//! read whole.

use muster_diagnose::input::blocks;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, StrInput};

use crate::index::{DISPLAY, MANIFEST};

const DEPTH: usize = 20;
/// What is kept of the display data.
const SHOWN: [&str; 2] = ["displayName", "installModes"];

#[derive(Clone, Copy)]
enum Part {
    Blob,
    Property,
    Display,
    Other,
}

struct Events<'a>(Parser<'a, StrInput<'a>>);

pub fn of(text: &str) -> Option<Value> {
    let mut in_display = false;
    let text = &*blocks::without(text, |key| {
        if key.path == ["properties"] {
            in_display = (key.name, key.value) == ("type", DISPLAY) || in_display && !key.opens_entry;
        }
        in_display && key.path == ["properties", "value"] && !SHOWN.contains(&key.name)
    });
    let options = granit_parser::options! { emit_comments: false };
    let (mut events, mut blob) = (Events(Parser::new_from_str_with_options(text, options)), None);
    loop {
        match events.next()? {
            Event::StreamEnd => return blob,
            event if !event.is_node() => {}
            event if blob.is_none() => blob = Some(events.value(event, Part::Blob, 0)?),
            _ => return None,
        }
    }
}

impl<'a> Events<'a> {
    fn next(&mut self) -> Option<Event<'a>> {
        Some(self.0.next()?.ok()?.0)
    }

    fn value(&mut self, event: Event<'a>, part: Part, depth: usize) -> Option<Value> {
        match event {
            Event::Scalar(text, ScalarStyle::Plain, _, None) => plain(&text),
            Event::Scalar(text, _, _, None) => Some(text.into()),
            Event::SequenceStart(..) if depth < DEPTH => {
                let mut entries = Vec::new();
                loop {
                    match self.next()? {
                        Event::SequenceEnd => return Some(entries.into()),
                        event => entries.push(self.value(event, part, depth + 1)?),
                    }
                }
            }
            Event::MappingStart(..) if depth < DEPTH => self.mapping(part, depth + 1),
            _ => None,
        }
    }

    fn mapping(&mut self, part: Part, depth: usize) -> Option<Value> {
        let mut fields = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Some(fields.into()),
                Event::Scalar(key, ..) if key != "<<" => key,
                _ => return None,
            };
            let inner = match (part, &*key, fields.get("type").and_then(Value::as_str)) {
                (Part::Blob, "icon" | "relatedImages", _) | (Part::Property, "value", Some(MANIFEST)) => None,
                (Part::Blob, "properties", _) => Some(Part::Property),
                (Part::Property, "value", Some(DISPLAY)) => Some(Part::Display),
                (Part::Display, key, _) if !SHOWN.contains(&key) => None,
                _ => Some(Part::Other),
            };
            match inner {
                Some(inner) => {
                    let event = self.next()?;
                    fields.insert(key.into_owned(), self.value(event, inner, depth)?);
                }
                None => self.skip()?,
            }
        }
    }

    fn skip(&mut self) -> Option<()> {
        let mut open = 0usize;
        loop {
            match self.next()? {
                Event::SequenceStart(..) | Event::MappingStart(..) => open += 1,
                Event::SequenceEnd | Event::MappingEnd => open = open.checked_sub(1)?,
                _ => {}
            }
            if open == 0 {
                return Some(());
            }
        }
    }
}

/// Gives up on whatever might be a number, or one of YAML's other spellings of null and the booleans.
fn plain(text: &str) -> Option<Value> {
    const WORDS: [&str; 9] = ["null", "true", "false", "y", "n", "yes", "no", "on", "off"];
    let numeric = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    match text {
        "" | "~" | "null" => Some(Value::Null),
        "true" | "false" => Some((text == "true").into()),
        _ if numeric && text.matches('.').count() < 2 => None,
        _ if WORDS.iter().any(|word| word.eq_ignore_ascii_case(text)) => None,
        _ => Some(text.into()),
    }
}

#[test]
fn bulk_is_left_out_and_anything_unusual_is_declined() {
    let blob = "name: a\nicon: {base64data: AAAA}\nproperties:\n- {type: olm.bundle.object, value: {data: AAAA}}\n- type: olm.csv.metadata\n  value: {description: [long], displayName: Shop}\n- {type: olm.package, value: {version: 1.0.0}}\n";
    let properties = serde_json::json!([
        {"type": MANIFEST},
        {"type": DISPLAY, "value": {"displayName": "Shop"}},
        {"type": "olm.package", "value": {"version": "1.0.0"}},
    ]);
    assert_eq!(of(blob), Some(serde_json::json!({"name": "a", "properties": properties})));
    for unusual in ["a: 1.5", "a: yes", "a: &x b\nc: *x", "a: !!str b", "<<: {a: b}", "icon: [a"] {
        assert_eq!(of(unusual), None, "{unusual}");
    }
}
