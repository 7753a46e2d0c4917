//! The Firefox Profiler's processed format.

mod activity;
mod lines;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerFieldFlags,
    MarkerFieldFormat, MarkerLocations, MarkerTiming, ProcessHandle, Profile, ReferenceTimestamp,
    SamplingInterval, StackHandle, StaticSchemaMarker, StaticSchemaMarkerField, StringHandle,
    ThreadHandle, Timestamp,
};
use rustc_hash::FxHashMap;

use self::activity::Stretches;
use crate::analysis::Cost;
use crate::analysis::paths::{Paths, ROOT};
use crate::analysis::tasks::Lifetimes;
use crate::format::facts::{MarkKind, Mode, TaskId, Unit};
use crate::format::language::Language;
use crate::next_id;
use crate::read::{Recording, Sample};
use crate::regions::regions;
use crate::text::command_line;

/// A mark from the workload.
struct Marker {
    name: StringHandle,
    text: StringHandle,
}

impl StaticSchemaMarker for Marker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "vmprof-mark";
    const LOCATIONS: MarkerLocations = MarkerLocations::MARKER_CHART
        .union(MarkerLocations::MARKER_TABLE)
        .union(MarkerLocations::TIMELINE_OVERVIEW);
    const CHART_LABEL: Option<&'static str> = Some("{marker.data.text}");
    const TABLE_LABEL: Option<&'static str> = Some("{marker.data.text}");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[StaticSchemaMarkerField {
        key: "text",
        label: "Text",
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.text
    }

    fn number_field_value(&self, _: u32) -> f64 {
        unreachable!("the marker has no numeric field")
    }
}

fn at(time_ns: u64) -> Timestamp {
    Timestamp::from_nanos_since_reference(time_ns)
}

fn color(language: Language) -> CategoryColor {
    match language {
        Language::Python => CategoryColor::Green,
        Language::Java => CategoryColor::Purple,
        Language::JavaScript => CategoryColor::Yellow,
        Language::Ruby => CategoryColor::Red,
    }
}

struct Builder<'a> {
    recording: &'a Recording,
    profile: Profile,
    lifetimes: Lifetimes,
    user: CategoryHandle,
    kernel: CategoryHandle,
    languages: BTreeMap<Language, CategoryHandle>,
    /// Each step is a native symbol or, counted on from the last symbol, a script's call.
    paths: Paths,
    stacks: FxHashMap<(ThreadHandle, u32), StackHandle>,
    processes: FxHashMap<(u32, u64), ProcessHandle>,
    /// By process, tid and birth, with the names last given.
    threads: FxHashMap<(ProcessHandle, u32, u64), (ThreadHandle, Option<u32>)>,
}

impl Builder<'_> {
    /// A thread is one track through its renames, under its last name.
    fn thread(&mut self, sample: &Sample) -> ThreadHandle {
        let (recording, profile) = (self.recording, &mut self.profile);
        let thread = recording.thread_of(sample);
        let TaskId { pid, tid } = thread.task;
        let process = *self
            .processes
            .entry((pid, thread.process_start_ns))
            .or_insert_with(|| {
                let (start, _) = self
                    .lifetimes
                    .around(TaskId { pid, tid: pid }, sample.time_ns);
                profile.add_process("", pid, at(start))
            });
        let (start, end) = self.lifetimes.around(thread.task, sample.time_ns);
        let (handle, named_as) = (self.threads.entry((process, tid, start))).or_insert_with(|| {
            (
                profile.add_thread(process, tid, at(start), pid == tid),
                None,
            )
        });
        if named_as.replace(sample.thread) != Some(sample.thread) {
            profile.set_process_name(process, recording.text(thread.process_name));
            profile.set_thread_name(*handle, recording.text(thread.name));
        }
        // A thread runs a little after its exit is reported.
        if let Some(end) = end.map(|end| at(end.max(sample.time_ns))) {
            profile.set_thread_end_time(*handle, end);
            if pid == tid {
                profile.set_process_end_time(process, end);
            }
        }
        *handle
    }

    fn frame(&mut self, step: u32) -> FrameInfo {
        let recording = self.recording;
        let call = (step as usize).checked_sub(recording.symbols.len());
        let symbol = recording.symbol(call.map_or(step, |call| recording.calls[call].symbol));
        let label = call.map_or_else(
            || recording.label(symbol),
            |it| lines::placeholder(it).into(),
        );
        let native = if symbol.kernel {
            self.kernel
        } else {
            self.user
        };
        let script = symbol
            .language()
            .and_then(|it| self.languages.get(&it).copied());
        FrameInfo {
            frame: Frame::Label(self.profile.intern_string(&label)),
            category_pair: script.unwrap_or(native).into(),
            flags: match symbol.language() {
                Some(Language::JavaScript) => FrameFlags::IS_JS,
                // The viewer's filter for JavaScript then keeps any script's frames.
                Some(_) => FrameFlags::IS_RELEVANT_FOR_JS,
                None => FrameFlags::empty(),
            },
        }
    }

    fn stack(&mut self, thread: ThreadHandle, stack: u32) -> Option<StackHandle> {
        let recording = self.recording;
        let mut path = self.paths.of_steps(recording, stack, |call| {
            let symbol = recording.calls[call].symbol;
            match recording.symbol(symbol).language() {
                Some(_) => next_id(&recording.symbols) + next_id(&recording.calls[..call]),
                None => symbol,
            }
        });
        let mut missing = Vec::new();
        while path != ROOT && !self.stacks.contains_key(&(thread, path)) {
            missing.push(path);
            path = self.paths.steps[path as usize].parent;
        }
        let mut handle = self.stacks.get(&(thread, path)).copied();
        for path in missing.into_iter().rev() {
            let frame = self.frame(self.paths.steps[path as usize].symbol);
            let frame = self.profile.intern_frame(thread, frame);
            let child = self.profile.intern_stack(thread, handle, frame);
            self.stacks.insert((thread, path), child);
            handle = Some(child);
        }
        handle
    }

    /// Marks belong to the whole guest, so they get a track of their own.
    fn marks(&mut self) {
        let (recording, profile) = (self.recording, &mut self.profile);
        // The viewer refuses a profile without any thread.
        if recording.marks.is_empty() && !self.threads.is_empty() {
            return;
        }
        let process = profile.add_process("vmprof marks", 0, at(0));
        let track = profile.add_thread(process, 0, at(0), true);
        profile.set_thread_show_markers_in_timeline(track, true);
        let mut add = |timing, name, text: &str| {
            let marker = Marker {
                name: profile.intern_string(name),
                text: profile.intern_string(text),
            };
            profile.add_marker(track, timing, marker);
        };
        for (name, region) in regions(recording) {
            for span in region.all_spans() {
                let end = span.end.min(recording.duration_ns()).max(span.start);
                add(
                    MarkerTiming::Interval(at(span.start), at(end)),
                    "region",
                    name,
                );
            }
        }
        for mark in &recording.marks {
            let instant = MarkerTiming::Instant(at(mark.time_ns));
            match &mark.kind {
                MarkKind::Note { text } => add(instant, "note", text),
                MarkKind::Pause => add(instant, "sampling", "pause"),
                MarkKind::Resume => add(instant, "sampling", "resume"),
                MarkKind::Begin { .. } | MarkKind::End { .. } => {}
            }
        }
    }
}

