//! The emulated host: QEMU's software CPU with AMD-V, under a stock kernel with `kvm_amd`, whose
//! init is the engine.
//!
//! This crate picks the QEMU, sets its clock, carries the engine's calls, keeps snapshots, and is the
//! one place that knows QEMU's faults.

mod clock;
mod command;
mod doorbell;
mod emulator;
mod error;
mod faults;
mod injection;
mod kernel_module;
mod machine;
mod monitor;
mod news;
mod nmi;
mod plugin;
mod qemu;
mod sandbox;
mod snapshot;

pub use clock::Clock;
pub use emulator::{Emulator, Guest, Start};
pub use error::{Death, Error, NotFetched};
pub use faults::adaptations_to_this_cpu;
pub use injection::exit_after_each as exit_after_each_injection;
pub use news::News;
pub use plugin::Simulation;
pub use qemu::{Origin, Qemu};
pub use sandbox::{Lack, Sandbox};
pub use snapshot::{Snapshots, StoredSnapshot, Unusable};
