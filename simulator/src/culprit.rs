//! The instruction that caused an event, and what the processor did between that and its stop.
//!
//! A processor stops only at the end of a block. With this, the stack at the stop can be taken back
//! to the event.

use crate::{Ending, Mode};

/// How a change of block changed the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// It did not.
    Within,
    Call,
    Return,
    /// The block was left before its end, for a handler.
    Fault,
}

impl Transfer {
    pub(crate) const ALL: [Self; 4] = [Self::Within, Self::Call, Self::Return, Self::Fault];

    pub(crate) fn at(ending: Ending) -> Self {
        match ending {
            Ending::Call | Ending::IndirectCall => Self::Call,
            Ending::Return => Self::Return,
            _ => Self::Within,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Culprit {
    pub address: u64,
    pub mode: Mode,
    /// The address of the last block that ran. The culprit is in it, or is the branch to it.
    pub block: u64,
    /// From the culprit to that block.
    pub into_block: Transfer,
    /// From that block to the stop.
    pub out_of_block: Transfer,
}
