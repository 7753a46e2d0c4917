//! Joins the vCPUs' readings with the agent's reports, into totals and intervals.

use std::collections::VecDeque;

use agent::protocol::CpuCounts;
use protocol::{Reading, Totals};

/// The agent is ahead of the vCPUs by an interval or two, unless the guest lies.
const MAX_WAITING_REPORTS: usize = 1024;

pub const TIMES: [&str; 4] = ["run", "idle", "paused", "stolen"];
pub const EXITS: [&str; 5] = ["kick", "port", "mmio", "msr_read", "msr_write"];

/// What was counted on one vCPU or on several, over some time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// By column. `None` where the agent has not reported.
    pub events: Vec<Option<u64>>,
    /// In the order of [`TIMES`].
    pub times_ns: [u64; 4],
    /// In the order of [`EXITS`].
    pub exits: [u64; 5],
    pub pmis: u64,
}

impl Counts {
    pub fn sum(cpus: &[Self]) -> Self {
        let add = |sum: Self, next: Self| sum.combine(&next, u64::saturating_add);
        cpus.iter().cloned().reduce(add).unwrap_or_default()
    }

    fn combine(mut self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        for (own, other) in self.events.iter_mut().zip(&other.events) {
            *own = own.map(|own| operation(own, other.unwrap_or(0)));
        }
        let own = self
            .times_ns
            .iter_mut()
            .chain(&mut self.exits)
            .chain([&mut self.pmis]);
        for (own, other) in own.zip(
            other
                .times_ns
                .iter()
                .chain(&other.exits)
                .chain([&other.pmis]),
        ) {
            *own = operation(*own, *other);
        }
        self
    }
}

pub struct Interval {
    /// From the command's start.
    pub end_ns: u64,
    pub cpus: Vec<Counts>,
}

pub struct Ledger {
    counters: usize,
    interval_ns: Option<u64>,
    has_agent: bool,
    /// By vCPU, the readings of intervals that have not been given out.
    waiting: Vec<VecDeque<Reading>>,
    last: Vec<Option<Reading>>,
    started_ns: u64,
    /// The agent's reports with their times, from the one that the last interval used.
    reports: VecDeque<(u64, Vec<CpuCounts>)>,
    /// Cumulative, at the end of the last interval that was given out.
    given: Interval,
}

impl Ledger {
    pub fn new(vcpus: u8, counters: usize, interval_ns: Option<u64>, has_agent: bool) -> Self {
        let vcpus = usize::from(vcpus);
        Self {
            counters,
            interval_ns,
            has_agent,
            waiting: vec![VecDeque::new(); vcpus],
            last: vec![None; vcpus],
            started_ns: 0,
            reports: VecDeque::new(),
            given: Interval {
                end_ns: 0,
                cpus: vec![Counts::default(); vcpus],
            },
        }
    }

    pub fn start(&mut self, time_ns: u64) {
        self.started_ns = time_ns;
    }

    pub fn add_totals(&mut self, totals: Vec<Totals>) {
        for ((totals, waiting), last) in totals
            .into_iter()
            .zip(&mut self.waiting)
            .zip(&mut self.last)
        {
            waiting.extend(totals.intervals);
            *last = totals.last.or(last.take());
        }
    }

    pub fn add_report(&mut self, time_ns: u64, mut cpus: Vec<CpuCounts>) {
        if self.reports.len() == MAX_WAITING_REPORTS {
            self.reports.pop_front();
        }
        // A vCPU that the guest never brought up has counted nothing.
        cpus.resize(self.last.len(), CpuCounts::default());
        cpus.shrink_to_fit();
        self.reports
            .push_back((time_ns.saturating_sub(self.started_ns), cpus));
    }

    /// The next interval, once both sides have reported it.
    pub fn next_interval(&mut self) -> Option<Interval> {
        let middle_ns = self.given.end_ns + self.interval_ns? / 2;
        let is_reported = self
            .reports
            .back()
            .is_some_and(|(time_ns, _)| *time_ns >= middle_ns);
        (is_reported || !self.has_agent).then(|| self.take_interval())?
    }

    /// What is left when the run has ended, so that the intervals add up to the totals.
    pub fn last_intervals(&mut self, elapsed_ns: u64) -> Vec<Interval> {
        let mut intervals: Vec<_> = std::iter::from_fn(|| self.take_interval()).collect();
        if let (Some(_), Some(cpus)) = (self.interval_ns, self.totals()) {
            intervals.push(self.advance(Interval {
                end_ns: elapsed_ns.max(self.given.end_ns),
                cpus,
            }));
        }
        intervals
    }

