//! What is learnt from Ruby's ELF file.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::code;
use super::layout::{self, Layout};
use super::thread_local::ThreadLocal;
use crate::elf::Elf;
use crate::reader::Recognised;

pub(crate) const SIGN: &str = "ruby_version";

/// Addresses are link addresses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(super) version: Version,
    /// `ruby_current_ec`.
    pub(super) context: ThreadLocal,
    pub(super) vm_exec: Range<u64>,
    /// All of the file's code.
    pub(super) text: Range<u64>,
    /// `ruby_global_symbols.ids`.
    pub(super) symbol_names: u64,
    /// `ruby_current_vm_ptr`. Only 3.2 needs it, and later versions hide it.
    pub(super) vm: Option<u64>,
    /// `rb_zjit_entry`, which is null unless ZJIT is on.
    pub(super) zjit_entry: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Version {
    V3_1,
    V3_2,
    V3_3,
    V3_4,
    V4_0,
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        Some(match text.rsplit_once('.')?.0 {
            "3.1" => Self::V3_1,
            "3.2" => Self::V3_2,
            "3.3" => Self::V3_3,
            "3.4" => Self::V3_4,
            "4.0" => Self::V4_0,
            _ => return None,
        })
    }

    pub fn layout(self) -> &'static Layout {
        match self {
            Self::V3_1 => &layout::RUBY_3_1,
            Self::V3_2 => &layout::RUBY_3_2,
            Self::V3_3 => &layout::RUBY_3_3,
            Self::V3_4 => &layout::RUBY_3_4,
            Self::V4_0 => &layout::RUBY_4_0,
        }
    }
}

pub(crate) fn recognise(elf: &Elf) -> Recognised<Description> {
    let version = elf.symbol(SIGN).and_then(|it| elf.c_string(it.address));
    Recognised {
        name: version.map_or_else(|| "Ruby".into(), |it| format!("Ruby {it:.16}")),
        description: version.and_then(|it| describe(elf, Version::parse(it)?)),
    }
}

fn describe(elf: &Elf, version: Version) -> Option<Description> {
    let address = |name| elf.symbol(name).map(|it| it.address);
    let vm_exec = code::vm_exec(elf)?;
    let text = (elf.code_segments().iter())
        .map(|it| it.address..it.address.saturating_add(it.size))
        .find(|it| it.contains(&vm_exec.start))?;
    Some(Description {
        version,
        context: ThreadLocal::first_read_by(elf, code::exported(elf, "rb_block_given_p")?)?,
        vm_exec,
        text,
        symbol_names: code::symbol_names(elf)?,
        vm: match version {
            Version::V3_2 => Some(address("ruby_current_vm_ptr")?),
            _ => None,
        },
        zjit_entry: address("rb_zjit_entry"),
    })
}
