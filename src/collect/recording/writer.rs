//! Writes samples, and the accounting of them, as they come.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use agent::protocol::FromAgent;
use anyhow::Result;
use guest_walker::{End, Wait};
use profile::{
    Accounting, Clock, DebugRoots, Header, Host, Mode, NewActivity, NewSample, NewThread, Outcome,
    Recorder, TaskId,
};
use protocol::Progress;
use sampler::{SampleFrame, SampleHeader, Samples};

use super::frames::FrameWriter;
use super::jit_dumps::JitDumps;
use super::marks::MarkWriter;
use super::processes::ProcessWriter;
use super::timeline;
use crate::collect::{Event, Listener};
use crate::messages::printable;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {name}")]
pub struct WriteError {
    name: String,
    source: io::Error,
}

fn saved<T>(result: io::Result<T>, name: &str) -> Result<T, WriteError> {
    result.map_err(|source| WriteError {
        name: name.into(),
        source,
    })
}

/// About as much as a crash may lose.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

/// What is known of a run before it starts.
#[derive(Clone, Default)]
pub struct RunFacts {
    pub header: Header,
    pub clock: Clock,
    pub simulation: Option<profile::Simulation>,
    pub seed: Option<u64>,
    /// The index of each event that is counted by thread.
    pub exact_events: Vec<u16>,
    /// Otherwise the recording starts with the command.
    pub measures_from_boot: bool,
    pub has_agent: bool,
    /// Before [`Event::Started`] takes effect.
    pub delay: Duration,
}

pub struct Writer<W> {
    recorder: Recorder<W>,
    /// What to call the output in an error.
    name: String,
    host: Host,
    clock: Clock,
    frames: FrameWriter,
    accounting: Accounting,
    host_ticks: u64,
    marks: MarkWriter,
    jit_dumps: JitDumps,
    processes: ProcessWriter,
    started: bool,
    flushed: Instant,
}

impl<W: Write> Writer<W> {
    pub fn new(
        out: W,
        name: String,
        run: &RunFacts,
        debug_roots: DebugRoots,
    ) -> Result<Self, WriteError> {
        let (header, clock, started) = (&run.header, run.clock, run.measures_from_boot);
        let mut recorder = saved(
            Recorder::create_with_simulation(
                out,
                header,
                clock,
                run.simulation.as_ref(),
                debug_roots,
            ),
            &name,
        )?;
        run.seed.into_iter().for_each(|seed| recorder.seed(seed));
        if started {
            recorder.start(0);
        }
        let (frames, accounting) = Default::default();
        Ok(Self {
            recorder,
            name,
            host: header.host,
            clock,
            frames,
            accounting,
            host_ticks: 0,
            marks: MarkWriter::new(run.exact_events.clone()),
            jit_dumps: JitDumps::default(),
            processes: ProcessWriter::new(run.has_agent),
            started,
            flushed: Instant::now(),
        })
    }

