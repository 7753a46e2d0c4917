//! What an x86 instruction means to the models.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, InstructionInfoOptions, Mnemonic,
    OpAccess, OpKind, Register,
};
use simulator::{Ending, Instruction};

/// QEMU makes a wider access in pieces.
const MAX_ACCESS_BYTES: usize = 16;

/// Whether, and with what effect on the count, an instruction can end its block early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Risk {
    None,
    /// It may fault, and is then run again.
    Faults,
    /// The hypervisor may do it instead, and go on after it.
    Exits,
}

/// An instruction's way into the kernel or out of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    SystemCall,
    Return,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Decoded {
    pub instruction: Instruction,
    pub ending: Ending,
    pub risk: Risk,
    /// From the first byte of each access to its last, at most; `None` if it makes none.
    pub reach: Option<u8>,
    /// It stores only to what it has just loaded, which is then in the cache.
    pub modifies_in_place: bool,
    /// It is a plain push or pop of a register, and moves the stack pointer by this much.
    pub stack_step: Option<i32>,
    /// It may change what virtual addresses mean.
    pub remaps: bool,
    pub overwrites_return_address: bool,
    pub gate: Option<Gate>,
}

pub struct Decoding(InstructionInfoFactory);

impl Decoding {
    pub fn new() -> Self {
        Self(InstructionInfoFactory::new())
    }

    /// Code of 32 bits is decoded as that of 64, which gets its branches and accesses right.
    pub fn decode(&mut self, bytes: &[u8]) -> Decoded {
        let decoded = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
        let info = (self.0).info_options(&decoded, InstructionInfoOptions::NO_REGISTER_USAGE);
        let mut instruction = Instruction {
            bytes: u8::try_from(bytes.len()).unwrap_or(u8::MAX),
            ..Instruction::default()
        };
        let mut widest = None;
        for memory in info.used_memory() {
            let (loads, stores) = match memory.access() {
                OpAccess::Read | OpAccess::CondRead => (1, 0),
                OpAccess::Write | OpAccess::CondWrite => (0, 1),
                OpAccess::ReadWrite | OpAccess::ReadCondWrite => (1, 1),
                OpAccess::None | OpAccess::NoMemAccess => continue,
            };
            instruction.loads += loads;
            instruction.stores += stores;
            widest = widest.max(Some(match memory.memory_size().size() {
                0 => size_of::<u64>(),
                bytes => bytes.min(MAX_ACCESS_BYTES),
            }));
        }
        let mnemonic = decoded.mnemonic();
        Decoded {
            instruction,
            ending: ending(&decoded),
            risk: match mnemonic {
                Mnemonic::Cpuid => Risk::Exits,
                Mnemonic::Div | Mnemonic::Idiv => Risk::Faults,
                _ if widest.is_some() => Risk::Faults,
                _ if decoded.is_privileged() => Risk::Exits,
                _ => Risk::None,
            },
            reach: widest.and_then(|bytes| u8::try_from(bytes - 1).ok()),
            modifies_in_place: matches!(info.used_memory(), [only] if only.access() == OpAccess::ReadWrite),
            stack_step: (matches!(mnemonic, Mnemonic::Push | Mnemonic::Pop)
                && decoded.op0_register().is_gpr64()
                && decoded.op0_register() != Register::RSP)
                .then(|| decoded.stack_pointer_increment()),
            remaps: matches!(mnemonic, Mnemonic::Invlpg | Mnemonic::Invpcid)
                || decoded.op0_register().is_cr(),
            overwrites_return_address: mnemonic == Mnemonic::Mov
                && decoded.op0_kind() == OpKind::Memory
                && (decoded.memory_base(), decoded.memory_index())
                    == (Register::RSP, Register::None)
                && decoded.memory_displacement64() == 0,
            gate: match mnemonic {
                Mnemonic::Syscall => Some(Gate::SystemCall),
                Mnemonic::Iretq | Mnemonic::Sysret | Mnemonic::Sysretq => Some(Gate::Return),
                _ => None,
            },
        }
    }
}

fn ending(decoded: &iced_x86::Instruction) -> Ending {
    match decoded.flow_control() {
        FlowControl::ConditionalBranch => {
            let displacement = decoded.near_branch_target().wrapping_sub(decoded.next_ip());
            let displacement = i32::try_from(displacement.cast_signed()).unwrap_or(0);
            Ending::Conditional { displacement }
        }
        _ if decoded.is_call_near() => Ending::Call,
        _ if decoded.is_call_near_indirect() => Ending::IndirectCall,
        _ if decoded.is_jmp_near_indirect() => Ending::IndirectJump,
        _ if decoded.mnemonic() == Mnemonic::Ret => Ending::Return,
        FlowControl::Next | FlowControl::Exception | FlowControl::XbeginXabortXend => {
            Ending::NoBranch
        }
        _ => Ending::Jump,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> Decoded {
        Decoding::new().decode(bytes)
    }

    #[test]
    fn each_kind_of_branch_is_told() {
        for (bytes, ending) in [
            (&[0x75, 0xfb][..], Ending::Conditional { displacement: -5 }),
            (
                &[0x0f, 0x84, 0, 1, 0, 0],
                Ending::Conditional { displacement: 256 },
            ),
            (&[0xeb, 0x02], Ending::Jump),
            (&[0xe8, 0, 0, 0, 0], Ending::Call),
            (&[0xff, 0xd0], Ending::IndirectCall),
            (&[0x3e, 0xff, 0x20], Ending::IndirectJump),
            (&[0xf3, 0xc3], Ending::Return),
            // SYSCALL and IRETQ use no return stack.
            (&[0x0f, 0x05], Ending::Jump),
            (&[0x48, 0xcf], Ending::Jump),
            // `INC EAX` of 32-bit code is no instruction in 64.
            (&[0x40], Ending::NoBranch),
        ] {
            assert_eq!(decode(bytes).ending, ending, "{bytes:x?}");
        }
    }

    #[test]
    fn accesses_are_counted_as_the_program_has_them() {
        for (name, bytes, expected) in [
            ("add [rax], ecx", &[0x01, 0x08][..], (1, 1, Some(3))),
            ("push rbp", &[0x55], (0, 1, Some(7))),
            ("rep movsq", &[0xf3, 0x48, 0xa5], (1, 1, Some(7))),
            (
                "vmovdqu ymm0, [rax]",
                &[0xc5, 0xfe, 0x6f, 0x00],
                (1, 0, Some(15)),
            ),
            ("lea rax, [rax]", &[0x48, 0x8d, 0x00], (0, 0, None)),
            ("nop [rax]", &[0x0f, 0x1f, 0x00], (0, 0, None)),
            ("prefetcht0 [rax]", &[0x0f, 0x18, 0x08], (0, 0, None)),
        ] {
            let Decoded {
                instruction, reach, ..
            } = decode(bytes);
            assert_eq!(
                (instruction.loads, instruction.stores, reach),
                expected,
                "{name}"
            );
        }
    }

    #[test]
    fn only_what_changes_paging_remaps() {
        let (write_cr3, read_cr3, invlpg) =
            ([0x0f, 0x22, 0xd8], [0x0f, 0x20, 0xd8], [0x0f, 0x01, 0x38]);
        assert_eq!(
            [write_cr3, read_cr3, invlpg].map(|it| decode(&it).remaps),
            [true, false, true]
        );
    }
}
