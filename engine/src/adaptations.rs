//! What the engine does differently for a host whose CPUs are emulated.

use std::sync::Arc;

use guest_walker::GuestKernel;
use simulator::Board;
use vmm::{GuestRam, StoppedVcpu};

type NewPortHook = fn(GuestRam, Arc<GuestKernel>) -> Option<Box<dyn PortHook>>;

/// The default suits hardware.
#[derive(Clone, Copy, Default)]
pub struct Adaptations {
    /// See [`vmm::Machine::preset_xcr0`].
    pub preset_xcr0: bool,
    /// The vCPUs share one CPU, and each gives it up after running for so long.
    pub turn_ns: Option<u64>,
    /// Lets the calling thread take a CPU from a vCPU at once. A sweep that waited for one would
    /// find the guest idle too often.
    pub take_priority: Option<fn() -> std::io::Result<()>>,
    pub port_hook: Option<NewPortHook>,
    /// Where a simulator, if one runs, keeps its counts.
    pub board: Option<&'static Board>,
}

/// Sees each vCPU after each of its accesses to an I/O port, and may change its registers.
pub trait PortHook: Sync {
    fn after_port_access(&self, vcpu: &mut StoppedVcpu);
}
