//! One module per command, each with its `Args` and `run`.

pub mod apply;
pub mod completions;
pub mod delete;
pub mod get;
pub mod status;
pub mod dev;
pub mod init;
pub mod token;
pub mod join;
pub mod accept;
pub mod detach;
pub mod hub;
pub mod agent;
