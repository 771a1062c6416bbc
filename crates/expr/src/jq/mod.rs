//! The part of jq that names places in a document, as `ignoreFields` uses it.
//!
//! Every step behaves as if followed by `?`: a value of the wrong type yields nothing. A search that runs out of
//! budget fails as a whole, so a caller never acts on part of the matches.

mod parse;

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::Value;

use crate::pattern::Pattern;
use crate::place::{Comparison, Spot, Step};
use crate::scanner::SyntaxError;

const BUDGET: usize = 2_000_000;

#[derive(Clone, Debug)]
pub struct Jq(Filter);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the jq expression takes too many steps on this object; name the fields more directly")]
pub struct TooCostly;

#[derive(Clone, Debug)]
enum Filter {
    Pipe(Vec<Filter>),
    Comma(Vec<Filter>),
    Field(String),
    Index(i64),
    Slice(Option<i64>, Option<i64>),
    Children,
    Descend,
    Select(Box<Filter>),
    // The rest compute values, and so can stand only inside `select`.
    Literal(Value),
    Compare(Box<Filter>, Comparison, Box<Filter>),
    And(Vec<Filter>),
    Or(Vec<Filter>),
    Any(Box<Filter>),
    Function(Function),
}

#[derive(Clone, Debug)]
enum Function {
    Not,
    Length,
    Type,
    Lowercase,
    Has(String),
    StartsWith(String),
    EndsWith(String),
    Contains(String),
    Test(Pattern),
}

impl Jq {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        parse::path_expression(text).map(Self)
    }

    /// The places that exist and match, each once, for [`remove`](crate::remove).
    pub fn locate(&self, document: &Value) -> Result<Vec<Vec<Step>>, TooCostly> {
        let mut spots = Search { left: BUDGET }.spots(&self.0, &Spot::root(document))?;
        let mut seen = HashSet::new();
        spots.retain(|spot| seen.insert(spot.identity()));
        Ok(spots.iter().map(Spot::steps).collect())
    }
}

struct Search {
    left: usize,
}

type Values<'a> = Vec<Cow<'a, Value>>;

impl Search {
    fn spend(&mut self, cost: usize) -> Result<(), TooCostly> {
        self.left = self.left.checked_sub(cost).ok_or(TooCostly)?;
        Ok(())
    }

