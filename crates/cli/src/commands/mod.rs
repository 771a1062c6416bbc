//! One module per command, each with its `Args` and `run`.

pub mod accept;
pub mod agent;
pub mod apply;
pub mod bundle;
pub mod catalog;
pub mod check;
pub mod completions;
pub mod delete;
pub mod detach;
pub mod dev;
pub mod diff;
pub mod get;
pub mod hub;
pub mod init;
pub mod installer;
pub mod join;
pub mod operator;
pub mod ports;
pub mod rollout;
pub mod status;
pub mod token;
pub mod why;
