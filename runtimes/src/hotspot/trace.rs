//! Runs generated code ahead on symbols, to learn where it keeps its caller's registers.
//!
//! HotSpot describes its frames only at calls. Elsewhere, the way out of the code shows them: all paths
//! must restore the same things, so any one will do.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};

use super::exit::{Exit, RBP, RBX, RDX, RSP, Register, Value};
use crate::memory::{Address, Memory};

const GENERAL: Register = 16;
const CALLER_SAVED: [usize; 9] = [0, 1, 2, 4, 5, 8, 9, 10, 11];
const MAX_STORES: usize = 48;
const MAX_BRANCHES: usize = 64;
const WINDOW: usize = 128;
const MAX_INSTRUCTION: usize = 15;
/// In bytes.
const MAX_STRAIGHT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Return,
    /// To a fixed address outside the code.
    Jump,
    JumpTo(Register),
    JumpThroughMemory,
    Goal,
    Lost,
}

/// Where to look, and for how many instructions.
pub(super) struct Bounds {
    pub code: Range<Address>,
    pub goal: Option<Address>,
    pub steps: usize,
}

/// The registers and the stack, in terms of the registers at the start.
#[derive(Clone, Copy)]
pub(super) struct Machine {
    registers: [Value; GENERAL as usize],
    /// Addresses and values.
    stores: [(Value, Value); MAX_STORES],
    stored: usize,
    /// Stands for RSP when that is next set to something unknown, so that pushes can still be followed.
    next_symbol: Register,
    /// It has passed a call that may never return, and undone no frame since.
    pub is_doubtful: bool,
}

pub(super) fn trace(memory: Memory, start: Address, bounds: &Bounds) -> (Machine, Ending) {
    let (mut machine, mut at, mut window) = (Machine::new(), start, Window::default());
    let (mut branches, mut branched) = ([Address(0); MAX_BRANCHES], 0);
    let mut not_taken = None;
    for _ in 0..bounds.steps {
        if Some(at) == bounds.goal {
            return (machine, Ending::Goal);
        }
        let instruction = (bounds.code.contains(&at))
            .then(|| window.decode(memory, at))
            .flatten()
            .unwrap_or_default();
        let target = Address(instruction.near_branch_target());
        let is_inside = bounds.code.contains(&target);
        at = Address(instruction.next_ip());
        match instruction.flow_control() {
            FlowControl::Next if instruction.mnemonic() != Mnemonic::Hlt => {
                machine.execute(&instruction);
            }
            FlowControl::Call | FlowControl::IndirectCall => machine.call(),
            FlowControl::Return => return (machine, Ending::Return),
            FlowControl::UnconditionalBranch if is_inside => at = target,
            FlowControl::UnconditionalBranch => return (machine, Ending::Jump),
            FlowControl::IndirectBranch => {
                let register = whole_register(&instruction, 0);
                let ending = register.map_or(Ending::JumpThroughMemory, Ending::JumpTo);
                return (machine, ending);
            }
            FlowControl::ConditionalBranch if !is_inside => {}
            // To come to a branch again is to be in a loop, so it is then taken.
            FlowControl::ConditionalBranch => match branches.iter().position(|&it| it == at) {
                Some(seen) => (branches[seen], at) = (Address(0), target),
                None => {
                    branches[branched % MAX_BRANCHES] = at;
                    branched += 1;
                    not_taken = Some((machine, target));
                }
            },
            _ => match not_taken.take() {
                Some(other) => (machine, at) = other,
                None => break,
            },
        }
    }
    (machine, Ending::Lost)
}

/// Where the code from `start` goes, if it soon leaves before it gets to `end`. That is null if it cannot be told.
/// With no `end`, a loop is taken to go round again.
pub(super) fn detour(memory: Memory, start: Address, end: Option<Address>) -> Option<Address> {
    let bytes: [u8; WINDOW] = memory.array(start)?;
    let mut decoder = Decoder::with_ip(64, &bytes, start.0, DecoderOptions::NONE);
    while decoder.position() < MAX_STRAIGHT {
        let instruction = decoder.decode();
        let (target, at) = (
            Address(instruction.near_branch_target()),
            Address(decoder.ip()),
        );
        match instruction.flow_control() {
            _ if end.is_some_and(|end| at >= end) => break,
            FlowControl::ConditionalBranch if end.is_none() && target <= start => {
                return Some(target);
            }
            FlowControl::UnconditionalBranch
            | FlowControl::IndirectBranch
            | FlowControl::Return => {
                return Some(target);
            }
            _ if instruction.mnemonic() == Mnemonic::Hlt => return Some(Address(0)),
            _ => {}
        }
    }
    None
}

impl Machine {
    fn new() -> Self {
        let mut registers = [Value::Unknown; GENERAL as usize];
        for (number, value) in (0..).zip(&mut registers) {
            *value = Value::Sum(number, 0);
        }
        Self {
            registers,
            stores: [(Value::Unknown, Value::Unknown); MAX_STORES],
            stored: 0,
            next_symbol: GENERAL,
            is_doubtful: false,
        }
    }

    pub fn get(&self, register: Register) -> Value {
        self.registers[usize::from(register)]
    }

    /// With the return address on top of the stack.
    pub fn exit_without_frame(&self) -> Exit {
        Exit {
            ip: self.load(self.get(RSP)),
            sp: self.get(RSP).plus(8),
            bp: self.get(RBP),
        }
    }

    /// With the return address popped, at a jump to `target`.
    pub fn exit_by_jump(&self, target: Register) -> Exit {
        Exit {
            // An exception goes to the handler in RBX, with the return address in RDX.
            ip: self.get(if target == RBX { RDX } else { target }),
            sp: self.get(RSP),
            bp: self.get(RBP),
        }
    }

