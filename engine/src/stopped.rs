//! KVM's memory and stopped vCPUs, as the walker, the sampler and the PMU want them.

use std::io;

use guest_walker::{PhysAddr, PhysicalMemory, Registers};
use sampler::{CpuState, Work};
use vmm::{GuestRam, StoppedVcpu};

const RFLAGS_IF: u64 = 1 << 9;

/// The guest's RAM, as the walker reads it.
pub struct Ram(pub GuestRam);

impl PhysicalMemory for Ram {
    #[inline]
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()> {
        self.0.read(at.0, into)
    }

    #[inline]
    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        self.0.read_u64(at.0)
    }
}

pub fn cpu_state(vcpu: &mut StoppedVcpu) -> CpuState {
    let (regs, sregs) = vcpu.registers();
    let registers = Registers {
        rax: regs.rax,
        rbx: regs.rbx,
        rcx: regs.rcx,
        rdx: regs.rdx,
        rsi: regs.rsi,
        rdi: regs.rdi,
        rsp: regs.rsp,
        rbp: regs.rbp,
        r8: regs.r8,
        r9: regs.r9,
        r10: regs.r10,
        r11: regs.r11,
        r12: regs.r12,
        r13: regs.r13,
        r14: regs.r14,
        r15: regs.r15,
        rip: regs.rip,
        cs: sregs.cs.selector,
        cr3: sregs.cr3,
        cr4: sregs.cr4,
        efer: sregs.efer,
        gs_base: sregs.gs.base,
        gdt_base: sregs.gdt.base,
    };
    CpuState {
        registers,
        irqs_off: regs.rflags & RFLAGS_IF == 0,
        cr2: sregs.cr2,
    }
}

pub struct Stopped<'a>(pub &'a mut StoppedVcpu);

impl pmu::Vcpu for Stopped<'_> {
    fn cpl(&mut self) -> u8 {
        self.0.registers().1.ss.dpl
    }

    fn in_nmi(&mut self) -> io::Result<bool> {
        self.0.in_nmi().map_err(io::Error::other)
    }

    fn lvtpc(&mut self) -> io::Result<u32> {
        self.0.lvtpc().map_err(io::Error::other)
    }

    fn inject_nmi(&mut self) -> io::Result<()> {
        self.0.inject_nmi().map_err(io::Error::other)
    }
}

pub struct Sampled<'a>(pub &'a mut StoppedVcpu, pub Work);

impl sampler::StoppedVcpu for Sampled<'_> {
    type Error = vmm::Error;

    fn state(&mut self) -> CpuState {
        cpu_state(self.0)
    }

    fn is_halted(&mut self) -> vmm::Result<bool> {
        self.0.is_halted()
    }

    fn work(&self) -> Work {
        self.1
    }
}
