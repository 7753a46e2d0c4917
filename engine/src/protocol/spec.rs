//! The machine that the front end asks for, and the job that it then has for it.

use pmu::event::Rings;
use serde::{Deserialize, Serialize};

use crate::counters::{CounterSpec, PmuSpec};

/// All that a guest is booted with. Nothing in it belongs to one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub vcpus: u8,
    pub memory_bytes: u64,
    pub command_line: String,
    /// The kernel is a bzImage, not an ELF file.
    pub self_unpacking_kernel: bool,
    pub kernel_bytes: u64,
    pub initramfs_bytes: u64,
    /// 0 for a kernel that cannot be walked.
    pub kernel_tables_bytes: u64,
    pub disks: usize,
    /// Whether to attach the agent's port and the two file shares.
    pub agent: bool,
    /// Take the [`Job`] before the guest's first instruction, not once its agent waits.
    pub job_at_boot: bool,
    pub poll_ns: u64,
    pub pmu: PmuSpec,
}

/// What belongs to one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub disk_bytes: Vec<u64>,
    pub sampling: Sampling,
    pub counters: CounterSpec,
}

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
    /// How long a vCPU runs after one sample, at least, before the next.
    pub min_run_ns: u64,
    /// On a clock that counts instructions, the most that it takes to stop a running guest. A tick
    /// that is served later found the host at work, and is no sample of the guest.
    pub longest_stop_ns: Option<u64>,
    /// Seeds the timers' phases.
    pub seed: u64,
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
