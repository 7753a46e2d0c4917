//! Finds where one of the kernel's functions calls another.

use iced_x86::{Code, Decoder, DecoderOptions};

use super::symbols::SymbolTable;
use super::{Image, KernelSymbols};

/// The link address of each call, in order. `None` if either function is missing.
pub(super) fn find(
    image: &Image,
    table: &SymbolTable,
    functions: &KernelSymbols,
    [caller, callee]: [&str; 2],
) -> Option<Vec<u64>> {
    let (caller, callee) = (
        functions.find(table.address(caller)?)?,
        table.address(callee)?,
    );
    let code = image.bytes(caller.address..caller.address + caller.size)?;
    let calls = Decoder::with_ip(64, code, caller.address, DecoderOptions::NONE)
        .into_iter()
        .filter(|call| call.code() == Code::Call_rel32_64 && call.near_branch_target() == callee);
    Some(calls.map(|call| call.ip()).collect())
}
