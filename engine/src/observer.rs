//! Follows one vCPU: keeps its timer set, and samples it when a timer or a counter says so.

use vmm::{
    BoxedError, ExitReason, GeneralProtection, KickTimer, MonotonicTime, StoppedVcpu, VcpuObserver,
};

use crate::PortHook;
use crate::counters::VcpuCounters;
use crate::sampling::{Firing, HostTime, Shared, Ticker, Tracer};
use crate::turns::Turns;

pub struct Observer<'a> {
    cpu: u8,
    shared: &'a Shared,
    counters: VcpuCounters<'a>,
    turns: Option<Turns>,
    host_time: Option<HostTime>,
    port_hook: Option<&'a dyn PortHook>,
    last_exit: Option<ExitReason>,
    exited_at_ns: u64,
    has_job: bool,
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
        turns: Option<Turns>,
        port_hook: Option<&'a dyn PortHook>,
    ) -> vmm::Result<Self> {
        Ok(Self {
            cpu,
            shared,
            counters,
            turns,
            host_time: None,
            port_hook,
            last_exit: None,
            exited_at_ns: 0,
            has_job: false,
            tracer: Tracer::new(shared),
            sampled: false,
            tickers: Vec::new(),
            firings: Vec::new(),
            measuring: false,
            timer: KickTimer::new()?,
            timer_set_for: None,
            sampled_at_ns: None,
            undisturbed_until_ns: 0,
            dumps_answered: 0,
        })
    }

    /// Sets up this vCPU's timers and counters, once there is a job.
    fn take_job(&mut self) -> Result<(), BoxedError> {
        let Some(job) = self.shared.job.get().filter(|_| !self.has_job) else {
            return Ok(());
        };
        let (sampling, cpu) = (&job.sampling, self.cpu);
        self.has_job = true;
        self.sampled = sampling.cpus.contains(&cpu);
        self.tickers = (sampling.timers.iter())
            .filter(|timer| {
                if timer.every_vcpu {
                    self.sampled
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
        self.host_time = (sampling
            .longest_stop_ns
            .filter(|_| !self.tickers.is_empty()))
        .map(|longest_ns| HostTime::new(longest_ns, sampling.keep_idle))
        .transpose()?;
        self.tracer.iter_mut().for_each(Tracer::reserve_frames);
        Ok(self.counters.open(&job.counters)?)
    }

    fn fire_tickers(&mut self, now_ns: u64) {
        let first = self.firings.len();
        (self.firings).extend(self.tickers.iter_mut().filter_map(|it| it.fire(now_ns)));
        if let Some(host) = &mut self.host_time {
            let armed_ns = now_ns.saturating_sub(self.undisturbed_until_ns);
            host.judge(&mut self.firings[first..], armed_ns);
        }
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
        let Shared { clock, rings, .. } = self.shared;
        if let Some(hook) = self
            .port_hook
            .filter(|_| self.last_exit == Some(ExitReason::Port))
        {
            hook.after_port_access(vcpu);
        }
        self.shared.gate.pass();
        self.take_job()?;
        let start_ns = self.obey_orders();
        if let Some(sampled_at_ns) = self.sampled_at_ns.take() {
            let now_ns = clock.now_ns();
            rings[usize::from(self.cpu)]
                .filling()
                .push_pause(now_ns - sampled_at_ns);
            self.undisturbed_until_ns = now_ns + self.shared.sampling().min_run_ns;
        }
        if let Some(turns) = &mut self.turns
            && self.last_exit == Some(ExitReason::Kick)
        {
            self.counters.waited_for_cpu(turns.pass_on()?);
        }
        if let Some(host) = self.host_time.as_mut().filter(|_| self.measuring) {
            let ticks = host.resume(&mut self.tickers, clock.now_ns());
            rings[usize::from(self.cpu)].filling().tally.host_ticks += ticks;
        }
        self.counters.entering(vcpu)?;

        let is_asleep = self.host_time.as_ref().is_some_and(HostTime::is_asleep);
        let own = start_ns
            .or_else(|| self.next_tick_ns().filter(|_| !is_asleep))
            .map(|time_ns| clock.at(time_ns));
        let deadline = own.into_iter().chain(self.counters.deadline()).min();
        if deadline != self.timer_set_for {
            self.timer.set(deadline)?;
            self.timer_set_for = deadline;
        }
        Ok((self.host_time.as_mut()).map_or(Ok(()), HostTime::set_alarm)?)
    }

    fn exited(&mut self, reason: ExitReason) {
        self.last_exit = Some(reason);
        self.exited_at_ns = self.shared.clock.now_ns();
        self.counters.exited(reason);
        if let Some(host) = &mut self.host_time {
            let ticks = host.wake(&mut self.tickers, self.exited_at_ns);
            let mut batch = self.shared.rings[usize::from(self.cpu)].filling();
            batch.tally.taken += ticks;
            batch.tally.idle += ticks;
        }
    }

    fn kicked(&mut self, vcpu: &mut StoppedVcpu) -> Result<(), BoxedError> {
        let now_ns = self.exited_at_ns;
        // A timer that has fired must be set again, even for the same deadline.
        self.timer_set_for
            .take_if(|deadline| *deadline <= self.shared.clock.at(now_ns));
        self.take_job()?;
        self.obey_orders();
        self.counters.kicked(vcpu)?;

        self.firings.clear();
        self.firings
            .extend(std::iter::from_fn(|| self.counters.next_overflow()));
        if self.measuring {
            self.fire_tickers(now_ns);
        }
        let Some(tracer) = &mut self.tracer else {
            return Ok(());
        };
        if self.sampled && !self.firings.is_empty() {
            let is_idle = tracer.sample(self.cpu, vcpu, now_ns, &self.firings)?;
            self.sampled_at_ns = Some(now_ns);
            if let Some(host) = &mut self.host_time {
                host.sampled(now_ns, self.firings[0].late_ns, is_idle);
            }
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
