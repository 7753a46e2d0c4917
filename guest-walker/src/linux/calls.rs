//! The system call that a task is in, from the registers that it saved.

use super::{SystemCall, TaskRef};
use crate::{CallNumber, PhysicalMemory, Registers, VirtAddr};

const TS_COMPAT: u32 = 2;
const USER32_CS: u64 = 0x23;

// Words back from the end of `struct pt_regs`.
const SP: u32 = 2;
const CS: u32 = 4;
const NUMBER: u32 = 6;
const ARGUMENTS: [u32; 3] = [7, 8, 9];
const ARGUMENTS_32: [u32; 3] = [16, 10, 9];

impl<M: PhysicalMemory + ?Sized> TaskRef<'_, M> {
    fn saved(self, end: VirtAddr, word: u32) -> Option<u64> {
        self.view.u64(end.minus(8 * word))
    }

    /// With the registers of the 64-bit ABI, whichever it was made by.
    pub fn system_call(self) -> Option<SystemCall> {
        self.address_space()?;
        let end = self.saved_registers_end()?;
        let [first, second, third] = ARGUMENTS.map(|word| self.saved(end, word));
        Some(SystemCall {
            number: (self.saved(end, NUMBER)).filter(|number| number.cast_signed() >= 0)?,
            arguments: [first?, second?, third?],
        })
    }

    /// For a task whose registers are all saved. Any other entry to the kernel saves the number -1.
    pub fn call_number(self) -> Option<CallNumber> {
        let end = self.saved_registers_end()?;
        let number = self.saved(end, NUMBER)?.try_into().ok()?;
        let cs = self.saved(end, CS)? & 0xffff;
        // The kernel's own threads have zeros, also those in a process.
        (cs & 3 == 3 && self.saved(end, SP)? != 0).then_some(())?;
        let status = self.layout.thread_status.and_then(|it| self.u32(it));
        let is_32_bit = cs == USER32_CS || status.is_some_and(|it| it & TS_COMPAT != 0);
        Some(CallNumber { number, is_32_bit })
    }

    /// For the task of a vCPU that is in the kernel. In the entry code the saved registers may be
    /// those of an earlier entry.
    pub fn call_number_at(self, registers: &Registers) -> Option<CallNumber> {
        let landmarks = &self.view.tables.facts.landmarks;
        let at = self.view.link_address(VirtAddr(registers.rip));
        if landmarks.syscall_entry.contains(&at) && at < landmarks.syscall_number_saved {
            let number = registers.rax.try_into().ok()?;
            let is_32_bit = false;
            return Some(CallNumber { number, is_32_bit });
        }
        let is_other_entry = landmarks.entry_text.contains(&at)
            && !landmarks.syscall_path.contains(&at)
            || landmarks.sync_regs.contains(&at);
        self.call_number().filter(|_| !is_other_entry)
    }

    pub fn call_arguments(self, call: CallNumber) -> Option<[u64; 3]> {
        let end = self.saved_registers_end()?;
        let (words, mask) = match call.is_32_bit {
            true => (ARGUMENTS_32, u32::MAX.into()),
            false => (ARGUMENTS, u64::MAX),
        };
        let [first, second, third] = words.map(|word| Some(self.saved(end, word)? & mask));
        Some([first?, second?, third?])
    }

    /// Its stack pointer in user mode.
    pub fn saved_sp(self) -> Option<VirtAddr> {
        self.saved(self.saved_registers_end()?, SP).map(VirtAddr)
    }
}
