//! Samples one vCPU, on that vCPU's thread.

use std::io;

use crate::dump::DUMP_OPTIONS;
use crate::hooks::Purpose;
use crate::host_time::HostTime;
use crate::kernel_events::VcpuEvents;
use crate::ring::Ring;
use crate::ticker::Ticker;
use crate::tracer::Tracer;
use crate::{Absence, Firing, Machine, SampleHeader, Sampler, StoppedVcpu, Work};

/// Each run of the vCPU takes these calls, in order:
///
/// 1. Before it: [`obey`](Self::obey), [`set_countdowns`](Self::set_countdowns),
///    [`end_pause`](Self::end_pause), [`resume`](Self::resume) and [`set_alarm`](Self::set_alarm). The
///    caller's own work may come between them.
/// 2. After it: [`exited`](Self::exited).
/// 3. If a kick ended it: [`obey`](Self::obey) and [`kicked`](Self::kicked).
/// 4. If a port access did: [`accessed_port`](Self::accessed_port).
pub struct VcpuSampler<'a, M> {
    cpu: u8,
    shared: &'a Sampler<M>,
    ring: &'a Ring,
    tracer: Option<Tracer<'a, M>>,
    host_time: Option<HostTime>,
    /// Whether this is one of the vCPUs to sample.
    sampled: bool,
    tickers: Vec<Ticker>,
    events: VcpuEvents,
    firings: Vec<Firing>,
    measuring: bool,
    /// When to start measuring, if that is yet to come.
    start_ns: Option<u64>,
    exited_at_ns: u64,
    /// When the present stop began, if a sample was taken in it.
    sampled_at_ns: Option<u64>,
    /// However slow sampling is, the guest runs until then.
    undisturbed_until_ns: u64,
    dumps_answered: u32,
}

impl<'a, M: Machine> VcpuSampler<'a, M> {
    pub fn new(shared: &'a Sampler<M>, cpu: u8) -> Self {
        Self {
            cpu,
            shared,
            ring: &shared.rings[usize::from(cpu)],
            tracer: Tracer::new(shared),
            host_time: None,
            sampled: false,
            tickers: Vec::new(),
            events: VcpuEvents::default(),
            firings: Vec::new(),
            measuring: false,
            start_ns: None,
            exited_at_ns: 0,
            sampled_at_ns: None,
            undisturbed_until_ns: 0,
            dumps_answered: 0,
        }
    }

    /// Takes up what [`Sampler::set_plan`] has set.
    pub fn follow_plan(&mut self) -> io::Result<()> {
        let (plan, cpu) = (self.shared.plan(), self.cpu);
        self.sampled = plan.cpus.contains(&cpu);
        let is_first = plan.cpus.first() == Some(&cpu);
        self.tickers = (plan.timers.iter())
            .filter(|timer| is_first || timer.every_vcpu && self.sampled)
            .map(|&timer| Ticker::new(timer, plan.seed_for(timer.event, cpu)))
            .collect();
        if let Some(longest_ns) = plan.longest_stop_ns.filter(|_| !self.tickers.is_empty()) {
            let alarm = (!plan.keep_idle).then(|| self.shared.machine.alarm());
            self.host_time = Some(HostTime::new(longest_ns, alarm.transpose()?));
        }
        self.events = VcpuEvents::new(plan, cpu);
        self.tracer.iter_mut().for_each(Tracer::reserve_frames);
        Ok(())
    }

    /// Has the [`CodeRegister`](crate::CodeRegister) asked about all code again.
    pub fn forget_code(&mut self) {
        self.tracer = Tracer::new(self.shared);
        self.tracer.iter_mut().for_each(Tracer::reserve_frames);
    }

    /// Starts or stops as [`Sampler::measure_from`] has said. Returns whether it now measures.
    pub fn obey(&mut self) -> bool {
        self.start_ns = None;
        match self.shared.measure_from_ns() {
            None => self.measuring = false,
            Some(_) if self.measuring => {}
            Some(from_ns) => match self.shared.machine.now_ns() {
                now_ns if now_ns < from_ns => self.start_ns = Some(from_ns),
                now_ns => {
                    self.tickers.iter_mut().for_each(|it| it.start(now_ns));
                    self.measuring = true;
                }
            },
        }
        self.measuring
    }

    /// Has the kernel's events counted just while it measures.
    pub fn set_countdowns(&mut self, vcpu: &mut impl StoppedVcpu) {
        if !self.events.is_set_for(self.measuring)
            && self.shared.hooks.get().is_some()
            && let Some(tracer) = &mut self.tracer
        {
            self.events.set_for(self.measuring, tracer, &vcpu.state());
        }
    }

    /// How often each of the plan's kernel events has occurred on this vCPU while it measured.
    pub fn kernel_event_counts(&self) -> Vec<u64> {
        self.events.counts(&self.shared.machine).collect()
    }

