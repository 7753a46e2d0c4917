//! `vmprof report --by syscall`, `wait`, `waker` and `mapping`: what the kernel did, and for whom.

mod facets;

use std::io::{self, Write};

use serde::Serialize;

use self::facets::{CauseRow, Facet, Level, Splitter};
use super::Layout;
use super::states::ThreadStates;
use crate::analysis::Cost;
use crate::analysis::measure::Measure;
use crate::format::facts::{Clock, Host, Unit};
use crate::notes::Notes;
use crate::read::Recording;
use crate::table::{Cell, Column, Paint, Style, Table};
use crate::text::{duration, grouped, percent};

const MOST_THREADS: usize = 20;

/// What a [`CauseReport`]'s outermost rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    SystemCall,
    Wait,
    Waker,
    /// Of page faults.
    Mapping,
}

impl Cause {
    fn levels(self) -> Level {
        use Facet::{Caller, Mapping, Object, SystemCall, Wait, Waker};
        match self {
            Self::SystemCall => Level(SystemCall, &[Level(Caller, &[])]),
            Self::Wait => Level(
                Wait,
                &[Level(Caller, &[Level(Object, &[]), Level(Waker, &[])])],
            ),
            Self::Waker => Level(
                Waker,
                &[Level(Wait, &[Level(Caller, &[Level(Object, &[])])])],
            ),
            Self::Mapping => Level(Mapping, &[Level(Caller, &[])]),
        }
    }

    /// The title of its column, what the samples in its rows are, and what to do if there are none.
    fn words(self) -> [&'static str; 3] {
        match self {
            Self::SystemCall => [
                "System call, and its callers",
                "in system calls",
                "No sample says that it is in a system call. `vmprof record -e syscalls` samples each call, and --wall the waiting in them.",
            ],
            Self::Wait => [
                "Wait, who waits, and for what",
                "waiting",
                "No sample says what it waits for. Record with --wall.",
            ],
            Self::Waker => [
                "Waker, and the waits that it ends",
                "waiting that has a waker",
                "No sampled wait has a waker. Record with --wall --wakeups.",
            ],
            Self::Mapping => [
                "Mapping, and who touches it",
                "in known mappings",
                "No sample is of a page fault. Record with -e page-faults.",
            ],
        }
    }
}

#[derive(Serialize)]
struct EventRows<'a> {
    #[serde(skip)]
    id: u16,
    event: &'a str,
    unit: Unit,
    samples: u64,
    weight: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<ThreadStates<'a>>,
    rows: Vec<CauseRow<'a>>,
}

#[derive(Serialize)]
pub struct CauseReport<'a> {
    #[serde(skip)]
    recording: &'a Recording,
    #[serde(skip)]
    cause: Cause,
    host: Host,
    clock: Clock,
    #[serde(flatten)]
    notes: Notes,
    events: Vec<EventRows<'a>>,
}

impl<'a> CauseReport<'a> {
    pub fn new(recording: &'a Recording, cause: Cause, layout: &Layout) -> Self {
        let events = recording.sampled_events();
        let rows_of = |&id: &u16| {
            let Cost {
                samples, weight, ..
            } = Cost::of(recording.samples_of(id));
            EventRows {
                id,
                event: &recording.event(id).name,
                unit: recording.event(id).unit,
                samples,
                weight,
                threads: (cause == Cause::Wait)
                    .then(|| ThreadStates::new(recording, id))
                    .flatten(),
                rows: Splitter::rows(recording, id, &cause.levels(), layout),
            }
        };
        Self {
            recording,
            cause,
            host: recording.header.host,
            clock: recording.clock,
            notes: recording.notes_with_runtimes(&events),
            events: events.iter().map(rows_of).collect(),
        }
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        crate::write_json(out, self)
    }

    pub fn write_text(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        let (recording, [title, covered, advice]) = (self.recording, self.cause.words());
        let events: Vec<_> = self
            .events
            .iter()
            .filter(|it| !it.rows.is_empty())
            .collect();
        if recording.samples.is_empty() {
            return style.line(out, Paint::Plain, &recording.explain_no_samples());
        } else if events.is_empty() {
            return style.line(out, Paint::Plain, advice);
        }
        for (index, event) in events.into_iter().enumerate() {
            let heading = recording.heading_of(event.id, event.samples);
            if index > 0 {
                writeln!(out)?;
            }
            style.line(out, Paint::Bold, &heading)?;
            let outermost = event.rows.iter().filter(|it| it.depth == 0);
            let share = percent(outermost.map(|it| it.weight).sum(), event.weight);
            style.line(
                out,
                Paint::Plain,
                &format!("{share:.1}% of that is {covered}."),
            )?;
            if index == 0 {
                self.notes.write(out, style)?;
            }
            writeln!(out)?;
            if let Some(threads) = &event.threads {
                threads.write(out, style, Some(MOST_THREADS))?;
            }
            self.table(event, title).write(out, style)?;
            let lacks_callers =
                !recording.header.guest_user && !recording.is_kernel_event(event.id);
            if self.cause == Cause::SystemCall && lacks_callers {
                let advice = "To see which of your functions used the CPU in each, record with --guest-user.";
                style.line(out, Paint::Dim, advice)?;
            }
        }
        Ok(())
    }

    fn table(&self, event: &EventRows<'_>, title: &str) -> Table {
        let running = self.recording.samples_of(event.id);
        let measure = Measure::of(
            self.recording,
            event.id,
            running.filter(|it| it.mode.is_running()),
        );
        let cpu = if event.unit == Unit::Count {
            "Count"
        } else {
            "CPU"
        };
        let numbers = ["Share", cpu, "Waiting", "Samples"].map(|it| (it, Column::Number));
        let mut table =
            Table::new(&[&numbers[..], &[(title, Column::Text { weight: 1 })]].concat());
        for row in &event.rows {
            let figure =
                |weight: u64, text: String| Cell::plain(if weight > 0 { &text } else { "" });
            let cpu = match measure {
                Measure::Count => grouped(row.cpu_weight),
                _ => measure.figure(row.cpu_weight as f64),
            };
            let paint = if row.depth == 0 {
                Paint::Bold
            } else {
                Paint::Plain
            };
            table.push(vec![
                Cell::share(row.percent),
                figure(row.cpu_weight, cpu),
                figure(row.waiting_weight, duration(row.waiting_weight as f64)),
                Cell::plain(grouped(row.samples)),
                Cell::new(&row.label, paint).after("  ".repeat(row.depth)),
            ]);
        }
        table.drop_column_if(event.rows.iter().all(|it| it.cpu_weight == 0), cpu);
        table.drop_column_if(
            event.rows.iter().all(|it| it.waiting_weight == 0),
            "Waiting",
        );
        table
    }
}
