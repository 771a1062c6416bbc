//! Decisions about one ManifestWork on its managed cluster.

pub mod eviction;
pub mod executor;
pub mod features;
pub mod feedback;
pub mod inventory;
pub mod parts;
pub mod policy;
pub mod record;
pub mod rules;
pub mod status;
pub mod waiting;
