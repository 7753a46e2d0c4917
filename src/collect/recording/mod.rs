//! Turns what a run is heard to do into a recording.

mod output;
mod timeline;
mod writer;

pub use output::OutputPath;
pub use writer::{WriteError, Writer};
