//! The sampler's work while the vCPUs run: emptying their rings, and walking sleeping tasks.

use guest_walker::{HookError, Registers};
use runtimes::{Site, SiteKey};

use crate::dump::DUMP_OPTIONS;
use crate::hooks::Refusal;
use crate::kernel_code::KernelCodeCapture;
use crate::ring::Batch;
use crate::sweeps::Sweeps;
use crate::tracer::Tracer;
use crate::{CpuState, Machine, RING_BYTES, Sampler, Samples, SeenProcess, Tally};

/// With the longest names, they take no more bytes than a ring.
const SITES_AT_ONCE: usize = 256;
const PROCESSES_AT_ONCE: usize = 64;

/// Where samples go.
pub trait Sink {
    /// Comes before the first sample whose leaf is in this function.
    fn kernel_code(&mut self, module: u32, offset: u64, code: &[u8]);

    /// Comes before the first sample that has one of them.
    fn sites(&mut self, sites: Vec<(SiteKey, Site)>);

    /// Comes before their samples.
    fn processes(&mut self, processes: Vec<SeenProcess>);

    fn samples(&mut self, samples: Samples);

    /// What each vCPU and each waiting task is doing.
    fn dump(&mut self, samples: Samples);
}

pub struct Gatherer<'a, M> {
    shared: &'a Sampler<M>,
    tracer: Option<Tracer<'a, M>>,
    sweeps: Option<Sweeps>,
    kernel_code: KernelCodeCapture,
    /// Holds sleepers' samples, and is then swapped with each ring.
    spare: Batch,
}

impl<'a, M: Machine> Gatherer<'a, M> {
    pub fn new(shared: &'a Sampler<M>) -> Self {
        Self {
            shared,
            tracer: Tracer::new(shared),
            sweeps: None,
            kernel_code: KernelCodeCapture::default(),
            spare: Batch::default(),
        }
    }

    /// Takes up what [`Sampler::set_plan`] has set.
    pub fn follow_plan(&mut self) {
        let plan = self.shared.plan();
        self.sweeps = (plan.sleepers).map(|timer| Sweeps::new(timer, plan.seed));
    }

    /// While [`Sampler::lacks_detours`], this is to be tried with all vCPUs held at `cpus`.
    pub fn install_detours(&mut self, cpus: &[Registers]) -> Result<(), Refusal> {
        let tracer = self
            .tracer
            .as_mut()
            .ok_or(Refusal::Kernel(HookError::NoRoom))?;
        tracer.install_detours(cpus)
    }

    /// When to call [`Self::sweep`] at the latest.
    pub fn sweep_due_ns(&self) -> Option<u64> {
        self.sweeps.as_ref()?.due_ns()
    }

    /// Samples every sleeping thread, if that is due.
    pub fn sweep(&mut self) {
        if let (Some(sweeps), Some(tracer)) = (&mut self.sweeps, &mut self.tracer) {
            sweeps.sweep(tracer, &mut self.spare);
        }
    }

    /// Whether the next sweep might find no room, unless [`Self::gather`] comes first.
    pub fn has_swept_much(&self) -> bool {
        self.spare.samples.len() > RING_BYTES / 8
    }

    /// Gives `sink` all samples since the last call. Returns their tally, and how long each kept its
    /// vCPU stopped.
    pub fn gather(&mut self, sink: &mut impl Sink) -> (Tally, Vec<u32>) {
        let (mut tally, mut pauses_ns) = (Tally::default(), Vec::new());
        let mut empty = |batch: &mut Batch| {
            if let Some(tracer) = self.tracer.as_mut().filter(|_| !batch.samples.is_empty()) {
                let found = |module, offset, code: &[u8]| sink.kernel_code(module, offset, code);
                self.kernel_code
                    .capture(Samples(&batch.samples), tracer, found);
                send_sites(self.shared, sink);
                let processes = std::mem::take(&mut *self.shared.seen_processes.lock());
                (processes.chunks(PROCESSES_AT_ONCE)).for_each(|it| sink.processes(it.to_vec()));
                sink.samples(Samples(&batch.samples));
                batch.samples.clear();
            }
            pauses_ns.append(&mut batch.pauses_ns);
            tally += std::mem::take(&mut batch.tally);
        };
        empty(&mut self.spare);
        for ring in &self.shared.rings {
            ring.swap(&mut self.spare);
            empty(&mut self.spare);
        }
        (tally, pauses_ns)
    }

    /// Gives `sink` a dump.
    pub fn dump_running(&mut self, sink: &mut impl Sink) {
        if let Some(tracer) = &mut self.tracer {
            dump_with_sleepers(self.shared.dump.ask(&self.shared.machine), tracer, sink);
        }
    }

    /// What a vCPU that the caller has stopped is doing, for [`Samples`].
    pub fn describe_vcpu(&mut self, cpu: u8, state: &CpuState) -> Vec<u8> {
        if let Some(tracer) = &mut self.tracer {
            tracer.describe(cpu, state, DUMP_OPTIONS, &mut self.spare);
        }
        self.spare.samples.drain(..).collect()
    }

    /// The same for every thread that is on no vCPU, even the kernel's that have no work.
    pub fn describe_sleepers(&mut self) -> Vec<u8> {
        let (mut threads, mut described) = (Vec::new(), Vec::new());
        if let Some(tracer) = &mut self.tracer {
            let machine = &self.shared.machine;
            machine.refresh();
            tracer.walker.threads(machine, &mut threads);
            for &thread in &threads {
                // Another try finds a thread that woke meanwhile in its next sleep.
                (0..3).find_map(|_| {
                    let sleeper = tracer.walker.sleeper_at(machine, thread)?;
                    tracer.describe_sleeper(&sleeper, DUMP_OPTIONS, |it| it, &mut self.spare)
                });
                described.append(&mut self.spare.samples);
            }
        }
        described
    }

    /// Gives `sink` the sites that those two have met.
    pub fn send_sites(&self, sink: &mut impl Sink) {
        send_sites(self.shared, sink);
    }

    /// As [`VcpuSampler::forget_code`](crate::VcpuSampler::forget_code).
    pub fn forget_code(&mut self) {
        self.tracer = Tracer::new(self.shared);
    }

    /// Gives `sink` a dump, once the vCPUs have [`finished`](crate::VcpuSampler::finished).
    pub fn dump_ended(&mut self, sink: &mut impl Sink) {
        if let Some(tracer) = &mut self.tracer {
            let mut batch = Batch::default();
            for (cpu, state) in self.shared.dump.last_states.lock().iter() {
                tracer.describe(*cpu, state, DUMP_OPTIONS, &mut batch);
            }
            dump_with_sleepers(batch, tracer, sink);
        }
    }
}

fn send_sites(shared: &Sampler<impl Machine>, sink: &mut impl Sink) {
    let mut sites = std::mem::take(&mut *shared.new_sites.lock());
    while !sites.is_empty() {
        sink.sites(sites.split_off(sites.len().saturating_sub(SITES_AT_ONCE)));
    }
}

fn dump_with_sleepers(mut batch: Batch, tracer: &mut Tracer<impl Machine>, sink: &mut impl Sink) {
    let mut sleepers = Vec::new();
    tracer.find_sleepers(&mut sleepers);
    for sleeper in &sleepers {
        // One that ran meanwhile is not stuck, and is left out.
        tracer.describe_sleeper(sleeper, DUMP_OPTIONS, |header| header, &mut batch);
    }
    send_sites(tracer.shared, sink);
    sink.dump(Samples(&batch.samples));
}
