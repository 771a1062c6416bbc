//! JSONPath in kubectl's dialect, as feedback rules and `ignoreFields` write it.
//!
//! What a document lacks yields no match and no error. Each place is matched at most once, which keeps the work
//! proportional to the document however many `..` and unions a path chains.

use std::collections::HashSet;

use serde_json::Value;

use crate::place::{Comparison, Spot, Step};
use crate::scanner::{Scanner, SyntaxError};

#[derive(Clone, Debug, PartialEq)]
pub struct JsonPath(Vec<Segment>);

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    Field(String),
    Index(i64),
    Slice { start: Option<i64>, end: Option<i64>, stride: usize },
    Children,
    Descend,
    Union(Vec<Segment>),
    Filter(Operand, Option<(Comparison, Operand)>),
}

#[derive(Clone, Debug, PartialEq)]
enum Operand {
    Path(JsonPath),
    Literal(Value),
}

impl JsonPath {
    /// The surrounding braces, a leading `$` and the first dot are optional.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let mut scanner = Scanner::new(text)?;
        let braced = scanner.eat("{");
        let rooted = scanner.eat("$") || scanner.eat("@");
        let mut path = Vec::new();
        if !rooted && !scanner.rest().starts_with(['.', '[']) {
            path.push(field(&mut scanner, false).ok_or_else(|| scanner.expected("a field name"))?);
        }
        path.extend(segments(&mut scanner, false)?);
        if braced {
            scanner.require("}")?;
        }
        scanner.skip_space();
        match scanner.peek() {
            None => Ok(Self(path)),
            Some(_) => Err(scanner.expected("`.`, `[` or the end of the path")),
        }
    }

    pub fn select<'a>(&self, document: &'a Value) -> Vec<&'a Value> {
        self.spots(document).iter().map(|spot| spot.value).collect()
    }

    /// Where the matches are, for [`remove`](crate::remove).
    pub fn locate(&self, document: &Value) -> Vec<Vec<Step>> {
        self.spots(document).iter().map(Spot::steps).collect()
    }

    /// The field names up to the first segment that is anything else.
    pub fn fields(&self) -> Vec<&str> {
        let names = self.0.iter().map_while(|segment| match segment {
            Segment::Field(name) => Some(name.as_str()),
            _ => None,
        });
        names.collect()
    }

    fn spots<'a>(&self, document: &'a Value) -> Vec<Spot<'a>> {
        self.0.iter().fold(vec![Spot::root(document)], |spots, segment| segment.follow(&spots))
    }
}

impl Segment {
    fn follow<'a>(&self, spots: &[Spot<'a>]) -> Vec<Spot<'a>> {
        let mut seen = HashSet::new();
        let mut unseen = |spot: &Spot| seen.insert(spot.identity());
        let each = spots.iter();
        match self {
            Self::Field(name) => each.filter_map(|spot| spot.field(name)).collect(),
            Self::Index(index) => each.filter_map(|spot| spot.item(*index)).collect(),
            Self::Slice { start, end, stride } => {
                each.flat_map(|spot| spot.slice(*start, *end, *stride)).collect()
            }
            Self::Children => each.flat_map(Spot::children).collect(),
            Self::Descend => each.flat_map(|spot| spot.descend(&mut unseen)).collect(),
            Self::Union(members) => {
                members.iter().flat_map(|member| member.follow(spots)).filter(unseen).collect()
            }
            Self::Filter(left, test) => {
                let passes = |item: &Spot| match (left.value(item.value), test) {
                    (None, _) => false,
                    (Some(_), None) => true,
                    (Some(left), Some((comparison, right))) => {
                        right.value(item.value).is_some_and(|right| comparison.holds(left, right))
                    }
                };
                each.flat_map(|spot| spot.slice(None, None, 1)).filter(passes).collect()
            }
        }
    }
}

impl Operand {
    fn value<'a>(&'a self, item: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Path(path) => path.spots(item).first().map(|spot| spot.value),
            Self::Literal(value) => Some(value),
        }
    }
}

fn segments(scanner: &mut Scanner, in_filter: bool) -> Result<Vec<Segment>, SyntaxError> {
    let mut path = Vec::new();
    loop {
        if scanner.eat("[") {
            path.push(bracket(scanner, in_filter)?);
        } else if scanner.eat(".") {
            if scanner.peek() == Some('.') {
                scanner.advance();
                path.push(Segment::Descend);
            }
            let only_root = path.is_empty() && matches!(scanner.peek(), None | Some('}'));
            match field(scanner, in_filter) {
                Some(segment) => path.push(segment),
                None if only_root || scanner.peek() == Some('[') => {}
                None => return Err(scanner.expected("a field name")),
            }
        } else {
            return Ok(path);
        }
    }
}

fn field(scanner: &mut Scanner, in_filter: bool) -> Option<Segment> {
    let ends = |c: char| c.is_whitespace() || ".,[]$@{}".contains(c) || (in_filter && "!<>=()&|".contains(c));
    let (mut name, mut escaped) = (String::new(), false);
    while let Some(c) = scanner.peek().filter(|c| !ends(*c)) {
        scanner.advance();
        escaped |= c == '\\';
        name.extend(if c == '\\' { scanner.advance() } else { Some(c) });
    }
    match name.as_str() {
        "" => None,
        "*" if !escaped => Some(Segment::Children),
        _ => Some(Segment::Field(name)),
    }
}

fn bracket(scanner: &mut Scanner, in_filter: bool) -> Result<Segment, SyntaxError> {
    if scanner.eat("?") {
        if in_filter {
            return Err(scanner.error("a filter cannot hold another filter"));
        }
        scanner.require("(")?;
        let left = operand(scanner)?;
        let test = scanner.comparison().map(|comparison| Ok((comparison, operand(scanner)?))).transpose()?;
        if !scanner.eat(")") {
            return Err(scanner.expected(if test.is_some() { "`)`" } else { "==, !=, <, <=, >, >= or `)`" }));
        }
        scanner.require("]")?;
        return Ok(Segment::Filter(left, test));
    }
    let mut members = vec![member(scanner)?];
    while scanner.eat(",") {
        members.push(member(scanner)?);
    }
    scanner.require("]")?;
    Ok(if members.len() == 1 { members.remove(0) } else { Segment::Union(members) })
}

fn member(scanner: &mut Scanner) -> Result<Segment, SyntaxError> {
    if scanner.eat("*") {
        return Ok(Segment::Children);
    }
    if let Some(name) = scanner.quoted()? {
        return Ok(Segment::Field(name));
    }
    let start = scanner.integer()?;
    if !scanner.eat(":") {
        let expected = || scanner.expected("an index, a slice, `*`, a quoted key or a filter");
        return start.map(Segment::Index).ok_or_else(expected);
    }
    let end = scanner.integer()?;
    let stride = if scanner.eat(":") { scanner.integer()? } else { None };
    match usize::try_from(stride.unwrap_or(1)) {
        Ok(stride @ 1..) => Ok(Segment::Slice { start, end, stride }),
        _ => Err(scanner.error("expected a step of 1 or more")),
    }
}

fn operand(scanner: &mut Scanner) -> Result<Operand, SyntaxError> {
    if scanner.eat("@") || scanner.rest().starts_with('.') {
        return Ok(Operand::Path(JsonPath(segments(scanner, true)?)));
    }
    let literal = scanner.literal()?.map(Operand::Literal);
    literal.ok_or_else(|| scanner.expected("`@`, a quoted string, a number, true or false"))
}
