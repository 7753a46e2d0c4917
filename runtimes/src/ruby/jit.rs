//! Steps out of compiled code, which has no unwind information.

use std::ops::Range;

use guest_walker::{GuidedFrame, Step};

use crate::memory::{Address, Memory};

const SAVED_RBP: usize = 0;
/// The code keeps the execution context in R12, and is given it in RDI.
const SAVED_R12: usize = 2;
const RDI: usize = 5;
const SAVED_REGISTERS: u64 = 3 * 8;
/// With a frame pointer, and every register that a stub saves, there is still room to spare.
const MAX_FRAME: u64 = 160;

/// Whether the frame has the registers of code that was compiled to run in `context`.
pub(super) fn runs_in(frame: &GuidedFrame, context: Address) -> bool {
    frame.saved[SAVED_R12] == Some(context.0)
        || frame.registers.is_some_and(|it| it[RDI] == context.0)
}

/// ZJIT keeps a frame pointer, except in the first and last instructions of a method.
pub(super) fn zjit_caller(memory: Memory, frame: &GuidedFrame) -> Option<Step> {
    if frame.is_interrupted {
        return Some(Step::Native);
    }
    let own = Address(frame.saved[SAVED_RBP]?);
    let (ip, sp) = (memory.address(own + 8)?.into(), (own + 16).into());
    let bp = memory.u64(own)?;
    Some(Step::Caller { ip, sp, bp })
}

/// YJIT's methods jump to one another, so all that it runs for one call from the interpreter, whose code is
/// `text`, is one native frame. That holds three saved registers, and now and then a few more.
pub(super) fn yjit_caller(
    memory: Memory,
    frame: &GuidedFrame,
    text: &Range<Address>,
) -> Option<Step> {
    // Only in its first and last instructions is the frame smaller, and those make no calls.
    let least = if frame.is_interrupted {
        0
    } else {
        SAVED_REGISTERS
    };
    // The ABI puts a return address 8 bytes past a multiple of 16.
    let first = Address((Address::from(frame.place.sp) + least).0 | 8);
    for slot in (0..MAX_FRAME).step_by(16).map(|offset| first + offset) {
        let ip = memory.address(slot)?;
        if text.contains(&ip) && ends_with_indirect_call(memory.array(ip - 7)?) {
            let bp = match frame.saved[SAVED_RBP]? {
                // `--yjit-perf` keeps a frame pointer.
                own if own == (slot - 8).0 => memory.u64(Address(own))?,
                untouched => untouched,
            };
            let (ip, sp) = (ip.into(), (slot + 8).into());
            return Some(Step::Caller { ip, sp, bp });
        }
    }
    None
}

/// Through a register, or through memory at a register and an offset.
fn ends_with_indirect_call(code: [u8; 7]) -> bool {
    matches!(
        code,
        [.., 0xff, 0xd0..=0xd7 | 0x10..=0x17]
            | [.., 0xff, 0x50..=0x57, _]
            | [.., 0xff, 0x54, 0x24, _]
            | [_, 0xff, 0x90..=0x97, ..]
            | [0xff, 0x94, 0x24, ..]
    )
}
