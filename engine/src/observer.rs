//! Follows one vCPU: keeps its timer set, and samples it when a timer or a counter says so.

use vmm::{
    BoxedError, ExitReason, GeneralProtection, KickTimer, MonotonicTime, StoppedVcpu, VcpuObserver,
};

use crate::counters::VcpuCounters;
use crate::sampling::{Firing, Shared, Ticker, Tracer};
use crate::stale_int3::Int3Rescue;

pub struct Observer<'a> {
    cpu: u8,
    shared: &'a Shared,
    counters: VcpuCounters<'a>,
    rescue: Option<&'a Int3Rescue>,
    stopped_at_port: bool,
    tracer: Option<Tracer<'a>>,
    /// Whether this is one of the vCPUs to sample.
    sampled: bool,
    tickers: Vec<Ticker>,
    firings: Vec<Firing>,
    measuring: bool,
    timer: KickTimer,
    timer_set_for: Option<MonotonicTime>,
    /// When the present stop began, if a sample was taken in it.
    sampled_at_ns: Option<u64>,
    /// However slow sampling is, the guest runs until then.
    undisturbed_until_ns: u64,
    dumps_answered: u32,
}

impl<'a> Observer<'a> {
    pub fn new(
        cpu: u8,
        shared: &'a Shared,
        counters: VcpuCounters<'a>,
        rescue: Option<&'a Int3Rescue>,
    ) -> vmm::Result<Self> {
        let sampling = &shared.sampling;
        let sampled = sampling.cpus.contains(&cpu);
        let tickers = (sampling.timers.iter())
            .filter(|timer| {
                if timer.every_vcpu {
                    sampled
                } else {
                    sampling.cpus.first() == Some(&cpu)
                }
            })
            .map(|&timer| {
                Ticker::new(
                    timer,
                    sampling.seed ^ (u64::from(timer.event) << 8 | u64::from(cpu)),
                )
            })
            .collect();
        Ok(Self {
            cpu,
            shared,
            counters,
            rescue,
            stopped_at_port: false,
            tracer: Tracer::new(shared),
            sampled,
            tickers,
            firings: Vec::new(),
            measuring: false,
            timer: KickTimer::new()?,
            timer_set_for: None,
            sampled_at_ns: None,
            undisturbed_until_ns: 0,
            dumps_answered: 0,
        })
    }

    /// Starts or stops measuring as ordered. Returns when to start, if that is yet to come.
    fn obey_orders(&mut self) -> Option<u64> {
        let from_ns = self.shared.orders.measure_from_ns();
        if from_ns.is_some() == self.measuring {
            return None;
        }
        if let Some(from_ns) = from_ns {
            let now_ns = self.shared.clock.now_ns();
            if now_ns < from_ns {
                return Some(from_ns);
            }
            self.tickers
                .iter_mut()
                .for_each(|ticker| ticker.start(now_ns));
        }
        self.measuring = from_ns.is_some();
        self.counters.set_measuring(self.measuring);
        None
    }

    fn next_tick_ns(&self) -> Option<u64> {
        let due_ns = self
            .tickers
            .iter()
            .map(Ticker::due_ns)
            .min()
            .filter(|_| self.measuring)?;
        Some(due_ns.max(self.undisturbed_until_ns))
    }
}

impl VcpuObserver for Observer<'_> {
    fn entering(&mut self, vcpu: &mut StoppedVcpu) -> Result<(), BoxedError> {
        let Shared {
            clock,
            rings,
            sampling,
            ..
        } = self.shared;
        if let Some(rescue) = self.rescue.filter(|_| self.stopped_at_port) {
            rescue.after_port_access(vcpu);
        }
        let start_ns = self.obey_orders();
        if let Some(sampled_at_ns) = self.sampled_at_ns.take() {
            let now_ns = clock.now_ns();
            rings[usize::from(self.cpu)]
                .filling()
                .push_pause(now_ns - sampled_at_ns);
            self.undisturbed_until_ns = now_ns + sampling.min_run_ns;
        }
        self.counters.entering(vcpu)?;

        let own = start_ns
            .or_else(|| self.next_tick_ns())
            .map(|time_ns| clock.at(time_ns));
        let deadline = own.into_iter().chain(self.counters.deadline()).min();
        if deadline != self.timer_set_for {
            self.timer.set(deadline)?;
            self.timer_set_for = deadline;
        }
        Ok(())
    }

    fn exited(&mut self, reason: ExitReason) {
        self.stopped_at_port = reason == ExitReason::Port;
        self.counters.exited(reason);
    }

    fn kicked(&mut self, vcpu: &mut StoppedVcpu) -> Result<(), BoxedError> {
        let now_ns = self.shared.clock.now_ns();
        // A timer that has fired must be set again, even for the same deadline.
        self.timer_set_for
            .take_if(|deadline| *deadline <= self.shared.clock.at(now_ns));
        self.obey_orders();
        self.counters.kicked(vcpu)?;

        self.firings.clear();
        self.firings
            .extend(std::iter::from_fn(|| self.counters.next_overflow()));
        if self.measuring {
            self.firings.extend(
                self.tickers
                    .iter_mut()
                    .filter_map(|ticker| ticker.fire(now_ns)),
            );
        }
        let Some(tracer) = &mut self.tracer else {
            return Ok(());
        };
        if self.sampled && !self.firings.is_empty() {
            tracer.sample(self.cpu, vcpu, now_ns, &self.firings)?;
            self.sampled_at_ns = Some(now_ns);
        }
        self.shared
            .dump
            .answer(&mut self.dumps_answered, self.cpu, vcpu, tracer);
        Ok(())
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
        self.counters.finished(vcpu);
        self.shared.dump.leave(self.cpu, vcpu);
    }
}
