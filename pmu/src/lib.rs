//! The `pmu` crate.
