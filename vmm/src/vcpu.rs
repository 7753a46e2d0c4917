//! One vCPU's run loop, and what an observer may do while the vCPU is stopped.

use kvm_bindings::{KVM_MP_STATE_RUNNABLE, kvm_regs, kvm_sregs};
use kvm_ioctls::{SyncReg, VcpuExit, VcpuFd};

use crate::bus::Bus;
use crate::error::{BoxedError, During, Error, Result};
use crate::kick::KickReceiver;
use crate::running::{End, Running};
use crate::stats::VcpuStats;

const APIC_LVTPC: usize = 0x340;

/// Why `KVM_RUN` returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitReason {
    Kick,
    Port,
    Mmio,
    MsrRead,
    MsrWrite,
}

/// An MSR access that must raise #GP in the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GeneralProtection;

/// Follows one vCPU, on that vCPU's thread. Time spent in any method is taken from the guest.
pub trait VcpuObserver {
    /// The vCPU is about to run.
    fn entering(&mut self, _vcpu: &mut StoppedVcpu) -> Result<(), BoxedError> {
        Ok(())
    }

    /// The vCPU has just stopped, and nothing has been done about it yet.
    fn exited(&mut self, _reason: ExitReason) {}

    /// A kick stopped the vCPU, between two instructions.
    fn kicked(&mut self, _vcpu: &mut StoppedVcpu) -> Result<(), BoxedError> {
        Ok(())
    }

    /// The guest reads an MSR that [`crate::Machine::intercept_msrs`] named.
    fn read_msr(&mut self, _vcpu: &mut StoppedVcpu, _index: u32) -> Result<u64, GeneralProtection> {
        Err(GeneralProtection)
    }

    /// The guest writes an MSR that [`crate::Machine::intercept_msrs`] named.
    fn write_msr(
        &mut self,
        _vcpu: &mut StoppedVcpu,
        _index: u32,
        _value: u64,
    ) -> Result<(), GeneralProtection> {
        Err(GeneralProtection)
    }

    /// The vCPU will not run again.
    fn finished(&mut self, _vcpu: &mut StoppedVcpu) {}
}

/// A vCPU that is outside the guest.
pub struct StoppedVcpu {
    fd: VcpuFd,
    index: u8,
}

impl StoppedVcpu {
    pub(crate) fn new(mut fd: VcpuFd, index: u8) -> Self {
        // KVM then leaves the registers in shared memory at each exit, which saves two ioctls.
        fd.set_sync_valid_reg(SyncReg::Register);
        fd.set_sync_valid_reg(SyncReg::SystemRegister);
        Self { fd, index }
    }

    /// The registers as of the last exit.
    pub fn registers(&mut self) -> (&kvm_regs, &kvm_sregs) {
        let shared = self.fd.sync_regs_mut();
        (&shared.regs, &shared.sregs)
    }

    /// Takes effect at the next entry. A new RIP also abandons a port access.
    pub fn set_registers(&mut self, registers: kvm_regs) {
        self.fd.sync_regs_mut().regs = registers;
        self.fd.set_sync_dirty_reg(SyncReg::Register);
    }

    /// Whether the vCPU waits: in `HLT`, or to be started.
    pub fn is_halted(&self) -> Result<bool> {
        Ok(self.fd.get_mp_state().during("KVM_GET_MP_STATE")?.mp_state != KVM_MP_STATE_RUNNABLE)
    }

    /// The local APIC's entry for performance-counter interrupts.
    pub fn lvtpc(&self) -> Result<u32> {
        let page = self.fd.get_lapic().during("KVM_GET_LAPIC")?.regs;
        Ok(u32::from_le_bytes(std::array::from_fn(|at| {
            page[APIC_LVTPC + at].cast_unsigned()
        })))
    }

    pub fn inject_nmi(&self) -> Result<()> {
        self.fd.nmi().during("KVM_NMI")
    }

    /// Whether an NMI is pending or being handled.
    pub fn in_nmi(&self) -> Result<bool> {
        let nmi = self.fd.get_vcpu_events().during("KVM_GET_VCPU_EVENTS")?.nmi;
        Ok(nmi.masked | nmi.pending | nmi.injected != 0)
    }

    pub fn stats(&self) -> Option<VcpuStats> {
        VcpuStats::open(&self.fd)
    }

    pub fn tsc_khz(&self) -> Result<u32> {
        self.fd.get_tsc_khz().during("KVM_GET_TSC_KHZ")
    }

    pub(crate) fn install_kick(&self) -> Result<KickReceiver> {
        KickReceiver::install(&self.fd)
    }

    fn complete_msr(&mut self, outcome: Result<u64, GeneralProtection>) {
        let exit = &mut self.fd.get_kvm_run().__bindgen_anon_1;
        exit.msr.error = outcome.is_err().into();
        exit.msr.data = outcome.unwrap_or(0);
    }

    /// Runs the guest until this vCPU ends the machine, or the machine is stopped.
    pub(crate) fn run(
        &mut self,
        bus: &Bus,
        kicks: &KickReceiver,
        machine: &Running,
        observer: &mut impl VcpuObserver,
    ) -> Result<Option<End>> {
        while !machine.is_stopping() {
            observer.entering(self).map_err(Error::Observer)?;
            match self.fd.run() {
                Ok(VcpuExit::IoIn(port, data)) => {
                    observer.exited(ExitReason::Port);
                    bus.read_port(port, data);
                }
                Ok(VcpuExit::IoOut(port, data)) => {
                    observer.exited(ExitReason::Port);
                    if let Some(end) = bus.write_port(port, data) {
                        return Ok(Some(end));
                    }
                }
                Ok(VcpuExit::MmioRead(address, data)) => {
                    observer.exited(ExitReason::Mmio);
                    bus.read_memory(address, data);
                }
                Ok(VcpuExit::MmioWrite(address, data)) => {
                    observer.exited(ExitReason::Mmio);
                    bus.write_memory(address, data);
                }
                Ok(VcpuExit::X86Rdmsr(access)) => {
                    let index = access.index;
                    observer.exited(ExitReason::MsrRead);
                    let outcome = observer.read_msr(self, index);
                    self.complete_msr(outcome);
                }
                Ok(VcpuExit::X86Wrmsr(access)) => {
                    let (index, value) = (access.index, access.data);
                    observer.exited(ExitReason::MsrWrite);
                    let outcome = observer.write_msr(self, index, value);
                    self.complete_msr(outcome.map(|()| value));
                }
                Ok(VcpuExit::Shutdown) => return Ok(Some(End::TripleFault)),
                Ok(other) => {
                    let exit = format!("{other:x?}");
                    let rip = self.registers().0.rip;
                    return Err(Error::UnexpectedExit {
                        vcpu: self.index,
                        rip,
                        exit,
                    });
                }
                // EAGAIN: a processor that has not been started yet was woken.
                Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {
                    observer.exited(ExitReason::Kick);
                    kicks.acknowledge();
                    observer.kicked(self).map_err(Error::Observer)?;
                }
                Err(error) => return Err(error).during("KVM_RUN"),
            }
        }
        Ok(None)
    }
}
