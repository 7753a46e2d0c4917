//! Moves the agent's timestamps onto the engine's clock, which samples use.

use std::collections::VecDeque;

use agent::protocol::{FromAgent, Marking};

/// The two clocks may drift apart by one part in this many: the host's is slewed by NTP.
const DRIFT_DIVISOR: u64 = 10_000;
/// The offset in use moves by at most one part in this many, which no duration will notice.
const SLEW_DIVISOR: u64 = 1_000;
const MIN_SLEW_NS: u64 = 100_000_000;
/// Enough for a stamp that is an hour old when it arrives.
const MAX_SLEWS: usize = 1 << 16;

/// A message cannot arrive before it was stamped, so the least delayed one gives the offset.
///
/// The offset in use never jumps, and never changes for a time that has been translated. So stamps
/// keep their order and their distances, in whatever order they come.
#[derive(Default)]
pub struct GuestClock {
    /// The best guess at the engine's time less the guest's, and when that was last confirmed.
    estimate: Option<(i128, u64)>,
    /// In order of time.
    slews: VecDeque<Slew>,
    latest_translated_ns: Option<u64>,
}

/// From a time on the guest's clock, the offset moves from one value to another and stays there.
#[derive(Clone, Copy)]
struct Slew {
    start_ns: u64,
    from: i128,
    to: i128,
}

impl Slew {
    fn offset_at(self, guest_ns: u64) -> i128 {
        let reach = i128::from(guest_ns.saturating_sub(self.start_ns) / SLEW_DIVISOR);
        self.to.clamp(self.from - reach, self.from + reach)
    }
}

impl GuestClock {
    /// Rewrites every time in a message that arrived at `arrival_ns`.
    pub fn translate(&mut self, message: &mut FromAgent, arrival_ns: u64) {
        match message {
            // These are sent as soon as they are stamped.
            FromAgent::Clock { monotonic_ns } => self.observe(*monotonic_ns, arrival_ns),
            FromAgent::Starting { time_ns, .. }
            | FromAgent::Exited { time_ns, .. }
            | FromAgent::Counters { time_ns, .. } => {
                self.observe(*time_ns, arrival_ns);
                self.rewrite(time_ns, arrival_ns);
            }
            FromAgent::Mark(Marking { time_ns, .. })
            | FromAgent::JitSymbols { time_ns, .. }
            | FromAgent::JitDump { time_ns, .. } => {
                self.rewrite(time_ns, arrival_ns);
            }
            FromAgent::Tasks(events) => {
                events
                    .iter_mut()
                    .for_each(|event| self.rewrite(&mut event.time_ns, arrival_ns));
            }
            FromAgent::Switches { switches, .. } => {
                switches
                    .iter_mut()
                    .for_each(|switch| self.rewrite(&mut switch.time_ns, arrival_ns));
            }
            _ => {}
        }
    }

    fn observe(&mut self, guest_ns: u64, arrival_ns: u64) {
        let seen = i128::from(arrival_ns) - i128::from(guest_ns);
        let most = self.estimate.map_or(seen, |(offset, since_ns)| {
            offset + i128::from(arrival_ns.saturating_sub(since_ns) / DRIFT_DIVISOR)
        });
        let to = seen.min(most);
        self.estimate = Some((to, arrival_ns));

        let start_ns = guest_ns.max(self.latest_translated_ns.unwrap_or(0));
        let from = match self.latest_translated_ns.and(self.slews.back()) {
            None => {
                self.slews.clear();
                to
            }
            Some(last) if start_ns < last.start_ns.saturating_add(MIN_SLEW_NS) => return,
            Some(last) => last.offset_at(start_ns),
        };
        if self.slews.len() == MAX_SLEWS {
            self.slews.pop_front();
        }
        self.slews.push_back(Slew { start_ns, from, to });
    }

    fn rewrite(&mut self, time_ns: &mut u64, arrival_ns: u64) {
        self.latest_translated_ns = self.latest_translated_ns.max(Some(*time_ns));
        let begun = self.slews.partition_point(|slew| slew.start_ns <= *time_ns);
        let slew = self.slews.get(begun.saturating_sub(1));
        let moved = i128::from(*time_ns) + slew.map_or(0, |slew| slew.offset_at(*time_ns));
        *time_ns = u64::try_from(moved.max(0)).map_or(arrival_ns, |moved| moved.min(arrival_ns));
    }
}

#[cfg(test)]
mod tests {
    use agent::protocol::{Mark, Scope};

    use super::*;

    const SECOND_NS: u64 = 1_000_000_000;

    impl GuestClock {
        fn hear_clock(&mut self, monotonic_ns: u64, arrival_ns: u64) {
            self.translate(&mut FromAgent::Clock { monotonic_ns }, arrival_ns);
        }

        fn mark(&mut self, time_ns: u64, arrival_ns: u64) -> u64 {
            let mut message = FromAgent::Mark(Marking {
                time_ns,
                mark: Mark::Pause,
                scope: Scope::Guest,
                is_prompt: false,
            });
            self.translate(&mut message, arrival_ns);
            let FromAgent::Mark(Marking { time_ns, .. }) = message else {
                unreachable!()
            };
            time_ns
        }
    }

    #[test]
    fn the_least_delayed_message_sets_the_offset() {
        let mut clock = GuestClock::default();
        for (sent_ns, arrival_ns) in [(100, 1_190), (200, 1_210), (300, 9_000)] {
            clock.hear_clock(sent_ns, arrival_ns);
        }
        assert_eq!(clock.mark(300, 9_000), 1_310);
    }

    #[test]
    fn drift_is_followed_and_no_time_lies_in_the_future() {
        let mut clock = GuestClock::default();
        clock.hear_clock(0, 0);
        clock.mark(0, 0);
        clock.hear_clock(SECOND_NS, SECOND_NS + 50_000);
        assert_eq!(
            clock.mark(2 * SECOND_NS, 3 * SECOND_NS),
            2 * SECOND_NS + 50_000
        );
        assert_eq!(clock.mark(u64::MAX, 4 * SECOND_NS), 4 * SECOND_NS);
    }

    #[test]
    fn a_region_keeps_its_length_while_the_offset_moves() {
        let mut clock = GuestClock::default();
        clock.hear_clock(0, 900_000);
        let mut begins = Vec::new();
        for step in 0..5000 {
            let (begin_ns, delay_ns) = (step * 1_000_000, 500_000 / (1 + step % 977));
            let arrival_ns = begin_ns + 2_000_000;
            let begin = clock.mark(begin_ns, arrival_ns);
            clock.hear_clock(begin_ns + 500, begin_ns + 500 + delay_ns);
            let length = clock.mark(begin_ns + 1000, arrival_ns) - begin;
            assert!(length.abs_diff(1000) <= 1, "{length} at step {step}");
            begins.push((begin_ns, begin));
        }
        for &(begin_ns, translated) in &begins {
            assert_eq!(clock.mark(begin_ns, 9 * SECOND_NS), translated);
        }
        let (begin_ns, translated) = begins[4999];
        assert!(translated - begin_ns < 20_000);
    }
}
