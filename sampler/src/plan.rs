//! What is to be sampled, and how often.

use pmu::Period;
use pmu::event::Rings;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sampling {
    pub timers: Vec<TimerSpec>,
    /// The vCPUs to sample, in order.
    pub cpus: Vec<u8>,
    pub target: Target,
    pub depth: usize,
    pub guest_user: bool,
    pub keep_idle: bool,
    /// Also sample the threads that are not running.
    pub sleepers: Option<TimerSpec>,
    /// The link address of `try_to_wake_up`, to learn what ends each of their sleeps.
    pub wakeups: Option<u64>,
    pub kernel_events: Vec<KernelEvent>,
    /// Process 1 is vmprof's agent, which sleeps through every run and is no part of it.
    pub init_is_agent: bool,
    /// How long a vCPU runs after one sample, at least, before the next.
    pub min_run_ns: u64,
    /// On a clock that counts instructions, the most that it takes to stop a running guest. A tick
    /// that is served later found the host at work, and is no sample of the guest.
    pub longest_stop_ns: Option<u64>,
    /// Seeds the timers' phases.
    pub seed: u64,
}

impl Sampling {
    /// Each event draws its own moments on each vCPU.
    pub(crate) fn seed_for(&self, event: u16, cpu: u8) -> u64 {
        self.seed ^ (u64::from(event) << 8 | u64::from(cpu))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimerSpec {
    /// The index of the event in the recording.
    pub event: u16,
    pub interval_ns: u64,
    pub rings: Rings,
    /// Otherwise it fires on the first of [`Sampling::cpus`] alone.
    pub every_vcpu: bool,
}

/// Something that the guest's kernel does, which is a call of one of some functions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelEvent {
    /// Its index in the recording.
    pub event: u16,
    pub name: String,
    pub kind: KernelEventKind,
    /// Link addresses.
    pub functions: Vec<u64>,
    /// Without one it is only counted.
    pub period: Option<Period>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelEventKind {
    /// Any call of a function that vmprof has chosen.
    Call,
    /// Any call of one that the user has.
    Probe,
    PageFault,
    /// A call of `do_syscall_64` for this number.
    SystemCall(u16),
}

/// Whose samples to keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    #[default]
    WholeGuest,
    /// Every descendant of init. The agent starts nothing but the command, and adopts its orphans.
    Workload,
    /// The command's own process.
    Command,
}
