//! Hands each of the engine's calls to the guest's services, the collector or the supervisor.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use agent::protocol::{FromAgent, ToAgent};
use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use parking_lot::{Mutex, MutexGuard};
use protocol::calls::{self, DiskFailed, FramesForGuest};
use protocol::{
    Blob, Bytes, CHUNK_BYTES, Call, Ending, FrontEnd, Identity, Job, Orders, Refused, Service, Spec,
};
use sampler::Sink;
use tracing::{debug, info};

use super::activity::Activity;
use super::supervisor::Supervisor;
use crate::backend::Attendant;
use crate::collect::{Collector, Event};
use crate::guest::Services;
use crate::units::nanos;

pub struct Dispatcher {
    pub spec: Spec,
    /// `None` for a kernel that cannot be walked.
    pub kernel_tables: Option<File>,
    pub job: Job,
    pub services: Services,
    pub collector: Collector,
    pub supervisor: Mutex<Supervisor>,
    pub status_line: ProgressBar,
    /// When real time began. `None` in a deterministic run, which must not look at it.
    pub prepared: Option<Instant>,
    pub engine: EngineState,
}

/// What is known of the engine itself.
#[derive(Default)]
pub struct EngineState {
    pub activity: Activity,
    /// Goes up while it is alive.
    pub polls: AtomicU64,
    clock_ns: AtomicU64,
    pub ending: Mutex<Option<Ending>>,
    pub abandoned: AtomicBool,
}

impl Dispatcher {
    /// The supervisor, which has been told the real time. `engine_ns` may have to stand in for it.
    fn supervisor_at(&self, engine_ns: u64) -> MutexGuard<'_, Supervisor> {
        let mut supervisor = self.supervisor.lock();
        supervisor.set_real_time(self.prepared.map_or(engine_ns, |at| nanos(at.elapsed())));
        supervisor
    }

    fn orders(&self) -> Orders {
        let has_input = self.services.agent.lock().has_input();
        let orders = self.supervisor.lock().orders();
        Orders {
            has_input: has_input || orders.has_input,
            ..orders
        }
    }

    /// Says how far the run is, and what holds it up.
    pub fn log_state(&self) {
        let (phase, activity) = (self.supervisor.lock().phase(), &self.engine.activity);
        let clock = Duration::from_nanos(self.engine.clock_ns.load(Relaxed));
        info!(
            "{phase}, {clock:.2?} on the guest's clock; calls: {}",
            activity.summary()
        );
        for holdup in activity.holdups(Instant::now()) {
            info!("{holdup}");
        }
    }
}

impl Service for Dispatcher {
    fn answer(&self, call: Call, payload: &[u8], answer: &mut Vec<u8>) -> Result<(), Refused> {
        let outcome =
            (self.engine.activity).time(call.name(), || call.dispatch(payload, self, answer));
        outcome.map_err(|error| {
            self.supervisor.lock().fail(error);
            Refused
        })
    }

    fn is_abandoned(&self) -> bool {
        self.engine.abandoned.load(Relaxed)
    }
}

impl Attendant for Dispatcher {
    fn say(&self, line: &str) {
        self.services.say(line);
    }

    fn show_step(&self, step: &str) {
        self.status_line.set_message(step.to_owned());
    }
}

fn chunk(length: usize) -> Result<Vec<u8>> {
    ensure!(
        length <= CHUNK_BYTES,
        "the engine asked for {length} bytes at once"
    );
    Ok(vec![0; length])
}

/// A disk's failure is the guest's to handle. Any other is the end of the run.
fn for_the_guest(disk: usize, outcome: io::Result<()>) -> Result<(), DiskFailed> {
    outcome.map_err(|error| {
        info!(disk, "the guest gets an I/O error: {error}");
        DiskFailed
    })
}

impl FrontEnd for Dispatcher {
    type Error = anyhow::Error;

    fn spec(&self, _: calls::GetSpec) -> Result<Spec> {
        self.supervisor.lock().set_agent_waits(false);
        Ok(self.spec.clone())
    }

    fn booted(&self, _: calls::Booted) -> Result<()> {
        Ok(())
    }

    fn job(&self, _: calls::GetJob) -> Result<Job> {
        self.supervisor_at(0).job_is_taken();
        self.services.start_network();
        if !self.spec.job_at_boot {
            self.services.agent.lock().send_job();
        }
        Ok(self.job.clone())
    }

