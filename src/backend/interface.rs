//! What every backend states and does.

use std::os::fd::BorrowedFd;

use anyhow::Result;
use images::{Cache, Kernel};
use pmu::Sources;
use profile::{Clock, Host};
use protocol::{Service, Spec};

use crate::config::RunConfig;

pub trait Backend {
    fn capabilities(&self) -> &Capabilities;

    /// Fetches whatever it needs.
    fn prepare(&self, config: &RunConfig, cache: &Cache) -> Result<Prepared>;
}

#[derive(Clone)]
pub struct Capabilities {
    /// These two are for a recording to state.
    pub host: Host,
    pub clock: Clock,
    /// The guest's clock falls behind real time, and its files' dates must follow.
    pub clock_lags: bool,
    /// The engine is to run under its seccomp filter.
    pub confines_engine: bool,
    pub sources: Sources,
    /// See [`pmu::Platform::slow_exits`].
    pub slow_exits: bool,
    /// See [`sampler::Sampling::min_run_ns`].
    pub min_run_ns: u64,
    /// See [`sampler::Sampling::longest_stop_ns`].
    pub longest_stop_ns: Option<u64>,
}

/// The backend's own `sources`, as the user wants them used.
pub fn chosen_sources(sources: Sources, config: &RunConfig) -> Sources {
    if config.task_clock_cycles {
        sources.with_cycles_by_task_clock()
    } else {
        sources
    }
}

/// The warning for a run that wants a seccomp filter and gets none.
pub fn unconfined(process: &str, lack: emulated_host::Lack) -> String {
    format!(
        "warning: {process} runs under no seccomp filter, since {lack} (--no-sandbox silences this)"
    )
}

pub struct Prepared {
    /// Lines for the user.
    pub notices: Vec<String>,
    /// What the guest's kernel must be given.
    pub kernel_arguments: Option<&'static str>,
    /// These two are for a recording to state.
    pub qemu: Option<String>,
    pub host_kernel: Option<String>,
    /// Whether it can count [`protocol::CounterSpec::exact`].
    pub counts_threads: bool,
    pub launch: Launch,
}

/// Starts an engine, and answers its calls until it has finished.
pub type Launch = Box<dyn FnOnce(Bootable, &dyn Attendant) -> Result<()> + Send>;

/// All that tells one booted guest from another, and its network's bell.
pub struct Bootable<'a> {
    pub spec: &'a Spec,
    pub kernel: &'a Kernel,
    pub initramfs: &'a [u8],
    pub bell: Option<BorrowedFd<'a>>,
}

/// Answers the engine, and keeps the user informed.
pub trait Attendant: Service {
    fn say(&self, line: &str);

    /// Names the step that the user is now waiting for.
    fn show_step(&self, step: &str);
}
