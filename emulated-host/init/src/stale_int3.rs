//! Saves a guest from a breakpoint that QEMU remembers after the kernel has removed it.
//!
//! Linux patches its running code by way of a temporary INT3. If another CPU translates that code
//! just as the INT3 is overwritten, QEMU keeps the old translation. The kernel then meets a
//! breakpoint that is not in its memory, and dies or retries for ever. So one call in its handler
//! is replaced by an exit, at which the exception is undone if it was of that kind.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use engine::{CallTrap, PortHook, Ram, cpu_state};
use guest_walker::{GuestKernel, Int3Handler, Registers, VirtAddr, Walker};
use vmm::{GuestRam, StoppedVcpu, kvm_regs};

const INT3: u8 = 0xcc;
/// A patch may be waiting for the very CPU that keeps meeting a kprobe.
const MAX_RETRIES: u32 = 16;

pub struct Int3Rescue {
    ram: Ram,
    walker: Walker,
    handler: Int3Handler,
    trap: OnceLock<Option<CallTrap>>,
    retries: AtomicU32,
}

impl PortHook for Int3Rescue {
    /// The console's accesses come before a second CPU is started.
    fn after_port_access(&self, vcpu: &mut StoppedVcpu) {
        if let Some(next) = self.answer_exit(vcpu) {
            vcpu.set_registers(next);
        }
    }
}

impl Int3Rescue {
    pub fn hook(ram: GuestRam, kernel: Arc<GuestKernel>) -> Option<Box<dyn PortHook>> {
        Some(Box::new(Self {
            ram: Ram(ram),
            handler: kernel.tables().int3_handler()?,
            walker: Walker::new(kernel),
            trap: OnceLock::new(),
            retries: AtomicU32::new(0),
        }))
    }

    /// The registers to go on with, if the exit was ours.
    fn answer_exit(&self, vcpu: &mut StoppedVcpu) -> Option<kvm_regs> {
        let cpu = cpu_state(vcpu).registers;
        let (ram, walker, call) = (&self.ram, &self.walker, self.handler.unclaimed_call);
        // The first accesses come before the kernel is in its place.
        self.in_image(&cpu, call)?;
        let trap = (self.trap).get_or_init(|| CallTrap::set(ram, walker, &cpu, call));
        let trap = trap.filter(|it| it.has_caught(ram, walker, &cpu))?;
        let interrupted = self.before_the_breakpoint(&cpu)?;
        if self.should_run_again(&cpu, interrupted.rip)? {
            return Some(interrupted);
        }
        trap.make_call(ram, walker, &cpu, *vcpu.registers().0)
    }

    /// From the `struct pt_regs` that is the call's argument.
    fn before_the_breakpoint(&self, cpu: &Registers) -> Option<kvm_regs> {
        let mut words = [0; 20];
        for (offset, word) in (0..).step_by(8).zip(&mut words) {
            *word = (self.ram.0).read_u64(self.physical(cpu, cpu.rdi.wrapping_add(offset))?)?;
        }
        let [r15, r14, r13, r12, rbp, rbx, r11, r10, rest @ ..] = words;
        let [r9, r8, rax, rcx, rdx, rsi, rdi, _, rip, _, rflags, rsp] = rest;
        let rip = rip.wrapping_sub(1);
        Some(kvm_regs {
            rax,
            rbx,
            rcx,
            rdx,
            rsi,
            rdi,
            rsp,
            rbp,
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            rip,
            rflags,
        })
    }

    /// Also makes QEMU translate the instruction anew, as any store to it does.
    fn should_run_again(&self, cpu: &Registers, instruction: u64) -> Option<bool> {
        let is_stale = self.ram.0.rewrite(self.physical(cpu, instruction)?)? != INT3;
        // The INT3 in memory may be that of a patch which began after the handler looked.
        if !is_stale
            && self.is_patching(cpu)
            && self.retries.fetch_add(1, Ordering::Relaxed) < MAX_RETRIES
        {
            return Some(true);
        }
        self.retries.store(0, Ordering::Relaxed);
        Some(is_stale)
    }

    fn is_patching(&self, cpu: &Registers) -> bool {
        let owner = (self.handler.text_mutex)
            .and_then(|mutex| self.ram.0.read_u64(self.in_image(cpu, mutex)?));
        owner.is_some_and(|task| task != 0)
    }

    fn in_image(&self, cpu: &Registers, link_address: u64) -> Option<u64> {
        Some(
            self.walker
                .translate_kernel(&self.ram, cpu, link_address)?
                .0,
        )
    }

    fn physical(&self, cpu: &Registers, address: u64) -> Option<u64> {
        Some(self.walker.translate(&self.ram, cpu, VirtAddr(address))?.0)
    }
}
