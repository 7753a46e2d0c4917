//! The slow end-to-end tests, which `make test-full` runs.

mod attach;
mod hardware;
mod install;
mod intel;
mod kernels;
mod network;
mod probes;
mod simulator;
mod soak;
mod stress;
#[path = "../guest/support/mod.rs"]
pub mod support;
