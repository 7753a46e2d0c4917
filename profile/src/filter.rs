//! Copies a recording with only the selected samples.

use std::io::Write;

use crate::format::chunk::{ChunkReader, OpenError};
use crate::format::record::{self, Envelope, Recent, Record};
use crate::read::{EMPTY_STACK, Loader, Recording};
use crate::select::{Selection, Selectors};
use crate::write::output::Output;

/// Renumbers stacks, so that the copy holds only those that its samples use.
struct UsedStacks {
    new_ids: Vec<u32>,
    defined: u32,
}

impl UsedStacks {
    fn define(
        &mut self,
        recording: &Recording,
        stack: u32,
        out: &mut Output<impl Write>,
    ) -> Recent {
        let mut missing = Vec::new();
        let mut known = stack as usize;
        while known != EMPTY_STACK as usize && self.new_ids[known] == EMPTY_STACK {
            missing.push(known);
            known = recording.stacks[known].parent as usize;
        }
        let mut new = record::Stacks {
            parent: self.new_ids[known],
            frames: Vec::new(),
        };
        for &old in missing.iter().rev() {
            self.defined += 1;
            self.new_ids[old] = self.defined;
            new.frames.push(recording.stacks[old].frame);
        }
        if !new.frames.is_empty() {
            out.put(&Record::Stacks(new));
        }
        Recent::new(self.new_ids[stack as usize], self.defined + 1)
    }
}

/// Writes the recording in `file` again with only the samples that `selectors` choose. The
/// timeline, marks, symbols and records of unknown kinds are kept. A damaged file is copied up
/// to the damage, and so is unfinished.
pub fn filter(file: &[u8], selectors: &Selectors, out: impl Write) -> Result<(), OpenError> {
    // Selecting needs the whole file first: the end of a region comes after its samples.
    let mut whole = Recording::read(file)?;
    let selection = Selection::new(&whole, selectors);
    let dropped = whole
        .samples
        .iter()
        .filter(|sample| !selection.keeps(&whole, sample))
        .count();
    whole.accounting.filtered = whole.accounting.filtered.saturating_add(dropped as u64);

    let mut out = Output::new(out)?;
    out.put(&Record::header(
        &whole.header,
        whole.clock,
        whole.simulation.as_ref(),
    ));
    out.flush()?;
    out.put(&Record::Start(whole.origin_ns));
    copy_records(file, &whole, &selection, &mut out)?;
    out.put(&Record::accounting(&whole.accounting, whole.host_ticks));
    if let Some(outcome) = whole.outcome.filter(|_| whole.damage.is_none()) {
        out.put(&Record::Outcome(outcome));
    }
    Ok(out.flush()?)
}

fn copy_records(
    file: &[u8],
    whole: &Recording,
    selection: &Selection,
    out: &mut Output<impl Write>,
) -> Result<(), OpenError> {
    let mut chunks = ChunkReader::new(file)?;
    let mut loader = Loader::start(&mut chunks)?;
    let mut stacks = UsedStacks {
        new_ids: vec![EMPTY_STACK; whole.stacks.len()],
        defined: 0,
    };
    let mut last_time_ns = 0;
    let mut copy = |records: &mut &[u8]| {
        let envelope = Envelope::take(records).ok()?;
        let record = envelope.decode().ok()?;
        let (stored_sample, verbatim) = match record {
            Record::Sample(sample) => (Some(sample), false),
            Record::MarkCounts(ref more) => {
                let mut more = more.clone();
                selection.narrow(&mut more.counts);
                out.put(&Record::MarkCounts(more));
                (None, false)
            }
            Record::Stacks(_) | Record::Start(_) | Record::Accounting(_) | Record::Outcome(_) => {
                (None, false)
            }
            _ => (None, true),
        };
        loader.load(record)?;
        if verbatim {
            out.put_envelope(envelope);
        } else if let Some((stored, mut sample)) = stored_sample.zip(loader.recording.samples.pop())
        {
            let time_ns = sample.time_ns;
            sample.time_ns = time_ns.saturating_sub(whole.origin_ns);
            if selection.keeps(whole, &sample) {
                let stack = stacks.define(whole, sample.stack, out);
                let time_step = time_ns.wrapping_sub(last_time_ns).cast_signed();
                out.put(&Record::Sample(record::Sample {
                    stack,
                    time_step,
                    ..stored
                }));
                last_time_ns = time_ns;
            }
        }
        Some(())
    };
    while let Ok(Some(mut records)) = chunks.next() {
        while !records.is_empty() {
            if copy(&mut records).is_none() {
                return Ok(());
            }
        }
    }
    Ok(())
}
