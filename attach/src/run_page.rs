//! The page that KVM shares with a vCPU's thread, where it can leave the registers at each exit.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use guest_walker::Registers;
use kvm_bindings::{KVM_EXIT_HLT, KVM_SYNC_X86_REGS, KVM_SYNC_X86_SREGS, kvm_run};
use kvm_bindings::{KVM_RUN_X86_GUEST_MODE, KVM_RUN_X86_SMM};
use kvm_bindings::{kvm_regs, kvm_sregs};
use memmap2::{MmapOptions, MmapRaw};
use sampler::CpuState;

const WANTED: u64 = (KVM_SYNC_X86_REGS | KVM_SYNC_X86_SREGS) as u64;
const RFLAGS_IF: u64 = 1 << 9;

/// A vCPU's registers at its last exit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Snapshot {
    pub state: CpuState,
    pub idt_base: u64,
    /// The selector of its TSS, and where that is.
    pub task_register: (u16, u64),
    pub flags: u16,
}

impl Snapshot {
    /// Whether they are neither the firmware's nor those of a guest of the guest.
    pub fn is_the_guests(&self) -> bool {
        u32::from(self.flags) & (KVM_RUN_X86_SMM | KVM_RUN_X86_GUEST_MODE) == 0
    }
}

pub struct RunPage {
    mapping: MmapRaw,
    /// The bits of `kvm_valid_regs` that were not set before.
    added: AtomicU64,
}

impl RunPage {
    /// Changes nothing yet.
    pub fn map(vcpu: &OwnedFd) -> io::Result<Self> {
        let page = Self {
            mapping: MmapOptions::new().len(size_of::<kvm_run>()).map_raw(vcpu)?,
            added: AtomicU64::new(0),
        };
        (page.added).store(WANTED & !page.valid_registers().load(SeqCst), SeqCst);
        Ok(page)
    }

    fn run(&self) -> *mut kvm_run {
        self.mapping.as_mut_ptr().cast()
    }

    fn valid_registers(&self) -> &AtomicU64 {
        // SAFETY: the VMM and KVM use this word too, so it is changed atomically. It is aligned, and
        // lies in a mapping that lives as long as `self`.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.run()).kvm_valid_regs) }
    }

    /// Has KVM leave the registers here from the next exit on. Returns whether it did so before, which
    /// another vmprof may have undone.
    pub fn ask_for_registers(&self) -> bool {
        let lacking = WANTED & !self.valid_registers().fetch_or(WANTED, SeqCst);
        self.added.fetch_or(lacking, SeqCst);
        lacking == 0
    }

    /// It is safe between a fork and an exec.
    pub fn restore(&self) {
        (self.valid_registers()).fetch_and(!self.added.load(SeqCst), SeqCst);
    }

    /// Whether the VMM was last told of a HLT, as one with an interrupt controller of its own is.
    pub fn has_halted(&self) -> bool {
        // SAFETY: others write to the page, so it is read as volatile. It is mapped, and plain data.
        unsafe { (&raw const (*self.run()).exit_reason).read_volatile() == KVM_EXIT_HLT }
    }

    /// It can be torn unless the thread is stopped.
    pub fn snapshot(&self) -> Snapshot {
        let run = self.run();
        // SAFETY: as above. Any bits are valid in each member of the union.
        let (regs, sregs, flags) = unsafe {
            (
                (&raw const (*run).s.regs.regs).read_volatile(),
                (&raw const (*run).s.regs.sregs).read_volatile(),
                (&raw const (*run).flags).read_volatile(),
            )
        };
        Snapshot {
            state: cpu_state(&regs, &sregs),
            idt_base: sregs.idt.base,
            task_register: (sregs.tr.selector, sregs.tr.base),
            flags,
        }
    }
}

impl Drop for RunPage {
    fn drop(&mut self) {
        self.restore();
    }
}

fn cpu_state(regs: &kvm_regs, sregs: &kvm_sregs) -> CpuState {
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
