//! One module per command, each with its `Args` and `run`.

pub mod apply;
pub mod completions;
pub mod delete;
pub mod get;
pub mod status;
