//! The `images` crate.