    /// By vCPU. `None` until all have stopped.
    pub fn totals(&self) -> Option<Vec<Counts>> {
        let readings: Option<Vec<_>> = self.last.iter().cloned().collect();
        Some(self.join(readings?, self.reports.back()))
    }

    pub fn coverage(&self) -> Vec<f64> {
        let least = |counter: usize| {
            let shares = self
                .last
                .iter()
                .flatten()
                .map(|reading| reading.counts[counter].1);
            shares.fold(1.0, f64::min)
        };
        (0..self.counters).map(least).collect()
    }

    fn take_interval(&mut self) -> Option<Interval> {
        let interval_ns = self
            .interval_ns
            .filter(|_| self.waiting.iter().all(|it| !it.is_empty()))?;
        let end_ns = self.given.end_ns + interval_ns;
        // The agent's timer is its own, so its report nearest to the interval's end is taken.
        let distance = |(time_ns, _): &(u64, _)| time_ns.abs_diff(end_ns);
        while self.reports.len() > 1 && distance(&self.reports[1]) <= distance(&self.reports[0]) {
            self.reports.pop_front();
        }
        let readings = self
            .waiting
            .iter_mut()
            .filter_map(VecDeque::pop_front)
            .collect();
        let cpus = self.join(readings, self.reports.front());
        Some(self.advance(Interval { end_ns, cpus }))
    }

    fn advance(&mut self, cumulative: Interval) -> Interval {
        let before = std::mem::replace(&mut self.given, cumulative);
        let pairs = self.given.cpus.iter().zip(&before.cpus);
        let cpus = pairs.map(|(now, before)| now.clone().combine(before, u64::saturating_sub));
        Interval {
            end_ns: self.given.end_ns,
            cpus: cpus.collect(),
        }
    }

    fn join(&self, readings: Vec<Reading>, report: Option<&(u64, Vec<CpuCounts>)>) -> Vec<Counts> {
        let join_one = |(cpu, reading): (usize, Reading)| {
            let mut events: Vec<_> = reading
                .counts
                .iter()
                .map(|&(count, _)| Some(count))
                .chain(reading.kernel_events.iter().copied().map(Some))
                .collect();
            if self.has_agent {
                let guest = report.map(|(_, cpus)| cpus[cpu]);
                events.extend([
                    guest.map(|it| it.context_switches),
                    guest.map(|it| it.page_faults),
                ]);
            }
            let exits = reading.exits;
            Counts {
                events,
                times_ns: [
                    reading.run_ns,
                    reading.idle_ns,
                    reading.paused_ns,
                    reading.stolen_ns,
                ],
                exits: [
                    exits.kick,
                    exits.port,
                    exits.mmio,
                    exits.msr_read,
                    exits.msr_write,
                ],
                pmis: reading.pmis,
            }
        };
        readings.into_iter().enumerate().map(join_one).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(count: u64) -> Reading {
        Reading {
            counts: vec![(count, 1.0)],
            ..Reading::default()
        }
    }

    fn switches(context_switches: u64) -> Vec<CpuCounts> {
        vec![CpuCounts {
            context_switches,
            page_faults: 0,
        }]
    }

    #[test]
    fn intervals_wait_for_the_agent_and_add_up_to_the_totals() {
        let mut ledger = Ledger::new(1, 1, Some(100), true);
        ledger.start(5_000);
        ledger.add_totals(vec![Totals {
            intervals: [10, 30, 60].map(reading).into(),
            ..Totals::default()
        }]);
        assert!(ledger.next_interval().is_none());

        // The agent misses the second interval.
        ledger.add_report(5_103, switches(1));
        let mut intervals = vec![ledger.next_interval().unwrap()];
        assert!(ledger.next_interval().is_none());
        ledger.add_report(5_304, switches(5));
        ledger.add_report(5_340, switches(7));
        ledger.add_totals(vec![Totals {
            last: Some(reading(65)),
            ..Totals::default()
        }]);
        intervals.extend(ledger.last_intervals(340));

        let rows = intervals
            .iter()
            .map(|it| (it.end_ns, it.cpus[0].events[0], it.cpus[0].events[1]));
        let expected = [(100, 10, 1), (200, 20, 0), (300, 30, 4), (340, 5, 2)];
        assert!(rows.eq(expected.map(|(end, count, switches)| (end, Some(count), Some(switches)))));
        assert_eq!(
            ledger.totals().unwrap()[0].events,
            [Some(65), Some(7), Some(0)]
        );
    }
}
