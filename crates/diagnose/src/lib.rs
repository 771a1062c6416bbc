//! Readers for what people hand to muster.

pub mod input;
