//! What a process's machine code says of a frame that no table describes.

use super::code::{self, Calls};
use crate::registers::number::RSP;
use crate::table::rule::Standard;
use crate::{Process, VirtAddr};

/// `mov rax, 15; syscall` and `mov eax, 15; syscall`.
const SIGNAL_RETURNS: [&[u8]; 2] = [
    &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05],
    &[0xb8, 15, 0, 0, 0, 0x0f, 0x05],
];

/// `mov eax, 56` or `mov eax, 435`, and then `syscall; test rax, rax`.
const CLONES: [&[u8]; 2] = [
    &[0xb8, 56, 0, 0, 0, 0x0f, 0x05, 0x48, 0x85, 0xc0],
    &[0xb8, 0xb3, 1, 0, 0, 0x0f, 0x05, 0x48, 0x85, 0xc0],
];

fn has_code(process: &impl Process, at: VirtAddr, expected: &[u8]) -> bool {
    let found = &mut [0; 16][..expected.len()];
    process.read_code(at, found).is_some() && found == expected
}

/// Whether the code at `at` makes the `rt_sigreturn` system call.
pub(super) fn is_signal_return(process: &impl Process, at: VirtAddr) -> bool {
    SIGNAL_RETURNS
        .iter()
        .any(|code| has_code(process, at, code))
}

/// Whether `at` is before, at or after the SYSCALL of such code.
pub(super) fn is_within_signal_return(process: &impl Process, at: VirtAddr) -> bool {
    SIGNAL_RETURNS.iter().any(|code| {
        let length = code.len() as u64;
        [0, length - 2, length]
            .into_iter()
            .any(|back| has_code(process, at.minus(back), code))
    })
}

/// Whether `at` follows the SYSCALL of `clone` or `clone3`, where glibc gives no unwind information.
pub(super) fn is_after_clone(process: &impl Process, at: VirtAddr) -> bool {
    CLONES
        .iter()
        .any(|code| has_code(process, at.minus(7u32), code))
}

/// The rule that the code from `at` onwards implies, unless that is to follow the frame pointer.
pub(super) fn look_ahead(process: &impl Process, at: VirtAddr, calls: Calls) -> Option<Standard> {
    let frame = code::look_ahead(at, calls, |at, into| process.read_code(at, into))?;
    let offset = frame.return_address.checked_add(8)?;
    let rbp = match frame.saved_rbp {
        Some(at) => i16::try_from(at.checked_sub(offset)?).ok()?,
        None => 0,
    };
    Some(Standard {
        base: RSP,
        offset,
        saved: [rbp, 0, 0, 0, 0, 0],
    })
}
