//! Names that arrive after a recording was made, by build id.

mod additions;

use std::io::{Read, Write};

use self::additions::Additions;
pub use self::additions::{Gain, Lack};
use crate::format::chunk::{ChunkReader, OpenError};
use crate::format::record::{Envelope, Record};
use crate::read::{Loader, Recording};
use crate::symbols::DebugRoots;
use crate::write::output::Output;

impl Recording {
    /// As [`read`](Self::read), with the names, lines and inlined calls that can be found now.
    /// `roots_for` says where to look for a module that lacks so much.
    pub fn read_and_name(
        input: impl Read,
        roots_for: impl Fn(Lack) -> Option<DebugRoots>,
    ) -> Result<Self, OpenError> {
        let mut chunks = ChunkReader::new(input)?;
        let mut loader = Loader::start(&mut chunks)?;
        while loader.advance(&mut chunks) {}
        Additions::new(&mut loader, &mut |_| ()).add_all(&roots_for);
        Ok(loader.finish())
    }
}

/// Copies a recording, and adds what [`Recording::read_and_name`] would. A damaged file is copied up
/// to the damage, and so is unfinished.
pub fn symbolize(
    input: impl Read,
    roots_for: impl Fn(Lack) -> Option<DebugRoots>,
    out: impl Write,
) -> Result<Vec<Gain>, OpenError> {
    let mut chunks = ChunkReader::new(input)?;
    let mut loader = Loader::start(&mut chunks)?;
    let mut out = Output::new(out)?;
    let Recording {
        header,
        clock,
        simulation,
        ..
    } = &loader.recording;
    out.put(&Record::header(header, *clock, simulation.as_ref()));
    out.flush()?;
    let is_whole = copy_all_but_outcome(&mut chunks, &mut loader, &mut out).is_some();
    let gains = Additions::new(&mut loader, &mut |record| out.put(record)).add_all(&roots_for);
    if let Some(outcome) = loader.recording.outcome.filter(|_| is_whole) {
        out.put(&Record::Outcome(outcome));
    }
    out.flush()?;
    Ok(gains)
}

fn copy_all_but_outcome(
    chunks: &mut ChunkReader<impl Read>,
    loader: &mut Loader,
    out: &mut Output<impl Write>,
) -> Option<()> {
    while let Some(mut records) = chunks.next().ok()? {
        while !records.is_empty() {
            let envelope = Envelope::take(&mut records).ok()?;
            let record = envelope.decode().ok()?;
            let is_outcome = matches!(record, Record::Outcome(_));
            loader.load(record)?;
            if !is_outcome {
                out.put_envelope(envelope);
            }
        }
    }
    Some(())
}
