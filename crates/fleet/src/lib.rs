//! Decisions about registration and works, as pure functions.
