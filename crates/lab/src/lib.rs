//! Real Kubernetes control planes on loopback, for `muster dev`, the tests and the benchmark.
//!
//! ```no_run
//! # async fn example() -> muster_lab::Result<()> {
//! use muster_lab::{Lab, PlaneSpec};
//!
//! let lab = Lab::temporary()?;
//! let planes = lab.start(["hub", "cluster1", "cluster2"].map(|name| PlaneSpec::new(name).audited())).await?;
//! println!("{}", planes[0].kubeconfig.display());
//! # Ok(())
//! # }
//! ```
//!
//! [`Lab`] is the way in. It stands on [`programs`], which finds or fetches the executables, and on
//! [`process`], which runs them. This crate knows nothing about muster's own roles.

mod audit;
mod error;
mod etcd;
mod files;
mod folder;
mod http;
mod lab;
pub mod node;
mod pki;
mod plane;
mod ports;
pub mod process;
pub mod programs;
mod registry;

pub use audit::{AuditLog, Request, Stage};
pub use error::{Error, Result};
pub use folder::Snapshot;
pub use lab::Lab;
pub use plane::{Plane, PlaneSpec};
pub use registry::{Registry, RegistrySpec};
