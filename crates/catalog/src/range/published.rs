//! The ranges that a catalog publishes, for `skipRange` and dependencies, in the dialect of blang/semver.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt;
use std::str::FromStr;

use super::InvalidRange;
use crate::Version;

#[derive(Clone, Debug)]
pub struct Published {
    text: String,
    alternatives: Vec<Vec<Bound>>,
}

/// How a version may compare with this one.
type Bound = (&'static [Ordering], semver::Version);

const AT_LEAST: &[Ordering] = &[Equal, Greater];
const BELOW: &[Ordering] = &[Less];

impl FromStr for Published {
    type Err = InvalidRange;

    fn from_str(text: &str) -> Result<Self, InvalidRange> {
        let group = |words: &[String]| {
            let bounds = words.iter().map(|word| bounds(word)).collect::<Option<Vec<_>>>()?;
            (!bounds.is_empty()).then(|| bounds.concat())
        };
        match words(text).split(|word| word == "||").map(group).collect() {
            Some(alternatives) => Ok(Self { text: text.into(), alternatives }),
            None => Err(InvalidRange { text: text.into(), example: "\">=1.2.0 <2.0.0\"" }),
        }
    }
}

/// An operator joins the word after it. A word of one character is dropped, as the Go library does.
fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for piece in text.split(' ').filter(|piece| !piece.is_empty()) {
        match words.last_mut().filter(|word| word.ends_with(['<', '>', '='])) {
            Some(word) => word.push_str(piece),
            None => words.push(piece.into()),
        }
    }
    words.retain(|word| word.len() > 1);
    words
}

fn bounds(word: &str) -> Option<Vec<Bound>> {
    let (operator, version) = word.split_at(word.find(|c: char| c.is_ascii_digit())?);
    let operator = operator.trim();
    if word.contains('x') {
        return wildcard(operator, version);
    }
    let allowed: &[Ordering] = match operator {
        "" | "=" | "==" => &[Equal],
        "!" | "!=" => &[Less, Greater],
        ">" => &[Greater],
        ">=" => AT_LEAST,
        "<" => BELOW,
        "<=" => &[Less, Equal],
        _ => return None,
    };
    Some(vec![(allowed, version.parse().ok()?)])
}

/// The width of the span depends on the number of parts written, so `1.x.x` is narrower than `1.x`.
fn wildcard(operator: &str, version: &str) -> Option<Vec<Bound>> {
    let mut zeroed = version.replacen(".x.x", ".x", 1).replacen(".x", ".0", 1);
    if zeroed.matches('.').count() == 1 {
        zeroed.push_str(".0");
    }
    let floor: semver::Version = zeroed.parse().ok()?;
    let ceiling = match version.strip_suffix(".x").map(|start| start.matches('.').count()) {
        Some(0) => floor.major.checked_add(1).map(|major| semver::Version { major, ..floor.clone() }),
        Some(1) => floor.minor.checked_add(1).map(|minor| semver::Version { minor, ..floor.clone() }),
        _ => None,
    };
    Some(match operator {
        ">" => vec![(AT_LEAST, ceiling?)],
        ">=" => vec![(AT_LEAST, floor)],
        "<" => vec![(BELOW, floor)],
        "<=" => vec![(BELOW, ceiling?)],
        "" | "=" | "==" => vec![(AT_LEAST, floor), (BELOW, ceiling?)],
        "!" | "!=" => vec![(BELOW, floor), (AT_LEAST, ceiling?)],
        _ => vec![(&[Equal], floor)],
    })
}

impl Published {
    pub fn admits(&self, version: &Version) -> bool {
        let holds = |(allowed, bound): &Bound| allowed.contains(&version.semver.cmp_precedence(bound));
        self.alternatives.iter().any(|bounds| bounds.iter().all(holds))
    }
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
