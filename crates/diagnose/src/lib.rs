//! Readers for what people hand to muster, and judgements of what is found on clusters.

pub mod health;
pub mod input;
