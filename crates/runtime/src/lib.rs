//! What every controller stands on: transport, watches, caches, queues, leader election and the
//! apply engine.
//!
//! A role is one future. Its caches and queues are futures inside it, so dropping the role stops all
//! of its work and nothing outlives a lost election.

pub mod account;
pub mod apply;
mod backoff;
mod cache;
pub mod certificate;
mod client;
pub mod collect;
mod discovery;
mod error;
pub mod health;
pub mod https;
pub mod kubeconfig;
pub mod leader;
pub mod metrics;
pub mod outline;
mod queue;
mod request;
pub mod seal;
pub mod shutdown;
mod transport;
pub mod waking;
pub mod watch;

pub use backoff::{Backoff, jitter, persist};
pub use cache::{Cache, Change};
pub use client::{Client, Reply};
pub use discovery::Discovery;
pub use error::{Error, Refusal, Result};
pub use queue::Queue;
pub use request::{Request, Scope};
