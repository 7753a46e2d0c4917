//! Writes a recording as the run goes on.

mod definitions;
mod generated;
mod interner;
pub(crate) mod output;
mod sample;
mod scripts;
pub(crate) mod texts;

use std::io::{self, Write};

use self::definitions::Definitions;
use self::generated::Generated;
pub use self::generated::{JitFunction, JitPlace};
use self::output::Output;
pub use self::sample::{NewActivity, NewFrame, NewSample, NewThread, ScriptLine};
use self::scripts::Scripts;
use self::texts::Texts;
use crate::format::counts::{ExactCount, MarkCounts, Scope};
use crate::format::facts::{Accounting, Clock, Header, Mark, MarkKind, Outcome, Switch};
use crate::format::facts::{TaskChange, TaskEvent};
use crate::format::language::Language;
use crate::format::record::{self, Record};
use crate::format::simulation::Simulation;
use crate::format::{MAX_DEPTH, MAX_TEXT};
use crate::symbols::{DebugRoots, ModuleId, ModuleSource, Symbolizer};

/// Appends to a recording, naming addresses as it first meets them.
///
/// All times are on one clock, with any origin. A failed write is reported by the next
/// [`flush`](Self::flush) or by [`finish`](Self::finish).
pub struct Recorder<W> {
    definitions: Definitions<W>,
    scripts: Scripts,
    generated: Generated,
    last_time_ns: u64,
    written: u64,
}

impl<W: Write> Recorder<W> {
    /// As [`create_with_clock`](Self::create_with_clock), with instructions for a deterministic
    /// host and the wall clock for any other.
    pub fn create(out: W, header: &Header, debug_roots: DebugRoots) -> io::Result<Self> {
        Self::create_with_clock(out, header, header.host.implied_clock(), debug_roots)
    }

    /// Writes the header at once, so that an unwritable output is known before the run.
    pub fn create_with_clock(
        out: W,
        header: &Header,
        clock: Clock,
        debug_roots: DebugRoots,
    ) -> io::Result<Self> {
        Self::create_with_simulation(out, header, clock, None, debug_roots)
    }

    /// As [`create_with_clock`](Self::create_with_clock), for a run that may have simulated events.
    pub fn create_with_simulation(
        out: W,
        header: &Header,
        clock: Clock,
        simulation: Option<&Simulation>,
        debug_roots: DebugRoots,
    ) -> io::Result<Self> {
        let mut out = Output::new(out)?;
        out.put(&Record::header(header, clock, simulation));
        out.flush()?;
        let definitions = Definitions::new(out, Symbolizer::new(debug_roots));
        Ok(Self {
            definitions,
            scripts: Scripts::new(),
            generated: Generated::default(),
            last_time_ns: 0,
            written: 0,
        })
    }

    /// See [`Symbolizer::add_module`]. A module that no sample uses costs the file nothing.
    pub fn add_module(&mut self, name: &[u8], source: ModuleSource) -> ModuleId {
        self.symbolizer().add_module(name, source)
    }

    pub fn symbolizer(&mut self) -> &mut Symbolizer {
        &mut self.definitions.symbolizer
    }

    /// Keeps the kernel function that starts at `offset`, as it ran. Repeats are ignored.
    /// Code from ELF modules is kept without being asked for.
    pub fn add_code(&mut self, module: ModuleId, offset: u64, bytes: &[u8]) {
        self.definitions.code(module, offset, bytes);
    }

    /// A frame of a script's function, for [`NewSample::frames`]. Each call adds to the file, so
    /// keep the frame, which stays valid. `inlined` says that a JIT compiler inlined it into the
    /// next script frame outwards.
    pub fn script_frame(&mut self, line: &ScriptLine<'_>, inlined: bool) -> NewFrame {
        self.scripts
            .script_frame(&mut self.definitions, line, inlined)
    }

