//! The languages as their users write them.

mod cel;
mod limits;
mod paths;
