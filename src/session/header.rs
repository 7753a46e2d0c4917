//! What a recording says of the run that made it.

use std::time::SystemTime;

use images::Kernel;
use pmu::event::{Counter, EventKind, EventSpec};
use pmu::{Source, Sources};
use profile::{Header, MissCosts, Provenance, Simulation, Unit};
use simulator::COSTS;

use crate::backend::{Capabilities, Prepared};
use crate::config::{Measurement, RunConfig};
use crate::events::Event;
use crate::units::nanos;

/// What counts those of the measurement's events that are simulated, if any is.
pub fn simulation(config: &RunConfig, sources: &Sources) -> Option<Simulation> {
    let is_simulated = |spec: &&EventSpec| matches!(spec.kind, EventKind::Counter(it) if sources.of(it) == Ok(Source::Simulated));
    let simulated =
        (config.measurement.events.iter().filter_map(Event::on_host)).filter(is_simulated);
    let names: Vec<_> = simulated
        .map(|it| sources.measured_event(it).to_string())
        .collect();
    let costs = MissCosts {
        first_level: COSTS.first_level_miss,
        last_level: COSTS.last_level_miss,
        branch: COSTS.branch_miss,
    };
    let cache = config.cache.unwrap_or_default().to_string();
    (!names.is_empty()).then(|| Simulation::new(names, cache, costs))
}

/// What depends on neither the guest nor its host. `sources` are what would feed counters.
pub fn of_measurement(measurement: &Measurement, sources: Option<&Sources>) -> Header {
    let event = |event: &Event| {
        let spec = match event {
            Event::Host(spec) => spec,
            Event::Kernel(event) => {
                let (name, unit) = (event.to_string(), Unit::Count);
                return profile::Event { name, unit };
            }
        };
        let measured = sources.map_or_else(|| spec.clone(), |it| it.measured_event(spec));
        let unit = match measured.kind {
            EventKind::Counter(counter) if counter != Counter::TaskClock => Unit::Count,
            _ => Unit::Nanoseconds,
        };
        let name = measured.to_string();
        profile::Event { name, unit }
    };
    let sampling = measurement.sampling.as_ref();
    Header {
        events: measurement.events.iter().map(event).collect(),
        guest_user: sampling.is_some_and(|it| it.guest_user),
        wall: sampling.is_some_and(|it| it.sleepers.is_some()),
        started_unix_ns: nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
        provenance: Provenance {
            vmprof: env!("CARGO_PKG_VERSION").into(),
            ..Provenance::default()
        },
        ..Header::default()
    }
}

pub fn header(
    config: &RunConfig,
    kernel: &Kernel,
    capabilities: &Capabilities,
    backend: &Prepared,
) -> Header {
    let header = of_measurement(&config.measurement, Some(&capabilities.sources));
    Header {
        host: capabilities.host,
        kernel: kernel.release.clone(),
        command: (config.command.iter())
            .map(|word| word.to_string_lossy().into())
            .collect(),
        vcpus: config.vcpus.into(),
        provenance: Provenance {
            qemu: backend.qemu.clone(),
            kernel_build_id: Some(kernel.build_id.clone()),
            host_kernel: backend.host_kernel.clone(),
            ..header.provenance
        },
        ..header
    }
}
