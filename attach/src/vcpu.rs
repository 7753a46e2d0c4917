//! One vCPU of another process.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use crate::run_page::{RunPage, Snapshot};
use crate::stop::Stop;
use crate::threads::{Activity, Thread};

thread_local! {
    /// The vCPU that this thread holds.
    static HELD: RefCell<Option<Stop>> = const { RefCell::new(None) };
}

/// Lets go of the vCPU that this thread holds, if it holds one. It comes before anything slow.
pub fn let_go() {
    HELD.take();
}

/// A vCPU that stands still until this is dropped, or [`let_go`] is called.
pub struct Held {
    pub snapshot: Snapshot,
}

impl Held {
    pub fn has_run_on(&self) -> bool {
        HELD.with_borrow(Option::is_none)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let_go();
    }
}

pub struct Vcpu {
    pub thread: Thread,
    pub page: RunPage,
}

impl Vcpu {
    /// A thread that is outside `KVM_RUN` is at work for the instruction at which it last left.
    /// `None` if it has no such registers, is stopped already, or is someone else's to trace.
    pub fn hold(&self) -> Option<Held> {
        let has_older_registers = self.page.ask_for_registers();
        let stop = Stop::of(self.thread.id).ok()?;
        let is_good = !stop.was_stopped && (has_older_registers || stop.left_vcpu.is_some());
        is_good.then(|| {
            HELD.set(Some(stop));
            Held {
                snapshot: self.page.snapshot(),
            }
        })
    }

    /// Whether its thread is in the guest or on its way there, be the guest busy or idle.
    pub fn is_in_use(&self) -> bool {
        match self.thread.activity() {
            Activity::Running | Activity::AsleepIn(_) => true,
            Activity::Elsewhere => self.page.has_halted(),
            Activity::Gone => false,
        }
    }

    /// The same, trying for a while.
    pub fn hold_patiently(&self) -> Option<Held> {
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(1) {
            // A thread that sleeps elsewhere is not to be woken.
            if matches!(
                self.thread.activity(),
                Activity::Running | Activity::AsleepIn(_)
            ) && let Some(held) = self.hold().filter(|it| it.snapshot.is_the_guests())
            {
                return Some(held);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        None
    }
}
