//! Frames of the code that HotSpot generates for its own use: stubs, adapters and intrinsics.

use super::code_cache::Blob;
use super::exit::{Exit, R13, RBX};
use super::fact::Fact;
use super::layout::Structures;
use super::point::{Code, Point, Stop, StubKind};
use super::trace::{Bounds, Ending, trace};
use crate::memory::Address;

const TRACED_STEPS: usize = 512;
const MAX_NAME: usize = 128;
const MAX_ROUTINES: usize = 2048;
/// `mov rsp, [r15 + cont_entry]`.
const RETURN_BARRIER: [u8; 3] = [0x49, 0x8b, 0xa7];

pub(super) fn study(vm: Structures, blob: &Blob, stop: Stop) -> Option<Point> {
    let pc = stop.pc;
    let name: [u8; 12] = vm.memory.array(vm.pointer(blob.address, Fact::BlobName)?)?;
    let is = |names: &[&str]| names.iter().any(|it| name.starts_with(it.as_bytes()));
    let stub = |kind, exit| {
        let (blob, serial) = (blob.address, blob.stamp.serial);
        Some(Point::new(Code::Stub { blob, serial, kind }, exit))
    };
    if !stop.is_interrupted {
        if Some(pc) == vm.global(Fact::CallStubReturn) {
            return stub(StubKind::Call, Exit::BY_FRAME_POINTER);
        }
        if vm.memory.array(pc) == Some(RETURN_BARRIER) && !follows_call(vm, pc) {
            return Some(Point::new(Code::ReturnBarrier, Exit::UNKNOWN));
        }
        follows_call(vm, pc).then_some(())?;
    }
    if is(&["Deoptimizati", "UncommonTrap"]) {
        let exit = (!stop.is_interrupted).then(|| Exit::by_size(blob.frame_size));
        return stub(StubKind::Deoptimiser, exit.unwrap_or(Exit::UNKNOWN));
    }
    if !stop.is_interrupted && blob.frame_size > 0 {
        return stub(StubKind::Other, Exit::by_size(blob.frame_size));
    }
    let bounds = Bounds {
        code: blob.code.clone(),
        goal: None,
        steps: TRACED_STEPS,
    };
    let (machine, ending) = trace(vm.memory, pc, &bounds);
    let exit = match ending {
        Ending::Lost | Ending::Goal => Exit::UNKNOWN,
        // An adapter makes room for the interpreter's arguments, and tells it where the stack was.
        Ending::JumpTo(_) | Ending::JumpThroughMemory if is(&["I2C/C2I", "MethodHandle"]) => Exit {
            sp: machine.get(R13),
            ..machine.exit_without_frame()
        },
        Ending::JumpTo(RBX) => machine.exit_by_jump(RBX),
        _ => machine.exit_without_frame(),
    };
    stub(StubKind::Other, exit)
}

/// Whether `pc` follows one of the forms of `call` that HotSpot emits.
pub(super) fn follows_call(vm: Structures, pc: Address) -> bool {
    matches!(
        vm.memory.array::<5>(pc - 5),
        Some([0xe8, ..] | [_, _, _, 0xff, 0xd0..=0xd7])
    )
}

/// Whether the call before `from` leads to the routine at `pc`, or to one before it in its blob.
pub(super) fn is_called_from(vm: Structures, blob: Address, pc: Address, from: Address) -> bool {
    let target = match vm.memory.array::<13>(from - 13) {
        // `mov r10, target; call r10`.
        Some([0x49, 0xba, target @ .., 0x41, 0xff, 0xd2]) => Address(u64::from_le_bytes(target)),
        Some([.., 0xe8, a, b, c, d]) => from.offset(i32::from_le_bytes([a, b, c, d])),
        _ => return false,
    };
    (blob..pc).contains(&target)
}

pub(super) fn name(vm: Structures, blob: Address, pc: Address) -> Option<String> {
    let text = |at| vm.memory.c_string(at, MAX_NAME);
    let own = text(vm.pointer(blob, Fact::BlobName)?)?;
    let routine = own.starts_with("StubRoutines").then(|| routine_at(vm, pc));
    routine.flatten().and_then(text).or(Some(own))
}

/// The name in the `StubCodeDesc` around `pc`.
fn routine_at(vm: Structures, pc: Address) -> Option<Address> {
    let mut entry = vm.memory.pointer(vm.layout.stub_list?)?;
    for _ in 0..MAX_ROUTINES {
        let bytes: [u8; 40] = vm.memory.array(entry)?;
        let words: [[u8; 8]; 5] = bytes.as_chunks().0.try_into().ok()?;
        let [next, _group, name, start, end] = words.map(|it| Address(u64::from_le_bytes(it)));
        if (start..end).contains(&pc) {
            return Some(name);
        }
        entry = next.non_null()?;
    }
    None
}
