//! End-to-end tests: each boots a stock kernel under the built `vmprof`.

mod clocks;
mod confinement;
mod deterministic;
mod emulated_host;
mod files;
mod hardware;
mod harnesses;
mod kernels;
mod kvm;
mod languages;
mod late_names;
mod logs;
mod names;
mod pmu;
mod processes;
mod record;
mod regions;
mod run;
mod services;
mod shell;
mod simulator;
mod snapshots;
mod stacks;
mod stress;
pub mod support;
mod views;
