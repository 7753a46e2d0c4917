//! Questions about a frame that only its machine code can answer.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::VirtAddr;
use crate::memory::index;

const CALL_RELATIVE: u8 = 0xe8;
const CALL_INDIRECT: u8 = 0xff;
const MAX_INSTRUCTION: usize = 15;

/// Builds the decoder's tables, which would otherwise happen during a sample.
pub(crate) fn prepare() {
    let _ = Decoder::new(64, &[0x90], DecoderOptions::NONE).decode();
}

/// Whether these bytes end with a call instruction. Prefixes change nothing, so need not be seen.
pub(super) fn ends_with_call(bytes: [u8; 7]) -> bool {
    direct_call_distance(bytes).is_some()
        || (0..6)
            .filter(|&start| bytes[start] == CALL_INDIRECT)
            .any(|start| {
                let instruction = Decoder::new(64, &bytes[start..], DecoderOptions::NONE).decode();
                instruction.is_call_near_indirect() && start + instruction.len() == bytes.len()
            })
}

/// How far the target is from the end of these bytes, if they end with a direct call.
pub(super) fn direct_call_distance(bytes: [u8; 7]) -> Option<i32> {
    let [_, _, opcode, distance @ ..] = bytes;
    (opcode == CALL_RELATIVE).then(|| i32::from_le_bytes(distance))
}

/// A frame in which RBP is not, or no longer, the frame pointer. Offsets are from RSP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Frameless {
    pub return_address: i32,
    /// `None` if RBP holds the caller's value.
    pub saved_rbp: Option<i32>,
}

/// What a call on the way says about the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Calls {
    /// The code is known to keep frame pointers, so a function that calls has one.
    ProveFrame,
    ProveNothing,
    /// As `ProveNothing`, and one has been passed. If it never returns, what follows is the next
    /// function, so only a return that frees an aligned frame is believed.
    Passed,
}

/// Looks ahead from an instruction for signs that the frame pointer is not its
/// function's: a prologue still to come, or a return with no frame left to undo.
///
/// Following the frame pointer from there would silently skip the caller.
pub(super) fn look_ahead(
    start: VirtAddr,
    calls: Calls,
    mut read: impl FnMut(VirtAddr, &mut [u8]) -> Option<()>,
) -> Option<Frameless> {
    let mut window = Window::new(start);
    let mut path = Path {
        at: start,
        frame: Frameless {
            return_address: 0,
            saved_rbp: None,
        },
        pushed_rbp: None,
        calls,
    };
    // The branches not taken, for when a path leads nowhere.
    let mut alternatives = [None; 8];
    for _ in 0..96 {
        let outcome = window
            .decode(path.at, &mut read)
            .map_or(Outcome::Lost, |instruction| path.run(&instruction));
        match outcome {
            Outcome::Continue => {}
            Outcome::Branch(other) => {
                alternatives.rotate_right(1);
                alternatives[0] = Some(other);
            }
            Outcome::Frameless(frame) => {
                return Some(frame).filter(|frame| frame.return_address >= 0);
            }
            Outcome::Framed => return None,
            Outcome::Lost => {
                path = alternatives[0].take()?;
                alternatives.rotate_left(1);
            }
        }
    }
    None
}

/// Some bytes of code, so that they are not fetched anew for each instruction.
pub(super) struct Window {
    start: VirtAddr,
    bytes: [u8; Self::SIZE],
    length: usize,
}

impl Window {
    const SIZE: usize = 64;

    pub fn new(start: VirtAddr) -> Self {
        Self {
            start,
            bytes: [0; Self::SIZE],
            length: 0,
        }
    }

    pub fn decode(
        &mut self,
        at: VirtAddr,
        read: &mut impl FnMut(VirtAddr, &mut [u8]) -> Option<()>,
    ) -> Option<Instruction> {
        if index(at.above(self.start)).saturating_add(MAX_INSTRUCTION) > self.length {
            // The next page may not be mapped.
            let in_page = crate::paging::left_in_page(at).min(Self::SIZE);
            (self.start, self.length) = (at, 0);
            self.length = [Self::SIZE, in_page]
                .into_iter()
                .find(|&length| read(at, &mut self.bytes[..length]).is_some())?;
        }
        let bytes = &self.bytes[index(at.above(self.start))..self.length];
        Some(Decoder::with_ip(64, bytes, at.0, DecoderOptions::NONE).decode())
    }
}

#[derive(Clone, Copy)]
struct Path {
    at: VirtAddr,
    /// What would hold if the next instruction were a return.
    frame: Frameless,
    /// Where this path pushed RBP.
    pushed_rbp: Option<i32>,
    calls: Calls,
}

enum Outcome {
    Continue,
    Branch(Path),
    Frameless(Frameless),
    Framed,
    Lost,
}

impl Path {
    /// A prologue points RBP at the place where it has pushed the caller's.
    fn frame_pointer_is_set_to(&self, place: i32) -> Outcome {
        Outcome::Frameless(Frameless {
            return_address: place.saturating_add(8),
            saved_rbp: (self.frame.saved_rbp).or(self.pushed_rbp.is_none().then_some(place)),
        })
    }