    fn spots<'a>(&mut self, filter: &Filter, from: &Spot<'a>) -> Result<Vec<Spot<'a>>, TooCostly> {
        let found = match filter {
            Filter::Pipe(stages) => stages.iter().try_fold(vec![from.clone()], |spots, stage| {
                gather(&spots, |spot| self.spots(stage, spot))
            })?,
            Filter::Comma(members) => gather(members, |member| self.spots(member, from))?,
            Filter::Field(name) => from.field(name).into_iter().collect(),
            Filter::Index(index) => from.item(*index).into_iter().collect(),
            Filter::Slice(start, end) => from.slice(*start, *end, 1),
            Filter::Children => from.children(),
            Filter::Descend => from.descend(|_| true),
            Filter::Select(test) if self.passes(test, from.value)? => vec![from.clone()],
            _ => Vec::new(),
        };
        self.spend(1 + found.iter().map(|spot| 1 + spot.depth() / 2).sum::<usize>())?;
        Ok(found)
    }

    fn passes(&mut self, test: &Filter, input: &Value) -> Result<bool, TooCostly> {
        Ok(self.values(test, input)?.iter().any(|value| is_true(value)))
    }

    fn values<'a>(&mut self, filter: &'a Filter, input: &'a Value) -> Result<Values<'a>, TooCostly> {
        let truth = |truth: bool| vec![Cow::Owned(truth.into())];
        let found = match filter {
            Filter::Pipe(stages) => stages.iter().try_fold(vec![Cow::Borrowed(input)], |values, stage| {
                gather(&values, |value| match value {
                    Cow::Borrowed(value) => self.values(stage, value),
                    Cow::Owned(value) => self.detached(stage, value),
                })
            })?,
            Filter::Comma(members) => gather(members, |member| self.values(member, input))?,
            Filter::Literal(value) => vec![Cow::Borrowed(value)],
            Filter::Compare(left, comparison, right) => {
                let (left, right) = (self.values(left, input)?, self.values(right, input)?);
                gather(&left, |a| {
                    gather(&right, |b| {
                        self.spend(if a.is_string() && !b.is_string() { 1 } else { weight(b) })?;
                        Ok(truth(comparison.holds(a, b)))
                    })
                })?
            }
            Filter::And(terms) => truth(!self.some(terms, input, false)?),
            Filter::Or(terms) => truth(self.some(terms, input, true)?),
            Filter::Any(test) => truth(self.passes(test, input)?),
            Filter::Function(function) => {
                let text = input.as_str().unwrap_or_default();
                self.spend(match function {
                    Function::Test(pattern) => pattern.price_of_search(text),
                    _ => text.len() / 16,
                })?;
                function.apply(input).map(Cow::Owned).into_iter().collect()
            }
            _ => {
                let spots = self.spots(filter, &Spot::root(input))?;
                // As in jq, a missing field is null, so that `.a != "x"` holds where there is no `a`.
                if spots.is_empty() && matches!(filter, Filter::Field(_) | Filter::Index(_)) {
                    vec![Cow::Borrowed(&Value::Null)]
                } else {
                    spots.iter().map(|spot| Cow::Borrowed(spot.value)).collect()
                }
            }
        };
        self.spend(1 + found.len())?;
        Ok(found)
    }

    /// The results for an input that is not part of the document.
    fn detached(&mut self, filter: &Filter, input: &Value) -> Result<Values<'static>, TooCostly> {
        let values = self.values(filter, input)?.into_iter();
        values.map(|value| self.spend(weight(&value)).map(|()| Cow::Owned(value.into_owned()))).collect()
    }

    fn some(&mut self, terms: &[Filter], input: &Value, outcome: bool) -> Result<bool, TooCostly> {
        for term in terms {
            if self.passes(term, input)? == outcome {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Function {
    fn apply(&self, input: &Value) -> Option<Value> {
        Some(match (self, input) {
            (Self::Not, _) => (!is_true(input)).into(),
            (Self::Length, Value::Null) => 0.into(),
            (Self::Length, Value::String(text)) => text.chars().count().into(),
            (Self::Length, Value::Array(items)) => items.len().into(),
            (Self::Length, Value::Object(fields)) => fields.len().into(),
            (Self::Type, Value::Null) => "null".into(),
            (Self::Type, Value::Bool(_)) => "boolean".into(),
            (Self::Type, Value::Number(_)) => "number".into(),
            (Self::Type, Value::String(_)) => "string".into(),
            (Self::Type, Value::Array(_)) => "array".into(),
            (Self::Type, Value::Object(_)) => "object".into(),
            (Self::Has(key), _) => input.get(key).is_some().into(),
            (Self::Lowercase, Value::String(text)) => text.to_ascii_lowercase().into(),
            (Self::StartsWith(part), Value::String(text)) => text.starts_with(part).into(),
            (Self::EndsWith(part), Value::String(text)) => text.ends_with(part).into(),
            (Self::Contains(part), Value::String(text)) => text.contains(part).into(),
            (Self::Test(pattern), Value::String(text)) => pattern.regex.is_match(text).into(),
            _ => return None,
        })
    }
}

fn gather<'a, A, B>(
    inputs: &'a [A],
    mut each: impl FnMut(&'a A) -> Result<Vec<B>, TooCostly>,
) -> Result<Vec<B>, TooCostly> {
    let mut all = Vec::new();
    for input in inputs {
        all.extend(each(input)?);
    }
    Ok(all)
}

fn is_true(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / 16,
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(fields) => fields.values().map(weight).sum(),
        _ => 0,
    }
}
