//! Finds what a stripped Ruby does not export, in the code of what it does.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, LittleEndian, UnwindSection};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectSection};

use crate::elf::Elf;

const MAX_FUNCTION_BYTES: u64 = 1 << 14;
const MAX_CALLEES: usize = 16;
/// Of `ids` in `rb_symbols_t`, which starts with a count of 32 bits.
const IDS: u64 = 16;

fn extent(elf: &Elf, name: &str) -> Option<Range<u64>> {
    let symbol = elf.symbol(name)?;
    Some(symbol.address..symbol.address.checked_add(symbol.size)?)
}

fn decode(elf: &Elf, function: &Range<u64>) -> Option<Vec<Instruction>> {
    let size = (function.end.checked_sub(function.start)?).min(MAX_FUNCTION_BYTES);
    let bytes = (elf.bytes(function.start)?).get(..usize::try_from(size).ok()?)?;
    let decoder = Decoder::with_ip(64, bytes, function.start, DecoderOptions::NONE);
    Some(decoder.into_iter().collect())
}

pub(super) fn exported(elf: &Elf, name: &str) -> Option<Vec<Instruction>> {
    decode(elf, &extent(elf, name)?)
}

/// The extent of the function that starts at `start`, going by its unwind information.
fn function_at(elf: &Elf, start: u64) -> Option<Range<u64>> {
    let section = elf.file.section_by_name(".eh_frame")?;
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let table = EhFrame::new(section.data().ok()?, LittleEndian);
    let entry = (table.fde_for_address(&bases, start, EhFrame::cie_from_offset)).ok()?;
    (entry.initial_address() == start).then(|| start..entry.end_address())
}

/// The functions that `code` calls or jumps to directly.
fn callees(elf: &Elf, code: &[Instruction]) -> impl Iterator<Item = Range<u64>> {
    let is_own = |target| code.iter().any(|it| it.ip() == target);
    (code.iter())
        .filter(|it| it.is_call_near() || it.is_jmp_short_or_near())
        .map(Instruction::near_branch_target)
        .filter(move |&target| !is_own(target))
        .take(MAX_CALLEES)
        .filter_map(|target| function_at(elf, target))
}

/// The address of an instruction's operand in memory, if that is the same each time.
pub(super) fn fixed_operand(instruction: &Instruction) -> Option<u64> {
    let is_fixed = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && matches!(instruction.memory_base(), Register::RIP | Register::None)
        && instruction.memory_index() == Register::None
        && instruction.segment_prefix() == Register::None;
    is_fixed.then(|| instruction.memory_displacement64())
}

/// It is hidden from 3.3 on. Of all that `rb_iseq_eval` calls, it alone has a `__builtin_setjmp`, which takes
/// an address within the function.
pub(super) fn vm_exec(elf: &Elf) -> Option<Range<u64>> {
    let takes_own_address = |function: &Range<u64>| {
        (decode(elf, function).iter().flatten())
            .filter(|it| it.mnemonic() == Mnemonic::Lea)
            .filter_map(fixed_operand)
            .any(|address| function.contains(&address))
    };
    extent(elf, "rb_vm_exec")
        .or_else(|| callees(elf, &exported(elf, "rb_iseq_eval")?).find(takes_own_address))
}

/// `rb_id2str`, or a function that it calls, checks an ID against the count and then reads `ids`.
pub(super) fn symbol_names(elf: &Elf) -> Option<u64> {
    let find = |code: &[Instruction]| {
        let operands = |size| {
            (code.iter())
                .filter(move |it| it.memory_size().size() == size)
                .filter_map(fixed_operand)
        };
        operands(8).find(|&ids| operands(4).any(|count| count.wrapping_add(IDS) == ids))
    };
    let code = exported(elf, "rb_id2str")?;
    find(&code).or_else(|| callees(elf, &code).find_map(|callee| find(&decode(elf, &callee)?)))
}
