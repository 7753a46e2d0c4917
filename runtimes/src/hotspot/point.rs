//! What is known of an address in generated code.

use super::exit::Exit;
use super::scopes::Position;
use crate::memory::Address;

/// Where a frame is in its code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stop {
    pub pc: Address,
    /// Otherwise `pc` is a return address.
    pub is_interrupted: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub code: Code,
    pub exit: Exit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Code {
    Interpreter(Phase),
    Compiled {
        nmethod: Address,
        id: u32,
        position: Position,
        /// Only from a safepoint can it have called Java.
        is_safepoint: bool,
    },
    /// The real return address has been moved to this offset in the frame.
    Deoptimised {
        slot: u64,
    },
    Stub {
        blob: Address,
        serial: u32,
        kind: StubKind,
    },
    /// Stands for the older frames of a virtual thread, which are still in the heap.
    ReturnBarrier,
}

/// Of the interpreter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// RBX has the method, whose frame is not yet linked.
    Entering,
    Running,
    /// In an intrinsic, or on the way back to the caller.
    Frameless,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StubKind {
    /// Through which C++ calls Java.
    Call,
    /// It replaces its caller by interpreted frames, which are blank at first.
    Deoptimiser,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Takes a compiled frame to be whole, unless something says otherwise.
    Quick,
    Thorough,
}

impl Point {
    pub fn new(code: Code, exit: Exit) -> Self {
        Self { code, exit }
    }
}
