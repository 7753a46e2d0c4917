//! One vCPU of another process.

use std::time::{Duration, Instant};

use crate::run_page::{RunPage, Snapshot};
use crate::stop::Stop;
use crate::threads::{Activity, Thread};

/// A vCPU that stands still until this is dropped.
pub struct Held {
    pub snapshot: Snapshot,
    _stop: Stop,
}

pub struct Vcpu {
    pub thread: Thread,
    pub page: RunPage,
}

impl Vcpu {
    /// For a thread whose [`Activity`] is in the guest. One that has just left `KVM_RUN` is at work for the
    /// instruction at which it did. `None` if it has no such registers, is stopped already, or is someone
    /// else's to trace.
    pub fn hold(&self) -> Option<Held> {
        let has_older_registers = self.page.ask_for_registers();
        let stop = Stop::of(self.thread.id).ok()?;
        let snapshot = self.page.snapshot();
        let is_fresh = !stop.was_stopped && (has_older_registers || stop.left_vcpu.is_some());
        (is_fresh && snapshot.is_the_guests()).then_some(Held {
            snapshot,
            _stop: stop,
        })
    }

    /// A thread that sleeps elsewhere is not to be woken.
    pub fn hold_if_in_guest(&self) -> Option<Held> {
        matches!(
            self.thread.activity(),
            Activity::Running | Activity::AsleepIn(_)
        )
        .then(|| self.hold())?
    }

    /// The same, trying for a while.
    pub fn hold_patiently(&self) -> Option<Held> {
        let started = Instant::now();
        loop {
            let held = self.hold_if_in_guest();
            if held.is_some() || started.elapsed() > Duration::from_secs(1) {
                return held;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Whether its thread is in the guest or on its way there, be the guest busy or idle.
    pub fn is_in_use(&self) -> bool {
        match self.thread.activity() {
            Activity::Running | Activity::AsleepIn(_) => true,
            Activity::Elsewhere => self.page.has_halted(),
            Activity::Gone => false,
        }
    }
}
