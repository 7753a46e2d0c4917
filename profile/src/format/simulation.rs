//! What a recording says of the simulator that counted some of its events.

use serde::{Deserialize, Serialize};

const MAX_GEOMETRY_BYTES: usize = 128;

/// The cycles that each miss adds to `estimated-cycles`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MissCosts {
    pub first_level: u64,
    /// On top of the first level's.
    pub last_level: u64,
    pub branch: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Simulation {
    /// The names of the events that it counted.
    pub events: Vec<String>,
    /// The caches' geometry, as `--cache` takes it.
    pub cache: String,
    pub miss_costs: MissCosts,
}

impl Simulation {
    pub fn new(events: Vec<String>, cache: String, miss_costs: MissCosts) -> Self {
        Self {
            events,
            cache,
            miss_costs,
        }
    }

    /// Whether the geometry can be shown anywhere as it is.
    pub(crate) fn is_plain(&self) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"=/,".contains(&byte);
        self.cache.len() <= MAX_GEOMETRY_BYTES && self.cache.bytes().all(is_plain)
    }

    /// The sentences that go with its counts.
    pub fn describe(&self) -> Vec<String> {
        let MissCosts {
            first_level,
            last_level,
            branch,
        } = self.miss_costs;
        let model = format!(
            "Counts are simulated, with caches {} and no prefetching, overlap or TLBs.",
            self.cache
        );
        let estimate = (self
            .events
            .iter()
            .any(|it| it.starts_with("estimated-cycles")))
        .then(|| {
            format!(
                "estimated-cycles adds 1 for an instruction, {first_level} for an L1 miss, \
                 {last_level} more for an LL miss and {branch} for a branch miss."
            )
        });
        [model].into_iter().chain(estimate).collect()
    }
}
