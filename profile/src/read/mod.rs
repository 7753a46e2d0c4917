//! Reads a recording into memory.

mod loader;
mod naming;
mod recording;

pub(crate) use self::loader::Loader;
pub(crate) use self::recording::{
    Call, Code, EMPTY_STACK, Frame, Location, Mark, NO_STACK, Sample, Stack, Symbol, SymbolName,
    file_name,
};
pub use self::recording::{Damage, Recording};
