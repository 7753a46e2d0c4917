//! Finds the kernel's RDPMC instructions, so that they can be replaced before they fault.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use serde::{Deserialize, Serialize};

use super::{Image, KernelSymbols};

const RDPMC: [u8; 2] = [0x0f, 0x33];

/// Why a kernel's RDPMC instructions cannot all be found for sure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{}", self.as_str())]
#[non_exhaustive]
pub enum RdpmcUnknown {
    NoSymbols,
    Undecodable { explanation: String },
    NoneFound,
}

impl RdpmcUnknown {
    pub(super) fn as_str(&self) -> &str {
        match self {
            Self::NoSymbols => "the kernel has no symbols by which to find its RDPMC instructions",
            Self::Undecodable { explanation } => explanation,
            Self::NoneFound => "no RDPMC instruction was found in the kernel's functions",
        }
    }
}

/// The opcode's bytes only say which functions are worth decoding: most are parts of operands.
pub(super) fn find(image: &Image, functions: &KernelSymbols) -> Result<Vec<u64>, RdpmcUnknown> {
    if functions.symbols.is_empty() {
        return Err(RdpmcUnknown::NoSymbols);
    }
    let mut sites = Vec::new();
    for function in &functions.symbols {
        let code = image
            .bytes(function.address..function.address + function.size)
            .unwrap_or_default();
        let Some(last) = code.windows(2).rposition(|window| window == RDPMC) else {
            continue;
        };
        let decoder = Decoder::with_ip(64, code, function.address, DecoderOptions::NONE);
        let last = function.address + last as u64;
        for instruction in decoder
            .into_iter()
            .take_while(|instruction| instruction.ip() <= last)
        {
            match instruction.mnemonic() {
                // Any prefixes come first.
                Mnemonic::Rdpmc => sites.push(instruction.next_ip() - 2),
                Mnemonic::INVALID => {
                    let name = function.name.escape_debug();
                    let explanation =
                        format!("{name} may hold an RDPMC instruction, but cannot be decoded");
                    return Err(RdpmcUnknown::Undecodable { explanation });
                }
                _ => {}
            }
        }
    }
    if sites.is_empty() {
        return Err(RdpmcUnknown::NoneFound);
    }
    Ok(sites)
}
