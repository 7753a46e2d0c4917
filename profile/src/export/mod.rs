//! `vmprof export`: a recording in the formats that other tools read.

mod firefox;
mod folded;
mod jsonl;
mod perf_script;
mod pprof;
mod svg;

use std::io::{self, Write};

use crate::notes::Notes;
use crate::page::Page;
use crate::read::Recording;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Jsonl,
    /// Task events, marks and context switches, as JSON lines.
    Timeline,
    Folded,
    Svg,
    Html,
    Pprof,
    Firefox,
    PerfScript,
}

impl Format {
    /// The event that this format shows, if it can hold only one and `recording` has more.
    pub fn only_event(self, recording: &Recording) -> Option<&str> {
        let events = recording.sampled_events();
        let holds_one = matches!(self, Self::Folded | Self::Svg | Self::Firefox);
        (holds_one && events.len() > 1).then(|| recording.event(events[0]).name.as_str())
    }

    /// What a reader should be told beside this format, if it has no room to say so itself.
    pub fn unstated_notes(self, recording: &Recording) -> Notes {
        let events = recording.sampled_events();
        match self {
            Self::Jsonl | Self::PerfScript => recording.notes(&events),
            Self::Folded => recording.notes(&events[..1]),
            Self::Timeline => Notes {
                unit: recording.clock.time_note(),
                ..Notes::default()
            },
            Self::Svg | Self::Html | Self::Pprof | Self::Firefox => Notes::default(),
        }
    }

    pub fn write(self, recording: &Recording, out: &mut impl Write) -> io::Result<()> {
        let first_event = recording.sampled_events()[0];
        match self {
            Self::Jsonl => jsonl::write_samples(recording, out),
            Self::Timeline => jsonl::write_timeline(recording, out),
            Self::Folded => folded::write(recording, first_event, out),
            Self::Html => Page::new(recording, recording.kept_frames).write(out),
            Self::Pprof => pprof::write(recording, out),
            Self::Firefox => firefox::write(recording, first_event, out),
            Self::PerfScript => perf_script::write(recording, out),
            Self::Svg => svg::write(recording, first_event, out),
        }
    }
}
