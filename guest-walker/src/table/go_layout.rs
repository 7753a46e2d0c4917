//! Learns where Go's runtime keeps a thread's goroutine from the instructions that use those fields.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::program::Code;
use super::rule::{GoLayout, GoSlot};

/// Takes the extents of `runtime.systemstack` and `runtime.morestack`.
pub(super) fn derive(
    code: &Code,
    systemstack: Range<u64>,
    morestack: Range<u64>,
) -> Option<GoLayout> {
    let file_offset = code.file_offset(systemstack.start)?;
    let bias = systemstack.start.wrapping_sub(file_offset.into());
    // After its call, `systemstack` goes back to the goroutine: RSP = g.m.curg.sched.sp.
    let mut way_back = (code.instructions(systemstack))
        .skip_while(|it| it.flow_control() != FlowControl::IndirectCall)
        .filter(|it| it.mnemonic() == Mnemonic::Mov && it.op0_kind() == OpKind::Register);
    let first = way_back.next()?;
    let (slot, load) = if first.segment_prefix() == Register::FS {
        let is_direct = first.memory_base() == Register::None;
        let offset = first.memory_displacement64().cast_signed();
        (is_direct.then_some(GoSlot::At(offset))?, first)
    } else {
        let slot = if first.is_ip_rel_memory_operand() {
            GoSlot::AtOffsetIn(first.ip_rel_memory_address().wrapping_sub(bias))
        } else {
            GoSlot::At(first.try_immediate(1).ok()?.cast_signed())
        };
        let load = way_back.next()?;
        let uses_it = load.memory_base() == first.op0_register();
        (
            slot,
            (uses_it && load.segment_prefix() == Register::FS).then_some(load)?,
        )
    };
    let mut pointer = load.op0_register();
    let mut follow = || {
        let load = way_back.find(|it| loads_from(it, pointer))?;
        pointer = load.op0_register();
        displacement(&load)
    };
    let (thread, goroutine, sp) = (follow()?, follow()?, follow()?);
    (pointer == Register::RSP).then_some(GoLayout {
        slot,
        thread,
        goroutine,
        sp,
        pc: saved_pc(code, morestack)?,
    })
}

/// `morestack` copies its return address to g.sched.pc.
fn saved_pc(code: &Code, morestack: Range<u64>) -> Option<u16> {
    let mut moves = (code.instructions(morestack)).filter(|it| it.mnemonic() == Mnemonic::Mov);
    let load = moves.find(|it| loads_from(it, Register::RSP) && displacement(it) == Some(0))?;
    let store = moves
        .find(|it| it.op0_kind() == OpKind::Memory && it.op1_register() == load.op0_register())?;
    displacement(&store)
}

fn loads_from(instruction: &Instruction, base: Register) -> bool {
    instruction.op1_kind() == OpKind::Memory && instruction.memory_base() == base
}

fn displacement(instruction: &Instruction) -> Option<u16> {
    instruction.memory_displacement64().try_into().ok()
}
