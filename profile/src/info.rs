//! `vmprof info`: what a recording is of, and where its samples went.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde::Serialize;

use crate::analysis::Cost;
use crate::analysis::quality::{Incomplete, Quality, incomplete};
use crate::format::facts::{Clock, Host, TaskChange, Unit};
use crate::format::language::Language;
use crate::format::simulation::Simulation;
use crate::live::Tally;
use crate::notes::Notes;
use crate::read::Recording;
use crate::regions::regions;
use crate::text::{command_line, counted, duration, grouped, listing, printable};

#[derive(Serialize)]
struct Samples {
    taken: u64,
    written: u64,
    idle: u64,
    filtered: u64,
    lost: u64,
    incomplete: u64,
}

#[derive(Serialize)]
struct EventInfo<'a> {
    name: &'a str,
    unit: Unit,
    samples: u64,
    weight: u64,
    #[serde(skip)]
    described_weight: String,
    #[serde(flatten)]
    quality: Quality<'a>,
}

#[derive(Serialize)]
struct Pauses {
    total_ns: u64,
    median_ns: Option<u64>,
    p99_ns: Option<u64>,
}

#[derive(Serialize)]
struct RegionInfo<'a> {
    name: &'a str,
    duration_ns: u64,
    iterations: Option<u64>,
}

#[derive(Serialize)]
struct RuntimeInfo<'a> {
    name: &'a str,
    language: Language,
    module: &'a str,
}

#[derive(Serialize)]
pub struct Info<'a> {
    #[serde(skip)]
    tally: Tally,
    format_version: u32,
    host: Host,
    clock: Clock,
    kernel: &'a str,
    command: &'a [String],
    vcpus: u32,
    guest_user: bool,
    #[serde(skip)]
    has_asked_samples: bool,
    wall: bool,
    started_unix_ns: u64,
    exit_status: Option<i32>,
    duration_ns: u64,
    finished: bool,
    damage: Option<String>,
    samples: Samples,
    events: Vec<EventInfo<'a>>,
    incomplete: Vec<Incomplete<'a>>,
    missed_ticks: u64,
    host_ticks: u64,
    discarded_sleeping_walks: u64,
    pmis: u64,
    pauses: Pauses,
    processes: usize,
    threads: usize,
    task_events: usize,
    lost_task_events: u64,
    switches: usize,
    marks: usize,
    regions: Vec<RegionInfo<'a>>,
    runtimes: Vec<RuntimeInfo<'a>>,
    provenance: &'a crate::Provenance,
    seed: Option<u64>,
    inputs_digest: Option<&'a str>,
    samples_digest: String,
    #[serde(flatten)]
    notes: Notes,
}

impl Recording {
    pub(crate) fn explain_no_samples(&self) -> String {
        let crate::Accounting {
            idle,
            filtered,
            lost,
            ..
        } = self.accounting;
        if (idle, filtered, lost) == (0, 0, 0) {
            return "No samples. Record a longer run, or raise the rate with -F.".to_owned();
        }
        let [idle, filtered, lost] = [idle, filtered, lost].map(grouped);
        format!("No samples: {idle} were idle, {filtered} filtered and {lost} lost.")
    }
}

