//! Tells whether interrupted code has a frame, by following its instructions.
//!
//! V8's code does two things that compilers for C do not, and the walker's own look ahead does not follow: it
//! takes its return address off the stack to move arguments, and it leaves by jumping to a register.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::memory::{Address, Memory};

const MAX_INSTRUCTIONS: usize = 96;
const LONGEST_INSTRUCTION: usize = 15;
const WINDOW: usize = 96;
/// By DWARF's numbers.
const REGISTERS: [Register; 16] = {
    use Register::*;
    [
        RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15,
    ]
};

/// Where a value was when the code was interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// In words above RSP.
    Stack(u8),
    /// By DWARF's number.
    Register(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outlook {
    /// RBP is the code's own frame, or nothing shows otherwise.
    Framed,
    /// RBP is the caller's frame, and the return address is here.
    Frameless(Origin),
}

/// What is known of the registers and the stack, part of the way along.
struct Path {
    registers: [Option<Origin>; 16],
    /// The last few values that it has pushed, with the latest first.
    pushed: [Option<Origin>; 4],
    pushed_count: usize,
    /// How many of the original words it has popped, unless RSP has been moved by an unknown amount.
    popped: Option<u8>,
}

impl Path {
    fn new() -> Self {
        Self {
            registers: std::array::from_fn(|number| number.try_into().ok().map(Origin::Register)),
            pushed: [None; 4],
            pushed_count: 0,
            popped: Some(0),
        }
    }

    fn register(&mut self, register: Register) -> Option<&mut Option<Origin>> {
        let number = (REGISTERS.iter()).position(|&it| it == register.full_register())?;
        self.registers.get_mut(number)
    }

    fn push(&mut self, value: Option<Origin>) {
        self.pushed.rotate_right(1);
        self.pushed[0] = value;
        self.pushed_count += 1;
    }

    fn pop(&mut self) -> Option<Origin> {
        if self.pushed_count == 0 {
            let word = self.popped?;
            self.popped = word.checked_add(1);
            return Some(Origin::Stack(word));
        }
        self.pushed_count -= 1;
        let value = self.pushed[0].take();
        self.pushed.rotate_left(1);
        value
    }

    fn leave(&mut self) -> Option<Outlook> {
        Some(self.pop().map_or(Outlook::Framed, Outlook::Frameless))
    }

    /// Gives the answer, once an instruction shows it.
    fn run(&mut self, instruction: &Instruction) -> Option<Outlook> {
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        let copied = self.register(source).and_then(|it| *it);
        let words = || u8::try_from(instruction.try_immediate(1).ok()? / 8).ok();
        let mut result = None;
        match (instruction.mnemonic(), target) {
            (Mnemonic::Mov, Register::RBP) if source == Register::RSP => {
                self.pop();
                return self.leave();
            }
            (Mnemonic::Push, _) if instruction.memory_base() != Register::RBP => {
                let value = self.register(target).and_then(|it| *it);
                self.push(value);
                return None;
            }
            _ if [target, source, instruction.memory_base()].contains(&Register::RBP) => {
                return Some(Outlook::Framed);
            }
            (Mnemonic::Call | Mnemonic::Leave, _) => return Some(Outlook::Framed),
            // The address of a switch's table: the jump that follows does not leave.
            (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => {
                return Some(Outlook::Framed);
            }
            (Mnemonic::Ret, _) => return self.leave(),
            (Mnemonic::Cmp | Mnemonic::Test, _) => return None,
            (Mnemonic::Pop, _) => result = self.pop(),
            (Mnemonic::Add, Register::RSP) if words().is_some() => {
                (0..words()?).for_each(|_| _ = self.pop());
            }
            (Mnemonic::Sub, Register::RSP) if words().is_some() => {
                (0..words()?).for_each(|_| self.push(None));
            }
            (_, Register::RSP) => (self.pushed_count, self.popped) = (0, None),
            (Mnemonic::Mov, _) if target.is_gpr64() => result = copied,
            _ => {}
        }
        match instruction.flow_control() {
            FlowControl::IndirectBranch => self.leave(),
            FlowControl::Next
            | FlowControl::ConditionalBranch
            | FlowControl::UnconditionalBranch => {
                *self.register(target)? = result;
                None
            }
            _ => Some(Outlook::Framed),
        }
    }
}

fn follow(start: u64, mut read: impl FnMut(u64, &mut [u8]) -> Option<()>) -> Option<Outlook> {
    let (mut path, mut at, mut left) = (Path::new(), start, MAX_INSTRUCTIONS);
    // The furthest branch that was not taken, which is the likeliest way out of a loop.
    let mut way_out = 0;
    loop {
        let mut window = [0; WINDOW];
        read(at, &mut window)?;
        let mut decoder = Decoder::with_ip(64, &window, at, DecoderOptions::NONE);
        while decoder.position() + LONGEST_INSTRUCTION <= WINDOW {
            let Some(fewer) = left.checked_sub(1) else {
                return Some(Outlook::Framed);
            };
            let instruction = decoder.decode();
            if let Some(outlook) = path.run(&instruction) {
                return Some(outlook);
            }
            (left, at) = (fewer, instruction.next_ip());
            if instruction.op0_kind() != OpKind::NearBranch64 {
                continue;
            }
            let target = instruction.near_branch64();
            if instruction.flow_control() == FlowControl::ConditionalBranch {
                way_out = way_out.max(target);
                continue;
            }
            at = if target < at && at <= way_out {
                way_out
            } else {
                target
            };
            break;
        }
    }
}

/// It costs thousands of instructions.
pub(super) fn look_ahead(memory: Memory, at: Address) -> Option<Outlook> {
    follow(at.0, |at, into| memory.read(Address(at), into))
}

/// The offset after the first call, with which Sparkplug's code has a builtin make its frame.
pub(super) fn end_of_first_call(code: &[u8]) -> Option<u64> {
    let mut instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    let call = instructions.find(|it| it.mnemonic() == Mnemonic::Call)?;
    Some(call.next_ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outlooks(instructions: &[&[u8]]) -> Vec<Outlook> {
        let code = [&instructions.concat()[..], &[0xcc; 2 * WINDOW]].concat();
        let read = |at: u64, into: &mut [u8]| {
            into.copy_from_slice(&code[usize::try_from(at).unwrap()..][..into.len()]);
            Some(())
        };
        let starts = (0..instructions.len()).map(|count| instructions[..count].concat().len());
        starts.map(|at| follow(at as u64, read).unwrap()).collect()
    }

    #[test]
    fn the_return_address_is_followed_through_a_register() {
        let found = outlooks(&[
            &[0x55],                   // push rbp
            &[0x48, 0x89, 0xe5],       // mov rbp, rsp
            &[0x56],                   // push rsi
            &[0x48, 0x8b, 0xe5],       // mov rsp, rbp
            &[0x5d],                   // pop rbp
            &[0x41, 0x5a],             // pop r10
            &[0x48, 0x8d, 0x24, 0xcc], // lea rsp, [rsp + rcx * 8]
            &[0x41, 0x52],             // push r10
            &[0xff, 0xe1],             // jmp rcx
        ]);
        let stack = |word| Outlook::Frameless(Origin::Stack(word));
        let (framed, r10) = (Outlook::Framed, Outlook::Frameless(Origin::Register(10)));
        let expected = [
            stack(0),
            stack(1),
            framed,
            framed,
            framed,
            stack(0),
            r10,
            r10,
            stack(0),
        ];
        assert_eq!(found, expected);
    }
}
