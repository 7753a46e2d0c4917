//! Turns what a session hears into a recording.

mod output;
mod timeline;

use std::io::{self, Write};
use std::time::{Duration, Instant, SystemTime};

use agent::protocol::FromAgent;
use anyhow::{Context, Result};
use engine::protocol::{self, Progress, SampleFrame, SampleHeader, Samples};
pub use output::OutputPath;
use pmu::event::{Counter, EventKind, EventSpec};
use profile::{
    Accounting, Clock, Header, Host, Mode, ModuleId, NewFrame, NewSample, NewThread, Provenance,
    Recorder, TaskId, Unit,
};

use crate::options::VmOptions;
use crate::session::{Event, Listener, Outcome, Session, nanos};

/// About as much as a crash may lose.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

pub fn header(session: &Session, vm: &VmOptions, events: &[EventSpec]) -> Header {
    let ((host, _), emulator) = (session.host.kind_and_clock(), session.host.emulator());
    let event = |spec: &EventSpec| {
        let (kind, unit) = match spec.kind {
            EventKind::Counter(asked) => match session.sources().measured(asked) {
                Counter::TaskClock => (EventKind::Counter(Counter::TaskClock), Unit::Nanoseconds),
                counter => (EventKind::Counter(counter), Unit::Count),
            },
            _ => (spec.kind.clone(), Unit::Nanoseconds),
        };
        let name = EventSpec { kind, ..*spec }.to_string();
        profile::Event { name, unit }
    };
    Header {
        host,
        kernel: session.kernel.release.clone(),
        command: vm
            .command
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect(),
        vcpus: vm.vcpus.into(),
        events: events.iter().map(event).collect(),
        guest_user: session.sampling().guest_user,
        wall: session.sampling().sleepers.is_some(),
        started_unix_ns: nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
        provenance: Provenance {
            vmprof: env!("CARGO_PKG_VERSION").into(),
            qemu: emulator.map(|emulator| emulator.qemu().version().to_owned()),
            kernel_build_id: Some(session.kernel.build_id.clone()),
            host_kernel: emulator.map(|emulator| emulator.kernel().release.clone()),
        },
    }
}

pub struct Writer<W> {
    recorder: Recorder<W>,
    /// What to call the output in an error.
    name: String,
    host: Host,
    clock: Clock,
    /// By the engine's ids.
    modules: Vec<ModuleId>,
    frames: Vec<NewFrame>,
    accounting: Accounting,
    host_ticks: u64,
    started: bool,
    flushed: Instant,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, name: String, header: &Header, session: &Session) -> Result<Self> {
        let (host, clock) = session.host.kind_and_clock();
        let mut recorder = saved(
            Recorder::create_with_clock(out, header, clock, session.debug_roots.clone()),
            &name,
        )?;
        let started = session.measures_from_boot();
        if started {
            recorder.start(0);
        }
        let (modules, frames, accounting) = Default::default();
        Ok(Self {
            recorder,
            name,
            host,
            clock,
            modules,
            frames,
            accounting,
            host_ticks: 0,
            started,
            flushed: Instant::now(),
        })
    }

    /// What to say at the end of a run that missed many of its ticks.
    pub fn warning(&self) -> Option<String> {
        let missed = (self.accounting).missed_ticks_warning("the run", self.host, self.clock)?;
        Some(format!("warning: {missed}"))
    }

    pub fn finish(mut self, outcome: &Outcome) -> Result<()> {
        (self.recorder).accounting_with_host_ticks(&self.accounting, self.host_ticks);
        let outcome = profile::Outcome {
            exit_status: outcome.status.into(),
            duration_ns: outcome.duration_ns,
            inputs_digest: outcome.inputs_digest.map(hex::encode),
            interrupted: outcome.interrupted,
        };
        saved(self.recorder.finish(outcome), &self.name).map(drop)
    }

    fn sample(&mut self, header: &SampleHeader, frames: &[SampleFrame]) {
        self.frames.clear();
        self.frames.extend(frames.iter().map(|frame| {
            NewFrame {
                // The first module is the unknown one.
                module: *self
                    .modules
                    .get(frame.module as usize)
                    .unwrap_or(&self.modules[0]),
                address: frame.address,
                offset: frame.offset,
                kernel: frame.is_kernel(),
                is_return_address: frame.is_return_address(),
            }
        }));
        self.recorder.sample(&NewSample {
            time_ns: header.time_ns,
            cpu: header.cpu.into(),
            event: header.event,
            weight: header.weight,
            late_ns: header.late_ns,
            mode: match header.mode {
                protocol::Mode::User => Mode::User,
                protocol::Mode::Kernel => Mode::Kernel,
                protocol::Mode::Idle => Mode::Idle,
                protocol::Mode::Sleeping | protocol::Mode::Blocked | protocol::Mode::Runnable => {
                    Mode::Sleeping
                }
            },
            irqs_off: header.irqs_off,
            end: header.end().name(),
            thread: NewThread {
                task: TaskId {
                    pid: header.pid,
                    tid: header.tid,
                },
                process_start_ns: header.process_start_ns,
                process_name: header.process(),
                name: header.thread(),
            },
            frames: &self.frames,
        });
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

fn saved<T>(result: io::Result<T>, name: &str) -> Result<T> {
    result.with_context(|| format!("cannot write {name}"))
}

impl<W: Write> Listener for Writer<W> {
    fn hear(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Module(module) => {
                self.modules.push(
                    self.recorder
                        .add_module(module.name.as_bytes(), module.source),
                );
            }
            Event::KernelCode {
                module,
                offset,
                bytes,
            } => {
                if let Some(&module) = self.modules.get(module as usize) {
                    self.recorder.add_code(module, offset, &bytes);
                }
            }
            Event::Samples(bytes) => {
                Samples(&bytes).for_each(|(header, frames)| self.sample(&header, frames))
            }
            Event::Progress(progress) => self.account(progress)?,
            Event::Agent(FromAgent::Starting { time_ns, .. }) if !self.started => {
                self.started = true;
                self.recorder.start(time_ns);
            }
            Event::Agent(message) => timeline::record(message, &mut self.recorder),
        }
        Ok(())
    }
}
