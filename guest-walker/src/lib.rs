//! The `guest-walker` crate.
