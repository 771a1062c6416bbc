//! The ranges that a user asks for, in the dialect of Masterminds/semver.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use semver::Prerelease;

use super::InvalidRange;
use crate::Version;

const TERM: &str = r"^(!=|>=|=>|<=|=<|~>|[=><~^])?[ \t\r\n]*v?([0-9xX*]+(?:\.[0-9xX*]+){0,2})(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?";

#[derive(Clone, Debug)]
pub struct Requested {
    text: String,
    alternatives: Vec<Vec<Term>>,
}

#[derive(Clone, Debug)]
struct Term {
    operator: String,
    /// With zeros for what was left open.
    floor: semver::Version,
    /// How many of the three numbers were given.
    given: usize,
}

impl FromStr for Requested {
    type Err = InvalidRange;

    fn from_str(text: &str) -> Result<Self, InvalidRange> {
        match text.split("||").map(terms).collect() {
            Some(alternatives) => Ok(Self { text: text.into(), alternatives }),
            None => Err(InvalidRange { text: text.into(), example: "1.2.3, 1.2.x, ^1.2 or \">=1.2, <2\"" }),
        }
    }
}

fn terms(text: &str) -> Option<Vec<Term>> {
    let (first, mut rest) = term(text.trim())?;
    let mut terms = vec![first];
    while !rest.is_empty() {
        let spaced = rest.trim_start();
        let span_end = spaced.strip_prefix("- ").filter(|_| spaced.len() < rest.len());
        let next = span_end.or(spaced.strip_prefix(',')).unwrap_or(spaced).trim_start();
        let (mut found, after) = term(next).filter(|_| next.len() < rest.len())?;
        if span_end.is_some() {
            let start = terms.last_mut().filter(|start| start.operator.is_empty())?;
            (start.operator, found.operator) = (">=".into(), "<=".into());
        }
        terms.push(found);
        rest = after;
    }
    Some(terms)
}

fn term(text: &str) -> Option<(Term, &str)> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(TERM).ok());
    let found = PATTERN.as_ref()?.captures(text)?;
    let part = |index| found.get(index).map_or("", |part| part.as_str());
    let numbers = part(2).split('.').take_while(|number| !matches!(*number, "x" | "X" | "*"));
    let numbers = numbers.map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?;
    let number = |index: usize| numbers.get(index).copied().unwrap_or(0);
    let mut floor = semver::Version::new(number(0), number(1), number(2));
    floor.pre = Prerelease::new(part(3)).ok()?;
    Some((Term { operator: part(1).into(), floor, given: numbers.len() }, &text[part(0).len()..]))
}

impl Requested {
    pub fn admits(&self, Version { semver: version, .. }: &Version) -> bool {
        self.alternatives.iter().any(|terms| {
            (version.pre.is_empty() || terms.iter().any(|term| !term.floor.pre.is_empty()))
                && terms.iter().all(|term| term.admits(version))
        })
    }
}

impl Term {
    fn admits(&self, version: &semver::Version) -> bool {
        let Self { floor, given, .. } = self;
        let order = version.cmp_precedence(floor);
        // How the first one or two numbers compare.
        let major = version.major.cmp(&floor.major);
        let minor = major.then(version.minor.cmp(&floor.minor));
        let all_zero = (floor.major, floor.minor, floor.patch) == (0, 0, 0);
        match (self.operator.as_str(), given) {
            ("" | "=", 3) => order.is_eq(),
            ("" | "=" | "~" | "~>", 1) | ("^", 1) => order.is_ge() && major.is_eq(),
            ("" | "=" | "~" | "~>", 0 | 3) if all_zero => order.is_ge(),
            ("" | "=" | "~" | "~>", _) => order.is_ge() && minor.is_eq(),
            ("^", _) if floor.major > 0 => order.is_ge() && major.is_eq(),
            ("^", _) if floor.minor > 0 || *given == 2 => order.is_ge() && minor.is_eq(),
            ("^", _) => order.is_ge() && minor.is_eq() && version.patch == floor.patch,
            ("!=", 1) => major.is_ne(),
            ("!=", 2) => minor.is_ne() || version.pre != floor.pre,
            ("!=", _) => order.is_ne(),
            (">", 1) => major.is_gt(),
            (">", 2) => minor.is_gt(),
            (">", _) => order.is_gt(),
            ("<", _) => order.is_lt(),
            (">=" | "=>", _) => order.is_ge(),
            // What is left is "at most".
            (_, 3) => order.is_le(),
            (_, 1) => major.is_le(),
            _ => minor.is_le(),
        }
    }
}

impl fmt::Display for Requested {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
