//! The backend for KVM inside QEMU's software CPU.

use anyhow::Result;
use emulated_host::{Clock, Emulator, News};
use images::Cache;
use pmu::Sources;
use profile::Host;

use super::interface::{Attendant, Backend, Bootable, Capabilities, Prepared, chosen_sources};
use super::probe::Unusable;
use super::start;
use crate::config::RunConfig;
use crate::embedded;

pub struct Emulated {
    capabilities: Capabilities,
    clock: Clock,
    /// `None` if the user asked for it.
    why: Option<Unusable>,
}

impl Emulated {
    pub fn new(config: &RunConfig, why: Option<Unusable>) -> Self {
        let (host, clock) = match config.clock {
            _ if config.is_deterministic() => (Host::Deterministic, Clock::Deterministic),
            profile::Clock::Wall => (Host::Emulated, Clock::Wall),
            profile::Clock::Instructions => (Host::Emulated, Clock::Instructions),
        };
        let capabilities = Capabilities {
            host,
            clock: config.clock,
            clock_lags: clock == Clock::Instructions,
            sources: chosen_sources(Sources::emulated(), config),
            // Counted in instructions, an emulated exit is as cheap as a real one.
            slow_exits: clock == Clock::Wall,
            min_run_ns: clock.shortest_run_ns(),
            longest_stop_ns: clock.longest_stop_ns(),
        };
        Self {
            capabilities,
            clock,
            why,
        }
    }

    fn notice(&self) -> Option<String> {
        let why = self.why.as_ref()?;
        let times = match self.clock {
            Clock::Wall => "all times are emulated times",
            _ => "its clock counts instructions, not seconds",
        };
        Some(format!(
            "{why}, so the host is emulated and {times}; {}",
            why.remedy()
        ))
    }
}

impl Backend for Emulated {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn prepare(&self, config: &RunConfig, cache: &Cache) -> Result<Prepared> {
        let snapshots = start::snapshots(cache)?;
        let emulator = Emulator::prepare(
            cache,
            embedded::ENGINE,
            self.clock,
            config.vcpus,
            config.memory,
        )?;
        let qemu = emulator.qemu();
        tracing::info!(version = qemu.version(), path = ?qemu.path(), "found QEMU");
        let warning = qemu.warning().map(|it| format!("warning: {it}"));
        let config = config.clone();
        Ok(Prepared {
            notices: self.notice().into_iter().chain(warning).collect(),
            kernel_arguments: emulator.guest_kernel_arguments(),
            qemu: Some(qemu.version().into()),
            host_kernel: Some(emulator.kernel().release.clone()),
            launch: Box::new(move |guest: Bootable, attendant: &dyn Attendant| {
                let tell = |news: News| match news {
                    News::Booting { .. } => attendant.show_step(&news.to_string()),
                    _ => attendant.say(&news.to_string()),
                };
                let start = start::choose(&config, snapshots, guest)?;
                Ok(emulator.run(&start, attendant, &tell)?)
            }),
        })
    }
}
