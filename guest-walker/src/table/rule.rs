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
    /// A Go function that has taken `size` bytes of stack.
    Go {
        size: u32,
        role: GoRole,
    },
    /// `mcall` or `morestack` on the system stack: at `position` in the table lies a [`GoScheduler`].
    GoScheduler {
        position: u32,
    },
    /// A Go function without a frame, at file offset `entry`, that may have changed stacks.
    GoSwitch {
        entry: u32,
    },
    /// A signal trampoline that no table describes: the kernel's `ucontext` is at RSP.
    SignalReturn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum GoRole {
    Plain,
    /// Its caller made no call: the runtime pushed the address of the next instruction to run.
    Preempts,
    /// It runs only once the thread has dropped its goroutine.
    Schedules,
    /// It has made the `clone` system call, so with RAX zero it is a new thread's first frame.
    HasCloned,
}

/// A function by which a goroutine enters Go's scheduler.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct GoScheduler {
    pub layout: Option<GoLayout>,
    /// The file offsets of the function, and of a stub that jumps to it.
    pub entry: u32,
    pub stub: Option<u32>,
    /// It pushes the goroutine's address before its call.
    pub passes_goroutine: bool,
}

/// The way from a thread to where its goroutine stopped, as offsets in the runtime's structures.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct GoLayout {
    pub slot: GoSlot,
    /// `g.m`
    pub thread: u16,
    /// `m.curg`
    pub goroutine: u16,
    /// `g.sched.sp`
    pub sp: u16,
    /// `g.sched.pc`
    pub pc: u16,
}

/// Where the running `g` is kept, from the thread pointer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum GoSlot {
    At(i64),
    /// A library learns it from the loader, in the word this far past its code's file offset 0.
    AtOffsetIn(u64),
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
