//! Readers for what people hand to muster.
