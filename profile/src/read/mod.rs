//! Reads a recording into memory.

mod activity;
mod generated;
mod loader;
mod naming;
mod recording;
mod scripts;
mod settle;

pub(crate) use self::loader::Loader;
pub(crate) use self::recording::{
    Activity, Call, Code, EMPTY_STACK, Frame, Kind, Location, Mark, NO_STACK, Runtime, Sample,
    Stack, Symbol, SymbolName, file_name,
};
pub use self::recording::{Damage, Frames, Recording};
pub(crate) use self::scripts::SharedNames;
