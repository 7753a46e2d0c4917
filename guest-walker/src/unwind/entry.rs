//! The registers that are saved on a kernel stack by an interrupt, an exception or a system call.

use super::Arrival;
use crate::flat::u64_at;
use crate::linux::KernelView;
use crate::registers::Context;
use crate::registers::number::{RAX, RBP, RBX, RCX, RDI, RDX, RIP, RSI, RSP};
use crate::{PhysicalMemory, VirtAddr};

const KERNEL_CS: u64 = 0x10;
const KERNEL_DS: u64 = 0x18;
const USER32_CS: u64 = 0x23;
const USER_DS: u64 = 0x2b;
const USER_CS: u64 = 0x33;

/// The general registers in the order of `struct pt_regs`. After them come the system call's
/// number and the interrupt frame: RIP, CS, RFLAGS, RSP and SS.
const PT_REGS_ORDER: [u8; 15] = [
    15, 14, 13, 12, RBP, RBX, 11, 10, 9, 8, RAX, RCX, RDX, RSI, RDI,
];
const PT_REGS_BEFORE_FRAME: u64 = 128;
const PT_REGS_SIZE: u64 = 168;
/// Entry code has at most a `pt_regs`, a return address and a few scratch words on its stack.
const MAX_ENTRY_STACK: u64 = PT_REGS_BEFORE_FRAME + 32;

/// What was running before the kernel was entered.
#[derive(Clone, Copy)]
pub(crate) struct SavedRegisters {
    pub context: Context,
    pub arrival: Arrival,
    /// Somewhere on the kernel stack that they came from.
    pub found_at: VirtAddr,
    cs: u64,
}

/// How a kernel stack ends.
pub(crate) enum UserEntry {
    Found(SavedRegisters),
    /// If the task has user registers, they are at the top of its stack.
    InTask,
}

impl SavedRegisters {
    pub fn is_user(&self) -> bool {
        self.cs != KERNEL_CS
    }

    pub fn is_64_bit(&self) -> bool {
        self.cs != USER32_CS
    }

    /// The `pt_regs` that ends at `end`.
    pub fn ending_at<M: PhysicalMemory + ?Sized>(
        view: &KernelView<M>,
        end: VirtAddr,
    ) -> Option<Self> {
        Self::whole(view, end.minus(PT_REGS_SIZE))
    }

    /// The `pt_regs` at `at`.
    pub(super) fn whole<M: PhysicalMemory + ?Sized>(
        view: &KernelView<M>,
        at: VirtAddr,
    ) -> Option<Self> {
        let bytes: [u8; 128] = view.array(at)?;
        let mut context = Context::default();
        for (number, word) in PT_REGS_ORDER.into_iter().zip(bytes.as_chunks().0) {
            context.set(number, u64::from_le_bytes(*word));
        }
        let mut saved = Self::interrupt_frame(view, at.plus(PT_REGS_BEFORE_FRAME), &context)?;
        // SYSCALL leaves its return address in RCX, and other entries store -1 for the number.
        let has_number = u64_at(&bytes, 120)?.cast_signed() >= 0;
        if saved.cs == USER_CS && has_number && context.get(RCX) == saved.context.get(RIP) {
            saved.arrival = Arrival::SystemCall;
        }
        Some(saved)
    }

    /// The interrupt frame at `at`, if it is one that a CPU can have pushed. The other registers
    /// are taken from `live`.
    pub(super) fn interrupt_frame<M: PhysicalMemory + ?Sized>(
        view: &KernelView<M>,
        at: VirtAddr,
        live: &Context,
    ) -> Option<Self> {
        let word = |number: u64| view.u64(at.plus(8 * number));
        // FRED keeps other things above the selectors.
        let (ip, cs, flags, ss) = (word(0)?, word(1)? & 0xffff, word(2)?, word(4)? & 0xffff);
        let fits = match cs {
            KERNEL_CS => matches!(ss, 0 | KERNEL_DS),
            USER_CS | USER32_CS => ss == USER_DS,
            _ => false,
        };
        let mut context = *live;
        context.set(RIP, ip);
        context.set(RSP, word(3)?);
        (fits && flags >> 22 == 0).then_some(Self {
            context,
            arrival: Arrival::Interrupted,
            found_at: at,
            cs,
        })
    }

    /// For entry code that is part of the way through saving or moving the registers, where the
    /// kernel's tables are wrong or silent: the nearest interrupt frame above RSP.
    pub(super) fn search<M: PhysicalMemory + ?Sized>(
        view: &KernelView<M>,
        live: &Context,
    ) -> Option<Self> {
        (0..=MAX_ENTRY_STACK).step_by(8).find_map(|distance| {
            let at = live.sp().plus(distance);
            let partial = Self::interrupt_frame(view, at, live)?;
            let start = at.minus(PT_REGS_BEFORE_FRAME);
            // Until it is popped, the RBP of a frame-pointer kernel points into the saved registers.
            if distance < PT_REGS_BEFORE_FRAME && live.get(RBP) != Some(start.0 | 1) {
                Some(partial)
            } else {
                Self::whole(view, start)
            }
        })
    }

    /// The farthest interrupt frame above RSP: the one that the CPU itself pushed.
    pub(super) fn original<M: PhysicalMemory + ?Sized>(
        view: &KernelView<M>,
        live: &Context,
    ) -> Option<Self> {
        (0..=MAX_ENTRY_STACK / 8)
            .rev()
            .find_map(|word| Self::interrupt_frame(view, live.sp().plus(8 * word), live))
    }

    /// For the first instructions after SYSCALL, which pushes nothing.
    pub(super) fn of_system_call(live: &Context, user_sp: u64) -> Option<Self> {
        let mut context = *live;
        context.set(RIP, live.get(RCX)?);
        context.set(RSP, user_sp);
        Some(Self {
            context,
            arrival: Arrival::SystemCall,
            found_at: live.sp(),
            cs: USER_CS,
        })
    }
}
