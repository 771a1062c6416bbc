//! The budget of one evaluation, and the ways an evaluation fails.
//!
//! A unit is one step, one element or 16 bytes of text.

use super::value::Val;
use crate::pattern::Pattern;

const BUDGET: usize = 1_000_000;
const BYTES_PER_UNIT: usize = 16;
/// Above the 128 levels that parsed JSON can have, so that any object can be put in a list.
const MAX_DEPTH: usize = 160;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// Unlike other faults, this one is not forgiven by `||`, `&&`, `all` or `exists`.
    #[error("the expression exceeds the cost limit of {BUDGET} units")]
    Exhausted,
    #[error("{0}")]
    Failed(String),
}

pub(super) type Outcome<T = Val> = Result<T, Fault>;

/// Messages quote values and end up in conditions, so they are cut short.
pub(super) fn fault(message: impl AsRef<str>) -> Fault {
    Fault::Failed(message.as_ref().chars().take(240).collect())
}

pub(super) struct Meter {
    left: usize,
}

impl Default for Meter {
    fn default() -> Self {
        Self { left: BUDGET }
    }
}

impl Meter {
    /// For a program's literal patterns. They stay in memory with it, so they get less: about 2 MiB.
    pub fn for_patterns() -> Self {
        Self { left: BUDGET / 6 }
    }

    pub fn spend(&mut self, units: usize) -> Outcome<()> {
        self.left = self.left.checked_sub(units).ok_or(Fault::Exhausted)?;
        Ok(())
    }

    pub fn spend_bytes(&mut self, bytes: usize) -> Outcome<()> {
        self.spend(bytes / BYTES_PER_UNIT)
    }

    /// Pays for all that a value holds. Shared parts count each time they appear, so a value that was paid for
    /// when it was built can be compared or printed at no greater price.
    pub fn weigh(&mut self, value: &Val) -> Outcome<()> {
        self.weigh_at(value, 0)
    }

    fn weigh_at(&mut self, value: &Val, depth: usize) -> Outcome<()> {
        if depth > MAX_DEPTH {
            return Err(fault(format!("a value may nest at most {MAX_DEPTH} deep")));
        }
        self.spend(1)?;
        match value {
            Val::Str(text) => self.spend_bytes(text.len()),
            Val::Bytes(bytes) => self.spend_bytes(bytes.len()),
            Val::Url(url) => self.spend_bytes(url.text.len()),
            Val::Semver(version) => self.spend_bytes(version.pre.len() + version.build.len()),
            Val::List(items) => items.iter().try_for_each(|item| self.weigh_at(item, depth + 1)),
            Val::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                self.weigh_at(&key.into(), depth + 1)?;
                self.weigh_at(value, depth + 1)
            }),
            Val::Optional(Some(inner)) => self.weigh_at(inner, depth + 1),
            _ => Ok(()),
        }
    }

    pub fn pattern(&mut self, source: &str) -> Outcome<Pattern> {
        let (pattern, price) = Pattern::compile(source);
        self.spend(price)?;
        pattern.map_err(fault)
    }
}
