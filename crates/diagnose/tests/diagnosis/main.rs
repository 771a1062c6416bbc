//! The diagnoser, from what users hand it to its report.

mod cases;
mod dumps;
mod properties;
mod scoring;
