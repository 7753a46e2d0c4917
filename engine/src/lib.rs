//! The part of vmprof that needs KVM: the machine, its counters and the sampler.
//!
//! The engine has no input or output of its own. It asks a [`FrontEnd`] for everything and waits
//! for each answer, whether the two share a process or the engine is inside the emulated host.

mod adaptations;
mod control;
pub mod counters;
mod devices;
mod error;
mod gate;
mod link;
mod observer;
mod orders;
pub mod protocol;
mod run;
mod sampling;
mod turns;

pub use adaptations::{Adaptations, PortHook};
pub use link::{FrontEnd, Refused};
pub use run::run;
pub use sampling::{CpuState, Ram};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic on a vCPU's thread ends the run, and must not spread to the thread that reports it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
