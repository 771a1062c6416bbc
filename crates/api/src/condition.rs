//! Status conditions, set as apimachinery sets them: the transition time moves only with the status.

use std::fmt;
use std::ops::Deref;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{QUALIFIED_NAME, keyed};

/// The longest message written, in bytes. The schema allows 32,768; a status holds many conditions.
pub const MESSAGE_LIMIT: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

impl From<bool> for Truth {
    fn from(value: bool) -> Self {
        if value { Self::True } else { Self::False }
    }
}

impl fmt::Display for Truth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, in CamelCase.
    #[serde(rename = "type")]
    #[schemars(length(max = 316), pattern(QUALIFIED_NAME))]
    pub type_: String,
    /// Whether it holds.
    pub status: Truth,
    /// A stable name for the cause, in CamelCase.
    #[schemars(length(min = 1, max = 1024), pattern("^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"))]
    pub reason: String,
    /// The cause, for people.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When the status last changed.
    #[serde(deserialize_with = "crate::scalar::any_time")]
    pub last_transition_time: Timestamp,
    /// The generation of the object that this was judged from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
}

impl Condition {
    /// A condition whose transition time is yet to be given by [`Conditions::set`].
    pub fn new(type_: &str, status: impl Into<Truth>, reason: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MESSAGE_LIMIT {
            message.truncate(message.floor_char_boundary(MESSAGE_LIMIT - '…'.len_utf8()));
            message.push('…');
        }
        Self {
            type_: type_.to_owned(),
            status: status.into(),
            reason: reason.to_owned(),
            message,
            last_transition_time: Timestamp::UNIX_EPOCH,
            observed_generation: None,
        }
    }

    pub fn at_generation(mut self, generation: i64) -> Self {
        self.observed_generation = Some(generation);
        self
    }
}

/// At most one condition of each type. Several writers share the list, so order and foreign entries are kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(transform = keyed("type"))]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|c| c.type_ == type_)
    }

    pub fn status(&self, type_: &str) -> Option<Truth> {
        self.get(type_).map(|c| c.status)
    }

    pub fn is_true(&self, type_: &str) -> bool {
        self.status(type_) == Some(Truth::True)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds or replaces the condition of that type.
    pub fn set(&mut self, mut condition: Condition, now: Timestamp) {
        condition.last_transition_time = match self.get(&condition.type_) {
            Some(old) if old.status == condition.status => old.last_transition_time,
            _ => whole_seconds(now),
        };
        match self.0.iter_mut().find(|c| c.type_ == condition.type_) {
            Some(old) => *old = condition,
            None => {
                self.0.reserve_exact(1);
                self.0.push(condition);
            }
        }
    }

    pub fn remove(&mut self, type_: &str) {
        self.retain(|c| c.type_ != type_);
    }

    pub fn retain(&mut self, keep: impl FnMut(&Condition) -> bool) {
        self.0.retain(keep);
    }
}

impl Deref for Conditions {
    type Target = [Condition];

    fn deref(&self) -> &[Condition] {
        &self.0
    }
}

/// Kubernetes clients keep whole seconds, so finer times would differ after any other writer's update.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::new(second, 500).unwrap()
    }

    #[test]
    fn transition_time_moves_only_with_the_status() {
        let mut conditions = Conditions::default();
        conditions.set(Condition::new("Ready", false, "Waiting", "one"), at(10));
        conditions.set(Condition::new("Other", true, "Fine", ""), at(15));
        conditions.set(Condition::new("Ready", false, "Blocked", "two"), at(20));
        assert_eq!(conditions[0].last_transition_time.to_string(), "1970-01-01T00:00:10Z");
        assert_eq!(conditions[0].message, "two");

        conditions.set(Condition::new("Ready", true, "Done", ""), at(30));
        assert_eq!(conditions[0].last_transition_time.as_second(), 30);
        assert_eq!(conditions.len(), 2);
    }

    #[test]
    fn long_messages_are_cut_between_characters() {
        let message = Condition::new("A", true, "B", "é".repeat(MESSAGE_LIMIT)).message;
        assert!(message.len() <= MESSAGE_LIMIT && message.ends_with("é…"));
    }
}
