//! Joins one KVM vCPU to its counters: times its runs, and carries its MSR accesses and NMIs.

use std::io;
use std::time::Duration;

use nix::time::ClockId;
use pmu::model::Fault;
use pmu::{Platform, Request, VcpuPmu};
use protocol::{CounterSpec, Notice, Reading};
use sampler::Firing;
use simulator::Board;
use vmm::{BoxedError, ExitReason, GeneralProtection, MonotonicTime, StoppedVcpu, VcpuStats};

use super::Counters;
use super::accounts::{Accounts, Run};
use crate::stopped::Stopped;

#[derive(Debug, thiserror::Error)]
#[error("a counter failed: {0}")]
struct CounterFailed(io::Error);

pub struct VcpuCounters<'a> {
    shared: &'a Counters,
    cpu: u8,
    pmu: VcpuPmu,
    requests: &'a [(u16, Request)],
    clock: RunClock,
    accounts: Option<Accounts>,
    measuring: bool,
    deadline: Option<MonotonicTime>,
    /// How long the last run was, until the PMU has been told.
    uncollected_ns: Option<u64>,
    /// From a method that cannot fail. It ends the run before the next entry.
    failure: Option<io::Error>,
}

impl<'a> VcpuCounters<'a> {
    /// Must be called on that vCPU's thread.
    pub fn new(
        shared: &'a Counters,
        cpu: u8,
        vcpu: &StoppedVcpu,
        board: Option<&'static Board>,
    ) -> Result<Self, BoxedError> {
        let spec = &shared.spec;
        let platform = Platform {
            sources: spec.sources.clone(),
            tsc_khz: vcpu.tsc_khz()?,
            kick_signal: vmm::kick_signal(),
            slow_exits: spec.slow_exits,
        };
        let model = shared.offer.as_ref().map(|offer| offer.model);
        let mut pmu = VcpuPmu::new(platform, model, &[])?;
        if let Some(board) = board {
            pmu.use_simulator(board, cpu);
        }
        Ok(Self {
            shared,
            cpu,
            pmu,
            requests: &[],
            clock: RunClock {
                stats: vcpu.stats(),
                ..RunClock::default()
            },
            accounts: None,
            measuring: false,
            deadline: None,
            uncollected_ns: None,
            failure: None,
        })
    }

    /// Opens vmprof's own counters.
    pub fn open(&mut self, spec: &'a CounterSpec) -> io::Result<()> {
        let requests: Vec<_> = spec.requests.iter().map(|(_, request)| *request).collect();
        self.pmu.add_requests(&requests)?;
        self.requests = &spec.requests;
        self.accounts = (spec.readings).map(|readings| Accounts::new(readings.interval_ns));
        // The halts of the boot are no part of the first reading.
        self.clock.halted_ns()?;
        self.pass_notices();
        Ok(())
    }

    /// vmprof's own counters stand still unless it is measuring. The guest's do not.
    pub fn set_measuring(&mut self, measuring: bool) {
        self.measuring = measuring;
    }

    /// So much of the present stop was spent without a host CPU.
    pub fn waited_for_cpu(&mut self, ns: u64) {
        if let Some(accounts) = &mut self.accounts {
            accounts.waited_for_cpu(ns);
        }
    }

    /// When the run that is about to start must be stopped.
    pub fn deadline(&self) -> Option<MonotonicTime> {
        self.deadline
    }

    pub fn next_overflow(&mut self) -> Option<Firing> {
        let overflow = self.pmu.next_overflow()?;
        self.pass_notices();
        let (event, request) = self.requests[overflow.request];
        Some(Firing {
            event,
            rings: request.rings,
            weight: overflow.weight,
            late_ns: overflow.late_ns,
            missed: overflow.missed,
            found_the_host: false,
            culprit: self.pmu.culprit(overflow.request),
        })
    }

    fn pass_notices(&mut self) {
        for notice in self.pmu.take_notices() {
            self.shared.notify(Notice::Counters(notice.clone()));
        }
    }

    fn time_run(&mut self, reason: ExitReason) -> io::Result<()> {
        let Some(run) = self.clock.stop(reason)? else {
            return Ok(());
        };
        if self.pmu.is_counting() {
            self.pmu.exited()?;
            self.uncollected_ns = Some(if run.entered { run.cpu_ns } else { 0 });
        }
        if let Some(accounts) = &mut self.accounts {
            accounts.exited(MonotonicTime::now(), reason, run, self.clock.halted_ns()?);
        }
        Ok(())
    }

    pub fn collect(&mut self, vcpu: &mut StoppedVcpu) {
        let Some(run_ns) = self.uncollected_ns.take() else {
            return;
        };
        let pmis = self.pmu.pmis();
        if let Err(error) = self.pmu.collect(run_ns, &mut Stopped(vcpu)) {
            self.failure = Some(error);
        }
        if self.pmu.pmis() != pmis {
            self.shared.totals[usize::from(self.cpu)].lock().pmis += 1;
            if let Some(accounts) = self.accounts.as_mut().filter(|_| self.measuring) {
                accounts.reading.pmis += 1;
            }
        }
    }

