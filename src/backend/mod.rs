//! Where the engine runs: on this machine's KVM, or inside the emulated host.

mod emulated;
mod engine_process;
mod interface;
mod kvm;
mod probe;
mod start;

use anyhow::{Result, bail};
use pmu::Sources;
use profile::Host;

use self::emulated::Emulated;
pub use self::engine_process::{engine_main, is_engine_process};
pub use self::interface::{Attendant, Backend, Bootable, Capabilities, Launch, Prepared};
use self::kvm::Kvm;
pub use self::probe::probe_kvm;
pub use self::start::snapshots;
use crate::config::RunConfig;

/// It is quick, so that what a backend cannot do is refused before anything is fetched.
pub fn choose(config: &RunConfig) -> Result<Box<dyn Backend>> {
    let why_emulated = match config.host {
        Some(Host::Emulated | Host::Deterministic) => None,
        wanted => match probe_kvm() {
            Ok(()) => return Ok(Box::new(Kvm::new(config))),
            Err(why) if wanted.is_some() => {
                bail!("{why}; {}, or use `--host emulated`", why.remedy())
            }
            Err(why) => Some(why),
        },
    };
    Ok(Box::new(Emulated::new(config, why_emulated)))
}

/// What would feed the counters of a run on `host`.
pub fn sources(host: Option<Host>) -> Sources {
    if host.map_or_else(|| probe_kvm().is_ok(), |host| host == Host::Kvm) {
        Sources::probe()
    } else {
        Sources::emulated()
    }
}
