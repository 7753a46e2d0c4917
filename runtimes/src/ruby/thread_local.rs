//! Finds a thread's copy of a variable, the way that Ruby's own code does.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::code::fixed_operand;
use crate::elf::Elf;
use crate::memory::{Address, Memory};

/// In the thread's control block, a pointer to the vector of each module's storage.
const VECTOR: u64 = 8;
const VECTOR_ENTRY_SIZE: u64 = 16;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct ThreadLocal {
    /// The link address of the argument to `__tls_get_addr`: a module's number and an offset in its storage.
    /// An executable has none, since its storage is right below the thread pointer.
    index: Option<u64>,
    offset: u64,
}

/// What a register is known to hold.
#[derive(Clone, Copy)]
enum Value {
    Number(u64),
    AddressOf(ThreadLocal),
}

impl ThreadLocal {
    const THREAD_POINTER: Self = Self {
        index: None,
        offset: 0,
    };

    fn plus(self, bytes: u64) -> Self {
        let offset = self.offset.wrapping_add(bytes);
        Self { offset, ..self }
    }

    /// The first variable that `code` loads. `None` if that takes a vector other than glibc's.
    pub fn first_read_by(elf: &Elf, code: Vec<Instruction>) -> Option<Self> {
        let mut known = FxHashMap::default();
        for instruction in code {
            if instruction.mnemonic() == Mnemonic::Call {
                let Value::Number(index) = *known.get(&Register::RDI)? else {
                    return None;
                };
                let (index, offset) = (Some(index), 0);
                known.clear();
                known.insert(Register::RAX, Value::AddressOf(Self { index, offset }));
                continue;
            }
            let value = match (instruction.mnemonic(), operand(&instruction, &known)) {
                (Mnemonic::Lea, address) => address,
                (Mnemonic::Mov, Some(Value::AddressOf(it))) => match (it.index, it.offset) {
                    (None, 0) => Some(Value::AddressOf(Self::THREAD_POINTER)),
                    // The rest of the control block, such as the stack protector's word.
                    (None, offset) if offset.cast_signed() > 0 => None,
                    (None, _) => return Some(it),
                    (Some(_), _) => return uses_glibc(elf).then_some(it),
                },
                (Mnemonic::Mov, _) => match instruction.op1_kind() {
                    OpKind::Register => known.get(&instruction.op1_register()).copied(),
                    _ => instruction.try_immediate(1).ok().map(Value::Number),
                },
                _ => None,
            };
            if instruction.op0_kind() == OpKind::Register {
                let register = instruction.op0_register().full_register();
                match value {
                    Some(value) => known.insert(register, value),
                    None => known.remove(&register),
                };
            }
        }
        None
    }

    #[inline]
    pub fn read(self, memory: Memory, bias: Address, thread: Address) -> Option<Address> {
        let base = match self.index {
            None => thread,
            Some(index) => {
                let (module, offset) = (memory.u64(bias + index)?, memory.u64(bias + index + 8)?);
                let vector = memory.pointer(thread + VECTOR)?;
                memory.pointer(vector.element(module, VECTOR_ENTRY_SIZE))? + offset
            }
        };
        memory.pointer(base + self.offset)
    }
}

/// The address that an instruction's second operand stands for.
fn operand(instruction: &Instruction, known: &FxHashMap<Register, Value>) -> Option<Value> {
    if instruction.op1_kind() != OpKind::Memory || instruction.memory_index() != Register::None {
        return None;
    }
    if let Some(address) = fixed_operand(instruction) {
        return Some(Value::Number(address));
    }
    let base = match instruction.memory_base() {
        Register::None => Value::Number(0),
        register => *known.get(&register)?,
    };
    let variable = match (instruction.segment_prefix(), base) {
        (Register::FS, Value::Number(offset)) => ThreadLocal::THREAD_POINTER.plus(offset),
        (Register::None, Value::AddressOf(variable)) => variable,
        _ => return None,
    };
    let displacement = instruction.memory_displacement64();
    Some(Value::AddressOf(variable.plus(displacement)))
}

fn uses_glibc(elf: &Elf) -> bool {
    let strings = elf.file.section_by_name(".dynstr");
    let strings = strings.and_then(|it| it.data().ok()).unwrap_or_default();
    (strings.split(|&byte| byte == 0)).any(|name| name == b"libc.so.6")
}
