//! Turns what a run is heard to do into a recording.

mod frames;
mod jit_dumps;
mod marks;
mod output;
mod processes;
mod rotation;
mod timeline;
mod writer;

pub use output::OutputPath;
pub use rotation::Rotation;
pub use writer::{RunFacts, WriteError, Writer};
