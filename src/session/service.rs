//! Answers the engine's calls.
//!
//! In a deterministic run, every answer must depend only on the calls before it and on the run's
//! inputs: never on how fast another thread happened to be.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use agent::protocol::FromAgent;
use anyhow::{Context, Result, ensure};
use emulated_host::Service;
use engine::Refused;
use engine::protocol::{Blob, CHUNK_BYTES, Call, Ending, Identity, Job, Orders, Share, Spec};
use indicatif::ProgressBar;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Event;
use super::agent_link::{self, AgentLink};
use super::boot::Boot;
use super::console::Console;
use super::disk::Disk;
use super::queue::EventSender;
use super::supervisor::Supervisor;
use crate::code::Catalog;
use crate::files::{self, FileServer};
use crate::lock;

/// Each part has its own lock, so that one vCPU's disk does not hold up another's files.
pub struct FrontEnd {
    pub spec: Spec,
    pub job: Job,
    /// A SHA-256 of what the agent is given.
    pub job_digest: [u8; 32],
    pub prepared: Instant,
    pub boot: Boot,
    pub kernel_tables: Option<File>,
    pub disks: Vec<Mutex<Disk>>,
    pub files: Option<Arc<FileServer>>,
    pub catalog: Mutex<Catalog>,
    pub console: Mutex<Console>,
    pub agent: Mutex<AgentLink>,
    pub status_line: ProgressBar,
    pub supervisor: Mutex<Supervisor>,
    pub events: EventSender,
    /// In a deterministic run, a digest of what the guest has read from its disks.
    pub disk_inputs: Option<Mutex<Sha256>>,
    /// The newest stacks of all vCPUs and waiting tasks.
    pub dump: Mutex<Vec<u8>>,
    pub ending: Mutex<Option<Ending>>,
    /// Goes up while the engine is alive.
    pub polls: AtomicU64,
    pub abandoned: AtomicBool,
}

fn reply(value: &impl Serialize, answer: &mut Vec<u8>) -> Result<()> {
    postcard::to_io(value, answer)?;
    Ok(())
}

impl Service for FrontEnd {
    fn answer(&self, call: Call, payload: &[u8], answer: &mut Vec<u8>) -> Result<(), Refused> {
        // A disk's failure is the guest's to handle. Any other is the end of the run.
        let is_disk = matches!(
            call,
            Call::Read {
                blob: Blob::Disk(_),
                ..
            } | Call::WriteDisk { .. }
                | Call::FlushDisk { .. }
        );
        self.try_answer(call, payload, answer).map_err(|error| {
            if !is_disk {
                lock(&self.supervisor).fail(format!("{error:#}"));
            }
            Refused
        })
    }

    fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    fn say(&self, line: &str) {
        lock(&self.agent).say(line);
    }

    fn show_step(&self, step: &'static str) {
        self.status_line.set_message(step);
    }
}

impl FrontEnd {
    pub fn is_deterministic(&self) -> bool {
        self.disk_inputs.is_some()
    }

    fn try_answer(&self, call: Call, payload: &[u8], answer: &mut Vec<u8>) -> Result<()> {
        match call {
            Call::Spec => {
                lock(&self.supervisor).set_agent_waits(false);
                reply(&self.spec, answer)?;
            }
            Call::Booted => {}
            Call::Job => {
                self.supervisor_at(0).job_is_taken();
                if !self.spec.job_at_boot {
                    lock(&self.agent).send_job();
                }
                reply(&self.job, answer)?;
            }
            Call::Read {
                blob,
                offset,
                length,
            } => {
                ensure!(
                    length <= CHUNK_BYTES,
                    "the engine asked for {length} bytes at once"
                );
                answer.resize(length, 0);
                self.read(blob, offset, answer)
                    .with_context(|| format!("cannot read {blob:?}"))?;
            }
            Call::WriteDisk { disk, offset } => lock(self.disk(disk)?).write(offset, payload)?,
            Call::FlushDisk { disk } => lock(self.disk(disk)?).flush()?,
            Call::Fuse { share, time_ns } => {
                let share = match share {
                    Share::Root => files::Share::Root,
                    Share::Writable => files::Share::Writable,
                };
                let files = self.files.as_ref().context("no files are shared")?;
                files.set_engine_time(time_ns);
                files.handle(share, payload, answer);
            }
            Call::Agent {
                time_ns,
                wants_input,
            } => {
                self.hear_agent(payload, time_ns)?;
                reply(&self.orders(), answer)?;
                if wants_input {
                    let orders = lock(&self.supervisor).take_messages();
                    lock(&self.agent).take_input(orders, answer);
                }
            }
            Call::Console => {
                if !self.spec.agent {
                    self.status_line.finish_and_clear();
                }
                lock(&self.console)
                    .write(payload)
                    .context("cannot write --console")?;
            }
            Call::ConsoleInput => lock(&self.agent).take_typing(answer)?,
            Call::Identify(code) => {
                self.identify(answer, |catalog| catalog.identify(code, payload))?
            }
            Call::Contents { offset } => lock(&self.catalog).receive_contents(offset, payload),
            Call::ContentsSent => self.identify(answer, Catalog::identify_received)?,
            Call::Samples => self.events.send_samples(payload),
            Call::KernelCode { module, offset } => {
                let code = Event::KernelCode {
                    module,
                    offset,
                    bytes: payload.to_vec(),
                };
                self.events.send(code, payload.len());
            }
            Call::Dump => *lock(&self.dump) = payload.to_vec(),
            Call::Notice(text) => self.say(&text),
            Call::Poll(progress) => {
                self.polls.fetch_add(1, Relaxed);
                self.supervisor_at(progress.time_ns).tick(progress.time_ns);
                self.events.send_progress(progress);
                reply(&self.orders(), answer)?;
            }
            Call::Finished(ending) => *lock(&self.ending) = Some(ending),
        }
        Ok(())
    }

