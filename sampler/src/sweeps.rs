//! When to sweep the threads that are not running, and how much time each sweep stands for.

use guest_walker::VirtAddr;

use crate::ring::Batch;
use crate::tracer::Tracer;
use crate::{Machine, SampleHeader, TimerSpec};

/// Sweeps are this many times their length apart, unless that is more than a few of the timer's intervals.
const USUAL_SPACING: u64 = 50;
const FEW_INTERVALS: u64 = 4;
/// Those over very many threads are this many.
const LEAST_SPACING: u64 = 5;

pub struct Sweeps {
    timer: TimerSpec,
    /// The start of measuring that the times are for.
    started_for: Option<u64>,
    last_ns: u64,
    due_ns: u64,
    random: fastrand::Rng,
    threads: Vec<VirtAddr>,
}

impl Sweeps {
    pub fn new(timer: TimerSpec, seed: u64) -> Self {
        Self {
            timer,
            started_for: None,
            last_ns: 0,
            due_ns: 0,
            random: fastrand::Rng::with_seed(seed),
            threads: Vec::new(),
        }
    }

    pub fn due_ns(&self) -> Option<u64> {
        self.started_for.map(|_| self.due_ns)
    }

    /// The weight of the sweep that is due, if one is. Threads sleep on while it is late.
    fn begin(&mut self, from: Option<u64>, now_ns: u64) -> Option<u64> {
        if let Some(from_ns) = from.filter(|_| from != self.started_for) {
            self.last_ns = from_ns;
            self.plan_next(0);
        }
        self.started_for = from;
        self.due_ns().filter(|&due_ns| now_ns >= due_ns)?;
        Some(now_ns - std::mem::replace(&mut self.last_ns, now_ns))
    }

    /// A sweep can hold the guest up, and so set the phase of a loop. A random gap forgets that.
    fn plan_next(&mut self, length_ns: u64) {
        let interval_ns = self.timer.interval_ns;
        let usual_ns = (length_ns * USUAL_SPACING).clamp(interval_ns, FEW_INTERVALS * interval_ns);
        let mean_ns = usual_ns.max(length_ns * LEAST_SPACING);
        self.due_ns = self.last_ns + mean_ns / 2 + self.random.u64(..=mean_ns);
    }

    /// Samples every sleeping thread, if that is due.
    pub fn sweep(&mut self, tracer: &mut Tracer<impl Machine>, into: &mut Batch) {
        let shared = tracer.shared;
        let time_ns = shared.machine.now_ns();
        let Some(weight) = self.begin(shared.measure_from_ns(), time_ns) else {
            return;
        };
        let (event, late_ns) = (self.timer.event, time_ns - self.due_ns);
        let stamp = |header| SampleHeader {
            time_ns,
            event,
            weight,
            late_ns,
            ..header
        };
        shared.machine.refresh();
        tracer.walker.threads(&shared.machine, &mut self.threads);
        (self.threads.iter()).for_each(|&thread| tracer.sweep_thread(thread, stamp, into));
        self.plan_next(shared.machine.now_ns() - time_ns);
    }
}

#[cfg(test)]
mod tests {
    use pmu::event::Rings;

    use super::*;

    const TIMER: TimerSpec = TimerSpec {
        event: 0,
        interval_ns: 1000,
        rings: Rings::Both,
        every_vcpu: true,
    };

    /// The time and weight of each sweep in 10 ms.
    fn run(length_ns: u64) -> Vec<(u64, u64)> {
        let mut sweeps = Sweeps::new(TIMER, 1);
        sweeps.begin(Some(0), 0);
        let next = || {
            let due_ns = sweeps.due_ns().filter(|&it| it < 10_000_000)?;
            let weight = sweeps.begin(Some(0), due_ns)?;
            sweeps.plan_next(length_ns);
            Some((due_ns, weight))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_late_sweep_stands_for_all_that_it_missed_and_a_pause_for_nothing() {
        let mut sweeps = Sweeps::new(TIMER, 1);
        assert_eq!(sweeps.begin(Some(0), 0), None);
        assert_eq!(sweeps.begin(Some(0), 4000), Some(4000));
        assert_eq!((sweeps.begin(None, 90_000), sweeps.due_ns()), (None, None));
        assert_eq!(sweeps.begin(Some(100_000), 101_500), Some(1500));
    }

    #[test]
    fn longer_sweeps_are_fewer_and_stand_for_the_same_time() {
        for (length_ns, expected) in [(1, 10_000), (40, 5000), (100, 2500), (4000, 500)] {
            let sweeps = run(length_ns);
            assert!(
                sweeps.len().abs_diff(expected) < expected / 20,
                "{length_ns}"
            );
            assert_eq!(
                sweeps.iter().map(|it| it.1).sum::<u64>(),
                sweeps.last().unwrap().0
            );
        }
    }

    #[test]
    fn they_keep_step_with_no_loop() {
        let sweeps = run(100);
        for period_ns in [800, 1000, 4000, 7950, 8000] {
            let in_first_third = sweeps.iter().filter(|it| it.0 % period_ns < period_ns / 3);
            let weight: u64 = in_first_third.map(|it| it.1).sum();
            assert!(
                weight.abs_diff(3_333_333) < 300_000,
                "{period_ns}: {weight}"
            );
        }
    }
}
