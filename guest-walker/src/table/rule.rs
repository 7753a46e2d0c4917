//! What one row of an unwind table says.
//!
//! The CFA (canonical frame address) is the value that RSP had in the caller before the call.

use serde::{Deserialize, Serialize};

use crate::registers::number::{R12, R13, R14, R15, RBP, RBX};

/// The registers that a function must give back as it found them.
pub(crate) const CALLEE_SAVED: [u8; 6] = [RBP, RBX, R12, R13, R14, R15];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Rule {
    Unknown,
    /// There is no caller.
    Outermost,
    /// The shape that compilers give to nearly every frame.
    Standard(Standard),
    /// The same, but worked out from the instructions, so the frame pointer gets a second try.
    Inferred(Standard),
    /// Anything else that DWARF can say: at `position` in the table lie a [`Cfa`], and `count`
    /// pairs of a register's number and its [`Recovery`].
    General {
        position: u32,
        count: u8,
        signal: bool,
    },
    /// A Go function that has taken `size` bytes of stack. If it `preempts`, its caller made
    /// no call: the runtime pushed the address of the next instruction to run.
    Go {
        size: u32,
        preempts: bool,
    },
    /// A Go function without a frame, at file offset `entry`, that may have changed stacks.
    GoSwitch {
        entry: u32,
    },
    /// A signal trampoline that no table describes: the kernel's `ucontext` is at RSP.
    SignalReturn,
}

/// The CFA is a register plus a constant, and the return address lies just below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Standard {
    pub base: u8,
    pub offset: i32,
    /// Where each of [`CALLEE_SAVED`] is kept, from the CFA, or 0 if it is still in place.
    pub saved: [i16; 6],
}

impl Standard {
    /// The frame that `push rbp; mov rbp, rsp` makes.
    pub const BY_FRAME_POINTER: Self = Self {
        base: RBP,
        offset: 16,
        saved: [-16, 0, 0, 0, 0, 0],
    };
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Cfa<'a> {
    Register { base: u8, offset: i64 },
    Expression(&'a [u8]),
}

/// How to get the value that a register had in the caller.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Recovery<'a> {
    Lost,
    /// In memory, this far from the CFA.
    AtOffset(i64),
    /// The CFA plus this.
    IsOffset(i64),
    InRegister(u8),
    AtExpression(&'a [u8]),
    IsExpression(&'a [u8]),
}
