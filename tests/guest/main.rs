//! End-to-end tests: each boots a stock kernel under the built `vmprof`.

mod confinement;
mod deterministic;
mod kernels;
mod kvm;
mod pmu;
mod processes;
mod record;
mod run;
mod services;
mod shell;
mod stacks;
pub mod support;
mod views;
