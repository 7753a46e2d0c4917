//! Copies a recording with only the selected samples.

use std::io::Write;

use rustc_hash::FxHashSet;

use crate::format::chunk::{ChunkReader, OpenError};
use crate::format::record::{self, Envelope, Recent, Record};
use crate::read::{EMPTY_STACK, Loader, Recording, Sample};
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

/// Copies what the selection keeps of each record.
struct Copier<'a, W> {
    whole: &'a Recording,
    selection: &'a Selection,
    out: &'a mut Output<W>,
    /// It follows the file, to say what each record means.
    loader: Loader,
    stacks: UsedStacks,
    kept_sleeps: FxHashSet<u32>,
    last_time_ns: u64,
}

impl<W: Write> Copier<'_, W> {
    fn keeps(&self, sample: Sample) -> bool {
        let time_ns = sample.time_ns.saturating_sub(self.whole.origin_ns);
        (self.selection).keeps(self.whole, &Sample { time_ns, ..sample })
    }

    /// `None` at damage.
    fn copy(&mut self, envelope: Envelope<'_>) -> Option<()> {
        self.loader.load(envelope.decode().ok()?)?;
        let loaded = &mut self.loader.recording;
        match envelope.decode().ok()? {
            Record::Sample(stored) => {
                if let Some(sample) = loaded.samples.pop().filter(|&it| self.keeps(it)) {
                    let since_ns = std::mem::replace(&mut self.last_time_ns, sample.time_ns);
                    let copy = record::Sample {
                        stack: self.stacks.define(self.whole, sample.stack, self.out),
                        time_step: sample.time_ns.wrapping_sub(since_ns).cast_signed(),
                        ..stored
                    };
                    self.out.put(&Record::Sample(copy));
                }
            }
            Record::Waker(stored) => {
                if let Some(waker) =
                    (loaded.wakers.pop()).filter(|it| self.kept_sleeps.contains(&it.sleep))
                {
                    let stack = self.stacks.define(self.whole, waker.stack, self.out);
                    self.out
                        .put(&Record::Waker(record::Sample { stack, ..stored }));
                }
            }
            Record::Seat(stored) => {
                if loaded.seats.pop().is_some_and(|it| self.keeps(it)) {
                    let stack = self.stacks.define(self.whole, EMPTY_STACK, self.out);
                    self.out
                        .put(&Record::Seat(record::Sample { stack, ..stored }));
                }
            }
            Record::MarkCounts(mut more) => {
                self.selection.narrow(&mut more.counts);
                self.out.put(&Record::MarkCounts(more));
            }
            Record::Stacks(_) | Record::Start(_) | Record::Accounting(_) | Record::Outcome(_) => {}
            _ => self.out.put_envelope(envelope),
        }
        Some(())
    }
}

fn copy_records(
    file: &[u8],
    whole: &Recording,
    selection: &Selection,
    out: &mut Output<impl Write>,
) -> Result<(), OpenError> {
    let mut chunks = ChunkReader::new(file)?;
    let kept = (whole.samples.iter()).filter(|it| it.sleep != 0 && selection.keeps(whole, it));
    let mut copier = Copier {
        whole,
        selection,
        out,
        loader: Loader::start(&mut chunks)?,
        stacks: UsedStacks {
            new_ids: vec![EMPTY_STACK; whole.stacks.len()],
            defined: 0,
        },
        kept_sleeps: kept.map(|it| it.sleep).collect(),
        last_time_ns: 0,
    };
    while let Ok(Some(mut records)) = chunks.next() {
        while !records.is_empty() {
            if (Envelope::take(&mut records).ok())
                .and_then(|it| copier.copy(it))
                .is_none()
            {
                return Ok(());
            }
        }
    }
    Ok(())
}
