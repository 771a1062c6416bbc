//! A parsed value with just enough line numbers to place every object in it, however lists nest.

use serde_json::{Map, Value};

#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub value: Value,
    pub lines: Lines,
}

#[derive(Clone, Debug, Default)]
pub struct Lines {
    /// Where the value starts.
    pub start: usize,
    /// For a list, its entries. For a mapping, the entries of its `items`.
    pub entries: Vec<Lines>,
}

impl Tree {
    pub fn scalar(start: usize, value: Value) -> Self {
        Self { value, lines: Lines { start, entries: Vec::new() } }
    }

    pub fn list(start: usize, entries: Vec<Tree>) -> Self {
        let (values, entries) = entries.into_iter().map(|entry| (entry.value, entry.lines)).unzip();
        Self { value: Value::Array(values), lines: Lines { start, entries } }
    }
}

/// A mapping being parsed.
#[derive(Default)]
pub struct Mapping {
    pub fields: Map<String, Value>,
    items: Vec<Lines>,
}

impl Mapping {
    pub fn insert(&mut self, key: String, tree: Tree) {
        if key == "items" {
            self.items = tree.lines.entries;
        }
        self.fields.insert(key, tree.value);
    }

    pub fn finish(self, start: usize) -> Tree {
        Tree { value: Value::Object(self.fields), lines: Lines { start, entries: self.items } }
    }
}
