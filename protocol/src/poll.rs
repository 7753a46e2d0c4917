//! What the engine reports at each poll, and the front end's answer.

use sampler::Tally;
use serde::{Deserialize, Serialize};

use crate::Totals;

/// What the front end wants from now on. Two threads fetch orders, so only the newest count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub sequence: u64,
    /// The guest has booted, and has no use for time until it gets its job.
    pub agent_waits: bool,
    /// When to start sampling and counting; `None` stops both.
    pub measure_from_ns: Option<u64>,
    pub command_pid: u32,
    /// The workload marks regions. Until then their counts would only cost time.
    pub counts_threads: bool,
    /// Each increase asks for a [`crate::calls::Dump`].
    pub dumps: u32,
    /// There are bytes for the agent or the console.
    pub has_input: bool,
    pub stop: bool,
}

/// What has happened since the last poll.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub time_ns: u64,
    pub tally: Tally,
    /// How long each sample kept its vCPU stopped.
    pub pauses_ns: Vec<u32>,
    /// By vCPU, since the start.
    pub totals: Vec<Totals>,
}
