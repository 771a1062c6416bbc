//! A client for container registries: it resolves, checks, unpacks and pushes images inside the process.
//!
//! ```no_run
//! # async fn example() -> muster_registry::Result<()> {
//! use muster_registry::{Puller, Reference, Settings};
//!
//! let puller = Puller::new(Settings::of_user()?);
//! let image = puller.unpack(&Reference::parse("registry.example/shop/catalog:v3")?).await?;
//! println!("{} is in {}", image.digest, image.dir.display());
//! # Ok(())
//! # }
//! ```
//!
//! Nothing that a registry sends is trusted: content is checked against its digest, sizes are bounded by
//! [`Limits`], layers cannot reach outside their folder, and no error or `Debug` output holds a credential.

mod cache;
mod credentials;
mod digest;
mod error;
mod image;
mod layers;
mod manifest;
mod mirrors;
mod puller;
mod push;
mod reference;
mod session;
mod settings;
mod signature;
mod transport;

pub use credentials::Credentials;
pub use digest::Digest;
pub use error::{Attempt, Error, Failure, Result};
pub use image::Image;
pub use manifest::Platform;
pub use mirrors::Mirrors;
pub use puller::{Check, Puller, Resolved, Unpacked};
pub use reference::Reference;
pub use settings::{Limits, Settings};
pub use signature::Signers;
