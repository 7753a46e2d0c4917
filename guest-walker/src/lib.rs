//! Reads Linux from outside: the task that a vCPU is running, and its kernel and user stacks.
//!
//! The work has two halves. [`KernelTables`] and [`UnwindTable`] are built once, from ELF files or
//! a [`RunningKernel`], and are flat bytes that can be cached or sent elsewhere. A [`Walker`] then uses
//! them on a stopped vCPU, seeing the guest only through [`PhysicalMemory`].
//!
//! Nothing in the guest is trusted. Every walk is bounded, and ends with a reason ([`End`])
//! rather than a guess.

#![forbid(unsafe_code)]

mod detour;
mod flat;
mod frame;
mod guide;
mod image;
mod jit_dump;
mod linux;
mod memory;
mod modules;
mod paging;
mod process;
mod registers;
mod system_call;
mod table;
mod unwind;
mod wait;
mod walker;

pub use detour::{Detours, Hook, HookError, Trigger, Unhookable};
pub use flat::{DamagedTable, TABLE_FORMAT};
pub use frame::{End, Frame, ModuleId};
pub use guide::{Guide, GuidedFrame, Interest, Place, Step};
pub use image::{
    ImageError, Int3Handler, KernelSymbols, KernelTables, KernelTypes, Missing, RdpmcUnknown,
    RunningKernel, module_member_offsets,
};
pub use jit_dump::{JitDump, JitLines, JitRecord};
pub use linux::{GuestKernel, KernelFunction, ProcessFacts, Sleeper, SystemCall, Task, TaskState};
pub use memory::{PAGE_SIZE, PhysAddr, PhysicalMemory, VirtAddr};
pub use modules::{FileKey, JitDumpFile, Modules, NewCode, PageSource, Symbol};
pub use process::{Mapping, Process};
pub use registers::Registers;
pub use system_call::CallNumber;
pub use table::{TableError, UnwindTable};
pub use unwind::UserUnwinder;
pub use wait::{Object, Wait};
pub use walker::{Options, Walker};
