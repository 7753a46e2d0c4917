//! What a subcommand asks a session to measure, and what it hears back.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use agent::protocol::{FromAgent, Reports};
use anyhow::Result;
use engine::counters::{CounterSpec, PmuSpec};
use engine::protocol::{Progress, Sampling};

use crate::code::Module;
use crate::options::VmOptions;
use crate::workload::Capture;

#[derive(Clone, Default)]
pub struct Measurement {
    pub sampling: Option<Sampling>,
    pub pmu: PmuSpec,
    pub counters: CounterSpec,
    pub reports: Reports,
    pub from_boot: bool,
    pub delay: Duration,
    pub paused: bool,
    pub symfs: Vec<PathBuf>,
    /// Files that this run writes, which a deterministic guest must not notice.
    pub outputs: Vec<PathBuf>,
    /// Takes the command's output in place of stdout and stderr.
    pub capture: Option<Capture>,
}

impl Measurement {
    /// Measures nothing, but lets the guest do so.
    pub fn nothing(vm: &VmOptions) -> Result<Self> {
        Ok(Self {
            pmu: vm.pmu_spec()?,
            ..Self::default()
        })
    }
}

/// Every time in it is on the engine's clock.
pub enum Event {
    /// The module with the next id, from 0. It comes before any sample that has a frame in it.
    Module(Module),
    KernelCode {
        module: u32,
        offset: u64,
        bytes: Vec<u8>,
    },
    /// For [`engine::protocol::Samples`].
    Samples(Vec<u8>),
    /// Accounts for every sample before it.
    Progress(Progress),
    /// Anything but the command's standard streams.
    Agent(FromAgent),
}

/// Hears of a run on the thread that started it. However slow it is, no vCPU waits for it to take
/// samples: those that find no room are counted as lost.
pub trait Listener {
    /// An error ends the run.
    fn hear(&mut self, event: Event) -> Result<()>;

    /// Ends the command as `--duration` would.
    fn wants_stop(&mut self) -> bool {
        false
    }
}

/// Hears nothing.
impl Listener for () {
    fn hear(&mut self, _event: Event) -> Result<()> {
        Ok(())
    }
}

pub struct Outcome {
    /// What vmprof should exit with.
    pub status: u8,
    pub duration_ns: u64,
    /// A signal or a failure cut the run short.
    pub interrupted: bool,
    /// In a deterministic run, a SHA-256 of all that the guest was given and has read.
    pub inputs_digest: Option<[u8; 32]>,
    /// For stderr, once the terminal is the caller's again: why the run ended, if not by itself.
    pub report: Option<String>,
}

impl Outcome {
    /// Prints the report, and returns the status.
    pub fn announce(&self) -> ExitCode {
        self.report.as_deref().into_iter().for_each(crate::say);
        self.status.into()
    }
}
