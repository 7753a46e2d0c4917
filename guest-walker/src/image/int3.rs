//! Finds where the kernel handles a breakpoint in its own code.

use iced_x86::{Code, Decoder, DecoderOptions};
use serde::{Deserialize, Serialize};

use super::symbols::SymbolTable;
use super::{Image, KernelSymbols};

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
    let handler = functions.find(table.address("exc_int3")?)?;
    let callee = table.address("irqentry_nmi_enter")?;
    let code = image.bytes(handler.address..handler.address + handler.size)?;
    let call = Decoder::with_ip(64, code, handler.address, DecoderOptions::NONE)
        .into_iter()
        .find(|call| call.code() == Code::Call_rel32_64 && call.near_branch_target() == callee)?;
    Some(Int3Handler {
        unclaimed_call: call.ip(),
        text_mutex: table.address("text_mutex"),
    })
}
