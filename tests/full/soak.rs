//! Slow end-to-end tests.