    /// The supervisor, which has been told the real time. `engine_ns` may have to stand in for it.
    fn supervisor_at(&self, engine_ns: u64) -> MutexGuard<'_, Supervisor> {
        let mut supervisor = lock(&self.supervisor);
        supervisor.set_real_time(if self.is_deterministic() {
            engine_ns
        } else {
            super::nanos(self.prepared.elapsed())
        });
        supervisor
    }

    fn disk(&self, index: usize) -> Result<&Mutex<Disk>> {
        self.disks.get(index).context("no such disk")
    }

    fn read(&self, blob: Blob, offset: u64, into: &mut [u8]) -> Result<()> {
        match blob {
            Blob::Kernel => self.boot.kernel.read_exact_at(into, offset)?,
            Blob::Initramfs => {
                let rest = self.boot.initramfs.get(usize::try_from(offset)?..);
                into.copy_from_slice(
                    rest.and_then(|rest| rest.get(..into.len()))
                        .context("too short")?,
                );
            }
            Blob::KernelTables => {
                self.kernel_tables
                    .as_ref()
                    .context("there are none")?
                    .read_exact_at(into, offset)?;
            }
            Blob::UnwindTable { module } => lock(&self.catalog).read_table(module, offset, into)?,
            Blob::Disk(index) => {
                lock(self.disk(index)?).read(offset, into)?;
                self.disk_inputs
                    .iter()
                    .for_each(|inputs| lock(inputs).update(&*into));
            }
        }
        Ok(())
    }

    fn hear_agent(&self, bytes: &[u8], arrival_ns: u64) -> Result<()> {
        let news = lock(&self.agent).receive(bytes, arrival_ns)?;
        let bytes_each = bytes.len() / news.len().max(1);
        for message in news {
            match message {
                FromAgent::Waiting if self.spec.job_at_boot => lock(&self.agent).send_job(),
                FromAgent::Waiting => lock(&self.supervisor).set_agent_waits(true),
                FromAgent::BootTimeWanted { .. } => {
                    (self.files.iter()).for_each(|files| files.guest_clock_is_set(arrival_ns));
                }
                _ => agent_link::supervise(&message, &mut self.supervisor_at(arrival_ns)),
            }
            self.events.send(Event::Agent(message), bytes_each);
        }
        Ok(())
    }

    fn orders(&self) -> Orders {
        let has_input = lock(&self.agent).has_input();
        let orders = lock(&self.supervisor).orders();
        Orders {
            has_input: has_input || orders.has_input,
            ..orders
        }
    }

    fn identify(
        &self,
        answer: &mut Vec<u8>,
        ask: impl FnOnce(&mut Catalog) -> Identity,
    ) -> Result<()> {
        let mut catalog = lock(&self.catalog);
        let identity = ask(&mut catalog);
        self.announce_modules(&mut catalog);
        reply(&identity, answer)
    }

    pub fn announce_modules(&self, catalog: &mut Catalog) {
        for module in catalog.take_new() {
            self.events.send(Event::Module(module), 0);
        }
    }
}
