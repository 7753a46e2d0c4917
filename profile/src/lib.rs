//! vmprof's recordings: writing them, reading them, and every view of them.
//!
//! A [`Recorder`] appends samples and names their addresses as it goes, so that the file stands
//! alone. A [`Recording`] reads one back, for a [`Report`], an export or a comparison.
//! This crate knows nothing of KVM or of the guest.

#![forbid(unsafe_code)]

mod analysis;
mod annotate;
mod compare;
mod export;
mod filter;
mod format;
mod frames;
mod gate;
mod info;
mod late;
mod live;
mod notes;
mod page;
mod read;
mod regions;
mod report;
mod select;
mod svg;
mod symbols;
mod table;
pub mod text;
mod unpaired;
mod web;
mod write;

pub use analysis::lookup::LookupError;
pub use annotate::{AnnotateError, Annotation, ScriptAnnotation};
pub use compare::{Aspect, CompareError, CompareOptions, Comparison};
pub use export::Format;
pub use filter::filter;
pub use format::chunk::{Fault, OpenError};
pub use format::counts::{ExactCount, Scope};
pub use format::facts::{Accounting, Clock, Event, Header, Histogram, Host, Mark, MarkKind, Mode};
pub use format::facts::{Outcome, Provenance, Switch, TaskChange, TaskEvent, TaskId, Unit};
pub use format::language::Language;
pub use format::simulation::{MissCosts, Simulation};
pub use format::{FORMAT_VERSION, MAGIC, MAX_DEPTH};
pub use gate::{Budget, Check, CheckError, Gate, GateError, Judgement, Limit, Limits, Rules};
pub use info::Info;
pub use late::{Gain, Lack, symbolize};
pub use live::{Live, Recent, Tally};
pub use notes::Notes;
pub use page::{Page, SourceFile};
pub use read::{Damage, Frames, Recording};
pub use report::{Cause, CauseReport};
pub use report::{Grouping, Layout, RegionReport, Report, Row, SortKey, Subject, View};
pub use select::{Selectors, Unmatched};
pub use symbols::{BuildPart, DebugStore, SymbolTable, Symbolizer};
pub use symbols::{DebugRoots, Image, Inlined, ModuleId, ModuleSource, Resolved, SourceLine};
pub use table::Style;
pub use unpaired::UnpairedMarks;
pub use write::NewActivity;
pub use write::{JitFunction, JitPlace, NewFrame, NewSample, NewThread, Recorder, ScriptLine};

fn id_of(index: usize) -> u32 {
    u32::try_from(index).expect("memory runs out before ids do")
}

/// The index that the next item of `table` will have.
fn next_id<T>(table: &[T]) -> u32 {
    id_of(table.len())
}

fn write_json(out: &mut impl std::io::Write, value: &impl serde::Serialize) -> std::io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
