//! The control thread: carries samples out and input in, while the vCPUs run.

use std::sync::Arc;
use std::time::Duration;

use vmm::virtio::{Block, Channel, ChannelPeer, Transport};
use vmm::{End, Running, SerialPort};

use crate::counters::Counters;
use crate::devices::{AgentPort, ConsoleOutput};
use crate::link::{Link, Refused};
use crate::protocol::{Call, Ending, Job, Orders, Progress, Samples};
use crate::sampling::{Batch, KernelCodeCapture, Shared, SleeperSampler, Tracer};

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
    pub tracer: Option<Tracer<'a>>,
    pub sleepers: Option<SleeperSampler>,
    pub kernel_code: KernelCodeCapture,
    /// Empty between polls.
    pub spare: Batch,
}

impl Control<'_> {
    /// Fetches all that belongs to this run, and then its first orders.
    pub fn take_job(&mut self) -> Result<Orders, Refused> {
        let job: Job = self.link.ask(Call::Job, &[])?;
        for (disk, &bytes) in self.disks.iter().zip(&job.disk_bytes) {
            disk.set_size(bytes);
        }
        let has_agent = matches!(self.input, Input::Agent(_));
        self.sleepers = (job.sampling.sleepers)
            .map(|timer| SleeperSampler::new(timer, job.sampling.seed, has_agent));
        self.shared.job.get_or_init(|| job);
        self.shared.orders.forget();
        self.poll()
    }

    /// Returns when the machine ends, or the front end says to end it.
    pub fn supervise(&mut self, machine: &Running) -> Result<Ending, Refused> {
        let mut dumps = 0;
        loop {
            let now_ns = self.shared.clock.now_ns();
            let sweep_ns = self.sleepers.as_ref().and_then(SleeperSampler::due_ns);
            let wait_ns = sweep_ns.map_or(u64::MAX, |due_ns| due_ns.saturating_sub(now_ns));
            match machine.wait(Duration::from_nanos(wait_ns.min(self.poll_ns))) {
                Some(End::PowerOff) => return Ok(Ending::PowerOff),
                Some(End::Reset) => return Ok(Ending::Reset),
                Some(End::TripleFault) => return Ok(Ending::TripleFault),
                Some(End::Failed(error)) => return Ok(Ending::Failed(error.to_string())),
                None => {}
            }
            if let (Some(sleepers), Some(tracer)) = (&mut self.sleepers, &mut self.tracer) {
                sleepers.sweep(tracer, &mut self.spare);
            }
            let mut orders = self.poll()?;
            if orders.agent_waits && !orders.stop && self.shared.job.get().is_none() {
                // QEMU cannot restore a CPU that it saved while that ran a guest.
                self.shared.gate.shut_for(
                    self.shared.rings.len(),
                    || machine.kick_all(),
                    || self.link.tell(Call::Booted, &[]),
                );
                orders = self.take_job()?;
            }
            if std::mem::replace(&mut dumps, orders.dumps) != orders.dumps
                && let Some(tracer) = &mut self.tracer
            {
                self.link.tell(
                    Call::Dump,
                    &self.shared.dump.of_running(machine, tracer).samples,
                );
            }
            if orders.stop {
                return Ok(Ending::Stopped);
            }
            self.pass_input(orders.has_input)?;
        }
    }

    /// Sends what the vCPUs left behind, and their last stacks if the guest crashed.
    pub fn wind_up(&mut self, ending: &Ending) -> Result<(), Refused> {
        self.poll()?;
        if !matches!(ending, Ending::Stopped | Ending::PowerOff)
            && let Some(tracer) = &mut self.tracer
        {
            self.link
                .tell(Call::Dump, &self.shared.dump.of_ended(tracer).samples);
        }
        Ok(())
    }

    /// Sends all that has gathered, and fetches orders.
    pub fn poll(&mut self) -> Result<Orders, Refused> {
        let mut progress = Progress::default();
        self.send_spare(&mut progress);
        for ring in &self.shared.rings {
            ring.swap(&mut self.spare);
            self.send_spare(&mut progress);
        }
        self.console.send(1);
        // Those of the boot are kept for whoever has the job.
        if self.shared.job.get().is_some() {
            for notice in self.counters.take_notices() {
                self.link.tell(Call::Notice(notice), &[]);
            }
        }
        progress.totals = self.counters.totals();
        progress.time_ns = self.shared.clock.now_ns();
        Ok(self
            .shared
            .orders
            .update(self.link.ask(Call::Poll(progress), &[])?))
    }

    fn send_spare(&mut self, progress: &mut Progress) {
        let batch = &mut self.spare;
        if !batch.samples.is_empty() {
            if let Some(tracer) = &mut self.tracer {
                self.kernel_code.capture(Samples(&batch.samples), tracer);
            }
            self.link.tell(Call::Samples, &batch.samples);
            batch.samples.clear();
        }
        progress.pauses_ns.append(&mut batch.pauses_ns);
        progress.tally += std::mem::take(&mut batch.tally);
    }

    fn pass_input(&mut self, waiting: bool) -> Result<(), Refused> {
        match &mut self.input {
            Input::Agent(port) if waiting => port.with_peer(|peer| peer.receive(&[])),
            Input::Agent(_) => {}
            Input::Console { port, typed } => {
                if waiting && typed.is_empty() {
                    self.link
                        .0
                        .call(Call::ConsoleInput, &[], &mut |more| typed.extend(more))?;
                }
                if !typed.is_empty() {
                    typed.drain(..port.send(typed));
                }
            }
        }
        Ok(())
    }
}
