//! Finds where the kernel handles a breakpoint in its own code.

use serde::{Deserialize, Serialize};

use super::symbols::SymbolTable;
use super::{Image, KernelSymbols, calls};

/// Link addresses.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Int3Handler {
    /// The first call that `exc_int3` makes for a breakpoint that no patch in progress has claimed.
    /// Its argument is the saved registers, and nothing has been changed before it.
    pub unclaimed_call: u64,
    /// Held while the kernel patches itself. Its first word is its owner.
    pub text_mutex: Option<u64>,
}

pub(super) fn find(
    image: &Image,
    table: &SymbolTable,
    functions: &KernelSymbols,
) -> Option<Int3Handler> {
    let calls = calls::find(image, table, functions, ["exc_int3", "irqentry_nmi_enter"])?;
    Some(Int3Handler {
        unclaimed_call: *calls.first()?,
        text_mutex: table.address("text_mutex"),
    })
}
