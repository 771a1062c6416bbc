//! Kubernetes' small languages.

mod quantity;

pub use quantity::{InvalidQuantity, Quantity};
