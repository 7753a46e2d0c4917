//! The control thread: carries samples out and input in, while the vCPUs run.

use std::sync::Arc;
use std::time::Duration;

use protocol::{Ending, Failure, Link, MachineError, Orders, Progress, Refused, calls};
use runtimes::{Site, SiteKey};
use sampler::{Gatherer, Samples, SeenProcess, Sink};
use vmm::virtio::{Block, Channel, ChannelPeer, Transport};
use vmm::{End, Running, SerialPort};

use crate::Adaptations;
use crate::counters::Counters;
use crate::devices::{AgentPort, ConsoleOutput};
use crate::guest::Guest;
use crate::shared::Shared;

/// Where the user's input goes.
pub enum Input {
    Agent(Arc<Transport<Channel<AgentPort>>>),
    Console { port: SerialPort, typed: Vec<u8> },
}

pub struct Control<'a> {
    pub link: &'a Link,
    pub shared: &'a Shared,
    pub counters: &'a Counters,
    pub console: ConsoleOutput,
    pub input: Input,
    pub disks: &'a [Arc<Transport<Block>>],
    pub poll_ns: u64,
    pub adaptations: Adaptations,
    pub gatherer: Gatherer<'a, Guest>,
}

impl Control<'_> {
    /// Fetches all that belongs to this run, and then its first orders.
    pub fn take_job(&mut self) -> Result<Orders, Refused> {
        let job = self.link.ask(calls::GetJob {})?;
        tracing::info!("took the job");
        for (disk, &bytes) in self.disks.iter().zip(&job.disk_bytes) {
            disk.set_size(bytes);
        }
        self.shared.sampler.set_plan(job.sampling.clone());
        self.gatherer.follow_plan();
        self.shared.job.get_or_init(|| job);
        self.shared.orders.forget();
        self.poll()
    }

    /// Returns when the machine ends, or the front end says to end it.
    pub fn supervise(&mut self, machine: &Running) -> Result<Ending, Refused> {
        let mut dumps = 0;
        loop {
            let now_ns = self.shared.clock.now_ns();
            let sweep_ns = self.gatherer.sweep_due_ns();
            let wait_ns = sweep_ns.map_or(u64::MAX, |due_ns| due_ns.saturating_sub(now_ns));
            match machine.wait(Duration::from_nanos(wait_ns.min(self.poll_ns))) {
                Some(End::PowerOff) => return Ok(Ending::PowerOff),
                Some(End::Reset) => return Ok(Ending::Reset),
                Some(End::TripleFault) => return Ok(Ending::TripleFault),
                Some(End::Failed(error)) => {
                    return Ok(Ending::Failed(MachineError::new(error).into()));
                }
                None => {}
            }
            // Not before the vCPUs' threads have started, which would inherit it.
            if sweep_ns.is_some()
                && let Some(Err(error)) = self.adaptations.take_priority.take().map(|take| take())
            {
                return Ok(Ending::Failed(MachineError::new(error).into()));
            }
            self.gatherer.sweep();
            let mut orders = self.poll()?;
            if orders.agent_waits && !orders.stop && self.shared.job.get().is_none() {
                tracing::info!("the guest has booted");
                // QEMU cannot restore a CPU that it saved while that ran a guest.
                self.shared.gate.shut_for(
                    self.shared.sampler.machine().vcpus.into(),
                    || machine.kick_all(),
                    |_| self.link.tell(calls::Booted {}),
                );
                orders = self.take_job()?;
            }
            if std::mem::replace(&mut dumps, orders.dumps) != orders.dumps {
                self.gatherer.dump_running(&mut ToFrontEnd(self.link));
            }
            if orders.stop {
                return Ok(Ending::Stopped);
            }
            if let Err(failure) = self.install_detours(machine) {
                return Ok(Ending::Failed(failure));
            }
            // The agent's job is among the input, and no event of its command may be missed.
            if !self.shared.sampler.lacks_detours() {
                self.pass_input(orders.has_input)?;
            }
        }
    }

    /// It is tried at each poll, until the kernel is ready and no thread is in the way.
    fn install_detours(&mut self, machine: &Running) -> Result<(), Failure> {
        if !self.shared.sampler.lacks_detours() {
            return Ok(());
        }
        let outcome = self.shared.gate.shut_for(
            self.shared.sampler.machine().vcpus.into(),
            || machine.kick_all(),
            |cpus| cpus.map_or(Ok(()), |cpus| self.gatherer.install_detours(cpus)),
        );
        Ok(outcome?)
    }

    /// Sends what the vCPUs left behind, and their last stacks if the guest crashed.
    pub fn wind_up(&mut self, ending: &Ending) -> Result<(), Refused> {
        self.poll()?;
        if !matches!(ending, Ending::Stopped | Ending::PowerOff) {
            self.gatherer.dump_ended(&mut ToFrontEnd(self.link));
        }
        Ok(())
    }

    /// Sends all that has gathered, and fetches orders.
    fn poll(&mut self) -> Result<Orders, Refused> {
        let (tally, pauses_ns) = self.gatherer.gather(&mut ToFrontEnd(self.link));
        self.console.send(1);
        // Those of the boot are kept for whoever has the job.
        if self.shared.job.get().is_some() {
            for notice in self.counters.take_notices() {
                self.link.tell(calls::Notify { notice });
            }
        }
        let progress = Progress {
            tally,
            pauses_ns,
            totals: self.counters.totals(),
            time_ns: self.shared.clock.now_ns(),
        };
        Ok(self
            .shared
            .orders
            .update(self.link.ask(calls::Poll { progress })?))
    }

    fn pass_input(&mut self, waiting: bool) -> Result<(), Refused> {
        match &mut self.input {
            Input::Agent(port) if waiting => port.with_peer(|peer| peer.receive(&[])),
            Input::Agent(_) => {}
            Input::Console { port, typed } => {
                if waiting && typed.is_empty() {
                    (self.link)
                        .borrow_reply(calls::ConsoleInput {}, |more| typed.extend(&*more.0))?;
                }
                if !typed.is_empty() {
                    typed.drain(..port.send(typed));
                }
            }
        }
        Ok(())
    }
}

struct ToFrontEnd<'a>(&'a Link);

impl Sink for ToFrontEnd<'_> {
    fn kernel_code(&mut self, module: u32, offset: u64, bytes: &[u8]) {
        self.0.tell(calls::KernelCode {
            module,
            offset,
            bytes,
        });
    }

    fn samples(&mut self, Samples(encoded): Samples) {
        self.0.tell(calls::Samples { encoded });
    }

    fn sites(&mut self, sites: Vec<(SiteKey, Site)>) {
        self.0.tell(calls::Sites { sites });
    }

    fn processes(&mut self, seen: Vec<SeenProcess>) {
        self.0.tell(calls::Processes { seen });
    }

    fn dump(&mut self, Samples(encoded): Samples) {
        self.0.tell(calls::Dump { encoded });
    }
}
