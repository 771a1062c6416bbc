//! ClusterVersion and ClusterOperator: OpenShift's way to say which release a cluster runs, and how its
//! components are doing.

pub mod capability;
pub mod names;
pub mod operator;
pub mod version;

use jiff::Timestamp;

use crate::Truth;
use crate::condition::whole_seconds;
use crate::model::model;

pub const GROUP: &str = "config.openshift.io";

model! {
    /// One aspect of the state.
    pub struct StatusCondition {
        /// The aspect, in CamelCase.
        required r#type: String,
        /// `True`, `False` or `Unknown`.
        required status: String,
        /// When the status last changed.
        required last_transition_time: Timestamp,
        /// A stable name for the cause, in CamelCase.
        optional reason: String,
        /// The cause, for people.
        optional message: String,
    }
}

impl StatusCondition {
    /// Its transition time is yet to be given by [`set`].
    pub fn new(kind: &str, status: impl Into<Truth>, reason: &str, message: impl Into<String>) -> Self {
        let crate::Condition { type_, status, reason, message, last_transition_time, .. } =
            crate::Condition::new(kind, status, reason, message);
        Self { r#type: type_, status: status.to_string(), last_transition_time, reason, message }
    }

    pub fn is(&self, status: impl Into<Truth>) -> bool {
        self.status == status.into().to_string()
    }

    /// Such as `NoQuorum: two members are down`.
    pub fn words(&self) -> String {
        let parts = [self.reason.as_str(), self.message.trim().trim_end_matches('.')];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    }
}

pub fn find<'a>(conditions: &'a [StatusCondition], kind: &str) -> Option<&'a StatusCondition> {
    conditions.iter().find(|condition| condition.r#type == kind)
}

/// Adds or replaces the condition of that type. Its transition time moves only with its status.
pub fn set(conditions: &mut Vec<StatusCondition>, mut new: StatusCondition, now: Timestamp) {
    let same = find(conditions, &new.r#type).filter(|old| old.status == new.status);
    new.last_transition_time = same.map_or(whole_seconds(now), |old| old.last_transition_time);
    match conditions.iter_mut().find(|old| old.r#type == new.r#type) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}
