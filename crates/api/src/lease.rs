//! Leases, which carry both heartbeats and leadership.

use jiff::Timestamp;
use serde::Deserialize;

use crate::Object;

pub type Lease = Object<LeaseSpec>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LeaseSpec {
    pub holder_identity: String,
    pub lease_duration_seconds: u32,
    pub lease_transitions: i32,
    pub renew_time: Option<Timestamp>,
}

/// A lease's times must have exactly six decimals.
pub fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}
