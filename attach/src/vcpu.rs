//! One vCPU of another process.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use guest_walker::Registers;

use crate::run_page::{RunPage, Snapshot};
use crate::stop::Stop;
use crate::threads::{Activity, Thread};

/// How many stops may find the registers unchanged before they are believed.
const MOST_DOUBTS: u32 = 8;

/// A vCPU that stands still until this is dropped.
pub struct Held {
    pub snapshot: Snapshot,
    _stop: Stop,
}

pub struct Vcpu {
    pub thread: Thread,
    pub page: RunPage,
    /// What the page held before it was asked for anything: nothing, or what an earlier vmprof left.
    left_over: Registers,
    doubts: AtomicU32,
}

impl Vcpu {
    pub fn new(thread: Thread, page: RunPage) -> Self {
        Self {
            left_over: page.snapshot().state.registers,
            doubts: AtomicU32::new(MOST_DOUBTS),
            thread,
            page,
        }
    }

    /// A thread that has had no CPU since an earlier stop is still leaving the same `KVM_RUN`. But an
    /// idle or hung vCPU does have the same registers again.
    fn is_left_over(&self, registers: &Registers) -> bool {
        if *registers != self.left_over {
            self.doubts.store(0, Relaxed);
        }
        let doubted = self
            .doubts
            .fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
        doubted.is_ok() || *registers == Registers::default()
    }

    /// For a thread whose [`Activity`] is in the guest. One that has just left `KVM_RUN` is at work for the
    /// instruction at which it did. `None` if it has no such registers, is stopped already, or is someone
    /// else's to trace.
    pub fn hold(&self) -> Option<Held> {
        let has_older_registers = self.page.ask_for_registers();
        let stop = Stop::of(self.thread.id).ok()?;
        let snapshot = self.page.snapshot();
        let is_fresh = !stop.was_stopped && (has_older_registers || stop.left_vcpu.is_some());
        (is_fresh && !self.is_left_over(&snapshot.state.registers) && snapshot.is_the_guests())
            .then_some(Held {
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
