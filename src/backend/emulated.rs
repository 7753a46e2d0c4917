//! The backend for KVM inside QEMU's software CPU.

use anyhow::Result;
use emulated_host::{Clock, Emulator, News, Simulation};
use images::Cache;
use pmu::event::EventSpec;
use pmu::{NoSource, Sources};
use profile::Host;
use simulator::Models;

use super::interface::{
    Attendant, Backend, Bootable, Capabilities, Prepared, chosen_sources, unconfined,
};
use super::probe::Unusable;
use super::start;
use crate::config::RunConfig;
use crate::embedded;

/// Why `--host auto` has come to this one.
pub enum Why {
    NoKvm(Unusable),
    /// It asks for the simulator.
    Option(&'static str),
    /// KVM cannot count it here.
    Event(EventSpec, NoSource),
}

pub struct Emulated {
    capabilities: Capabilities,
    clock: Clock,
    models: Option<Models>,
    /// `None` if the user asked for it.
    why: Option<Why>,
}

impl Emulated {
    pub fn new(config: &RunConfig, models: Option<Models>, why: Option<Why>) -> Self {
        let (host, clock) = match config.clock {
            _ if config.is_deterministic() => (Host::Deterministic, Clock::Deterministic),
            profile::Clock::Wall => (Host::Emulated, Clock::Wall),
            profile::Clock::Instructions => (Host::Emulated, Clock::Instructions),
        };
        let sources = models.map_or_else(Sources::emulated, |_| Sources::simulated());
        let capabilities = Capabilities {
            host,
            clock: config.clock,
            clock_lags: clock == Clock::Instructions,
            confines_engine: !config.no_sandbox,
            sources: chosen_sources(sources, config),
            // Counted in instructions, an emulated exit is as cheap as a real one.
            slow_exits: clock == Clock::Wall,
            min_run_ns: clock.shortest_run_ns(),
            longest_stop_ns: clock.longest_stop_ns(),
        };
        Self {
            capabilities,
            clock,
            models,
            why,
        }
    }

    fn notice(&self) -> Option<String> {
        let times = match self.clock {
            Clock::Wall => "all times are emulated times",
            _ => "its clock counts instructions, not seconds",
        };
        Some(match self.why.as_ref()? {
            Why::NoKvm(why) => format!(
                "{why}, so the host is emulated and {times}; {}",
                why.remedy()
            ),
            Why::Option(option) => format!("for {option} the host is emulated, and {times}"),
            Why::Event(event, why) => format!(
                "KVM cannot count {event}, since {why}, so the host is emulated and {times}"
            ),
        })
    }

    /// The guest's own perf cannot tell, so the user is told.
    fn simulation_notice(&self, config: &RunConfig) -> Option<String> {
        let (models, geometry) = (self.models?, config.cache.unwrap_or_default());
        (models == Models::ALL && (config.simulate || config.cache.is_some()) && config.offers_pmu()).then(|| {
            format!("the guest's PMU is simulated, with caches {geometry}; its cycle counter counts estimated-cycles")
        })
    }
}

impl Backend for Emulated {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn prepare(&self, config: &RunConfig, cache: &Cache) -> Result<Prepared> {
        let snapshots = start::snapshots(cache)?;
        let is_needed = self.models.is_some() || !config.measurement.counters.exact.is_empty();
        let simulation = is_needed.then(|| Simulation {
            plugin: embedded::PLUGIN,
            models: self.models,
            geometry: config.cache.unwrap_or_default(),
        });
        let mut emulator = Emulator::prepare(
            cache,
            embedded::ENGINE,
            self.clock,
            config.vcpus,
            config.memory,
            simulation,
        )?;
        let lack = (!config.no_sandbox).then(|| emulator.confine().filter.err());
        let unconfined = lack.flatten().map(|lack| unconfined("QEMU", lack));
        let qemu = emulator.qemu();
        tracing::info!(version = qemu.version(), path = ?qemu.path(), "found QEMU");
        let warning = qemu.warning().map(|it| format!("warning: {it}"));
        let config = config.clone();
        Ok(Prepared {
            notices: [
                self.notice(),
                self.simulation_notice(&config),
                warning,
                unconfined,
            ]
            .into_iter()
            .flatten()
            .collect(),
            kernel_arguments: emulator.guest_kernel_arguments(),
            qemu: Some(qemu.version().into()),
            host_kernel: Some(emulator.kernel().release.clone()),
            counts_threads: emulator.has_simulator(),
            launch: Box::new(move |guest: Bootable, attendant: &dyn Attendant| {
                let tell = |news: News| match news {
                    News::Booting { .. } => attendant.show_step(&news.to_string()),
                    _ => attendant.say(&news.to_string()),
                };
                let bell = guest.bell;
                let start = start::choose(&config, snapshots, guest)?;
                Ok(emulator.run(&start, attendant, bell, &tell)?)
            }),
        })
    }
}
