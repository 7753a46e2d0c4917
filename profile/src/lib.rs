//! vmprof's recordings: writing them, reading them, and every view of them.
//!
//! A [`Recorder`] appends samples and names their addresses as it goes, so that the file stands
//! alone. This crate knows nothing of KVM or of the guest.

#![forbid(unsafe_code)]

mod format;
mod symbols;
pub mod text;
mod write;

pub use format::chunk::{Fault, OpenError};
pub use format::facts::{Accounting, Event, Header, Histogram, Host, Mark, MarkKind, Mode};
pub use format::facts::{Outcome, Provenance, Switch, TaskChange, TaskEvent, TaskId, Unit};
pub use format::{FORMAT_VERSION, MAGIC, MAX_DEPTH};
pub use symbols::{DebugRoots, Image, Inlined, ModuleId, ModuleSource, Resolved, SourceLine};
pub use symbols::{SymbolTable, Symbolizer};
pub use write::{NewFrame, NewSample, NewThread, Recorder};

/// The index that the next item of `table` will have.
fn next_id<T>(table: &[T]) -> u32 {
    u32::try_from(table.len()).expect("memory runs out before ids do")
}
