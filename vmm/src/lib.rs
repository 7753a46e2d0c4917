//! The `vmm` crate.
