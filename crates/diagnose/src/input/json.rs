//! Parses a stream of JSON values, refusing duplicate keys and noting lines.

use std::cell::Cell;
use std::{fmt, io};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::Problem;
use super::error::Fault;
use super::limits::{Budget, check_depth};
use super::scalar::number;
use super::tree::{Mapping, Tree};

pub fn parse(text: &str, budget: &mut Budget) -> Result<Vec<Tree>, Fault> {
    let line = Cell::new(1);
    let mut parser =
        serde_json::Deserializer::from_reader(LineCounter { rest: text.as_bytes(), line: &line });
    let mut state = State { line: &line, budget, refusal: None };
    let mut trees = Vec::new();
    while parser.end().is_err() {
        match (Node { state: &mut state, depth: 0 }).deserialize(&mut parser) {
            Ok(tree) => trees.push(tree),
            Err(error) => return Err(state.refusal.unwrap_or_else(|| syntax(&error))),
        }
    }
    Ok(trees)
}

/// Only syntax errors get here, and serde_json words those without quoting the input.
fn syntax(error: &serde_json::Error) -> Fault {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default().replace("EOF", "the text ends");
    Problem::Json { column: error.column().max(1), cause }.at(error.line())
}

/// serde_json tells a visitor nothing about position, but it reads no further than it must.
struct LineCounter<'a> {
    rest: &'a [u8],
    line: &'a Cell<usize>,
}

impl io::Read for LineCounter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(slot), [byte, rest @ ..]) = (buffer.first_mut(), self.rest) else { return Ok(0) };
        *slot = *byte;
        self.rest = rest;
        self.line.set(self.line.get() + usize::from(*byte == b'\n'));
        Ok(1)
    }
}

struct State<'a> {
    line: &'a Cell<usize>,
    budget: &'a mut Budget,
    /// Why the visitor stopped the parser, which can itself carry only text.
    refusal: Option<Fault>,
}

impl State<'_> {
    fn refuse<E: de::Error>(&mut self, problem: Problem) -> E {
        self.refusal = Some(problem.at(self.line.get()));
        E::custom("refused")
    }
}

struct Node<'s, 'a> {
    state: &'s mut State<'a>,
    depth: usize,
}

impl<'a> Node<'_, 'a> {
    fn scalar<E>(self, value: impl Into<Value>) -> Result<Tree, E> {
        Ok(Tree::scalar(self.state.line.get(), value.into()))
    }

    /// Starts a list or mapping, and returns its line.
    fn open<E: de::Error>(&mut self) -> Result<usize, E> {
        check_depth(self.depth).map_err(|problem| self.state.refuse(problem))?;
        Ok(self.state.line.get())
    }

    fn child(&mut self) -> Node<'_, 'a> {
        Node { state: self.state, depth: self.depth + 1 }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_, '_> {
    type Value = Tree;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Tree, D::Error> {
        self.state.budget.spend_value().map_err(|problem| self.state.refuse(problem))?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_, '_> {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        self.scalar(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Tree, E> {
        self.scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Tree, E> {
        self.scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Tree, E> {
        self.scalar(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Tree, E> {
        self.scalar(number(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Tree, E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Tree, A::Error> {
        let start = self.open()?;
        let mut entries = Vec::new();
        while let Some(entry) = list.next_element_seed(self.child())? {
            entries.push(entry);
        }
        Ok(Tree::list(start, entries))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Tree, A::Error> {
        let start = self.open()?;
        let mut mapping = Mapping::default();
        while let Some(key) = map.next_key::<String>()? {
            if mapping.fields.contains_key(&key) {
                return Err(self.state.refuse(Problem::duplicate(&key)));
            }
            mapping.insert(key, map.next_value_seed(self.child())?);
        }
        Ok(mapping.finish(start))
    }
}
