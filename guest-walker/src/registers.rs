//! The registers of a stopped vCPU.

use crate::paging::PageTables;
use crate::{PhysAddr, PhysicalMemory, VirtAddr};

/// What a walk starts from. KVM's synchronised registers hold all of it: no MSR is needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub rax: u64,
    pub rbx: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub rsp: u64,
    pub rbp: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rip: u64,
    /// The CS selector. Its low two bits are the privilege level.
    pub cs: u16,
    pub cr3: u64,
    pub cr4: u64,
    pub efer: u64,
    pub gs_base: u64,
    pub gdt_base: u64,
}

const CR4_LA57: u64 = 1 << 12;
const EFER_LMA: u64 = 1 << 10;

impl Registers {
    /// Whether the vCPU was running user code.
    pub fn in_user_mode(&self) -> bool {
        self.in_long_mode() && self.cs & 3 == 3
    }

    /// Where `at` is in memory, by this vCPU's page tables alone.
    pub fn translate<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        at: VirtAddr,
    ) -> Option<PhysAddr> {
        PageTables::from_cr3(self.cr3, self.has_five_levels()).translate(memory, at)
    }

    pub fn in_long_mode(&self) -> bool {
        self.efer & EFER_LMA != 0
    }

    pub fn has_five_levels(&self) -> bool {
        self.cr4 & CR4_LA57 != 0
    }
}

/// DWARF's numbers for the x86-64 registers.
pub(crate) mod number {
    pub const RAX: u8 = 0;
    pub const RDX: u8 = 1;
    pub const RCX: u8 = 2;
    pub const RBX: u8 = 3;
    pub const RSI: u8 = 4;
    pub const RDI: u8 = 5;
    pub const RBP: u8 = 6;
    pub const RSP: u8 = 7;
    pub const R10: u8 = 10;
    pub const R12: u8 = 12;
    pub const R13: u8 = 13;
    pub const R14: u8 = 14;
    pub const R15: u8 = 15;
    pub const RIP: u8 = 16;
    pub const COUNT: usize = 17;
}

/// The general registers and RIP of one frame, indexed by DWARF number.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Context {
    pub values: [u64; number::COUNT],
    /// One bit for each register whose value is known.
    pub known: u32,
}

impl Context {
    pub const ALL: u32 = (1 << number::COUNT) - 1;

    pub fn get(&self, register: u8) -> Option<u64> {
        let value = self.values.get(usize::from(register))?;
        (self.known >> register & 1 == 1).then_some(*value)
    }

    pub fn set(&mut self, register: u8, value: u64) {
        self.values[usize::from(register)] = value;
        self.known |= 1 << register;
    }

    pub fn ip(&self) -> VirtAddr {
        VirtAddr(self.values[usize::from(number::RIP)])
    }

    pub fn sp(&self) -> VirtAddr {
        VirtAddr(self.values[usize::from(number::RSP)])
    }
}

impl From<&Registers> for Context {
    fn from(r: &Registers) -> Self {
        let values = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15, r.rip,
        ];
        Self {
            values,
            known: Self::ALL,
        }
    }
}
