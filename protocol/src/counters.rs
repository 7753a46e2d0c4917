//! What the engine is to count, and what it has counted.

use pmu::event::{Counter, Rings};
use pmu::model::Model;
use pmu::{Request, Sources};
use serde::{Deserialize, Serialize};

/// What counters run on, and the guest's own. The default offers it no PMU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PmuSpec {
    pub sources: Sources,
    /// See [`pmu::Platform::slow_exits`].
    pub slow_exits: bool,
    pub guest_pmu: PmuOffer,
}

/// What vmprof counts itself. The default is nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CounterSpec {
    /// Each with the index of its event in the recording.
    pub requests: Vec<(u16, Request)>,
    /// Report [`Reading`]s, at the cost of timing every exit.
    pub readings: Option<Readings>,
    /// What to count by thread, once [`crate::Orders::counts_threads`].
    pub exact: Vec<ExactEvent>,
}

/// One of the recording's events, as the simulator counts it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ExactEvent {
    pub index: u16,
    pub counter: Counter,
    pub rings: Rings,
}

/// What a thread has done since the last report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThreadWork {
    pub pid: u32,
    pub tid: u32,
    /// For each [`ExactEvent`], in user mode and in the kernel. A refund makes one negative.
    pub counts: Vec<[i64; 2]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PmuOffer {
    #[default]
    Off,
    OfHostsVendor,
    Model(Model),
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

/// One vCPU's counts while measuring, so far. Its four times add up to the time measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// For each request, its count and the share of the time that was counted rather than scaled.
    pub counts: Vec<(u64, f64)>,
    /// For each of [`sampler::Sampling::kernel_events`].
    pub kernel_events: Vec<u64>,
    pub run_ns: u64,
    /// Halted.
    pub idle_ns: u64,
    /// Stopped in vmprof: for a sample, a device or the PMU.
    pub paused_ns: u64,
    /// Ready to run, but without a host CPU.
    pub stolen_ns: u64,
    pub exits: Exits,
    pub pmis: u64,
}

/// Exits to vmprof. Those that KVM handles by itself are not among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exits {
    pub kick: u64,
    pub port: u64,
    pub mmio: u64,
    pub msr_read: u64,
    pub msr_write: u64,
}