    fn run(&mut self, instruction: &Instruction) -> Outcome {
        let sp = self.frame.return_address;
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        let constant = || i32::try_from(instruction.try_immediate(1).ok()?.cast_signed()).ok();
        self.at = VirtAddr(instruction.next_ip());
        let change = match (instruction.mnemonic(), target) {
            (Mnemonic::Ret, _) if self.calls == Calls::Passed && sp % 16 != 8 => {
                return Outcome::Lost;
            }
            (Mnemonic::Mov, Register::RBP)
                if source == Register::RSP && self.calls == Calls::Passed =>
            {
                return Outcome::Lost;
            }
            (Mnemonic::Call, _) if self.calls != Calls::ProveFrame => {
                self.calls = Calls::Passed;
                return Outcome::Continue;
            }
            (Mnemonic::Ret, _) => return Outcome::Frameless(self.frame),
            (Mnemonic::Mov, Register::RBP) if source == Register::RSP => {
                return self.frame_pointer_is_set_to(sp);
            }
            // .NET makes the frame first. Other code may keep any local's address in RBP.
            (Mnemonic::Lea, Register::RBP)
                if instruction.memory_base() == Register::RSP
                    && self.calls == Calls::ProveFrame =>
            {
                let offset = i32::try_from(instruction.memory_displacement64()).ok();
                let place = offset.and_then(|offset| sp.checked_add(offset));
                return place.map_or(Outcome::Lost, |it| self.frame_pointer_is_set_to(it));
            }
            (Mnemonic::Leave | Mnemonic::Call, _) => return Outcome::Framed,
            (Mnemonic::Mov | Mnemonic::Lea, Register::RSP)
                if source == Register::RBP || instruction.memory_base() == Register::RBP =>
            {
                return Outcome::Framed;
            }
            (Mnemonic::Push | Mnemonic::Pushfq, _) => {
                if target == Register::RBP {
                    self.pushed_rbp = sp.checked_sub(8);
                }
                Some(-8)
            }
            (Mnemonic::Pop | Mnemonic::Popfq, _) if target != Register::RSP => {
                if target == Register::RBP && self.pushed_rbp.take() != Some(sp) {
                    self.frame.saved_rbp = Some(sp);
                }
                Some(8)
            }
            (Mnemonic::Add, Register::RSP) => constant(),
            (Mnemonic::Sub, Register::RSP) => constant().and_then(i32::checked_neg),
            (Mnemonic::Cmp | Mnemonic::Test, _) => Some(0),
            (_, Register::RSP) => None,
            _ => Some(0),
        };
        let Some(sp) = change.and_then(|change| sp.checked_add(change)) else {
            return Outcome::Lost;
        };
        self.frame.return_address = sp;

        let jump = (instruction.op0_kind() == OpKind::NearBranch64)
            .then(|| VirtAddr(instruction.near_branch64()));
        match (instruction.flow_control(), jump) {
            (FlowControl::UnconditionalBranch, Some(at)) => self.at = at,
            (FlowControl::ConditionalBranch, Some(at)) => {
                return Outcome::Branch(Self { at, ..*self });
            }
            // SYSCALL counts as a call, but comes back with the stack as it was.
            (FlowControl::Next | FlowControl::Call, _) => {}
            _ => return Outcome::Lost,
        }
        Outcome::Continue
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_call_is_recognised() {
        let ends = |tail: &[u8]| ends_with_call(*[&[0x90; 7], tail].concat().last_chunk().unwrap());
        assert!(ends(&[0xe8, 1, 2, 3, 4]));
        assert!(ends(&[0xff, 0xd0]), "call rax");
        assert!(ends(&[0x41, 0xff, 0x54, 0x24, 0x08]), "call [r12+8]");
        assert!(ends(&[0xff, 0x15, 1, 2, 3, 4]), "call [rip+x]");
        assert!(
            ends(&[0x42, 0xff, 0x94, 0xe3, 1, 2, 3, 4]),
            "call [rbx+r12*8+x]"
        );
        assert!(!ends(&[0xff, 0xe0]), "jmp rax");
        assert!(!ends(&[0xe9, 1, 2, 3, 4]), "jmp");
        assert!(
            !ends(&[0xff, 0xd0, 0x90]),
            "a call, but not the last instruction"
        );
    }

    #[test]
    fn every_instruction_of_a_framed_function_is_placed() {
        let frameless = |return_address, saved_rbp| {
            Some(Frameless {
                return_address,
                saved_rbp,
            })
        };
        let function: [(&[u8], _); 9] = [
            (&[0xf3, 0x0f, 0x1e, 0xfa], frameless(0, None)), // endbr64
            (&[0x55], frameless(0, None)),                   // push rbp
            (&[0x48, 0x89, 0xe5], frameless(8, Some(0))),    // mov rbp, rsp
            (&[0x53], None),                                 // push rbx
            (&[0xff, 0xd0], None),                           // call rax
            (&[0x5b], frameless(16, Some(8))),               // pop rbx
            (&[0x5d], frameless(8, Some(0))),                // pop rbp
            (&[0x74, 0x02, 0xff, 0xe0], frameless(0, None)), // je over; jmp rax
            (&[0xc3], frameless(0, None)),                   // ret
        ];
        let mut code: Vec<u8> = function
            .iter()
            .flat_map(|(bytes, _)| bytes.iter().copied())
            .collect();
        code.resize(256, 0xcc);
        let mut at = 0;
        for (bytes, expected) in function {
            let read = |at: VirtAddr, into: &mut [u8]| {
                crate::PhysicalMemory::read(&code[..], crate::PhysAddr(at.0), into)
            };
            assert_eq!(
                look_ahead(VirtAddr(at), Calls::ProveFrame, read),
                expected,
                "at {at}"
            );
            at += bytes.len() as u64;
        }
    }
}
