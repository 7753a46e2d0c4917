//! How far a deterministic total may be from the true count.
//!
//! A timer measures an unbroken stretch to within one tick. At each break, where the guest idled,
//! the host worked or the selection ends, a tick may fall on either side by chance.

use std::collections::HashMap;

use crate::read::Sample;

/// A bound on the variance of the weight of `samples`, which are one timer's, in order of time.
pub(super) fn variance<'a>(samples: impl Iterator<Item = &'a Sample>) -> f64 {
    let mut last_ns = HashMap::new();
    // A timer's phase wanders by up to a quarter of its interval at each tick.
    let follows_a_break = |sample: &&Sample| {
        let since_ns = (last_ns.insert(sample.cpu, sample.time_ns))
            .map_or(0, |last_ns| sample.time_ns.saturating_sub(last_ns));
        since_ns.saturating_sub(sample.weight) > sample.weight / 2
    };
    (samples.filter(follows_a_break)).fold(0.0, |sum, sample| sum + (sample.weight as f64).powi(2))
}
