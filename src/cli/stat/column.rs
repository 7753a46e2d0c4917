//! One of the events that are counted.

use agent::protocol::PerfEvent;

pub(super) struct Column {
    pub name: String,
    pub unit: &'static str,
    pub source: &'static str,
    /// How the agent asks the guest's perf for it, unless a detour counts it.
    pub in_guest: Option<PerfEvent>,
}

impl Column {
    pub fn of_kernel(name: String, in_guest: Option<PerfEvent>) -> Self {
        Self {
            name,
            unit: "events",
            source: "guest-kernel",
            in_guest,
        }
    }
}
