//! One vCPU's part in what vmprof does inside the guest's kernel: following threads, and seeding.

use parking_lot::{Mutex, MutexGuard};
use protocol::Notice;
use sampler::Work;
use vmm::StoppedVcpu;

use crate::counters::Counters;
use crate::randomness::Randomness;
use crate::shared::Shared;
use crate::threads::ThreadCounter;
use crate::{Ram, cpu_state};

pub struct Probes<'a> {
    cpu: u8,
    shared: &'a Shared,
    counters: &'a Counters,
    is_seated: bool,
}

impl<'a> Probes<'a> {
    pub fn new(cpu: u8, shared: &'a Shared, counters: &'a Counters) -> Self {
        Self {
            cpu,
            shared,
            counters,
            is_seated: false,
        }
    }

    pub fn entering(&mut self, vcpu: &mut StoppedVcpu) {
        self.seize_randomness(vcpu);
        if !self.is_seated {
            self.count_threads(vcpu);
        }
        self.threads().into_iter().for_each(|mut it| it.read());
    }

    pub fn after_port_access(&self, vcpu: &mut StoppedVcpu) {
        if let Some(mut randomness) = self.randomness() {
            randomness.after_port_access(vcpu);
        }
    }

    pub fn work(&self, vcpu: &mut StoppedVcpu) -> Work {
        let rip = vcpu.registers().0.rip;
        let has_resumed = self.randomness().is_some_and(|it| it.has_just_resumed(rip));
        if has_resumed || self.shared.sampler.is_at_exit(rip) {
            Work::Hosts
        } else {
            self.threads_work()
        }
    }

    pub fn threads_work(&self) -> Work {
        if self.threads().is_some_and(|it| it.is_held(self.cpu)) {
            Work::Held
        } else {
            Work::Guests
        }
    }

    fn threads(&self) -> Option<MutexGuard<'a, ThreadCounter>> {
        Some(self.shared.threads.get()?.as_ref()?.lock())
    }

    fn randomness(&self) -> Option<MutexGuard<'a, Randomness>> {
        Some(self.shared.randomness.get()?.as_ref()?.lock())
    }

    /// The vCPU that tells of the command's start does this before it lets the command go.
    fn seize_randomness(&self, vcpu: &mut StoppedVcpu) {
        let Shared { sampler, .. } = self.shared;
        let seed = self.shared.job.get().and_then(|job| job.seed);
        let (Some(seed), pid @ 1..) = (seed, sampler.command_pid()) else {
            return;
        };
        self.shared.randomness.get_or_init(|| {
            let (ram, cpu) = (
                Ram(sampler.machine().ram.0.clone()),
                cpu_state(vcpu).registers,
            );
            let kernel = self.shared.kernel.clone();
            let seized = kernel.and_then(|it| Randomness::seize(ram, it, &cpu, seed, pid));
            if seized.is_none() {
                self.counters.notify(Notice::UnknownGenerator);
            }
            seized.map(Mutex::new)
        });
    }

    fn count_threads(&mut self, vcpu: &mut StoppedVcpu) {
        let Shared { sampler, job, .. } = self.shared;
        let events = job.get().map_or(&[][..], |job| &job.counters.exact);
        if events.is_empty() || !self.shared.orders.counts_threads() {
            return;
        }
        let cpu = cpu_state(vcpu).registers;
        self.shared.threads.get_or_init(|| {
            let (board, kernel) = (self.shared.board?, self.shared.kernel.clone()?);
            let counter = ThreadCounter::start(board, sampler.clone(), kernel, events, &cpu)?;
            // The other vCPUs have yet to say which threads they run.
            sampler.machine().running.kick_all();
            Some(Mutex::new(counter))
        });
        (self.threads().into_iter()).for_each(|mut it| it.seat(self.cpu, &cpu));
        self.is_seated = true;
    }
}
