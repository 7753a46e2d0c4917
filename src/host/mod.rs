//! Where the engine runs: in this process on the host's KVM, or inside the emulated host.

mod emulated;
mod injection;
mod kvm;

use std::sync::Arc;

use anyhow::{Result, bail};
use clap::ValueEnum;
pub use emulated::Emulator;
use engine::Refused;
use engine::protocol::Call;
use images::emulated_host::Qemu;
pub use kvm::{Unusable, probe_kvm};

/// The front end, as the engine's calls reach it.
pub trait Service: Send + Sync {
    /// Appends the answer to `answer`, which starts empty.
    fn answer(&self, call: Call, payload: &[u8], answer: &mut Vec<u8>) -> Result<(), Refused>;

    /// Whether the run is to be abandoned without waiting for the engine.
    fn is_abandoned(&self) -> bool;
}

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

/// The decision, made before anything slow such as fetching a kernel.
pub enum HostKind {
    Kvm,
    Emulated { qemu: Qemu, why: Option<Unusable> },
}

impl HostKind {
    /// After CMPXCHG16B, QEMU 7 can leave part of a pointer in the flags. The kernel's allocator uses
    /// it so often that an exit would sooner or later save those, and crash the guest.
    pub fn guest_kernel_arguments(&self) -> Option<&'static str> {
        let Self::Emulated { qemu, .. } = self else {
            return None;
        };
        let major: u32 = qemu.version()?.split('.').next()?.parse().ok()?;
        (major < 8).then_some("clearcpuid=cx16")
    }

    pub fn choose(choice: HostChoice, deterministic: bool) -> Result<Self> {
        let why = match (choice, deterministic) {
            (HostChoice::Kvm, true) => {
                bail!("--deterministic runs on the emulated host; leave out `--host kvm`")
            }
            (HostChoice::Emulated, _) | (HostChoice::Auto, true) => None,
            (_, false) => match (probe_kvm(), choice) {
                (Ok(()), _) => return Ok(Self::Kvm),
                (Err(why), HostChoice::Kvm) => {
                    bail!("{why}; {}, or use `--host emulated`", why.remedy())
                }
                (Err(why), _) => Some(why),
            },
        };
        Ok(Self::Emulated {
            qemu: Qemu::find()?,
            why,
        })
    }
}

/// A host that is ready to start.
pub enum Host {
    Kvm,
    Emulated(Box<Emulator>),
}

impl Host {
    /// Runs the engine against `service` until it has finished.
    pub fn run(&self, service: Arc<dyn Service>) -> Result<()> {
        match self {
            Self::Kvm => {
                engine::run(Arc::new(kvm::InProcess(service)));
                Ok(())
            }
            Self::Emulated(emulator) => emulator.run(&*service),
        }
    }
}