    /// A native frame in a runtime's own generated code, such as HotSpot's `Interpreter`. Keep it
    /// as a [`script_frame`](Self::script_frame), and set its `address` for each use.
    pub fn stub_frame(&mut self, name: &str) -> NewFrame {
        self.scripts.stub_frame(&mut self.definitions, name)
    }

    /// Says that the native file `module` holds a runtime, with a `name` like `CPython 3.11.2`.
    pub fn runtime(&mut self, module: ModuleId, language: Language, name: &str) {
        let runtime = record::Runtime {
            module: self.definitions.module(module),
            language: language.name(),
            name: shortened(name),
        };
        self.put(&Record::Runtime(runtime));
    }

    /// A line about a runtime for `report` and `info`, such as why its frames are missing.
    pub fn runtime_note(&mut self, text: &str) {
        self.put(&Record::RuntimeNote(shortened(text)));
    }

    /// Says when the run began. Readers count time from here.
    pub fn start(&mut self, time_ns: u64) {
        self.put(&Record::Start(time_ns));
    }

    pub fn sample(&mut self, sample: &NewSample<'_>) {
        self.sample_with_activity(sample, &NewActivity::default());
    }

    pub fn sample_with_activity(&mut self, sample: &NewSample<'_>, activity: &NewActivity<'_>) {
        let Some(record) = self.define(sample, activity, self.last_time_ns) else {
            return;
        };
        if let Some(leaf) = sample.frames.first().filter(|leaf| !leaf.kernel) {
            self.definitions.leaf_code(leaf);
        }
        self.put(&Record::Sample(record));
        self.last_time_ns = sample.time_ns;
        self.written += 1;
    }

    /// The thread and stack that ended the [`sleep`](NewActivity::sleep) of `activity`. It is no
    /// sample, and may come before or after those of that sleep.
    pub fn waker(&mut self, waker: &NewSample<'_>, activity: &NewActivity<'_>) {
        if let Some(record) = self.define(waker, activity, 0) {
            self.put(&Record::Waker(record));
        }
    }

    /// Says that a sweep for sleeping threads found this one on a vCPU. It is no sample. Its weight
    /// includes the time that the vCPU lost to its host, which no tick has.
    pub fn seat(&mut self, seated: &NewSample<'_>) {
        let seated = NewSample {
            frames: &[],
            ..*seated
        };
        if let Some(record) = self.define(&seated, &NewActivity::default(), 0) {
            self.put(&Record::Seat(record));
        }
    }

    /// `None` if the recording is full.
    fn define(
        &mut self,
        sample: &NewSample<'_>,
        activity: &NewActivity<'_>,
        since_ns: u64,
    ) -> Option<record::Sample> {
        let frames = &sample.frames[..sample.frames.len().min(MAX_DEPTH)];
        let end = if frames.len() < sample.frames.len() {
            "depth-limit"
        } else {
            sample.end
        };
        let mut text = |text: Option<&[u8]>| text.map(|it| self.definitions.text(it));
        let activity = record::Activity {
            system_call: text(activity.system_call.map(str::as_bytes)),
            wait: text(activity.wait.map(str::as_bytes)),
            object: text(activity.object),
            address: activity.address,
            sleep: activity.sleep.map_or(0, Into::into),
        };
        let record = record::Sample {
            activity,
            event: sample.event,
            mode: sample.mode,
            irqs_off: sample.irqs_off,
            end: self.definitions.text(end.as_bytes()),
            cpu: sample.cpu,
            thread: self.definitions.thread(&sample.thread),
            weight: sample.weight,
            time_step: sample.time_ns.wrapping_sub(since_ns).cast_signed(),
            late_ns: u32::try_from(sample.late_ns).unwrap_or(u32::MAX),
            stack: self.definitions.stack(sample.thread.task.pid, frames),
        };
        (!self.definitions.is_full()).then_some(record)
    }