    /// Takes the stack of an event or a waker, if the access was a detour's exit.
    pub fn accessed_port(&mut self, vcpu: &mut impl StoppedVcpu) -> Option<()> {
        let (shared, time_ns) = (self.shared, self.exited_at_ns);
        let (hooks, tracer, state) = (shared.hooks.get()?, self.tracer.as_mut()?, vcpu.state());
        let (header, mut batch) = match hooks.purpose_at(state.registers.rip)? {
            Purpose::Wakeup => (
                tracer.describe_waker(self.cpu, &state)?,
                self.ring.filling(),
            ),
            Purpose::Event(number) => {
                let weight = self.events.overflow(number, &shared.machine, time_ns)?;
                let spec = &shared.plan().kernel_events[usize::from(number)];
                let header = (vcpu.work() != Work::Held)
                    .then(|| tracer.describe_event(self.cpu, &state, spec.kind, time_ns))
                    .flatten();
                let mut batch = self.ring.filling();
                batch.tally.taken += 1;
                batch.tally.filtered += u64::from(header.is_none());
                let header = SampleHeader {
                    event: spec.event,
                    weight,
                    ..header?
                };
                (header, batch)
            }
        };
        batch.push(SampleHeader { time_ns, ..header }, &tracer.stack);
        (self.ring).wait_for_room(&mut batch, || shared.machine.hurry());
        batch.push_pause(shared.machine.now_ns() - time_ns);
        Some(())
    }

    /// Notes how long a sample has kept the vCPU stopped, if one has.
    pub fn end_pause(&mut self) {
        if let Some(sampled_at_ns) = self.sampled_at_ns.take() {
            let now_ns = self.shared.machine.now_ns();
            self.ring.filling().push_pause(now_ns - sampled_at_ns);
            self.undisturbed_until_ns = now_ns + self.shared.plan().min_run_ns;
        }
    }

    /// Returns when the vCPU is to be kicked next.
    pub fn resume(&mut self) -> Option<u64> {
        if !self.measuring {
            return self.start_ns;
        }
        if let Some(host) = &mut self.host_time {
            let ticks = host.resume(&mut self.tickers, self.shared.machine.now_ns());
            self.ring.filling().tally.host_ticks += ticks;
            if host.is_asleep() {
                return None;
            }
        }
        let due_ns = self.tickers.iter().map(Ticker::due_ns).min()?;
        Some(due_ns.max(self.undisturbed_until_ns))
    }

    /// Comes last before a run, since the alarm counts the thread's work.
    pub fn set_alarm(&mut self) -> io::Result<()> {
        self.host_time.as_mut().map_or(Ok(()), HostTime::set_alarm)
    }

    /// Comes first after a run. Returns the time, which any sample in this stop gets.
    pub fn exited(&mut self) -> u64 {
        self.exited_at_ns = self.shared.machine.now_ns();
        if let Some(host) = self.host_time.as_mut().filter(|host| host.is_asleep()) {
            let ticks = host.wake(&mut self.tickers, self.exited_at_ns);
            let tally = &mut self.ring.filling().tally;
            tally.taken += ticks;
            tally.idle += ticks;
        }
        self.exited_at_ns
    }

    /// Takes a sample for each timer that is due, and for each of a counter's `overflows`.
    pub fn kicked<V: StoppedVcpu>(
        &mut self,
        vcpu: &mut V,
        overflows: impl Iterator<Item = Firing>,
    ) -> Result<(), V::Error> {
        let now_ns = self.exited_at_ns;
        self.firings.clear();
        self.firings.extend(overflows);
        if self.measuring {
            self.fire_tickers(now_ns, vcpu.work());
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
        self.shared.dump.answer(&mut self.dumps_answered, |batch| {
            tracer.describe(self.cpu, &vcpu.state(), DUMP_OPTIONS, batch);
        });
        Ok(())
    }

    /// Takes the place of [`kicked`](Self::kicked) for a vCPU that is left alone.
    pub fn pass_ticks(&mut self, absence: Absence) {
        let now_ns = self.exited_at_ns;
        let ticks: u64 = self.tickers.iter_mut().map(|it| it.skip(now_ns)).sum();
        let tally = &mut self.ring.filling().tally;
        match absence {
            Absence::Idle => (tally.taken, tally.idle) = (tally.taken + ticks, tally.idle + ticks),
            Absence::AtHostsWork => tally.host_ticks += ticks,
        }
    }

    /// Keeps the state in which the vCPU has ended, for a dump.
    pub fn finished(&mut self, vcpu: &mut impl StoppedVcpu) {
        let last = (self.cpu, vcpu.state());
        self.shared.dump.last_states.lock().push(last);
    }

    fn fire_tickers(&mut self, now_ns: u64, work: Work) {
        let first = self.firings.len();
        (self.firings).extend(self.tickers.iter_mut().filter_map(|it| it.fire(now_ns)));
        if let Some(host) = &mut self.host_time {
            let armed_ns = now_ns.saturating_sub(self.undisturbed_until_ns);
            host.judge(&mut self.firings[first..], armed_ns);
        }
        for tick in &mut self.firings[first..] {
            tick.found_the_host |= work == Work::Hosts;
        }
    }
}
