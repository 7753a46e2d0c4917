//! Samples of the threads that are not running, walked while the guest runs on.

use guest_walker::{Options, Sleeper, TaskState};

use crate::ring::Batch;
use crate::ticker::Ticker;
use crate::tracer::{Code, Tracer};
use crate::{Firing, Machine, Mode, SampleHeader, TimerSpec};

/// A sweep over very many threads is followed by this many times its length in rest.
const REST_FACTOR: u64 = 4;

impl<M: Machine> Tracer<'_, M> {
    /// The tasks that wait for something, without the kernel's threads that just have no work.
    pub fn find_sleepers(&mut self, into: &mut Vec<Sleeper>) {
        into.clear();
        self.walker.sleeping_tasks(&self.shared.machine, into);
        into.retain(|sleeper| {
            !sleeper.task.kernel_thread
                || matches!(sleeper.state, TaskState::Blocked | TaskState::Runnable)
        });
    }

    /// Adds a sample of `sleeper` to `into`, or returns `None` if it ran during the walk.
    pub fn describe_sleeper(
        &mut self,
        sleeper: &Sleeper,
        options: Options,
        stamp: impl FnOnce(SampleHeader) -> SampleHeader,
        into: &mut Batch,
    ) -> Option<()> {
        let machine = &self.shared.machine;
        let end = self.walker.walk_sleeping_guided(
            machine,
            sleeper,
            options,
            &mut Code(machine),
            &mut self.runtimes.guide(machine, options.depth),
            &mut self.stack.frames,
        )?;
        self.finish_walk(end);
        let mode = match sleeper.state {
            TaskState::Runnable => Mode::Runnable,
            TaskState::Blocked => Mode::Blocked,
            _ => Mode::Sleeping,
        };
        let header = SampleHeader {
            mode,
            ..SampleHeader::of(Some(&sleeper.task))
        };
        into.push(stamp(header), &self.stack);
        Some(())
    }
}

pub struct SleeperSampler {
    ticker: Ticker,
    /// The start of measuring that the ticker was started for.
    started_for: Option<u64>,
    rest_until_ns: u64,
    sleepers: Vec<Sleeper>,
}

impl SleeperSampler {
    pub fn new(timer: TimerSpec, seed: u64) -> Self {
        let ticker = Ticker::new(timer, seed);
        Self {
            ticker,
            started_for: None,
            rest_until_ns: 0,
            sleepers: Vec::new(),
        }
    }

    pub fn due_ns(&self) -> Option<u64> {
        self.started_for
            .map(|_| self.ticker.due_ns().max(self.rest_until_ns))
    }

    /// The sweep that is due, if one is.
    fn fire(&mut self, from: Option<u64>, now_ns: u64) -> Option<Firing> {
        if let Some(from_ns) = from.filter(|_| from != self.started_for) {
            self.ticker.start(from_ns);
        }
        self.started_for = from;
        self.due_ns().filter(|&due_ns| now_ns >= due_ns)?;
        let firing = self.ticker.fire(now_ns)?;
        // Threads sleep on while this thread is late, so a late sweep stands for all that time.
        let weight = firing.weight * (1 + firing.missed);
        Some(Firing { weight, ..firing })
    }

    /// Samples every sleeping thread, if that is due.
    pub fn sweep(&mut self, tracer: &mut Tracer<impl Machine>, into: &mut Batch) {
        let shared = tracer.shared;
        let time_ns = shared.machine.now_ns();
        let Some(Firing {
            event,
            weight,
            late_ns,
            ..
        }) = self.fire(shared.measure_from_ns(), time_ns)
        else {
            return;
        };
        tracer.find_sleepers(&mut self.sleepers);
        for sleeper in &self.sleepers {
            let is_agent = shared.plan().init_is_agent && sleeper.task.pid == 1;
            if is_agent || !tracer.shared.is_target(&tracer.walker, Some(&sleeper.task)) {
                continue;
            }
            let stamp = |header| SampleHeader {
                time_ns,
                event,
                weight,
                late_ns,
                ..header
            };
            match tracer.describe_sleeper(sleeper, tracer.options(), stamp, into) {
                Some(()) => into.tally.taken += 1,
                None => into.tally.discarded_sleeping_walks += 1,
            }
        }
        let now_ns = shared.machine.now_ns();
        self.rest_until_ns = now_ns + (now_ns - time_ns) * REST_FACTOR;
    }
}

#[cfg(test)]
mod tests {
    use pmu::event::Rings;

    use super::*;

    #[test]
    fn a_late_sweep_stands_for_all_that_it_missed_and_a_pause_for_nothing() {
        let timer = TimerSpec {
            event: 0,
            interval_ns: 1000,
            rings: Rings::Both,
            every_vcpu: true,
        };
        let mut sleepers = SleeperSampler::new(timer, 1);
        assert_eq!(sleepers.fire(Some(0), 0), None);
        let late_ns = sleepers.due_ns().unwrap() + 3500;
        assert_eq!(sleepers.fire(Some(0), late_ns).unwrap().weight, 4000);

        assert_eq!(
            (sleepers.fire(None, 90_000), sleepers.due_ns()),
            (None, None)
        );
        assert_eq!(sleepers.fire(Some(100_000), 101_000).unwrap().weight, 1000);
    }
}
