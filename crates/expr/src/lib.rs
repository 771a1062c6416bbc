//! Kubernetes' small languages: quantities, JSONPath, jq path expressions and CEL.
//!
//! Their text comes from users, so every parser limits length and nesting, and every evaluation is bounded in
//! time and memory. Nothing here reads a clock or keeps global state.

mod cel;
mod jq;
mod jsonpath;
mod pattern;
mod place;
mod quantity;
mod scanner;

pub use cel::{Bindings, Cel, CelError};
pub use jq::{Jq, TooCostly};
pub use jsonpath::JsonPath;
pub use place::{Step, remove};
pub use quantity::{InvalidQuantity, Quantity};
pub use scanner::SyntaxError;
