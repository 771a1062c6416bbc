//! Builds JSON values from the events of a YAML parser.
//!
//! Working from events rather than through serde gives the line of every list item, kubectl's
//! reading of scalars, and errors that never quote the input.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, StrInput};

use super::error::{Fault, printable};
use super::limits::{Budget, check_depth};
use super::scalar::{self, Refusal};
use super::tree::{Mapping, Tree};
use super::{Problem, blocks};

const STANDARD_TAGS: &str = "tag:yaml.org,2002:";
const NO_BREAK_SPACE: char = '\u{a0}';
const PASTED_SPACE: Refusal =
    ("a no-break space, as in text copied from a web page, is not white space", "replace it with a space");
const TEMPLATE: &str = "if this is a template, render it first; otherwise put the text in quotes";

/// The documents of a stream. An empty one is null.
pub fn parse(text: &str, budget: &mut Budget) -> Result<Vec<Tree>, Fault> {
    let parser = Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false });
    let mut builder = Builder { text, parser, budget, anchors: HashMap::new(), sink: None };
    let mut trees = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(trees),
            (Event::DocumentEnd, _) => builder.anchors.clear(),
            (event, at) if event.is_node() => trees.push(builder.node(event, at, 0)?),
            _ => {}
        }
    }
}

/// Takes an item of a list, with the list's kind if that came first.
pub type Sink<'a> = &'a mut dyn FnMut(Value, &str);

/// Reads what a cluster has written. The `items` of each document go to `sink` one at a time, so that no
/// list is ever held whole, and `managedFields` are passed over. Returns the rest of the documents.
pub fn stream(text: &str, sink: Sink) -> Result<Vec<Value>, Fault> {
    let text =
        &*blocks::without(text, |key| key.name == "managedFields" && key.path.ends_with(&["metadata"]));
    let parser = Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false });
    let mut builder = Builder {
        text,
        parser,
        budget: &mut Budget::default(),
        anchors: HashMap::new(),
        sink: Some(&mut *sink),
    };
    let mut rest = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(rest),
            (Event::DocumentEnd, _) => builder.anchors.clear(),
            (event, at) if event.is_node() => rest.push(builder.node(event, at, 0)?.value),
            _ => {}
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    budget: &'a mut Budget,
    anchors: HashMap<usize, (Tree, Size)>,
    sink: Option<Sink<'a>>,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Marker), Fault> {
        match self.parser.next() {
            Some(Ok((event, span))) => Ok((event, span.start)),
            Some(Err(error)) => Err(syntax(&error, self.text)),
            None => Ok((Event::StreamEnd, Marker::new(0, 1, 0))),
        }
    }

    /// The value that starts with `event`, inside `depth` lists and mappings.
    fn node(&mut self, event: Event<'a>, at: Marker, depth: usize) -> Result<Tree, Fault> {
        let here = |problem: Problem| problem.at(at.line());
        self.budget.spend_value().map_err(here)?;
        let anchor = event.anchor_id();
        let tree = match event {
            Event::Scalar(text, style, _, tag) => {
                let value = match (tag, style) {
                    (Some(tag), _) => {
                        scalar::tagged(&text, tag.suffix_in_namespace(STANDARD_TAGS).as_deref())
                    }
                    (None, ScalarStyle::Plain) => scalar::plain(&text),
                    (None, _) => Ok(text.into()),
                };
                Tree::scalar(at.line(), value.map_err(|refusal| invalid(at, refusal))?)
            }
            Event::SequenceStart(..) => self.list(at, depth)?,
            Event::MappingStart(..) => self.mapping(at, depth)?,
            Event::Alias(id) => self.alias(id, at, depth)?,
            _ => return Err(invalid(at, ("a value is missing", "complete the document"))),
        };
        if let Some(id) = anchor {
            let size = Size::of(&tree.value);
            self.budget.spend_on_alias(size.bytes).map_err(here)?;
            self.anchors.insert(id, (tree.clone(), size));
        }
        Ok(tree)
    }

    fn alias(&mut self, id: usize, at: Marker, depth: usize) -> Result<Tree, Fault> {
        let Some((tree, size)) = self.anchors.get(&id) else {
            return Err(invalid(at, ("an alias refers to a value that contains it", "write the value out")));
        };
        check_depth((depth + size.height).saturating_sub(1))
            .and_then(|()| self.budget.spend_on_alias(size.bytes))
            .map_err(|problem| problem.at(at.line()))?;
        Ok(tree.clone())
    }

    fn list(&mut self, start: Marker, depth: usize) -> Result<Tree, Fault> {
        check_depth(depth).map_err(|problem| problem.at(start.line()))?;
        let mut entries = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Tree::list(start.line(), entries)),
                (event, at) => entries.push(self.node(event, at, depth + 1)?),
            }
        }
    }

    fn hand_over(&mut self, list_kind: &str) -> Result<(), Fault> {
        loop {
            let (event, at) = self.next()?;
            if event == Event::SequenceEnd {
                return Ok(());
            }
            let item = self.node(event, at, 2)?.value;
            self.budget.release_values();
            if let Some(sink) = &mut self.sink {
                sink(item, list_kind);
            }
        }
    }

    fn mapping(&mut self, start: Marker, depth: usize) -> Result<Tree, Fault> {
        check_depth(depth).map_err(|problem| problem.at(start.line()))?;
        let mut mapping = Mapping::default();
        // Keys that only a merge has set, which the mapping may set once more.
        let mut inherited = HashSet::new();
        loop {
            let (event, at) = self.next()?;
            if event == Event::MappingEnd {
                return Ok(mapping.finish(start.line()));
            }
            if matches!(event.scalar(), Some((key, ScalarStyle::Plain)) if key.starts_with(NO_BREAK_SPACE)) {
                return Err(invalid(at, PASTED_SPACE));
            }
            let merges = event.scalar() == Some(("<<", ScalarStyle::Plain));
            let key = key_text(self.node(event, at, depth + 1)?.value).map_err(|why| invalid(at, why))?;
            if !merges && mapping.fields.contains_key(&key) && !inherited.remove(&key) {
                return Err(Problem::duplicate(&key).at(at.line()));
            }
            let (event, value_at) = self.next()?;
            let is_plain_list = matches!(event, Event::SequenceStart(..)) && event.anchor_id().is_none();
            if self.sink.is_some() && is_plain_list && key == "items" && depth == 0 {
                self.hand_over(mapping.fields.get("kind").and_then(Value::as_str).unwrap_or_default())?;
                mapping.insert(key, Tree::list(value_at.line(), Vec::new()));
                continue;
            }
            let value = self.node(event, value_at, depth + 1)?;
            if merges {
                merge(&mut mapping, &mut inherited, value.value).map_err(|why| invalid(at, why))?;
            } else {
                mapping.insert(key, value);
            }
        }
    }
}

