//! Moves the agent's timestamps onto the engine's clock, which samples use.

use agent::protocol::FromAgent;

/// The two clocks may drift apart by one part in this many: the host's is slewed by NTP.
const DRIFT_DIVISOR: u64 = 10_000;

/// A message cannot arrive before it was stamped, so the least delayed one gives the offset.
#[derive(Default)]
pub struct GuestClock {
    /// The engine's time less the guest's, and when that was last confirmed.
    offset: Option<(i128, u64)>,
}

impl GuestClock {
    /// Rewrites every time in a message that arrived at `arrival_ns`.
    pub fn translate(&mut self, message: &mut FromAgent, arrival_ns: u64) {
        match message {
            // These are sent as soon as they are stamped.
            FromAgent::Clock {
                monotonic_ns: time_ns,
            }
            | FromAgent::Starting { time_ns, .. }
            | FromAgent::Exited { time_ns, .. }
            | FromAgent::Counters { time_ns, .. } => {
                self.observe(*time_ns, arrival_ns);
                self.rewrite(time_ns, arrival_ns);
            }
            FromAgent::Mark { time_ns, .. } | FromAgent::JitSymbols { time_ns, .. } => {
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
        let most = self.offset.map_or(seen, |(offset, since_ns)| {
            offset + i128::from(arrival_ns.saturating_sub(since_ns) / DRIFT_DIVISOR)
        });
        self.offset = Some((seen.min(most), arrival_ns));
    }

    fn rewrite(&self, time_ns: &mut u64, arrival_ns: u64) {
        let moved = i128::from(*time_ns) + self.offset.map_or(0, |(offset, _)| offset);
        *time_ns = u64::try_from(moved.max(0)).map_or(arrival_ns, |moved| moved.min(arrival_ns));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(clock: &mut GuestClock, time_ns: u64, arrival_ns: u64) -> u64 {
        let mut message = FromAgent::Exited { time_ns, status: 0 };
        clock.translate(&mut message, arrival_ns);
        let FromAgent::Exited { time_ns, .. } = message else {
            unreachable!()
        };
        time_ns
    }

    #[test]
    fn the_least_delayed_message_sets_the_offset() {
        let mut clock = GuestClock::default();
        assert_eq!(translated(&mut clock, 100, 1_190), 1_190);
        assert_eq!(translated(&mut clock, 200, 1_210), 1_210);
        assert_eq!(translated(&mut clock, 300, 9_000), 1_310);
    }

    #[test]
    fn drift_is_followed_and_no_time_lies_in_the_future() {
        let mut clock = GuestClock::default();
        translated(&mut clock, 0, 0);
        assert_eq!(
            translated(&mut clock, 1_000_000_000, 1_000_050_000),
            1_000_050_000
        );
        assert_eq!(
            translated(&mut clock, u64::MAX, 2_000_000_000),
            2_000_000_000
        );
    }
}
