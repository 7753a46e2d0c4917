//! Turns what the host's perf events read into a count of all events.

#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    pub count: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

impl Reading {
    /// Adds another kind of core. All kinds are enabled together, and run in turns.
    pub(crate) fn with(self, other: Self) -> Self {
        let enabled_ns = self.enabled_ns.max(other.enabled_ns);
        Self {
            count: self.count + other.count,
            enabled_ns,
            running_ns: enabled_ns.min(self.running_ns + other.running_ns),
        }
    }
}

/// Makes up for the time in which the host lent the event's counter to others.
#[derive(Default)]
pub(crate) struct Scaler {
    last: Reading,
    reported: u64,
}

impl Scaler {
    pub(crate) fn coverage(&self) -> f64 {
        match self.last {
            Reading { enabled_ns: 0, .. } => 1.0,
            last => last.running_ns as f64 / last.enabled_ns as f64,
        }
    }

    /// Scales the whole count, as perf does: a short stretch alone would magnify its noise. The
    /// estimate can fall, and then nothing is reported until it has caught up.
    pub(crate) fn advance(&mut self, now: Reading) -> u64 {
        self.last = now;
        let estimate = (u128::from(now.count) * u128::from(now.enabled_ns))
            .checked_div(now.running_ns.into())
            .map_or(0, |scaled| u64::try_from(scaled).unwrap_or(u64::MAX));
        let events = estimate.saturating_sub(self.reported);
        self.reported += events;
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multiplexed_count_is_scaled_and_never_runs_backwards() {
        let mut scaler = Scaler::default();
        let readings = [
            (0, 10, 0),
            (100, 20, 10),
            (100, 30, 10),
            (110, 40, 20),
            (500, 50, 25),
        ];
        let events = readings.map(|(count, enabled_ns, running_ns)| {
            scaler.advance(Reading {
                count,
                enabled_ns,
                running_ns,
            })
        });
        assert_eq!(events, [0, 200, 100, 0, 700]);
    }

    #[test]
    fn kinds_of_core_add_up_with_no_scaling() {
        let [large, small] = [(900, 30), (100, 70)].map(|(count, running_ns)| Reading {
            count,
            enabled_ns: 100,
            running_ns,
        });
        assert_eq!(Scaler::default().advance(large.with(small)), 1000);
    }
}
