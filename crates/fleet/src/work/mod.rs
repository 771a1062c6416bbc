//! Decisions about one ManifestWork on its managed cluster.

pub mod features;
pub mod inventory;
pub mod policy;
pub mod record;
pub mod status;
