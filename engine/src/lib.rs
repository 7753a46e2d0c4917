//! The part of vmprof that needs KVM: joins a machine, its counters and the sampler.
//!
//! The engine is a process of its own, on this machine or inside the emulated host. It has no input
//! or output: it calls the front end for everything, and waits for each reply.

mod adaptations;
mod blob;
mod call_trap;
mod code;
mod control;
mod counters;
mod devices;
mod gate;
mod guest;
mod observer;
mod orders;
mod probes;
mod randomness;
mod run;
mod sandbox;
mod shared;
mod shared_pages;
mod stopped;
mod threads;
mod turns;

pub use adaptations::{Adaptations, PortHook};
pub use call_trap::CallTrap;
pub use run::run;
pub use sandbox::{confine, host_has_seccomp};
pub use stopped::{Ram, cpu_state};
