//! What memory says of a process, beside its stacks.

use guest_walker::ProcessFacts;
use serde::{Deserialize, Serialize};

/// A process, as it was at one of its samples.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeenProcess {
    pub time_ns: u64,
    pub pid: u32,
    pub start_ns: u64,
    /// Padded with zeros.
    pub name: [u8; 16],
    pub facts: ProcessFacts,
}

impl SeenProcess {
    /// A process that goes on being sampled is seen again after this long, since it can be moved.
    pub const INTERVAL_NS: u64 = 1_000_000_000;
}