    /// What to say at the end of a run that missed many of its ticks, left marks unpaired, or met a runtime
    /// that has a note.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let missed = (self.accounting).missed_ticks_warning("the run", self.host, self.clock);
        let unpaired = &self.marks.unpaired;
        let unpaired = unpaired.warning("the run").zip(unpaired.example());
        let unpaired =
            unpaired.map(|(it, name)| format!("{it}, starting with \"{}\"", printable(name)));
        let notes = (self.frames.notes.iter()).map(|note| format!("note: {}", printable(note)));
        (missed.into_iter().chain(unpaired))
            .map(|warning| format!("warning: {warning}"))
            .chain(notes)
    }

    pub fn finish(mut self, outcome: Outcome) -> Result<(), WriteError> {
        (self.recorder).accounting_with_host_ticks(&self.accounting, self.host_ticks);
        saved(self.recorder.finish(outcome), &self.name).map(drop)
    }

    fn sample(&mut self, header: &SampleHeader, frames: &[SampleFrame], object: &[u8]) {
        let is_read = self.frames.convert(frames, &mut self.recorder) && !header.has_unreadable();
        let end = match header.end() {
            End::Complete if !is_read => "script-unreadable",
            end => end.name(),
        };
        let variable = header.variable().and_then(|(module, offset)| {
            (self.recorder.symbolizer()).variable(self.frames.module(module)?, offset)
        });
        let call =
            (header.call()).map(|it| it.name().map_or_else(|| it.to_string().into(), Cow::from));
        let mut activity = NewActivity::default();
        activity.system_call = call.as_deref();
        activity.wait = header.wait().map(Wait::name);
        activity.object =
            Some(variable.as_ref().map_or(object, String::as_bytes)).filter(|it| !it.is_empty());
        (activity.address, activity.sleep) = (header.address(), header.sleep());
        let sample = NewSample {
            time_ns: header.time_ns,
            cpu: header.cpu.into(),
            event: header.event,
            weight: header.weight,
            late_ns: header.late_ns,
            mode: match header.mode {
                sampler::Mode::User | sampler::Mode::Seated => Mode::User,
                sampler::Mode::Kernel | sampler::Mode::Waker => Mode::Kernel,
                sampler::Mode::Idle => Mode::Idle,
                sampler::Mode::Sleeping | sampler::Mode::Blocked | sampler::Mode::Runnable => {
                    Mode::Sleeping
                }
            },
            irqs_off: header.irqs_off,
            end,
            thread: NewThread {
                task: TaskId {
                    pid: header.pid,
                    tid: header.tid,
                },
                process_start_ns: header.process_start_ns,
                process_name: header.process(),
                name: header.thread(),
            },
            frames: &self.frames.frames,
        };
        match header.mode {
            sampler::Mode::Waker => self.recorder.waker(&sample, &activity),
            sampler::Mode::Seated => self.recorder.seat(&sample),
            _ => self.recorder.sample_with_activity(&sample, &activity),
        }
    }

    /// Flushes only here, where the accounting covers exactly the samples before it.
    fn account(
        &mut self,
        Progress {
            tally,
            pauses_ns,
            totals: vcpus,
            ..
        }: Progress,
    ) -> Result<()> {
        let totals = &mut self.accounting;
        totals.pmis = vcpus.iter().map(|vcpu| vcpu.pmis).sum();
        totals.taken += tally.taken;
        totals.idle += tally.idle;
        totals.filtered += tally.filtered;
        totals.lost += tally.lost;
        totals.missed_ticks += tally.missed_ticks;
        self.host_ticks += tally.host_ticks;
        totals.discarded_sleeping_walks += tally.discarded_sleeping_walks;
        for pause_ns in pauses_ns.into_iter().map(u64::from) {
            totals.paused_ns += pause_ns;
            totals.pauses.add(pause_ns, 1);
        }
        if self.started && self.flushed.elapsed() >= FLUSH_INTERVAL {
            self.flushed = Instant::now();
            (self.recorder).accounting_with_host_ticks(totals, self.host_ticks);
            saved(self.recorder.flush(), &self.name)?;
        }
        Ok(())
    }
}

impl<W: Write> Listener for Writer<W> {
    fn hear(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Module(module) => self.frames.add_module(module, &mut self.recorder),
            Event::Sites(sites) => self.frames.add_sites(sites),
            Event::KernelCode {
                module,
                offset,
                bytes,
            } => {
                if let Some(module) = self.frames.module(module) {
                    self.recorder.add_code(module, offset, &bytes);
                }
            }
            Event::Samples(bytes) => {
                for (header, frames, object) in Samples(&bytes).with_objects() {
                    self.sample(&header, frames, object);
                }
            }
            Event::Progress(progress) => self.account(progress)?,
            Event::Processes(seen) => {
                (seen.into_iter()).for_each(|it| self.processes.record(it, &mut self.recorder));
            }
            Event::Started(time_ns) | Event::Agent(FromAgent::Starting { time_ns, .. })
                if !self.started =>
            {
                self.started = true;
                self.recorder.start(time_ns);
            }
            Event::Started(_) => {}
            Event::Work(work) => self.marks.add_work(&work),
            Event::Agent(FromAgent::Mark(marking)) => {
                self.marks.record(marking, &mut self.recorder)
            }
            Event::Agent(message) => {
                timeline::record(message, &mut self.jit_dumps, &mut self.recorder)
            }
        }
        Ok(())
    }
}
