//! The `profile` crate.
