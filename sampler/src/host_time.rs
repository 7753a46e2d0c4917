//! Keeps the host's own work out of one vCPU's ticks, on a clock that counts the instructions of both.

use std::io;

use crate::Alarm;
use crate::ticker::{Firing, Ticker};

/// How long a vCPU's thread takes to fall asleep, and then to wake and reach the guest.
const SLEEP_AND_WAKE_NS: u64 = 12_000;
const BUCKET_NS: u64 = 128;
/// How much longer than usual a stop may take, and still be of the guest.
const SLACK_NS: u64 = 4 * BUCKET_NS;
/// The counts are halved after this many stops, so that they follow a change. Until then they are
/// too few to judge by.
const WINDOW: u64 = 32;

/// How long the vCPU has lately taken from a tick to its stop. From the guest's code that is nearly
/// always the same, and from KVM's it is longer by whatever KVM had yet to do.
struct Stops {
    longest_ns: u64,
    counts: Vec<u8>,
    seen: u64,
    limit_ns: u64,
}

impl Stops {
    fn new(longest_ns: u64) -> Self {
        Self {
            longest_ns,
            counts: (0..=longest_ns / BUCKET_NS).map(|_| 0).collect(),
            seen: 0,
            limit_ns: longest_ns,
        }
    }

    fn is_slow(&mut self, stop_ns: u64) -> bool {
        let bucket = usize::try_from(stop_ns / BUCKET_NS).ok();
        if let Some(count) = bucket.and_then(|bucket| self.counts.get_mut(bucket)) {
            *count += 1;
            self.seen += 1;
            if self.seen.is_multiple_of(WINDOW) {
                let usual = (1..).zip(&self.counts).max_by_key(|(_, count)| **count);
                self.limit_ns = usual.map_or(0, |(end, _)| end * BUCKET_NS) + SLACK_NS;
                self.counts.iter_mut().for_each(|count| *count /= 2);
            }
        }
        stop_ns > self.limit_ns
    }
}

pub struct HostTime {
    stops: Stops,
    /// Tells when a halted vCPU has woken. To kick it at every tick meanwhile would take the emulator
    /// as long as the sleep itself. `None` if idle samples are wanted.
    alarm: Option<Box<dyn Alarm>>,
    is_asleep: bool,
    /// When the guest last ran, if a sample has stopped it.
    interrupted_at_ns: Option<u64>,
}

impl HostTime {
    pub fn new(longest_stop_ns: u64, alarm: Option<Box<dyn Alarm>>) -> Self {
        Self {
            stops: Stops::new(longest_stop_ns),
            alarm,
            is_asleep: false,
            interrupted_at_ns: None,
        }
    }

    /// Marks the ticks that did not meet the guest's code, which shows in how long the vCPU took to
    /// stop. The timer was held back until `armed_ns` ago.
    pub fn judge(&mut self, ticks: &mut [Firing], armed_ns: u64) {
        for tick in ticks {
            tick.found_the_host = self.stops.is_slow(tick.late_ns.min(armed_ns));
        }
    }

    /// A sample was taken at `now_ns`, so much later than it was due.
    pub fn sampled(&mut self, now_ns: u64, late_ns: u64, is_idle: bool) {
        self.is_asleep = is_idle && self.alarm.is_some();
        self.interrupted_at_ns =
            (!is_idle).then(|| now_ns.saturating_sub(late_ns.min(self.stops.longest_ns)));
    }

    /// Whether the next run needs no timer for its ticks.
    pub fn is_asleep(&self) -> bool {
        self.is_asleep
    }

    pub fn set_alarm(&mut self) -> io::Result<()> {
        let alarm = self.alarm.as_mut().filter(|_| self.is_asleep);
        alarm.map_or(Ok(()), |alarm| alarm.start(SLEEP_AND_WAKE_NS))
    }

    /// Ends a sleep, at any exit. Returns the number of ticks in it.
    pub fn wake(&mut self, tickers: &mut [Ticker], now_ns: u64) -> u64 {
        self.is_asleep = false;
        // An alarm that rings on costs only kicks.
        let _ = self.alarm.as_mut().map(|alarm| alarm.stop());
        tickers.iter_mut().map(|ticker| ticker.skip(now_ns)).sum()
    }

    /// Takes the stop that now ends out of `tickers`. Returns the number of ticks in it.
    ///
    /// A sample's own stop follows each tick and meets none, so the timers stand still for that.
    pub fn resume(&mut self, tickers: &mut [Ticker], now_ns: u64) -> u64 {
        let stop_ns = (self.interrupted_at_ns.take()).map_or(0, |at_ns| now_ns - at_ns);
        let tickers = tickers.iter_mut().filter(|_| !self.is_asleep);
        tickers
            .map(|ticker| ticker.postpone(stop_ns) + ticker.skip(now_ns))
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_stop_is_learnt_among_slow_ones_and_followed_when_it_changes() {
        let mut stops = Stops::new(8000);
        assert_eq!([7000, 9000].map(|ns| stops.is_slow(ns)), [false, true]);
        for usual_ns in [3500, 5000, 3500] {
            for round in 0..2 * WINDOW {
                stops.is_slow(usual_ns + round % 3);
                stops.is_slow(usual_ns + round * 997 % 4000);
            }
            let slow = [0, 400, 700].map(|more_ns| stops.is_slow(usual_ns + more_ns));
            assert_eq!(slow, [false, false, true]);
        }
    }
}
