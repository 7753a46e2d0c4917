//! What all threads that sample one guest share.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};

use guest_walker::{GuestKernel, Task, Walker};
use parking_lot::Mutex;
use runtimes::{Site, SiteKey};

use crate::dump::Dump;
use crate::hooks::Installed;
use crate::ring::Ring;
use crate::watches::Watches;
use crate::{Machine, Sampling, SeenProcess, Target};

const NEVER: u64 = u64::MAX;

pub struct Sampler<M> {
    pub(crate) machine: M,
    pub(crate) kernel: Option<Arc<GuestKernel>>,
    /// One for each vCPU.
    pub(crate) rings: Vec<Ring>,
    pub(crate) dump: Dump,
    /// They travel apart from the samples, which may be dropped.
    pub(crate) new_sites: Mutex<Vec<(SiteKey, Site)>>,
    pub(crate) seen_processes: Mutex<Vec<SeenProcess>>,
    pub(crate) hooks: OnceLock<Installed>,
    pub(crate) watches: Mutex<Watches>,
    plan: OnceLock<Sampling>,
    ordered_from_ns: AtomicU64,
    /// As ordered, but not before the order came: the time until then was paused.
    measure_from_ns: AtomicU64,
    command_pid: AtomicU32,
}

impl<M: Machine> Sampler<M> {
    /// With no `kernel`, which is one that cannot be walked, no sample is ever taken.
    pub fn new(machine: M, kernel: Option<Arc<GuestKernel>>) -> Self {
        Self {
            rings: (0..machine.count()).map(|_| Ring::default()).collect(),
            machine,
            kernel,
            dump: Dump::default(),
            new_sites: Mutex::default(),
            seen_processes: Mutex::default(),
            hooks: OnceLock::new(),
            watches: Mutex::default(),
            plan: OnceLock::new(),
            ordered_from_ns: NEVER.into(),
            measure_from_ns: NEVER.into(),
            command_pid: 0.into(),
        }
    }

    pub fn machine(&self) -> &M {
        &self.machine
    }

    /// The first plan stands. Each thread then takes it up with its own `follow_plan`.
    pub fn set_plan(&self, plan: Sampling) {
        self.plan.get_or_init(|| plan);
    }

    /// Says when to start sampling. `None` pauses it.
    pub fn measure_from(&self, time_ns: Option<u64>) {
        let from_ns = time_ns.unwrap_or(NEVER);
        if self.ordered_from_ns.swap(from_ns, Relaxed) != from_ns {
            let effective_ns = from_ns.max(self.machine.now_ns());
            self.measure_from_ns.store(effective_ns, Relaxed);
            self.machine.kick_all();
        }
    }

    /// For [`Target::Command`](crate::Target::Command).
    pub fn set_command_pid(&self, pid: u32) {
        self.command_pid.store(pid, Relaxed);
    }

    /// Whether the plan needs detours that are not yet in the guest's kernel.
    pub fn lacks_detours(&self) -> bool {
        let plan = self.plan();
        (plan.wakeups.is_some() || !plan.kernel_events.is_empty()) && self.hooks.get().is_none()
    }

    /// Whether a vCPU at this address is at a detour's exit, or has done nothing since one.
    pub fn is_at_exit(&self, rip: u64) -> bool {
        (self.hooks.get()).is_some_and(|it| it.purpose_at(rip).is_some())
    }

    pub fn is_measuring(&self) -> bool {
        (self.measure_from_ns()).is_some_and(|from_ns| from_ns <= self.machine.now_ns())
    }

    pub fn is_target(&self, walker: &Walker, task: Option<&Task>) -> bool {
        match (self.plan().target, task) {
            (Target::WholeGuest, _) => true,
            (_, None) => false,
            (Target::Workload, Some(task)) => walker.descends_from_init(&self.machine, task),
            (Target::Command, Some(task)) => task.pid == self.command_pid(),
        }
    }

    pub(crate) fn plan(&self) -> &Sampling {
        static NOTHING: LazyLock<Sampling> = LazyLock::new(Sampling::default);
        self.plan.get().unwrap_or_else(|| &NOTHING)
    }

    pub(crate) fn measure_from_ns(&self) -> Option<u64> {
        Some(self.measure_from_ns.load(Relaxed)).filter(|&from_ns| from_ns != NEVER)
    }

    /// 0 until the command starts.
    pub fn command_pid(&self) -> u32 {
        self.command_pid.load(Relaxed)
    }
}