    fn access<T>(
        &mut self,
        vcpu: &mut StoppedVcpu,
        access: impl FnOnce(&mut VcpuPmu) -> Result<T, Fault>,
    ) -> Result<T, GeneralProtection> {
        let offer = self.shared.offer.as_ref().ok_or(GeneralProtection)?;
        if let Err(why) = offer.rewrite_rdpmc(vcpu) {
            self.shared.notify(Notice::NoGuestPmu(why.clone()));
            return Err(GeneralProtection);
        }
        self.collect(vcpu);
        let outcome = access(&mut self.pmu);
        self.pass_notices();
        outcome.map_err(|Fault| GeneralProtection)
    }

    fn reading(&self, kernel_events: Vec<u64>) -> Option<Reading> {
        let reading = self.accounts.as_ref()?.reading.clone();
        Some(Reading {
            counts: self.pmu.totals().collect(),
            kernel_events,
            ..reading
        })
    }

    /// Reports the intervals that have ended, and returns when the current one does.
    fn keep_accounts(&mut self, kernel_events: impl FnOnce() -> Vec<u64>) -> Option<MonotonicTime> {
        let accounts = self.accounts.as_mut()?;
        let ended = accounts.entering(MonotonicTime::now(), self.measuring);
        let interval_end = accounts.interval_end.filter(|_| self.measuring);
        if ended > 0 {
            let readings = std::iter::repeat_n(self.reading(kernel_events())?, ended);
            self.shared.totals[usize::from(self.cpu)]
                .lock()
                .intervals
                .extend(readings);
        }
        interval_end
    }

    /// `kernel_events` gives their counts so far.
    pub fn entering(
        &mut self,
        vcpu: &mut StoppedVcpu,
        kernel_events: impl FnOnce() -> Vec<u64>,
    ) -> Result<(), BoxedError> {
        self.collect(vcpu);
        if let Some(error) = self.failure.take() {
            return Err(CounterFailed(error).into());
        }
        let interval_end = self.keep_accounts(kernel_events);
        let run_for = self.pmu.start(self.measuring)?;
        // Clocks cost system calls, which a run with only timers should not pay.
        self.clock
            .start(self.pmu.is_counting() || self.accounts.is_some())?;
        let overflow = run_for.map(|time| MonotonicTime::now() + time);
        self.deadline = overflow.into_iter().chain(interval_end).min();
        Ok(())
    }

    pub fn exited(&mut self, reason: ExitReason) {
        if let Err(error) = self.time_run(reason) {
            self.failure = Some(error);
        }
    }

    pub fn read_msr(
        &mut self,
        vcpu: &mut StoppedVcpu,
        index: u32,
    ) -> Result<u64, GeneralProtection> {
        self.access(vcpu, |pmu| pmu.read_msr(index))
    }

    pub fn write_msr(
        &mut self,
        vcpu: &mut StoppedVcpu,
        index: u32,
        value: u64,
    ) -> Result<(), GeneralProtection> {
        self.access(vcpu, |pmu| pmu.write_msr(index, value))
    }

    pub fn finished(&mut self, vcpu: &mut StoppedVcpu, kernel_events: Vec<u64>) {
        self.collect(vcpu);
        self.shared.totals[usize::from(self.cpu)].lock().last = self.reading(kernel_events);
    }
}

/// Times a run by its thread's CPU time, which stands still while the vCPU is halted.
#[derive(Default)]
struct RunClock {
    stats: Option<VcpuStats>,
    started: Option<Duration>,
    /// KVM's count of exits when this run started, if the last one ended in a kick.
    exits: Option<u64>,
    halted_ns: u64,
}

impl RunClock {
    fn now() -> io::Result<Duration> {
        Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
    }

    fn start(&mut self, is_timed: bool) -> io::Result<()> {
        self.started = is_timed.then(Self::now).transpose()?;
        Ok(())
    }

    fn stop(&mut self, reason: ExitReason) -> io::Result<Option<Run>> {
        let exits_before = self.exits.take();
        let Some(started) = self.started else {
            return Ok(None);
        };
        let elapsed = Self::now()?.saturating_sub(started);
        if reason == ExitReason::Kick {
            self.exits = self.stats.as_ref().map(VcpuStats::exits).transpose()?;
        }
        Ok(Some(Run {
            cpu_ns: elapsed.as_nanos().try_into().unwrap_or(u64::MAX),
            entered: exits_before.is_none() || exits_before != self.exits,
        }))
    }

    /// Since the last call.
    fn halted_ns(&mut self) -> io::Result<Option<u64>> {
        let total = self.stats.as_ref().map(VcpuStats::halted_ns).transpose()?;
        Ok(total.map(|total| total.saturating_sub(std::mem::replace(&mut self.halted_ns, total))))
    }
}
