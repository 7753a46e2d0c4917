//! Follows one vCPU: tells its sampler and its counters of each run, and keeps its timer set.

use sampler::{VcpuSampler, Work};
use vmm::{
    BoxedError, ExitReason, GeneralProtection, KickTimer, MonotonicTime, StoppedVcpu, VcpuObserver,
};

use crate::PortHook;
use crate::counters::VcpuCounters;
use crate::guest::Guest;
use crate::probes::Probes;
use crate::shared::Shared;
use crate::stopped::{Sampled, cpu_state};
use crate::turns::Turns;

pub struct Observer<'a> {
    shared: &'a Shared,
    sampler: VcpuSampler<'a, Guest>,
    counters: VcpuCounters<'a>,
    probes: Probes<'a>,
    turns: Option<Turns>,
    port_hook: Option<&'a dyn PortHook>,
    last_exit: Option<ExitReason>,
    exited_at_ns: u64,
    has_job: bool,
    timer: KickTimer,
    timer_set_for: Option<MonotonicTime>,
}

impl<'a> Observer<'a> {
    pub fn new(
        cpu: u8,
        shared: &'a Shared,
        counters: VcpuCounters<'a>,
        probes: Probes<'a>,
        turns: Option<Turns>,
        port_hook: Option<&'a dyn PortHook>,
    ) -> vmm::Result<Self> {
        Ok(Self {
            shared,
            sampler: VcpuSampler::new(&shared.sampler, cpu),
            counters,
            probes,
            turns,
            port_hook,
            last_exit: None,
            exited_at_ns: 0,
            has_job: false,
            timer: KickTimer::new()?,
            timer_set_for: None,
        })
    }

    fn after_port_access(&mut self, vcpu: &mut StoppedVcpu) {
        if self.shared.sampler.is_at_exit(vcpu.registers().0.rip) {
            let work = self.probes.threads_work();
            self.sampler.accessed_port(&mut Sampled(vcpu, work));
        } else {
            (self.port_hook.into_iter()).for_each(|hook| hook.after_port_access(vcpu));
            self.probes.after_port_access(vcpu);
        }
    }

    /// Takes up the job once there is one, and starts or stops measuring.
    fn obey_orders(&mut self) -> Result<(), BoxedError> {
        if !self.has_job
            && let Some(job) = self.shared.job.get()
        {
            self.has_job = true;
            self.sampler.follow_plan()?;
            self.counters.open(&job.counters)?;
        }
        self.counters
            .set_measuring(self.has_job && self.sampler.obey());
        Ok(())
    }
}

impl VcpuObserver for Observer<'_> {
    fn entering(&mut self, vcpu: &mut StoppedVcpu) -> Result<(), BoxedError> {
        if self.last_exit == Some(ExitReason::Port) {
            self.after_port_access(vcpu);
        }
        self.shared.gate.pass(|| cpu_state(vcpu).registers);
        self.obey_orders()?;
        self.sampler
            .set_countdowns(&mut Sampled(vcpu, Work::Guests));
        self.probes.entering(vcpu);
        self.sampler.end_pause();
        if let Some(turns) = &mut self.turns
            && self.last_exit == Some(ExitReason::Kick)
        {
            self.counters.waited_for_cpu(turns.pass_on()?);
        }
        let tick = (self.sampler.resume()).map(|time_ns| self.shared.clock.at(time_ns));
        (self.counters).entering(vcpu, || self.sampler.kernel_event_counts())?;

        let deadline = tick.into_iter().chain(self.counters.deadline()).min();
        if deadline != self.timer_set_for {
            self.timer.set(deadline)?;
            self.timer_set_for = deadline;
        }
        Ok(self.sampler.set_alarm()?)
    }

    fn exited(&mut self, reason: ExitReason) {
        self.last_exit = Some(reason);
        self.exited_at_ns = self.sampler.exited();
        self.counters.exited(reason);
    }

    fn kicked(&mut self, vcpu: &mut StoppedVcpu) -> Result<(), BoxedError> {
        // A timer that has fired must be set again, even for the same deadline.
        let now = self.shared.clock.at(self.exited_at_ns);
        self.timer_set_for.take_if(|deadline| *deadline <= now);
        self.obey_orders()?;
        self.counters.collect(vcpu);
        let overflows = std::iter::from_fn(|| self.counters.next_overflow());
        let work = self.probes.work(vcpu);
        Ok(self.sampler.kicked(&mut Sampled(vcpu, work), overflows)?)
    }

    fn read_msr(&mut self, vcpu: &mut StoppedVcpu, index: u32) -> Result<u64, GeneralProtection> {
        self.counters.read_msr(vcpu, index)
    }

    fn write_msr(
        &mut self,
        vcpu: &mut StoppedVcpu,
        index: u32,
        value: u64,
    ) -> Result<(), GeneralProtection> {
        self.counters.write_msr(vcpu, index, value)
    }

    fn finished(&mut self, vcpu: &mut StoppedVcpu) {
        (self.counters).finished(vcpu, self.sampler.kernel_event_counts());
        self.sampler.finished(&mut Sampled(vcpu, Work::Guests));
    }
}
