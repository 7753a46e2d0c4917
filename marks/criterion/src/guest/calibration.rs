//! Chooses how many iterations a region has.

use std::env;
use std::time::Duration;

const LENGTH_VARIABLE: &str = "VMPROF_REGION_MS";
const DEFAULT_LENGTH: Duration = Duration::from_millis(100);
/// With its setup, a region needs to last no more than this many times its length.
const SETUP_ALLOWANCE: u32 = 4;
/// A pass this many times too short predicts the region well enough. A power of two.
const EXTRAPOLATION: u32 = 4;
/// For a routine whose time does not grow with its iterations.
const MAX_ITERATIONS: u64 = 1 << 40;

/// How long some iterations took.
pub struct Timing {
    pub total: Duration,
    pub skipped: Duration,
}

pub fn region_length() -> Duration {
    let Some(text) = env::var_os(LENGTH_VARIABLE) else {
        return DEFAULT_LENGTH;
    };
    match text.to_str().and_then(|text| text.parse().ok()) {
        Some(milliseconds) => Duration::from_millis(milliseconds),
        None => panic!("{LENGTH_VARIABLE} must be a whole number of milliseconds, not {text:?}"),
    }
}

/// Warms up by doubling. The result is a power of two, so that a small change seldom moves it.
pub fn iterations_for(length: Duration, mut pass: impl FnMut(u64) -> Timing) -> u64 {
    // The first call may pay for what is set up lazily.
    pass(1);
    let mut iterations = 1;
    while iterations < MAX_ITERATIONS {
        let Timing { total, skipped } = pass(iterations);
        let progress = total.saturating_sub(skipped).max(total / SETUP_ALLOWANCE);
        let mut factors = (0..=EXTRAPOLATION.ilog2()).map(|exponent| 1 << exponent);
        if let Some(factor) = factors.find(|&factor| progress * factor >= length) {
            return iterations * u64::from(factor);
        }
        iterations *= 2;
    }
    iterations
}

#[cfg(test)]
mod tests {
    use super::*;

    fn iterations_at(routine_us: u64, setup_us: u64) -> u64 {
        iterations_for(DEFAULT_LENGTH, |iterations| Timing {
            total: Duration::from_micros(iterations * (routine_us + setup_us)),
            skipped: Duration::from_micros(iterations * setup_us),
        })
    }

    #[test]
    fn takes_the_least_power_of_two_that_lasts_long_enough() {
        assert_eq!(iterations_at(100, 0), 1024);
        assert_eq!(iterations_at(100, 100), 1024);
        assert_eq!(iterations_at(60_000, 0), 2);
        assert_eq!(iterations_at(5_000_000, 0), 1);
    }

    #[test]
    fn ends_however_little_the_routine_does() {
        assert_eq!(iterations_at(0, 1000), 512);
        assert_eq!(iterations_at(0, 0), MAX_ITERATIONS);
    }
}
