//! muster with real pods. These tests need Linux, root and the programs that `dev up --nodes` names, and fail
//! without them: `cargo test --workspace --test nodes`.

mod addons;
mod audits;
mod causes;
mod fleet;
mod installing;
mod lifecycle;
mod operators;
mod pods;
mod releases;
#[allow(dead_code, reason = "the other test target uses the rest")]
#[path = "../fleet/shop.rs"]
mod shop;
#[allow(dead_code, unused_imports, reason = "the other test target uses the rest")]
#[path = "../fleet/support/mod.rs"]
mod support;
