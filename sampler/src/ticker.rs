//! When a sampling timer is due.

use pmu::event::Rings;
use simulator::Culprit;

use crate::TimerSpec;

/// The slowest guest tick, at `HZ=100`. A phase that wanders this far meets every part of it.
const PHASE_SPAN_NS: u64 = 10_000_000;

/// A reason to take a sample now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Firing {
    pub event: u16,
    /// In any other ring, the sample is filtered out.
    pub rings: Rings,
    pub weight: u64,
    pub late_ns: u64,
    /// Earlier firings that came and went unserved.
    pub missed: u64,
    /// It came due while the vCPU was not executing the guest's code.
    pub found_the_host: bool,
    /// The instruction that the sample is of, if not the one at which the vCPU has stopped.
    pub culprit: Option<Culprit>,
}

/// Fires once in each interval, at a phase that takes a random walk.
///
/// The rate is exact, yet no timer can lock step with the guest's tick or a periodic workload.
pub struct Ticker {
    spec: TimerSpec,
    /// The end of the interval whose tick is next.
    interval_end_ns: u64,
    /// How long before that end the tick is due. It stays below `span_ns`.
    phase_ns: u64,
    span_ns: u64,
    /// What has been postponed beyond whole intervals.
    postponed_ns: u64,
    random: fastrand::Rng,
}

impl Ticker {
    pub fn new(spec: TimerSpec, seed: u64) -> Self {
        let span_ns = spec.interval_ns.min(PHASE_SPAN_NS);
        let random = fastrand::Rng::with_seed(seed);
        Self {
            spec,
            interval_end_ns: u64::MAX,
            phase_ns: 0,
            span_ns,
            postponed_ns: 0,
            random,
        }
    }

    pub fn start(&mut self, now_ns: u64) {
        self.interval_end_ns = now_ns + self.spec.interval_ns;
        self.phase_ns = self.random.u64(..self.span_ns);
    }

    pub fn due_ns(&self) -> u64 {
        self.interval_end_ns - self.phase_ns
    }

    /// Takes time that was not the guest's out of the interval. Returns how many ticks that has cost.
    pub fn postpone(&mut self, ns: u64) -> u64 {
        self.interval_end_ns += ns;
        let postponed_ns = self.postponed_ns + ns;
        self.postponed_ns = postponed_ns % self.spec.interval_ns;
        postponed_ns / self.spec.interval_ns
    }

    /// Drops the ticks that are due, and returns their number.
    pub fn skip(&mut self, now_ns: u64) -> u64 {
        self.fire(now_ns).map_or(0, |firing| 1 + firing.missed)
    }

    /// Serves the newest tick that is due, if any is.
    pub fn fire(&mut self, now_ns: u64) -> Option<Firing> {
        let late_ns = now_ns.checked_sub(self.due_ns())?;
        let missed = late_ns / self.spec.interval_ns;
        self.interval_end_ns += (missed + 1) * self.spec.interval_ns;

        // Steps of a quarter span keep ticks apart; reflecting at the ends keeps phases uniform.
        let reach = self.span_ns / 4;
        let stepped = (self.phase_ns + self.random.u64(..=2 * reach)).abs_diff(reach);
        self.phase_ns = stepped.min(2 * (self.span_ns - 1) - stepped);
        let TimerSpec {
            event,
            rings,
            interval_ns,
            ..
        } = self.spec;
        Some(Firing {
            event,
            rings,
            weight: interval_ns,
            late_ns,
            missed,
            found_the_host: false,
            culprit: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn started(interval_ns: u64) -> Ticker {
        let mut ticker = Ticker::new(
            TimerSpec {
                event: 0,
                interval_ns,
                rings: Rings::Both,
                every_vcpu: true,
            },
            1,
        );
        ticker.start(0);
        ticker
    }

    fn punctual_ticks(interval_ns: u64, count: usize) -> Vec<u64> {
        let mut ticker = started(interval_ns);
        let mut tick = || {
            let due = ticker.due_ns();
            assert_eq!(ticker.fire(due - 1), None);
            assert_eq!(ticker.fire(due).map(|firing| firing.missed), Some(0));
            due
        };
        (0..count).map(|_| tick()).collect()
    }

    #[test]
    fn each_interval_has_one_tick_and_none_crowds_the_last() {
        let ticks = punctual_ticks(MS, 10_000);
        for (interval, tick) in (0..).zip(&ticks) {
            assert_eq!((tick - 1) / MS, interval);
        }
        assert!(ticks.windows(2).all(|pair| pair[1] - pair[0] >= MS * 3 / 4));
    }

    #[test]
    fn a_timer_at_the_guests_own_rate_meets_every_part_of_its_tick() {
        for interval in [4 * MS, 20 * MS] {
            let mut quarters = [0; 4];
            for tick in punctual_ticks(interval, 100_000) {
                quarters[usize::try_from(tick % (4 * MS) / MS).unwrap()] += 1;
            }
            assert!(
                quarters
                    .iter()
                    .all(|count| (18_000..32_000).contains(count)),
                "{quarters:?}"
            );
        }
    }

    #[test]
    fn postponements_add_up_to_whole_ticks() {
        let mut ticker = started(MS);
        let due_ns = ticker.due_ns();
        let lost = [4, 4, 4, 29].map(|tenths| ticker.postpone(tenths * MS / 10));
        assert_eq!(lost, [0, 0, 1, 3]);
        assert_eq!(ticker.due_ns(), due_ns + 41 * MS / 10);
    }

    #[test]
    fn ticks_that_pass_unserved_are_counted() {
        let mut ticker = started(MS);
        let late_ns = 3 * MS + 5;
        let firing = ticker.fire(ticker.due_ns() + late_ns);
        assert_eq!(
            firing,
            Some(Firing {
                event: 0,
                rings: Rings::Both,
                weight: MS,
                late_ns,
                missed: 3,
                found_the_host: false,
                culprit: None,
            })
        );
        assert_eq!((ticker.due_ns() - 1) / MS, 4);
    }
}
