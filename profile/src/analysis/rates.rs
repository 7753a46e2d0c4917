//! Misses per thousand instructions, from the samples of two events.

use super::Cost;
use super::measure::Measure;
use crate::read::Recording;

/// With fewer samples of either event, a rate can easily be off by a third.
const FEW_SAMPLES: u64 = 10;

#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(transparent)]
pub(crate) struct PerThousand {
    rate: f64,
    #[serde(skip)]
    is_rough: bool,
}

impl PerThousand {
    pub fn new(misses: Cost, instructions: Cost) -> Option<Self> {
        (instructions.weight > 0).then(|| Self {
            rate: misses.weight as f64 * 1000.0 / instructions.weight as f64,
            is_rough: (1..FEW_SAMPLES).contains(&misses.samples)
                || instructions.samples < FEW_SAMPLES,
        })
    }
}

impl std::fmt::Display for PerThousand {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}{:.2}",
            if self.is_rough { "~" } else { "" },
            self.rate
        )
    }
}

fn without_mode(name: &str) -> (&str, &str) {
    name.split_once(':').unwrap_or((name, ""))
}

impl Recording {
    pub(crate) fn counts_misses(&self, event: u16) -> bool {
        without_mode(&self.event(event).name).0.ends_with("-misses")
    }

    /// Among `events`, the one that counts instructions in the same modes as `event` counts misses.
    pub(crate) fn instructions_for(&self, event: u16, events: &[u16]) -> Option<u16> {
        if !self.counts_misses(event) {
            return None;
        }
        let modes = without_mode(&self.event(event).name).1;
        let find = |is_wanted: &dyn Fn(u16, &str) -> bool| {
            events.iter().copied().find(|&other| {
                let (name, others_modes) = without_mode(&self.event(other).name);
                others_modes == modes && is_wanted(other, name)
            })
        };
        let is_clock = |other, name: &str| {
            name.starts_with("profile-") && self.measure(other) == Measure::Instructions
        };
        find(&|_, name| name == "instructions").or_else(|| find(&is_clock))
    }
}
