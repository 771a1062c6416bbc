//! Resource types, their CRDs, conditions and well-known names.
//!
//! Types here are for reading and for generating schemas. They drop what they do not name, so an
//! object is changed by a patch of the fields in question and never by writing a decoded copy back.

pub mod addon;
pub mod builtin;
pub mod claim;
pub mod cluster;
pub mod cluster_set;
pub mod condition;
pub mod crd;
pub mod csr;
pub mod data;
pub mod deploy;
pub mod json;
pub mod lease;
mod meta;
mod model;
pub mod names;
pub mod operator;
pub mod outline;
pub mod placement;
pub mod profile;
pub mod release;
pub mod replica_set;
mod resource;
pub mod rollout;
mod scalar;
mod schema;
pub mod score;
pub mod selector;
pub mod words;
pub mod work;

pub use condition::{Condition, Conditions, Truth};
pub use meta::{Key, Meta, Object, OwnerReference, Unread};
pub use resource::{Kind, Resource};
pub use scalar::{IntOrString, Quantity};
pub use selector::{InvalidSelector, LabelSelector};
