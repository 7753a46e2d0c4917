//! Samples of the threads that are not running, walked from the control thread.

use guest_walker::{Options, Sleeper, TaskState};

use super::{Batch, Shared, Ticker, Tracer};
use crate::protocol::{Mode, SampleHeader, TimerSpec};

/// A sweep over very many threads is followed by this many times its length in rest.
const REST_FACTOR: u64 = 4;

impl Tracer<'_> {
    /// The tasks that wait for something, without the kernel's threads that just have no work.
    pub(super) fn find_sleepers(&mut self, into: &mut Vec<Sleeper>) {
        into.clear();
        self.walker.sleeping_tasks(&self.shared.ram, into);
        into.retain(|sleeper| {
            !sleeper.task.kernel_thread
                || matches!(sleeper.state, TaskState::Blocked | TaskState::Runnable)
        });
    }

    /// Adds a sample of `sleeper` to `into`, or returns `None` if it ran during the walk.
    pub(super) fn describe_sleeper(
        &mut self,
        sleeper: &Sleeper,
        options: Options,
        stamp: impl FnOnce(SampleHeader) -> SampleHeader,
        into: &mut Batch,
    ) -> Option<()> {
        let Shared { ram, code, .. } = self.shared;
        let end =
            self.walker
                .walk_sleeping(ram, sleeper, options, &mut &*code, &mut self.frames)?;
        let mode = match sleeper.state {
            TaskState::Runnable => Mode::Runnable,
            TaskState::Blocked => Mode::Blocked,
            _ => Mode::Sleeping,
        };
        let header = SampleHeader {
            mode,
            ..SampleHeader::of(Some(&sleeper.task))
        };
        into.push(stamp(header), &self.frames, end);
        Some(())
    }
}

pub struct SleeperSampler {
    ticker: Ticker,
    /// The [`crate::protocol::Orders::measure_from_ns`] that the ticker was started for.
    started_for: Option<u64>,
    rest_until_ns: u64,
    /// The agent sleeps through every run, and is no part of it.
    skip_init: bool,
    sleepers: Vec<Sleeper>,
}

impl SleeperSampler {
    pub fn new(timer: TimerSpec, seed: u64, skip_init: bool) -> Self {
        let ticker = Ticker::new(timer, seed);
        Self {
            ticker,
            started_for: None,
            rest_until_ns: 0,
            skip_init,
            sleepers: Vec::new(),
        }
    }

    pub fn due_ns(&self) -> Option<u64> {
        self.started_for
            .map(|_| self.ticker.due_ns().max(self.rest_until_ns))
    }

    /// Samples every sleeping thread, if that is due.
    pub fn sweep(&mut self, tracer: &mut Tracer, into: &mut Batch) {
        let Shared { clock, orders, .. } = tracer.shared;
        let time_ns = clock.now_ns();
        let from = orders.measure_from_ns();
        if let Some(from_ns) = from.filter(|_| from != self.started_for) {
            self.ticker.start(from_ns);
        }
        self.started_for = from;
        if self.due_ns().is_none_or(|due_ns| time_ns < due_ns) {
            return;
        }
        let Some(firing) = self.ticker.fire(time_ns) else {
            return;
        };
        // Threads sleep on while this thread is late, so a late sweep stands for all that time.
        let weight = firing.weight * (1 + firing.missed);
        let (event, late_ns) = (firing.event, firing.late_ns);

        tracer.find_sleepers(&mut self.sleepers);
        for sleeper in &self.sleepers {
            if self.skip_init && sleeper.task.pid == 1 || !tracer.is_target(Some(&sleeper.task)) {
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
        let now_ns = clock.now_ns();
        self.rest_until_ns = now_ns + (now_ns - time_ns) * REST_FACTOR;
    }
}