    /// The number of samples so far.
    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn task_event(&mut self, mut event: TaskEvent) {
        if event.replaces_address_space() {
            self.definitions.forget_jit(event.task.pid, 0..=u64::MAX);
        }
        match &mut event.change {
            TaskChange::Existing { name, argv, .. } | TaskChange::Exec { name, argv } => {
                name.truncate(MAX_TEXT);
                shorten_command_line(argv);
            }
            TaskChange::Fork { name, .. } | TaskChange::Rename { name } => name.truncate(MAX_TEXT),
            TaskChange::Exit { .. } | TaskChange::Lost { .. } => {}
        }
        self.put(&Record::Task(event));
    }

    /// Says which cgroup a process is in. Of several, the last holds for all its samples.
    pub fn cgroup(&mut self, pid: u32, process_start_ns: u64, path: &str) {
        self.put(&Record::Cgroup(record::Cgroup {
            pid,
            process_start_ns,
            path: shortened(path),
        }));
    }

    pub fn switch(&mut self, switch: Switch) {
        self.put(&Record::Switch(switch));
    }

    pub fn mark(&mut self, mut mark: Mark) {
        if let MarkKind::Note { text }
        | MarkKind::Begin { name: text }
        | MarkKind::End { name: text, .. } = &mut mark.kind
        {
            text.truncate(shortened(text).len());
        }
        self.put(&Record::Mark(mark));
    }

    /// A mark whose region holds the work of `scope`, which had come to `counts` by then.
    pub fn mark_with_counts(&mut self, mark: Mark, scope: Scope, counts: Vec<ExactCount>) {
        self.mark(mark);
        let more = MarkCounts { scope, counts };
        if more != MarkCounts::default() {
            self.put(&Record::MarkCounts(more));
        }
    }

    /// Says what a deterministic run's randomness came of.
    pub fn seed(&mut self, seed: u64) {
        self.put(&Record::Seed(seed));
    }

    /// One line of a process's `perf-PID.map`. It names earlier samples there that have no name
    /// yet, and later ones.
    pub fn jit_symbol(&mut self, pid: u32, start: u64, size: u64, name: &[u8]) {
        let place = JitPlace {
            pid,
            start,
            time_ns: None,
        };
        self.generated
            .symbol(&mut self.definitions, place, size, name);
    }

    /// A function from a process's jitdump. Its instructions and lines are kept if it is sampled.
    pub fn jit_function(&mut self, place: JitPlace, function: JitFunction) {
        self.generated.load(&mut self.definitions, place, function);
    }

    /// Says that the [`jit_function`](Self::jit_function) that started at `from` has moved.
    pub fn jit_move(&mut self, from: u64, to: JitPlace) {
        self.generated.relocate(&mut self.definitions, from, to);
    }

    /// Replaces the totals so far, with no host ticks.
    pub fn accounting(&mut self, accounting: &Accounting) {
        self.accounting_with_host_ticks(accounting, 0);
    }

    /// Replaces the totals so far. See [`Recording::host_ticks`](crate::Recording::host_ticks).
    pub fn accounting_with_host_ticks(&mut self, accounting: &Accounting, host_ticks: u64) {
        self.put(&Record::accounting(accounting, host_ticks));
    }

    /// Writes out everything so far; a crash after this loses none of it.
    pub fn flush(&mut self) -> io::Result<()> {
        self.definitions.out.flush()?;
        if self.definitions.is_full() {
            return Err(io::Error::other(
                "the recording is full at 2^32 stacks; record less",
            ));
        }
        Ok(())
    }

    pub fn finish(mut self, outcome: Outcome) -> io::Result<W> {
        self.generated.finish(&mut self.definitions);
        self.flush()?;
        self.put(&Record::Outcome(outcome));
        self.definitions.out.finish()
    }

    fn put(&mut self, record: &Record<'_>) {
        self.definitions.out.put(record);
    }
}

fn shortened(text: &str) -> &str {
    let end = (0..=MAX_TEXT.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

fn shorten_command_line(argv: &mut Vec<Vec<u8>>) {
    let mut room = MAX_TEXT;
    argv.retain_mut(|argument| {
        let fits = room > 0;
        argument.truncate(room);
        room = room.saturating_sub(argument.len() + 1);
        fits
    });
}
