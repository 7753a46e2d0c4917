//! The words that every frame of V8's has around its frame pointer.

use guest_walker::{End, Step, VirtAddr};

use super::heap::Tagged;
use crate::memory::{Address, Memory};

/// How many words below the frame pointer are read.
const BELOW: usize = 5;
/// A typed frame has twice its type where others have a context.
const MAX_MARKER: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// That of a stub, or of a passage to or from C++.
    Typed(u64),
    /// That of a `JSFunction`, which may be a builtin.
    Function(Tagged),
    /// It is being built or taken down, and says nothing.
    Partial,
    Foreign,
}

pub(super) struct Frame {
    pub pointer: Address,
    pub kind: Kind,
    /// These two mean something only to the interpreter and to Sparkplug. They are zero until they are pushed.
    pub bytecode: Tagged,
    pub bytecode_offset: Tagged,
    caller_pointer: u64,
    return_address: u64,
}

impl Frame {
    #[inline]
    pub fn read(memory: Memory, pointer: Address, sp: Address) -> Result<Self, End> {
        if pointer < sp || !pointer.0.is_multiple_of(8) {
            return Err(End::NoUnwindInfo);
        }
        let mut words = [[0; 8]; BELOW + 2];
        let pushed = usize::try_from(pointer.above(sp) / 8).map_or(BELOW, |it| it.min(BELOW));
        let present = words[BELOW - pushed..].as_flattened_mut();
        (memory.read(pointer - 8 * pushed as u64, present)).ok_or(End::Unmapped)?;
        let [
            offset,
            bytecode,
            _,
            function,
            context,
            caller_pointer,
            return_address,
        ] = words.map(u64::from_le_bytes);
        let kind = match context {
            _ if pushed == 0 => Kind::Partial,
            2..MAX_MARKER if context.is_multiple_of(2) => Kind::Typed(context / 2),
            _ if Tagged(context).address().is_none() => Kind::Foreign,
            _ if pushed == 1 => Kind::Partial,
            _ => Kind::Function(Tagged(function)),
        };
        Ok(Self {
            pointer,
            kind,
            bytecode: Tagged(bytecode),
            bytecode_offset: Tagged(offset),
            caller_pointer,
            return_address,
        })
    }

    /// Out of this frame.
    #[inline]
    pub fn leave(&self) -> Step {
        Step::Caller {
            ip: VirtAddr(self.return_address),
            sp: (self.pointer + 16).into(),
            bp: self.caller_pointer,
        }
    }

    /// Into this frame, from code that it has called and that has none of its own.
    #[inline]
    pub fn resume(&self, ip: Address, sp: Address) -> Step {
        Step::Caller {
            ip: ip.into(),
            sp: sp.into(),
            bp: self.pointer.0,
        }
    }
}