    fn read(&self, call: calls::Read) -> Result<Bytes<'static>> {
        let (offset, mut bytes) = (call.offset, chunk(call.length)?);
        match call.blob {
            Blob::Kernel => self.services.read_kernel(offset, &mut bytes),
            Blob::Initramfs => self.services.read_initramfs(offset, &mut bytes),
            Blob::KernelTables => (self.kernel_tables.as_ref().context("there are none"))
                .and_then(|it| Ok(it.read_exact_at(&mut bytes, offset)?)),
            Blob::UnwindTable { module } => {
                self.collector.read_unwind_table(module, offset, &mut bytes)
            }
        }
        .with_context(|| format!("cannot read {:?}", call.blob))?;
        Ok(bytes.into())
    }

    fn read_disk(&self, call: calls::ReadDisk) -> Result<Result<Bytes<'static>, DiskFailed>> {
        let mut bytes = chunk(call.length)?;
        let outcome = self.services.read_disk(call.disk, call.offset, &mut bytes);
        Ok(for_the_guest(call.disk, outcome).map(|()| bytes.into()))
    }

    fn write_disk(&self, call: calls::WriteDisk) -> Result<Result<(), DiskFailed>> {
        let outcome = self.services.write_disk(call.disk, call.offset, call.bytes);
        Ok(for_the_guest(call.disk, outcome))
    }

    fn flush_disk(&self, call: calls::FlushDisk) -> Result<Result<(), DiskFailed>> {
        Ok(for_the_guest(
            call.disk,
            self.services.flush_disk(call.disk),
        ))
    }

    fn exchange_frames(&self, call: calls::ExchangeFrames) -> Result<FramesForGuest<'static>> {
        self.services.exchange_frames(call)
    }

    fn fuse(&self, call: calls::Fuse) -> Result<Bytes<'static>> {
        Ok((self.services.fuse(call.share, call.time_ns, call.request)?).into())
    }

    fn agent(&self, call: calls::Agent) -> Result<(Orders, Bytes<'static>)> {
        if let Some(work) = call.work {
            let bytes = size_of_val(&work[..]);
            self.collector.events.send(Event::Work(work), bytes);
        }
        let news = self.services.hear_agent(call.bytes, call.time_ns)?;
        let bytes_each = call.bytes.len() / news.len().max(1);
        for message in news {
            match message {
                FromAgent::Waiting if self.spec.job_at_boot => {
                    self.services.agent.lock().send_job()
                }
                FromAgent::Waiting => self.supervisor.lock().set_agent_waits(true),
                _ => self.supervisor_at(call.time_ns).hear_agent(&message),
            }
            self.collector
                .events
                .send(Event::Agent(message), bytes_each);
        }
        let (orders, mut input) = (self.orders(), Vec::new());
        if call.wants_input {
            let messages = self.supervisor.lock().take_messages();
            self.services.agent.lock().take_input(messages, &mut input);
        }
        Ok((orders, input.into()))
    }

    fn console(&self, call: calls::Console) -> Result<()> {
        if !self.spec.agent {
            self.status_line.finish_and_clear();
        }
        let written = self.services.console.lock().write(call.output);
        written.context("cannot write --console")
    }

    fn console_input(&self, _: calls::ConsoleInput) -> Result<Bytes<'static>> {
        let mut typed = Vec::new();
        self.services.agent.lock().take_typing(&mut typed)?;
        Ok(typed.into())
    }

    fn identify(&self, call: calls::Identify) -> Result<Identity> {
        Ok(self.collector.identify(call.code, call.image))
    }

    fn contents(&self, call: calls::Contents) -> Result<()> {
        self.collector.receive_contents(call.offset, call.bytes);
        Ok(())
    }

    fn contents_sent(&self, _: calls::ContentsSent) -> Result<Identity> {
        Ok(self.collector.identify_received())
    }

    fn found_jit_dump(&self, calls::FoundJitDump { file }: calls::FoundJitDump) -> Result<()> {
        if self.spec.agent {
            self.supervisor.lock().ask_agent(ToAgent::FollowJitDump {
                pid: file.pid,
                path: file.path,
                mapped_at: file.mapped_at,
            });
        }
        Ok(())
    }

    fn runtime(&self, call: calls::GetRuntime) -> Result<Option<runtimes::Runtime>> {
        Ok(self.collector.runtime_in(call.module))
    }

    fn shared_page(&self, call: calls::SharedPage) -> Result<Bytes<'static>> {
        let page = self
            .collector
            .shared_page(call.inode, call.size, call.offset);
        Ok(page.unwrap_or_default().into())
    }

    fn sites(&self, call: calls::Sites) -> Result<()> {
        self.collector.add_sites(call.sites);
        Ok(())
    }

    fn processes(&self, call: calls::Processes) -> Result<()> {
        (&self.collector).processes(call.seen);
        Ok(())
    }

    fn samples(&self, call: calls::Samples) -> Result<()> {
        self.collector.events.send_samples(call.encoded);
        Ok(())
    }

    fn kernel_code(&self, call: calls::KernelCode) -> Result<()> {
        (&self.collector).kernel_code(call.module, call.offset, call.bytes);
        Ok(())
    }

    fn dump(&self, call: calls::Dump) -> Result<()> {
        self.collector.keep_dump(call.encoded);
        Ok(())
    }

    fn notify(&self, call: calls::Notify) -> Result<()> {
        self.say(&call.notice.to_string());
        Ok(())
    }

    fn log(&self, calls::Log { line }: calls::Log) -> Result<()> {
        if line.is_detail {
            debug!(target: "engine", "{}", line.text);
        } else {
            info!(target: "engine", "{}", line.text);
        }
        Ok(())
    }

    fn poll(&self, calls::Poll { progress }: calls::Poll) -> Result<Orders> {
        self.engine.polls.fetch_add(1, Relaxed);
        self.engine.clock_ns.store(progress.time_ns, Relaxed);
        self.supervisor_at(progress.time_ns).tick(progress.time_ns);
        self.collector.events.send_progress(progress);
        self.services.tell_of_network();
        Ok(self.orders())
    }

    fn finished(&self, calls::Finished { ending }: calls::Finished) -> Result<()> {
        info!(?ending, "the engine has finished");
        *self.engine.ending.lock() = Some(ending);
        Ok(())
    }
}
