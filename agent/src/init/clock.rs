//! The one clock that the agent stamps with and waits on.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::{ClockId, clock_gettime, clock_settime};

pub const MILLISECOND: u64 = 1_000_000;

/// `CLOCK_MONOTONIC`, in nanoseconds.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    u64::try_from(Duration::from(time).as_nanos()).unwrap_or(u64::MAX)
}

pub fn set_wall_clock(since_epoch_ns: u64) -> Result<()> {
    let time = Duration::from_nanos(since_epoch_ns).into();
    clock_settime(ClockId::CLOCK_REALTIME, time).context("cannot set the clock")
}

/// Polls for something that the kernel is about to do and will not announce.
pub fn wait_for<T>(patience: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = std::time::Instant::now();
    loop {
        let found = look();
        if found.is_some() || start.elapsed() > patience {
            return found;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Spaces out the servicing of a busy source, so that it is served in batches.
#[derive(Default)]
pub struct Holdoff {
    until: u64,
}

impl Holdoff {
    pub fn start(&mut self, length_ns: u64) {
        self.until = now() + length_ns;
    }

    /// When it ends, if it has not yet.
    pub fn end(&self, now: u64) -> Option<u64> {
        (self.until > now).then_some(self.until)
    }
}
