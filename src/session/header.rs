//! What a recording says of the run that made it.

use std::time::SystemTime;

use images::Kernel;
use pmu::event::{Counter, EventKind, EventSpec};
use pmu::{Source, Sources};
use profile::{Header, MissCosts, Provenance, Simulation, Unit};

use simulator::COSTS;

use crate::backend::{Capabilities, Prepared};
use crate::config::RunConfig;
use crate::units::nanos;

/// What counts those of `events` that are simulated, if any is.
pub fn simulation(
    config: &RunConfig,
    events: &[EventSpec],
    sources: &Sources,
) -> Option<Simulation> {
    let simulated = |spec: &EventSpec| match spec.kind {
        EventKind::Counter(counter) if sources.of(counter) == Ok(Source::Simulated) => {
            let kind = EventKind::Counter(sources.measured(counter));
            Some(EventSpec { kind, ..*spec }.to_string())
        }
        _ => None,
    };
    let names: Vec<_> = events.iter().filter_map(simulated).collect();
    let costs = MissCosts {
        first_level: COSTS.first_level_miss,
        last_level: COSTS.last_level_miss,
        branch: COSTS.branch_miss,
    };
    let cache = config.cache.unwrap_or_default().to_string();
    (!names.is_empty()).then(|| Simulation::new(names, cache, costs))
}

pub fn header(
    config: &RunConfig,
    kernel: &Kernel,
    capabilities: &Capabilities,
    backend: &Prepared,
) -> Header {
    let event = |spec: &EventSpec| {
        let (kind, unit) = match spec.kind {
            EventKind::Counter(asked) => {
                match capabilities.sources.for_rings(spec.rings).measured(asked) {
                    Counter::TaskClock => {
                        (EventKind::Counter(Counter::TaskClock), Unit::Nanoseconds)
                    }
                    counter => (EventKind::Counter(counter), Unit::Count),
                }
            }
            _ => (spec.kind.clone(), Unit::Nanoseconds),
        };
        let name = EventSpec { kind, ..*spec }.to_string();
        profile::Event { name, unit }
    };
    let (words, sampling) = (config.command.iter(), config.measurement.sampling.as_ref());
    Header {
        host: capabilities.host,
        kernel: kernel.release.clone(),
        command: words.map(|word| word.to_string_lossy().into()).collect(),
        vcpus: config.vcpus.into(),
        events: config.measurement.events.iter().map(event).collect(),
        guest_user: sampling.is_some_and(|it| it.guest_user),
        wall: sampling.is_some_and(|it| it.sleepers.is_some()),
        started_unix_ns: nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
        provenance: Provenance {
            vmprof: env!("CARGO_PKG_VERSION").into(),
            qemu: backend.qemu.clone(),
            kernel_build_id: Some(kernel.build_id.clone()),
            host_kernel: backend.host_kernel.clone(),
        },
    }
}
