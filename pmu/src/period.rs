//! When a counter that vmprof samples on overflows, and how its period follows the event's rate.

use serde::{Deserialize, Serialize};

use crate::event::MIN_INTERVAL_NS;
use crate::feed::scale;

/// Where an event's rate is unknown, sampling by frequency starts here and adapts.
const FIRST_PERIOD: u64 = 10_000;
/// How many samples a fixed period is judged on, so that one burst does not raise it.
const JUDGED_SAMPLES: u64 = 32;

/// How often to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Period {
    /// `-c`.
    Events(u64),
    /// `-F`: per second of running time.
    Hertz(u64),
}

/// A sample that is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overflow {
    /// The position of its [`crate::Request`].
    pub request: usize,
    /// The period that has just ended.
    pub weight: u64,
    /// How long the vCPU ran on after the overflow.
    pub late_ns: u64,
    /// Whole periods that passed meanwhile, and get no sample.
    pub missed: u64,
}

/// Events, and the running time in which they came.
#[derive(Clone, Copy, Default)]
struct Span {
    events: u64,
    ns: u64,
}

impl Span {
    fn add(&mut self, events: u64, ns: u64) {
        self.events = self.events.saturating_add(events);
        self.ns = self.ns.saturating_add(ns);
    }

    fn events_in(self, ns: u64) -> u64 {
        scale(ns, self.events, self.ns)
    }
}

enum Adaptation {
    /// The source is a clock, so the period is right from the start.
    None,
    /// Follow the event's rate so as to sample at this interval.
    Interval { ns: u64, recent: Span },
    /// Keep the period unless it proves too short.
    Floor { samples: u64, judged: Span },
}

/// Puts each overflow at a random place in its period. Exact stops at a fixed period would keep step
/// with a loop, and meet the same instruction of it each time.
pub struct Scatter {
    random: fastrand::Rng,
    /// What follows the overflow in its period.
    rest: u64,
}

impl Scatter {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { random, rest: 0 }
    }

    /// Drops what is left of the present period.
    pub fn restart(&mut self) {
        self.rest = 0;
    }

    /// The events from the last overflow to that of the next period, which must not be empty.
    pub fn gap(&mut self, period: u64) -> u64 {
        let before = std::mem::replace(&mut self.rest, self.random.u64(..period));
        before.saturating_add(period - self.rest)
    }
}

pub(crate) struct Sampler {
    period: u64,
    /// From the last overflow to the next.
    gap: u64,
    scatter: Option<Scatter>,
    /// Events past the last overflow that came before its sample.
    carried: u64,
    since_sample: Span,
    adaptation: Adaptation,
    pub was_raised: bool,
}

impl Sampler {
    pub fn new(asked: Period, events_in: impl Fn(u64) -> Option<u64>) -> Self {
        let (period, was_raised, adaptation) = match asked {
            Period::Events(events) => match events_in(MIN_INTERVAL_NS) {
                Some(floor) => (events.max(floor), events < floor, Adaptation::None),
                None => {
                    let (samples, judged) = Default::default();
                    (events, false, Adaptation::Floor { samples, judged })
                }
            },
            Period::Hertz(hertz) => {
                let asked_ns = 1_000_000_000 / hertz.max(1);
                let (ns, recent) = (asked_ns.max(MIN_INTERVAL_NS), Span::default());
                match events_in(ns) {
                    Some(period) => (period, asked_ns < ns, Adaptation::None),
                    None => (
                        FIRST_PERIOD,
                        asked_ns < ns,
                        Adaptation::Interval { ns, recent },
                    ),
                }
            }
        };
        Self {
            period: period.max(1),
            gap: period.max(1),
            scatter: None,
            carried: 0,
            since_sample: Span::default(),
            adaptation,
            was_raised,
        }
    }

    pub fn scattered(mut self) -> Self {
        // A fixed seed keeps deterministic runs so.
        self.scatter = Some(Scatter::new(1));
        self.place_overflow();
        self
    }

    fn place_overflow(&mut self) {
        self.gap = (self.scatter.as_mut()).map_or(self.period, |it| it.gap(self.period));
    }

    pub fn add(&mut self, events: u64, ns: u64) {
        self.since_sample.add(events, ns);
    }

    fn progress(&self) -> u64 {
        self.carried.saturating_add(self.since_sample.events)
    }

    pub fn until_overflow(&self) -> u64 {
        self.gap.saturating_sub(self.progress())
    }

    pub fn overflow(&mut self, request: usize) -> Option<Overflow> {
        let excess = self.progress().checked_sub(self.gap)?;
        let span = std::mem::take(&mut self.since_sample);
        let overflow = Overflow {
            request,
            weight: self.period,
            late_ns: scale(excess, span.ns, span.events),
            missed: excess / self.period,
        };
        self.adapt(span);
        self.place_overflow();
        self.carried = (excess % overflow.weight).min(self.gap - 1);
        Some(overflow)
    }

    fn adapt(&mut self, span: Span) {
        match &mut self.adaptation {
            Adaptation::None => {}
            Adaptation::Interval { ns, recent } => {
                // The past fades by a quarter with each sample.
                recent.events -= recent.events / 4;
                recent.ns -= recent.ns / 4;
                recent.add(span.events, span.ns);
                self.period = recent.events_in(*ns).max(1);
            }
            Adaptation::Floor { samples, judged } => {
                *samples += 1;
                judged.add(span.events, span.ns);
                if *samples == JUDGED_SAMPLES {
                    let floor = std::mem::take(judged).events_in(MIN_INTERVAL_NS);
                    self.was_raised = floor > self.period;
                    self.period = self.period.max(floor);
                    *samples = 0;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds an event that comes three times a nanosecond, and is noticed 1 µs after it overflows.
    fn sample(sampler: &mut Sampler, count: u64) -> Overflow {
        let mut next = || {
            let events = sampler.until_overflow() + 3_000;
            sampler.since_sample.add(events, events / 3);
            sampler.overflow(0).unwrap()
        };
        (0..count).map(|_| next()).last().unwrap()
    }

    #[test]
    fn a_frequency_finds_its_period() {
        let last = sample(&mut Sampler::new(Period::Hertz(1_000), |_| None), 20);
        assert!(last.weight.abs_diff(3_000_000) < 3_000, "{last:?}");
        assert_eq!((last.late_ns, last.missed), (1_000, 0));
    }

    #[test]
    fn only_too_short_a_period_is_raised() {
        let mut short = Sampler::new(Period::Events(1), |_| None);
        assert_eq!(sample(&mut short, JUDGED_SAMPLES).missed, 3_000);
        assert!(short.was_raised);
        assert!(sample(&mut short, 1).weight.abs_diff(600_000) < 600);

        let mut long = Sampler::new(Period::Events(700_000), |_| None);
        assert_eq!(sample(&mut long, 4 * JUDGED_SAMPLES).weight, 700_000);
        assert!(!long.was_raised);
    }
}
