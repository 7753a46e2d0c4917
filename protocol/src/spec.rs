//! The machine that the front end asks for, and the job that it then has for it.

use sampler::Sampling;
use serde::{Deserialize, Serialize};

use crate::{CounterSpec, PmuSpec};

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
    pub network: Option<NetworkCard>,
    /// Whether the engine puts itself under its seccomp filter.
    pub is_confined: bool,
    /// Whether to attach the agent's port.
    pub agent: bool,
    /// The tag of each virtio-fs device.
    pub shares: Vec<String>,
    /// Take the [`Job`] before the guest's first instruction, not once its agent waits.
    pub job_at_boot: bool,
    /// Whether to offer RDRAND and RDSEED, which no seed can govern.
    pub has_random_instructions: bool,
    pub poll_ns: u64,
    pub pmu: PmuSpec,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NetworkCard {
    pub address: [u8; 6],
    pub mtu: u16,
}

/// What belongs to one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub disk_bytes: Vec<u64>,
    pub sampling: Sampling,
    pub counters: CounterSpec,
    /// What the command's random bytes are to depend on.
    pub seed: Option<u64>,
}

/// Bytes that the front end holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blob {
    Kernel,
    Initramfs,
    KernelTables,
    UnwindTable { module: u32 },
}
