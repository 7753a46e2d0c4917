//! Splits running time between user and kernel mode. A change of ring causes no exit, so the split
//! is estimated by looking at the privilege level now and then.

use crate::event::Rings;

/// The time that a vCPU ran between two exits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub ns: u64,
    pub user_ns: u64,
}

impl Stretch {
    pub(crate) fn within(self, rings: Rings) -> u64 {
        match rings {
            Rings::Both => self.ns,
            Rings::User => self.user_ns,
            Rings::Kernel => self.ns - self.user_ns,
        }
    }
}

/// Exits that the guest causes come from its kernel, so they say nothing of the time before them.
/// Only a probe, whose moment we chose, does: it stands for all the time since the last one.
pub(crate) struct RingEstimator {
    /// Probes come this far apart on average, at random, so as not to follow the guest's rhythm.
    mean_interval_ns: u64,
    since_probe_ns: u64,
    probe_at_ns: u64,
    /// User time that probes have found, but that had already been handed out as kernel time.
    owed_user_ns: u64,
    random: u64,
}

impl RingEstimator {
    pub(crate) fn new(mean_interval_ns: u64) -> Self {
        Self {
            mean_interval_ns,
            since_probe_ns: 0,
            probe_at_ns: mean_interval_ns,
            owed_user_ns: 0,
            // A fixed seed keeps deterministic runs so.
            random: 1,
        }
    }

    /// Plans the next probe for `within_ns` from now at the latest, and says how far off it is.
    pub(crate) fn plan_probe(&mut self, within_ns: u64) -> u64 {
        let latest = self.since_probe_ns.saturating_add(within_ns);
        self.probe_at_ns = self.probe_at_ns.min(latest);
        self.probe_at_ns - self.since_probe_ns
    }

    pub(crate) fn split(&mut self, ns: u64, in_user_mode: impl FnOnce() -> bool) -> Stretch {
        self.since_probe_ns = self.since_probe_ns.saturating_add(ns);
        if self.since_probe_ns >= self.probe_at_ns {
            let probed_ns = std::mem::take(&mut self.since_probe_ns);
            self.probe_at_ns = self.next_interval();
            if !in_user_mode() {
                // Paying a debt here could overflow a `:u` counter at a kernel address.
                return Stretch { ns, user_ns: 0 };
            }
            self.owed_user_ns = self.owed_user_ns.saturating_add(probed_ns);
        }
        let user_ns = self.owed_user_ns.min(ns);
        self.owed_user_ns -= user_ns;
        Stretch { ns, user_ns }
    }

    fn next_interval(&mut self) -> u64 {
        // The multiplier of Knuth's MMIX generator.
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        self.mean_interval_ns / 2 + (self.random >> 32) % self.mean_interval_ns
    }
}
