//! Concrete places in a JSON document, as the path languages find them, and their removal.

use std::cmp::Ordering;
use std::ops::Range;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// Removes what stands at each place. Indices refer to the document as it was, in whatever order they are given.
/// A place that does not exist is passed over, and so is the root.
pub fn remove(document: &mut Value, places: impl IntoIterator<Item = impl AsRef<[Step]>>) {
    let mut places: Vec<_> = places.into_iter().collect();
    // Last first, so that no removal shifts a place that is still to come.
    places.sort_by(|a, b| b.as_ref().cmp(a.as_ref()));
    places.dedup_by(|a, b| a.as_ref() == b.as_ref());
    for (last, way) in places.iter().filter_map(|place| place.as_ref().split_last()) {
        let parent = way.iter().try_fold(&mut *document, |value, step| match step {
            Step::Key(key) => value.get_mut(key),
            Step::Index(index) => value.get_mut(index),
        });
        match (parent, last) {
            (Some(Value::Object(fields)), Step::Key(key)) => drop(fields.remove(key)),
            (Some(Value::Array(items)), Step::Index(index)) if *index < items.len() => {
                drop(items.remove(*index))
            }
            _ => {}
        }
    }
}

/// A value in a document and the way to it.
#[derive(Clone)]
pub(crate) struct Spot<'a> {
    pub value: &'a Value,
    way: Vec<Turn<'a>>,
}

#[derive(Clone, Copy)]
enum Turn<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Spot<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, way: Vec::new() }
    }

    fn then(&self, turn: Turn<'a>, value: &'a Value) -> Self {
        Self { value, way: self.way.iter().copied().chain([turn]).collect() }
    }

    pub fn field(&self, name: &str) -> Option<Self> {
        let (key, value) = self.value.as_object()?.get_key_value(name)?;
        Some(self.then(Turn::Key(key), value))
    }

    /// A negative index counts from the end.
    pub fn item(&self, index: i64) -> Option<Self> {
        let items = self.value.as_array()?;
        let index = usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok()?;
        Some(self.then(Turn::Index(index), items.get(index)?))
    }

    pub fn slice(&self, start: Option<i64>, end: Option<i64>, stride: usize) -> Vec<Self> {
        let range = clamp(start, end, self.value.as_array().map_or(0, Vec::len));
        range.step_by(stride).filter_map(|index| self.item(index)).collect()
    }

    pub fn children(&self) -> Vec<Self> {
        match self.value {
            Value::Object(fields) => {
                fields.iter().map(|(key, value)| self.then(Turn::Key(key), value)).collect()
            }
            _ => self.slice(None, None, 1),
        }
    }

    /// This spot and all below it, in document order, leaving out each subtree whose top `enter` refuses.
    pub fn descend(&self, mut enter: impl FnMut(&Self) -> bool) -> Vec<Self> {
        let (mut found, mut pending) = (Vec::new(), vec![self.clone()]);
        while let Some(spot) = pending.pop() {
            if enter(&spot) {
                pending.extend(spot.children().into_iter().rev());
                found.push(spot);
            }
        }
        found
    }

    pub fn depth(&self) -> usize {
        self.way.len()
    }

    /// The same for two spots exactly when they are one place.
    pub fn identity(&self) -> *const Value {
        self.value
    }

    pub fn steps(&self) -> Vec<Step> {
        let step = |turn: &Turn| match *turn {
            Turn::Key(key) => Step::Key(key.into()),
            Turn::Index(index) => Step::Index(index),
        };
        self.way.iter().map(step).collect()
    }
}

fn clamp(start: Option<i64>, end: Option<i64>, length: usize) -> Range<i64> {
    let length = length as i64;
    let within = |bound: i64| if bound < 0 { (bound + length).max(0) } else { bound.min(length) };
    start.map_or(0, within)..end.map_or(length, within)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    /// Longer symbols come before their prefixes.
    pub const SYMBOLS: [(&'static str, Self); 6] = [
        ("==", Self::Equal),
        ("!=", Self::Unequal),
        ("<=", Self::AtMost),
        (">=", Self::AtLeast),
        ("<", Self::Less),
        (">", Self::Greater),
    ];

    /// Values without an order between them are unequal and nothing else.
    pub fn accepts(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::Unequal => order.is_none_or(Ordering::is_ne),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::AtMost => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::AtLeast => order.is_some_and(Ordering::is_ge),
        }
    }

    pub fn holds(self, left: &Value, right: &Value) -> bool {
        self.accepts(match (left, right) {
            (Value::Number(a), Value::Number(b)) => match (a.as_i128(), b.as_i128()) {
                (Some(a), Some(b)) => Some(a.cmp(&b)),
                _ => a.as_f64().partial_cmp(&b.as_f64()),
            },
            (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
            _ => (left == right).then_some(Ordering::Equal),
        })
    }
}
