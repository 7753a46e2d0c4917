//! Signs in a function's machine code that it keeps a frame pointer.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::code::{Calls, Window};
use super::user_code::look_ahead;
use crate::memory::index;
use crate::{Mapping, Process, VirtAddr};

const PUSH_RBP: u8 = 0x55;
/// How far before an instruction its function's prologue is looked for, and in what pieces.
const MAX_FUNCTION: u64 = 16 << 10;
const PIECE: u16 = 256;
/// How many bytes that look like its first are tried.
const MAX_TRIES: u32 = 256;
const MAX_PROLOGUE: usize = 24;
const MAX_AHEAD: usize = 64;

/// Whether the function around `ip` has set RBP, which is `size` above RSP.
#[cold]
pub(super) fn shows_frame(process: &impl Process, own: &Mapping, ip: VirtAddr, size: u64) -> bool {
    if let Some(rule) = look_ahead(process, ip, Calls::ProveNothing)
        && u64::try_from(rule.offset) == Ok(size.saturating_add(16))
    {
        return true;
    }
    uses_frame_pointer(process, ip) || nearest_prologue(process, own, ip) == Some(size)
}

/// Whether the function at `start` begins by setting RBP.
pub(super) fn opens_frame(process: &impl Process, start: VirtAddr) -> bool {
    let first = path(process, start).find(|it| it.mnemonic() != Mnemonic::Endbr64);
    first.is_some_and(|first| prologue(process, VirtAddr(first.ip())).is_some())
}

/// Whether the function at `start` soon ends in a jump, as a stub or a tail call does.
pub(super) fn jumps_on(process: &impl Process, start: VirtAddr) -> bool {
    let mut opening = path(process, start).take(MAX_PROLOGUE);
    (opening.find(|it| it.flow_control() != FlowControl::Next))
        .is_some_and(|it| it.mnemonic() == Mnemonic::Jmp)
}

/// The instructions from `at` on, through unconditional jumps, up to a return or a trap.
fn path(process: &impl Process, at: VirtAddr) -> impl Iterator<Item = Instruction> {
    let (mut window, mut next) = (Window::new(at), Some(at));
    std::iter::from_fn(move || {
        let instruction = window.decode(next?, &mut |at, into| process.read_code(at, into))?;
        next = match instruction.flow_control() {
            FlowControl::UnconditionalBranch => Some(VirtAddr(instruction.near_branch_target())),
            FlowControl::Next
            | FlowControl::Call
            | FlowControl::IndirectCall
            | FlowControl::ConditionalBranch => Some(VirtAddr(instruction.next_ip())),
            _ => None,
        };
        Some(instruction)
    })
    .take(MAX_AHEAD)
}

/// A function that leaves an older frame's pointer in RBP has no use for its value.
fn uses_frame_pointer(process: &impl Process, ip: VirtAddr) -> bool {
    for instruction in path(process, ip) {
        let restores_sp = instruction.op0_register() == Register::RSP
            && instruction.op1_register() == Register::RBP;
        let is_relative =
            instruction.memory_base() == Register::RBP && instruction.mnemonic() != Mnemonic::Nop;
        if instruction.mnemonic() == Mnemonic::Leave || restores_sp || is_relative {
            return true;
        }
        if instruction.op0_register().full_register() == Register::RBP {
            break;
        }
    }
    false
}

/// How far RBP is above RSP after the last prologue before `ip`.
fn nearest_prologue(process: &impl Process, own: &Mapping, ip: VirtAddr) -> Option<u64> {
    let (mut end, mut tries_left) = (ip, MAX_TRIES);
    let mut bytes = [0; PIECE as usize];
    while end > own.start && ip.above(end) < MAX_FUNCTION {
        let start = VirtAddr((end.0 - 1) & !(u64::from(PIECE) - 1));
        let bytes = &mut bytes[..index(end.above(start))];
        process.read_code(start, bytes)?;
        for at in (0..bytes.len()).rev().filter(|&at| bytes[at] == PUSH_RBP) {
            tries_left = tries_left.checked_sub(1)?;
            if let Some(size) = prologue(process, start.plus(at as u64)) {
                return Some(size);
            }
        }
        end = start;
    }
    None
}

/// If the code at `at` pushes RBP and points RBP at that place, how far RSP then goes below it.
fn prologue(process: &impl Process, at: VirtAddr) -> Option<u64> {
    let mut code = path(process, at).take(MAX_PROLOGUE);
    code.next()
        .filter(|it| it.mnemonic() == Mnemonic::Push && it.op0_register() == Register::RBP)?;
    let (mut size, mut is_set) = (0_u64, false);
    for instruction in code {
        let is_from_sp = instruction.op1_register() == Register::RSP;
        match (instruction.mnemonic(), instruction.op0_register()) {
            (Mnemonic::Mov, Register::RBP) if is_from_sp && size == 0 => is_set = true,
            // .NET makes the frame first.
            (Mnemonic::Lea, Register::RBP)
                if instruction.memory_base() == Register::RSP
                    && instruction.memory_displacement64() == size =>
            {
                is_set = true;
            }
            (Mnemonic::Push, _) => size = size.checked_add(8)?,
            (Mnemonic::Sub, Register::RSP) if instruction.op1_kind() != OpKind::Register => {
                size = size.checked_add(instruction.try_immediate(1).ok()?)?;
            }
            (Mnemonic::Cmp, _) => {}
            (Mnemonic::Call | Mnemonic::Pop | Mnemonic::Jmp, _)
            | (_, Register::RSP | Register::RBP) => break,
            _ => {}
        }
    }
    is_set.then_some(size)
}
