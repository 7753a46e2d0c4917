//! Each thread's time, split into running, the run queue and kinds of wait.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::read::Recording;
use crate::table::{Cell, Column, Paint, Style, Table};
use crate::text::{counted, duration, percent};

const RUNNING: &str = "running";

#[derive(Serialize)]
struct ThreadRow<'a> {
    pid: u32,
    tid: u32,
    process: &'a str,
    thread: &'a str,
    weight: u64,
    /// `running`, and each kind of wait.
    state_percent: BTreeMap<&'a str, f64>,
}

#[derive(Serialize)]
#[serde(transparent)]
pub(super) struct ThreadStates<'a> {
    rows: Vec<ThreadRow<'a>>,
    #[serde(skip)]
    states: Vec<&'a str>,
}

impl<'a> ThreadStates<'a> {
    /// `None` unless the event has waits. The threads that ran most come first.
    pub fn new(recording: &'a Recording, event: u16) -> Option<Self> {
        let mut samples = recording.samples_of(event);
        samples.find(|it| recording.wait_of(it).is_some())?;
        let mut threads = FxHashMap::<u32, BTreeMap<&str, u64>>::default();
        for sample in recording
            .samples_of(event)
            .filter(|it| recording.thread_of(it).task.pid != 0)
        {
            let state = recording.wait_of(sample).unwrap_or(RUNNING);
            *(threads.entry(sample.thread).or_default().entry(state)).or_default() += sample.weight;
        }
        // Ticks are many more than sweeps, but leave out the time that a vCPU lost to its host.
        let mut seated = FxHashMap::<u32, u64>::default();
        for seat in recording.seats.iter().filter(|it| it.event == event) {
            *seated.entry(seat.thread).or_default() += seat.weight;
        }
        for (thread, weight) in seated {
            let running = threads
                .entry(thread)
                .or_default()
                .entry(RUNNING)
                .or_default();
            *running = weight.max(*running);
        }
        let mut threads: Vec<_> = threads.into_iter().collect();
        threads.sort_by_cached_key(|(id, states)| {
            let (all, running) = (states.values().sum::<u64>(), states.get(RUNNING).copied());
            (Reverse(running), Reverse(all), *id)
        });
        let row = |(id, states): (u32, BTreeMap<&'a str, u64>)| {
            let (thread, weight) = (&recording.threads[id as usize], states.values().sum());
            ThreadRow {
                pid: thread.task.pid,
                tid: thread.task.tid,
                process: recording.text(thread.process_name),
                thread: recording.text(thread.name),
                weight,
                state_percent: (states.into_iter())
                    .map(|(state, part)| (state, percent(part, weight)))
                    .collect(),
            }
        };
        Some(Self {
            rows: threads.into_iter().map(row).collect(),
            states: [vec![RUNNING], recording.waits()].concat(),
        })
    }

    /// Given the `most` threads to show, it also leaves out those that were hardly seen.
    pub fn write(&self, out: &mut impl Write, style: Style, most: Option<usize>) -> io::Result<()> {
        let longest = self.rows.iter().map(|it| it.weight).max().unwrap_or(0);
        let shown = (self.rows.iter()).filter(|it| most.is_none() || it.weight >= longest / 100);
        let shown: Vec<_> = shown.take(most.unwrap_or(usize::MAX)).collect();
        let mut states = self.states.clone();
        states.retain(|state| shown.iter().any(|it| it.state_percent.contains_key(state)));
        let titles = ["Time"].iter().chain(&states).chain(&["Tid"]);
        let mut columns: Vec<_> = titles.map(|&it| (it, Column::Number)).collect();
        columns.push(("Thread", Column::Text { weight: 1 }));
        let mut table = Table::new(&columns);
        for row in &shown {
            let share = |state| match row.state_percent.get(state) {
                Some(share) => Cell::plain(format!("{share:.1}%")),
                None => Cell::new("·", Paint::Dim),
            };
            let name = match row.thread == row.process {
                true => row.thread.to_owned(),
                false => format!("{} ({})", row.thread, row.process),
            };
            let cells = ([Cell::plain(duration(row.weight as f64))].into_iter())
                .chain(states.iter().map(share))
                .chain([row.tid.to_string(), name].map(Cell::plain));
            table.push(cells.collect());
        }
        table.write(out, style)?;
        if shown.len() < self.rows.len() {
            let rest = counted((self.rows.len() - shown.len()) as u64, "thread");
            style.line(
                out,
                Paint::Dim,
                &format!("{rest} left out; --by thread has all"),
            )?;
        }
        writeln!(out)
    }
}
