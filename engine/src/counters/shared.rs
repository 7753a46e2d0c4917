//! What the counters of all vCPUs share, and what they have to report.

use std::sync::Arc;

use guest_walker::GuestKernel;
use parking_lot::Mutex;
use pmu::Notices;
use protocol::{Notice, PmuSpec, Totals};
use vmm::Machine;

use super::offer::Offer;

pub struct Counters {
    pub(super) spec: PmuSpec,
    pub(super) offer: Option<Offer>,
    pub(super) totals: Vec<Mutex<Totals>>,
    /// Every vCPU meets the same things, and the user should hear of each once.
    notices: Mutex<Notices<Notice>>,
}

impl Counters {
    pub fn attach(
        machine: &mut Machine,
        vcpus: u8,
        spec: &PmuSpec,
        kernel: Option<Arc<GuestKernel>>,
    ) -> Self {
        let mut counters = Self {
            spec: spec.clone(),
            offer: None,
            totals: (0..vcpus).map(|_| Mutex::default()).collect(),
            notices: Mutex::default(),
        };
        match Offer::make(machine, spec, kernel) {
            Ok(offer) => counters.offer = offer,
            Err(why) => counters.notify(Notice::NoGuestPmu(why)),
        }
        counters
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        self.notices.lock().take().to_vec()
    }

    /// By vCPU.
    pub fn totals(&self) -> Vec<Totals> {
        let take = |totals: &Mutex<Totals>| {
            let mut totals = totals.lock();
            let pmis = totals.pmis;
            std::mem::replace(
                &mut *totals,
                Totals {
                    pmis,
                    ..Totals::default()
                },
            )
        };
        self.totals.iter().map(take).collect()
    }

    pub fn notify(&self, notice: Notice) {
        self.notices.lock().add(notice);
    }
}
