//! All that the sampler needs of a guest and of whatever runs it.

use std::io;
use std::sync::Arc;

use guest_walker::{
    FileKey, JitDumpFile, ModuleId, NewCode, PhysAddr, PhysicalMemory, Registers, UnwindTable,
};

/// The parts of a machine that every thread may use.
pub trait Machine: PhysicalMemory + Clock + Vcpus + CodeRegister + Patcher {}

impl<M: PhysicalMemory + Clock + Vcpus + CodeRegister + Patcher> Machine for M {}

pub trait Clock {
    /// Never goes back. Every time in this crate is on this clock.
    fn now_ns(&self) -> u64;
}

/// To *kick* a vCPU is to stop it for a moment, so that its thread calls
/// [`VcpuSampler::kicked`](crate::VcpuSampler::kicked).
pub trait Vcpus {
    fn count(&self) -> u8;

    fn kick_all(&self);

    /// For the calling thread's vCPU. It is asked for only with
    /// [`Sampling::longest_stop_ns`](crate::Sampling::longest_stop_ns).
    fn alarm(&self) -> io::Result<Box<dyn Alarm>>;
}

/// It is used only by a plan with kernel events or wakeups.
pub trait Patcher {
    fn write(&self, at: PhysAddr, bytes: &[u8]);

    /// Has the [`Gatherer`](crate::Gatherer) gather now, since a vCPU waits for room.
    fn hurry(&self);
}

/// Kicks a vCPU once its thread has worked for some time. It stands still while the vCPU is halted.
pub trait Alarm {
    fn start(&mut self, after_ns: u64) -> io::Result<()>;

    fn stop(&mut self) -> io::Result<()>;
}

pub type Identified = (ModuleId, Option<Arc<UnwindTable>>);

/// [`guest_walker::Modules`], shared by the walkers of all threads.
pub trait CodeRegister: runtimes::Register {
    /// `member` is where in a file the program starts.
    fn identify(&self, code: NewCode<'_>, member: u64) -> Identified;

    fn found_jit_dump(&self, file: JitDumpFile);

    fn read_shared(&self, file: FileKey, offset: u64, into: &mut [u8]) -> Option<()>;
}

/// A vCPU that is between two instructions.
pub trait StoppedVcpu {
    type Error;

    fn state(&mut self) -> CpuState;

    /// Whether it waits for an interrupt. This may be slow.
    fn is_halted(&mut self) -> Result<bool, Self::Error>;

    fn work(&self) -> Work {
        Work::Guests
    }
}

/// Why a vCPU need not be stopped for a tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    Idle,
    /// Its thread waits for something of its VMM's.
    AtHostsWork,
}

/// What a vCPU was stopped at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Guests,
    /// Its thread has asked for it to be left out.
    Held,
    /// The end of an exit that vmprof has put in the guest's code.
    Hosts,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CpuState {
    pub registers: Registers,
    pub irqs_off: bool,
    /// The address of the last page fault.
    pub cr2: u64,
}
