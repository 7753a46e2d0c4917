//! Counters: the guest's virtual PMU, and the events that vmprof samples or counts itself.

mod accounts;
mod offer;
mod vcpu;

use std::sync::{Arc, Mutex};

use guest_walker::GuestKernel;
use pmu::model::Model;
use pmu::{Request, Sources};
use serde::{Deserialize, Serialize};
use vmm::{BoxedError, Machine, StoppedVcpu};

pub use self::accounts::{Exits, Reading};
use self::offer::Offer;
pub(crate) use self::vcpu::VcpuCounters;
use crate::lock;

/// What counters run on, and the guest's own. The default offers it no PMU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PmuSpec {
    pub sources: Sources,
    /// See [`pmu::Platform::slow_exits`].
    pub slow_exits: bool,
    pub guest_pmu: GuestPmu,
}

/// What vmprof counts itself. The default is nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CounterSpec {
    /// Each with the index of its event in the recording.
    pub requests: Vec<(u16, Request)>,
    /// Report [`Reading`]s, at the cost of timing every exit.
    pub readings: Option<Readings>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GuestPmu {
    #[default]
    Off,
    OfHostsVendor,
    /// For tests: it lets one host try every driver.
    Forced(Model),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Readings {
    /// Read at this interval from the start of measuring, as well as at the end.
    pub interval_ns: Option<u64>,
}

/// What one vCPU has to report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// Since the machine was made.
    pub pmis: u64,
    /// One for each interval that has ended since the last report.
    pub intervals: Vec<Reading>,
    /// Sent once, when the vCPU has stopped for good.
    pub last: Option<Reading>,
}

pub(crate) struct Counters {
    spec: PmuSpec,
    offer: Option<Offer>,
    totals: Vec<Mutex<Totals>>,
    notices: Mutex<Notices>,
}

/// Every vCPU meets the same things, and the user should hear of each once.
#[derive(Default)]
struct Notices {
    all: Vec<String>,
    taken: usize,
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
            Err(why) => counters.withhold_pmu(&why),
        }
        counters
    }

    /// Must be called on that vCPU's thread.
    pub fn vcpu(&self, cpu: u8, vcpu: &mut StoppedVcpu) -> Result<VcpuCounters<'_>, BoxedError> {
        VcpuCounters::new(self, cpu, vcpu)
    }

    pub fn take_notices(&self) -> Vec<String> {
        let Notices { all, taken } = &mut *lock(&self.notices);
        all[std::mem::replace(taken, all.len())..].to_vec()
    }

    /// By vCPU.
    pub fn totals(&self) -> Vec<Totals> {
        let take = |totals: &Mutex<Totals>| {
            let mut totals = lock(totals);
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

    fn notify(&self, notice: String) {
        let all = &mut lock(&self.notices).all;
        if !all.contains(&notice) {
            all.push(notice);
        }
    }

    fn withhold_pmu(&self, why: &offer::Withheld) {
        self.notify(format!(
            "the guest gets no PMU: {why} (`--pmu off` silences this)"
        ));
    }
}
