//! ClusterManagementAddOn, an add-on that the hub offers, and ManagedClusterAddOn, its installation
//! on one cluster.
//!
//! Both are served in two versions and stored in v1alpha1. Types that the versions share are here.

mod convert;
pub mod names;
mod parts;
pub mod template;
pub mod v1alpha1;
pub mod v1beta1;

pub use convert::{CARRIED_ANNOTATION, Error, INSTALL_NAMESPACE_ANNOTATION, NO_DEFAULT_CONFIG, convert};
pub use parts::*;

pub const GROUP: &str = "addon.open-cluster-management.io";

const SIGNER_NAME: &str = r"^([a-z0-9][a-z0-9-]*[a-z0-9]\.)+[a-z]+\/[a-z0-9-\.]+$";