/// As in kubectl, and unlike the specification, `<<` also overrides the keys written above it.
fn merge(mapping: &mut Mapping, inherited: &mut HashSet<String>, sources: Value) -> Result<(), Refusal> {
    let sources = if let Value::Array(sources) = sources { sources } else { vec![sources] };
    for source in sources.into_iter().rev() {
        let Value::Object(fields) = source else {
            return Err(("<< takes a mapping or a list of mappings", "point it at the anchor of a mapping"));
        };
        for (key, value) in fields {
            if mapping.fields.insert(key.clone(), value).is_none() {
                inherited.insert(key);
            }
        }
    }
    Ok(())
}

fn key_text(key: Value) -> Result<String, Refusal> {
    match key {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        Value::Null => Err(("a key is empty or null", "put the key in quotes")),
        Value::Array(_) | Value::Object(_) => {
            Err(("a list or mapping is used as a key, as in {{ … }}", TEMPLATE))
        }
    }
}

/// What a copy of a value costs.
#[derive(Clone, Copy)]
struct Size {
    /// Roughly the memory it takes.
    bytes: u64,
    /// Levels of lists and mappings.
    height: usize,
}

impl Size {
    fn of(value: &Value) -> Self {
        const VALUE: u64 = 64;
        // The smallest map that is not empty allocates room for a dozen entries.
        const MAPPING: u64 = 640;
        match value {
            Value::Array(entries) => Self::holding(VALUE, entries.iter()),
            Value::Object(fields) => Self::holding(
                MAPPING + fields.keys().map(|key| key.len() as u64).sum::<u64>(),
                fields.values(),
            ),
            scalar => Self { bytes: VALUE + scalar.as_str().map_or(0, str::len) as u64, height: 0 },
        }
    }

    fn holding<'v>(bytes: u64, children: impl Iterator<Item = &'v Value>) -> Self {
        children.map(Self::of).fold(Self { bytes, height: 1 }, |sum, child| Self {
            bytes: sum.bytes + child.bytes,
            height: sum.height.max(child.height + 1),
        })
    }
}

fn invalid(at: Marker, (cause, remedy): (&str, &'static str)) -> Fault {
    Problem::Yaml { column: at.col() + 1, cause: printable(cause), remedy }.at(at.line())
}

/// Recognises what pasting leaves behind, which the parser reports as something else and often a line late.
fn pasted(line: &str) -> Option<Refusal> {
    let line = line.trim_start_matches(' ');
    if line.starts_with("```") {
        Some(("this is a Markdown code fence", "remove the ``` lines"))
    } else if line.starts_with("//") || line.starts_with("/*") {
        Some((
            "neither YAML nor JSON has // or /* comments",
            "remove the comment, or start it with # in YAML",
        ))
    } else {
        (line.starts_with(NO_BREAK_SPACE) || line.contains(":\u{a0}")).then_some(PASTED_SPACE)
    }
}

fn syntax(error: &ScanError, text: &str) -> Fault {
    let at = *error.marker();
    for (line, number) in text.lines().zip(1..=at.line()).skip(at.line().saturating_sub(3)) {
        if let Some(refusal) = pasted(line) {
            return invalid(Marker::new(0, number, 0), refusal);
        }
    }
    let remedy = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return Problem::TooDeep.at(at.line()),
        ErrorKind::UnexpectedCharacter { .. } => {
            return invalid(
                at,
                ("this character is not allowed here", "remove it, or put the text in quotes"),
            );
        }
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar
        | ErrorKind::TabAtBlockScalarStart => "indent with spaces",
        ErrorKind::UnknownAnchor => {
            "define it earlier in the same document, or quote text that starts with *"
        }
        ErrorKind::UnknownQuotedScalarEscape => "double the backslash, or use single quotes",
        ErrorKind::MappingValueNotAllowed => "check the indentation, and quote text that contains a colon",
        _ => "check the indentation, quotes and brackets on this line and the one before",
    };
    invalid(at, (&error.kind().to_string(), remedy))
}
