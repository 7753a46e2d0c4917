//! Where the engine runs: on this machine's KVM, or inside the emulated host.

mod emulated;
mod engine_process;
mod interface;
mod kvm;
mod probe;
mod simulation;
mod start;

use anyhow::{Result, bail};
use pmu::Sources;
use pmu::event::EventSpec;
use profile::Host;

use self::emulated::{Emulated, Why};
pub use self::engine_process::{engine_main, is_engine_process};
pub use self::interface::{Attendant, Backend, Bootable, Capabilities, Launch, Prepared};
use self::kvm::Kvm;
pub use self::probe::probe_kvm;
pub use self::simulation::stands_in;
pub use self::start::snapshots;
use crate::config::RunConfig;

/// It is quick, so that what a backend cannot do is refused before anything is fetched.
pub fn choose(config: &RunConfig, events: &[EventSpec]) -> Result<Box<dyn Backend>> {
    let option = match (config.simulate, config.cache) {
        (true, _) => Some("--simulate"),
        (_, Some(_)) => Some("--cache"),
        _ => None,
    };
    let why_emulated = match (config.host, option) {
        (Some(Host::Emulated | Host::Deterministic), _) => None,
        (Some(Host::Kvm), Some(option)) => {
            bail!("{option} runs on the emulated host; leave out `--host kvm`")
        }
        (wanted, _) => match probe_kvm() {
            Err(why) if wanted.is_some() => {
                bail!("{why}; {}, or use `--host emulated`", why.remedy())
            }
            Err(why) => Some(Why::NoKvm(why)),
            Ok(()) => {
                let kvm = Kvm::new(config);
                match (
                    option,
                    simulation::needed_by(events, &kvm.capabilities().sources),
                ) {
                    (Some(option), _) => Some(Why::Option(option)),
                    (_, Some((event, why))) if wanted.is_none() => {
                        Some(Why::Event(event.clone(), why))
                    }
                    _ => return Ok(Box::new(kvm)),
                }
            }
        },
    };
    let models = simulation::models(config, events);
    Ok(Box::new(Emulated::new(config, models, why_emulated)))
}

/// What would feed the counters of a run on `host`.
pub fn sources(host: Option<Host>) -> Sources {
    if host.map_or_else(|| probe_kvm().is_ok(), |host| host == Host::Kvm) {
        Sources::probe()
    } else {
        Sources::emulated()
    }
}
