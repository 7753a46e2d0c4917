//! What became of each tick.

use serde::{Deserialize, Serialize};

/// The fate of samples: `taken` is the sum of those sent, `idle`, `filtered` and `lost`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub taken: u64,
    pub idle: u64,
    pub filtered: u64,
    pub lost: u64,
    /// Ticks that passed while the vCPU was stopped or had no host CPU. They are not in `taken`.
    pub missed_ticks: u64,
    /// Ticks that found the host at work. See [`crate::Sampling::longest_stop_ns`]. They are not in `taken`.
    pub host_ticks: u64,
    /// Walks of sleeping tasks that woke meanwhile. They are not in `taken`.
    pub discarded_sleeping_walks: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.taken += more.taken;
        self.idle += more.idle;
        self.filtered += more.filtered;
        self.lost += more.lost;
        self.missed_ticks += more.missed_ticks;
        self.host_ticks += more.host_ticks;
        self.discarded_sleeping_walks += more.discarded_sleeping_walks;
    }
}
