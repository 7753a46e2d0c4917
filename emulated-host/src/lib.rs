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
mod machine;
mod monitor;
mod qemu;
mod snapshot;

pub use clock::Clock;
pub use emulator::{Emulator, Guest, Start};
use engine::Refused;
use engine::protocol::Call;
pub use error::Error;
pub use faults::adaptations_to_this_cpu;
pub use qemu::{Origin, Qemu};
pub use snapshot::{Snapshots, StoredSnapshot};

/// The front end, as the engine's calls reach it.
pub trait Service: Send + Sync {
    /// Appends the answer to `answer`, which starts empty.
    fn answer(&self, call: Call, payload: &[u8], answer: &mut Vec<u8>) -> Result<(), Refused>;

    /// Whether the run is to be abandoned without waiting for the engine.
    fn is_abandoned(&self) -> bool;

    /// Prints a line for the user.
    fn say(&self, line: &str);

    /// Names the step that the user is now waiting for.
    fn show_step(&self, step: &'static str);
}
