//! Which instructions of a Go function that writes RSP may run on another stack than its caller's.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::go_functions::Function;
use super::instruction::branch_target;
use super::program::Code;

/// Such functions are few and short, and are all written by hand.
pub(super) const MAX_FUNCTIONS: usize = 1024;
const MAX_INSTRUCTIONS: usize = 1 << 14;

pub(super) struct Placed {
    pub extent: Range<u64>,
    /// That of the frame, by Go's table.
    pub size: Option<u32>,
    /// RSP may not be `size` below the return address.
    pub has_switched: bool,
    /// It is a system call, whose rule holds on the way back from the kernel, or comes after one.
    pub is_past_system_call: bool,
}

/// Each instruction of `function`, in order.
pub(super) fn instructions(function: &Function, code: &Code) -> Vec<Placed> {
    let mut decoded = code.instructions(function.extent.clone()).peekable();
    let (mut instructions, mut placed) = (Vec::new(), Vec::new());
    let mut is_past_system_call = false;
    for (stretch, size) in function.frame_sizes().take(MAX_INSTRUCTIONS) {
        while placed.len() < MAX_INSTRUCTIONS
            && let Some(instruction) = decoded.next_if(|it| it.ip() < stretch.end)
        {
            is_past_system_call |= instruction.mnemonic() == Mnemonic::Syscall;
            instructions.push(instruction);
            placed.push(Placed {
                extent: instruction.ip()..instruction.next_ip(),
                size,
                has_switched: false,
                is_past_system_call,
            });
        }
    }
    let switches: Vec<bool> = (instructions.iter().zip(placed.windows(2)))
        .map(|(instruction, pair)| writes_sp(instruction) && pair[0].size == pair[1].size)
        .chain([false])
        .collect();

    let mut pending: Vec<usize> = (1..placed.len()).filter(|&at| switches[at - 1]).collect();
    while let Some(at) = pending.pop() {
        if (placed.get_mut(at)).is_none_or(|it| std::mem::replace(&mut it.has_switched, true)) {
            continue;
        }
        let flow = instructions[at].flow_control();
        if !matches!(
            flow,
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
        ) {
            pending.push(at + 1);
        }
        let target = branch_target(&instructions[at]).filter(|_| flow != FlowControl::Call);
        pending.extend(
            target.and_then(|to| instructions.binary_search_by_key(&to, Instruction::ip).ok()),
        );
    }

    // What runs straight on to a return has come back to the caller's stack.
    let mut is_back = false;
    for (at, instruction) in instructions.iter().enumerate().rev() {
        is_back = match instruction.flow_control() {
            FlowControl::Return => true,
            FlowControl::Next => is_back && !switches[at],
            _ => false,
        };
        placed[at].has_switched &= !is_back;
    }
    placed
}

fn writes_sp(instruction: &Instruction) -> bool {
    instruction.op0_register() == Register::RSP
        && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
}
