//! The installer, with real API servers and registries. Each test has a control plane to itself. They need
//! `docker-registry` and `faketime`, and fail without them: `cargo test --workspace --test registries`.

mod catalogs;
mod checking;
mod faults;
mod lifecycle;
mod refusals;
mod releases;
mod reporting;
#[path = "../fleet/shop.rs"]
mod shop;
mod stage;
#[allow(dead_code, unused_imports, reason = "the other test targets use the rest")]
#[path = "../fleet/support/mod.rs"]
mod support;
