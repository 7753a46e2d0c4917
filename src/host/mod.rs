//! Where the engine runs: in this process on the host's KVM, or inside the emulated host.

mod kvm;

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use emulated_host::{Clock, Emulator, Service, Snapshots, Start};
use images::Cache;
pub use kvm::{Unusable, probe_kvm};

use crate::options::{VmOptions, units};

const LIMIT_VARIABLE: &str = "VMPROF_SNAPSHOT_LIMIT";
const DEFAULT_LIMIT: &str = "4G";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum HostChoice {
    /// Hardware KVM when it is usable, else the emulated host
    #[default]
    Auto,
    /// Hardware KVM, or an error
    Kvm,
    /// KVM inside QEMU's software CPU
    Emulated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ClockChoice {
    /// A nanosecond is an instruction, whatever the load on this machine
    Instructions,
    /// Real time, most of which the emulator takes
    Wall,
}

/// The decision, made before anything slow such as fetching a kernel.
pub enum HostKind {
    Kvm,
    Emulated { clock: Clock, why: Option<Unusable> },
}

impl HostKind {
    pub fn choose(vm: &VmOptions) -> Result<Self> {
        let (clock, needs_emulation) = match (vm.deterministic, vm.clock) {
            (true, Some(ClockChoice::Wall)) => {
                bail!("--deterministic counts instructions; leave out `--clock wall`")
            }
            (true, _) => (Clock::Deterministic, Some("--deterministic")),
            (_, Some(ClockChoice::Instructions)) => {
                (Clock::Instructions, Some("--clock instructions"))
            }
            (_, Some(ClockChoice::Wall)) => (Clock::Wall, None),
            (_, None) => (Clock::Instructions, None),
        };
        let why = match (vm.host, needs_emulation) {
            (HostChoice::Kvm, Some(option)) => {
                bail!("{option} runs on the emulated host; leave out `--host kvm`")
            }
            (HostChoice::Emulated, _) | (HostChoice::Auto, Some(_)) => None,
            (_, None) => match (probe_kvm(), vm.host) {
                (Ok(()), _) => return Ok(Self::Kvm),
                (Err(why), HostChoice::Kvm) => {
                    bail!("{why}; {}, or use `--host emulated`", why.remedy())
                }
                (Err(why), _) => Some(why),
            },
        };
        Ok(Self::Emulated { clock, why })
    }
}

/// The user's snapshots, and whether any may be kept.
pub fn snapshots(cache: &Cache) -> Result<(Snapshots, bool)> {
    let limit = std::env::var(LIMIT_VARIABLE).ok();
    let limit = limit.as_deref().filter(|limit| !limit.is_empty());
    let limit_bytes = units::size(limit.unwrap_or(DEFAULT_LIMIT))
        .map_err(|fix| anyhow!("cannot use {LIMIT_VARIABLE}; {fix}"))?;
    Ok((Snapshots::of(cache, limit_bytes), limit_bytes > 0))
}

/// A host that is ready to start.
pub enum Host {
    Kvm { vcpus: u8 },
    Emulated(Box<Emulator>, Start),
}

impl Host {
    pub fn emulator(&self) -> Option<&Emulator> {
        match self {
            Self::Kvm { .. } => None,
            Self::Emulated(emulator, _) => Some(emulator),
        }
    }

    /// As a recording states them.
    pub fn kind_and_clock(&self) -> (profile::Host, profile::Clock) {
        match self.emulator().map(Emulator::clock) {
            None => (profile::Host::Kvm, profile::Clock::Wall),
            Some(Clock::Wall) => (profile::Host::Emulated, profile::Clock::Wall),
            Some(Clock::Instructions) => (profile::Host::Emulated, profile::Clock::Instructions),
            Some(Clock::Deterministic) => {
                (profile::Host::Deterministic, profile::Clock::Instructions)
            }
        }
    }

    /// Runs the engine against `service` until it has finished.
    pub fn run(&self, service: Arc<dyn Service>) -> Result<()> {
        match self {
            Self::Kvm { vcpus } => {
                service.show_step("booting");
                let adaptations = emulated_host::adaptations_to_this_cpu(*vcpus);
                engine::run(Arc::new(kvm::InProcess(service)), adaptations);
                Ok(())
            }
            Self::Emulated(emulator, start) => Ok(emulator.run(start, &*service)?),
        }
    }
}
