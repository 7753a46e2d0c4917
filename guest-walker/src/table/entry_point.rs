//! Tells code that truly has no caller from code that only a header or a table says so of.

use std::ops::Range;

use iced_x86::{FlowControl, Mnemonic, Register};
use object::elf::{DT_NEEDED, DT_SONAME, PT_DYNAMIC, PT_INTERP};
use object::read::elf::{Dyn, ProgramHeader};
use object::{LittleEndian, Object, ObjectKind};

use super::instruction::branch_target;
use super::program::{Code, Elf, segments};

/// The code that starts a program or a thread is short.
const MAX_INSTRUCTIONS: usize = 256;
const SYS_EXIT: u64 = 60;
const SYS_EXIT_GROUP: u64 = 231;

/// Where the kernel or the loader starts the file. Linkers give libraries an entry point too,
/// which is then an ordinary function.
pub(super) fn of(elf: &Elf, code: &Code) -> Option<u64> {
    let dynamic = (segments(elf, PT_DYNAMIC).next())
        .and_then(|segment| segment.dynamic(LittleEndian, elf.data()).ok()?)
        .unwrap_or_default();
    let has = |tag| dynamic.iter().any(|it| it.d_tag(LittleEndian) == tag);
    let is_program = match segments(elf, PT_INTERP).next() {
        _ if elf.kind() == ObjectKind::Executable => true,
        Some(_) => !has(DT_SONAME),
        // A loader, or a static program at any address.
        None => !has(DT_NEEDED) && takes_arguments_from_stack(code, elf.entry()),
    };
    is_program.then(|| elf.entry())
}

/// The kernel leaves a program's arguments at RSP, which its first instructions pass on.
fn takes_arguments_from_stack(code: &Code, entry: u64) -> bool {
    (code.instructions(entry..u64::MAX).take(8))
        .take_while(|it| it.flow_control() == FlowControl::Next && it.mnemonic() != Mnemonic::Push)
        .any(|it| it.mnemonic() == Mnemonic::Mov && it.op1_register() == Register::RSP)
}

/// Whether a path from `start` returns without leaving `function`, which then has a caller.
pub(super) fn returns(code: &Code, function: &Range<u64>, start: u64) -> bool {
    let (mut seen, mut pending) = (Vec::new(), vec![start]);
    while let Some(address) = pending.pop()
        && seen.len() < MAX_INSTRUCTIONS
    {
        if !function.contains(&address) || seen.contains(&address) {
            continue;
        }
        seen.push(address);
        let Some(instruction) = code.instructions(address..function.end).next() else {
            continue;
        };
        let prepares_exit = instruction.mnemonic() == Mnemonic::Mov
            && instruction.op0_register().full_register() == Register::RAX
            && matches!(instruction.try_immediate(1), Ok(SYS_EXIT | SYS_EXIT_GROUP))
            && (code.instructions(address..function.end).take(4))
                .any(|it| it.mnemonic() == Mnemonic::Syscall);
        let (target, next) = (branch_target(&instruction), instruction.next_ip());
        match instruction.flow_control() {
            _ if prepares_exit || instruction.mnemonic() == Mnemonic::Hlt => {}
            FlowControl::Return => return true,
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => pending.push(next),
            FlowControl::ConditionalBranch => pending.extend(target.into_iter().chain([next])),
            FlowControl::UnconditionalBranch => pending.extend(target),
            _ => {}
        }
    }
    false
}
