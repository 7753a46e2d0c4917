//! Frames of nmethods: what C1 and C2 compile, and the wrappers of native methods.

use super::code_cache::Blob;
use super::exit::Exit;
use super::fact::Fact;
use super::layout::Structures;
use super::point::{Code, Effort, Point, Stop};
use super::scopes::{PcTable, Position};
use super::stubs;
use super::trace::{Bounds, Ending, detour, trace};
use crate::memory::Address;

/// Enough to get out of a collector's barrier, which saves registers around its call.
const TRACED_STEPS: usize = 128;
/// C1 puts the entry for on-stack replacement in the midst of the code, with a prologue no longer than this.
const OSR_PROLOGUE: u64 = 20;
const MAX_JUMPS: usize = 4;

pub(super) fn study(vm: Structures, blob: &Blob, stop: Stop, effort: Effort) -> Option<Point> {
    let (nmethod, pc) = (blob.address, stop.pc);
    let table = PcTable::read(vm, nmethod)?;
    let is_handler = |it| vm.part(nmethod, it, nmethod) == Some(pc);
    if is_handler(Fact::NmethodDeoptHandler) || is_handler(Fact::NmethodHandleDeoptHandler) {
        let slot = vm.get(nmethod, Fact::NmethodOriginalPc)?;
        return Some(Point::new(Code::Deoptimised { slot }, Exit::UNKNOWN));
    }
    // The linkers of method handles have no frame, and nor do the stubs that lead a call to the interpreter.
    let is_in_stubs = !table.is_empty() && pc >= vm.part(nmethod, Fact::NmethodStubs, nmethod)?;
    if blob.frame_size == 0 || is_in_stubs && stop.is_interrupted {
        return stubs::study(vm, blob, stop);
    }

    let body = blob.code.start + vm.get(nmethod, Fact::BlobFrameComplete)?;
    let is_in_prologue = pc < body && blob.code.contains(&body);
    let offset = pc.above(blob.code.start);
    let exact = match stop.is_interrupted {
        true => None,
        false => table.search(vm, offset)?.filter(|it| it.1 == offset),
    };
    let is_exact = exact.is_some();
    let mut position = match exact {
        Some((position, _)) => position,
        None => next_position(vm, blob, &table, pc - u64::from(!stop.is_interrupted), pc)?,
    };
    let is_safepoint = !stop.is_interrupted && (is_exact || table.is_empty());
    let is_whole = if stop.is_interrupted {
        let bytes = vm.memory.array(pc)?;
        if is_in_epilogue(&bytes) {
            position = Position::Unknown;
        }
        let is_entering = pc.above(Address(vm.get(nmethod, Fact::NmethodOsrEntry)?)) < OSR_PROLOGUE;
        !(is_in_prologue || is_entering || table.is_empty() || may_be_changing(&bytes, blob, pc))
    } else {
        (is_exact || stubs::follows_call(vm, pc)).then_some(is_safepoint)?
    };
    if is_in_prologue && !is_safepoint {
        position = Position::Entry;
    }
    let exit = if is_whole && effort == Effort::Quick {
        Exit::by_size(blob.frame_size)
    } else {
        traced(vm, blob, pc, is_in_prologue.then_some(body))
    };
    let code = Code::Compiled {
        nmethod,
        id: blob.stamp.serial,
        position,
        is_safepoint,
    };
    Some(Point::new(code, exit))
}

/// The position that the code gets to next, from the instruction around `within`, decoding from `start`.
///
/// The next in the order of addresses may be a slow path of some method that has never run.
fn next_position(
    vm: Structures,
    blob: &Blob,
    table: &PcTable,
    mut within: Address,
    mut start: Address,
) -> Option<Position> {
    for _ in 0..MAX_JUMPS {
        let next = table.search(vm, within.above(blob.code.start) + 1)?;
        let end = next.map(|(_, offset)| blob.code.start + offset);
        match detour(vm.memory, start, end) {
            None => return Some(next.map_or(Position::Unknown, |(position, _)| position)),
            Some(target) if blob.code.contains(&target) => (within, start) = (target, target),
            Some(_) => break,
        }
    }
    Some(Position::Unknown)
}

fn traced(vm: Structures, blob: &Blob, pc: Address, goal: Option<Address>) -> Exit {
    let bounds = Bounds {
        code: blob.code.clone(),
        goal,
        steps: TRACED_STEPS,
    };
    match trace(vm.memory, pc, &bounds) {
        (machine, Ending::Return) => machine.exit_without_frame(),
        (machine, Ending::Jump) if !machine.is_doubtful => machine.exit_without_frame(),
        (machine, _) => machine.rewind(Exit::by_size(blob.frame_size)),
    }
}

/// Whether these instructions come after the one that frees the frame.
fn is_in_epilogue(bytes: &[u8; 24]) -> bool {
    // `mov [r15 + saved_exception_pc], r10; jmp`, where a return goes if a safepoint is due.
    let polls = |at: usize| matches!(bytes[at..], [0x4d, 0x89, 0x97, _, _, 0, 0, 0xe9, ..]);
    match bytes {
        // `pop rbp`, `cmp rsp, [r15 + polling_word]`, `ja` and `ret`.
        [0x5d | 0xc3, ..] | [0x49, 0x3b, 0x67 | 0xa7, ..] | [0x0f, 0x87, _, _, _, _, 0xc3, ..] => {
            true
        }
        // `lea r10` and `mov r10`.
        [0x4c, 0x8d, 0x15, ..] => polls(7),
        [0x49, 0xba, ..] => polls(10),
        _ => polls(0),
    }
}

/// Whether RSP may not be where the frame's size says, going by the next instruction.
fn may_be_changing(bytes: &[u8; 24], blob: &Blob, pc: Address) -> bool {
    match *bytes {
        // `push` and `pop`.
        [0x50..=0x5f | 0x8f, ..] | [0x41, 0x50..=0x5f, ..] => true,
        [0xe9, a, b, c, d, ..] => {
            let target = (pc + 5).offset(i32::from_le_bytes([a, b, c, d]));
            !blob.code.contains(&target)
        }
        _ => is_in_epilogue(bytes),
    }
}
