//! Looks out for the end of the guest that was attached to.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use guest_walker::{GuestKernel, PhysicalMemory, Walker};

use crate::Vm;
use crate::guest::Guest;
use crate::threads::Activity;
use crate::ticking::Flags;
use crate::vcpu::Vcpu;

/// A VMM can keep every vCPU waiting for a moment, as when it changes the memory map.
const PAUSE_NS: u64 = 1_000_000_000;

/// Why sampling has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// By the [`Observer`](crate::Observer).
    AsAsked,
    Paused,
    Rebooted,
    Exited,
}

pub struct Watch<'a, S> {
    guest: &'a Guest<S>,
    walker: Walker,
    boot: Option<u64>,
    last_in_use_ns: Option<u64>,
}

impl<'a, S> Watch<'a, S> {
    pub fn new(guest: &'a Guest<S>, kernel: Arc<GuestKernel>) -> Self {
        let walker = Walker::new(kernel);
        guest.refresh();
        Self {
            boot: walker.boot_mark(guest),
            guest,
            walker,
            last_in_use_ns: None,
        }
    }

    pub fn ending(&mut self, flags: &Flags, now_ns: u64) -> Option<Ending> {
        let Vm { vmm, vcpus, .. } = &self.guest.vm;
        self.guest.refresh();
        let is_same_boot = self.walker.boot_mark(self.guest) == self.boot;
        if !is_same_boot {
            // A VMM that exits gives up its memory first.
            thread::sleep(Duration::from_millis(200));
        }
        if vcpus
            .iter()
            .all(|it| it.thread.activity() == Activity::Gone)
        {
            return Some(Ending::Exited);
        }
        if !is_same_boot || flags.was_reset.load(Relaxed) {
            return Some(Ending::Rebooted);
        }
        let in_use_ns = self.last_in_use_ns.get_or_insert(now_ns);
        if vcpus.iter().any(Vcpu::is_in_use) && !vmm.is_stopped() {
            *in_use_ns = now_ns;
        }
        (now_ns - *in_use_ns >= PAUSE_NS).then_some(Ending::Paused)
    }
}
