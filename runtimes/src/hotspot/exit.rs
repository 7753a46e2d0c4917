//! How to get from a frame to its caller, in terms of the frame's registers.

use guest_walker::GuidedFrame;

use crate::memory::{Address, Memory};

/// DWARF's number. Any past the general registers stands for a value that is not known.
pub(super) type Register = u8;

pub(super) const RDX: Register = 1;
pub(super) const RBX: Register = 3;
pub(super) const RBP: Register = 6;
pub(super) const RSP: Register = 7;
/// The interpreter's pointer to the bytecode, and during a call the caller's RSP.
pub(super) const R13: Register = 13;

#[inline]
pub(super) fn register(frame: &GuidedFrame, number: Register) -> Option<Address> {
    let value = match number {
        RSP => Some(frame.place.sp.0),
        RBP => frame.saved[0],
        RBX => frame.saved[1],
        12..=15 => frame.saved[usize::from(number) - 10],
        _ => frame.registers.as_ref()?.get(usize::from(number)).copied(),
    };
    value.map(Address)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Unknown,
    /// A register plus an offset.
    Sum(Register, i32),
    /// The word at such a sum.
    Load(Register, i32),
}

impl Value {
    pub fn plus(self, bytes: i32) -> Self {
        match self {
            Self::Sum(base, offset) => Self::Sum(base, offset.wrapping_add(bytes)),
            _ if bytes == 0 => self,
            _ => Self::Unknown,
        }
    }

    #[inline(always)]
    pub fn of(self, frame: &GuidedFrame, memory: Memory) -> Option<Address> {
        match self {
            Self::Unknown => None,
            Self::Sum(base, offset) => Some(register(frame, base)?.offset(offset)),
            Self::Load(base, offset) => memory.address(register(frame, base)?.offset(offset)),
        }
    }
}

/// The caller's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Exit {
    pub ip: Value,
    pub sp: Value,
    pub bp: Value,
}

impl Exit {
    pub const UNKNOWN: Self = Self {
        ip: Value::Unknown,
        sp: Value::Unknown,
        bp: Value::Unknown,
    };

    pub const BY_FRAME_POINTER: Self = Self {
        ip: Value::Load(RBP, 8),
        sp: Value::Sum(RBP, 16),
        bp: Value::Load(RBP, 0),
    };

    /// If it is [`by_size`](Self::by_size).
    pub fn size(&self) -> Option<i32> {
        match self.sp {
            Value::Sum(RSP, size @ 16..) if *self == Self::by_size(size) => Some(size),
            _ => None,
        }
    }

    /// A whole frame of `size` bytes. It keeps its caller's RBP even if it uses that for other things.
    pub fn by_size(size: i32) -> Self {
        Self {
            ip: Value::Load(RSP, size - 8),
            sp: Value::Sum(RSP, size),
            bp: Value::Load(RSP, size - 16),
        }
    }
}
