//! Follows a recording as a stream, without keeping its samples.

use std::io::Read;
use std::time::Duration;

use crate::analysis::callers::NamedCallers;
use crate::format::chunk::{ChunkReader, OpenError};
use crate::format::facts::{Accounting, Clock, Header};
use crate::format::record::{Envelope, Record};
use crate::notes::Notes;
use crate::read::{Frames, Loader};
use crate::report::{Grouping, Row, rows};
use crate::text::grouped;

/// Where a recording's samples went.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub written: u64,
    pub accounting: Accounting,
}

impl Tally {
    /// Counts up to the end or the first damage, in constant memory.
    pub fn read(input: impl Read) -> Result<Self, OpenError> {
        let mut chunks = ChunkReader::new(input)?;
        let mut tally = Self::default();
        while let Ok(Some(mut records)) = chunks.next() {
            while let Ok(record) =
                Envelope::take(&mut records).and_then(|envelope| envelope.decode())
            {
                match record {
                    Record::Sample(_) => tally.written += 1,
                    Record::Accounting(totals) => tally.accounting = totals.base,
                    _ => {}
                }
            }
        }
        Ok(tally)
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Accounting {
            taken,
            idle,
            filtered,
            lost,
            ..
        } = self.accounting;
        let [taken, written, idle, filtered, lost] =
            [taken, self.written, idle, filtered, lost].map(grouped);
        write!(
            f,
            "{taken} taken = {written} written + {idle} idle + {filtered} filtered + {lost} lost"
        )
    }
}

/// One event's latest samples, the costliest first.
#[derive(Clone, Debug, Default)]
pub struct Recent {
    pub functions: Vec<Row>,
    pub threads: Vec<Row>,
}

/// Reads a recording while it is being written.
pub struct Live<R> {
    chunks: ChunkReader<R>,
    loader: Loader,
    window_ns: u64,
    forgotten: u64,
}

impl<R: Read> Live<R> {
    /// Waits for the header. Only the last `window` of samples is kept.
    pub fn start(input: R, window: Duration) -> Result<Self, OpenError> {
        let mut chunks = ChunkReader::new(input)?;
        let loader = Loader::start(&mut chunks)?;
        let window_ns = u64::try_from(window.as_nanos()).unwrap_or(u64::MAX);
        Ok(Self {
            chunks,
            loader,
            window_ns,
            forgotten: 0,
        })
    }

    /// Waits for another chunk. False at the end.
    pub fn advance(&mut self) -> bool {
        let more = self.loader.advance(&mut self.chunks);
        self.loader.name_generated_code();
        let recording = &mut self.loader.recording;
        let latest = recording
            .samples
            .iter()
            .map(|sample| sample.time_ns)
            .max()
            .unwrap_or(0);
        let before = recording.sample_count();
        recording
            .samples
            .retain(|sample| latest - sample.time_ns <= self.window_ns);
        self.forgotten += before - recording.sample_count();
        recording.wakers.clear();
        recording.seats.clear();
        recording.tasks.clear();
        recording.switches.clear();
        recording.marks.clear();
        recording.code.clear();
        more
    }

    pub fn header(&self) -> &Header {
        &self.loader.recording.header
    }

    pub fn clock(&self) -> Clock {
        self.loader.recording.clock
    }

    pub fn tally(&self) -> Tally {
        let recording = &self.loader.recording;
        Tally {
            written: self.forgotten + recording.sample_count(),
            accounting: recording.accounting.clone(),
        }
    }

    /// What to say beside [`recent`](Self::recent)'s figures, for each of the header's events.
    pub fn notes(&self) -> Vec<Notes> {
        self.events()
            .map(|event| self.loader.recording.notes(&[event]))
            .collect()
    }

    fn events(&self) -> impl Iterator<Item = u16> {
        (0..=u16::MAX).take(self.header().events.len())
    }

    /// One for each of the header's events, with [`Frames::Mixed`].
    pub fn recent(&self) -> Vec<Recent> {
        let mut recording = self.loader.recording.with_frames(Frames::Mixed);
        if recording.has_asked_samples() {
            recording.to_mut().charge_askers();
        }
        let flat = |event, grouping| rows::flat(&recording, event, grouping);
        let callers = NamedCallers::of(&recording);
        let placed = |row: Row| Row {
            subject: row.subject.with_caller(&callers),
            ..row
        };
        let recent = |event| Recent {
            functions: flat(event, Grouping::Symbol)
                .into_iter()
                .map(placed)
                .collect(),
            threads: flat(event, Grouping::Thread),
        };
        self.events().map(recent).collect()
    }
}
