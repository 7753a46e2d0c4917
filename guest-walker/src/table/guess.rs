//! What shows whether code that nothing is known to call has the stack that was guessed for it.

use iced_x86::{Instruction, Mnemonic};

use super::stack_state::StackState;

#[derive(Default)]
pub(super) struct Signs {
    /// It returns, or joins other code, with the stack as it should be.
    pub leaves: bool,
    calls_unaligned: bool,
    /// It clears RBP as a thread's first frame does, but as many other blocks do too.
    seems_outermost: bool,
    may_end_thread: bool,
}

impl Signs {
    pub fn note(&mut self, instruction: &Instruction, after: StackState) {
        self.seems_outermost |= after.outermost;
        match instruction.mnemonic() {
            Mnemonic::Ret => self.leaves = true,
            Mnemonic::Call => self.calls_unaligned |= after.sp.is_some_and(|sp| sp % 16 != 0),
            Mnemonic::Syscall => self.may_end_thread |= after.outermost,
            _ => {}
        }
    }

    pub fn support_a_guess(&self) -> bool {
        (self.leaves || !self.calls_unaligned) && (self.may_end_thread || !self.seems_outermost)
    }
}
