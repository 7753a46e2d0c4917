//! How someone who knows a language's runtime takes part in the walk of a user stack.

use serde::{Deserialize, Serialize};

use crate::{End, Mapping, Process, VirtAddr};

/// Follows a walk, and steps out of the frames that only it understands.
pub trait Guide {
    /// The walk has come to code in `mapping`. It may come there again.
    fn enter(&mut self, process: &mut impl Process, mapping: &Mapping) -> Interest;

    /// Is told of each frame under [`Interest::Places`].
    fn note(&mut self, place: Place);

    /// Is asked about each frame under [`Interest::Steps`].
    fn step(&mut self, process: &impl Process, frame: &GuidedFrame) -> Step;

    /// The user stack has ended, and the walk has `frames` in all.
    fn finish(&mut self, process: &mut impl Process, frames: usize, end: End);
}

/// What a [`Guide`] wants of the frames in one mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    None,
    Places,
    /// For the frames whose address is at least `start`, and less than `end`.
    Steps {
        start: VirtAddr,
        end: VirtAddr,
    },
}

/// Where a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// Among all frames of the walk, from the leaf.
    pub index: usize,
    pub ip: VirtAddr,
    /// RSP in this frame: where it was stopped, or what it will be when its callee has returned.
    pub sp: VirtAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuidedFrame {
    pub place: Place,
    /// Its code was stopped before the instruction at `ip`. Otherwise `ip` is a return address.
    pub is_interrupted: bool,
    /// RBP, RBX and R12 to R15, where they are known. After a [`Step::Caller`], only RBP is.
    pub saved: [Option<u64>; 6],
    /// The general registers by DWARF's numbers, if the frame was interrupted.
    pub registers: Option<[u64; 16]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// The walker finds the caller, by its table or by the frame pointer.
    Native,
    /// A return address in generated code, or in other code with no unwind information, is taken on trust:
    /// interpreters plant them.
    Caller {
        ip: VirtAddr,
        sp: VirtAddr,
        bp: u64,
    },
    Stop(End),
}

/// A walk of machine code alone.
pub(crate) struct Unguided;

impl Guide for Unguided {
    #[inline]
    fn enter(&mut self, _: &mut impl Process, _: &Mapping) -> Interest {
        Interest::None
    }

    #[inline]
    fn note(&mut self, _: Place) {}

    fn step(&mut self, _: &impl Process, _: &GuidedFrame) -> Step {
        Step::Native
    }

    #[inline]
    fn finish(&mut self, _: &mut impl Process, _: usize, _: End) {}
}
