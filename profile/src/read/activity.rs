//! What a sample's thread was doing beside its stack, and what ended its sleep.

use super::{Activity, Recording, Sample};
use crate::format::facts::Unit;

/// In the order in which views show them. A later vmprof's come after these.
const WAITS: [&str; 12] = [
    "run-queue",
    "futex",
    "kernel-lock",
    "disk",
    "page-fault",
    "pipe",
    "socket",
    "poll",
    "timer",
    "child",
    "stopped",
    "other",
];

impl Recording {
    pub(crate) fn activity_of(&self, sample: &Sample) -> &Activity {
        &self.activities[sample.activity as usize]
    }

    pub(crate) fn system_call_of(&self, sample: &Sample) -> Option<&str> {
        Some(self.text(self.activity_of(sample).system_call?))
    }

    pub(crate) fn wait_of(&self, sample: &Sample) -> Option<&str> {
        Some(self.text(self.activity_of(sample).wait?))
    }

    pub(crate) fn object_of(&self, sample: &Sample) -> Option<&str> {
        Some(self.text(self.activity_of(sample).object?))
    }

    /// Its thread and stack are those of whatever ended the sample's sleep.
    pub(crate) fn waker_of(&self, sample: &Sample) -> Option<&Sample> {
        let found = self
            .wakers
            .binary_search_by_key(&sample.sleep, |it| it.sleep);
        Some(&self.wakers[found.ok().filter(|_| sample.sleep != 0)?])
    }

    /// The kinds of wait that some sample has, in order.
    pub(crate) fn waits(&self) -> Vec<&str> {
        let mut waits: Vec<_> = (self.activities.iter().filter_map(|it| it.wait)).collect();
        waits.sort_unstable();
        waits.dedup();
        let mut waits: Vec<_> = waits.into_iter().map(|it| self.text(it)).collect();
        waits.sort_by_key(|wait| {
            WAITS
                .iter()
                .position(|it| it == wait)
                .unwrap_or(WAITS.len())
        });
        // A hostile file could have any number.
        waits.truncate(2 * WAITS.len());
        waits
    }

    /// Whether it counts something that the guest's kernel does.
    pub(crate) fn is_kernel_event(&self, event: u16) -> bool {
        let event = self.event(event);
        let kind = event.name.split(':').next().unwrap_or_default();
        event.unit == Unit::Count
            && matches!(
                kind,
                "page-faults" | "context-switches" | "syscalls" | "probe"
            )
    }
}
