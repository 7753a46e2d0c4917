//! What a kernel can lack, and what is lost by it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that a kernel lacks. It displays as the cause and what is lost by it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Missing {
    /// Neither a symbol table nor kallsyms in a known layout.
    Symbols,
    /// Functions have symbols, but variables have none and could not be found without.
    DataSymbols,
    Btf,
    /// It has no BTF, and the types that were given are another build's.
    FittingTypes,
    /// A structure lacks this member.
    Member(String),
    /// Neither ORC nor frame pointers.
    Unwinder,
    /// ORC in the layout that this describes.
    OrcLayout(String),
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const TASKS: &str = "process names, user stacks and module names are lost";
        const LEAF: &str = "kernel stacks hold one frame";
        match self {
            Self::Symbols => write!(
                f,
                "the kernel has no kallsyms in a known layout (CONFIG_KALLSYMS): kernel function names, {TASKS}"
            ),
            Self::DataSymbols => write!(f, "the kernel lacks CONFIG_KALLSYMS_ALL: {TASKS}"),
            Self::Btf => write!(
                f,
                "the kernel has no readable BTF (CONFIG_DEBUG_INFO_BTF): {TASKS}"
            ),
            Self::FittingTypes => write!(
                f,
                "the types that were given are not this kernel's: {TASKS}"
            ),
            Self::Member(name) => write!(
                f,
                "the kernel's structures have an unknown layout, without {name}: what is read through them is lost"
            ),
            Self::Unwinder => write!(
                f,
                "the kernel has neither CONFIG_UNWINDER_ORC nor CONFIG_UNWINDER_FRAME_POINTER: {LEAF}"
            ),
            Self::OrcLayout(which) => {
                write!(
                    f,
                    "the kernel's ORC tables have an unknown layout ({which}): {LEAF}"
                )
            }
        }
    }
}