    /// Puts an exit that holds here in terms of the registers at the start.
    pub fn rewind(&self, exit: Exit) -> Exit {
        let [ip, sp, bp] = [exit.ip, exit.sp, exit.bp].map(|value| match value {
            Value::Unknown => value,
            Value::Sum(base, offset) => self.get(base).plus(offset),
            Value::Load(base, offset) => self.load(self.get(base).plus(offset)),
        });
        Exit { ip, sp, bp }
    }

    fn set(&mut self, register: Register, mut value: Value) {
        if register == RSP && value == Value::Unknown && self.next_symbol < Register::MAX {
            value = Value::Sum(self.next_symbol, 0);
            self.next_symbol += 1;
        }
        self.registers[usize::from(register)] = value;
    }

    fn load(&self, address: Value) -> Value {
        let Value::Sum(base, offset) = address else {
            return Value::Unknown;
        };
        let mut stores = self.stores.iter().take(self.stored);
        match stores.find(|&&(at, _)| at == address) {
            Some(&(_, value)) => value,
            None if self.stored > MAX_STORES => Value::Unknown,
            None => Value::Load(base, offset),
        }
    }

    fn store(&mut self, address: Value, value: Value) {
        let mut stores = self.stores.iter().take(self.stored);
        let index = stores
            .position(|&(at, _)| at == address)
            .unwrap_or_else(|| {
                self.stored += 1;
                self.stored - 1
            });
        if let Some(store) = self.stores.get_mut(index) {
            *store = (address, value);
        }
    }

    fn call(&mut self) {
        for register in CALLER_SAVED {
            self.registers[register] = Value::Unknown;
        }
        self.is_doubtful = true;
    }

    fn address(&self, instruction: &Instruction) -> Value {
        let offset = instruction.memory_displacement32().cast_signed();
        match general(instruction.memory_base()) {
            Some(base) if instruction.memory_index() == iced_x86::Register::None => {
                self.get(base).plus(offset)
            }
            _ => Value::Unknown,
        }
    }

    fn operand(&self, instruction: &Instruction, operand: u32) -> Value {
        match whole_register(instruction, operand) {
            Some(register) => self.get(register),
            None if instruction.op_kind(operand) == OpKind::Memory => {
                self.load(self.address(instruction))
            }
            None => Value::Unknown,
        }
    }

    fn pop(&mut self, into: Option<Register>) {
        let top = self.get(RSP);
        self.set(RSP, top.plus(8));
        if let Some(register) = into {
            self.set(register, self.load(top));
        }
        self.is_doubtful &= into != Some(RBP);
    }

    fn execute(&mut self, instruction: &Instruction) {
        let target = whole_register(instruction, 0);
        let immediate =
            (instruction.try_immediate(1).ok()).and_then(|it| i32::try_from(it.cast_signed()).ok());
        match (instruction.mnemonic(), target, immediate) {
            (Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt | Mnemonic::Nop, ..) => {}
            (Mnemonic::Push | Mnemonic::Pushfq, ..) => {
                let (value, top) = (self.operand(instruction, 0), self.get(RSP).plus(-8));
                self.set(RSP, top);
                self.store(top, value);
            }
            (Mnemonic::Pop | Mnemonic::Popfq, ..) => self.pop(target),
            (Mnemonic::Leave, ..) => {
                // A stub that saves all registers around a call reloads RBP with what it has now.
                let is_reloaded = matches!(self.get(RBP), Value::Load(RSP, _));
                self.set(
                    RSP,
                    if is_reloaded {
                        Value::Sum(RBP, 0)
                    } else {
                        self.get(RBP)
                    },
                );
                self.pop(Some(RBP));
            }
            (Mnemonic::Mov, Some(to), _) => self.set(to, self.operand(instruction, 1)),
            (Mnemonic::Mov, None, _) if instruction.op0_kind() == OpKind::Memory => {
                self.store(self.address(instruction), self.operand(instruction, 1));
            }
            (Mnemonic::Lea, Some(to), _) => self.set(to, self.address(instruction)),
            (Mnemonic::Add, Some(to), Some(bytes)) => self.set(to, self.get(to).plus(bytes)),
            (Mnemonic::Sub, Some(to), Some(bytes)) => {
                self.set(to, self.get(to).plus(bytes.wrapping_neg()));
            }
            _ => {
                if let Some(to) = general(instruction.op0_register().full_register()) {
                    self.set(to, Value::Unknown);
                }
            }
        }
    }
}

/// DWARF's number for a general register of 64 bits.
fn general(register: iced_x86::Register) -> Option<Register> {
    const NUMBERS: [Register; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    (register.is_gpr64()).then(|| NUMBERS.get(register.number()).copied())?
}

fn whole_register(instruction: &Instruction, operand: u32) -> Option<Register> {
    general(instruction.op_register(operand))
}

/// The code that was last read.
#[derive(Default)]
struct Window(Option<(Address, [u8; WINDOW])>);

impl Window {
    fn decode(&mut self, memory: Memory, at: Address) -> Option<Instruction> {
        let holds = |start| at.above(start) <= (WINDOW - MAX_INSTRUCTION) as u64;
        if !self.0.as_ref().is_some_and(|&(start, _)| holds(start)) {
            self.0 = Some((at, memory.array(at)?));
        }
        let (start, bytes) = self.0.as_ref()?;
        let bytes = bytes.get(usize::try_from(at.above(*start)).ok()?..)?;
        Some(Decoder::with_ip(64, bytes, at.0, DecoderOptions::NONE).decode())
    }
}