pub(super) fn write(recording: &Recording, event: u16, out: &mut impl Write) -> io::Result<()> {
    let header = &recording.header;
    let is_time = recording.event(event).unit == Unit::Nanoseconds;
    let awake = Cost::of(
        recording
            .samples_of(event)
            .filter(|sample| sample.mode != Mode::Sleeping),
    );
    let interval_ns = awake
        .weight
        .checked_div(awake.samples)
        .filter(|_| is_time)
        .unwrap_or(1_000_000)
        .max(1);
    let started = ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(
        header.started_unix_ns,
    ));
    // The product is the one text that the viewer always shows.
    let run = format!(
        "{} ({})",
        command_line(&header.command),
        recording.describe_host()
    );
    let time_note = recording.clock.time_note().map(str::to_owned);
    let product = [
        vec![run],
        recording.export_notes(&[event]),
        Vec::from_iter(time_note),
    ]
    .concat()
    .join(" ");
    let mut profile = Profile::new(&product, started, SamplingInterval::from_nanos(interval_ns));
    profile.set_os_name(&format!("Linux {}", header.kernel));
    profile.set_symbolicated(true);
    let mut builder = Builder {
        recording,
        user: profile.add_category("User", CategoryColor::Orange),
        kernel: profile.add_category("Kernel", CategoryColor::Blue),
        languages: (recording.languages().into_iter())
            .map(|it| (it, profile.add_category(it.title(), color(it))))
            .collect(),
        profile,
        lifetimes: Lifetimes::new(recording),
        paths: Paths::new(),
        stacks: FxHashMap::default(),
        processes: FxHashMap::default(),
        threads: FxHashMap::default(),
    };
    // A counter that is sampled by frequency. The viewer's "samples" are then its events.
    let period_varies = !is_time
        && (recording.samples_of(event))
            .any(|it| Some(it.weight) != awake.weight.checked_div(awake.samples));
    let mut stretches = Stretches::default();
    for sample in recording.samples_of(event) {
        let thread = builder.thread(sample);
        stretches.add(recording, thread, sample);
        let stack = builder.stack(thread, sample.stack);
        let cpu_ns = if !sample.mode.is_running() {
            0
        } else if is_time {
            sample.weight
        } else {
            interval_ns
        };
        // A sleeping sample stands for as many ordinary ones as would fit in its time.
        let weight = match sample.mode {
            Mode::Sleeping => (sample.weight + interval_ns / 2) / interval_ns,
            _ if period_varies => sample.weight,
            _ => 1,
        };
        builder.profile.add_sample(
            thread,
            at(sample.time_ns),
            stack,
            CpuDelta::from_nanos(cpu_ns),
            i32::try_from(weight).unwrap_or(i32::MAX),
        );
    }
    stretches.write(recording, &mut builder.profile);
    builder.marks();
    if builder.languages.is_empty() {
        return Ok(serde_json::to_writer(out, &builder.profile)?);
    }
    let mut profile = serde_json::to_value(&builder.profile)?;
    (profile["threads"].as_array_mut().into_iter().flatten())
        .try_for_each(|thread| lines::fill_in(recording, thread))
        .ok_or_else(|| io::Error::other("the profile has no place for scripts' lines"))?;
    Ok(serde_json::to_writer(out, &profile)?)
}
