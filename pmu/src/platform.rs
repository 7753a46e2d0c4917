//! What the counters need of a VMM: facts about its host, and a stopped vCPU.

use std::io;

use crate::Sources;

/// What the shortest run and the time between looks are multiplied by where exits are slow.
const SLOWDOWN: u64 = 4;

/// A stopped vCPU.
pub trait Vcpu {
    /// The current privilege level.
    fn cpl(&mut self) -> u8;
    /// Whether an NMI is pending or being handled.
    fn in_nmi(&mut self) -> io::Result<bool>;
    /// The local APIC's entry for performance-counter interrupts.
    fn lvtpc(&mut self) -> io::Result<u32>;
    fn inject_nmi(&mut self) -> io::Result<()>;
}

/// What a vCPU's counters run on.
#[derive(Clone, Debug)]
pub struct Platform {
    pub sources: Sources,
    pub tsc_khz: u32,
    /// The signal that stops the vCPU when sent to its thread.
    pub kick_signal: i32,
    /// An exit takes about 100 µs rather than a few, as when the host is emulated.
    pub slow_exits: bool,
}

impl Platform {
    pub(crate) fn paced(&self, ns: u64) -> u64 {
        if self.slow_exits { ns * SLOWDOWN } else { ns }
    }
}
