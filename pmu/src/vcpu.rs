//! All the counters of one vCPU: the guest's and vmprof's own.

use std::io;
use std::time::Duration;

use simulator::{Board, Culprit};

use crate::feed::{Feed, Needs, Supply};
use crate::guest::GuestPmu;
use crate::host::HostCounter;
use crate::model::{Fault, Model};
use crate::notice::Notices;
use crate::rings::{RingEstimator, Stretch};
use crate::simulated::Tap;
use crate::{Notice, Overflow, Platform, Request, Vcpu};

/// Any shorter, and the vCPU is stopped again before it has entered the guest.
const SHORTEST_RUN_NS: u64 = 25_000;
/// How often a vCPU is stopped only to see what it is doing.
const LOOK_INTERVAL_NS: u64 = 500_000;

/// It must be made and used on the vCPU's thread, which its perf events follow.
///
/// Call [`Self::start`] before each run. If [`Self::is_counting`], call [`Self::exited`] right after
/// it, and then [`Self::collect`].
pub struct VcpuPmu {
    supply: Supply,
    guest: Option<GuestPmu>,
    host: Vec<HostCounter>,
    /// Whether the host's counters take part in the current run.
    measuring: bool,
    needs: Needs,
    rings: RingEstimator,
    shortest_run_ns: u64,
    notices: Notices,
}

impl VcpuPmu {
    /// `model` is the PMU that the guest sees, and `requests` are vmprof's own counters.
    pub fn new(platform: Platform, model: Option<Model>, requests: &[Request]) -> io::Result<Self> {
        let mut pmu = Self {
            host: Vec::new(),
            guest: model.map(|model| GuestPmu::new(model, &platform.sources)),
            measuring: false,
            needs: Needs::default(),
            rings: RingEstimator::new(platform.paced(LOOK_INTERVAL_NS)),
            shortest_run_ns: platform.paced(SHORTEST_RUN_NS),
            supply: Supply {
                platform,
                simulator: None,
            },
            notices: Notices::default(),
        };
        pmu.add_requests(requests).map(|()| pmu)
    }

    /// Lets the counters that are opened from now on be simulated. This is the board's vCPU `vcpu`.
    pub fn use_simulator(&mut self, board: &'static Board, vcpu: u8) {
        self.supply.simulator = Some(Tap { board, vcpu });
    }

    /// Opens more of vmprof's own counters, numbered after those that it has.
    pub fn add_requests(&mut self, requests: &[Request]) -> io::Result<()> {
        for &request in requests {
            let counter = HostCounter::open(request, &self.supply, &mut self.notices)?;
            self.host.push(counter);
        }
        Ok(())
    }

    /// Readies the counters for a run, vmprof's own only if `measuring`. The caller must stop the
    /// vCPU after the returned time; perf events stop it themselves.
    pub fn start(&mut self, measuring: bool) -> io::Result<Option<Duration>> {
        let mut needs = Needs::default();
        self.supply.simulator.into_iter().for_each(Tap::prepare);
        if let Some(guest) = &mut self.guest {
            guest.start(&mut needs)?;
        }
        for counter in &mut self.host {
            match measuring {
                true => counter.start(&mut needs)?,
                false => counter.feed().stop()?,
            }
        }
        if needs.splits_rings {
            let until_probe = self
                .rings
                .plan_probe(needs.stop_after_ns.unwrap_or(u64::MAX));
            needs.stop_after(until_probe);
        }
        (self.measuring, self.needs) = (measuring, needs);
        let run_for = |ns: u64| Duration::from_nanos(ns.max(self.shortest_run_ns));
        Ok(self.needs.stop_after_ns.map(run_for))
    }

    /// Whether any counter takes part in the current run. If none does, it need not be timed.
    pub fn is_counting(&self) -> bool {
        self.needs.is_counting
    }

    /// Keeps the VMM's own time out of the counts.
    pub fn exited(&mut self) -> io::Result<()> {
        let guest = self.guest.iter_mut().flat_map(GuestPmu::feeds);
        let host = self.host.iter_mut().map(HostCounter::feed);
        guest.chain(host).try_for_each(Feed::exited)
    }

    /// Counts a run in which the guest ran for `ns`, halts left out, and raises a PMI if one is due.
    pub fn collect(&mut self, ns: u64, vcpu: &mut impl Vcpu) -> io::Result<()> {
        // A halted vCPU comes no nearer to its overflow, so it is looked at less and less often.
        self.shortest_run_ns = match ns {
            0 => (2 * self.shortest_run_ns).min(self.supply.platform.paced(LOOK_INTERVAL_NS)),
            _ => self.supply.platform.paced(SHORTEST_RUN_NS),
        };
        let stretch = match self.needs.splits_rings {
            true => self.rings.split(ns, || vcpu.cpl() != 0),
            false => Stretch { ns, user_ns: 0 },
        };
        if self.measuring {
            for counter in &mut self.host {
                counter.collect(stretch)?;
            }
        }
        let guest = self.guest.as_mut();
        guest.map_or(Ok(()), |guest| guest.collect(stretch, vcpu))
    }

    pub fn read_msr(&self, msr: u32) -> Result<u64, Fault> {
        self.guest.as_ref().ok_or(Fault)?.read(msr)
    }

    pub fn write_msr(&mut self, msr: u32, value: u64) -> Result<(), Fault> {
        let guest = self.guest.as_mut().ok_or(Fault)?;
        guest.write(msr, value, &self.supply, &mut self.notices)
    }

    /// A sample that is due, if any is.
    pub fn next_overflow(&mut self) -> Option<Overflow> {
        let mut counters = self.host.iter_mut().enumerate();
        counters.find_map(|(request, counter)| counter.overflow(request, &mut self.notices))
    }

    /// The instruction that caused this request's overflow, where that is known exactly.
    pub fn culprit(&self, request: usize) -> Option<Culprit> {
        self.host.get(request)?.culprit()
    }

    /// For each request, its count and the share of the time that was counted rather than scaled.
    pub fn totals(&self) -> impl Iterator<Item = (u64, f64)> {
        self.host.iter().map(HostCounter::total)
    }

    /// How many PMIs the guest has been sent.
    pub fn pmis(&self) -> u64 {
        self.guest.as_ref().map_or(0, GuestPmu::pmis)
    }

    /// The notices since the last call.
    pub fn take_notices(&mut self) -> &[Notice] {
        self.notices.take()
    }
}
