//! Follows what instructions do to the stack, from a function's entry onwards.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::rows::Rows;
use super::rule::{Cfa, Recovery, Rule, Standard};
use crate::flat;
use crate::registers::number::{RBP, RIP, RSP};

/// In the order of `CALLEE_SAVED`.
const SAVED: [Register; 6] = [
    Register::RBP,
    Register::RBX,
    Register::R12,
    Register::R13,
    Register::R14,
    Register::R15,
];

/// In the order of their DWARF numbers. `vfork` keeps its return address in one of these.
const LOW_REGISTERS: [Register; 6] = [
    Register::RAX,
    Register::RDX,
    Register::RCX,
    Register::RBX,
    Register::RSI,
    Register::RDI,
];

/// What is known just before an instruction runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StackState {
    /// How far RSP is below the CFA.
    pub sp: Option<i32>,
    /// How far RBP is below the CFA, if it points into the frame.
    bp: Option<i32>,
    /// Another register that calls leave alone and that holds a copy of RSP, with its depth.
    copy: Option<(Register, i32)>,
    saved: [i16; 6],
    /// The register that the return address has been popped into.
    return_address_in: Option<u8>,
    pub outermost: bool,
}

impl StackState {
    pub const ENTRY: Self = Self {
        sp: Some(8),
        bp: None,
        copy: None,
        saved: [0; 6],
        return_address_in: None,
        outermost: false,
    };
    pub const OUTERMOST: Self = Self {
        sp: None,
        outermost: true,
        ..Self::ENTRY
    };
    /// The head of the PLT is reached with a relocation's index pushed.
    pub const PLT_HEAD: Self = Self {
        sp: Some(16),
        ..Self::ENTRY
    };

    pub fn rule(self, rows: &mut Rows) -> Rule {
        let from = |base, offset| {
            Rule::Inferred(Standard {
                base,
                offset,
                saved: self.saved,
            })
        };
        if let (Some(0), Some(register)) = (self.sp, self.return_address_in) {
            let stored = (
                Cfa::Register {
                    base: RSP,
                    offset: 0,
                },
                (RIP, Recovery::InRegister(register)),
            );
            return Rule::General {
                position: rows.store(flat::encode(&stored)),
                count: 1,
                signal: false,
            };
        }
        match (self.bp, self.sp) {
            _ if self.outermost => Rule::Outermost,
            (Some(offset), _) => from(RBP, offset),
            (None, Some(offset)) if offset >= 8 => from(RSP, offset),
            _ => Rule::Unknown,
        }
    }

    /// What holds on both of two paths to one instruction.
    pub fn meet(self, other: Self) -> Self {
        Self {
            sp: self.sp.filter(|_| self.sp == other.sp),
            bp: self.bp.filter(|_| self.bp == other.bp),
            copy: self.copy.filter(|_| self.copy == other.copy),
            saved: std::array::from_fn(|i| {
                if self.saved[i] == other.saved[i] {
                    self.saved[i]
                } else {
                    0
                }
            }),
            return_address_in: self
                .return_address_in
                .filter(|_| self.return_address_in == other.return_address_in),
            outermost: self.outermost && other.outermost,
        }
    }

    /// The state after `instruction`, taking a call to return with the stack as it was.
    pub fn after(mut self, instruction: &Instruction) -> Self {
        let target = instruction.op0_register().full_register();
        let slot = SAVED.iter().position(|&register| register == target);
        let number_written = (0..)
            .zip(LOW_REGISTERS)
            .find(|&(_, register)| register == target)
            .map(|(number, _)| number);
        if instruction.mnemonic() == Mnemonic::Pop && self.sp == Self::ENTRY.sp {
            self.return_address_in = number_written;
        } else if number_written == self.return_address_in {
            self.return_address_in = None;
        }
        self.copy = self.copy_after(instruction);
        match instruction.mnemonic() {
            _ if self.outermost => {}
            Mnemonic::Call | Mnemonic::Jmp | Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt => {}
            Mnemonic::Leave => {
                self.sp = self.bp.and_then(|bp| bp.checked_sub(8));
                (self.bp, self.saved[0]) = (None, 0);
            }
            Mnemonic::Enter => (self.sp, self.bp) = (None, None),
            Mnemonic::Push | Mnemonic::Pushfq => {
                self.sp = self.sp.and_then(|sp| sp.checked_add(8));
                if let Some(slot) = slot.filter(|&slot| self.saved[slot] == 0) {
                    self.saved[slot] = self.top_of_stack();
                }
            }
            Mnemonic::Pop | Mnemonic::Popfq => {
                if let Some(slot) = slot.filter(|&slot| self.saved[slot] == self.top_of_stack()) {
                    self.saved[slot] = 0;
                }
                self.sp = self
                    .sp
                    .and_then(|sp| sp.checked_sub(8))
                    .filter(|_| target != Register::RSP);
                self.bp = self.bp.filter(|_| target != Register::RBP);
            }
            // The ABI has the deepest frame mark itself by clearing RBP, which it does not save.
            Mnemonic::Xor
                if target == Register::RBP
                    && instruction.op1_register() == instruction.op0_register()
                    && self.saved[0] == 0
                    && self.sp == Self::ENTRY.sp =>
            {
                return Self::OUTERMOST;
            }
            _ if target == Register::RSP => self.sp = self.result(instruction),
            _ if target == Register::RBP => self.bp = self.result(instruction),
            Mnemonic::Xchg | Mnemonic::Xadd => match instruction.op1_register().full_register() {
                Register::RSP => self.sp = None,
                Register::RBP => self.bp = None,
                _ => {}
            },
            _ => {}
        }
        self
    }

    /// Code built for size takes back a call's arguments with such a copy.
    fn copy_after(self, instruction: &Instruction) -> Option<(Register, i32)> {
        let target = instruction.op0_register();
        match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Lea if SAVED[1..].contains(&target) => {
                let kept = self.copy.filter(|copy| copy.0 != target);
                (self.result(instruction).map(|depth| (target, depth))).or(kept)
            }
            Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test => self.copy,
            Mnemonic::Xchg | Mnemonic::Xadd | Mnemonic::Mulx | Mnemonic::Cpuid => None,
            _ => self
                .copy
                .filter(|&(register, _)| register != target.full_register()),
        }
    }

    /// RSP as an entry of `saved`.
    fn top_of_stack(self) -> i16 {
        self.sp
            .and_then(|sp| i16::try_from(sp.checked_neg()?).ok())
            .unwrap_or(0)
    }

    /// How far below the CFA the value lies that `instruction` writes.
    fn result(self, instruction: &Instruction) -> Option<i32> {
        let depth = |register| match register {
            Register::RSP => self.sp,
            Register::RBP => self.bp,
            _ => self
                .copy
                .filter(|copy| copy.0 == register)
                .map(|copy| copy.1),
        };
        let constant = |value: u64| i32::try_from(value.cast_signed()).ok();
        let target = instruction.op0_register();
        match instruction.mnemonic() {
            _ if !target.is_gpr64() => None,
            Mnemonic::Mov if instruction.op1_kind() == OpKind::Register => {
                depth(instruction.op1_register())
            }
            Mnemonic::Lea if instruction.memory_index() == Register::None => {
                depth(instruction.memory_base())?
                    .checked_sub(constant(instruction.memory_displacement64())?)
            }
            Mnemonic::Add => {
                depth(target)?.checked_sub(constant(instruction.try_immediate(1).ok()?)?)
            }
            Mnemonic::Sub => {
                depth(target)?.checked_add(constant(instruction.try_immediate(1).ok()?)?)
            }
            _ => None,
        }
    }
}