impl<'a> Info<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let (header, totals) = (&recording.header, &recording.accounting);
        let incomplete = incomplete(recording, recording.samples.iter());
        let event_info = |(index, event): (u16, &'a crate::Event)| {
            let Cost {
                samples, weight, ..
            } = Cost::of(recording.samples_of(index));
            let quality = Quality::of(recording, recording.samples_of(index));
            EventInfo {
                name: &event.name,
                unit: event.unit,
                samples,
                weight,
                described_weight: recording.describe_weight(index),
                quality,
            }
        };
        let duration_ns = recording.duration_ns();
        let region_info = |(name, region): (&'a str, crate::regions::Region)| {
            let lengths = region
                .all_spans()
                .map(|span| span.end.min(duration_ns).saturating_sub(span.start));
            RegionInfo {
                name,
                duration_ns: lengths.sum(),
                iterations: region.iterations,
            }
        };
        let mut threads = BTreeSet::new();
        threads.extend(recording.samples.iter().map(|sample| {
            let thread = recording.thread_of(sample);
            ((thread.task.pid, thread.process_start_ns), thread.task.tid)
        }));
        let lost_events = recording
            .tasks
            .iter()
            .filter_map(|event| match event.change {
                TaskChange::Lost { count } => Some(count),
                _ => None,
            });
        Self {
            tally: Tally {
                written: recording.sample_count(),
                accounting: totals.clone(),
            },
            format_version: recording.format_version,
            host: header.host,
            clock: recording.clock,
            kernel: &header.kernel,
            command: &header.command,
            vcpus: header.vcpus,
            guest_user: header.guest_user,
            has_asked_samples: recording.has_asked_samples(),
            wall: header.wall,
            started_unix_ns: header.started_unix_ns,
            exit_status: recording
                .outcome
                .as_ref()
                .map(|outcome| outcome.exit_status),
            duration_ns,
            finished: recording.is_finished(),
            damage: recording.damage.map(|damage| damage.to_string()),
            samples: Samples {
                taken: totals.taken,
                written: recording.sample_count(),
                idle: totals.idle,
                filtered: totals.filtered,
                lost: totals.lost,
                incomplete: incomplete.iter().map(|group| group.samples).sum(),
            },
            events: (0..).zip(&header.events).map(event_info).collect(),
            incomplete,
            missed_ticks: totals.missed_ticks,
            host_ticks: recording.host_ticks,
            discarded_sleeping_walks: totals.discarded_sleeping_walks,
            pmis: totals.pmis,
            pauses: Pauses {
                total_ns: totals.paused_ns,
                median_ns: totals.pauses.percentile(50),
                p99_ns: totals.pauses.percentile(99),
            },
            processes: threads
                .iter()
                .map(|(process, _)| process)
                .collect::<BTreeSet<_>>()
                .len(),
            threads: threads.len(),
            task_events: recording.tasks.len(),
            lost_task_events: lost_events.fold(0, u64::saturating_add),
            switches: recording.switches.len(),
            marks: recording.marks.len(),
            regions: regions(recording).into_iter().map(region_info).collect(),
            runtimes: (recording.runtimes.iter())
                .map(|runtime| RuntimeInfo {
                    name: recording.text(runtime.name),
                    language: runtime.language,
                    module: recording.text(runtime.module),
                })
                .collect(),
            provenance: &header.provenance,
            seed: recording.seed,
            inputs_digest: recording
                .outcome
                .as_ref()
                .and_then(|outcome| outcome.inputs_digest.as_deref()),
            samples_digest: recording.samples_digest(),
            notes: recording.notes_with_runtimes(&recording.sampled_events()),
        }
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        crate::write_json(out, self)
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        for (label, value) in self
            .run_lines()
            .into_iter()
            .chain(self.runtime_lines())
            .chain(self.sample_lines())
            .chain(self.provenance_lines())
        {
            if !value.is_empty() {
                writeln!(out, "{label:<15}{}", printable(&value))?;
            }
        }
        Ok(())
    }

    fn run_lines(&self) -> Vec<(&'static str, String)> {
        let status = self
            .exit_status
            .map_or("unknown".to_owned(), |status| status.to_string());
        let state = match (&self.damage, self.finished) {
            (Some(damage), _) => format!("no: {damage}"),
            (None, false) => "no: the run was cut short".to_owned(),
            (None, true) => "yes".to_owned(),
        };
        vec![
            ("Command", command_line(self.command)),
            ("Exit status", status),
            ("Finished", state),
            ("Duration", duration(self.duration_ns as f64)),
            ("", self.clock.time_note().unwrap_or_default().to_owned()),
            ("Host", self.host.describe_with(self.clock).to_owned()),
            ("Clock", self.clock.name().to_owned()),
            ("", self.notes.unit.unwrap_or_default().to_owned()),
            (
                "Guest",
                format!(
                    "Linux {}, {}",
                    self.kernel,
                    counted(self.vcpus.into(), "vCPU")
                ),
            ),
        ]
    }

    fn runtime_lines(&self) -> Vec<(&'static str, String)> {
        let runtimes = (self.runtimes.iter()).map(|it| format!("{} ({})", it.name, it.module));
        let named = (!self.runtimes.is_empty()).then(|| ("Runtimes", listing(runtimes, 20)));
        let notes = (self.notes.runtime_notes.iter()).map(|note| ("Note", note.clone()));
        named.into_iter().chain(notes).collect()
    }

    fn sample_lines(&self) -> Vec<(&'static str, String)> {
        let mut lines = vec![("Samples", self.tally.to_string())];
        lines.extend(
            self.notes
                .warnings
                .iter()
                .map(|warning| ("Warning", warning.clone())),
        );
        for event in &self.events {
            let (samples, weight) = (counted(event.samples, "sample"), &event.described_weight);
            lines.push(("Event", format!("{}: {samples}, {weight}", event.name)));
            lines.push(("", event.quality.describe_modes()));
        }
        let simulated = self.notes.simulation.iter().flat_map(Simulation::describe);
        lines.extend(simulated.map(|sentence| ("", sentence)));
        let reach = if self.guest_user {
            "kernel samples continue into user code"
        } else if self.has_asked_samples {
            "whole for waits and kernel events, else each of one mode"
        } else {
            "each of one mode"
        };
        lines.push((
            "Stacks",
            format!("{reach}; {} incomplete", grouped(self.samples.incomplete)),
        ));
        lines.extend(
            self.incomplete
                .iter()
                .take(10)
                .map(|group| ("", group.to_string())),
        );
        if let Some((median, p99)) = self.pauses.median_ns.zip(self.pauses.p99_ns) {
            let [median, p99, total] =
                [median, p99, self.pauses.total_ns].map(|ns| duration(ns as f64));
            lines.push((
                "Pauses",
                format!("median {median}, 99th percentile {p99}, {total} in all"),
            ));
        }
        let rare = [
            ("Missed ticks", self.missed_ticks),
            ("Host ticks", self.host_ticks),
            ("Torn walks", self.discarded_sleeping_walks),
            ("PMIs", self.pmis),
            ("Processes", self.processes as u64),
            ("Threads", self.threads as u64),
            ("Task events", self.task_events as u64),
            ("Lost events", self.lost_task_events),
            ("Switches", self.switches as u64),
            ("Marks", self.marks as u64),
        ];
        lines.extend(
            rare.iter()
                .filter(|(_, count)| *count > 0)
                .map(|&(label, count)| (label, grouped(count))),
        );
        if !self.regions.is_empty() {
            let describe = |region: &RegionInfo<'_>| {
                format!("{} ({})", region.name, duration(region.duration_ns as f64))
            };
            lines.push(("Regions", listing(self.regions.iter().map(describe), 20)));
        }
        lines
    }

    fn provenance_lines(&self) -> Vec<(&'static str, String)> {
        let made_by = self.provenance;
        vec![
            (
                "Recorded by",
                format!("vmprof {}, format {}", made_by.vmprof, self.format_version),
            ),
            ("QEMU", made_by.qemu.clone().unwrap_or_default()),
            (
                "Host kernel",
                made_by.host_kernel.clone().unwrap_or_default(),
            ),
            (
                "Kernel build",
                made_by.kernel_build_id.clone().unwrap_or_default(),
            ),
            (
                "Seed",
                self.seed.map(|it| it.to_string()).unwrap_or_default(),
            ),
            (
                "Inputs digest",
                self.inputs_digest.unwrap_or_default().to_owned(),
            ),
            ("Samples digest", self.samples_digest.clone()),
        ]
    }
}
